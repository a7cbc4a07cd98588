"""This module reads the file that names each value of a data set's masks."""

import re
from pathlib import Path

from ..data.folders import read_lines
from ..data.name_lists import check_no_gap, without_comments
from ..data.tree import Tree, name_of
from ..errors import FileError

MAX_BYTES = 1 << 20
UNNAMED = ""  # for a value that a numbered list passes over

_LONGEST_LINE = 1000
_FILE_NAME = re.compile(r"(?:classes|class_names|labels)\.txt|_?classes\.csv|.*\.names")
_COMMENT = re.compile("#|//")
_HEADING = re.compile(r".*:|classes|labels|names|(?:class|label)[ _](?:names?|list)", re.IGNORECASE)
_FIRST_CLASS = re.compile(r"_*(?:background|void|ignore|unlabell?ed)_*", re.IGNORECASE)
_VALUE_THEN_NAME = re.compile(r"(?P<value>\d{1,5})(?:\s*[:=,;.)-]\s*|\s+)(?P<name>\d*[^\d\s].*)")
_NAME_THEN_VALUE = re.compile(r"(?P<name>.*[^\d\s:=,;])(?:\s*[:=,;]\s*|\s+)(?P<value>\d{1,5})")
_COLOUR = re.compile(r"\b\d{1,3}[\s,]+\d{1,3}[\s,]+\d{1,3}\b|#[0-9a-fA-F]{6}\b")


def read(tree: Tree) -> tuple[Path, list[str]] | None:
    """Return the list nearest the root of ``tree`` and the name of each value from 0, or None if there is no list."""
    names_in = {}
    for file in tree.with_suffix(".txt", ".csv", ".names"):
        if _FILE_NAME.fullmatch(name_of(file).lower()):
            names = _names(Path(file))
            if names is not None:
                names_in[file] = names
    if not names_in:
        return None
    first, *others = tree.nearest(names_in)
    for other in others:
        if names_in[other] != names_in[first]:
            raise tree.two_readings(first, other, "list the classes")
    return Path(first), names_in[first]


def _names(file: Path) -> list[str] | None:
    """Return the name of each value from 0, or None if the file is a table of colours."""
    numbered_lines = without_comments(read_lines(file, _LONGEST_LINE, MAX_BYTES), _COMMENT)
    line_numbers = [number for number, _ in numbered_lines]
    lines = [line for _, line in numbered_lines]
    if len(lines) > 2 and (_HEADING.fullmatch(lines[0]) or _heads_a_table(lines, file)):
        lines = lines[1:]
    if len(lines) > 1 and all(_COLOUR.search(line) for line in lines[1:]):
        return None
    if len(lines) == 1 and not _names_by_value(lines, file):
        lines = _names_in_one_line(lines[0], file)
        line_numbers = []
    if lines[:1] == ["__ignore__"]:  # labelme numbers it -1
        lines = lines[1:]
    names = _names_by_value(lines, file)
    if names:
        return names
    if _are_partly_numbered(lines) or _may_start_with_a_title(lines):
        raise FileError(
            file, "it is unclear which value each line names; start every line with its value, as in '0 sky'"
        )
    check_no_gap(file, line_numbers[-len(lines) :])
    return lines


def _heads_a_table(lines: list[str], file: Path) -> bool:
    """Return whether the first line has no number, and the others are numbered from 0."""
    if re.search(r"\d", lines[0]):
        return False
    names = _names_by_value(lines[1:], file)
    return names is not None and names[0] != UNNAMED


def _names_in_one_line(line: str, file: Path) -> list[str]:
    names = [name.strip() for name in re.split("[,;]", line.rstrip(",; "))]
    if "" in names:
        raise FileError(file, "has a comma with no name before it, so the classes could be numbered in two ways")
    return names


def _are_partly_numbered(lines: list[str]) -> bool:
    """Return whether most of the lines start with a value."""
    matches = [_VALUE_THEN_NAME.fullmatch(line) for line in lines]
    numbered_names = {match["name"] for match in matches if match}
    return len(numbered_names) > max(len(lines) / 2, 1)


def _may_start_with_a_title(lines: list[str]) -> bool:
    """Return whether "background", which is nearly always value 0, comes second after an unknown line."""
    return lines[1:2] == ["background"] and not _FIRST_CLASS.fullmatch(lines[0])


def _names_by_value(lines: list[str], file: Path) -> list[str] | None:
    """Return the name of each value from 0 if every line gives its value, as "1 road" or "road: 1" do; or else None."""
    if not lines:
        return None
    for pattern in (_VALUE_THEN_NAME, _NAME_THEN_VALUE):
        matches = [match for match in map(pattern.fullmatch, lines) if match]
        if len(matches) < len(lines):
            continue
        if len(lines) > 1 and len({match["name"] for match in matches}) == 1:
            continue  # in "zone 1" and "zone 2", the numbers are part of the names
        name_by_value = {int(match["value"]): match["name"] for match in matches}
        if len(name_by_value) < len(lines) or max(name_by_value) > 255:
            raise FileError(file, "its lines should each have their own mask value, from 0 to 255")
        return [name_by_value.get(value, UNNAMED) for value in range(max(name_by_value) + 1)]
    return None
