"""ONNX schemas."""

SOURCE_OPSET = 18
