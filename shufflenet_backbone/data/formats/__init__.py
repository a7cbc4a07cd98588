"""Files that mark objects in images. A format is known by its files' content."""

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
    """Those that the tree has files of. With ``outlines``, only those whose objects have more shape than a box."""
    formats = {name: kind(tree, outlines) for name, kind in FORMATS.items()}
    return {name: each for name, each in formats.items() if each.files and (not outlines or each.has_outlines())}


def read_annotations(
    tree: Tree, split: str, problems: Problems, asked: str | None, outlines: bool = False
) -> Annotations | None:
    """The split's, or None if the tree has no labels of this kind.

    Data is often published in several of the standard formats, so the first of those that has the split is read.
    """
    if asked not in (None, *FORMATS):
        raise InputError(f"label_format must be one of {', '.join(FORMATS)}; got {asked!r}")
    present, absence = {}, None
    for name in [asked] if asked else FORMATS:
        if not (format := FORMATS[name](tree, outlines)).files or (outlines and not format.has_outlines()):
            continue
        if not format.is_standard():
            present[name] = format
            continue
        try:
            return format.read(split, problems)
        except NoSuchSplit as error:
            absence = absence or error
    if absence:
        raise absence
    if len(present) > 1:
        found = " and ".join(f"{each.title} ({Path(each.files[0]).name})" for each in present.values())
        flags = " or ".join(f"label_format={name}" for name in present)
        raise FileError(tree.root, f"has labels as {found}; choose with --cfg-options {flags}")
    return next(iter(present.values())).read(split, problems) if present else None
