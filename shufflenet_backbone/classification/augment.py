"""Crops for training."""

import math
from collections.abc import Sequence

import cv2
import numpy as np
from mmengine.registry import TRANSFORMS

from shufflenet_runtime.geometry import Size
from shufflenet_runtime.images.resizing import Squash, centre, halve_and_stretch

from ..tasks.transforms import Sample

TRIES = 10
UNCROPPED_SHARE = 0.25  # random crops seldom reach an image's ends


@TRANSFORMS.register_module()
class RandomCropFlip:
    """Inception's crop: at least ``min_area`` of the image, at an aspect from 3:4 to 4:3."""

    def __init__(self, size: Sequence[int], min_area: float = 0.08, flip: float = 0.5) -> None:
        self.size, self.min_area, self.flip = Size(*size), min_area, flip

    def __call__(self, sample: Sample) -> Sample:
        image = self._resize(self._crop(sample["img"]))
        return sample | dict(img=cv2.flip(image, 1) if np.random.rand() < self.flip else image)

    def _resize(self, image: np.ndarray) -> np.ndarray:
        return halve_and_stretch(image, self.size)

    def _crop(self, image: np.ndarray) -> np.ndarray:
        rows, columns = image.shape[:2]
        for _ in range(TRIES):
            area, aspect = (rows * columns * np.random.uniform(self.min_area, 1), (4 / 3) ** np.random.uniform(-1, 1))
            width, height = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
            if 0 < width <= columns and 0 < height <= rows:
                left, top = np.random.randint(columns - width + 1), np.random.randint(rows - height + 1)
                return image[top : top + height, left : left + width]
        return centre(image, Size(min(columns, round(rows * 4 / 3)), min(rows, round(columns * 4 / 3))))


@TRANSFORMS.register_module()
class RandomSquashFlip(RandomCropFlip):
    """For ``Squash``: the crops have about the image's own shape, and some are the whole of it."""

    def _resize(self, image: np.ndarray) -> np.ndarray:
        return Squash(self.size)(image)

    def _crop(self, image: np.ndarray) -> np.ndarray:
        if np.random.rand() < UNCROPPED_SHARE:
            return image
        area, aspect = np.random.uniform(self.min_area, 1), (4 / 3) ** np.random.uniform(-1, 1)
        sides = np.array(image.shape[:2])
        height, width = (sides * np.sqrt([area / aspect, area * aspect])).round().clip(1, sides).astype(int)
        top, left = np.random.randint(sides - (height, width) + 1)
        return image[top : top + height, left : left + width]
