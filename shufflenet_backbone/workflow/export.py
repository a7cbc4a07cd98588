"""Exporting a checkpoint: the files appear only once they have run and agreed with PyTorch."""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from ..atomic import new_folder
from ..data.configs import steps_in
from ..data.images import read_bgr
from ..data.pixels import PixelModel
from ..data.shapes import scenes
from ..errors import FileError, InputError, check_choice
from ..exporting.job import BoxDecoding, Job, Written
from .calibrations import pixels_at, saved_calibration, trial_images
from .configs import SIZED_STEPS
from .export_check import check_export
from .outputs import check_output_folder
from .predictor import Predictor
from .trained import Trained

FORMAT_VERSION = 1
TRIALS = 32
GENERATED_SIDE = 512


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
    check_output_folder(out)
    included = read_bgr(sample, trained.levels) if sample else _generated(1)[0]
    # A segmenter takes any size. The other models' pipelines set theirs, which ``size`` has already changed.
    fixed_size = bool(steps_in(trained.pipeline, *SIZED_STEPS))
    width, height = size or trained.config.get("typical_size") or predictor.resized(included).shape[1::-1]

    def as_input(bgr: np.ndarray) -> torch.Tensor:
        return pixels_at(predictor.resized(bgr) if fixed_size else bgr, (width, height))

    pixels = as_input(included)
    image, decoding = pixels[0].permute(1, 2, 0).numpy(), _box_decoding(model, pixels)
    typical = list(map(as_input, _typical_images(trained, calibration_root)))
    trials = [pixels] * bool(sample) + (typical or list(map(as_input, _generated(TRIALS // 8))))

    with new_folder(out) as folder:
        calibration = model, model.network, trained, calibration_root, None if fixed_size else (width, height)
        decoded, statistics = (
            None if raw and format == "onnx" else decoding,
            cache(partial(saved_calibration, *calibration)),
        )
        job = Job(folder, model, predictor.classes, pixels, precision, target, decoded, statistics)
        written: Written = module.write(job)
        verdict = check_export(replace(job, decoding=decoding), written, trials)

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
                layout=written.input,
                width=width,
                height=height,
                resizing=_resizing(predictor),
                levels=trained.levels,
            ),
            outputs={name: dict(shape=value.shape, dtype=value.dtype.name) for name, value in outputs.items()},
            boxes=decoding and {name: value for name, value in decoding._asdict().items() if name != "anchors"},
            difference_from_pytorch=verdict.difference,
            agreement_with_pytorch=verdict.agreement,
        )
        (folder / "model.json").write_text(json.dumps(description, indent=2))
    images = f"{len(trials)} {'of your' if typical else 'generated'} images"
    return f"{written.check} at {width}x{height}; on {images}, its results agree with PyTorch's {verdict.agreement:.0%}"


def _resizing(predictor: Predictor) -> list[dict[str, Any]]:
    return [
        {key: value for key, value in step.items() if key != "size"}
        for step in predictor.trained.pipeline
        if not step["type"].startswith(("Load", "Pack"))
    ]


def _generated(count: int) -> list[np.ndarray]:
    return [np.array(scene.image) for scene in scenes("sample", count, GENERATED_SIDE, grid=2)]


def _typical_images(trained: Trained, calibration_root: str | None) -> Iterator[np.ndarray]:
    """To check on. They may be private, so they never go into the export."""
    for file in trial_images(trained, calibration_root)[:TRIALS]:
        with contextlib.suppress(FileError):
            yield read_bgr(file, trained.levels, page=0)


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
        settings["nms_pre"],
        settings["max_per_img"],
    )
