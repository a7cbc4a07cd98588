"""``--format onnx``."""

import json
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import onnx
from onnx import TensorProto

from shufflenet_runtime.executors.quiet_onnxruntime import onnxruntime
from shufflenet_runtime.export_folder import DETECTIONS
from shufflenet_runtime.spec import ModelSpec

from ..graph.tensor_quantising import TensorQuantisation
from .emitters import emitter_for
from .job import Job, Runner, Written
from .onnx_graph import Builder, Translation
from .onnx_int8 import Int8Translation

PRECISIONS = ("fp32", "fp16", "int8")
STOPS_AT_SCORES = False
_ALL_BOXES = "all_boxes"


def write(job: Job) -> Written:
    """Write ``model.onnx``."""
    model, spec = _build(job)
    onnx.checker.check_model(model, full_check=True)
    onnx.save(model, job.folder / "model.onnx")
    layout, check = "pixels: uint8, batch x height x width x RGB", "ran it in ONNX Runtime"
    written = Written(spec, layout, check, _runner(_session(model), spec.outputs))
    if spec == job.spec:
        return written

    # The same again, but with no threshold, and with what lies inside it on view.
    unlimited = replace(job.spec, decoder=job.spec.decoder.with_threshold(0))
    probe, opened = _build(replace(job, spec=unlimited), opened_up=True)
    session = _session(probe)
    maps, rows, boxes = (_runner(session, names) for names in (job.spec.outputs, [DETECTIONS], [_ALL_BOXES]))
    return written._replace(
        maps=maps,
        results=lambda pixels: opened.decoder(rows(pixels), job.size, job.size),
        all_boxes=lambda pixels: boxes(pixels)[0],
    )


def _build(job: Job, opened_up: bool = False) -> tuple[onnx.ModelProto, ModelSpec]:
    builder, spec = Builder(), job.spec
    translation: Translation
    if job.statistics:
        translation = Int8Translation(TensorQuantisation(job.graph, job.statistics), builder)
    else:  # padding suits CPU runtimes' layouts, and FP16 is for GPUs
        half = job.precision == "fp16"
        translation = Translation(job.graph, builder, half, vector=1 if half else 16)
    graph = translation.graph
    maps = [translation.output(output.view) for output in graph.outputs]
    decoding = None if job.raw else emitter_for(job).add_to_onnx(builder, maps)
    described: dict[str, tuple[int, Sequence[int | str | None]]] = {}
    if opened_up or not decoding:
        for name, tensor, output in zip(spec.outputs, maps, graph.outputs, strict=True):
            builder.op("Flatten" if len(output.shape) == 1 else "Identity", tensor, name=name)
            if output.dtype.is_floating_point:
                described[name] = TensorProto.FLOAT, ["batch", output.shape[0], *[None] * (len(output.shape) - 1)]
            else:
                described[name] = TensorProto.INT32, ["batch", "height", "width"]
    if decoding:
        spec = replace(spec, outputs=(DETECTIONS,), decoder=decoding.decoder)
        described[builder.op("Identity", decoding.rows, name=DETECTIONS)] = TensorProto.FLOAT, [DETECTIONS, 7]
        if opened_up:
            described[builder.op("Identity", decoding.all_boxes, name=_ALL_BOXES)] = (
                TensorProto.FLOAT,
                ["batch", None, 4],
            )
    sides = ("height", "width") if translation.takes_any_size and not decoding else (job.size.height, job.size.width)
    model = builder.model(["batch", *sides, 3], described)
    onnx.helper.set_model_props(model, {"classes": json.dumps(spec.classes)})
    return model, spec


def _session(model: onnx.ModelProto) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def _runner(session: onnxruntime.InferenceSession, names: Sequence[str]) -> Runner:
    def run(pixels: np.ndarray) -> list[np.ndarray]:
        outputs = session.run(list(names), {"pixels": np.ascontiguousarray(pixels)[None]})
        return [output if name == DETECTIONS else output[0] for name, output in zip(names, outputs, strict=True)]

    return run
