"""Choosing a detector's input size, and the length of its training, from the data."""

import math

import numpy as np

from shufflenet_runtime.geometry import Size

from .dataset import BoxData

SMALL_OBJECT = 32  # pixels across at the input, or four of the finest cells
SMALLEST_FOUND = 8
MULTIPLE = 32  # the backbone's stride
FEWEST_EPOCHS, MOST_EPOCHS = 20, 50


def shares_of_image(data: BoxData) -> np.ndarray:
    """Each object's area, as a share of its image's."""
    boxes = data.boxes[~data.boxes["crowd"]]
    return (boxes["box"][:, 2:] - boxes["box"][:, :2]).prod(1) / data.images["size"][boxes["image"]].prod(1, float)


def size_for(data: BoxData, least_pixels: int, most_pixels: int) -> tuple[Size, str]:
    """The typical image's shape, large enough that three quarters of the objects are not small; and why."""
    sizes = data.images["size"].astype(float)
    share, aspect = np.quantile(shares_of_image(data), 0.25), np.median(sizes[:, 0] / sizes[:, 1])
    useful = min(SMALL_OBJECT**2 / share, np.median(sizes.prod(1)))  # enlarging an image shows nothing new
    height = math.sqrt(np.clip(useful, least_pixels, most_pixels) / aspect)
    size = Size(*(max(round(side / MULTIPLE), 2) * MULTIPLE for side in (height * aspect, height)))
    across = math.sqrt(share * size.width * size.height)
    return size, f"it has the typical image's shape, and three quarters of the objects are {across:.0f} pixels or more"


def epochs_for(images: int, size: Size, pixels: float) -> int:
    """Enough to show the model about so many pixels, which sets the time that it takes."""
    return min(max(round(pixels / (images * size.width * size.height)), FEWEST_EPOCHS), MOST_EPOCHS)
