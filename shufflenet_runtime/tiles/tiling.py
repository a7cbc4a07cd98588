"""Runs a model on a large image a window at a time. Only one window's maps exist at once."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import cast

import numpy as np

from ..errors import InputError
from ..geometry import Size
from ..images.resizing import FixedSize, Resizing
from ..results import Boxes, Mask, Result
from .boxes import DetectIn, boxes_in_windows
from .masks import BlendedMask
from .windows import Window, pixels_in, windows_over

SMALLEST_WINDOW = 32
USUAL_WINDOW = Size(640, 640)  # for a model that takes any size; otherwise it is the input's


@dataclass(frozen=True)
class Tiling:
    """Overlapping windows, each of which is fitted to the model's input as a whole image would be.

    Args:
        window: The size of a window, in the image's own pixels.
        with_whole: Whether also to search windows that span the image, for objects too large for the overlaps.
    """

    window: Size
    with_whole: bool

    def windows(self, size: Size) -> list[Window]:
        """Return the windows over an image of this size, row by row."""
        return windows_over(size, self.window)

    def one_of(self, image: np.ndarray, number: int) -> np.ndarray:
        """Return the pixels of one window, for calibrating or checking.

        Args:
            image: The image, as height x width x channels.
            number: Which window to take. Past the last, the count starts again.
        """
        windows = self.windows(Size.of_shape(image.shape))
        return pixels_in(image, windows[number % len(windows)])

    def __call__(self, image: np.ndarray, predict: Callable[[np.ndarray], Result]) -> Result:
        """Predict in each window, and return the joined result.

        Args:
            image: The image, as height x width x RGB.
            predict: A function from a window's pixels to its ``Boxes`` or its ``Mask``.
        """
        size = Size.of_shape(image.shape)
        windows = self.windows(size)

        @lru_cache(maxsize=1)  # the first window tells the kind of result, and is then asked for again
        def predict_in(window: Window) -> Result:
            return predict(pixels_in(image, window))

        first_result = predict_in(windows[0])
        if len(windows) == 1:
            return first_result
        if isinstance(first_result, Boxes):
            return boxes_in_windows(size, self.window, cast(DetectIn, predict_in), self.with_whole)
        if not isinstance(first_result, Mask):
            raise InputError("only boxes and masks can be predicted in tiles")
        blended = BlendedMask(size, self.window)
        for window in windows:
            blended.add(cast(Mask, predict_in(window)), window)
        return blended.result()


# A window's side, or its width and height; True for the usual size; False for no windows; None for the model's choice.
Tile = bool | int | tuple[int, int] | None


def chosen_tiling(tile: Tile, own: Tiling | None, resizing: Resizing) -> Tiling | None:
    """Return the tiling that a caller has asked for, or None if images are to be taken whole.

    Args:
        tile: The caller's choice.
        own: The tiling that the model was trained with, if any.
        resizing: The model's resizing. If it has a fixed size, that is the usual window.
    """
    if tile is None:
        return own
    if tile is False:
        return None
    if tile is True:
        usual_window = resizing.size if isinstance(resizing, FixedSize) else USUAL_WINDOW
        return own or Tiling(usual_window, with_whole=True)
    sides = (tile, tile) if isinstance(tile, int) else tile
    if not _is_window_size(sides):
        raise InputError(f"tile must be True, False, or a side or two of at least {SMALLEST_WINDOW}; got {tile!r}")
    return Tiling(Size(*sides), with_whole=own is None)


def _is_window_size(sides: object) -> bool:
    if not isinstance(sides, tuple | list) or len(sides) != 2:
        return False
    return all(isinstance(side, int) and side >= SMALLEST_WINDOW for side in sides)
