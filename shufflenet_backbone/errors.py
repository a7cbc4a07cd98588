"""The exceptions that the command line reports without a traceback."""

from collections.abc import Collection
from pathlib import Path
from typing import Any


class InputError(ValueError):
    """Something the user gave is wrong. The message names it and the cause."""


class FileError(InputError):
    def __init__(self, file: str | Path, cause: str = "") -> None:
        # A data loader raises a worker's error again from its message alone, so the cause is optional.
        super().__init__(f"{file}: {cause}" if cause else str(file))
        self.file, self.cause = str(file), cause


class Interrupted(Exception):
    """A signal ended training, after it had saved."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number


def check_choice(name: str, value: Any, valid: Collection[Any]) -> None:
    if value not in list(valid):
        raise InputError(f"{name} must be one of {', '.join(map(repr, valid))}; got {value!r}")
