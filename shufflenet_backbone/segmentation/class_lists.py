"""The file that names each value of a data set's masks."""

import re
from pathlib import Path

from ..data.folders import check_no_gap, read_lines, without_comments
from ..data.tree import Tree, name_of
from ..errors import FileError

MAX_BYTES = 1 << 20
UNNAMED = ""  # for a value that a numbered list passes over

_FILE = re.compile(r"(?:classes|class_names|labels)\.txt|_?classes\.csv|.*\.names")
_COMMENT = re.compile("#|//")
_HEADING = re.compile(r".*:|classes|labels|names|(?:class|label)[ _](?:names?|list)", re.IGNORECASE)
_FIRST_CLASS = re.compile(r"_*(?:background|void|ignore|unlabell?ed)_*", re.IGNORECASE)
_NUMBERED = (
    re.compile(r"(?P<value>\d{1,5})(?:\s*[:=,;.)-]\s*|\s+)(?P<name>\d*[^\d\s].*)"),
    re.compile(r"(?P<name>.*[^\d\s:=,;])(?:\s*[:=,;]\s*|\s+)(?P<value>\d{1,5})"),
)
_COLOUR = re.compile(r"\b\d{1,3}[\s,]+\d{1,3}[\s,]+\d{1,3}\b|#[0-9a-fA-F]{6}\b")


def read(tree: Tree) -> tuple[Path, list[str]] | None:
    """The list nearest the root, and the name of each value from 0. A table of colours is not one."""
    files = [file for file in tree.with_suffix(".txt", ".csv", ".names") if _FILE.fullmatch(name_of(file).lower())]
    lists = {file: names for file in files if (names := _names(Path(file))) is not None}
    first, *others = tree.nearest(lists) or [""]
    for other in others:
        if lists[other] != lists[first]:
            raise tree.two_readings(first, other, "list the classes")
    return (Path(first), lists[first]) if first else None


def _names(file: Path) -> list[str] | None:
    numbered_lines = without_comments(read_lines(file, longest=1000, limit=MAX_BYTES), _COMMENT)
    line_numbers = [number for number, _ in numbered_lines]
    lines = [line for _, line in numbered_lines]
    if len(lines) > 2 and (_HEADING.fullmatch(lines[0]) or _heads_a_table(lines, file)):
        lines = lines[1:]
    if lines[1:] and all(map(_COLOUR.search, lines[1:])):
        return None
    if len(lines) == 1 and not _numbered(lines, file):
        lines = [name.strip() for name in re.split("[,;]", lines[0].rstrip(",; "))]
        if "" in lines:
            raise FileError(file, "has a comma with no name before it, so the classes could be numbered in two ways")
        line_numbers = []
    if lines[:1] == ["__ignore__"]:  # labelme numbers it -1
        lines = lines[1:]
    if numbered := _numbered(lines, file):
        return numbered
    some_numbered = len({match["name"] for line in lines if (match := _NUMBERED[0].fullmatch(line))}) > max(
        len(lines) / 2, 1
    )
    if some_numbered or (lines[1:2] == ["background"] and not _FIRST_CLASS.fullmatch(lines[0])):
        raise FileError(
            file, "it is unclear which value each line names; start every line with its value, as in '0 sky'"
        )
    check_no_gap(file, line_numbers[-len(lines) :])
    return lines


def _heads_a_table(lines: list[str], file: Path) -> bool:
    """Whether the first line has no number, and the others name every value from 0."""
    return not re.search(r"\d", lines[0]) and bool((_numbered(lines[1:], file) or [UNNAMED])[0])


def _numbered(lines: list[str], file: Path) -> list[str] | None:
    """For lines such as "1 road" or "road: 1". In "zone 1" and "zone 2", the numbers are part of the names."""
    for pattern in _NUMBERED:
        matches = [match for line in lines if (match := pattern.fullmatch(line))]
        if not lines or len(matches) < len(lines) or (lines[1:] and len({match["name"] for match in matches}) == 1):
            continue
        name_by = {int(match["value"]): match["name"] for match in matches}
        if len(name_by) < len(lines) or max(name_by) > 255:
            raise FileError(file, "its lines should each have their own mask value, from 0 to 255")
        return [name_by.get(value, UNNAMED) for value in range(max(name_by) + 1)]
    return None
