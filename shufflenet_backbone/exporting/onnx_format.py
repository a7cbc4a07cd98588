"""Writes ``--format onnx``."""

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
from .onnx_builder import Builder, OutputType
from .onnx_graph import Translation
from .onnx_int8 import Int8Translation

PRECISIONS = ("fp32", "fp16", "int8")
STOPS_AT_SCORES = False
_ALL_BOXES = "all_boxes"


def write(job: Job) -> Written:
    """Write ``model.onnx``."""
    model, spec = _build(job)
    onnx.checker.check_model(model, full_check=True)
    onnx.save(model, job.folder / "model.onnx")
    written = Written(
        spec=spec,
        layout="pixels: uint8, batch x height x width x RGB",
        check="ran it in ONNX Runtime",
        run=_runner(_session(model), spec.outputs),
    )
    decodes_inside = spec != job.spec
    return _with_probe(job, written) if decodes_inside else written


def _with_probe(job: Job, written: Written) -> Written:
    """Add the means to check a file that decodes its own outputs, and so hides its maps and its weaker boxes.

    They run a probe: the same model again, with no score threshold and with its inner tensors as outputs.
    """
    without_threshold = replace(job.spec, decoder=job.spec.decoder.with_threshold(0))
    probe, probe_spec = _build(replace(job, spec=without_threshold), is_probe=True)
    session = _session(probe)
    run_to_rows = _runner(session, [DETECTIONS])
    run_to_boxes = _runner(session, [_ALL_BOXES])
    return written._replace(
        maps=_runner(session, job.spec.outputs),
        results=lambda pixels: probe_spec.decoder(run_to_rows(pixels), job.size, job.size),
        all_boxes=lambda pixels: run_to_boxes(pixels)[0],
    )


def _build(job: Job, is_probe: bool = False) -> tuple[onnx.ModelProto, ModelSpec]:
    """Return the ONNX model, and the spec that the runtime reads its outputs by."""
    builder = Builder()
    translation = _translate(job, builder)
    graph_outputs = translation.graph.outputs
    maps = [translation.output(output.view) for output in graph_outputs]
    decoding = None if job.raw else emitter_for(job).add_to_onnx(builder, maps)

    spec = job.spec
    outputs: dict[str, OutputType] = {}
    if is_probe or not decoding:
        for name, tensor, output in zip(spec.outputs, maps, graph_outputs, strict=True):
            is_vector = len(output.shape) == 1
            builder.op("Flatten" if is_vector else "Identity", tensor, name=name)
            if output.dtype.is_floating_point:
                channels, *sides = output.shape
                outputs[name] = OutputType(TensorProto.FLOAT, ["batch", channels, *[None] * len(sides)])
            else:
                outputs[name] = OutputType(TensorProto.INT32, ["batch", "height", "width"])
    if decoding:
        spec = replace(spec, outputs=(DETECTIONS,), decoder=decoding.decoder)
        builder.op("Identity", decoding.rows, name=DETECTIONS)
        outputs[DETECTIONS] = OutputType(TensorProto.FLOAT, [DETECTIONS, 7])
        if is_probe:
            builder.op("Identity", decoding.all_boxes, name=_ALL_BOXES)
            outputs[_ALL_BOXES] = OutputType(TensorProto.FLOAT, ["batch", None, 4])

    if translation.takes_any_size and not decoding:  # decoding has the anchors of one size
        model = builder.model(["batch", "height", "width", 3], outputs)
    else:
        model = builder.model(["batch", job.size.height, job.size.width, 3], outputs)
    onnx.helper.set_model_props(model, {"classes": json.dumps(spec.classes)})
    return model, spec


def _translate(job: Job, builder: Builder) -> Translation:
    if job.statistics:
        return Int8Translation(TensorQuantisation(job.graph, job.statistics), builder)
    if job.precision == "fp16":
        # FP16 is for GPUs. Padding the channels helps only CPU runtimes, so it is left out.
        return Translation(job.graph, builder, half=True, vector=1)
    return Translation(job.graph, builder)


def _session(model: onnx.ModelProto) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3  # errors only
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def _runner(session: onnxruntime.InferenceSession, names: Sequence[str]) -> Runner:
    """Return a function that gives the named outputs for one image. Detections have no batch axis to remove."""

    def run(pixels: np.ndarray) -> list[np.ndarray]:
        outputs = session.run(list(names), {"pixels": np.ascontiguousarray(pixels)[None]})
        return [output if name == DETECTIONS else output[0] for name, output in zip(names, outputs, strict=True)]

    return run
