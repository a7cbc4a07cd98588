"""A detector's results as a data set, for a person to correct in a labelling tool."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Sequence
from itertools import count
from pathlib import Path
from typing import NamedTuple

import yaml
from lxml import etree
from lxml.builder import E
from PIL import Image

from shufflenet_runtime.geometry import Size
from shufflenet_runtime.images.reading import read_image

from ..atomic import new_folder
from ..data.folders import match_key
from .folders import LONGEST_NAME

FOLDER = "labelled"
_ORIGIN = "model-labelled"


class Labelled(NamedTuple):
    """An image, as its copy is named below ``images/``, and the label and corners of each of its boxes."""

    name: Path
    size: Size
    boxes: list[tuple[int, list[float]]]


def write_prelabels(results: Path, names: dict[Path, str], format: str) -> Path:
    """Write a folder beside ``predictions.json``, with a copy of each image that it has results for."""
    content, images = json.loads(results.read_text()), []
    folder = _folder_for_draft(results.parent)
    label_of = {name: label for label, name in enumerate(content["classes"])}
    taken = set[str]()
    with new_folder(folder) as scratch:
        for record in content["images"]:
            if (source := Path(record["image"])) not in names:
                continue
            # One folder, since tools expect that, and a folder called "test" would be read as a split.
            stem = "_".join([*Path(names[source]).parts, *([f"page{record['page']}"] if "page" in record else [])])
            stem = os.fsdecode(os.fsencode(stem)[-LONGEST_NAME:])
            while match_key(stem) in taken:
                stem += "_"
            taken.add(match_key(stem))
            copy = _made(scratch / "images" / (stem + (".png" if "page" in record else source.suffix or ".jpg")))
            if "page" in record:
                Image.fromarray(read_image(source, None, record["page"])).save(copy)
            else:
                shutil.copyfile(source, copy)
            boxes = [(label_of[each["class"]], each["box"]) for each in record["detections"]]
            boxes = [(label, box) for label, box in boxes if box[0] < box[2] and box[1] < box[3]]
            images.append(Labelled(Path(copy.name), Size(record["width"], record["height"]), boxes))
        WRITERS[format](scratch, images, content["classes"])
    _receipt(folder).write_text(_state_of(folder))
    return folder


def _folder_for_draft(out: Path) -> Path:
    """A rerun replaces its earlier draft, but never one that someone has begun to correct."""
    folders = (out / (f"{FOLDER}_{number}" if number > 1 else FOLDER) for number in count(1))
    folder = next(folder for folder in folders if not folder.exists() or _is_untouched(folder))
    shutil.rmtree(folder, ignore_errors=True)
    return folder


def _is_untouched(folder: Path) -> bool:
    return _receipt(folder).is_file() and _receipt(folder).read_text() == _state_of(folder)


def _receipt(folder: Path) -> Path:
    return folder.with_name(f".{folder.name}.written")


def _state_of(folder: Path) -> str:
    """A digest that changes when any file in the folder does."""
    files = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in sorted(folder.rglob("*"))]
    return hashlib.sha256(json.dumps(files).encode()).hexdigest()


def _made(file: Path) -> Path:
    file.parent.mkdir(parents=True, exist_ok=True)
    return file


def _write_coco(folder: Path, images: Sequence[Labelled], classes: Sequence[str]) -> None:
    boxes = [(number, label, *box) for number, image in enumerate(images, 1) for label, box in image.boxes]
    annotations = [
        dict(id=own, image_id=image, category_id=label + 1, iscrowd=0, segmentation=[])
        | dict(
            bbox=[left, top, round(right - left, 1), round(bottom - top, 1)],
            area=round((right - left) * (bottom - top), 2),
        )
        for own, (image, label, left, top, right, bottom) in enumerate(boxes, 1)
    ]
    content = dict(
        info=dict(description=_ORIGIN),
        licenses=[],
        images=[
            dict(id=number, file_name=each.name.as_posix(), **each.size._asdict())
            for number, each in enumerate(images, 1)
        ],
        categories=[dict(id=number, name=name, supercategory="") for number, name in enumerate(classes, 1)],
        annotations=annotations,
    )
    _made(folder / "annotations/instances_default.json").write_text(json.dumps(content))


def _write_yolo(folder: Path, images: Sequence[Labelled], classes: Sequence[str]) -> None:
    for name, (width, height), boxes in images:
        rows = [
            (
                label,
                (left + right) / 2 / width,
                (top + bottom) / 2 / height,
                (right - left) / width,
                (bottom - top) / height,
            )
            for label, (left, top, right, bottom) in boxes
        ]
        _made(folder / "labels" / name.with_suffix(".txt")).write_text(
            "".join("{} {:.9f} {:.9f} {:.9f} {:.9f}\n".format(*row) for row in rows)
        )
    (folder / "classes.txt").write_text("".join(f"{name}\n" for name in classes), "utf-8")
    description = yaml.safe_dump(dict(path=".", train="images", names=dict(enumerate(classes))), allow_unicode=True)
    (folder / "data.yaml").write_text(f"# {_ORIGIN}\n{description}", "utf-8")


def _write_voc(folder: Path, images: Sequence[Labelled], classes: Sequence[str]) -> None:
    for name, (width, height), boxes in images:
        objects = (
            E.object(
                E.name(classes[label]),
                E.difficult("0"),
                E.bndbox(
                    *(
                        E(edge, f"{value:.10g}")
                        for edge, value in zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)
                    )
                ),
            )
            for label, box in boxes
        )
        size = E.size(E.width(str(width)), E.height(str(height)), E.depth("3"))
        printable = "".join(letter if letter.isprintable() else "_" for letter in name.name)
        annotation = E.annotation(E.filename(printable), E.source(E.annotation(_ORIGIN)), size, *objects)
        _made(folder / "Annotations" / name.with_suffix(".xml")).write_bytes(
            etree.tostring(annotation, encoding="utf-8", pretty_print=True)
        )


WRITERS: dict[str, Callable[[Path, Sequence[Labelled], Sequence[str]], None]] = dict(
    coco=_write_coco, yolo=_write_yolo, voc=_write_voc
)
