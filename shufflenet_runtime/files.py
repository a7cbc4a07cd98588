"""Writes a file whole or not at all."""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path


def write_atomically(path: Path, content: bytes, make_private: Callable[[int], None] | None = None) -> None:
    """Write a file so that a crash or a full disk leaves what was there before.

    Args:
        path: The file to write or replace.
        content: Its new content.
        make_private: A function that sets the new file's owner and mode, given its descriptor. Until it is called, no
            one else can read the file. Where the disk allows, such a file also has no name until it is whole, so a
            process that is killed leaves none of it behind.
    """
    partial = path.with_name(f".{path.name}.{threading.get_native_id()}.partial")
    mode = 0o600 if make_private else 0o666
    try:
        partial.unlink(missing_ok=True)
        nameless = _open_nameless(path.parent) if make_private else None

        def open_partial(name: str, flags: int) -> int:
            return nameless or os.open(name, flags, mode)

        with open(partial, "xb", opener=open_partial) as file:
            file.write(content)
            file.flush()
            if make_private:
                make_private(file.fileno())
            os.fsync(file.fileno())
            if nameless:  # given a descriptor, Python calls linkat, which follows the link in /proc
                os.link(f"/proc/self/fd/{nameless}", partial, src_dir_fd=nameless)
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        partial.unlink(missing_ok=True)


def _open_nameless(folder: Path) -> int | None:
    """Return the descriptor of a new file in the folder that has no name yet, or None if the system has none such."""
    if hasattr(os, "O_TMPFILE") and Path("/proc/self/fd").is_dir():
        with suppress(OSError):  # FAT and NFS have no such files
            return os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o600)
    return None
