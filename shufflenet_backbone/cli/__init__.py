"""The ``shufflenet`` command. Each subcommand's module imports its heavy parts only when it runs."""

import argparse
import logging
import os
import re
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


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the subcommand that ``arguments`` name, by default the process's own, and return its exit status."""
    words = list(sys.argv[1:] if arguments is None else arguments)
    options = _parse(words)
    if usable_cores() < (os.cpu_count() or 1):  # PyTorch does not look at a container's quota
        os.environ.setdefault("OMP_NUM_THREADS", str(usable_cores()))
    # OpenMMLab warns about its own use of its own functions, which no user can act on.
    warnings.filterwarnings("ignore", module=r"mm(engine|cv|det|seg)\.")
    warnings.filterwarnings("ignore", message="Image size .* exceeds limit")  # Pillow's; we have a limit of our own

    _print_notes()

    def fail(cause: object) -> int:
        print(urls.hide_secrets(f"error: {cause}", words), file=sys.stderr)
        return 1

    try:
        urls.refuse_misplaced(options)
        with optional_libraries():
            return COMMANDS[options.command].run(options)
    except (InputError, MissingLibrary, OSError) as error:
        return fail(error)
    except TypeError as error:
        if not re.search(r"__init__\(\) (got an unexpected keyword|missing \d+ required)", str(error)):
            raise
        return fail(f"the config has an unknown setting, or lacks one: {error}")
    except KeyError as error:
        if " is not in the " not in str(error):  # as MMEngine's registries say it
            raise
        return fail(f"the config has an unknown type: {str(error.args[0]).partition('. ')[0]}")
    except Interrupted as stop:
        print(stop, file=sys.stderr)
        return 128 + stop.signal_number
    except KeyboardInterrupt:
        return 130


class _NotePrinter(logging.Handler):
    """Prints each note to whatever standard error is at that moment."""

    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr)


def _print_notes() -> None:
    notes.setLevel(logging.INFO)
    notes.handlers = [_NotePrinter()]
    notes.propagate = False


def _parse(words: list[str]) -> argparse.Namespace:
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
        options, unknown = subparser.parse_known_intermixed_args(words[1:], argparse.Namespace(command=options.command))
    if unknown:
        subparser.error(f"unrecognized arguments: {' '.join(unknown)}")
    return options
