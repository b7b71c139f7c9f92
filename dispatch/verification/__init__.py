"""Runs eager PyTorch, the captured program and the saved file, and compares their answers."""
