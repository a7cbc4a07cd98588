"""Exporting a checkpoint: the files appear only once they have run and agreed with PyTorch."""

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

from shufflenet_runtime.geometry import Size
from shufflenet_runtime.images.reading import read_image
from shufflenet_runtime.images.resizing import RESIZINGS, FixedSize, at_one_size
from shufflenet_runtime.model import FORMATS

from ..atomic import new_folder
from ..configs.checking import check_value
from ..errors import FileError, InputError, check_choice
from ..exporting.checking import check_export
from ..exporting.description import describe
from ..exporting.job import Job
from ..exporting.targets import DEFAULT_TARGET, TARGETS
from ..graph.lighting import with_other_lights
from ..graph.tracing import trace
from ..inference.calibrations import saved_calibration, trial_images
from ..inference.predictor import Predictor
from ..paths import as_text, check_output_folder
from ..tasks.pixel_model import PixelModel, ScoresOf, as_batch
from ..tasks.shapes import scenes

TRIAL_IMAGES = 20
TRIALS = 40  # the rest are those images in other light
GENERATED_SIDE = 512


class Exported(NamedTuple):
    """Where an export is, and how it was checked."""

    folder: Path
    size: Size  # of its input
    check: str  # what was run, in words
    trials: int  # on so many images
    on_own_images: bool  # and not on generated ones
    agreement: float  # of its results with PyTorch's, from 0 to 1


@torch.no_grad()
def export(
    checkpoint: str | Path,
    format: str,
    out: str | Path,
    *,
    precision: str = "fp32",
    size: int | tuple[int, int] | None = None,
    target: str = DEFAULT_TARGET,
    name: str = "model",
    raw: bool = False,
    score_threshold: float | None = None,
    sample: str | Path | None = None,
    calibration_root: str | Path | None = None,
    config: str | Path | None = None,
    cfg_options: Mapping[str, object] | None = None,
) -> Exported:
    """``shufflenet export``. Each argument is the flag of that name; ``size`` is a side, or a width and a height."""
    check_choice("format", format, FORMATS)
    check_choice("target", target, TARGETS)
    writer = import_module(f"..exporting.{format}_format", __package__)
    check_choice(f"{format}'s precision", precision, writer.PRECISIONS)
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,63}", name):
        raise InputError(f"the name must be one that C allows, of letters, digits and _; got {name!r}")
    if name in ("c", "m", "example"):
        raise InputError(f"the name {name!r} would clash with the system's libraries or with the example")
    if format != "native" and (name, target) != ("model", DEFAULT_TARGET):
        raise InputError("a name and a target are only for the native format")
    if raw and format != "onnx":
        raise InputError("--raw is for the ONNX format; the others always give raw maps too")
    if calibration_root is not None and not Path(calibration_root).is_dir():
        raise FileError(calibration_root, "no such folder")
    check_value("image_size", size)
    folder, image_root = check_output_folder(Path(out)), as_text(calibration_root)

    opened = partial(
        Predictor, checkpoint, config, engine="torch", score_threshold=score_threshold, cfg_options=cfg_options
    )
    if isinstance((predictor := opened()).spec.resizing, FixedSize) and size:
        predictor = opened(image_size=size)
    model, spec, trained = predictor.model.cpu(), predictor.spec, predictor.trained
    spec.check_takes_threshold(score_threshold)
    if not isinstance(model, PixelModel):
        raise InputError(f"export takes this package's own models, and {type(model).__name__} is not one")
    if trained.resizing is None:
        raise InputError(f"export needs a test pipeline that resizes once, by one of {', '.join(RESIZINGS)}")

    included = read_image(sample, spec.levels) if sample else _generated(1)[0]
    input_size = _input_size(predictor, size, included)
    fit = at_one_size(spec.resizing, input_size)
    typical = list(map(fit, _typical_images(predictor, image_root)))
    images = [fit(included)] * bool(sample) + (typical or list(map(fit, _generated(TRIAL_IMAGES // 5))))
    # Only INT8 depends on the light.
    trials = list(with_other_lights(images, len(images), TRIALS - len(images))) if precision == "int8" else images
    graph = trace(model.network, (3, input_size.height, input_size.width), torch.uint8)
    calibration = model, model.network, trained, image_root, None if fit == spec.resizing else input_size
    statistics = saved_calibration(*calibration) if precision == "int8" else None
    spec = replace(spec, resizing=fit) if size else spec

    with new_folder(folder) as scratch:
        job = Job(scratch, spec, graph, precision, statistics, target, name, raw, ScoresOf(model))
        written = writer.write(job)

        def reference(pixels: np.ndarray) -> Sequence[np.ndarray]:
            network = model.scores if writer.STOPS_AT_SCORES else model.network
            return [output[0].numpy() for output in tree_leaves(network(as_batch(pixels)))]

        verdict = check_export(job, written, reference, trials)
        describe(job, format, written, verdict, fit(included), trained.scores)
    return Exported(folder, input_size, written.check, len(images), bool(typical), verdict.agreement)


def _input_size(predictor: Predictor, asked: int | tuple[int, int] | None, included: np.ndarray) -> Size:
    """A segmenter takes any size. The other models' pipelines set theirs, and have already followed what was asked."""
    if isinstance(resizing := predictor.spec.resizing, FixedSize):
        return resizing.size
    if size := asked or predictor.trained.config.get("typical_size"):
        return Size.of_setting(size)
    return Size.of_shape(resizing(included).shape)


def _generated(count: int) -> list[np.ndarray]:
    return [np.array(scene.image) for scene in scenes("sample", count, GENERATED_SIDE, grid=2)]


def _typical_images(predictor: Predictor, calibration_root: str | None) -> Iterator[np.ndarray]:
    """To check on. They may be private, so they never go into the export."""
    for number, file in enumerate(trial_images(predictor.trained, calibration_root)[:TRIAL_IMAGES]):
        with contextlib.suppress(FileError):
            image = read_image(file, predictor.spec.levels, page=0)
            yield predictor.spec.tiling.one_of(image, number) if predictor.spec.tiling else image
