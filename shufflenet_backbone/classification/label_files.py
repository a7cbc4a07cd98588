"""This module reads the files that give each image's class: a CSV table, or a plain list."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..data.folders import class_name, match_key, read_lines
from ..data.pairing import ImageFinder
from ..data.problems import MOST_DROPPED, Fault, few, quoted
from ..data.split_names import split_of
from ..data.tables import CLASS_COLUMNS, SPLIT_COLUMNS, NumberedRow, Table, cell
from ..data.tree import name_of, stem_of

_IMAGENET_COLUMN = "predictionstring"  # a class, and then boxes
_PLACE_COLUMNS = ("xmin", "x1", "xcenter", "cx", "bbox", "bboxx", "encodedpixels", "rle")  # of boxes or masks
_SAMPLED_ROWS = 20
_IMAGE_AND_CLASS = re.compile(r"(.*[^\s,;])[\s,;]+([^\s,;]+)")
_ZERO_OR_ONE = re.compile(r"[01](\.0*)?")


@dataclass
class Rows:
    """This is what one file says, as columns of equal length."""

    file: str
    images: list[str] = field(default_factory=list)  # as it names them
    classes: list[str] = field(default_factory=list)
    splits: list[str | None] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    doubt: str = ""  # why it cannot be read without being told more

    def add(self, number: int, image: str, classes: Sequence[str], split: str = "") -> None:
        """Take one line of the file, or record a fault if it does not give an image and one class.

        Args:
            number: The line's number, for the fault.
            image: The image that it names.
            classes: All the classes that it gives.
            split: What it says of the image's split, if anything.
        """
        if image and len(classes) == 1 and classes[0]:
            self.images.append(image)
            self.classes.append(class_name(classes[0]))
            self.splits.append(split_of(split))
        else:
            self._add_fault(f"line {number} should give an image and one class, not {few([image, *classes])}")

    def among(self, known: Sequence[str]) -> "Rows":
        """Return the rows with each class as one of the ``known`` names. The file may give the name or its index."""
        name_by_text = {str(index): name for index, name in enumerate(known)}
        name_by_text |= {name: name for name in known}
        rows = Rows(self.file, faults=list(self.faults), doubt=self.doubt)
        for image, text in zip(self.images, self.classes, strict=True):
            if text in name_by_text:
                rows.add(0, image, [name_by_text[text]])
            else:
                rows._add_fault(f"gives {quoted(image)} the class {quoted(text)}, which is not one of the classes")
        return rows

    def _add_fault(self, cause: str) -> None:
        self.faults.append(Fault("", self.file, cause))


def read_list(file: str) -> Rows:
    """Read a text ``file`` in which each line is an image, and then its class."""
    rows = Rows(file)
    for number, line in read_lines(Path(file)):
        fields = _IMAGE_AND_CLASS.fullmatch(line)
        if fields:
            rows.add(number, fields[1], [fields[2]])
        else:
            rows.add(number, line, [])
    return rows


def read_table(file: str, finder: ImageFinder, label_column: str | None) -> Rows | None:
    """Read a CSV file of images and their classes, or return None if it names no images or has no classes.

    The classes are in one column, or are one-hot: each has its own column of 0s and 1s.

    Args:
        file: The CSV file.
        finder: Knows the data set's images, which tells the column that names them.
        label_column: The heading of the column of classes, if the user has chosen one.
    """
    table = Table.read(file)
    if len(table.rows) < 2:
        return None
    heading = table.rows[0]
    sample = table.rows[1 :: len(table.rows) // _SAMPLED_ROWS + 1]
    image_column = _image_column(sample, len(heading), finder)
    if image_column is None:
        return None
    if label_column and label_column not in heading:
        return Rows(file, doubt=f"has no column {quoted(label_column)}, only {few(heading)}")

    split_column = table.column(SPLIT_COLUMNS)
    other_columns = [
        column for column, title in enumerate(heading) if title and column not in (image_column, split_column)
    ]
    is_one_hot = _are_one_hot(sample, other_columns)
    if not other_columns or (_gives_places(table) and not is_one_hot and not label_column):
        return None

    body = table.body(has_heading=not _is_image(heading[image_column], finder))
    class_column = _class_column(table, label_column, other_columns)
    if class_column is None and not is_one_hot:
        choices = few([heading[column] for column in other_columns])
        doubt = f"its classes could be in any of {choices}; choose with --cfg-options label_column=NAME"
        return Rows(file, doubt=doubt)
    if class_column is None and _is_multi_label(body, other_columns):
        doubt = "is multi-label data, which gives an image several classes, and a classifier here takes one"
        return Rows(file, doubt=doubt)

    imagenet_column = table.column([_IMAGENET_COLUMN])
    rows = Rows(file)
    for number, row in body:
        if class_column is None:
            classes = [heading[column] for column in _marked_columns(row, other_columns)]
        elif class_column == imagenet_column:
            classes = cell(row, class_column).split()[:1]
        else:
            classes = [cell(row, class_column)]
        rows.add(number, cell(row, image_column), classes, cell(row, split_column))
    return rows


def _is_image(text: str, finder: ImageFinder) -> bool:
    name = name_of(match_key(text))
    return name in finder.by_stem or stem_of(name) in finder.by_stem


def _image_column(sample: Sequence[list[str]], column_count: int, finder: ImageFinder) -> int | None:
    """Return the column that names the images, or None if none does."""

    def merit(column: int) -> tuple[int, bool]:
        # Class numbers can be images' stems too, but only the images' own column has no repeats.
        texts = {cell(row, column) for row in sample}
        distinct_images = len([text for text in texts if _is_image(text, finder)])
        has_suffix = "." in cell(sample[0], column)
        return distinct_images, has_suffix

    best = max(range(column_count), key=merit)
    distinct_images, _ = merit(best)
    return best if distinct_images else None


def _class_column(table: Table, label_column: str | None, other_columns: Sequence[int]) -> int | None:
    """Return the column that the user chose; or else one with a usual heading; or else the only one that is left."""
    heading = table.rows[0]
    if label_column is not None and label_column in heading:
        return heading.index(label_column)
    column = table.column((*CLASS_COLUMNS, _IMAGENET_COLUMN))
    if column is None and len(other_columns) == 1:
        return other_columns[0]
    return column


def _are_one_hot(sample: Sequence[list[str]], columns: Sequence[int]) -> bool:
    if len(columns) < 2:
        return False
    return all(_ZERO_OR_ONE.fullmatch(cell(row, column)) for row in sample for column in columns)


def _marked_columns(row: list[str], columns: Sequence[int]) -> list[int]:
    return [column for column in columns if cell(row, column).startswith("1")]


def _gives_places(table: Table) -> bool:
    """Return whether the table's rows are boxes or masks. A bare x and y may only say where a photo was taken."""
    has_box = all(table.column(names) is not None for names in (["x"], ["y"], ["w", "width"]))
    return has_box or table.column(_PLACE_COLUMNS) is not None


def _is_multi_label(body: Sequence[NumberedRow], columns: Sequence[int]) -> bool:
    """Return whether too many rows mark several of these columns for them to be slips."""
    with_several = [row for _, row in body if len(_marked_columns(row, columns)) > 1]
    return len(with_several) > max(MOST_DROPPED * len(body), 1)
