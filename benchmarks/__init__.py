"""Run each as ``python -m benchmarks.NAME``, from a clone after ``make install``."""

import shufflenet_runtime.executors.quiet_onnxruntime  # noqa: F401  # before any benchmark imports ONNX Runtime itself
