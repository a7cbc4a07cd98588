"""Folders that are filled once in a test run, by whichever worker needs them first."""

import shutil
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock, Timeout

Filler = Callable[[Path], object]


class SharedFolders:
    def __init__(self, root: Path):
        self.root = root
        self.stamps: dict[Path, dict] = {}

    def get(self, fillers: dict[str, Filler], suffix: str) -> dict[str, Path]:
        """Return a filled folder for each name. Workers that ask at the same time divide the work between them."""
        folders = {name: self.root / f"{name}_{suffix}" for name in fillers}
        for timeout in (0, -1):  # first those that nobody is filling, and only then wait for the rest
            for name, folder in folders.items():
                try:
                    lock = FileLock(folder.with_suffix(".lock")).acquire(timeout=timeout)
                except Timeout:
                    continue
                with lock:
                    _fill_once(folder, fillers[name])
        for folder in folders.values():
            self.stamps[folder] = _stamps_in(folder)
        return folders

    def changed_files(self) -> list[str]:
        """Return the files that were added, changed or removed since the last call."""
        changed = set()
        for folder, before in self.stamps.items():
            self.stamps[folder] = _stamps_in(folder)
            changed |= {path for path, _ in before.items() ^ self.stamps[folder].items()}
        return sorted(changed)


def _fill_once(folder, fill):
    done = folder.with_suffix(".done")
    if done.exists():
        return
    shutil.rmtree(folder, ignore_errors=True)  # another worker may have failed part of the way
    folder.mkdir()  # in its final place, since checkpoints store the paths of their data
    fill(folder)
    done.touch()


def _stamps_in(folder):
    return {str(path): path.stat().st_mtime_ns for path in folder.rglob("*") if _must_stay(path)}


def _must_stay(path):
    if path.suffix == ".log":  # MMEngine goes on writing to a run's log until the next run has a logger
        return False
    if ".int8" in path.name:  # a cache of calibrations, which is keyed by their inputs and replaced atomically
        return False
    return path.is_file()
