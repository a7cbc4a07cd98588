"""This module reads CVAT's own XML, for images or for the frames of a video."""

from collections import defaultdict
from dataclasses import replace
from functools import partial

import numpy as np

from shufflenet_runtime.images.reading import MAX_PIXELS

from ...errors import FileError
from ..folders import class_name
from ..problems import Problems
from ..split_names import split_of
from . import outlines, xml_files
from .annotations import UNKNOWN_SIZE, Annotations, LabelledImage, Labels, Shape, number_in, recorded_size
from .arrangements import Collections
from .xml_files import Element

MAX_BYTES = 1 << 30
_OUTLINE_TAGS = ("polygon", "ellipse", "mask")
_AREA_TAGS = ("box", *_OUTLINE_TAGS)
_AREA_LABEL_TYPES = (None, "any", "rectangle", "bbox", *_AREA_TAGS)

_Object = tuple[str | None, Element]  # its class, and the element that gives its shape


class Cvat(Collections):
    """This reads CVAT's XML. Points, lines, skeletons and tags are passed over."""

    title = "CVAT XML"
    suffixes = (".xml",)

    def has_outlines(self) -> bool:
        for file in self.files:
            outlined = xml_files.parse(file, MAX_BYTES).iter(*_OUTLINE_TAGS)
            if next(outlined, None) is not None:
                return True
        return False

    def recognises(self, file: str) -> bool:
        return xml_files.starts_with(file, "annotations")

    def parse(self, file: str, problems: Problems) -> Annotations:
        root = xml_files.parse(file, MAX_BYTES)
        labelled = []
        splits = {}
        for image in root.findall("image"):
            # A project's export has a folder for each subset, which the names leave out.
            subset = image.get("subset", "")
            name = "/".join(part for part in (subset, image.get("name")) if part)
            objects = [(element.get("label"), element) for element in image]
            labelled.append(LabelledImage(name, file, _labels(_size_of(image, file), objects)))
            splits[name] = split_of(subset)
        for name, objects in sorted(_objects_by_frame(root).items()):
            labelled.append(LabelledImage(name, file, _labels(UNKNOWN_SIZE, objects)))
        annotations = Annotations.gather(file, labelled, _listed_classes(root))
        return replace(annotations, splits=splits, layered=True)


def _size_of(image: Element, file: str) -> tuple[int, int]:
    try:
        sides = [number_in(image.get(side, "0"), side) for side in ("width", "height")]
        return recorded_size(sides, file)
    except ValueError as error:
        cause = error.cause if isinstance(error, FileError) else error
        raise FileError(file, f"line {image.sourceline}: {cause}") from None


def _objects_by_frame(root: Element) -> dict[str, list[_Object]]:
    """Return what a video's tracks have in view in each frame, by the name that CVAT gives the frame's image."""
    objects = defaultdict(list)
    for track in root.findall("track"):
        for element in track.iterfind("*[@frame][@outside='0']"):
            name = f"frame_{element.get('frame', ''):0>6}"
            objects[name].append((track.get("label"), element))
    return objects


def _listed_classes(root: Element) -> list[str]:
    """Return the classes that the task declares, without those that are only for points, lines or tags."""
    names = []
    for label in root.iterfind("meta/*/labels/label"):
        if label.findtext("type") in _AREA_LABEL_TYPES:
            names.append(class_name(label.findtext("name") or ""))
    return list(dict.fromkeys(names))


def _labels(size: tuple[int, int], objects: list[_Object]) -> Labels:
    """Return one image's labels, with its shapes from the lowest layer to the highest."""
    layers = []
    faults = []
    for name, element in objects:
        if element.tag not in _AREA_TAGS:
            continue
        try:
            z_order = number_in(element.get("z_order", "0"), "z_order")
            layers.append((z_order, _shape(class_name(name or ""), element)))
        except ValueError as error:
            faults.append(f"line {element.sourceline}: {error}")
    layers.sort(key=lambda layer: layer[0])
    return Labels(size, [shape for _, shape in layers], faults)


def _shape(name: str, element: Element) -> Shape:
    if not name:
        raise ValueError(f"a <{element.tag}> has no label")
    if element.tag == "mask":
        return _mask_shape(name, element)
    if element.tag == "polygon":
        corners = _polygon_corners(element)
    elif element.tag == "ellipse":
        corners = outlines.ellipse(_numbers(element, "cx", "cy"), _numbers(element, "rx", "ry"))
    else:
        corners = outlines.rectangle(_numbers(element, "xtl", "ytl", "xbr", "ybr"))
    angle = np.radians(number_in(element.get("rotation", "0"), "rotation"))
    if angle:  # clockwise, about its centre
        rotation = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        centre = corners.mean(axis=0)
        corners = (corners - centre) @ rotation + centre
    return Shape(name, outlines.bounds(corners), outlines.polygons([corners]))


def _mask_shape(name: str, element: Element) -> Shape:
    """Return the shape of a brush's mask, whose runs go row by row within its box."""
    left, top, width, height = map(int, _numbers(element, "left", "top", "width", "height"))
    runs = [int(number_in(run, "a run")) for run in element.get("rle", "").split(",")]
    if not 0 < width * height <= MAX_PIXELS:
        raise ValueError(f"a <mask> is {width}x{height}")
    draw = partial(outlines.from_runs, runs, (height, width))
    return Shape(name, [left, top, left + width, top + height], outlines.patch(draw, left, top))


def _polygon_corners(element: Element) -> np.ndarray:
    corners = []
    for point in element.get("points", "").split(";"):
        x, _, y = point.partition(",")
        corners.append([number_in(x, "a point"), number_in(y, "a point")])
    if len(corners) < 3:
        raise ValueError("a <polygon> needs three points")
    return np.array(corners)


def _numbers(element: Element, *attributes: str) -> list[float]:
    return [number_in(element.get(attribute), attribute) for attribute in attributes]
