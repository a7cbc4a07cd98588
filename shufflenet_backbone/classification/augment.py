"""Random crops for training a classifier."""

import math
from collections.abc import Sequence

import cv2
import numpy as np
from mmengine.registry import TRANSFORMS

from shufflenet_runtime.geometry import Size
from shufflenet_runtime.images.resizing import Squash, centre, halve_and_stretch

from ..tasks.transforms import Sample

TRIES = 10
UNCROPPED_SHARE = 0.25  # random crops seldom reach an image's ends, so this share of images is taken whole


@TRANSFORMS.register_module()
class RandomCropFlip:
    """Inception's augmentation: a random crop with an aspect from 3:4 to 4:3, resized and perhaps mirrored.

    Args:
        size: The output's width and height.
        min_area: The smallest crop, as a share of the image's area.
        flip: The chance of mirroring left to right.
    """

    def __init__(self, size: Sequence[int], min_area: float = 0.08, flip: float = 0.5) -> None:
        self.size = Size(*size)
        self.min_area = min_area
        self.flip = flip

    def __call__(self, sample: Sample) -> Sample:
        image = self._resize(self._crop(sample["img"]))
        if np.random.rand() < self.flip:
            image = cv2.flip(image, 1)
        return sample | dict(img=image)

    def _resize(self, image: np.ndarray) -> np.ndarray:
        return halve_and_stretch(image, self.size)

    def _crop(self, image: np.ndarray) -> np.ndarray:
        image_height, image_width = image.shape[:2]
        for _ in range(TRIES):
            area = image_height * image_width * np.random.uniform(self.min_area, 1)
            aspect = _random_aspect()
            width = round(math.sqrt(area * aspect))
            height = round(math.sqrt(area / aspect))
            if 0 < width <= image_width and 0 < height <= image_height:
                left = np.random.randint(image_width - width + 1)
                top = np.random.randint(image_height - height + 1)
                return image[top : top + height, left : left + width]

        # No crop fitted, so take as much of the middle as the range of aspects allows.
        width = min(image_width, round(image_height * 4 / 3))
        height = min(image_height, round(image_width * 4 / 3))
        return centre(image, Size(width, height))


@TRANSFORMS.register_module()
class RandomSquashFlip(RandomCropFlip):
    """The augmentation for a model that is tested with ``Squash``, and so sees whole images.

    The crops have about the image's own shape, and some are the whole of it.

    Args:
        size: The output's width and height.
        min_area: The smallest crop, as a share of the image's area.
        flip: The chance of mirroring left to right.
    """

    def _resize(self, image: np.ndarray) -> np.ndarray:
        return Squash(self.size)(image)

    def _crop(self, image: np.ndarray) -> np.ndarray:
        if np.random.rand() < UNCROPPED_SHARE:
            return image
        area_share = np.random.uniform(self.min_area, 1)
        aspect = _random_aspect()
        image_shape = np.array(image.shape[:2])
        side_shares = np.sqrt([area_share / aspect, area_share * aspect])
        crop_shape = (image_shape * side_shares).round().clip(1, image_shape).astype(int)
        top, left = np.random.randint(image_shape - crop_shape + 1)
        height, width = crop_shape
        return image[top : top + height, left : left + width]


def _random_aspect() -> float:
    """Draw a ratio from 3:4 to 4:3, evenly in its logarithm."""
    return (4 / 3) ** np.random.uniform(-1, 1)
