"""CVAT's own XML, for images or for the frames of a video."""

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
from .annotations import Annotations, Labels, Shape, number_in, recorded_size
from .arrangements import Collections
from .xml_files import Element

MAX_BYTES = 1 << 30
_WITH_AREA = ("box", "polygon", "ellipse", "mask")


class Cvat(Collections):
    """Points, lines, skeletons and tags are passed over."""

    title, suffixes = "CVAT XML", (".xml",)

    def has_outlines(self) -> bool:
        return any(
            next(xml_files.parse(file, MAX_BYTES).iter(*_WITH_AREA[1:]), None) is not None for file in self.files
        )

    def recognises(self, file: str) -> bool:
        return xml_files.starts_with(file, "annotations")

    def parse(self, file: str, problems: Problems) -> Annotations:
        root, labelled, splits = xml_files.parse(file, MAX_BYTES), [], {}
        for image in root.findall("image"):
            try:
                size = recorded_size((number_in(image.get(side, "0"), side) for side in ("width", "height")), file)
            except ValueError as error:
                raise FileError(file, f"line {image.sourceline}: {getattr(error, 'cause', error)}") from None
            # A project's export has a folder for each subset, which the names leave out.
            name = "/".join(filter(None, [image.get("subset"), image.get("name", "")]))
            labelled.append((name, file, _labels(size, [(each.get("label"), each) for each in image])))
            splits[name] = split_of(image.get("subset", ""))
        by_frame = defaultdict(list)
        for track in root.findall("track"):
            for element in track.iterfind("*[@frame][@outside='0']"):
                by_frame[f"frame_{element.get('frame', ''):0>6}"].append((track.get("label"), element))
        labelled += [(name, file, _labels((0, 0), by_frame[name])) for name in sorted(by_frame)]
        listed = root.iterfind("meta/*/labels/label")
        classes = [
            class_name(each.findtext("name") or "")
            for each in listed
            if each.findtext("type") in (None, "any", "rectangle", "bbox", *_WITH_AREA)
        ]
        return replace(Annotations.gather(file, labelled, list(dict.fromkeys(classes))), splits=splits, layered=True)


def _labels(size: tuple[int, int], elements: list[tuple[str | None, Element]]) -> Labels:
    labels, layers = Labels(size, [], []), []
    for label, element in elements:
        try:
            if element.tag in _WITH_AREA:
                layers.append(
                    (number_in(element.get("z_order", "0"), "z_order"), _shape(class_name(label or ""), element))
                )
        except ValueError as error:
            labels.faults.append(f"line {element.sourceline}: {error}")
    return labels._replace(shapes=[shape for _, shape in sorted(layers, key=lambda layer: layer[0])])


def _shape(name: str, element: Element) -> Shape:
    def numbers(*attributes: str) -> list[float]:
        return [number_in(element.get(attribute), attribute) for attribute in attributes]

    if not name:
        raise ValueError(f"a <{element.tag}> has no label")
    if element.tag == "mask":  # its runs go row by row, within its box
        left, top, width, height = map(int, numbers("left", "top", "width", "height"))
        runs = [int(number_in(run, "a run")) for run in element.get("rle", "").split(",")]
        if not 0 < width * height <= MAX_PIXELS:
            raise ValueError(f"a <mask> is {width}x{height}")
        return Shape(
            name,
            [left, top, left + width, top + height],
            outlines.patch(partial(outlines.from_runs, runs, (height, width)), left, top),
        )
    if element.tag == "polygon":
        pairs = [point.partition(",")[::2] for point in element.get("points", "").split(";")]
        corners = np.array([[number_in(part, "a point") for part in pair] for pair in pairs])
        if len(corners) < 3:
            raise ValueError("a <polygon> needs three points")
    elif element.tag == "ellipse":
        corners = outlines.ellipse(numbers("cx", "cy"), numbers("rx", "ry"))
    else:
        corners = outlines.rectangle(numbers("xtl", "ytl", "xbr", "ybr"))
    if turn := np.radians(number_in(element.get("rotation", "0"), "rotation")):  # clockwise, about its centre
        centre = corners.mean(0)
        corners = (corners - centre) @ np.array([[np.cos(turn), np.sin(turn)], [-np.sin(turn), np.cos(turn)]]) + centre
    return Shape(name, outlines.bounds(corners), outlines.polygons([corners]))
