"""Saves ONNX files, and reads finished ones."""
