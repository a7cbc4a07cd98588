"""This module reads labelme's format, which has a JSON file of shapes for each image."""

import base64
import re
from dataclasses import replace
from functools import partial
from pathlib import Path

import msgspec
import numpy as np

from shufflenet_runtime.images.reading import read_image

from ...errors import FileError
from ..folders import class_name, read_start, read_text
from . import outlines
from .annotations import LARGEST_COORDINATE, Annotations, LabelledImage, Labels, Shape, recorded_size
from .arrangements import FilePerImage

_WITHOUT_AREA = ("point", "points", "line", "linestrip")
_LABELME_KEY = re.compile(r'"(shapes"\s*:\s*\[|imageData"\s*:)')


class _StoredShape(msgspec.Struct):
    label: str | int
    points: list[tuple[float, float]]
    shape_type: str | None = None
    mask: str | None = None  # a PNG, in base 64


class _File(msgspec.Struct, rename="camel"):
    shapes: list[msgspec.Raw]  # decoded one at a time, so that a bad one spoils only itself
    image_width: float | None = None
    image_height: float | None = None


class Labelme(FilePerImage):
    """This reads labelme's JSON. Points and lines are passed over."""

    title = "labelme JSON"
    suffixes = (".json",)

    def has_outlines(self) -> bool:
        return True  # a rectangle is filled, as labelme does

    def recognises(self, file: str) -> bool:
        return bool(_LABELME_KEY.search(read_start(Path(file))))

    def parse(self, file: str) -> Labels:
        try:
            content = msgspec.json.decode(read_text(Path(file)), type=_File, strict=False)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise FileError(file, f"is not valid labelme JSON: {error}") from None
        size = recorded_size((content.image_width or 0, content.image_height or 0), file)
        labels = Labels(size, [], [])
        for number, raw in enumerate(content.shapes, start=1):
            try:
                stored = msgspec.json.decode(raw, type=_StoredShape, strict=False)
                if stored.shape_type not in _WITHOUT_AREA:
                    labels.shapes.append(_shape(stored))
            except (msgspec.DecodeError, ValueError, RecursionError) as error:
                labels.faults.append(f"shape {number}: {error}")
        return labels

    def gathered(self, labelled: list[LabelledImage]) -> Annotations:
        return replace(super().gathered(labelled), layered=True)


def _shape(stored: _StoredShape) -> Shape:
    name = class_name(str(stored.label))
    kind = stored.shape_type or "polygon"
    points = np.array(stored.points)
    fewest_points = 3 if kind == "polygon" else 2
    if not name or len(points) < fewest_points or not np.abs(points).max() < LARGEST_COORDINATE:
        raise ValueError(f"a {kind:.50} needs a label, and more points or smaller numbers than it has")
    if kind == "mask":
        left, top = points.min(axis=0).astype(int).tolist()
        box = np.add(outlines.bounds(points), (0, 0, 1, 1))  # its points are its first and last pixels
        draw = partial(read_image, base64.b64decode(stored.mask or ""))
        return Shape(name, box, outlines.patch(draw, left, top))
    if kind == "circle":
        centre, on_rim = points[:2]
        radius = float(np.hypot(*(on_rim - centre)))
        points = outlines.ellipse(centre, [radius, radius])
    elif len(points) == 2:
        points = outlines.rectangle(points.ravel())
    return Shape(name, outlines.bounds(points), outlines.polygons([points]))
