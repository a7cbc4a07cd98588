"""A tree lists every file of a data set once. What the files are is for the readers to say.

Paths are text with forward slashes here, since ``Path`` would take seconds over a large data set.
"""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import islice
from pathlib import Path

from ..errors import FileError
from .folders import is_image_file, is_visible_from, walk
from .own_results import own_results
from .split_names import SplitNames, is_split_name

MAX_FILES = 30_000_000
_MOST_ALIASES = 4  # of one folder, through links. Each split may have its own link to one folder of images


class Tree:
    """This holds the files under a folder, in a fixed order and with forward slashes on any system.

    Args:
        root: The folder.
        ignore: Files and folders to pass over: paths or patterns, relative to ``root``.
    """

    def __init__(self, root: Path, ignore: Sequence[str] = ()) -> None:
        self.root = root
        self._prefix_length = len(root.as_posix()) + 1
        self._ignored = []
        for path in ignore:
            relative = os.path.relpath(path, root) if Path(path).is_absolute() else path
            self._ignored.append(plain_path(relative))

    @cached_property
    def files(self) -> list[str]:
        """Return all the files but hidden ones, ignored ones and our own results."""
        paths = walk(self.root, _is_worth_following, _MOST_ALIASES, self._left_out)
        files = list(islice(paths, MAX_FILES + 1))
        if len(files) > MAX_FILES:
            raise FileError(self.root, f"has more than {MAX_FILES:,} files")
        return files

    @cached_property
    def images(self) -> list[str]:
        """Return the files that are images, by their suffix or their content."""
        return [file for file in self.files if is_image_file(file)]

    @cached_property
    def splits(self) -> SplitNames:
        """Return what the files' paths say of their splits."""
        return SplitNames(self.root.as_posix(), {parent_of(file) for file in self.files})

    def with_suffix(self, *suffixes: str) -> list[str]:
        """Return the files that end in one of the ``suffixes``, which are given in lower case."""
        return [file for file in self.files if file.lower().endswith(suffixes)]

    def relative(self, path: str) -> str:
        """Return the part of ``path`` below the root."""
        return path[self._prefix_length :]

    def folders_of(self, path: str) -> list[str]:
        """Return the names, in lower case, of the folders between the root and the file at ``path``."""
        return self.relative(path).lower().split("/")[:-1]

    def nearest(self, files: Iterable[str]) -> list[str]:
        """Return those of the ``files`` that lie nearest the root."""
        depths = {file: file.count("/") for file in files}
        least_depth = min(depths.values(), default=0)
        return [file for file, depth in depths.items() if depth == least_depth]

    def nearer(self, image: str, first: str, second: str) -> str | None:
        """Return whichever of two label files has folders that show it to be the image's own, or None.

        Args:
            image: The image that both could label.
            first: One label file or mask.
            second: The other.
        """
        image_folders = set(self.folders_of(image))
        shared_with_first = len(image_folders.intersection(self.folders_of(first)))
        shared_with_second = len(image_folders.intersection(self.folders_of(second)))
        if shared_with_first == shared_with_second:
            return None
        near, far = (first, second) if shared_with_first > shared_with_second else (second, first)
        # One that lies further up may serve all the folders below it, unless it is for another split.
        is_further_up = far.count("/") < near.count("/")
        is_for_this_split = self.splits.of_file(far) in (None, self.splits.of_file(image))
        return None if is_further_up and is_for_this_split else near

    def ignores(self, path: str) -> bool:
        """Return whether the user has ruled out the file or folder at ``path``."""
        relative = self.relative(path)
        return any(relative == pattern or fnmatchcase(relative, pattern) for pattern in self._ignored)

    def two_readings(self, first: str, second: str, role: str) -> FileError:
        """Return the error that asks the user to choose between two files, folders or patterns.

        Args:
            first: One of them.
            second: The other.
            role: What either of them could do, such as "list the classes".
        """
        flags = " or ".join(f"--ignore {self.relative(path) or '.'!r}" for path in (first, second))
        return FileError(first, f"could {role}, and so could {second}; choose with {flags}")

    def two_files(self, first: str, second: str, role: str) -> FileError:
        """Return ``two_readings`` for the folders of two files, or for the files if they lie in one folder."""
        if parent_of(first) == parent_of(second):
            return self.two_readings(first, second, role)
        return self.two_readings(parent_of(first), parent_of(second), role)

    def _left_out(self, folder: str, names: list[str]) -> set[str]:
        left_out = own_results(folder, names)
        if self._ignored:
            left_out.update(name for name in names if self.ignores(f"{folder}/{name}"))
        return left_out


def check_ignored(root: Path, ignore: object) -> None:
    """Raise if a path that the user has just asked to ignore is not there, since a slip would leave the real one in.

    Args:
        root: The data set's folder.
        ignore: The setting as the user gave it: nothing, a path or a pattern, or a list of those.
    """
    folder = root.expanduser()
    if not ignore or not folder.is_dir():
        return
    entries = ignore if isinstance(ignore, list | tuple) else [ignore]
    for entry in map(str, entries):
        is_pattern = any(mark in entry for mark in "*?[")
        if not is_pattern and not os.path.lexists(folder / entry):
            raise FileError(root, f"has no {entry!r} to ignore. Give its path from that folder, or a pattern")


def _is_worth_following(link: Path, folder: Path) -> bool:
    """Return whether to follow a ``link`` that lies in ``folder``.

    A link to a folder above is never followed. A link to one that the walk reaches anyway from ``folder`` is followed
    only if the link has a split's name.
    """
    target = link.resolve()
    if folder.is_relative_to(target):
        return False
    return is_split_name(link.name) or not is_visible_from(folder, target)


def plain_path(path: str | Path) -> str:
    """Return ``path`` as a ``Tree`` would write it."""
    return os.path.normpath(path).replace(os.sep, "/")


def parent_of(path: str) -> str:
    """Return the folder that holds ``path``."""
    return path.rpartition("/")[0]


def name_of(path: str) -> str:
    """Return the last part of ``path``."""
    return path.rpartition("/")[2]


def stem_of(path: str) -> str:
    """Return the last part of ``path``, without its suffix."""
    name = name_of(path)
    return name.rpartition(".")[0] or name


def by_folder(files: Iterable[str]) -> dict[str, list[str]]:
    """Return the ``files`` that lie in each folder, in the order given."""
    groups = defaultdict(list)
    for file in files:
        groups[parent_of(file)].append(file)
    return dict(groups)


def spread(files: Sequence[str], count: int) -> Sequence[str]:
    """Return up to ``count`` of the ``files``, taken evenly from all over the list."""
    return files[:: len(files) // count + 1]
