"""An executor runs an export's network: in a native library, in ONNX Runtime or in ncnn."""
