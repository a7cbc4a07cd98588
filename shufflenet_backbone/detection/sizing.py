"""Choosing a detector's input size, and the length of its training, from the data."""

import math

import numpy as np

from shufflenet_runtime.geometry import Size

from .dataset import BoxData

SMALL_OBJECT = 32  # pixels across at the input, or four of the finest cells
SMALLEST_FOUND = 8
FAINT_OBJECT = 20  # if no input keeps objects larger than this, the model is given tiles
TILE_INPUT = Size(640, 640)
MULTIPLE = 32  # the backbone's stride
HARMLESS_STRETCH = 1.5  # times. On COCO's photos, squashing by this much and padding the rest beat doing either alone
FEWEST_EPOCHS, MOST_EPOCHS = 20, 50


def shares_of_image(data: BoxData) -> np.ndarray:
    """Each object's area, as a share of its image's."""
    boxes = data.boxes[~data.boxes["crowd"]]
    return (boxes["box"][:, 2:] - boxes["box"][:, :2]).prod(1) / data.images["size"][boxes["image"]].prod(1, float)


def size_for(data: BoxData, least_pixels: int, most_pixels: int) -> tuple[Size, str]:
    """The typical image's shape, large enough that three quarters of the objects are not small; and why."""
    sizes = data.images["size"].astype(float)
    share = np.quantile(shares_of_image(data), 0.25)
    aspect = _typical_aspect(sizes[:, 0] / sizes[:, 1])
    useful = min(SMALL_OBJECT**2 / share, np.median(sizes.prod(1)))  # enlarging an image shows nothing new
    height = math.sqrt(np.clip(useful, least_pixels, most_pixels) / aspect)
    size = Size(*(max(round(side / MULTIPLE), 2) * MULTIPLE for side in (height * aspect, height)))
    across = math.sqrt(share * size.width * size.height)
    return size, f"it has the typical image's shape, and three quarters of the objects are {across:.0f} pixels or more"


def _typical_aspect(aspects: np.ndarray) -> float:
    """The median, unless that would squash a tenth of the images by more than two, as upright ones among wide ones."""
    narrow, median, wide = np.quantile(aspects, [0.1, 0.5, 0.9])
    between = math.sqrt(narrow * wide)
    return float(np.clip(median, min(wide / 2, between), max(narrow * 2, between)))


def aspect_limits_for(data: BoxData, size: Size) -> tuple[float, float]:
    """``SmoothStretch``'s limits: the shapes that training stretches to ``size``, and those that come to no harm."""
    sizes = data.images["size"]
    aspects = sizes[:, 0] / sizes[:, 1] / (size.width / size.height)
    narrow, wide = np.quantile(aspects, [0.02, 0.98], method="nearest").tolist()
    return min(narrow, 1 / HARMLESS_STRETCH), max(wide, HARMLESS_STRETCH)


def window_for(data: BoxData, size: Size) -> Size | None:
    """If an input of ``size`` shrinks the objects until they are faint, the window for ``TILE_INPUT`` to take."""
    shares, pixels = (
        shares_of_image(data),
        data.images["size"][data.boxes["image"][~data.boxes["crowd"]]].prod(1, float),
    )
    own, at_input = (math.sqrt(np.quantile(shares * each, 0.25)) for each in (pixels, size.width * size.height))
    if at_input >= FAINT_OBJECT or own < 1.5 * at_input:
        return None
    return Size(*(round(side * max(own / SMALL_OBJECT, 1)) for side in TILE_INPUT))


def windows_per_image(data: BoxData, window: Size) -> float:
    """How many it takes to cover the typical image."""
    return float(np.median(np.maximum(data.images["size"] / window, 1).prod(1)))


def epochs_for(views: float, size: Size, pixels: float) -> int:
    """Enough passes over so many images or windows to show the model about ``pixels``, which sets the time it takes."""
    return min(max(round(pixels / (views * size.width * size.height)), FEWEST_EPOCHS), MOST_EPOCHS)
