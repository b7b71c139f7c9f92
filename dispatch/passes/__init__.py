"""Passes that take an assembled ONNX model to its final form."""
