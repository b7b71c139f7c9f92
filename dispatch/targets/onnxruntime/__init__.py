"""ONNX Runtime: its kernels, its quirks, the passes that work around them, and how to run it."""
