"""Exporting a checkpoint: the files appear only once they have run and agreed with PyTorch."""

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

from shufflenet_runtime.geometry import Size
from shufflenet_runtime.images.reading import read_image
from shufflenet_runtime.images.resizing import RESIZINGS, FixedSize, at_one_size
from shufflenet_runtime.pipeline import checked_threshold

from ..argument_types import check_cfg_options
from ..atomic import new_folder
from ..configs.ranges import SIZE, SWITCH
from ..errors import FileError, InputError, check_choice
from ..exporting.checking import check_export
from ..exporting.description import describe
from ..exporting.job import Job
from ..exporting.targets import DEFAULT_TARGET, TARGETS
from ..graph.lighting import with_other_lights
from ..graph.tracing import trace
from ..inference.calibrations import saved_calibration, trial_images
from ..inference.predictor import Predictor
from ..paths import check_is_path, check_output_folder, checked_path, checked_path_text
from ..tasks.pixel_model import PixelModel, ScoresOf, as_batch
from ..tasks.shapes import scenes

TRIAL_IMAGES = 20  # of the user's, at most
GENERATED_TRIAL_IMAGES = 4  # where none of the user's are at hand
INT8_TRIALS = 40  # the trial images, and then copies of them in other light
GENERATED_SIDE = 512
# Each is imported only when it is asked for, since each needs libraries of its own.
_WRITER_MODULES = dict(
    native="..exporting.native_format",
    onnx="..exporting.onnx_format",
    ncnn="..exporting.ncnn_format",
)


class Exported(NamedTuple):
    """Where an export is, and how it was checked."""

    folder: Path
    size: Size  # of its input
    check: str  # what was run, in words
    trials: int  # the number of images that it was checked on
    on_own_images: bool  # whether those were the user's, and not generated ones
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
    """Write a checkpoint as ONNX, for ncnn or as a C library, as ``shufflenet export`` does.

    The files appear only once they have run and agreed with PyTorch.

    Args:
        checkpoint: A file from ``shufflenet train``, or the name of published weights.
        format: ``"onnx"``, ``"ncnn"``, or ``"native"`` for a C library.
        out: A new or empty folder.
        precision: ``"fp32"``; ``"fp16"`` for ONNX and ncnn; or ``"int8"`` for ONNX and native.
        size: The input's side, or its width and height. By default, as in evaluation.
        target: For native, the kind of machine, such as ``"x86-64"``, ``"arm64"`` or ``"android"``.
        name: For native, what its files and symbols are called.
        raw: For ONNX, leave out a detector's box decoding and NMS.
        score_threshold: Leave out boxes that score less, from 0 to 1. By default, the checkpoint's.
        sample: An image to check the export on, and to include in it. By default, a generated one is included.
        calibration_root: A folder of images to calibrate INT8 on. By default, the training data.
        config: A config file or a shipped config's name, for a checkpoint without its own.
        cfg_options: Settings of the config to override, by their dotted keys.

    Raises:
        InputError: An argument is wrong, the model cannot be exported, or the export disagrees with PyTorch.
    """
    check_is_path("checkpoint", checkpoint)
    writer = _checked_writer(format, precision, target, name, raw)
    if size is not None:
        SIZE.check("image_size", size)
    checked_threshold(score_threshold)
    check_cfg_options(cfg_options)
    config = checked_path_text("config", config)
    sample = checked_path_text("sample", sample)
    calibration_root = checked_path_text("calibration_root", calibration_root)
    if calibration_root is not None and not Path(calibration_root).is_dir():
        raise FileError(calibration_root, "no such folder")
    folder = check_output_folder(checked_path("out", out))

    predictor = _open_checkpoint(checkpoint, config, size, score_threshold, cfg_options)
    model = predictor.model.cpu()
    spec = predictor.spec
    trained = predictor.trained

    included = read_image(sample, spec.levels) if sample else _generated_images(1)[0]
    input_size = _input_size(predictor, size, included)
    resize = at_one_size(spec.resizing, input_size)
    own_images = [resize(image) for image in _typical_images(predictor, calibration_root)]
    images = own_images or [resize(image) for image in _generated_images(GENERATED_TRIAL_IMAGES)]
    if sample:
        images = [resize(included), *images]

    graph = trace(model.network, (3, input_size.height, input_size.width), torch.uint8)
    trials = images
    statistics = None
    if precision == "int8":  # the only precision that depends on the light
        trials = list(with_other_lights(images, len(images), INT8_TRIALS - len(images)))
        calibration_size = None if resize == spec.resizing else input_size
        statistics = saved_calibration(model, model.network, trained, calibration_root, calibration_size)
    if size:
        spec = replace(spec, resizing=resize)

    def run_in_pytorch(pixels: np.ndarray) -> Sequence[np.ndarray]:
        network = model.scores if writer.STOPS_AT_SCORES else model.network
        outputs = tree_leaves(network(as_batch(pixels)))
        return [output[0].numpy() for output in outputs]

    with new_folder(folder) as scratch:
        job = Job(scratch, spec, graph, precision, statistics, target, name, raw, ScoresOf(model))
        written = writer.write(job)
        verdict = check_export(job, written, run_in_pytorch, trials)
        describe(job, format, written, verdict, resize(included), trained.scores)
    return Exported(folder, input_size, written.check, len(images), bool(own_images), verdict.agreement)


