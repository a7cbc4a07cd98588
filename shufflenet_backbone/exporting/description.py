"""The files that every export has: its description, and a sample with the outputs for it."""

import json
import zlib
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
from PIL import Image

from shufflenet_runtime.export_folder import DESCRIPTION, DETECTIONS, FORMAT_VERSION, checksum
from shufflenet_runtime.spec import Json

from .checking import Verdict
from .emitters import emitter_for
from .job import Job, Written


def describe(
    job: Job, format: str, written: Written, verdict: Verdict, sample: np.ndarray, scores: Mapping[str, float]
) -> None:
    """``sample`` is RGB, at the input's size. ``scores`` are the checkpoint's, on its validation data."""
    files = {file.name: zlib.crc32(file.read_bytes()) for file in sorted(job.folder.iterdir())}
    named = zip(written.spec.outputs, written.run(sample), strict=True)
    outputs = {name: output if name == DETECTIONS else output[None] for name, output in named}
    Image.fromarray(sample).save(job.folder / "sample.ppm")
    arrays: dict[str, Any] = outputs | emitter_for(job).tables()
    np.savez_compressed(job.folder / "expected.npz", **arrays)

    content: Json = dict(
        format_version=FORMAT_VERSION, format=format, precision=job.precision, **written.spec.to_json(job.size)
    )
    content["input"]["layout"] = written.layout
    for name, output in outputs.items():
        content["outputs"][name].update(shape=output.shape, dtype=output.dtype.name)
    if written.library:
        content["library"] = asdict(written.library)
    else:
        content["files"] = files
    content["checksum"] = checksum(content)
    parameters = sum(parameter.numel() for parameter in job.module.parameters())
    content.update(parameters=parameters, multiply_adds=job.graph.multiply_adds, validation_scores=scores)
    content.update(difference_from_pytorch=verdict.difference, agreement_with_pytorch=verdict.agreement)
    (job.folder / DESCRIPTION).write_text(json.dumps(content, indent=2))
