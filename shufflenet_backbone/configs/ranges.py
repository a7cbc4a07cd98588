"""The values that a setting may have."""

import math
import os
from collections.abc import Callable
from typing import Any, NamedTuple

from ..errors import InputError

LARGEST_SIDE = 10_000
_LARGEST_NUMBER = 1e300  # so that infinity is in no range


class Range(NamedTuple):
    """A test of a value, with the words that tell a user what would pass it."""

    wanted: str
    holds: Callable[[Any], bool]

    def check(self, name: str, value: object) -> None:
        """Raise an ``InputError`` that names the setting, unless the value is in the range."""
        if not self.holds(value):
            raise InputError(f"{name} must be {self.wanted}; got {value!r}")


def is_number(value: object, least: float = -math.inf, most: float = math.inf) -> bool:
    """Return whether the value is a finite number within these bounds. True and False are not numbers."""
    if isinstance(value, bool) or not isinstance(value, int | float):
        return False
    return least <= value <= most and abs(value) <= _LARGEST_NUMBER


def is_whole(value: object, least: float, most: float = math.inf) -> bool:
    """Return whether the value is an integer within these bounds."""
    return isinstance(value, int) and is_number(value, least, most)


def is_pair(value: object, holds: Callable[[object], bool]) -> bool:
    """Return whether the value is a list or a tuple of two items that both pass the test."""
    return isinstance(value, list | tuple) and len(value) == 2 and all(map(holds, value))


def is_size(value: object, least: int, most: float = math.inf) -> bool:
    """Return whether the value is one side, or a width and a height, within these bounds."""
    return is_whole(value, least, most) or is_pair(value, lambda side: is_whole(side, least, most))


def is_paths(value: object) -> bool:
    """Return whether the value is a path or a pattern, or a list of them."""
    items = value if isinstance(value, list | tuple) else [value]
    return all(isinstance(item, str | os.PathLike) for item in items)


ANYTHING = Range("anything", lambda value: True)
SWITCH = Range("True or False", lambda value: value in (True, False))
FRACTION = Range("from 0 to 1", lambda value: is_number(value, 0, 1))
NOT_NEGATIVE = Range("a number from 0 up", lambda value: is_number(value, 0))
COUNT = Range("a whole number from 1 up", lambda value: is_whole(value, 1))
SMALL_COUNT = Range("a whole number from 0 to 1,000", lambda value: is_whole(value, 0, 1000))
INTERVAL = Range("a whole number from 1 up, or -1 for never", lambda value: value == -1 or is_whole(value, 1))
SEED = Range("a whole number from 0 to 4294967295", lambda value: is_whole(value, 0, 2**32 - 1))
SIZE = Range(
    f"a side, or a width and a height, from 8 to {LARGEST_SIDE:,}", lambda value: is_size(value, 8, LARGEST_SIDE)
)
PATHS = Range("a path or a pattern, or a list of them", is_paths)
LEVELS = Range("the values of black and of white", lambda value: is_pair(value, is_number) and value[0] < value[1])
