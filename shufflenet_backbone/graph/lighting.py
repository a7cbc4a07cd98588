"""Images in other light. INT8 is calibrated and checked on these, since a camera meets more than its samples show."""

from collections.abc import Iterable, Iterator

import numpy as np

RELIT_VIEWS = 60  # that calibration adds to its images
_PATCHES = 6  # along each side, that each get a tint


def relit(image: np.ndarray, number: int) -> np.ndarray:
    """An 8-bit image at full contrast, and then in one of five lights: plain, dim, foggy, over-exposed or coloured."""
    darkest, brightest = np.percentile(image[::4, ::4], [0.5, 99.5])
    plain = (image - np.float32(darkest)) * np.float32(255 / max(brightest - darkest, 8))
    match number % 5:
        case 0:
            lit = plain
        case 1:
            lit = 0.25 * plain
        case 2:
            lit = 0.35 * plain + 150
        case 3:
            lit = 2.5 * plain
        case _:  # grey photos, as at night, leave the channels that see colour silent
            tints = np.random.default_rng(number).uniform(0.3, 1.4, (_PATCHES, _PATCHES, 3)).astype(np.float32)
            rows, columns = (np.arange(side) * _PATCHES // side for side in image.shape[:2])
            lit = plain * tints[rows][:, columns]
    return lit.clip(0, 255).astype(np.uint8)


def with_other_lights(images: Iterable[np.ndarray], total: int, views: int = RELIT_VIEWS) -> Iterator[np.ndarray]:
    """Each of the ``total`` images, followed by its share of so many ``views`` in other light."""
    for number, image in enumerate(images):
        yield image
        for view in range(number * views // total, (number + 1) * views // total):
            yield relit(image, view)
