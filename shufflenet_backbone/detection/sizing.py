"""Choosing a detector's input size, and the length of its training, from the data.

An object's size here is the square root of its box's area, in pixels.
"""

import math

import numpy as np

from shufflenet_runtime.geometry import Size

from .dataset import BoxData

SMALL_OBJECT = 32  # at the input, this is four of the finest cells
FAINT_OBJECT = 20  # if no input keeps objects larger than this, the model is given tiles
SMALLEST_FOUND = 8  # smaller objects are seldom found
TILE_INPUT = Size(640, 640)
LEAST_GAIN_FROM_TILES = 1.5  # tiles must show the objects at least this many times as large
MULTIPLE = 32  # the input's sides are multiples of the backbone's stride
HARMLESS_STRETCH = 1.5  # on COCO's photos, squashing by this factor and padding the rest beat doing either alone
FEWEST_EPOCHS = 20
MOST_EPOCHS = 50


def shares_of_image(data: BoxData) -> np.ndarray:
    """Return each object's area, as a share of its image's.

    Args:
        data: A split. Its crowds are left out.
    """
    corners = data.boxes["box"][~data.boxes["crowd"]]
    object_areas = (corners[:, 2:] - corners[:, :2]).prod(axis=1)
    return object_areas / _image_area_of_each_object(data)


def _image_area_of_each_object(data: BoxData) -> np.ndarray:
    image_of_object = data.boxes["image"][~data.boxes["crowd"]]
    return data.images["size"][image_of_object].prod(axis=1, dtype=float)


def size_for(data: BoxData, least_pixels: int, most_pixels: int) -> tuple[Size, str]:
    """Choose an input of the typical image's shape, large enough that three quarters of the objects are not small.

    Args:
        data: The training split.
        least_pixels: The least area that the input may have.
        most_pixels: The most that it may have.

    Returns:
        The size, and the reason for it in words for the user.
    """
    image_sizes = data.images["size"].astype(float)
    aspect = _typical_aspect(image_sizes[:, 0] / image_sizes[:, 1])
    small_share = np.quantile(shares_of_image(data), 0.25)
    needed_pixels = SMALL_OBJECT**2 / small_share
    typical_pixels = np.median(image_sizes.prod(axis=1))
    useful_pixels = min(needed_pixels, typical_pixels)  # enlarging an image shows nothing new
    height = math.sqrt(np.clip(useful_pixels, least_pixels, most_pixels) / aspect)
    size = Size(_rounded_side(height * aspect), _rounded_side(height))

    small_object = math.sqrt(small_share * size.width * size.height)
    reason = (
        f"it has the typical image's shape, and three quarters of the objects are {small_object:.0f} pixels or more"
    )
    return size, reason


def _rounded_side(side: float) -> int:
    return max(round(side / MULTIPLE), 2) * MULTIPLE


def _typical_aspect(aspects: np.ndarray) -> float:
    """Return the median aspect, unless that would squash a tenth of the images by more than a factor of two.

    That happens when upright images are mixed with wide ones. The aspect then moves towards a compromise.
    """
    narrow, median, wide = np.quantile(aspects, [0.1, 0.5, 0.9])
    compromise = math.sqrt(narrow * wide)
    lowest = min(wide / 2, compromise)
    highest = max(narrow * 2, compromise)
    return float(np.clip(median, lowest, highest))


def aspect_limits_for(data: BoxData, size: Size) -> tuple[float, float]:
    """Return the ``aspect_limits`` of ``SmoothStretch``, beyond which it pads an image.

    They take in the shapes that training stretches to the input, and any shape that is stretched too little to suffer.

    Args:
        data: The training split.
        size: The model's input.
    """
    image_sizes = data.images["size"]
    relative_aspects = image_sizes[:, 0] / image_sizes[:, 1] / (size.width / size.height)
    narrow, wide = np.quantile(relative_aspects, [0.02, 0.98], method="nearest").tolist()
    return min(narrow, 1 / HARMLESS_STRETCH), max(wide, HARMLESS_STRETCH)


def window_for(data: BoxData, size: Size) -> Size | None:
    """Return the size of the windows to cut the images into, or None if they are better taken whole.

    Tiles help where shrinking a whole image makes its objects faint. Each window is then resized to ``TILE_INPUT``.

    Args:
        data: The training split.
        size: The input that the model would have for whole images.
    """
    shares = shares_of_image(data)
    small_in_image = math.sqrt(np.quantile(shares * _image_area_of_each_object(data), 0.25))
    small_at_input = math.sqrt(np.quantile(shares * (size.width * size.height), 0.25))
    if small_at_input >= FAINT_OBJECT or small_in_image < LEAST_GAIN_FROM_TILES * small_at_input:
        return None
    harmless_shrinking = max(small_in_image / SMALL_OBJECT, 1)
    return Size(round(TILE_INPUT.width * harmless_shrinking), round(TILE_INPUT.height * harmless_shrinking))


def windows_per_image(data: BoxData, window: Size) -> float:
    """Return how many windows it takes to cover the typical image.

    Args:
        data: The training split.
        window: The size of a window.
    """
    across_and_down = np.maximum(data.images["size"] / window, 1)
    return float(np.median(across_and_down.prod(axis=1)))


def epochs_for(views: float, size: Size, pixels: float) -> int:
    """Return the number of epochs that shows the model about so many pixels, which is what sets a run's time.

    Args:
        views: The number of images or windows in one epoch.
        size: The model's input.
        pixels: The number of pixels to show it in all.
    """
    pixels_per_epoch = views * size.width * size.height
    epochs = round(pixels / pixels_per_epoch)
    return min(max(epochs, FEWEST_EPOCHS), MOST_EPOCHS)
