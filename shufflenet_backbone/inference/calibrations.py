"""INT8 calibration for a checkpoint, done once for each size and source, and kept beside it."""

import contextlib
import hashlib
import os
import sys
from collections.abc import Callable, Sequence
from itertools import count
from pathlib import Path

import numpy as np
import torch
from mmengine.model import BaseModel
from tqdm import tqdm

from shufflenet_runtime.geometry import Size
from shufflenet_runtime.images.reading import read_bgr
from shufflenet_runtime.images.resizing import Squash

from ..data.folders import files_under
from ..data.repeats import Seen
from ..errors import FileError, InputError
from ..graph.calibration import CALIBRATION_IMAGES, calibrate
from ..graph.lighting import with_other_lights
from ..graph.quantising import Statistics
from ..graph.tracing import trace
from ..tasks.pixel_model import as_batch
from ..weights.files import read_checkpoint, stored_bytes, write_checkpoint
from .trained import Trained
from .training_data import read_training_data

CALIBRATIONS_KEPT = 8
SPARED_SHARE = 10  # one in so many of a folder's images is never calibrated on, so that exports can be checked on it
_TRAINING_DATA = "the training data"
_METHOD = ", in varied light"  # a calibration that was made in another way is made again, if its images are at hand


def saved_calibration(
    model: BaseModel,
    network: Callable[[torch.Tensor], object],
    trained: Trained,
    image_root: str | None,
    size: Size | None = None,
) -> Statistics:
    """Ranges for the model's input as its pipeline gives it, or at ``size``."""
    if trained.statistics and image_root is None:
        return trained.statistics
    file = trained.path.with_name(trained.path.name + ".int8")
    inputs = _digest(model, trained.pipeline, size, hashlib.sha256(stored_bytes(trained.path)).hexdigest())
    files = calibration_images(trained, image_root) if image_root else []
    source = _digest([(name, os.path.getmtime(name)) for name in files]) if image_root else _TRAINING_DATA  # noqa: PTH204
    source += _METHOD
    entries = []
    with contextlib.suppress(InputError):
        entries = read_checkpoint(file)["meta"].get("calibrations", [])
    fitting = [entry for entry in entries if entry["inputs"] == inputs and Statistics.load(entry)]
    found = [entry for entry in fitting if entry["source"] == source]
    if not found and not (files := files or calibration_images(trained, None)):
        if not fitting:
            raise InputError("int8 needs calibrating once: give a folder of typical images with --calibration-root")
        if len({entry["folder"] for entry in fitting}) > 1:
            raise InputError(f"{file} has been calibrated on several folders; choose one with --calibration-root")
        found = fitting
    if found and (saved := Statistics.load(found[-1])):
        return saved

    statistics = _calibrate(model, network, trained, files, size)
    folder = image_root and str(Path(image_root).resolve())
    entries.append(dict(inputs=inputs, source=source, folder=folder, **statistics.stored()))
    try:
        meta = dict(calibrations=entries[-CALIBRATIONS_KEPT:])
        write_checkpoint(file, dict(state_dict=dict(images=torch.tensor(len(files))), meta=meta))
        print(f"Calibrated on {len(files)} images, and saved that as {file}", file=sys.stderr)
    except OSError as error:
        print(f"Calibrated on {len(files)} images, but could not save that: {error}", file=sys.stderr)
    return statistics


def _digest(*parts: object) -> str:
    return hashlib.sha256(os.fsencode(repr(parts))).hexdigest()


def _calibrate(
    model: BaseModel,
    network: Callable[[torch.Tensor], object],
    trained: Trained,
    files: Sequence[str],
    size: Size | None,
) -> Statistics:
    def read(number: int, file: str) -> np.ndarray:
        image = read_bgr(file, trained.levels, page=0)
        return trained.tiling.one_of(image, number) if trained.tiling else image

    def batch_of(bgr: np.ndarray) -> torch.Tensor:
        if size:
            return as_batch(Squash(size)(bgr)[..., ::-1])
        return model.data_preprocessor(trained.batch_of(bgr))["inputs"]

    images = map(read, count(), tqdm(files, "Calibrating", leave=False, disable=None))
    batches = map(batch_of, with_other_lights(images, len(files)))
    return calibrate(lambda batch: trace(network, batch.shape[1:], batch.dtype), batches)


def calibration_images(trained: Trained, image_root: str | None) -> list[str]:
    """Most of those in ``image_root``; or else those that the model was trained on, if they are at hand."""
    if image_root:
        files = _images_under(image_root)
        return files[: min(CALIBRATION_IMAGES, len(files) - len(files) // SPARED_SHARE)]
    if (data := read_training_data(trained.meta)) is None:
        return []
    seen = Seen.load(trained.meta) or Seen()
    paths = data.paths[np.isin(data.images["digest"], seen.prints["digest"])]
    return _shuffled((paths if len(paths) else data.paths).tolist())[:CALIBRATION_IMAGES]


def trial_images(trained: Trained, image_root: str | None) -> list[str]:
    """Typical images, from the validation split or else from ``image_root``. Those that calibration uses come last."""
    val = read_training_data(trained.meta, "val")
    files = _shuffled(val.paths.tolist()) if val else _images_under(image_root) if image_root else []
    used = set(calibration_images(trained, image_root)) if image_root or (val and val.unsplit) else set()
    return sorted(files, key=used.__contains__)


def _images_under(root: str) -> list[str]:
    if not (files := list(files_under(Path(root).resolve()))):
        raise FileError(root, "holds no images to calibrate on")
    return _shuffled(files)


def _shuffled(files: Sequence[str | bytes]) -> list[str]:
    return [os.fsdecode(files[index]) for index in np.random.default_rng(0).permutation(len(files))]
