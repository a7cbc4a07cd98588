"""Writing a file whole or not at all."""

import os
import threading
from pathlib import Path


def write_atomically(path: Path, content: bytes, private: bool = False) -> None:
    """A crash or a full disk leaves what was at ``path`` before. Only its owner can ever read a ``private`` one."""
    partial = path.with_name(f".{path.name}.{threading.get_native_id()}.partial")
    try:
        partial.unlink(missing_ok=True)
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, 0o600 if private else 0o666)) as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        partial.unlink(missing_ok=True)
