"""In a plain list of class names, a name's line gives its number. So comments and blank lines need care."""

import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from ..errors import FileError
from .folders import NumberedLine, class_name


def without_comments(lines: Sequence[NumberedLine], comment: re.Pattern[str]) -> list[NumberedLine]:
    """Drop a class list's comments, and number its other lines as if the comments had never been there.

    Args:
        lines: The lines that are not blank.
        comment: What a comment starts with.
    """
    kept = []
    comments_so_far = 0
    for number, line in lines:
        name = class_name(line)
        if comment.match(name):
            comments_so_far += 1
        else:
            kept.append((number - comments_so_far, name))
    return kept


def check_no_gap(path: Path, numbers: Sequence[int]) -> None:
    """Raise if a class list has a blank line, which may or may not stand for a class.

    A list that is spaced evenly throughout has no gap. It takes three names to show that.

    Args:
        path: The list's file.
        numbers: The numbers of the lines that have text.
    """
    steps = [later - earlier for earlier, later in pairwise(numbers)]
    usual_step = min(steps) if len(steps) > 1 else 1
    for number, step in zip(numbers, steps, strict=False):
        if step > usual_step:
            cause = f"line {number + 1} is blank, so the classes after it could be numbered in two ways"
            raise FileError(path, f"{cause}; delete that line, or name the class that it stands for")
