"""Model download, conversion and ONNX inference."""
