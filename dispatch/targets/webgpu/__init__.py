"""ONNX Runtime's WebGPU provider, native or in a browser."""
