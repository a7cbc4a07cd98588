"""Writing files and folders whole or not at all, and one process at a time."""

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
        path = path.absolute()
        for abandoned in path.parent.glob(f".{glob.escape(path.name)}.*.partial"):
            shutil.rmtree(abandoned, ignore_errors=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
        try:
            if path.is_dir():  # perhaps where the user's shell is, or a mounted volume
                shutil.copytree(folder, path, dirs_exist_ok=True)
            else:
                Path(shutil.move(folder, partial)).rename(path)  # only on one disk is a move a single step
        finally:
            shutil.rmtree(partial, ignore_errors=True)


@contextmanager
def exclusively(folder: Path) -> Iterator[None]:
    """Hold the folder against other processes. The system lets go of it if this one dies."""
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
