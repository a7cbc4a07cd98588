"""``--format onnx``."""

import json

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto
from torch import Tensor

from ..deploy.equalising import equalised
from .job import Job, Written, output_names
from .onnx_boxes import add_detections
from .onnx_graph import Builder, Translation

PRECISIONS = ("fp32", "fp16", "int8")

onnxruntime.disable_telemetry_events()


def write(job: Job) -> Written:
    graph, builder, size = job.graph(), Builder(), job.pixels.shape[2:]
    graph, ranges = equalised(graph, job.statistics()) if job.precision == "int8" else (graph, None)
    # Padding suits CPU runtimes' FP32 layouts. The other two precisions are for GPUs, and for small files.
    translation = Translation(graph, builder, job.precision == "fp16", 16 if job.precision == "fp32" else 1, ranges)
    maps = [translation.output(output.view) for output in graph.outputs]
    described: dict[str, tuple[int, list[int | str | None]]] = {}
    if job.decoding:
        builder.op("Identity", add_detections(builder, maps, job.decoding, len(job.classes), size), name="detections")
        described["detections"] = TensorProto.FLOAT, ["detections", 7]
    else:
        for name, tensor, output in zip(output_names(graph), maps, graph.outputs, strict=True):
            builder.op("Flatten" if len(output.shape) == 1 else "Identity", tensor, name=name)
            if output.dtype.is_floating_point:
                described[name] = (TensorProto.FLOAT, ["batch", output.shape[0], *[None] * (len(output.shape) - 1)])
            else:
                described[name] = TensorProto.INT32, ["batch", "height", "width"]
    model = builder.model(["batch", *(size if job.decoding else ("height", "width")), 3], described)
    onnx.helper.set_model_props(model, {"classes": json.dumps(list(job.classes))})
    file = job.folder / "model.onnx"
    onnx.save(model, file)
    onnx.checker.check_model(file, full_check=True)

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])

    def run(pixels: Tensor) -> dict[str, np.ndarray]:
        return dict(zip(described, session.run(list(described), _feed(pixels)), strict=True))

    return Written("pixels: uint8, batch x height x width x RGB", run, "ran it in ONNX Runtime")


def _feed(pixels: Tensor) -> dict[str, np.ndarray]:
    return {"pixels": pixels.permute(0, 2, 3, 1).contiguous().numpy()}
