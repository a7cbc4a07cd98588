"""Results never replace what a user has."""

from collections.abc import Callable
from itertools import count
from pathlib import Path

from shufflenet_runtime.errors import local_path

from .atomic import LOCK
from .errors import FileError


def check_output_folder(out: Path) -> Path:
    """Return ``out`` if it is a new or empty folder, and otherwise raise ``FileError``."""
    if local_path(out).exists() and (not out.is_dir() or any(file.name != LOCK for file in out.iterdir())):
        raise FileError(out, "is in use; --out must be a new or empty folder")
    return out


def next_free(parent: Path, usable: Callable[[Path], bool] = lambda folder: False) -> Path:
    """The first of its numbered folders that does not exist, or is ``usable`` all the same."""
    return next(folder for number in count(1) if not (folder := parent / str(number)).exists() or usable(folder))


def as_text(path: str | Path | None) -> str | None:
    """Configs and checkpoints keep paths as text. A URL is refused."""
    if path is None:
        return None
    local_path(path)
    return str(path)
