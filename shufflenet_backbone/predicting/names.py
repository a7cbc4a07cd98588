"""Naming result files, so that no two inputs share one."""

from collections import Counter
from collections.abc import Iterable

from ..data.folders import match_key

LONGEST_NAME = 200  # bytes, which leaves room for a number and a suffix


def numbered(stem: str, number: int) -> str:
    """Return the name for this use of a stem: ``photo`` for the first, then ``photo_2``, ``photo_3`` and so on."""
    return stem if number == 1 else f"{stem}_{number}"


class UniqueNames:
    """Gives out names that differ from each other, even on a disk that ignores case."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._last_number = Counter[str]()  # by stem, so that many files of one name take linear time

    def reserve(self, names: Iterable[str]) -> None:
        """Keep these names from being given out."""
        self._taken.update(match_key(name) for name in names)

    def claim(self, stem: str) -> str:
        """Return the stem, with a number added if it is taken."""
        stem_key = match_key(stem)
        while True:
            self._last_number[stem_key] += 1
            name = numbered(stem, self._last_number[stem_key])
            key = match_key(name)
            if key not in self._taken:
                self._taken.add(key)
                return name
