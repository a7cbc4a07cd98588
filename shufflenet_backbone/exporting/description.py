"""Writes the files that every export has: its description, and a sample with the outputs for it."""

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
    """Write ``model.json``, ``sample.ppm`` and ``expected.npz`` beside the format's own files.

    Args:
        job: What was exported.
        format: The format's name.
        written: What the format's writer made.
        verdict: How near that came to PyTorch.
        sample: An RGB image at the input's size.
        scores: The checkpoint's scores on its validation data.
    """
    format_files = {file.name: zlib.crc32(file.read_bytes()) for file in sorted(job.folder.iterdir())}
    outputs = _write_sample(job, written, sample)

    content: Json = dict(format_version=FORMAT_VERSION, format=format, precision=job.precision)
    content.update(written.spec.to_json(job.size))
    content["input"]["layout"] = written.layout
    for name, output in outputs.items():
        content["outputs"][name].update(shape=output.shape, dtype=output.dtype.name)
    if written.library:
        content["library"] = asdict(written.library)
    else:
        content["files"] = format_files
    content["checksum"] = checksum(content)

    # The rest is only for people to read, so the checksum leaves it out.
    content.update(
        parameters=sum(parameter.numel() for parameter in job.module.parameters()),
        multiply_adds=job.graph.multiply_adds,
        validation_scores=scores,
        difference_from_pytorch=verdict.difference,
        agreement_with_pytorch=verdict.agreement,
    )
    (job.folder / DESCRIPTION).write_text(json.dumps(content, indent=2))


def _write_sample(job: Job, written: Written, sample: np.ndarray) -> dict[str, np.ndarray]:
    """Save the sample and the export's outputs for it. Return those outputs by name, as for a batch of one."""
    outputs = {}
    for name, output in zip(written.spec.outputs, written.run(sample), strict=True):
        outputs[name] = output if name == DETECTIONS else output[None]  # detections have no batch axis
    Image.fromarray(sample).save(job.folder / "sample.ppm")
    arrays: dict[str, Any] = outputs | emitter_for(job).tables()
    np.savez_compressed(job.folder / "expected.npz", **arrays)
    return outputs
