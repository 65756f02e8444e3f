"""boxwood inside other libraries: torchvision, transformers and ONNX."""
