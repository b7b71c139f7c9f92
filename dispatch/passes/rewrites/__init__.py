"""Exact rewrites of a finished ONNX graph, at any opset."""
