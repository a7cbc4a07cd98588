"""Finding files in the trees that people really have."""

import json
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path

from shufflenet_runtime.images.reading import SUFFIXES, is_image

from ..errors import FileError

MAX_TEXT_BYTES = 256 << 20
MAX_LINE = 1 << 20  # characters; a polygon may be long
MAX_PATH = 4096
_IMAGE_ENDINGS = tuple(SUFFIXES)
_SYSTEM_FOLDERS = {"__MACOSX", "__pycache__", "@eaDir", "#recycle", "$RECYCLE.BIN", "System Volume Information"}
_START_BYTES = 1 << 14
_NEVER_IMAGES = (
    ".txt",
    ".xml",
    ".json",
    ".csv",
    ".yaml",
    ".yml",
    ".npy",
    ".cache",
    ".db",
    ".bak",
    ".dng",
    ".nef",
    ".cr2",
)


class NoSuchSplit(FileError):
    """The data lacks the split that was asked for."""


def read_bytes(path: Path, limit: int = MAX_TEXT_BYTES) -> bytes:
    """A file of labels, if it has at most ``limit`` bytes."""
    try:
        if not path.is_file():
            raise FileError(path, "is not a file" if path.exists() else "is missing")
        if path.stat().st_size > limit:
            raise FileError(path, f"is larger than {limit >> 20:,} MB, the limit for such a file")
        return path.read_bytes()
    except OSError as error:
        raise FileError(path, f"cannot be read: {error.strerror}") from None


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    """UTF-8 or UTF-16, with or without a byte-order mark."""
    content = read_bytes(path, limit)
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError:
        raise FileError(path, "is not UTF-8 or UTF-16 text; save it as UTF-8") from None


def read_start(path: Path) -> str:
    """Enough of a text file to tell its format by. What cannot be decoded is replaced."""
    try:
        if not path.is_file():  # opening a pipe would wait for ever
            return ""
        with path.open("rb") as file:
            content = file.read(_START_BYTES)
    except OSError as error:
        raise FileError(path, f"cannot be read: {error.strerror}") from None
    return content.decode(json.detect_encoding(content), "replace")


def read_lines(path: Path, longest: int = MAX_PATH, limit: int = MAX_TEXT_BYTES) -> list[tuple[int, str]]:
    """The lines that are not blank, stripped, with their numbers."""
    numbered = enumerate(read_text(path, limit).splitlines(), start=1)
    lines = [(number, line.strip()) for number, line in numbered if line.strip()]
    for number, line in lines:
        if len(line) > longest or "\0" in line:
            raise FileError(path, f"line {number} is not text, or has more than {longest:,} characters")
    return lines


def without_comments(lines: Sequence[tuple[int, str]], comment: re.Pattern[str]) -> list[tuple[int, str]]:
    """Drop a class list's comments, and number its other lines as if the comments had never been there."""
    kept: list[tuple[int, str]] = []
    for place, (number, line) in enumerate(lines):
        if not comment.match(class_name(line)):
            comments_so_far = place - len(kept)
            kept.append((number - comments_so_far, class_name(line)))
    return kept


def check_no_gap(path: Path, numbers: Sequence[int]) -> None:
    """Raise if a list that numbers its names by their lines has a blank line, which may or may not stand for a class.

    ``numbers`` are those of the lines that have text. A list that is spaced evenly throughout has no gap.
    """
    steps = [later - earlier for earlier, later in pairwise(numbers)]
    if len(set(steps)) > 1 or (len(steps) == 1 and steps != [1]):
        line = next(number for number, step in zip(numbers, steps, strict=False) if step > min(*steps, max(steps) - 1))
        cause = f"line {line + 1} is blank, so the classes after it could be numbered in two ways"
        raise FileError(path, f"{cause}; delete that line, or name the class that it stands for")


def clean_name(name: str) -> str:
    """macOS stores accents apart from their letters; other systems join them."""
    return unicodedata.normalize("NFC", name.strip())


def class_name(name: str) -> str:
    """With plain single spaces, since names that look the same must be the same."""
    return clean_name(" ".join(name.replace("\ufeff", "").replace("\u200b", "").split()))


def match_key(name: str) -> str:
    """A form of the name that is the same whatever its case, its kind of slash and the way its accents are stored."""
    return clean_name(name).replace("\\", "/").casefold()


def is_visible(name: str) -> bool:
    """Whether it is the user's own, and not a program's or a system's."""
    return not name.startswith(".") and name not in _SYSTEM_FOLDERS


def is_image_file(path: str) -> bool:
    """By its suffix, or else by its content."""
    return path.lower().endswith(_IMAGE_ENDINGS) or (not path.lower().endswith(_NEVER_IMAGES) and is_image(path))


def files_under(folder: Path, suffixes: Iterable[str] | None = None) -> Iterator[str]:
    """Every image, or every file with one of the suffixes, at any depth and in a fixed order.

    A folder is read once, however many links lead to it, and a link to a folder above is not followed.
    """
    endings, top = tuple(suffixes or ()), folder.resolve()
    pending, visited = [folder.as_posix()] * folder.is_dir(), set(top.parents)
    while pending:
        if (real := Path(parent := pending.pop()).resolve()) in visited:
            continue
        visited.add(real)
        with os.scandir(parent) as listing:
            entries = sorted((entry for entry in listing if is_visible(entry.name)), key=lambda entry: entry.name)
        inner = []
        for entry in entries:
            path = f"{parent}/{entry.name}"
            if not (os.path.isdir(path) if entry.is_symlink() else entry.is_dir()):  # noqa: PTH112
                if entry.name.lower().endswith(endings) if endings else is_image_file(path):
                    yield path
            elif not (entry.is_symlink() and _has_its_own_name(Path(path), top)):
                inner.append(path)
        pending += reversed(inner)


def _has_its_own_name(link: Path, top: Path) -> bool:
    """Whether the walk from ``top`` comes to the link's folder anyway."""
    return (target := link.resolve()).is_relative_to(top) and all(map(is_visible, target.relative_to(top).parts))


def exists(path: str | Path) -> bool:
    """Also for a path from a user's file, which may be too long or hold any character."""
    return os.path.exists(path)  # noqa: PTH110
