"""The benchmarks. Run each as ``python -m benchmarks.NAME``, from a clone after ``make install``."""

# This turns off ONNX Runtime's telemetry, so it must come before any benchmark imports ONNX Runtime itself.
import shufflenet_runtime.executors.quiet_onnxruntime  # noqa: F401
