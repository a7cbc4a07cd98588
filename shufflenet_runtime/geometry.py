"""The one way in which a size is written."""

from collections.abc import Sequence
from typing import NamedTuple


class Size(NamedTuple):
    """In pixels. An array's shape has the two the other way round."""

    width: int
    height: int

    @classmethod
    def of_shape(cls, shape: Sequence[int]) -> "Size":
        """From a shape that starts with rows and columns."""
        return cls(int(shape[1]), int(shape[0]))

    @classmethod
    def of_setting(cls, sides: int | Sequence[int]) -> "Size":
        """From a square's side, or from a width and a height."""
        return cls(sides, sides) if isinstance(sides, int) else cls(*sides)

    def __str__(self) -> str:
        return f"{self.width}x{self.height}"
