"""The built-in overloads: torchlib, corrected, under this package's own."""
