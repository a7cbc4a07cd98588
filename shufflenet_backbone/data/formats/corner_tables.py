"""CSV with a row for each box: an image, two corners and a class."""

import re
from collections import Counter
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from ...errors import FileError
from ..folders import class_name, read_start
from ..problems import Problems
from ..split_names import split_of
from ..tables import CLASS_COLUMNS, SPLIT_COLUMNS, Table, cell
from .annotations import Annotations, Labels, Shape, number_in, recorded_size
from .arrangements import Collections

_IMAGE_COLUMNS = (
    "filename", "file", "filepath", "imagepath", "path", "imagename", "image", "imageid", "img", "frame", "id",
)  # fmt: skip
_EDGE_COLUMNS = (
    ("xmin", "x1", "left", "xtl"),
    ("ymin", "y1", "top", "ytl"),
    ("xmax", "x2", "right", "xbr"),
    ("ymax", "y2", "bottom", "ybr"),
)
_FILE_NAME = re.compile(r".+\.[A-Za-z]\w+")
_HEADLESS_ROW = re.compile(r"[^,]+(,-?[\d.]+){4},[^,]+,*")  # as RetinaNet's tools write it
_GROUP_COLUMNS = ("isgroupof", "iscrowd", "difficult")
_CLASS_CODE = re.compile(r"/[mg]/\w+")  # as Open Images has them
ONLY_CLASS = "object"  # of a table that names none


class CornerTables(Collections):
    """A row with no corners names an image that has no object."""

    title, suffixes = "CSV", (".csv", ".tsv")

    def recognises(self, file: str) -> bool:
        start = "\n".join(read_start(Path(file)).splitlines())
        heading = Table.of_text(start, file)
        if all(heading.column(names) is not None for names in _EDGE_COLUMNS):
            return True
        # A first row that names no file is a heading, and any other heading says that the numbers are not corners.
        is_headless = bool(heading.rows and _FILE_NAME.fullmatch(heading.rows[0][0]))
        return is_headless and any(_HEADLESS_ROW.fullmatch(",".join(row)) for row in heading.rows)

    @cached_property
    def _names_of_codes(self) -> dict[str, str]:
        """From any table beside the labels whose rows are a code and its name. Codes that share one keep both."""
        names: dict[str, str] = {}
        for file in self.tree.with_suffix(*self.suffixes):
            if any(map(_code_and_name, Table.of_text(read_start(Path(file)), file).rows[:2])):
                names |= dict(filter(None, map(_code_and_name, Table.read(file).rows)))
        uses = Counter(names.values())
        return {code: name if uses[name] == 1 else f"{name} ({code})" for code, name in names.items()}

    def parse(self, file: str, problems: Problems) -> Annotations:
        table = Table.read(file)
        edges = [table.column(names) for names in _EDGE_COLUMNS]
        image, name = table.column(_IMAGE_COLUMNS), table.column((*CLASS_COLUMNS, "name"))
        if headless := None in edges:
            image, edges, name = 0, [1, 2, 3, 4], 5
        elif image is None:
            raise FileError(file, f"has corners, but no column that names the image, such as {_IMAGE_COLUMNS[0]!r}")
        # Beside both corners, these are the image's. Where they are the box's, they repeat what the corners say.
        sides = [table.column((f"image{side}", f"img{side}", side)) for side in ("width", "height")]
        subset, by_image, splits = table.column(SPLIT_COLUMNS), dict[str, Labels](), {}
        group = None if headless else table.column(_GROUP_COLUMNS)
        for number, row in list(zip(table.numbers, table.rows, strict=True))[not headless :]:
            labels = by_image.setdefault(key := cell(row, image), Labels((0, 0), [], []))
            splits[key] = split_of(cell(row, subset))
            try:
                if not any(cell(row, edge) for edge in edges):
                    continue
                box = [number_in(cell(row, edge), "a corner") for edge in edges]
                size = [number_in(cell(row, side) or "0", "a size") for side in sides]
                if not (label := ONLY_CLASS if name is None else class_name(cell(row, name))):
                    raise ValueError("a box has no class")
                if _CLASS_CODE.fullmatch(label):
                    label = self._names_of_codes.get(label, label)
                labels.shapes.append(Shape(label, box, crowd=cell(row, group) == "1"))
                if max(abs(size[axis] - (box[axis + 2] - box[axis])) for axis in (0, 1)) > 1:
                    by_image[key] = labels._replace(size=recorded_size(size, file))
            except ValueError as error:
                labels.faults.append(f"line {number}: {error}")
        found = Annotations.gather(file, [(key, file, labels) for key, labels in by_image.items()])
        return replace(found, splits=splits, relative=bool(len(found.boxes) and found.boxes["box"].max() < 1.5))


def _code_and_name(row: list[str]) -> tuple[str, str] | None:
    """The class's code and its name, if the row gives them. In a row of two cells, either may come first."""
    cells = [text for text in row if text]
    if len(cells) < 2:
        return None
    code, name = cells[:2]
    if len(cells) == 2 and _CLASS_CODE.fullmatch(name):
        code, name = name, code
    if not _CLASS_CODE.fullmatch(code) or _CLASS_CODE.fullmatch(name):
        return None
    return code, class_name(name)
