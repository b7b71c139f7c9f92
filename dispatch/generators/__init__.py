"""`export_generator`: a causal language model as a folder for a runtime that generates text."""
