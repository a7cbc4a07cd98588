"""The exceptions that the command line reports without a traceback."""

from pathlib import Path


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
