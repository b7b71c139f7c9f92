"""onnxruntime-genai, which generates text with ONNX Runtime on the CPU."""
