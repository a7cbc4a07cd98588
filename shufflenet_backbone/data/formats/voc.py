"""Pascal VOC: an XML file for each image."""

from ...errors import FileError
from ..folders import class_name
from . import xml_files
from .annotations import Labels, Shape, number_in, recorded_size
from .arrangements import FilePerImage

MAX_BYTES = 16 << 20  # for one image


class Voc(FilePerImage):
    """Coordinates are taken as written. VOC itself counts from 1, but the tools that write its format count from 0."""

    title, suffixes = "Pascal VOC", (".xml",)

    def is_standard(self) -> bool:
        return True

    def recognises(self, file: str) -> bool:
        return xml_files.starts_with(file, "annotation")

    def parse(self, file: str) -> Labels:
        annotation = xml_files.parse(file, MAX_BYTES)
        if annotation.tag != "annotation":
            raise FileError(file, f"is not Pascal VOC: it starts with <{annotation.tag:.100}>, not <annotation>")
        try:
            size = [
                number_in((annotation.findtext(f"size/{side}") or "").strip() or "0", f"<{side}>")
                for side in ("width", "height")
            ]
        except ValueError as error:
            raise FileError(file, str(error)) from None
        labels = Labels(recorded_size(size, file), [], [])
        for element in annotation.findall("object"):
            try:
                labels.shapes.append(_shape(element))
            except ValueError as error:
                labels.faults.append(f"line {element.sourceline}: {error}")
        return labels


def _shape(element: xml_files.Element) -> Shape:
    if not (name := class_name(element.findtext("name") or "")):
        raise ValueError("an <object> has no <name>")
    box = [number_in(element.findtext(f"bndbox/{edge}"), f"<{edge}>") for edge in ("xmin", "ymin", "xmax", "ymax")]
    return Shape(name, box, crowd=(element.findtext("difficult") or "").strip().lower() in ("1", "true"))
