"""Defines the exceptions for a user's mistakes, and the checks that several modules share."""

from collections.abc import Collection
from pathlib import Path

from .addresses import may_hold_secrets, without_secrets


class InputError(ValueError):
    """Something the user gave is wrong. The message names it and the cause."""


class FileError(InputError):
    """A file or a folder is wrong.

    Args:
        file: The file or folder. If it is a URL, the message shows no password.
        cause: What is wrong, worded to follow the name, such as "is missing".
    """

    def __init__(self, file: str | Path, cause: str = "") -> None:
        # A data loader raises a worker's error again from its message alone, so the cause is optional.
        self.cause = cause
        if cause:
            self.file = without_secrets(file)
            super().__init__(f"{self.file}: {cause}")
        else:
            self.file = str(file)
            super().__init__(self.file)


def check_choice(name: str, value: object, valid: Collection[object]) -> None:
    """Raise ``InputError`` unless a setting has one of its valid values.

    Args:
        name: What the message calls the setting.
        value: The value that the user gave.
        valid: The values that are allowed.
    """
    if value not in list(valid):
        choices = ", ".join(map(repr, valid))
        raise InputError(f"{name} must be one of {choices}; got {value!r}")


def local_path(path: str | Path) -> Path:
    """Return the path as a ``Path``. Refuse a URL, whose password would end up in messages and in files' names."""
    if may_hold_secrets(path):
        raise FileError(path, "is a URL, where a file or a folder is needed")
    return Path(path)
