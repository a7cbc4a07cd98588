"""labelme: a JSON file of shapes for each image."""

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
from .annotations import LARGEST_COORDINATE, Annotations, Labels, Shape, recorded_size
from .arrangements import FilePerImage

_WITHOUT_AREA = ("point", "points", "line", "linestrip")


class _Shape(msgspec.Struct):
    label: str | int
    points: list[tuple[float, float]]
    shape_type: str | None = None
    mask: str | None = None  # a PNG, in base 64


class _File(msgspec.Struct, rename="camel"):
    shapes: list[msgspec.Raw]
    image_width: float | None = None
    image_height: float | None = None


class Labelme(FilePerImage):
    """Points and lines are passed over."""

    title, suffixes = "labelme JSON", (".json",)

    def has_outlines(self) -> bool:
        return True  # a rectangle is filled, as labelme does

    def recognises(self, file: str) -> bool:
        return bool(re.search(r'"(shapes"\s*:\s*\[|imageData"\s*:)', read_start(Path(file))))

    def parse(self, file: str) -> Labels:
        try:
            content = msgspec.json.decode(read_text(Path(file)), type=_File, strict=False)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise FileError(file, f"is not valid labelme JSON: {error}") from None
        labels = Labels(recorded_size((content.image_width or 0, content.image_height or 0), file), [], [])
        for number, raw in enumerate(content.shapes, 1):
            try:
                if (shape := msgspec.json.decode(raw, type=_Shape, strict=False)).shape_type not in _WITHOUT_AREA:
                    labels.shapes.append(_shape(shape))
            except (msgspec.DecodeError, ValueError, RecursionError) as error:
                labels.faults.append(f"shape {number}: {error}")
        return labels

    def gathered(self, labelled: list[tuple[str, str, Labels]]) -> Annotations:
        return replace(super().gathered(labelled), layered=True)


def _shape(shape: _Shape) -> Shape:
    points, kind, name = np.array(shape.points), shape.shape_type or "polygon", class_name(str(shape.label))
    if not name or len(points) < (3 if kind == "polygon" else 2) or not np.abs(points).max() < LARGEST_COORDINATE:
        raise ValueError(f"a {kind:.50} needs a label, and more points or smaller numbers than it has")
    if kind == "mask":
        (left, top), content = points.min(0).astype(int).tolist(), base64.b64decode(shape.mask or "")
        return Shape(
            name,
            np.add(outlines.bounds(points), (0, 0, 1, 1)),
            outlines.patch(partial(read_image, content), left, top),
        )
    if kind == "circle":  # its centre, and a point on its rim
        points = outlines.ellipse(points[0], [float(np.hypot(*(points[1] - points[0])))] * 2)
    elif len(points) == 2:
        points = outlines.rectangle(points.ravel())
    return Shape(name, outlines.bounds(points), outlines.polygons([points]))
