"""The ``shufflenet`` command. Each subcommand's module imports its heavy parts only when it runs."""

import argparse
import logging
import os
import re
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

from shufflenet_runtime.cores import usable_cores

from .. import __version__
from ..errors import InputError, Interrupted
from ..libraries import MissingLibrary, optional_libraries
from ..notes import notes
from . import align, enrol, export, info, inspect_data, predict, prune, test, train, urls

COMMANDS = {
    "train": train,
    "test": test,
    "predict": predict,
    "inspect-data": inspect_data,
    "export": export,
    "info": info,
    "prune": prune,
    "enrol": enrol,
    "align": align,
}
_STATUS_OF_SIGNALS = 128  # as in a shell, the exit status is this plus the signal's number
_BAD_CONSTRUCTOR_CALL = re.compile(r"__init__\(\) (got an unexpected keyword|missing \d+ required)")
_NOT_IN_REGISTRY = " is not in the "  # as MMEngine says it


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the subcommand that ``arguments`` name, by default the process's own, and return its exit status."""
    words = list(sys.argv[1:] if arguments is None else arguments)
    options = _parse(words)
    _set_up_process()
    try:
        urls.refuse_misplaced(options)
        with optional_libraries():
            return COMMANDS[options.command].run(options)
    except Interrupted as stop:
        print(stop, file=sys.stderr)
        return _STATUS_OF_SIGNALS + stop.signal_number
    except KeyboardInterrupt:
        return _STATUS_OF_SIGNALS + signal.SIGINT
    except Exception as error:
        message = _message_for_user(error)
        if message is None:
            raise
        print(urls.hide_secrets(f"error: {message}", words), file=sys.stderr)
        return 1


def _message_for_user(error: Exception) -> str | None:
    """Return one line for an error that the user can mend, or None for a fault of ours, which needs its traceback."""
    if isinstance(error, InputError | MissingLibrary | OSError):
        return str(error)
    if isinstance(error, TypeError) and _BAD_CONSTRUCTOR_CALL.search(str(error)):
        return f"the config has an unknown setting, or lacks one: {error}"
    if isinstance(error, KeyError) and _NOT_IN_REGISTRY in str(error):
        first_sentence = str(error.args[0]).partition(". ")[0]
        return f"the config has an unknown type: {first_sentence}"
    return None


def _set_up_process() -> None:
    """Limit the threads, hide warnings that no user can act on, and have the package's notes printed."""
    if usable_cores() < (os.cpu_count() or 1):  # PyTorch does not look at a container's quota
        os.environ.setdefault("OMP_NUM_THREADS", str(usable_cores()))
    # OpenMMLab warns about its own use of its own functions.
    warnings.filterwarnings("ignore", module=r"mm(engine|cv|det|seg)\.")
    # Pillow warns of large images, for which we have a limit of our own.
    warnings.filterwarnings("ignore", message="Image size .* exceeds limit")
    _print_notes()


class _NotePrinter(logging.Handler):
    """Prints each note to whatever standard error is at that moment."""

    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr)


def _print_notes() -> None:
    notes.setLevel(logging.INFO)
    notes.handlers = [_NotePrinter()]
    notes.propagate = False


def _parse(words: list[str]) -> argparse.Namespace:
    """Parse the command's words, or exit with a usage message that repeats no password."""

    class Parser(argparse.ArgumentParser):
        def error(self, message: str) -> NoReturn:
            super().error(urls.hide_secrets(message, words))

    parser = Parser(prog="shufflenet", description="Train, test, run and export ShuffleNet models.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    subparsers = parser.add_subparsers(dest="command", required=True)
    for name, module in COMMANDS.items():
        module.add_arguments(subparsers.add_parser(name, help=module.__doc__, description=module.__doc__))

    options, unknown = parser.parse_known_args(words)
    subparser = subparsers.choices[options.command]
    if unknown:  # perhaps only because a flag stands among the files and names
        namespace = argparse.Namespace(command=options.command)
        options, unknown = subparser.parse_known_intermixed_args(words[1:], namespace)
    if unknown:
        subparser.error(f"unrecognized arguments: {' '.join(unknown)}")
    return options
