"""The exceptions that the command line reports without a traceback."""

from shufflenet_runtime.errors import FileError, InputError, check_choice

__all__ = ["FileError", "InputError", "Interrupted", "check_choice"]


class Interrupted(Exception):
    """A signal ended training, after it had saved.

    Args:
        message: What to tell the user.
        signal_number: The signal that arrived.
    """

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number
