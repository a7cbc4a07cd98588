"""Writing labelled boxes in COCO's, YOLO's and Pascal VOC's layouts."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import yaml
from lxml import etree
from lxml.builder import E

from shufflenet_runtime.geometry import Size

_ORIGIN = "model-labelled"


class LabelledBox(NamedTuple):
    """A box's label, and its edges in pixels."""

    label: int
    left: float
    top: float
    right: float
    bottom: float


class LabelledImage(NamedTuple):
    """An image in a draft's ``images`` folder, with its boxes."""

    name: Path
    size: Size
    boxes: list[LabelledBox]


def _write_coco(folder: Path, images: Sequence[LabelledImage], classes: Sequence[str]) -> None:
    image_records = []
    annotations: list[dict[str, object]] = []
    for image_id, (name, size, boxes) in enumerate(images, 1):
        image_records.append(dict(id=image_id, file_name=name.as_posix(), width=size.width, height=size.height))
        for box in boxes:
            width = box.right - box.left
            height = box.bottom - box.top
            annotation = dict(
                id=len(annotations) + 1,
                image_id=image_id,
                category_id=box.label + 1,
                iscrowd=0,
                segmentation=[],
                bbox=[box.left, box.top, round(width, 1), round(height, 1)],
                area=round(width * height, 2),
            )
            annotations.append(annotation)
    content = dict(
        info=dict(description=_ORIGIN),
        licenses=[],
        images=image_records,
        categories=[dict(id=number, name=name, supercategory="") for number, name in enumerate(classes, 1)],
        annotations=annotations,
    )
    (folder / "annotations").mkdir()
    (folder / "annotations/instances_default.json").write_text(json.dumps(content))


def _write_yolo(folder: Path, images: Sequence[LabelledImage], classes: Sequence[str]) -> None:
    (folder / "labels").mkdir()
    for name, size, boxes in images:
        lines = [_yolo_line(box, size) for box in boxes]
        (folder / "labels" / name.with_suffix(".txt")).write_text("".join(lines))
    (folder / "classes.txt").write_text("".join(f"{name}\n" for name in classes), "utf-8")
    description = yaml.safe_dump(dict(path=".", train="images", names=dict(enumerate(classes))), allow_unicode=True)
    (folder / "data.yaml").write_text(f"# {_ORIGIN}\n{description}", "utf-8")


def _yolo_line(box: LabelledBox, image_size: Size) -> str:
    """Return the box's label, centre and size, as fractions of the image's sides."""
    centre_x = (box.left + box.right) / 2 / image_size.width
    centre_y = (box.top + box.bottom) / 2 / image_size.height
    width = (box.right - box.left) / image_size.width
    height = (box.bottom - box.top) / image_size.height
    return f"{box.label} {centre_x:.9f} {centre_y:.9f} {width:.9f} {height:.9f}\n"


def _write_voc(folder: Path, images: Sequence[LabelledImage], classes: Sequence[str]) -> None:
    (folder / "Annotations").mkdir()
    for name, size, boxes in images:
        printable_name = "".join(letter if letter.isprintable() else "_" for letter in name.name)  # as XML needs
        annotation = E.annotation(
            E.filename(printable_name),
            E.source(E.annotation(_ORIGIN)),
            E.size(E.width(str(size.width)), E.height(str(size.height)), E.depth("3")),
        )
        for box in boxes:
            edges = E.bndbox(
                E.xmin(f"{box.left:.10g}"),
                E.ymin(f"{box.top:.10g}"),
                E.xmax(f"{box.right:.10g}"),
                E.ymax(f"{box.bottom:.10g}"),
            )
            annotation.append(E.object(E.name(classes[box.label]), E.difficult("0"), edges))
        content = etree.tostring(annotation, encoding="utf-8", pretty_print=True)
        (folder / "Annotations" / name.with_suffix(".xml")).write_bytes(content)


# Each takes the draft's folder, its images and the class names.
WRITERS: dict[str, Callable[[Path, Sequence[LabelledImage], Sequence[str]], None]] = dict(
    coco=_write_coco, yolo=_write_yolo, voc=_write_voc
)
