"""LFW's ``pairs.txt``: which two images to compare, fold by fold."""

import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ..data.folders import match_key, read_lines
from ..data.problems import quoted
from ..data.tree import Tree, name_of, stem_of
from ..errors import FileError
from .verification import FOLDS

_LAST_NUMBER = re.compile(r"(\d{1,18})\D*$")


def pairs_file(tree: Tree) -> str | None:
    """The one nearest the root."""
    files = tree.nearest(file for file in tree.with_suffix("pairs.txt") if name_of(file).lower() == "pairs.txt")
    if files[1:]:
        raise tree.two_readings(files[0], files[1], "list the pairs to score")
    return files[0] if files else None


def read_pairs(file: str, identity_of: Mapping[str, str]) -> list[tuple[str, str, int]]:
    """Each pair's two images and its fold. A line is "name 1 2" or "name 1 other 2", by the numbers in file names."""
    numbered: dict[tuple[str, int], list[str]] = {}
    for image, identity in identity_of.items():
        if found := _LAST_NUMBER.search(stem_of(image)):
            numbered.setdefault((match_key(identity), int(found[1])), []).append(image)

    def image_of(name: str, number: str, line: int) -> str:
        if len(images := numbered.get((match_key(name), int(number)), [])) != 1:
            raise FileError(file, f"line {line}: {quoted(name)} has {len(images) or 'no'} images numbered {number}")
        return images[0]

    pairs, heading = list[tuple[str, str]](), list[int]()
    for line, text in read_lines(Path(file)):
        match [each.strip() for each in text.split("\t") if each.strip()] if "\t" in text else text.split():
            case [*counts] if not (pairs or heading) and len(counts) < 3 and _are_numbers(*counts):
                heading = list(map(int, counts))
            case [name, first, second] if _are_numbers(first, second):
                pairs.append((image_of(name, first, line), image_of(name, second, line)))
            case [name, first, other, second] if _are_numbers(first, second):
                pairs.append((image_of(name, first, line), image_of(other, second, line)))
            case _:
                raise FileError(file, f"line {line} should be 'name 1 2' or 'name 1 other 2', not {quoted(text)}")
    if not pairs or (heading and len(pairs) != 2 * np.prod(heading, dtype=float)):
        raise FileError(file, f"has {len(pairs):,} pairs" + ", which is not what its first line says" * bool(heading))
    has_folds = len(heading) == 2 and heading[0] > 1
    return [(*pair, at // (2 * heading[1]) if has_folds else at % FOLDS) for at, pair in enumerate(pairs)]


def _are_numbers(*words: str) -> bool:
    return all(word.isdecimal() and len(word) < 19 for word in words)
