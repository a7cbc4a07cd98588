"""Changes a file of secrets: by one process at a time, for its owner alone, and with no copy left behind."""

import glob
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..files import write_atomically

_OWNER_READS_AND_WRITES = 0o600
_GROUP_READS_AND_WRITES = 0o060
_ANY_RIGHT_OF_OTHERS = 0o007
_UNCHANGED = -1  # as fchown's user


@contextmanager
def locked(file: Path) -> Iterator[None]:
    """Wait until no one else holds the file, and hold it. The system lets go of it if this process dies."""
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
    """Write a file in one step, so that others cannot read it. It keeps its owner, and a new file takes its folder's.

    Args:
        file: The file, which the caller must have ``locked``.
        content: Its new content.
    """
    for abandoned in file.parent.glob(f".{glob.escape(file.name)}.*.partial"):
        abandoned.unlink(missing_ok=True)
    earlier = file.stat() if file.exists() else None
    owner = earlier or file.parent.stat()
    mode = _OWNER_READS_AND_WRITES
    # A file that is open to its group, but not to everyone, was shared on purpose.
    if earlier is not None and not earlier.st_mode & _ANY_RIGHT_OF_OTHERS:
        mode |= earlier.st_mode & _GROUP_READS_AND_WRITES

    def make_private(descriptor: int) -> None:
        if sys.platform != "win32":
            user = owner.st_uid if os.geteuid() == 0 else _UNCHANGED  # only root can give a file away
            with suppress(PermissionError):
                os.fchown(descriptor, user, owner.st_gid)
                os.fchmod(descriptor, mode)

    write_atomically(file, content, make_private)
