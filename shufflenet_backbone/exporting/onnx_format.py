"""``--format onnx``."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto
from torch import Tensor

from ..deploy.equalising import equalised
from .job import ALL_BOXES, DETECTIONS, Job, Written, output_names
from .onnx_boxes import add_detections
from .onnx_graph import Builder, Translation

PRECISIONS = ("fp32", "fp16", "int8")

onnxruntime.disable_telemetry_events()


def write(job: Job) -> Written:
    model = _build(job)
    onnx.checker.check_model(model, full_check=True)
    onnx.save(model, file := job.folder / "model.onnx")
    probe = None
    if job.decoding:
        unlimited = replace(job, decoding=job.decoding._replace(score_threshold=0))
        probe = _runner(_build(unlimited, keep_maps=True).SerializeToString())
    return Written("pixels: uint8, batch x height x width x RGB", _runner(file), "ran it in ONNX Runtime", probe)


def _build(job: Job, keep_maps: bool = False) -> onnx.ModelProto:
    graph, builder, size = job.graph(), Builder(), job.pixels.shape[2:]
    graph, ranges = equalised(graph, job.statistics()) if job.precision == "int8" else (graph, None)
    # Padding suits CPU runtimes' FP32 layouts. The other two precisions are for GPUs, and for small files.
    translation = Translation(graph, builder, job.precision == "fp16", 16 if job.precision == "fp32" else 1, ranges)
    maps = [translation.output(output.view) for output in graph.outputs]
    described: dict[str, tuple[int, Sequence[int | str | None]]] = {}
    if keep_maps or not job.decoding:
        for name, tensor, output in zip(output_names(graph), maps, graph.outputs, strict=True):
            builder.op("Flatten" if len(output.shape) == 1 else "Identity", tensor, name=name)
            if output.dtype.is_floating_point:
                described[name] = TensorProto.FLOAT, ["batch", output.shape[0], *[None] * (len(output.shape) - 1)]
            else:
                described[name] = TensorProto.INT32, ["batch", "height", "width"]
    if job.decoding:
        rows, boxes = add_detections(builder, maps, job.decoding, len(job.classes), size)
        described[builder.op("Identity", rows, name=DETECTIONS)] = TensorProto.FLOAT, ["detections", 7]
        if keep_maps:
            described[builder.op("Identity", boxes, name=ALL_BOXES)] = TensorProto.FLOAT, ["batch", None, 4]
    any_size = translation.takes_any_size and not job.decoding
    model = builder.model(["batch", *(("height", "width") if any_size else size), 3], described)
    onnx.helper.set_model_props(model, {"classes": json.dumps(list(job.classes))})
    return model


def _runner(model: Path | bytes) -> Callable[[Tensor], dict[str, np.ndarray]]:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]

    def run(pixels: Tensor) -> dict[str, np.ndarray]:
        feed = {"pixels": pixels.permute(0, 2, 3, 1).contiguous().numpy()}
        return dict(zip(names, session.run(names, feed), strict=True))

    return run
