"""Typed ONNX graphs: their values, and how onnxscript functions are traced into nodes."""
