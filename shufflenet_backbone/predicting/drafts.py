"""Drafts: a detector's results as a data set, for a person to correct in a labelling tool."""

import hashlib
import json
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from PIL import Image

from shufflenet_runtime.geometry import Size
from shufflenet_runtime.images.reading import read_image
from shufflenet_runtime.results import BoxDecoder
from shufflenet_runtime.spec import ModelSpec

from ..atomic import new_folder
from ..errors import InputError, check_choice
from .draft_formats import WRITERS, LabelledBox, LabelledImage
from .names import LONGEST_NAME, UniqueNames, numbered

FOLDER = "labelled"


def check_draft(format: str, spec: ModelSpec, has_videos: bool) -> None:
    """Raise ``InputError`` unless a job with this model can write a draft in this format."""
    check_choice("labels", format, WRITERS)
    if has_videos or not isinstance(spec.decoder, BoxDecoder):
        raise InputError("--labels writes a detector's boxes, for images")


def write_draft(results_file: Path, names: dict[Path, str], format: str) -> Path:
    """Write a draft beside ``predictions.json``, and return its folder.

    Args:
        results_file: The job's ``predictions.json``.
        names: The job's images, each with the name of its results. The draft has a copy of each that has results.
        format: ``"coco"``, ``"yolo"`` or ``"voc"``.
    """
    results = json.loads(results_file.read_text())
    label_of = {name: label for label, name in enumerate(results["classes"])}
    folder = _free_folder_in(results_file.parent)
    unique_names = UniqueNames()
    images = []
    with new_folder(folder) as scratch:
        (scratch / "images").mkdir()
        for record in results["images"]:
            source = Path(record["image"])
            if source not in names:
                continue
            page = record.get("page")
            stem = unique_names.claim(_flat_stem(names[source], page))
            copy = _copy_image(source, page, scratch / "images", stem)
            size = Size(record["width"], record["height"])
            images.append(LabelledImage(Path(copy.name), size, _boxes_of(record, label_of)))
        WRITERS[format](scratch, images, results["classes"])
    _receipt_of(folder).write_text(_digest_of(folder))
    return folder


def _flat_stem(name: str, page: int | None) -> str:
    """Return a name without folders, as in ``cats_tom_page2`` for a page of ``cats/tom``.

    Labelling tools expect one folder of images, and a subfolder called "test" would be read as a split.
    """
    parts = list(Path(name).parts)
    if page is not None:
        parts.append(f"page{page}")
    return os.fsdecode(os.fsencode("_".join(parts))[-LONGEST_NAME:])


def _copy_image(source: Path, page: int | None, folder: Path, stem: str) -> Path:
    """Copy an image, or one page of it, into the folder, and return the copy."""
    if page is None:
        copy = folder / (stem + (source.suffix or ".jpg"))
        shutil.copyfile(source, copy)
    else:
        copy = folder / f"{stem}.png"
        Image.fromarray(read_image(source, None, page)).save(copy)
    return copy


def _boxes_of(record: Mapping[str, Any], label_of: Mapping[str, int]) -> list[LabelledBox]:
    """Return the boxes in an image's record, without those that have no area."""
    boxes = [LabelledBox(label_of[detection["class"]], *detection["box"]) for detection in record["detections"]]
    return [box for box in boxes if box.left < box.right and box.top < box.bottom]


def _free_folder_in(out: Path) -> Path:
    """Return the folder for a new draft. A rerun removes its earlier draft, unless someone has begun to correct it."""
    number = 1
    while True:
        folder = out / numbered(FOLDER, number)
        if not folder.exists() or _is_untouched(folder):
            shutil.rmtree(folder, ignore_errors=True)
            return folder
        number += 1


def _is_untouched(folder: Path) -> bool:
    """Return whether the draft is still as it was written."""
    receipt = _receipt_of(folder)
    return receipt.is_file() and receipt.read_text() == _digest_of(folder)


def _receipt_of(folder: Path) -> Path:
    """Return the hidden file that holds the draft's digest, from when it was written."""
    return folder.with_name(f".{folder.name}.written")


def _digest_of(folder: Path) -> str:
    """Return a digest that changes when any file in the folder does."""
    states = []
    for file in sorted(folder.rglob("*")):
        status = file.stat()
        states.append((str(file), status.st_size, status.st_mtime_ns))
    return hashlib.sha256(json.dumps(states).encode()).hexdigest()
