import os

# Many tests expect a CPU's exactness. MMEngine chooses its device when it is first imported.
os.environ.setdefault("CUDA_VISIBLE_DEVICES", "")
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # some tests import ONNX Runtime themselves
