"""Imports ONNX Runtime with its telemetry off. No other module may import it directly."""

import os

# By default it stores a device id and uploads events. Only this variable stops both, and only if it is set first.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime

onnxruntime.disable_telemetry_events()  # for Windows' own event tracing, which does not read the variable

__all__ = ["onnxruntime"]
