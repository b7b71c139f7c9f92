"""ONNX Runtime's WebAssembly build, which the npm package onnxruntime-web holds."""
