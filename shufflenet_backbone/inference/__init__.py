"""Running a checkpoint: in PyTorch or on the kernels, in FP32 or in INT8."""
