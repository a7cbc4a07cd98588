"""These functions find and read the files in a user's folders, whatever system or tool left them there."""

import json
import os
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from shufflenet_runtime.images.reading import SUFFIXES, is_image

from ..errors import FileError

MAX_TEXT_BYTES = 256 << 20
MAX_LINE = 1 << 20  # characters; a polygon may be long
MAX_PATH = 4096
_START_BYTES = 1 << 14
_SYSTEM_FOLDERS = {"__MACOSX", "__pycache__", "@eaDir", "#recycle", "$RECYCLE.BIN", "System Volume Information"}
_IMAGE_SUFFIXES = tuple(SUFFIXES)
_NEVER_IMAGE_SUFFIXES = (
    ".txt", ".xml", ".json", ".csv", ".yaml", ".yml", ".npy", ".cache", ".db", ".bak", ".dng", ".nef", ".cr2",
)  # fmt: skip

NumberedLine = tuple[int, str]  # a line's number, counted from 1, and its text


class NoSuchSplit(FileError):
    """The data lacks the split that was asked for."""


def read_bytes(path: Path, limit: int = MAX_TEXT_BYTES) -> bytes:
    """Return the content of a file of labels, or raise a ``FileError`` that says why it cannot be read.

    Args:
        path: The file.
        limit: The most bytes that it may have.
    """
    try:
        if not path.is_file():
            raise FileError(path, "is not a file" if path.exists() else "is missing")
        if path.stat().st_size > limit:
            raise FileError(path, f"is larger than {limit >> 20:,} MB, the limit for such a file")
        return path.read_bytes()
    except OSError as error:
        raise FileError(path, f"cannot be read: {error.strerror}") from None


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    """Return the text of a file in UTF-8 or UTF-16, with or without a byte-order mark.

    Args:
        path: The file.
        limit: The most bytes that it may have.
    """
    content = read_bytes(path, limit)
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError:
        raise FileError(path, "is not UTF-8 or UTF-16 text; save it as UTF-8") from None


def read_start(path: Path) -> str:
    """Return enough of the text at ``path`` to tell its format by. What cannot be decoded is replaced."""
    try:
        if not path.is_file():  # opening a pipe would wait for ever
            return ""
        with path.open("rb") as file:
            content = file.read(_START_BYTES)
    except OSError as error:
        raise FileError(path, f"cannot be read: {error.strerror}") from None
    return content.decode(json.detect_encoding(content), "replace")


def read_lines(path: Path, longest: int = MAX_PATH, limit: int = MAX_TEXT_BYTES) -> list[NumberedLine]:
    """Return the lines of a text file that are not blank, stripped and with their numbers.

    Args:
        path: The file.
        longest: The most characters that a line may have.
        limit: The most bytes that the file may have.
    """
    lines = []
    for number, raw_line in enumerate(read_text(path, limit).splitlines(), start=1):
        line = raw_line.strip()
        if len(line) > longest or "\0" in line:
            raise FileError(path, f"line {number} is not text, or has more than {longest:,} characters")
        if line:
            lines.append((number, line))
    return lines


def _clean_name(name: str) -> str:
    # macOS stores accents apart from their letters; other systems join them.
    return unicodedata.normalize("NFC", name.strip())


def class_name(name: str) -> str:
    """Return ``name`` with single spaces and no invisible marks, so that names that look the same are the same."""
    visible = name.replace("\ufeff", "").replace("\u200b", "")
    return _clean_name(" ".join(visible.split()))


def match_key(name: str) -> str:
    """Return a form of ``name`` that ignores its case, its kind of slash and the way its accents are stored."""
    return _clean_name(name).replace("\\", "/").casefold()


def is_visible(name: str) -> bool:
    """Return whether a file or folder of this ``name`` is the user's own, and not a program's or a system's."""
    return not name.startswith(".") and name not in _SYSTEM_FOLDERS


def is_image_file(path: str) -> bool:
    """Return whether the file at ``path`` is an image, by its suffix or else by its content."""
    lower_case = path.lower()
    if lower_case.endswith(_IMAGE_SUFFIXES):
        return True
    return not lower_case.endswith(_NEVER_IMAGE_SUFFIXES) and is_image(path)


def exists(path: str | Path) -> bool:
    """Return whether ``path`` exists. Unlike ``Path.exists``, it takes any length and any character."""
    return os.path.exists(path)  # noqa: PTH110


def walk(
    top: Path,
    should_follow: Callable[[Path, Path], bool],
    most_visits: int = 1,
    left_out: Callable[[str, list[str]], set[str]] | None = None,
) -> Iterator[str]:
    """Yield the path of every visible file at any depth: a folder's files by name, and then its folders by name.

    Args:
        top: The folder to start from. The paths begin with it, and have forward slashes on any system.
        should_follow: Given a link to a folder and the real path of the folder that holds the link, says whether
            to go in.
        most_visits: How often one folder is read, if links give it several names.
        left_out: Given a folder and the names in it, returns the names to pass over.
    """
    pending = [(top.as_posix(), top.resolve())]
    visits = Counter[Path]()
    while pending:
        folder, real_folder = pending.pop()
        visits[real_folder] += 1
        if visits[real_folder] > most_visits:
            continue
        with os.scandir(folder) as listing:
            entries = {entry.name: entry for entry in listing if is_visible(entry.name)}
        names = sorted(entries)
        unwanted = left_out(folder, names) if left_out else set()
        subfolders = []
        for name in names:
            if name in unwanted:
                continue
            path = f"{folder}/{name}"
            if not _is_folder(entries[name]):
                yield path
            elif not entries[name].is_symlink():
                subfolders.append((path, real_folder / name))
            elif should_follow(Path(path), real_folder):
                subfolders.append((path, Path(path).resolve()))
        pending += reversed(subfolders)


def _is_folder(entry: os.DirEntry[str]) -> bool:
    if entry.is_symlink():  # `is_dir` would raise for a link that leads back to itself
        return os.path.isdir(entry)  # noqa: PTH112
    return entry.is_dir()


def is_visible_from(folder: Path, target: Path) -> bool:
    """Return whether a walk from ``folder`` comes to ``target`` with no link's help. Both are real paths."""
    return target.is_relative_to(folder) and all(map(is_visible, target.relative_to(folder).parts))


def files_under(folder: Path, suffixes: Iterable[str] | None = None) -> Iterator[str]:
    """Yield the images in a folder, at any depth and in a fixed order.

    A folder is read once, however many links lead to it, and a link to a folder above is not followed.

    Args:
        folder: Where to look. If it is not a folder, there are no files.
        suffixes: Yield the files that end in one of these instead of the images. Give them in lower case.
    """
    if not folder.is_dir():
        return
    top = folder.resolve()
    endings = tuple(suffixes or ())

    def leads_somewhere_new(link: Path, _holder: Path) -> bool:
        target = link.resolve()
        return target not in top.parents and not is_visible_from(top, target)

    for path in walk(folder, leads_somewhere_new):
        is_wanted = path.lower().endswith(endings) if endings else is_image_file(path)
        if is_wanted:
            yield path