def _checked_writer(format: str, precision: str, target: str, name: str, raw: bool) -> ModuleType:
    """Return the module that writes the format. Raise ``InputError`` if the other choices do not go with it."""
    check_choice("format", format, _WRITER_MODULES)
    check_choice("target", target, TARGETS)
    writer = import_module(_WRITER_MODULES[format], __package__)
    check_choice(f"{format}'s precision", precision, writer.PRECISIONS)
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,63}", name):
        raise InputError(f"the name must be one that C allows, of letters, digits and _; got {name!r}")
    if name in ("c", "m", "example"):
        raise InputError(f"the name {name!r} would clash with the system's libraries or with the example")
    if format != "native" and (name != "model" or target != DEFAULT_TARGET):
        raise InputError("a name and a target are only for the native format")
    SWITCH.check("raw", raw)
    if raw and format != "onnx":
        raise InputError("--raw is for the ONNX format; the others always give raw maps too")
    return writer


def _open_checkpoint(
    checkpoint: str | Path,
    config: str | None,
    size: int | tuple[int, int] | None,
    score_threshold: float | None,
    cfg_options: Mapping[str, object] | None,
) -> Predictor:
    """Open the checkpoint in PyTorch. Raise ``InputError`` if its model cannot be exported."""
    open_predictor = partial(
        Predictor, checkpoint, config, engine="torch", score_threshold=score_threshold, cfg_options=cfg_options
    )
    predictor = open_predictor()
    # Only a model with a fixed input has an image_size to set, and that is known only once it is open.
    if size and isinstance(predictor.spec.resizing, FixedSize):
        predictor = open_predictor(image_size=size)
    predictor.spec.check_takes_threshold(score_threshold)
    if not isinstance(predictor.model, PixelModel):
        raise InputError(f"export takes this package's own models, and {type(predictor.model).__name__} is not one")
    if predictor.trained.preparation.resizing is None:
        raise InputError(f"export needs a test pipeline that resizes once, by one of {', '.join(RESIZINGS)}")
    return predictor


def _input_size(predictor: Predictor, asked: int | tuple[int, int] | None, included: np.ndarray) -> Size:
    """Return the size of the export's input.

    A model with a fixed input was opened at the size that was asked for. One that takes any size gets that size, or
    else the one that was typical in training, or else that of the image which the export includes.
    """
    resizing = predictor.spec.resizing
    if isinstance(resizing, FixedSize):
        return resizing.size
    if asked:
        return Size.of_setting(asked)
    usual = predictor.trained.settings.usual_size()
    if usual:
        return usual
    return Size.of_shape(resizing(included).shape)


def _generated_images(count: int) -> list[np.ndarray]:
    """Return RGB pictures of random shapes, which are the same every time."""
    return [np.array(scene.image) for scene in scenes("sample", count, GENERATED_SIDE, grid=2)]


def _typical_images(predictor: Predictor, calibration_root: str | None) -> Iterator[np.ndarray]:
    """Yield some of the user's images to check on. They may be private, so they never go into the export."""
    tiling = predictor.spec.tiling
    files = trial_images(predictor.trained, calibration_root)[:TRIAL_IMAGES]
    for number, file in enumerate(files):
        with contextlib.suppress(FileError):
            image = read_image(file, predictor.spec.levels, page=0)
            yield tiling.one_of(image, number) if tiling else image
