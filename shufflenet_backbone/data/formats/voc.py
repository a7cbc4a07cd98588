"""This module reads Pascal VOC's format, which has an XML file for each image."""

from ...errors import FileError
from ..folders import class_name
from . import xml_files
from .annotations import Labels, Shape, number_in, recorded_size
from .arrangements import FilePerImage
from .xml_files import Element

MAX_BYTES = 16 << 20  # for one image


class Voc(FilePerImage):
    """This reads Pascal VOC's XML.

    Coordinates are taken as written. VOC itself counts from 1, but the tools that write its format count from 0.
    """

    title = "Pascal VOC"
    suffixes = (".xml",)

    def is_standard(self) -> bool:
        return True

    def recognises(self, file: str) -> bool:
        return xml_files.starts_with(file, "annotation")

    def parse(self, file: str) -> Labels:
        root = xml_files.parse(file, MAX_BYTES)
        if root.tag != "annotation":
            raise FileError(file, f"is not Pascal VOC: it starts with <{root.tag:.100}>, not <annotation>")
        labels = Labels(_size_of(root, file), [], [])
        for element in root.findall("object"):
            try:
                labels.shapes.append(_shape(element))
            except ValueError as error:
                labels.faults.append(f"line {element.sourceline}: {error}")
        return labels


def _size_of(root: Element, file: str) -> tuple[int, int]:
    try:
        sides = [number_in(_text_at(root, f"size/{side}") or "0", f"<{side}>") for side in ("width", "height")]
    except ValueError as error:
        raise FileError(file, str(error)) from None
    return recorded_size(sides, file)


def _shape(element: Element) -> Shape:
    name = class_name(_text_at(element, "name"))
    if not name:
        raise ValueError("an <object> has no <name>")
    box = [number_in(element.findtext(f"bndbox/{edge}"), f"<{edge}>") for edge in ("xmin", "ymin", "xmax", "ymax")]
    is_difficult = _text_at(element, "difficult").lower() in ("1", "true")
    return Shape(name, box, crowd=is_difficult)


def _text_at(element: Element, path: str) -> str:
    return (element.findtext(path) or "").strip()
