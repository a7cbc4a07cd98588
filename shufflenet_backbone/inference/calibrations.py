"""INT8 calibration for a checkpoint, done once for each size and source, and kept beside it."""

import contextlib
import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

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
from ..notes import notes
from ..tasks.pixel_model import as_batch
from ..weights.files import read_checkpoint, stored_bytes, write_checkpoint
from .trained import Trained
from .training_data import read_training_data

CALIBRATIONS_KEPT = 8
SPARED_SHARE = 10  # one in so many of a folder's images is never calibrated on, so that exports can be checked on it
_TRAINING_DATA = "the training data"
_METHOD = ", in varied light"  # a calibration that was made in another way is made again, if its images are at hand

# A saved calibration has the statistics and these keys:
#   inputs  a digest of the weights, and of all that shapes the network's input
#   source  a digest of its images and their dates, or else _TRAINING_DATA; followed by _METHOD
#   folder  the folder of those images, or None for the training data
Entry = dict[str, Any]


def saved_calibration(
    model: BaseModel,
    network: Callable[[torch.Tensor], object],
    trained: Trained,
    image_root: str | None,
    size: Size | None = None,
) -> Statistics:
    """Return the ranges that INT8 needs. They are measured and saved beside the checkpoint, unless they already were.

    Args:
        model: The model, with its weights loaded.
        network: The part of it that the kernels run.
        trained: Its checkpoint.
        image_root: A folder of images to calibrate on. By default, ranges from quantisation-aware training are used,
            or else the training data.
        size: The input's size, if it is not what the test pipeline gives.
    """
    if trained.statistics and image_root is None:
        return trained.statistics
    file = trained.path.with_name(trained.path.name + ".int8")
    weights_digest = hashlib.sha256(stored_bytes(trained.path)).hexdigest()
    inputs = _digest(model, trained.preparation.steps, size, weights_digest)
    if image_root:
        images = calibration_images(trained, image_root)
        source = _digest([(image, Path(image).stat().st_mtime) for image in images]) + _METHOD
    else:
        images = []  # reading the training data is slow, so that waits until it is needed
        source = _TRAINING_DATA + _METHOD

    entries = _read_entries(file)
    for_these_inputs = [entry for entry in entries if entry["inputs"] == inputs and Statistics.load(entry)]
    usable = [entry for entry in for_these_inputs if entry["source"] == source]
    if not usable:
        images = images or calibration_images(trained, None)
        if not images:
            _check_one_source(for_these_inputs, file)
            usable = for_these_inputs
    saved = Statistics.load(usable[-1]) if usable else None
    if saved:
        return saved

    statistics = _calibrate(model, network, trained, images, size)
    folder = str(Path(image_root).resolve()) if image_root else None
    entries.append(dict(inputs=inputs, source=source, folder=folder, **statistics.stored()))
    _save_entries(file, entries, len(images))
    return statistics


def calibration_images(trained: Trained, image_root: str | None) -> list[str]:
    """Return most of the images in ``image_root``; or else those that the model was trained on, if they are at hand."""
    if image_root:
        files = _images_under(image_root)
        not_spared = len(files) - len(files) // SPARED_SHARE
        return files[: min(CALIBRATION_IMAGES, not_spared)]
    data = read_training_data(trained.meta)
    if data is None:
        return []
    seen = Seen.load(trained.meta) or Seen()
    was_trained_on = np.isin(data.images["digest"], seen.prints["digest"])
    paths = data.paths[was_trained_on] if was_trained_on.any() else data.paths
    return _shuffled(paths.tolist())[:CALIBRATION_IMAGES]


def trial_images(trained: Trained, image_root: str | None) -> list[str]:
    """Return typical images to check an export on, from the validation split or else from ``image_root``.

    Those that calibration uses come last.
    """
    validation = read_training_data(trained.meta, "val")
    if validation:
        files = _shuffled(validation.paths.tolist())
    elif image_root:
        files = _images_under(image_root)
    else:
        return []
    may_overlap = image_root or (validation and validation.unsplit)
    if not may_overlap:
        return files
    calibrated_on = set(calibration_images(trained, image_root))
    return sorted(files, key=lambda file: file in calibrated_on)


def _read_entries(file: Path) -> list[Entry]:
    """Return the saved calibrations, the oldest first. A file that is missing or damaged has none."""
    with contextlib.suppress(InputError):
        return read_checkpoint(file)["meta"].get("calibrations", [])
    return []


def _save_entries(file: Path, entries: list[Entry], image_count: int) -> None:
    """Save the newest calibrations. If the folder cannot be written to, the job goes on all the same."""
    meta = dict(calibrations=entries[-CALIBRATIONS_KEPT:])
    try:
        write_checkpoint(file, dict(state_dict=dict(images=torch.tensor(image_count)), meta=meta))
    except OSError as error:
        notes.warning(f"Calibrated on {image_count} images, but could not save that: {error}")
    else:
        notes.info(f"Calibrated on {image_count} images, and saved that as {file}")


def _check_one_source(entries: Sequence[Entry], file: Path) -> None:
    """Raise unless there are calibrations, all from one folder. With no images at hand, only those can be used."""
    if not entries:
        raise InputError("int8 needs calibrating once: give a folder of typical images with --calibration-root")
    if len({entry["folder"] for entry in entries}) > 1:
        raise InputError(f"{file} has been calibrated on several folders; choose one with --calibration-root")


def _calibrate(
    model: BaseModel,
    network: Callable[[torch.Tensor], object],
    trained: Trained,
    files: Sequence[str],
    size: Size | None,
) -> Statistics:
    """Measure the ranges on these images, and on copies of them in other light."""

    def read_images() -> Iterator[np.ndarray]:
        for number, file in enumerate(tqdm(files, "Calibrating", leave=False, disable=None)):
            image = read_bgr(file, trained.preparation.levels, page=0)
            tiling = trained.preparation.tiling
            yield tiling.one_of(image, number) if tiling else image

    def batch_of(bgr: np.ndarray) -> torch.Tensor:
        if size:
            rgb = Squash(size)(bgr)[..., ::-1]
            return as_batch(rgb)
        return model.data_preprocessor(trained.preparation.batch_of(bgr))["inputs"]

    batches = (batch_of(image) for image in with_other_lights(read_images(), len(files)))
    return calibrate(lambda batch: trace(network, batch.shape[1:], batch.dtype), batches)


def _digest(*parts: object) -> str:
    return hashlib.sha256(os.fsencode(repr(parts))).hexdigest()


def _images_under(root: str) -> list[str]:
    """Return the folder's images, shuffled. Raise ``FileError`` if it has none."""
    files = list(files_under(Path(root).resolve()))
    if not files:
        raise FileError(root, "holds no images to calibrate on")
    return _shuffled(files)


def _shuffled(files: Sequence[str | bytes]) -> list[str]:
    """Return the files as text, in a random order that is the same every time."""
    order = np.random.default_rng(0).permutation(len(files))
    return [os.fsdecode(files[index]) for index in order]
