"""This module reads the file that gives each class's colour, for masks that are colour pictures."""

import json
import re
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..data.folders import class_name, read_lines, read_start
from ..data.tables import CLASS_COLUMNS, Table, cell
from ..data.tree import Tree, by_folder
from ..errors import FileError

Colour = tuple[int, int, int]
MAX_BYTES = 1 << 20
UNLISTED_COLOUR = 254  # the value that a pixel is given if the table lacks its colour
VOC_VOID = (224, 224, 192)
_MOST_FILES = 16  # in a folder; one with more has a file for each image
_LONGEST_LINE = 1000
_COLUMNS = (("name", *CLASS_COLUMNS), ("r", "red"), ("g", "green"), ("b", "blue"))
_COMMENT = re.compile(r"#\s|//")
_HEX = re.compile(r"#([0-9a-fA-F]{6})\b")
# Of several numbers in a row, these are the last three: an index may come first.
_TRIPLE = re.compile(r"(?<![\w.#])(\d{1,3})[\s,;]+(\d{1,3})[\s,;]+(\d{1,3})(?![\w.])(?![\s,;]+\d+(?![\w.]))")
_PHRASE = re.compile(r"[^\s,;:=\t()\[\]\"]+(?: [^\s,;:=\t()\[\]\"]+)*")
_LEADING_INDEX = re.compile(r"^\d+ (?=\D)")
_ONLY_NUMBERS = re.compile(r"[\d.\s-]+")
_IMAGE_NAME = re.compile(r"\.(jpe?g|png|bmp)$", re.IGNORECASE)


class ColourTable(NamedTuple):
    """This has a class's name and a colour for each row. Several colours may have one name."""

    file: str
    names: list[str]
    colours: tuple[Colour, ...]


def find(tree: Tree) -> ColourTable | None:
    """Return the table of colours nearest the root of ``tree``, or None if there is none."""
    tables = {}
    for files in by_folder(tree.with_suffix(".txt", ".csv", ".json")).values():
        if len(files) > _MOST_FILES:
            continue
        for file in files:
            table = _read(file)
            if table:
                tables[file] = table
    if not tables:
        return None
    first, *others = [tables[file] for file in tree.nearest(tables)]
    for other in others:
        if other.names != first.names or other.colours != first.colours:
            raise tree.two_readings(first.file, other.file, "give the classes' colours")
    return first


def _read(file: str) -> ColourTable | None:
    """Return the table in a file of any name, or None if the file is something else."""
    start = read_start(Path(file))
    if file.lower().endswith(".csv"):
        first_rows = Table.of_text(start, file)
        if all(first_rows.column(names) is not None for names in _COLUMNS):
            return _read_columns(file)
    if not (_TRIPLE.search(start) or _HEX.search(start)):
        return None
    try:
        return _read_loose_lines(file)
    except (ValueError, RecursionError):
        return None


def _read_columns(file: str) -> ColourTable | None:
    """Read a CSV file whose heading names the class and the channels, in any order."""
    table = Table.read(file)
    columns = [table.column(names) for names in _COLUMNS]
    names = []
    colours = []
    for number, row in table.body(has_heading=True)[: UNLISTED_COLOUR - 1]:
        name, *channels = [cell(row, column).removesuffix(".0") for column in columns]
        if _IMAGE_NAME.search(name):
            return None
        if not name or not all(channel.isdecimal() and int(channel) < 256 for channel in channels):
            raise FileError(file, f"line {number} should give a class and its colour, as three numbers from 0 to 255")
        red, green, blue = map(int, channels)
        names.append(class_name(name))
        colours.append((red, green, blue))
    return ColourTable(file, names, tuple(colours)) if names else None


def _read_loose_lines(file: str) -> ColourTable | None:
    """Read a file in which every line has a name and a colour, in either order and with any punctuation."""
    lines = [line for _, line in read_lines(Path(file), MAX_BYTES, MAX_BYTES) if not _COMMENT.match(line)]
    if file.lower().endswith(".json"):
        lines = _lines_of_json(json.loads("".join(lines)))
    names = []
    colours = []
    for index, line in enumerate(lines):
        row = _name_and_colour(line)
        if row is not None:
            name, colour = row
            names.append(name)
            colours.append(colour)
        elif index > 0:  # the first line may be a heading
            return None
    if not 1 < len(names) < UNLISTED_COLOUR:
        return None
    if any(_IMAGE_NAME.search(name) for name in names):  # a table of boxes looks much the same, but names images
        return None
    return ColourTable(file, names, tuple(colours))


def _lines_of_json(content: object) -> list[str]:
    """Return a line for each class, from a map of names to colours, or from a list of classes that each have both."""
    if isinstance(content, dict):
        listed = content.get("classes") or content.get("labels")
        if not isinstance(listed, list):
            return [f"{name}: {colour}" for name, colour in content.items()]
        content = listed
    if not isinstance(content, list):
        return []
    lines = []
    for entry in content:
        if isinstance(entry, dict):
            name = entry.get("name") or entry.get("title") or ""
            colour = entry.get("color") or entry.get("colour")
            lines.append(f"{name}: {colour}")
    return lines


def _name_and_colour(line: str) -> tuple[str, Colour] | None:
    """Return a line's colour, and the first phrase around it that is more than numbers; or None if it lacks either."""
    if len(line) > _LONGEST_LINE:
        return None
    match = _HEX.search(line) or _TRIPLE.search(line)
    if not match:
        return None
    red, green, blue = bytes.fromhex(match[1]) if match.re is _HEX else map(int, match.groups())
    if max(red, green, blue) > 255:
        return None
    rest_of_line = f"{line[: match.start()]},{line[match.end() :]}"
    for phrase in _PHRASE.findall(rest_of_line):
        name = _LEADING_INDEX.sub("", phrase)
        if not _ONLY_NUMBERS.fullmatch(name):
            return class_name(name), (red, green, blue)
    return None


def check_distinct(table: ColourTable) -> None:
    """Raise if two classes of the ``table`` have one colour."""
    name_by_colour: dict[Colour, str] = {}
    for name, colour in zip(table.names, table.colours, strict=True):
        first_name = name_by_colour.setdefault(colour, name)
        if first_name != name:
            raise FileError(table.file, f"gives {first_name!r} and {name!r} the same colour")


def rows_of(rgb: np.ndarray, colours: tuple[Colour, ...]) -> np.ndarray:
    """Return the table's row for each pixel. A colour that it lacks gives ``UNLISTED_COLOUR``, or 255 for VOC's void.

    Args:
        rgb: A picture whose first three channels are red, green and blue.
        colours: The table's colours.
    """
    channels = rgb.astype(np.uint32)
    packed = channels[..., 0] << 16 | channels[..., 1] << 8 | channels[..., 2]
    return _row_by_packed_colour(colours)[packed]


@lru_cache(maxsize=2)
def _row_by_packed_colour(colours: tuple[Colour, ...]) -> np.ndarray:
    rows = np.full((256, 256, 256), UNLISTED_COLOUR, np.uint8)
    rows[VOC_VOID] = 255
    for row, (red, green, blue) in enumerate(colours):
        rows[red, green, blue] = row
    return rows.ravel()
