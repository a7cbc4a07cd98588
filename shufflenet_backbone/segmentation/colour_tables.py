"""The file that gives each class's colour, for masks that are colour pictures."""

import json
import re
from contextlib import suppress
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
UNLISTED_COLOUR = 254  # the value that such a pixel is given
VOC_VOID = (224, 224, 192)
_MOST_FILES = 16  # in a folder; one with more has a file for each image
_TRIPLE = re.compile(r"(?<![\w.#])(\d{1,3})[\s,;]+(\d{1,3})[\s,;]+(\d{1,3})(?![\w.])(?![\s,;]+\d+(?![\w.]))")
_COLUMNS = ("name", *CLASS_COLUMNS), ("r", "red"), ("g", "green"), ("b", "blue")
_IMAGE_NAME = r"(?i)\.(jpe?g|png|bmp)$"
_HEX = re.compile(r"#([0-9a-fA-F]{6})\b")
_NAME = re.compile(r"[^\s,;:=\t()\[\]\"]+(?: [^\s,;:=\t()\[\]\"]+)*")


class ColourTable(NamedTuple):
    """A class for each row. Several colours may have one name."""

    file: str
    names: list[str]
    colours: tuple[Colour, ...]


def find(tree: Tree) -> ColourTable | None:
    """That nearest the root."""
    folders = by_folder(tree.with_suffix(".txt", ".csv", ".json")).values()
    tables = {file: table for files in folders if len(files) <= _MOST_FILES for file in files if (table := _read(file))}
    first, *others = tree.nearest(tables) or [""]
    for other in others:
        if tables[other][1:] != tables[first][1:]:
            raise tree.two_readings(first, other, "give the classes' colours")
    return tables.get(first)


def _read(file: str) -> ColourTable | None:
    start = read_start(Path(file))
    if file.lower().endswith(".csv") and None not in map(Table.of_text(start, file).column, _COLUMNS):
        return _read_columns(file)
    with suppress(ValueError, RecursionError):
        if not (_TRIPLE.search(start) or _HEX.search(start)):
            return None
        lines = [line for _, line in read_lines(Path(file), MAX_BYTES, MAX_BYTES) if not re.match(r"#\s|//", line)]
        lines = _lines_of_json(json.loads("".join(lines))) if file.lower().endswith(".json") else lines
        rows = [_row(line) for line in lines]
        rows = rows[1:] if rows and rows[0] is None else rows  # a heading
        if 1 < len(known := [row for row in rows if row]) == len(rows) < UNLISTED_COLOUR:
            return _checked(ColourTable(file, [name for name, _ in known], tuple(colour for _, colour in known)))
    return None


def _read_columns(file: str) -> ColourTable | None:
    """A CSV whose heading names the class and the channels, in any order."""
    table = Table.read(file)
    columns, names, colours = list(map(table.column, _COLUMNS)), [], []
    for number, row in list(zip(table.numbers, table.rows, strict=True))[1:UNLISTED_COLOUR]:
        name, *channels = (cell(row, column).removesuffix(".0") for column in columns)
        if re.search(_IMAGE_NAME, name):
            return None
        if not (name and all(each.isdecimal() and int(each) < 256 for each in channels)):
            raise FileError(file, f"line {number} should give a class and its colour, as three numbers from 0 to 255")
        red, green, blue = map(int, channels)
        names.append(class_name(name))
        colours.append((red, green, blue))
    return ColourTable(file, names, tuple(colours)) if names else None


def _checked(table: ColourTable) -> ColourTable | None:
    """A table of boxes may look like one of colours, but it names images."""
    return None if any(re.search(_IMAGE_NAME, name) for name in table.names) else table


def _lines_of_json(content: object) -> list[str]:
    """A map from names to colours, or a list of classes that each have both."""
    if isinstance(content, dict) and isinstance(listed := content.get("classes") or content.get("labels"), list):
        content = listed
    if isinstance(content, dict):
        return [f"{name}: {colour}" for name, colour in content.items()]
    entries = [each for each in content if isinstance(each, dict)] if isinstance(content, list) else []
    return [
        f"{each.get('name') or each.get('title') or ''}: {each.get('color') or each.get('colour')}" for each in entries
    ]


def _row(line: str) -> tuple[str, Colour] | None:
    if len(line) > 1000 or not (found := _HEX.search(line) or _TRIPLE.search(line)):
        return None
    red, green, blue = bytes.fromhex(found[1]) if found.re is _HEX else map(int, found.groups())
    names = (
        re.sub(r"^\d+ (?=\D)", "", name) for name in _NAME.findall(f"{line[: found.start()]},{line[found.end() :]}")
    )
    name = next((name for name in names if not re.fullmatch(r"[\d.\s-]+", name)), "")
    return (class_name(name), (red, green, blue)) if name and max(red, green, blue) < 256 else None


def check_distinct(table: ColourTable) -> None:
    """Raise if two classes have one colour."""
    name_of: dict[Colour, str] = {}
    for name, colour in zip(table.names, table.colours, strict=True):
        if name_of.setdefault(colour, name) != name:
            raise FileError(table.file, f"gives {name_of[colour]!r} and {name!r} the same colour")


def rows_of(rgb: np.ndarray, colours: tuple[Colour, ...]) -> np.ndarray:
    """For each pixel, the row of its colour."""
    wide = rgb.astype(np.uint32)
    return _lookup(colours)[wide[..., 0] << 16 | wide[..., 1] << 8 | wide[..., 2]]


@lru_cache(maxsize=2)
def _lookup(colours: tuple[Colour, ...]) -> np.ndarray:
    table = np.full((256, 256, 256), UNLISTED_COLOUR, np.uint8)
    table[VOC_VOID] = 255
    table[tuple(np.transpose(colours))] = np.arange(len(colours))
    return table.ravel()
