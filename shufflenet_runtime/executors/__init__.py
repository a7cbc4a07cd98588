"""What runs an export's network: a native library, ONNX Runtime or ncnn."""
