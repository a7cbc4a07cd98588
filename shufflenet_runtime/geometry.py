"""Defines ``Size``, the one way in which a size is written."""

from collections.abc import Sequence
from typing import NamedTuple


class Size(NamedTuple):
    """A width and a height in pixels. An array's shape has the two the other way round."""

    width: int
    height: int

    @classmethod
    def of_shape(cls, shape: Sequence[int]) -> "Size":
        """Return the size of an array, from a shape that starts with rows and columns."""
        return cls(int(shape[1]), int(shape[0]))

    @classmethod
    def of_setting(cls, sides: int | Sequence[int]) -> "Size":
        """Return the size that a setting means: a square's side, or a width and a height."""
        return cls(sides, sides) if isinstance(sides, int) else cls(*sides)

    def scaled(self, factor: float) -> "Size":
        """Return the size with both sides multiplied by the factor and rounded. Neither falls below one pixel."""
        return Size(max(round(self.width * factor), 1), max(round(self.height * factor), 1))

    def __str__(self) -> str:
        return f"{self.width}x{self.height}"
