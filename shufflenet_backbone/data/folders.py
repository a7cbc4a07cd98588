"""Finding files in the trees that people really have."""

import json
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..errors import FileError
from .images import SUFFIXES

_SPLIT_OF_WORD = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_FILLER = "(?:set|data|images|imgs)"


def read_text(path: Path) -> str:
    """UTF-8 or UTF-16, with or without a byte-order mark."""
    try:
        content = path.read_bytes()
        return content.decode(json.detect_encoding(content))
    except FileNotFoundError:
        raise FileError(path, "is missing") from None
    except UnicodeDecodeError:
        raise FileError(path, "is not UTF-8 or UTF-16 text; save it as UTF-8") from None


def read_lines(path: Path) -> list[tuple[int, str]]:
    """The lines that are not blank, stripped, with their numbers."""
    numbered = enumerate(read_text(path).splitlines(), start=1)
    return [(number, line.strip()) for number, line in numbered if line.strip()]


def clean_name(name: str) -> str:
    """macOS stores accents apart from their letters; other systems join them."""
    return unicodedata.normalize("NFC", name.strip())


def match_key(name: str) -> str:
    return clean_name(name).replace("\\", "/").casefold()


def split_of(name: str) -> str | None:
    """The split that a file or folder is named for: ``instances_val2017.json`` and ``ValImages`` give "val"."""
    words = [re.sub(f"{_FILLER}$", "", word) for word in re.findall(r"[a-z]+", name.lower())]
    return next((_SPLIT_OF_WORD[word] for word in reversed(words) if word in _SPLIT_OF_WORD), None)


def is_split_name(name: str) -> bool:
    """Whether the name is a split's and nothing more, unlike the class "bullet train"."""
    return re.sub(rf"[\d_ -]*{_FILLER}?[\d_ -]*$", "", name.lower(), count=1) in _SPLIT_OF_WORD


def split_folder(parent: Path, split: str) -> tuple[Path | None, bool]:
    """The subfolder for ``split``, or ``parent`` if it has none for any split; and whether that is all the data."""
    named = [(split_of(folder.name), folder) for folder in subfolders(parent) if is_split_name(folder.name)]
    return choose_split([*named, (None, parent)], split)


def choose_split(candidates: Iterable[tuple[str | None, Path]], split: str) -> tuple[Path | None, bool]:
    """Of paths and the splits they are named for, the one to read, and whether it is all the data there is.

    Data with a test split but no validation split validates on that. A lone training split, or a lone
    path named for no split, serves for both.
    """
    paths = defaultdict(list)
    for name, path in candidates:
        paths[name].append(path)
    validation = paths["val"] or paths["test"]
    if validation:
        found = validation if split == "val" else paths[split]
    else:
        found = [] if split == "test" else paths["train"] or paths[None]
    if len(found) > 1:
        raise FileError(found[0], f"could be the {split} split, and so could {found[1]}; move one away")
    return (found[0] if found else None), not validation


def _visible(name: str) -> bool:
    return not name.startswith(".") and name != "__MACOSX"


def subfolders(folder: Path) -> list[Path]:
    with os.scandir(folder) as entries:
        return sorted(Path(entry) for entry in entries if entry.is_dir() and _visible(entry.name))


def subfolder(folder: Path, names: Iterable[str]) -> Path | None:
    """The first of ``names``, given in lower case, that ``folder`` has."""
    present = {path.name.lower(): path for path in subfolders(folder)}
    return next((present[name] for name in names if name in present), None)


def files_in(folder: Path, *suffixes: str) -> list[Path]:
    with os.scandir(folder) as entries:
        return sorted(Path(e) for e in entries if e.name.lower().endswith(suffixes) and _visible(e.name))


def files_under(folder: Path, suffixes: Iterable[str] = SUFFIXES) -> Iterator[str]:
    """Every file with one of the suffixes, images by default, at any depth and in a fixed order."""
    endings = tuple(suffixes)
    for parent, folders, names in os.walk(folder, followlinks=True):
        here = os.path.realpath(parent) + os.sep
        # A link to a folder above would never end.
        folders[:] = sorted(
            name
            for name in folders
            if _visible(name) and not here.startswith(os.path.realpath(f"{parent}/{name}") + os.sep)
        )
        yield from (f"{parent}/{n}" for n in sorted(names) if n.lower().endswith(endings) and _visible(n))


def by_stem(folder: Path, suffixes: Iterable[str] = SUFFIXES) -> dict[str, str]:
    """Files by their path below ``folder`` without the suffix, which is what pairs an image with its labels."""
    files: dict[str, str] = {}
    for file in files_under(folder, suffixes):
        stem = clean_name(file[len(str(folder)) + 1 :].rpartition(".")[0])
        if files.setdefault(stem, file) != file:
            raise FileError(file, f"shares its name with {files[stem]}, so their labels cannot be told apart")
    return files


class LenientPaths:
    """Finds files whose recorded names differ in case or accents, as Windows and macOS allow."""

    def __init__(self) -> None:
        self._listings: dict[Path, dict[str, Path]] = {}

    def find_text(self, path: str) -> str:
        """``find``, without the cost of making a ``Path`` for each of many files that are where they should be."""
        return path if os.path.exists(path) else str(self.find(Path(path)))  # noqa: PTH110

    def find(self, path: Path) -> Path:
        if path.exists() or path.parent == path:
            return path
        folder = self.find(path.parent)
        if folder not in self._listings:
            entries = folder.iterdir() if folder.is_dir() else ()
            self._listings[folder] = {match_key(entry.name): entry for entry in entries}
        return self._listings[folder].get(match_key(path.name), path)
