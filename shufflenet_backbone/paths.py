"""Checks of the paths that users give, so that results never replace what they have."""

import os
from collections.abc import Callable
from pathlib import Path

from shufflenet_runtime.addresses import is_url, may_hold_secrets
from shufflenet_runtime.errors import local_path

from .atomic import LOCK
from .errors import FileError, InputError


def check_is_path(name: str, value: object) -> None:
    """Raise ``InputError`` unless the argument ``name`` is text or a path."""
    if not isinstance(value, str | os.PathLike):
        raise InputError(f"{name} must be a path; got {type(value).__name__}")


def check_url_is_well_formed(source: object) -> None:
    """Raise ``InputError`` if the source seems meant as a URL but is not one. The message does not repeat it."""
    if may_hold_secrets(source) and not is_url(source):
        raise InputError("a URL is malformed; write it as in rtsp://user:password@host/path")


def checked_path(name: str, value: str | Path) -> Path:
    """Return the argument ``name`` as a path. Raise ``InputError`` if it is a URL, or of another type."""
    check_is_path(name, value)
    return local_path(value)


def checked_path_text(name: str, value: str | Path | None) -> str | None:
    """Return the optional argument ``name`` as text. Raise ``InputError`` if it is a URL, or is not a path."""
    if value is None:
        return None
    checked_path(name, value)
    return str(value)  # as configs and checkpoints keep it


def check_output_folder(out: Path) -> Path:
    """Return ``out`` if it is a new or empty folder, and otherwise raise ``FileError``."""
    if not local_path(out).exists():
        return out
    if not out.is_dir() or any(file.name != LOCK for file in out.iterdir()):
        raise FileError(out, "is not empty; --out must be a new or empty folder")
    return out


def next_free(parent: Path, usable: Callable[[Path], bool] = lambda folder: False) -> Path:
    """Return the first of ``parent/1``, ``parent/2`` and so on that does not exist, or is ``usable`` all the same."""
    number = 1
    while True:
        folder = parent / str(number)
        if not folder.exists() or usable(folder):
            return folder
        number += 1
