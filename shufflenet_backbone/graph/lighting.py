"""This module shows images in other light.

INT8 is calibrated and checked on these too, since a camera meets more kinds of light than its sample images show.
"""

from collections.abc import Iterable, Iterator

import numpy as np

RELIT_VIEWS = 60  # the number that calibration adds to its images
_PATCHES = 6  # coloured light gives a tint to each cell of a grid with this many on a side


def relit(image: np.ndarray, number: int) -> np.ndarray:
    """Stretch an 8-bit image to full contrast, and return it in the light that ``number`` picks.

    The five lights take turns: plain, dim, foggy, over-exposed and coloured.
    """
    darkest, brightest = np.percentile(image[::4, ::4], [0.5, 99.5])
    gain = np.float32(255 / max(brightest - darkest, 8))
    plain = (image - np.float32(darkest)) * gain
    match number % 5:
        case 0:
            lit = plain
        case 1:
            lit = 0.25 * plain
        case 2:
            lit = 0.35 * plain + 150
        case 3:
            lit = 2.5 * plain
        case _:  # grey photos, as at night, would leave the channels that see colour silent
            height, width = image.shape[:2]
            lit = plain * _tints(height, width, seed=number)
    return lit.clip(0, 255).astype(np.uint8)


def _tints(height: int, width: int, seed: int) -> np.ndarray:
    """Return a factor for each pixel and colour, which is the same all over one patch."""
    by_patch = np.random.default_rng(seed).uniform(0.3, 1.4, (_PATCHES, _PATCHES, 3)).astype(np.float32)
    patch_rows = np.arange(height) * _PATCHES // height
    patch_columns = np.arange(width) * _PATCHES // width
    return by_patch[patch_rows][:, patch_columns]


def with_other_lights(images: Iterable[np.ndarray], total: int, views: int = RELIT_VIEWS) -> Iterator[np.ndarray]:
    """Yield each of the ``total`` images, followed by its share of so many ``views`` in other light."""
    for number, image in enumerate(images):
        yield image
        first_view = number * views // total
        next_images_first_view = (number + 1) * views // total
        for view in range(first_view, next_images_first_view):
            yield relit(image, view)
