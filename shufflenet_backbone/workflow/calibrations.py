"""INT8 calibration for a checkpoint, done once and kept beside it."""

import contextlib
import hashlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from ..data.folders import files_under
from ..data.images import read_bgr
from ..deploy.calibration import CALIBRATION_IMAGES, calibrate
from ..deploy.quantising import Statistics
from ..deploy.tracing import trace
from ..errors import InputError
from ..weights.files import read_checkpoint, write_checkpoint
from .data import read_split
from .trained import Trained


def saved_calibration(
    model: Any, network: Callable[[Any], Any], trained: Trained, image_root: str | None
) -> Statistics:
    if trained.statistics and image_root is None:
        return trained.statistics
    file = trained.path.with_name(trained.path.name + ".int8")
    fingerprint = hashlib.sha256(str(model).encode() + trained.path.read_bytes()).hexdigest()
    source = image_root and str(Path(image_root).resolve())
    with contextlib.suppress(InputError):
        meta = read_checkpoint(file)["meta"]
        if (
            meta.get("fingerprint") == fingerprint
            and source in (None, meta["source"])
            and (saved := Statistics.load(meta))
        ):
            return saved

    files = calibration_images(trained, image_root)
    images = map(read_bgr, tqdm(files, "Calibrating", leave=False, disable=None))
    batches = (model.data_preprocessor(trained.batch_of(image))["inputs"] for image in images)
    statistics = calibrate(lambda batch: trace(network, batch.shape[1:], batch.dtype), batches)
    try:
        meta = dict(fingerprint=fingerprint, source=source, **statistics.stored())
        write_checkpoint(file, dict(state_dict=dict(images=torch.tensor(len(files))), meta=meta))
        print(f"Calibrated on {len(files)} images, and saved that as {file}", file=sys.stderr)
    except OSError as error:
        print(f"Calibrated on {len(files)} images, but could not save that: {error}", file=sys.stderr)
    return statistics


def calibration_images(trained: Trained, image_root: str | None, split: str = "train") -> list[str]:
    if image_root:
        files = list(files_under(Path(image_root)))
    elif trained.data_root and Path(trained.data_root).is_dir():
        options = {
            key: value
            for key, value in trained.training_data.items()
            if key in ("data_root", "ann_file", "image_dir", "format")
        }
        data = read_split(trained.config, trained.task, "test_dataloader", trained.classes, split=split, **options)
        files = [data.get_data_info(index)["img_path"] for index in range(len(data))] if data else []
    else:
        files = []
    if not files:
        raise InputError("int8 needs calibrating once: give a folder of typical images with --calibration-root")
    return [files[index] for index in np.random.default_rng(0).permutation(len(files))[:CALIBRATION_IMAGES]]
