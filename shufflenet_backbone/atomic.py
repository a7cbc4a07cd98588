"""Writes files and folders whole or not at all, and keeps a folder to one process at a time."""

import glob
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from shufflenet_runtime.files import write_atomically

from .errors import FileError

__all__ = ["LOCK", "exclusively", "new_folder", "write_atomically"]

LOCK = ".lock"


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yield a scratch folder, whose contents become the new or empty folder ``path`` if all goes well.

    It lies among the system's temporary files, so a process that is killed leaves nothing among the user's.
    """
    with tempfile.TemporaryDirectory(prefix="shufflenet") as scratch:
        folder = Path(scratch, "folder")
        folder.mkdir()
        yield folder
        _move_into_place(folder, path.absolute())


def _move_into_place(folder: Path, destination: Path) -> None:
    for abandoned in destination.parent.glob(f".{glob.escape(destination.name)}.*.partial"):
        shutil.rmtree(abandoned, ignore_errors=True)
    destination.parent.mkdir(parents=True, exist_ok=True)
    if destination.is_dir():  # it is filled and not replaced, as it may be a mounted volume or where a shell is
        shutil.copytree(folder, destination, dirs_exist_ok=True)
        return

    # A move is a single step only within one disk, so the folder first goes to a hidden name beside its destination.
    partial = destination.with_name(f".{destination.name}.{os.getpid()}.partial")
    try:
        shutil.move(folder, partial)
        partial.rename(destination)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


@contextmanager
def exclusively(folder: Path) -> Iterator[None]:
    """Lock the folder against other processes. The system releases the lock if this process dies."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / LOCK)
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout:
        raise FileError(folder, "is in use by another run; wait for it, or choose another folder") from None
    try:
        yield
    finally:
        lock.release()
