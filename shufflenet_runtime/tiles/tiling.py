"""Running a model on a large image a window at a time. Only one window's maps exist at once."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import cast

import numpy as np

from ..errors import InputError
from ..geometry import Size
from ..images.resizing import FixedSize, Resizing
from ..results.result import Boxes, Mask, Result
from .boxes import boxes_in_windows
from .masks import BlendedMask
from .windows import Window, pixels_in, windows_over

SMALLEST_WINDOW = 32
USUAL_WINDOW = Size(640, 640)  # for a model that takes any size; otherwise it is the input's


@dataclass(frozen=True)
class Tiling:
    """Overlapping windows, each of which is fitted to the model's input as a whole image would be."""

    window: Size  # in the image's own pixels
    with_whole: bool  # also look with windows that span the image, for objects too large for the overlaps

    def windows(self, size: Size) -> list[Window]:
        """Those over an image of this size, row by row."""
        return windows_over(size, self.window)

    def one_of(self, image: np.ndarray, number: int) -> np.ndarray:
        """Some window's pixels, for calibrating or checking."""
        windows = self.windows(Size.of_shape(image.shape))
        return pixels_in(image, windows[number % len(windows)])

    def __call__(self, image: np.ndarray, predict: Callable[[np.ndarray], Result]) -> Result:
        """Join what ``predict`` gives for each window."""
        size = Size.of_shape(image.shape)
        windows = self.windows(size)

        @lru_cache(maxsize=1)  # the first window is looked at to learn the kind of result, and then asked for again
        def look(window: Window) -> Result:
            return predict(pixels_in(image, window))

        first = look(windows[0])
        if len(windows) == 1:
            return first
        if isinstance(first, Boxes):
            return boxes_in_windows(size, self.window, lambda window: cast(Boxes, look(window)), self.with_whole)
        if not isinstance(first, Mask):
            raise InputError("only boxes and masks can be predicted in tiles")
        blended = BlendedMask(size, self.window)
        for window in windows:
            blended.add(cast(Mask, look(window)), window)
        return blended.result()


# A window's size; or True for the usual one; or None to leave it to the model.
Tile = bool | int | tuple[int, int] | None


def chosen_tiling(tile: Tile, own: Tiling | None, resizing: Resizing) -> Tiling | None:
    """What a caller's ``tile`` comes to, for a model that was trained with its ``own`` tiling or with none."""
    if tile is None or tile is False:
        return own if tile is None else None
    if tile is True:
        return own or Tiling(resizing.size if isinstance(resizing, FixedSize) else USUAL_WINDOW, with_whole=True)
    sides = (tile, tile) if isinstance(tile, int) else tile
    if not (
        isinstance(sides, tuple | list)
        and len(sides) == 2
        and all(isinstance(side, int) and side >= SMALLEST_WINDOW for side in sides)
    ):
        raise InputError(f"tile must be True, False, or a side or two of at least {SMALLEST_WINDOW}; got {tile!r}")
    return Tiling(Size(*sides), with_whole=own is None)
