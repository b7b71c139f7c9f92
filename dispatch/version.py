"""The package's version and the PyTorch releases that it was tested with."""

VERSION = "0.1.0"
TESTED_TORCH = ("2.13.0", "2.14.1", "2.16.0")
