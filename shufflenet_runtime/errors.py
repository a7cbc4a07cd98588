"""The exceptions for what a user gave."""

from collections.abc import Collection
from pathlib import Path

from .addresses import may_hold_secrets, without_secrets


class InputError(ValueError):
    """Something the user gave is wrong. The message names it and the cause."""


class FileError(InputError):
    """A file or a folder is wrong. Where a URL stands for it, no password is shown."""

    def __init__(self, file: str | Path, cause: str = "") -> None:
        # A data loader raises a worker's error again from its message alone, so the cause is optional.
        self.file = without_secrets(file) if cause else str(file)
        self.cause = cause
        super().__init__(f"{self.file}: {cause}" if cause else self.file)


def check_choice(name: str, value: object, valid: Collection[object]) -> None:
    """Raise unless the setting ``name`` has one of the valid values."""
    if value not in list(valid):
        raise InputError(f"{name} must be one of {', '.join(map(repr, valid))}; got {value!r}")


def local_path(path: str | Path) -> Path:
    """The path, unless it is a URL, whose password would end up in messages and in the names of files."""
    if may_hold_secrets(path):
        raise FileError(path, "is a URL, where a file or a folder is needed")
    return Path(path)
