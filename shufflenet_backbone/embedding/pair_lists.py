"""LFW's ``pairs.txt``, which says which two images to compare, fold by fold.

A line is "name 1 2" for two images of one identity, or "name 1 other 2" for two identities. The numbers are those
that the images' file names end with. A heading may come first, such as "10 300" for ten folds that each have 300 pairs
of each kind. A heading of one number gives only the pairs of each kind.
"""

import math
import re
from collections.abc import Mapping
from pathlib import Path

from ..data.folders import match_key, read_lines
from ..data.problems import quoted
from ..data.tree import Tree, name_of, stem_of
from ..errors import FileError
from .verification import FOLDS

_MOST_DIGITS = 18
_LAST_NUMBER = re.compile(rf"(\d{{1,{_MOST_DIGITS}}})\D*$")


def pairs_file(tree: Tree) -> str | None:
    """Return the ``pairs.txt`` that is nearest the root, or None if there is none.

    Args:
        tree: The data set's files.
    """
    candidates = [file for file in tree.with_suffix("pairs.txt") if name_of(file).lower() == "pairs.txt"]
    files = tree.nearest(candidates)
    if len(files) > 1:
        raise tree.two_readings(files[0], files[1], "list the pairs to score")
    return files[0] if files else None


def read_pairs(file: str, identity_of: Mapping[str, str]) -> list[tuple[str, str, int]]:
    """Return each pair's two images, and its fold.

    Args:
        file: The path of the list.
        identity_of: The name of each image's identity, by the image's path.
    """
    numbered_images = _by_identity_and_number(identity_of)

    def image_of(name: str, number: str, line: int) -> str:
        images = numbered_images.get((match_key(name), int(number)), [])
        if len(images) != 1:
            count = len(images) if images else "no"
            raise FileError(file, f"line {line}: {quoted(name)} has {count} images numbered {number}")
        return images[0]

    pairs: list[tuple[str, str]] = []
    heading: list[int] = []
    for line, text in read_lines(Path(file)):
        is_first_line = not pairs and not heading
        match _fields(text):
            case [*counts] if is_first_line and len(counts) < 3 and _are_numbers(*counts):
                heading = [int(count) for count in counts]
            case [name, first, second] if _are_numbers(first, second):
                pairs.append((image_of(name, first, line), image_of(name, second, line)))
            case [name, first, other_name, second] if _are_numbers(first, second):
                pairs.append((image_of(name, first, line), image_of(other_name, second, line)))
            case _:
                raise FileError(file, f"line {line} should be 'name 1 2' or 'name 1 other 2', not {quoted(text)}")

    if heading and (not pairs or len(pairs) != 2 * math.prod(heading)):
        raise FileError(file, f"has {len(pairs):,} pairs, which is not what its first line says")
    if not pairs:
        raise FileError(file, "has 0 pairs")
    return [(first, second, _fold_of(index, heading)) for index, (first, second) in enumerate(pairs)]


def _by_identity_and_number(identity_of: Mapping[str, str]) -> dict[tuple[str, int], list[str]]:
    """Index the images by their identity, and by the last number in their file names."""
    images: dict[tuple[str, int], list[str]] = {}
    for image, identity in identity_of.items():
        last_number = _LAST_NUMBER.search(stem_of(image))
        if last_number:
            key = (match_key(identity), int(last_number[1]))
            images.setdefault(key, []).append(image)
    return images


def _fields(text: str) -> list[str]:
    """Split a line at its tabs, so that a name may hold spaces. A line with no tab is split at its spaces."""
    if "\t" not in text:
        return text.split()
    return [field.strip() for field in text.split("\t") if field.strip()]


def _are_numbers(*fields: str) -> bool:
    return all(field.isdecimal() and len(field) <= _MOST_DIGITS for field in fields)


def _fold_of(index: int, heading: list[int]) -> int:
    """Return the fold of the pair at this index. If the heading gives no folds, the pairs are dealt out in turn."""
    match heading:
        case [fold_count, pairs_of_each_kind] if fold_count > 1:
            return index // (2 * pairs_of_each_kind)
        case _:
            return index % FOLDS
