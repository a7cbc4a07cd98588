"""CSV files, as spreadsheets and scripts write them."""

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
_SAMPLED = 20


class Table(NamedTuple):
    """Rows of stripped cells, with their line numbers. The first may be a heading."""

    numbers: list[int]
    rows: list[list[str]]

    @classmethod
    def read(cls, file: str) -> "Table":
        """As ``of_text``."""
        return cls.of_text(read_text(Path(file)), file)

    @classmethod
    def of_text(cls, text: str, file: str) -> "Table":
        """With commas, semicolons or tabs, whichever most of the first lines have. Blanks and a title are skipped."""
        lines = text.splitlines(keepends=True)
        delimiter = max(",;\t", key=lambda each: sum(each in line for line in lines[:_SAMPLED]))
        reader, table = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), cls([], [])
        try:
            for row in reader:
                cells = [cell.strip() for cell in row]
                if sum(map(bool, cells)) >= (1 if table.rows else 2):
                    table.numbers.append(reader.line_num)
                    table.rows.append(cells)
        except csv.Error as error:
            raise FileError(file, f"line {reader.line_num} is not valid CSV: {error}") from None
        return table

    def column(self, names: Collection[str]) -> int | None:
        """The place of the first of these that heads a column, whatever its case and punctuation."""
        headings = [re.sub(r"[\W_]", "", cell.lower()) for cell in self.rows[0]] if self.rows else []
        return next((headings.index(name) for name in names if name in headings), None)


def cell(row: list[str], column: int | None) -> str:
    """Empty where the table has no such column, or the row stops short of it."""
    return row[column] if column is not None and column < len(row) else ""
