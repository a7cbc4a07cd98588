"""What is wrong with a data set, collected so that one run shows all of it."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from ..errors import FileError, InputError

SHOWN = 20  # kinds of problem
MOST_DROPPED = 0.01  # of the annotations. More than that, and more than one, is a fault of the whole data set


class Problem(NamedTuple):
    """One thing that is wrong with one file."""

    file: str
    cause: str
    fatal: bool  # otherwise it was mended, and is only reported
    skippable: bool = False  # it spoils one image, and the rest could be used

    def __str__(self) -> str:
        return f"{self.file}: {self.cause}"


class Fault(NamedTuple):
    """What is wrong with one annotation."""

    image: str  # that it is on, if that is known
    file: str
    cause: str


class Problems(list[Problem]):
    """With ``skip_bad``, a refused file is only noted."""

    def __init__(self, skip_bad: bool = False) -> None:
        super().__init__()
        self.skip_bad = skip_bad

    def error(self, file: str | Path, cause: str) -> None:
        """Report what spoils the whole data set."""
        self.append(Problem(str(file), cause, fatal=True))

    def refuse(self, file: str | Path, cause: str) -> None:
        """Report what spoils one image, which the caller leaves out."""
        self.append(Problem(str(file), cause + "; skipped" * self.skip_bad, not self.skip_bad, skippable=True))

    def note(self, file: str | Path, cause: str) -> None:
        """Report what was mended."""
        self.append(Problem(str(file), cause, fatal=False))

    def settle(self, faults: Sequence[Fault], sound: int) -> set[str]:
        """Report bad annotations, given the count of the others. A few are only dropped; many spoil their images."""
        if len(faults) <= max(MOST_DROPPED * (sound + len(faults)), 1):
            self.extend(Problem(fault.file, f"{fault.cause}; dropped", fatal=False) for fault in faults)
            return set()
        for fault in faults:
            self.refuse(fault.file, fault.cause)
        return {fault.image for fault in faults}

    @contextmanager
    def refusing(self) -> Iterator[None]:
        """Around the reading of one image's labels."""
        try:
            yield
        except FileError as error:
            self.refuse(error.file, error.cause)

    @property
    def errors(self) -> list[Problem]:
        """The problems that stop the data from being used."""
        return [problem for problem in self if problem.fatal]

    def raise_errors(self) -> None:
        """Raise one ``InputError`` that summarises the errors, if there are any."""
        if errors := self.errors:
            advice = "\nMend these files, or go on without them with --skip-bad."
            raise InputError(summarise(errors) + advice * all(problem.skippable for problem in errors))


def by_kind(problems: Sequence[Problem]) -> list[list[Problem]]:
    """Those whose causes differ only in their numbers, names and paths together; errors first, then the commonest."""
    kinds = defaultdict(list)
    for problem in problems:
        kinds[problem.fatal, re.sub(r"""'[^']*'|"[^"]*"|\[[^]]*]|\S*[/\d]\S*|(?<=box)es""", "", problem.cause)].append(
            problem
        )
    return sorted(kinds.values(), key=lambda kind: (not kind[0].fatal, -len(kind)))


def describe(kind: Sequence[Problem]) -> str:
    """One line for problems of one kind: their count, and three examples."""
    if len(kind) == 1:
        return str(kind[0])
    others = [Path(file).name for file in dict.fromkeys(problem.file for problem in kind)][1:3]
    return f"{len(kind):,} like this: {kind[0]}" + f" (also {', '.join(others)})" * bool(others)


def summarise(problems: Sequence[Problem]) -> str:
    """A line for each kind of problem."""
    lines = list(map(describe, by_kind(problems)))
    more = [f"... and {len(lines) - SHOWN} more kinds; `shufflenet inspect-data` lists them all"]
    return "\n".join(lines[:SHOWN] + more * (len(lines) > SHOWN))


def few(names: Sequence[str]) -> str:
    """The start of a list, for a message."""
    return ", ".join(map(quoted, names[:8])) + (", ..." if len(names) > 8 else "")


def with_its_folder(path: str) -> str:
    """A file's name, for a message. Cameras repeat the bare names from folder to folder."""
    return "/".join(Path(path).parts[-2:])


def quoted(text: str) -> str:
    """The start of a user's text, for a message."""
    return repr(text[:100]) + "..." * (len(text) > 100)
