"""What is wrong with a data set, collected so that one run shows all of it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from ..errors import FileError, InputError

SHOWN = 10


class Problem(NamedTuple):
    file: str
    cause: str
    fatal: bool  # otherwise it was mended, and is only reported

    def __str__(self) -> str:
        return f"{self.file}: {self.cause}"


class Problems(list[Problem]):
    def error(self, file: str | Path, cause: str) -> None:
        self.append(Problem(str(file), cause, fatal=True))

    def note(self, file: str | Path, cause: str) -> None:
        self.append(Problem(str(file), cause, fatal=False))

    @contextmanager
    def collected(self) -> Iterator[None]:
        try:
            yield
        except FileError as error:
            self.error(error.file, error.cause)

    @property
    def errors(self) -> list[Problem]:
        return [problem for problem in self if problem.fatal]

    def raise_errors(self) -> None:
        if self.errors:
            raise InputError(summarise(self.errors))


def summarise(problems: list[Problem]) -> str:
    lines = [str(problem) for problem in problems[:SHOWN]]
    if len(problems) > SHOWN:
        lines.append(f"... and {len(problems) - SHOWN} more; `shufflenet inspect-data` lists them all")
    return "\n".join(lines)
