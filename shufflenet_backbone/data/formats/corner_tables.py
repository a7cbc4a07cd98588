"""This module reads CSV files with a row for each box: an image, two corners and a class."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from ...errors import FileError
from ..folders import class_name, read_start
from ..problems import Problems
from ..split_names import split_of
from ..tables import CLASS_COLUMNS, SPLIT_COLUMNS, Table, cell
from .annotations import UNKNOWN_SIZE, Annotations, LabelledImage, Labels, Shape, number_in, recorded_size
from .arrangements import Collections

ONLY_CLASS = "object"  # of a table that names none
_IMAGE_COLUMNS = (
    "filename", "file", "filepath", "imagepath", "path", "imagename", "image", "imageid", "img", "frame", "id",
)  # fmt: skip
_EDGE_COLUMNS = (
    ("xmin", "x1", "left", "xtl"),
    ("ymin", "y1", "top", "ytl"),
    ("xmax", "x2", "right", "xbr"),
    ("ymax", "y2", "bottom", "ybr"),
)
_SIZE_COLUMNS = (("imagewidth", "imgwidth", "width"), ("imageheight", "imgheight", "height"))
_CROWD_COLUMNS = ("isgroupof", "iscrowd", "difficult")
_FILE_NAME = re.compile(r".+\.[A-Za-z]\w+")
_HEADLESS_ROW = re.compile(r"[^,]+(,-?[\d.]+){4},[^,]+,*")  # as RetinaNet's tools write it
_CLASS_CODE = re.compile(r"/[mg]/\w+")  # as Open Images has them
_LARGEST_FRACTION = 1.5  # a table with no larger number gives its corners as fractions of the image


class _Columns(NamedTuple):
    """These are the places of a table's columns. None stands for one that it lacks."""

    has_heading: bool
    image: int
    edges: Sequence[int | None]
    name: int | None
    size: Sequence[int | None]
    split: int | None
    crowd: int | None


class CornerTables(Collections):
    """This reads tables of boxes. A row with no corners names an image that has no object."""

    title = "CSV"
    suffixes = (".csv", ".tsv")

    def recognises(self, file: str) -> bool:
        start = "\n".join(read_start(Path(file)).splitlines())
        table = Table.of_text(start, file)
        if all(table.column(names) is not None for names in _EDGE_COLUMNS):
            return True
        # A first row that names no file is a heading, and any other heading says that the numbers are not corners.
        if not table.rows or not _FILE_NAME.fullmatch(table.rows[0][0]):
            return False
        return any(_HEADLESS_ROW.fullmatch(",".join(row)) for row in table.rows)

    def parse(self, file: str, problems: Problems) -> Annotations:
        table = Table.read(file)
        columns = _columns_of(table, file)
        labels_by_image: dict[str, Labels] = {}
        splits = {}
        for number, row in table.body(columns.has_heading):
            image = cell(row, columns.image)
            labels = labels_by_image.setdefault(image, Labels(UNKNOWN_SIZE, [], []))
            splits[image] = split_of(cell(row, columns.split))
            if not any(cell(row, edge) for edge in columns.edges):
                continue
            try:
                box = [number_in(cell(row, edge), "a corner") for edge in columns.edges]
                size = [number_in(cell(row, side) or "0", "a size") for side in columns.size]
                is_crowd = cell(row, columns.crowd) == "1"
                labels.shapes.append(Shape(self._class_in(row, columns), box, crowd=is_crowd))
                if not _is_size_of(box, size):  # then it is the image's
                    labels_by_image[image] = labels._replace(size=recorded_size(size, file))
            except ValueError as error:
                labels.faults.append(f"line {number}: {error}")
        labelled = [LabelledImage(image, file, labels) for image, labels in labels_by_image.items()]
        annotations = Annotations.gather(file, labelled)
        corners = annotations.boxes["box"]
        relative = len(corners) > 0 and bool(corners.max() < _LARGEST_FRACTION)
        return replace(annotations, splits=splits, relative=relative)

    def _class_in(self, row: list[str], columns: _Columns) -> str:
        if columns.name is None:
            return ONLY_CLASS
        name = class_name(cell(row, columns.name))
        if not name:
            raise ValueError("a box has no class")
        if _CLASS_CODE.fullmatch(name):
            return self._name_by_code.get(name, name)
        return name

    @cached_property
    def _name_by_code(self) -> dict[str, str]:
        """Return the classes' names, from any table whose rows are a code and its name.

        Where codes share a name, each code is added to it, so that they stay different classes.
        """
        names: dict[str, str] = {}
        for file in self.tree.with_suffix(*self.suffixes):
            first_rows = Table.of_text(read_start(Path(file)), file).rows[:2]
            if not any(_code_and_name(row) for row in first_rows):
                continue
            entries = [_code_and_name(row) for row in Table.read(file).rows]
            names.update(entry for entry in entries if entry)
        uses = Counter(names.values())
        return {code: name if uses[name] == 1 else f"{name} ({code})" for code, name in names.items()}


def _columns_of(table: Table, file: str) -> _Columns:
    """Find the columns by their headings. A table with none has an image, four edges and a class."""
    edges = [table.column(names) for names in _EDGE_COLUMNS]
    size = [table.column(names) for names in _SIZE_COLUMNS]
    split = table.column(SPLIT_COLUMNS)
    if None in edges:
        return _Columns(has_heading=False, image=0, edges=[1, 2, 3, 4], name=5, size=size, split=split, crowd=None)
    image = table.column(_IMAGE_COLUMNS)
    if image is None:
        raise FileError(file, f"has corners, but no column that names the image, such as {_IMAGE_COLUMNS[0]!r}")
    name = table.column((*CLASS_COLUMNS, "name"))
    crowd = table.column(_CROWD_COLUMNS)
    return _Columns(has_heading=True, image=image, edges=edges, name=name, size=size, split=split, crowd=crowd)


def _is_size_of(box: Sequence[float], size: Sequence[float]) -> bool:
    """Return whether a row's width and height only repeat what its corners say, to within a pixel."""
    left, top, right, bottom = box
    width, height = size
    return abs(width - (right - left)) <= 1 and abs(height - (bottom - top)) <= 1


def _code_and_name(row: list[str]) -> tuple[str, str] | None:
    """Return the class's code and its name, if the row gives them. In a row of two cells, either may come first."""
    cells = [text for text in row if text]
    if len(cells) < 2:
        return None
    code, name = cells[:2]
    if len(cells) == 2 and _CLASS_CODE.fullmatch(name):
        code, name = name, code
    if not _CLASS_CODE.fullmatch(code) or _CLASS_CODE.fullmatch(name):
        return None
    return code, class_name(name)
