"""This module reads CSV files as spreadsheets and scripts write them."""

import csv
import re
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from ..errors import FileError
from .folders import read_text

CLASS_COLUMNS = (
    "class", "classname", "label", "labelname", "labels", "category", "categoryname", "target",
    "species", "breed", "diagnosis", "classid", "labelid", "categoryid",
)  # fmt: skip
SPLIT_COLUMNS = ("split", "subset", "set", "dataset", "partition")
_SAMPLED_LINES = 20  # to learn the delimiter

NumberedRow = tuple[int, list[str]]  # a row's line number, and its cells


class Table(NamedTuple):
    """This holds the rows of a CSV file as stripped cells, with their line numbers. The first may be a heading."""

    numbers: list[int]
    rows: list[list[str]]

    @classmethod
    def read(cls, file: str) -> "Table":
        """Read the whole of ``file``, as ``of_text`` does."""
        return cls.of_text(read_text(Path(file)), file)

    @classmethod
    def of_text(cls, text: str, file: str) -> "Table":
        """Parse a table, and skip its blank rows and any title above it.

        Args:
            text: Cells parted by commas, semicolons or tabs, whichever most of the first lines have.
            file: Where the text is from, for messages.
        """
        lines = text.splitlines(keepends=True)

        def lines_with(delimiter: str) -> int:
            return len([line for line in lines[:_SAMPLED_LINES] if delimiter in line])

        reader = csv.reader(lines, delimiter=max(",;\t", key=lines_with), skipinitialspace=True)
        table = cls([], [])
        try:
            for row in reader:
                cells = [text.strip() for text in row]
                filled = len(cells) - cells.count("")
                is_title = filled == 1 and not table.rows
                if filled and not is_title:
                    table.numbers.append(reader.line_num)
                    table.rows.append(cells)
        except csv.Error as error:
            raise FileError(file, f"line {reader.line_num} is not valid CSV: {error}") from None
        return table

    def column(self, names: Collection[str]) -> int | None:
        """Return the column that the first of these ``names`` heads, whatever its case and punctuation, or None."""
        if not self.rows:
            return None
        headings = [re.sub(r"[\W_]", "", heading.lower()) for heading in self.rows[0]]
        for name in names:
            if name in headings:
                return headings.index(name)
        return None

    def body(self, has_heading: bool) -> list[NumberedRow]:
        """Return the rows with their line numbers, without the first if the table ``has_heading``."""
        rows = list(zip(self.numbers, self.rows, strict=True))
        return rows[1:] if has_heading else rows


def cell(row: list[str], column: int | None) -> str:
    """Return the text of ``row`` in ``column``. It is empty if there is no such column, or the row stops short."""
    if column is None or column >= len(row):
        return ""
    return row[column]
