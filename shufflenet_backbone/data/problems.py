"""What is wrong with a data set is collected here, so that one run shows all of it."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from ..errors import FileError, InputError

SHOWN = 20  # kinds of problem
MOST_DROPPED = 0.01  # of the annotations. More than that, and more than one, is a fault of the whole data set
_MOST_NAMES = 8  # in a message
_LONGEST_QUOTE = 100  # characters
# Causes of one kind differ in quoted text, lists, paths, numbers, and "box" or "boxes".
_PARTICULARS = re.compile(r"""'[^']*'|"[^"]*"|\[[^]]*]|\S*[/\d]\S*|(?<=box)es""")


class Problem(NamedTuple):
    """This is one thing that is wrong with one file."""

    file: str
    cause: str
    fatal: bool  # otherwise it was mended, and is only reported
    skippable: bool = False  # it spoils one image, and the rest could be used

    def __str__(self) -> str:
        return f"{self.file}: {self.cause}"


class Fault(NamedTuple):
    """This is what is wrong with one annotation."""

    image: str  # that it is on, if that is known
    file: str
    cause: str


class Problems(list[Problem]):
    """This list collects the problems that the readers of a data set report.

    Args:
        skip_bad: Only note a refused file, so that the rest of the data can be used.
    """

    def __init__(self, skip_bad: bool = False) -> None:
        super().__init__()
        self.skip_bad = skip_bad

    def error(self, file: str | Path, cause: str) -> None:
        """Report that ``file`` spoils the whole data set, and the ``cause``."""
        self.append(Problem(str(file), cause, fatal=True))

    def refuse(self, file: str | Path, cause: str) -> None:
        """Report that ``file`` spoils one image, which the caller leaves out, and the ``cause``."""
        if self.skip_bad:
            cause += "; skipped"
        self.append(Problem(str(file), cause, fatal=not self.skip_bad, skippable=True))

    def note(self, file: str | Path, cause: str) -> None:
        """Report that something in ``file`` was mended, and the ``cause``."""
        self.append(Problem(str(file), cause, fatal=False))

    def settle(self, faults: Sequence[Fault], sound: int) -> set[str]:
        """Report bad annotations, and return the images that they spoil. A few are only dropped, and spoil none.

        Args:
            faults: The bad annotations.
            sound: How many good ones there are.
        """
        most_dropped = max(MOST_DROPPED * (sound + len(faults)), 1)
        if len(faults) <= most_dropped:
            for fault in faults:
                self.note(fault.file, f"{fault.cause}; dropped")
            return set()
        for fault in faults:
            self.refuse(fault.file, fault.cause)
        return {fault.image for fault in faults}

    @contextmanager
    def refusing(self) -> Iterator[None]:
        """Turn a ``FileError`` in the block, which reads one image's labels, into a refusal of that file."""
        try:
            yield
        except FileError as error:
            self.refuse(error.file, error.cause)

    @property
    def errors(self) -> list[Problem]:
        """Return the problems that stop the data from being used."""
        return [problem for problem in self if problem.fatal]

    def raise_errors(self) -> None:
        """Raise one ``InputError`` that summarises the errors, if there are any."""
        errors = self.errors
        if not errors:
            return
        message = summarise(errors)
        if all(problem.skippable for problem in errors):
            message += "\nMend these files, or go on without them with --skip-bad."
        raise InputError(message)


def by_kind(problems: Sequence[Problem]) -> list[list[Problem]]:
    """Group the ``problems`` whose causes differ only in their particulars. Errors come first, then the commonest."""
    kinds = defaultdict(list)
    for problem in problems:
        general_cause = _PARTICULARS.sub("", problem.cause)
        kinds[problem.fatal, general_cause].append(problem)
    return sorted(kinds.values(), key=lambda kind: (not kind[0].fatal, -len(kind)))


def describe(kind: Sequence[Problem]) -> str:
    """Return one line for the problems of one ``kind``, with their count and up to three examples."""
    if len(kind) == 1:
        return str(kind[0])
    line = f"{len(kind):,} like this: {kind[0]}"
    files = list(dict.fromkeys(problem.file for problem in kind))
    other_names = [Path(file).name for file in files[1:3]]
    if other_names:
        line += f" (also {', '.join(other_names)})"
    return line


def summarise(problems: Sequence[Problem]) -> str:
    """Return a line for each kind among the ``problems``."""
    kinds = by_kind(problems)
    lines = [describe(kind) for kind in kinds[:SHOWN]]
    if len(kinds) > SHOWN:
        lines.append(f"... and {len(kinds) - SHOWN} more kinds; `shufflenet inspect-data` lists them all")
    return "\n".join(lines)


def few(names: Sequence[str]) -> str:
    """Return the first few ``names``, quoted for a message."""
    shown = [quoted(name) for name in names[:_MOST_NAMES]]
    if len(names) > _MOST_NAMES:
        shown.append("...")
    return ", ".join(shown)


def with_its_folder(path: str) -> str:
    """Return the last folder and the name of ``path``, for a message. Cameras repeat names from folder to folder."""
    return "/".join(Path(path).parts[-2:])


def quoted(text: str) -> str:
    """Return the start of a user's ``text``, quoted for a message."""
    if len(text) > _LONGEST_QUOTE:
        return f"{text[:_LONGEST_QUOTE]!r}..."
    return repr(text)
