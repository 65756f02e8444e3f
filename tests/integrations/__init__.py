"""boxwood inside other libraries and programs, and in ONNX."""
