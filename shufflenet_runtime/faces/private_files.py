"""Changing a file of secrets: by one process at a time, for its owner alone, and with no copy left behind."""

import glob
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..files import write_atomically


@contextmanager
def locked(file: Path) -> Iterator[None]:
    """Wait until no one else holds the file. The system lets go of it if this process dies."""
    if sys.platform == "win32":
        import msvcrt

        with file.with_name(f".{file.name}.lock").open("a") as lock:
            msvcrt.locking(lock.fileno(), msvcrt.LK_LOCK, 1)
            try:
                yield
            finally:
                msvcrt.locking(lock.fileno(), msvcrt.LK_UNLCK, 1)
    else:
        import fcntl

        folder = os.open(file.parent, os.O_RDONLY)  # a lock file that root made would shut out the owner
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            yield
        finally:
            os.close(folder)


def replace_privately(file: Path, content: bytes) -> None:
    """Write the file in one step, while it is ``locked``. It keeps its owner; a new one takes its folder's."""
    for abandoned in file.parent.glob(f".{glob.escape(file.name)}.*.partial"):
        abandoned.unlink(missing_ok=True)
    earlier = file.stat() if file.exists() else None
    owner = earlier or file.parent.stat()
    is_shared_on_purpose = earlier is not None and not earlier.st_mode & 0o007
    mode = 0o600 | (earlier.st_mode & 0o060 if earlier and is_shared_on_purpose else 0)

    def make_private(descriptor: int) -> None:
        if sys.platform != "win32":
            with suppress(PermissionError):  # only root can give a file away
                os.fchown(descriptor, owner.st_uid if os.geteuid() == 0 else -1, owner.st_gid)
                os.fchmod(descriptor, mode)

    write_atomically(file, content, make_private)
