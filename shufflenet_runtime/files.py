"""Writing a file whole or not at all."""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path


def write_atomically(path: Path, content: bytes, make_private: Callable[[int], None] | None = None) -> None:
    """A crash or a full disk leaves what was at ``path`` before.

    With ``make_private``, no one else can read the new file until that is called with its descriptor. And where the
    disk allows, the file has no name until it is whole, so a process that is killed leaves none of it behind.
    """
    partial = path.with_name(f".{path.name}.{threading.get_native_id()}.partial")
    try:
        partial.unlink(missing_ok=True)
        nameless = _open_nameless(path.parent) if make_private else None
        mode = 0o600 if make_private else 0o666
        with open(partial, "xb", opener=lambda name, flags: nameless or os.open(name, flags, mode)) as file:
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
    if hasattr(os, "O_TMPFILE") and Path("/proc/self/fd").is_dir():
        with suppress(OSError):  # FAT and NFS have no such files
            return os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o600)
    return None
