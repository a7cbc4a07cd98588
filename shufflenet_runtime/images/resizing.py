"""The ways in which an image is fitted to a model's input. Each is a step of a test pipeline, under the same name."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..geometry import Size
from .resampling import average, bilinear

PADDING_GREY = 114


@dataclass(frozen=True)
class Resizing:
    """Leaves an image as it is. Subclasses take and give height x width x channels."""

    @property
    def halves_to(self) -> Size | None:
        """If it begins by halving an image, the size that stops it. A JPEG's decoder can do that part far faster."""
        return None

    def part_filled(self, image_size: Size) -> Size | None:
        """The top left part of the input that such an image takes up, if the rest is padding."""
        return None

    def __call__(self, image: np.ndarray) -> np.ndarray:
        return image


@dataclass(frozen=True)
class LimitSize(Resizing):
    """Shrinks an image whose long side is over ``max_side``, keeping its shape."""

    max_side: int

    def size_for(self, size: Size) -> Size:
        """What an image of this size becomes."""
        longest = max(size)
        return Size(*(max(round(side * min(self.max_side, longest) / longest), 1) for side in size))

    def __call__(self, image: np.ndarray) -> np.ndarray:
        return average(image, self.size_for(Size.of_shape(image.shape)))


@dataclass(frozen=True)
class FixedSize(Resizing):
    """Those that always give one size."""

    size: Size


@dataclass(frozen=True)
class Stretch(FixedSize):
    """The whole image, sampled bilinearly."""

    def __call__(self, image: np.ndarray) -> np.ndarray:
        return bilinear(image, self.size)


@dataclass(frozen=True)
class SmoothStretch(FixedSize):
    """``Stretch``, after halving each side while that leaves enough. So no pixel is skipped.

    A detector does badly on shapes that are squashed further than in its training. ``aspect_limits`` are the least and
    the most that an image's aspect ratio may be, as a multiple of the input's. Past them, the image is padded.
    """

    aspect_limits: Sequence[float] = ()

    @property
    def halves_to(self) -> Size:
        return self.size

    def part_filled(self, image_size: Size) -> Size | None:
        if not self.aspect_limits:
            return None
        least, most = self.aspect_limits
        aspect = (image_size.width * self.size.height) / (image_size.height * self.size.width)
        width = round(self.size.width * min(aspect / least, 1))
        height = round(self.size.height * min(most / aspect, 1))
        part = Size(max(width, 1), max(height, 1))
        return None if part == self.size else part

    def __call__(self, image: np.ndarray) -> np.ndarray:
        return self.into(image, self.part_filled(Size.of_shape(image.shape)) or self.size)

    def into(self, image: np.ndarray, part: Size) -> np.ndarray:
        """The input, with the image stretched over this top left part of it."""
        fitted = bilinear(halved(image, part), part)
        if part == self.size:
            return fitted
        margins = (0, self.size.height - part.height), (0, self.size.width - part.width), (0, 0)
        return np.pad(fitted, margins, constant_values=PADDING_GREY)


@dataclass(frozen=True)
class Squash(FixedSize):
    """The whole image, averaged along a side that shrinks, so that every pixel counts."""

    def __call__(self, image: np.ndarray) -> np.ndarray:
        shrunk = Size(*map(min, Size.of_shape(image.shape), self.size))
        return bilinear(average(image, shrunk), self.size)


@dataclass(frozen=True)
class CentreCrop(FixedSize):
    """The middle ``share`` of the image. An image of just the input's size is taken as already cropped."""

    share: float = 0.875

    def __call__(self, image: np.ndarray) -> np.ndarray:
        if (size := Size.of_shape(image.shape)) == self.size:
            return image
        scale = self.share * min(size.width / self.size.width, size.height / self.size.height)
        return halve_and_stretch(centre(image, Size(*(max(round(side * scale), 1) for side in self.size))), self.size)


RESIZINGS = {kind.__name__: kind for kind in (LimitSize, Stretch, SmoothStretch, Squash, CentreCrop)}


def at_one_size(resizing: Resizing, size: Size) -> FixedSize:
    """For a network that takes only ``size``: the same resizing, unless that one lets the size vary."""
    return resizing if isinstance(resizing, FixedSize) else Squash(size)


def centre(image: np.ndarray, size: Size) -> np.ndarray:
    """The middle part of that size."""
    left, top = (image.shape[1] - size.width) // 2, (image.shape[0] - size.height) // 2
    return image[top : top + size.height, left : left + size.width]


def halved(image: np.ndarray, least: Size) -> np.ndarray:
    """Average pairs of pixels along each side, again and again, while it stays at least this size."""
    while True:
        size = Size.of_shape(image.shape)
        across, down = (2 if side // 2 >= limit else 1 for side, limit in zip(size, least, strict=True))
        if across == down == 1:
            return image
        half = Size(size.width // across, size.height // down)
        image = bilinear(image[: half.height * down, : half.width * across], half)


def halve_and_stretch(image: np.ndarray, size: Size) -> np.ndarray:
    """Bilinear sampling skips pixels when it shrinks by more than two, so average them down first."""
    while (half := Size(image.shape[1] // 2, image.shape[0] // 2)).width >= size.width and half.height >= size.height:
        image = average(image[: 2 * half.height, : 2 * half.width], half)
    return bilinear(image, size)
