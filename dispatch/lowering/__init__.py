"""Lowers aten calls to ONNX nodes: traces an overload, checks its nodes, and repairs them."""
