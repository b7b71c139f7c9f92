"""Fusions into ONNX Runtime's own operators, for `contrib=True`."""
