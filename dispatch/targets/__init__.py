"""Targets say which combinations of ONNX operator, attributes and dtypes are legal."""
