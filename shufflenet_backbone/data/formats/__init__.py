"""This package reads the files that mark objects in images. A format is known by its files' content."""

from pathlib import Path

from ...errors import FileError, InputError
from ..folders import NoSuchSplit
from ..problems import Problems
from ..tree import Tree
from .annotations import Annotations, Format
from .coco import Coco
from .corner_tables import CornerTables
from .cvat import Cvat
from .labelme import Labelme
from .voc import Voc
from .yolo import Yolo

FORMATS: dict[str, type[Format]] = dict(coco=Coco, yolo=Yolo, voc=Voc, labelme=Labelme, cvat=Cvat, csv=CornerTables)

__all__ = ["FORMATS", "Annotations", "formats_in", "read_annotations"]


def formats_in(tree: Tree, outlines: bool = False) -> dict[str, Format]:
    """Return the formats that a data set has files of, by their names.

    Args:
        tree: The data set's files.
        outlines: Count only the formats whose objects have more shape than a box.
    """
    readers = {name: format_class(tree, outlines) for name, format_class in FORMATS.items()}
    return {name: reader for name, reader in readers.items() if reader.is_present()}


def read_annotations(
    tree: Tree, split: str, problems: Problems, asked: str | None, outlines: bool = False
) -> Annotations | None:
    """Return a split's annotations, or None if the data set has no labels of this kind.

    Data is often published in several of the standard formats, so the first of those that has the split is read.

    Args:
        tree: The data set's files.
        split: ``"train"``, ``"val"`` or ``"test"``.
        problems: Where to report what is wrong with the labels.
        asked: The key in ``FORMATS`` that the user chose, or None for any.
        outlines: Read each object's polygons or mask too, and pass over formats that have only boxes.
    """
    if asked not in (None, *FORMATS):
        raise InputError(f"label_format must be one of {', '.join(FORMATS)}; got {asked!r}")
    names = [asked] if asked else list(FORMATS)
    from_tools: dict[str, Format] = {}
    absences = []
    for name in names:
        reader = FORMATS[name](tree, outlines)
        if not reader.is_present():
            continue
        if not reader.is_standard():
            from_tools[name] = reader
            continue
        try:
            return reader.read(split, problems)
        except NoSuchSplit as error:
            absences.append(error)
    if absences:
        raise absences[0]
    if not from_tools:
        return None
    if len(from_tools) > 1:
        titles = " and ".join(f"{reader.title} ({Path(reader.files[0]).name})" for reader in from_tools.values())
        flags = " or ".join(f"label_format={name}" for name in from_tools)
        raise FileError(tree.root, f"has labels as {titles}; choose with --cfg-options {flags}")
    [reader] = from_tools.values()
    return reader.read(split, problems)
