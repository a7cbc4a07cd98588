"""Finding files in the trees that people really have."""

import json
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from shufflenet_runtime.images import SUFFIXES, is_image

from ..errors import FileError

MAX_TEXT_BYTES = 256 << 20
MAX_LINE = 1 << 20  # characters; a polygon may be long
MAX_PATH = 4096
_DEEPEST_PATH = 64
_IMAGE_ENDINGS = tuple(SUFFIXES)

_SPLIT_OF_WORD = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_FILLER = "(?:set|data|images|imgs)"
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


def read_lines(path: Path, longest: int = MAX_PATH, limit: int = MAX_TEXT_BYTES) -> list[tuple[int, str]]:
    """The lines that are not blank, stripped, with their numbers."""
    numbered = enumerate(read_text(path, limit).splitlines(), start=1)
    lines = [(number, line.strip()) for number, line in numbered if line.strip()]
    for number, line in lines:
        if len(line) > longest or "\0" in line:
            raise FileError(path, f"line {number} is not text, or has more than {longest:,} characters")
    return lines


def clean_name(name: str) -> str:
    """macOS stores accents apart from their letters; other systems join them."""
    return unicodedata.normalize("NFC", name.strip())


def class_name(name: str) -> str:
    """With plain single spaces, since names that look the same must be the same."""
    return clean_name(" ".join(name.replace("\ufeff", "").replace("\u200b", "").split()))


def match_key(name: str) -> str:
    """A form of the name that is the same whatever its case, its kind of slash and the way its accents are stored."""
    return clean_name(name).replace("\\", "/").casefold()


def split_of(name: str) -> str | None:
    """The split that a file or folder is named for: ``instances_val2017.json`` and ``ValImages`` give "val"."""
    words = [re.sub(f"{_FILLER}$", "", word) for word in re.findall(r"[a-z]+", name.lower())]
    return next((_SPLIT_OF_WORD[word] for word in reversed(words) if word in _SPLIT_OF_WORD), None)


def is_split_name(name: str) -> bool:
    """Whether the name is a split's and nothing more, unlike the class "bullet train"."""
    return re.sub(rf"[\d_ -]*{_FILLER}?[\d_ -]*$", "", name.lower(), count=1) in _SPLIT_OF_WORD


def split_folder(parent: Path, split: str) -> tuple[Path | None, bool]:
    """``choose_split`` among the subfolders, or ``parent`` itself if none is named for a split."""
    named = [(split_of(folder.name), folder) for folder in subfolders(parent) if is_split_name(folder.name)]
    return choose_split([*named, (None, parent)], split)


def choose_split(candidates: Iterable[tuple[str | None, Path]], split: str) -> tuple[Path | None, bool]:
    """Of paths and the splits they are named for, the one to read, and whether there is no validation split.

    The training split then serves for both, and so does a lone path named for no split. A test split never does.
    """
    paths = defaultdict(list)
    for name, path in candidates:
        paths[name].append(path)
    if paths["val"] or split == "test":
        found = paths[split]
    else:
        found = paths["train"] or ([] if paths["test"] else paths[None])
    if len(found) > 1:
        raise FileError(found[0], f"could be the {split} split, and so could {found[1]}; move one away")
    return (found[0] if found else None), not paths["val"] and split != "test"


def _visible(name: str) -> bool:
    return not name.startswith(".") and name != "__MACOSX"


def subfolders(folder: Path) -> list[Path]:
    """The folders directly in ``folder``, sorted, without hidden ones."""
    with os.scandir(folder) as entries:
        return sorted(Path(entry) for entry in entries if entry.is_dir() and _visible(entry.name))


def subfolder(folder: Path, names: Iterable[str]) -> Path | None:
    """The first of ``names``, given in lower case, that ``folder`` has."""
    present = {path.name.lower(): path for path in subfolders(folder)}
    return next((present[name] for name in names if name in present), None)


def files_in(folder: Path, *suffixes: str) -> list[Path]:
    """The entries directly in ``folder`` that have one of these lower-case suffixes, sorted, without hidden ones."""
    with os.scandir(folder) as entries:
        return sorted(Path(e) for e in entries if e.name.lower().endswith(suffixes) and _visible(e.name))


def images_in(folder: Path) -> list[Path]:
    """The images directly in ``folder``, whatever their suffixes."""
    return [file for file in files_in(folder, "") if _is_image(file.name, str(file))]


def _is_image(name: str, path: str) -> bool:
    return name.lower().endswith(_IMAGE_ENDINGS) or (not name.lower().endswith(_NEVER_IMAGES) and is_image(path))


def files_under(folder: Path, suffixes: Iterable[str] | None = None) -> Iterator[str]:
    """Every image, or every file with one of the suffixes, at any depth and in a fixed order.

    A folder is read once, however many links lead to it, and a link to a folder above is not followed.
    """
    endings, top = tuple(suffixes or ()), folder.resolve()
    pending, visited = [str(folder)] * folder.is_dir(), set(top.parents)
    while pending:
        if (real := Path(parent := pending.pop()).resolve()) in visited:
            continue
        visited.add(real)
        with os.scandir(parent) as listing:
            entries = sorted((entry for entry in listing if _visible(entry.name)), key=lambda entry: entry.name)
        inner = []
        for entry in entries:
            path = f"{parent}/{entry.name}"
            if not (os.path.isdir(path) if entry.is_symlink() else entry.is_dir()):  # noqa: PTH112
                if entry.name.lower().endswith(endings) if endings else _is_image(entry.name, path):
                    yield path
            elif not (entry.is_symlink() and _has_its_own_name(Path(path), top)):
                inner.append(path)
        pending += reversed(inner)


def _has_its_own_name(link: Path, top: Path) -> bool:
    """Whether the walk from ``top`` comes to the link's folder anyway."""
    return (target := link.resolve()).is_relative_to(top) and all(map(_visible, target.relative_to(top).parts))


def by_stem(folder: Path, suffixes: Iterable[str] | None = None) -> dict[str, str]:
    """Files by their path below ``folder`` without the suffix, which is what pairs an image with its labels."""
    files: dict[str, str] = {}
    for file in files_under(folder, suffixes):
        stem = clean_name(os.path.splitext(file[len(str(folder)) + 1 :])[0])  # noqa: PTH122
        if files.setdefault(stem, file) != file:
            raise FileError(file, f"shares its name with {files[stem]}, so their labels cannot be told apart")
    return files


def exists(path: str | Path) -> bool:
    """Also for a path from a user's file, which may be too long or hold any character."""
    return os.path.exists(path)  # noqa: PTH110


class LenientPaths:
    """Finds files whose recorded names differ in case or accents, as Windows and macOS allow."""

    def __init__(self) -> None:
        self._listings: dict[Path, dict[str, Path]] = {}

    def find_text(self, path: str) -> str:
        """``find``, without the cost of making a ``Path`` for each of many files that are where they should be."""
        return path if exists(path) else str(self.find(Path(path)))

    def find(self, path: Path) -> Path:
        """The path as the disk spells it, or as it was given if nothing matches."""
        if exists(path) or path.parent == path or len(path.parts) > _DEEPEST_PATH:
            return path
        folder = self.find(path.parent)
        if folder not in self._listings:
            entries = folder.iterdir() if exists(folder) and folder.is_dir() else ()
            self._listings[folder] = {match_key(entry.name): entry for entry in entries}
        return self._listings[folder].get(match_key(path.name), path)
