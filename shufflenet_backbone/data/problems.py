"""What is wrong with a data set, collected so that one run shows all of it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from ..errors import FileError, InputError

SHOWN = 10


class Problem(NamedTuple):
    """One thing that is wrong with one file."""

    file: str
    cause: str
    fatal: bool  # otherwise it was mended, and is only reported
    skippable: bool = False  # it spoils one image, and the rest could be used

    def __str__(self) -> str:
        return f"{self.file}: {self.cause}"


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


def summarise(problems: list[Problem]) -> str:
    """A line for each of the first few problems, and a count of the rest."""
    lines = [str(problem) for problem in problems[:SHOWN]]
    if len(problems) > SHOWN:
        lines.append(f"... and {len(problems) - SHOWN} more; `shufflenet inspect-data` lists them all")
    return "\n".join(lines)


def few(names: Sequence[str]) -> str:
    """The start of a list, for a message."""
    return ", ".join(map(quoted, names[:8])) + (", ..." if len(names) > 8 else "")


def quoted(text: str) -> str:
    """The start of a user's text, for a message."""
    return repr(text[:100]) + "..." * (len(text) > 100)
