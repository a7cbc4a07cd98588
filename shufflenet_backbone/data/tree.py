"""Every file of a data set, listed once. What they are is for the readers to say."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from ..errors import FileError
from .folders import is_image_file, is_visible
from .own_results import own_results
from .split_names import SplitNames, is_split_name

MAX_FILES = 30_000_000
_MOST_ALIASES = 4  # of one folder, through links


class Tree:
    """The files under ``root``, in a fixed order and with forward slashes on any system.

    ``ignore`` has paths or patterns, relative to it.
    """

    def __init__(self, root: Path, ignore: Sequence[str] = ()) -> None:
        self.root, self._start = root, len(root.as_posix()) + 1
        self._ignored = [
            plain_path(os.path.relpath(each, root) if Path(each).is_absolute() else each) for each in ignore
        ]

    @cached_property
    def files(self) -> list[str]:
        """All but hidden ones, and our own results."""
        return list(self._walk())

    @cached_property
    def images(self) -> list[str]:
        """By their suffix or their content."""
        return [file for file in self.files if is_image_file(file)]

    @cached_property
    def splits(self) -> SplitNames:
        """What its paths say of their splits."""
        return SplitNames(self.root.as_posix(), {parent_of(file) for file in self.files})

    def with_suffix(self, *suffixes: str) -> list[str]:
        """The files that end in one of these, given in lower case."""
        return [file for file in self.files if file.lower().endswith(suffixes)]

    def relative(self, path: str) -> str:
        """The path below the root."""
        return path[self._start :]

    def folders_of(self, path: str) -> list[str]:
        """The names, in lower case, of those between the root and a file."""
        return self.relative(path).lower().split("/")[:-1]

    def nearest(self, files: Iterable[str]) -> list[str]:
        """Those of the files that lie least deep."""
        depths = {file: file.count("/") for file in files}
        least = min(depths.values(), default=0)
        return [file for file, depth in depths.items() if depth == least]

    def nearer(self, image: str, first: str, second: str) -> str | None:
        """Of two label files for one image, the one whose folders show that it is the image's own, if they do."""
        shared = {file: len({*self.folders_of(file)} & {*self.folders_of(image)}) for file in (first, second)}
        far, near = sorted(shared, key=shared.__getitem__)
        # One that lies further up may serve all the folders below it, unless it is for another split.
        is_elsewhere = self.splits.of_file(far) not in (None, self.splits.of_file(image))
        may_serve_all = far.count("/") < near.count("/") and not is_elsewhere
        return None if shared[far] == shared[near] or may_serve_all else near

    def ignores(self, path: str) -> bool:
        """Whether the user has ruled out this file or folder."""
        return any(self.relative(path) == each or fnmatchcase(self.relative(path), each) for each in self._ignored)

    def two_readings(self, first: str, second: str, role: str) -> FileError:
        """The error for two files, folders or patterns, either of which could ``role``."""
        flags = " or ".join(f"--ignore {self.relative(each) or '.'!r}" for each in (first, second))
        return FileError(first, f"could {role}, and so could {second}; choose with {flags}")

    def _walk(self) -> Iterator[str]:
        pending, visits, count = [(self.root.as_posix(), self.root.resolve())], Counter[Path](), 0
        while pending:
            folder, real = pending.pop()
            visits[real] += 1
            with os.scandir(folder) as listing:
                entries = sorted((entry for entry in listing if is_visible(entry.name)), key=lambda entry: entry.name)
            if visits[real] > _MOST_ALIASES:
                continue
            if own := own_results(folder, {entry.name for entry in entries}):
                entries = [entry for entry in entries if entry.name not in own]
            if (count := count + len(entries)) > MAX_FILES:
                raise FileError(self.root, f"has more than {MAX_FILES:,} files")
            inner = []
            for entry in entries:
                if self._ignored and self.ignores(f"{folder}/{entry.name}"):
                    continue
                if not (os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()):  # noqa: PTH112
                    yield f"{folder}/{entry.name}"
                elif not entry.is_symlink():
                    inner.append((f"{folder}/{entry.name}", real / entry.name))
                elif _is_worth_following(Path(entry), real):
                    inner.append((f"{folder}/{entry.name}", Path(entry).resolve()))
            pending += reversed(inner)


def check_ignored(root: Path, ignore: object) -> None:
    """Raise if a path that the user has just asked to ignore is not there, since a slip would leave the real one in."""
    for each in ignore if isinstance(ignore, list | tuple) else [ignore] * bool(ignore):
        is_pattern = any(mark in str(each) for mark in "*?[")
        if root.expanduser().is_dir() and not is_pattern and not os.path.lexists(root.expanduser() / str(each)):
            raise FileError(root, f"has no {str(each)!r} to ignore. Give its path from that folder, or a pattern")


def _is_worth_following(link: Path, folder: Path) -> bool:
    """Not a link to a folder above, nor another name for one beside it, unless that name is a split's."""
    target = link.resolve()
    beside = target.is_relative_to(folder) and all(map(is_visible, target.relative_to(folder).parts))
    return not folder.is_relative_to(target) and (is_split_name(link.name) or not beside)


def plain_path(path: str | Path) -> str:
    """As a ``Tree`` would write it."""
    return os.path.normpath(path).replace(os.sep, "/")


def parent_of(path: str) -> str:
    """Its folder. ``Path`` would take seconds over a large data set."""
    return path.rpartition("/")[0]


def name_of(path: str) -> str:
    """Its last part."""
    return path.rpartition("/")[2]


def stem_of(path: str) -> str:
    """Its last part, without the suffix."""
    return name_of(path).rpartition(".")[0] or name_of(path)


def by_folder(files: Iterable[str]) -> dict[str, list[str]]:
    """The files of each folder, in the order given."""
    groups = defaultdict(list)
    for file in files:
        groups[parent_of(file)].append(file)
    return dict(groups)


def spread(files: Sequence[str], count: int) -> Sequence[str]:
    """About so many, from all over the list."""
    return files[:: len(files) // count + 1]
