"""YOLO's labels give each class as a number. This module finds the names, in a data.yaml or in a plain list."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from ...errors import FileError
from ..folders import NumberedLine, class_name, read_lines
from ..name_lists import check_no_gap, without_comments
from ..tree import Tree, parent_of
from .yolo_yaml import MAX_BYTES, Description

FILE_NAME = re.compile(r".*\.(names|labels)|_?(classes|class_names|labels|names)\.txt")  # of a list, in lower case
_MOST_CLASSES = 1_000_000  # where nothing lists them
# A class may be called "#2", or "#" in a list with no other comment, or "#red" if all are named so.
_SURE_COMMENT = re.compile(r"(#+|//)(\s+\S|[^\W\d])")
_COMMENT = re.compile(r"#(?!\d)|//")


def class_names(tree: Tree, lists: Sequence[str], description: Description | None) -> dict[int, str] | None:
    """Return the name of each class by its number, or None if nothing lists the classes.

    Args:
        tree: The data set's files.
        lists: The text files that list the classes.
        description: What the data.yaml says, if there is one. Its names come before any list's.
    """
    if description and description.named:
        list_beside = f"{parent_of(description.file)}/classes.txt"
        if list_beside in lists:
            _check_same_order(description, list_beside)
        return description.names
    if lists:
        return dict(enumerate(_longest_list(tree, lists)))
    return description.names if description else None


def name_for(class_number: float, names: Mapping[int, str] | None) -> str:
    """Return the name of a row's class, or raise a ``ValueError`` if there is no such class.

    Args:
        class_number: The row's first number.
        names: The classes' names by number. Without them, a class's number is its name.
    """
    if class_number.is_integer():
        number = int(class_number)
        if names and number in names:
            return names[number]
        if not names and 0 <= number < _MOST_CLASSES:
            return str(number)
    raise ValueError(f"has class {class_number:g}, which the list of classes lacks")


def check_first_line(file: str) -> None:
    """Raise if the list in ``file`` starts with a blank line, which may or may not stand for class 0."""
    lines = _named_lines(file)
    if lines:
        first_number, _ = lines[0]
        check_no_gap(Path(file), [0, first_number])


def _check_same_order(description: Description, file: str) -> None:
    listed = [name for _, name in _named_lines(file)]
    described = list(description.names.values())
    if listed != described and sorted(listed) == sorted(described):
        raise FileError(
            description.file, f"has the classes in another order than {file}; mend one, or add --ignore classes.txt"
        )


def _longest_list(tree: Tree, files: Sequence[str]) -> list[str]:
    """Return the names in the longest list. labelImg leaves a copy in each folder, as far as it had got."""
    names_in = {file: _read_names(file) for file in files}
    longest = max(files, key=lambda file: len(names_in[file]))
    for file, names in names_in.items():
        if names != names_in[longest][: len(names)]:
            raise tree.two_readings(longest, file, "list the classes")
    return names_in[longest]


def _read_names(file: str) -> list[str]:
    lines = _named_lines(file)
    check_no_gap(Path(file), [number for number, _ in lines])
    return [name for _, name in lines]


def _named_lines(file: str) -> list[NumberedLine]:
    """Return the lines of a list that name a class."""
    lines = read_lines(Path(file), limit=MAX_BYTES)
    comments = [line for _, line in lines if _SURE_COMMENT.match(line)]
    if 0 < len(comments) < len(lines):
        return without_comments(lines, _COMMENT)
    return [(number, class_name(line)) for number, line in lines]
