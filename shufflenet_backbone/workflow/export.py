"""Exporting a checkpoint: the files appear only once they have run and agreed with PyTorch."""

import contextlib
import copy
import json
import tempfile
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from PIL import Image
from torch.utils._pytree import tree_leaves

from ..data.configs import datasets_in
from ..data.images import read_bgr
from ..data.pixels import PixelModel
from ..data.shapes import scenes
from ..errors import InputError, check_choice
from ..exporting.job import BoxDecoding, Job, Written
from .calibrations import calibration_images, saved_calibration
from .outputs import check_output_folder
from .predictor import Predictor

# The largest difference from PyTorch that passes, as a share of the outputs' root mean square or of the labels.
# INT8's rounding differs so much between models that its limit catches only gross faults.
TOLERANCES = {"fp32": 1e-3, "fp16": 0.05, "int8": 0.5}
FORMAT_VERSION = 1


@torch.no_grad()
def export(
    predictor: Predictor,
    format: str,
    out: Path,
    precision: str = "fp32",
    size: tuple[int, int] | None = None,
    target: str = "x86-64",
    raw: bool = False,
    sample: Path | None = None,
    calibration_root: str | None = None,
) -> str:
    """Write the folder ``out``, and return how it was checked. ``size`` is a width and a height."""
    module, trained, model = (
        import_module(f"..exporting.{format}_format", __package__),
        predictor.trained,
        predictor.model.cpu(),
    )
    check_choice(f"{format}'s precision", precision, module.PRECISIONS)
    if not isinstance(model, PixelModel):
        raise InputError(f"export takes this package's own models, and {type(model).__name__} is not one")
    check_output_folder(out).parent.mkdir(parents=True, exist_ok=True)
    image, trial = _sample_images(predictor, sample, size, calibration_root)
    pixels, trial_pixels = (torch.from_numpy(each)[None].permute(0, 3, 1, 2) for each in (image, trial))
    decoding = _box_decoding(model, pixels)

    with tempfile.TemporaryDirectory(dir=out.parent, prefix=".export") as scratch:
        (folder := Path(scratch, "export")).mkdir()
        statistics = cache(partial(saved_calibration, model, model.network, trained, calibration_root))
        decoded = None if raw and format == "onnx" else decoding
        job = Job(folder, model, predictor.classes, pixels, precision, target, decoded, statistics)
        written: Written = module.write(job)
        difference = _difference(model, trial_pixels, (written.probe or written.run)(trial_pixels))
        if not difference <= TOLERANCES[precision]:
            raise InputError(f"the export differs from PyTorch by {difference:.2g}, so nothing was written")

        outputs = written.run(pixels)
        Image.fromarray(image).save(folder / "sample.ppm")
        expected: dict[str, Any] = outputs | ({} if decoding is None else dict(anchors=decoding.anchors))
        np.savez_compressed(folder / "expected.npz", **expected)
        description = dict(
            format_version=FORMAT_VERSION,
            format=format,
            precision=precision,
            classes=predictor.classes,
            input=dict(
                layout=written.input, width=image.shape[1], height=image.shape[0], resizing=_resizing(predictor)
            ),
            outputs={name: dict(shape=value.shape, dtype=value.dtype.name) for name, value in outputs.items()},
            boxes=decoding and {name: value for name, value in decoding._asdict().items() if name != "anchors"},
            difference_from_pytorch=difference,
        )
        (folder / "model.json").write_text(json.dumps(description, indent=2))
        if out.is_dir():  # empty, and perhaps where the user's shell is
            for file in folder.iterdir():
                file.rename(out / file.name)
        else:
            folder.rename(out)
    return f"{written.check}; it differs from PyTorch by {difference:.2g}"


def _resizing(predictor: Predictor) -> list[dict[str, Any]]:
    pipeline = datasets_in(predictor.trained.config)["test_dataloader"]["pipeline"]
    return [
        {key: value for key, value in step.items() if key != "size"}
        for step in pipeline
        if not step["type"].startswith(("Load", "Pack"))
    ]


def _sample_images(
    predictor: Predictor, file: Path | None, size: tuple[int, int] | None, calibration_root: str | None
) -> list[np.ndarray]:
    """RGB at the model's size: one to include, and one to check on.

    A validation image makes the better check, but it may be private, so it is never included unasked.
    """
    included = trial = read_bgr(file) if file else np.array(next(scenes("sample", 1, side=512, grid=2)).image)
    if file is None:
        with contextlib.suppress(InputError):
            trial = read_bgr(calibration_images(predictor.trained, calibration_root, "val")[0])
    trial = predictor.resized(trial)
    trial = cv2.resize(trial, size) if size else trial
    included = trial if file else cv2.resize(included, trial.shape[1::-1])
    return [cv2.cvtColor(image, cv2.COLOR_BGR2RGB) for image in (included, trial)]


def _box_decoding(model: Any, pixels: torch.Tensor) -> BoxDecoding | None:
    if (head := getattr(model, "bbox_head", None)) is None:
        return None
    from ..detection.decoding import LARGEST_LOG_SCALE  # which imports MMDet, so only for a detector

    if any(head.bbox_coder.means):
        raise InputError("export needs a box coder with target_means of 0")
    settings, anchors = head.test_cfg, head.anchors_for(model.network(pixels)[0]).numpy()
    return BoxDecoding(
        anchors,
        head.has_background,
        list(head.bbox_coder.stds),
        LARGEST_LOG_SCALE,
        settings["score_thr"],
        settings["nms"]["iou_threshold"],
        settings["max_per_img"],
    )


def _difference(model: Any, pixels: torch.Tensor, outputs: dict[str, np.ndarray]) -> float:
    rows = outputs.pop("detections", None)
    if rows is not None and not _decoding_error(model, pixels, list(outputs.values()), rows) <= TOLERANCES["fp32"]:
        raise InputError("the export's box decoding differs from PyTorch's, so nothing was written")
    if "labels" in outputs:
        return float((outputs["labels"] != model.network(pixels).numpy()).mean())
    pairs = zip(outputs.values(), tree_leaves(model.scores(pixels)), strict=True)
    found, wanted = (np.concatenate([np.ravel(part) for part in parts]) for parts in zip(*pairs, strict=True))
    return float(np.sqrt(np.mean((found - wanted) ** 2) / np.mean(wanted**2)))


def _decoding_error(model: Any, pixels: torch.Tensor, maps: list[np.ndarray], rows: np.ndarray) -> float:
    """How far the best boxes that PyTorch decodes from the export's own maps are from the export's rows."""
    head, tensors = copy.copy(model.bbox_head), list(map(torch.from_numpy, maps))
    head.test_cfg = dict(head.test_cfg, score_thr=0)
    (wanted,) = head.decode(tensors[: len(maps) // 2], tensors[len(maps) // 2 :], pixels.shape[2:], [(1, 1)])
    best = np.column_stack([wanted.labels, wanted.scores, wanted.boxes])[:9]
    # The median, since NMS may keep either of two boxes that score alike.
    return float(np.median(np.abs(best[:, None] - rows[:, 1:]).max(2).min(1, initial=np.inf)))
