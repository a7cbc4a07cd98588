"""Defines the ways of fitting an image to a model's input. Each is a test pipeline's step, under the same name."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..geometry import Size
from .resampling import average, bilinear

PADDING_GREY = 114


@dataclass(frozen=True)
class Resizing:
    """Leaves an image as it is. Its subclasses resize it."""

    @property
    def halves_to(self) -> Size | None:
        """The size at which halving stops, if this begins by halving an image. A JPEG's decoder halves far faster."""
        return None

    def part_filled(self, image_size: Size) -> Size | None:
        """Return the top left part of the input that an image of this size takes up, or None if it is not padded."""
        return None

    def __call__(self, image: np.ndarray) -> np.ndarray:
        """Return the network's input for an image. Both are arrays of height x width x channels."""
        return image


@dataclass(frozen=True)
class LimitSize(Resizing):
    """Shrinks a large image, keeping its shape.

    Args:
        max_side: The most pixels that the long side may have.
    """

    max_side: int

    def size_for(self, size: Size) -> Size:
        """Return the size that an image of this size is given."""
        long_side = max(size)
        new_long_side = min(self.max_side, long_side)
        width = round(size.width * new_long_side / long_side)
        height = round(size.height * new_long_side / long_side)
        return Size(max(width, 1), max(height, 1))

    def __call__(self, image: np.ndarray) -> np.ndarray:
        return average(image, self.size_for(Size.of_shape(image.shape)))


@dataclass(frozen=True)
class FixedSize(Resizing):
    """The base of the resizings that give every image the same size.

    Args:
        size: The size of the network's input.
    """

    size: Size


@dataclass(frozen=True)
class Stretch(FixedSize):
    """Stretches the whole image to ``size``, sampling it bilinearly."""

    def __call__(self, image: np.ndarray) -> np.ndarray:
        return bilinear(image, self.size)


@dataclass(frozen=True)
class SmoothStretch(FixedSize):
    """Stretches the whole image, after halving each side while that leaves enough. So no pixel is skipped.

    Args:
        size: The size of the network's input.
        aspect_limits: The least and the most that an image's aspect ratio may be, as a multiple of the input's. Past
            them the image is padded, since a detector does badly on shapes that are squashed further than in its
            training. By default, there are no limits.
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
        part = self.part_filled(Size.of_shape(image.shape))
        return self.into(image, part or self.size)

    def into(self, image: np.ndarray, part: Size) -> np.ndarray:
        """Return the network's input, with the image stretched over a part of it and the rest grey.

        Args:
            image: An array of height x width x channels.
            part: The top left part of the input that the image takes up.
        """
        stretched = bilinear(halved(image, part), part)
        if part == self.size:
            return stretched
        below = self.size.height - part.height
        to_the_right = self.size.width - part.width
        return np.pad(stretched, [(0, below), (0, to_the_right), (0, 0)], constant_values=PADDING_GREY)


@dataclass(frozen=True)
class Squash(FixedSize):
    """Stretches the whole image to ``size``, averaging along a side that shrinks so that every pixel counts."""

    def __call__(self, image: np.ndarray) -> np.ndarray:
        height, width = image.shape[:2]
        shrunk = Size(min(width, self.size.width), min(height, self.size.height))
        return bilinear(average(image, shrunk), self.size)


@dataclass(frozen=True)
class CentreCrop(FixedSize):
    """Takes the middle of the image. An image of just the input's size is taken as already cropped.

    Args:
        size: The size of the network's input.
        share: The crop's side, as a share of that of the largest crop with the input's shape.
    """

    share: float = 0.875

    def __call__(self, image: np.ndarray) -> np.ndarray:
        image_size = Size.of_shape(image.shape)
        if image_size == self.size:
            return image
        largest_scale = min(image_size.width / self.size.width, image_size.height / self.size.height)
        crop = centre(image, self.size.scaled(self.share * largest_scale))
        return halve_and_stretch(crop, self.size)


RESIZINGS = {kind.__name__: kind for kind in (LimitSize, Stretch, SmoothStretch, Squash, CentreCrop)}


def at_one_size(resizing: Resizing, size: Size) -> FixedSize:
    """Return the resizing for a network that takes only one size.

    Args:
        resizing: The model's resizing. It is kept if it gives one size, and replaced by ``Squash`` otherwise.
        size: The size of the network's input.
    """
    return resizing if isinstance(resizing, FixedSize) else Squash(size)


def centre(image: np.ndarray, size: Size) -> np.ndarray:
    """Return a view of the middle of an image.

    Args:
        image: An array that starts with rows and columns.
        size: The size of the view.
    """
    left = (image.shape[1] - size.width) // 2
    top = (image.shape[0] - size.height) // 2
    return image[top : top + size.height, left : left + size.width]


def halved(image: np.ndarray, least: Size, keep_shape: bool = False) -> np.ndarray:
    """Halve an image's sides again and again, by averaging pairs of pixels. An odd last row or column is dropped.

    Args:
        image: An array of height x width x channels.
        least: A side is halved only while it stays at least as long as this size's.
        keep_shape: Whether to stop as soon as either side must. Otherwise the other side goes on by itself.
    """
    while True:
        height, width = image.shape[:2]
        halves_width = width // 2 >= least.width
        halves_height = height // 2 >= least.height
        goes_on = (halves_width and halves_height) if keep_shape else (halves_width or halves_height)
        if not goes_on:
            return image
        across = 2 if halves_width else 1
        down = 2 if halves_height else 1
        smaller = Size(width // across, height // down)
        whole_pairs = image[: smaller.height * down, : smaller.width * across]
        image = bilinear(whole_pairs, smaller)  # at exactly a half, this is each pair's mean


def halve_and_stretch(image: np.ndarray, size: Size) -> np.ndarray:
    """Resize an image bilinearly. That skips pixels when it shrinks by more than two, so halve the image first.

    Args:
        image: An array of height x width x channels.
        size: The new size.
    """
    return bilinear(halved(image, size, keep_shape=True), size)
