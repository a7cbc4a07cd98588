"""Crops for training and evaluation, and packing."""

import math
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
import torch
from mmengine.registry import TRANSFORMS
from mmengine.structures import BaseDataElement

from ..data.transforms import Sample

TRIES = 10
UNCROPPED_SHARE = 0.25  # random crops seldom reach an image's ends


def _resized(image: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """Bilinear sampling skips pixels when it shrinks by more than two, so average them down first."""
    while image.shape[1] >= 2 * size[0] and image.shape[0] >= 2 * size[1]:
        image = image[: image.shape[0] // 2 * 2, : image.shape[1] // 2 * 2]
        image = cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return cv2.resize(image, tuple(size))


def _squashed(image: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """Also where only one side shrinks that much, as a strip's does. No row or column is lost."""
    sides = zip(image.shape[1::-1], size, strict=True)
    averaged = tuple(wanted if side >= 2 * wanted else side for side, wanted in sides)
    if averaged != image.shape[1::-1]:
        # Whole factors are several times quicker to average, and stretching to one skips no pixel.
        whole = tuple(round(side / new) * new for side, new in zip(image.shape[1::-1], averaged, strict=True))
        image = cv2.resize(cv2.resize(image, whole), averaged, interpolation=cv2.INTER_AREA)
    return cv2.resize(image, tuple(size))


def _centre(image: np.ndarray, width: int, height: int) -> np.ndarray:
    left, top = (image.shape[1] - width) // 2, (image.shape[0] - height) // 2
    return image[top : top + height, left : left + width]


@TRANSFORMS.register_module()
class RandomCropFlip:
    """Inception's crop: at least ``min_area`` of the image, at an aspect from 3:4 to 4:3."""

    def __init__(self, size: Sequence[int], min_area: float = 0.08, flip: float = 0.5) -> None:
        self.size, self.min_area, self.flip = size, min_area, flip

    def __call__(self, sample: Sample) -> Sample:
        image = self._resize(self._crop(sample["img"]))
        return sample | dict(img=cv2.flip(image, 1) if np.random.rand() < self.flip else image)

    def _resize(self, image: np.ndarray) -> np.ndarray:
        return _resized(image, self.size)

    def _crop(self, image: np.ndarray) -> np.ndarray:
        rows, columns = image.shape[:2]
        for _ in range(TRIES):
            area, aspect = (rows * columns * np.random.uniform(self.min_area, 1), (4 / 3) ** np.random.uniform(-1, 1))
            width, height = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
            if 0 < width <= columns and 0 < height <= rows:
                left, top = np.random.randint(columns - width + 1), np.random.randint(rows - height + 1)
                return image[top : top + height, left : left + width]
        return _centre(image, min(columns, round(rows * 4 / 3)), min(rows, round(columns * 4 / 3)))


@TRANSFORMS.register_module()
class RandomSquashFlip(RandomCropFlip):
    """For ``Squash``: the crops have about the image's own shape, and some are the whole of it."""

    def _resize(self, image: np.ndarray) -> np.ndarray:
        return _squashed(image, self.size)

    def _crop(self, image: np.ndarray) -> np.ndarray:
        if np.random.rand() < UNCROPPED_SHARE:
            return image
        area, aspect = np.random.uniform(self.min_area, 1), (4 / 3) ** np.random.uniform(-1, 1)
        sides = np.array(image.shape[:2])
        height, width = (sides * np.sqrt([area / aspect, area * aspect])).round().clip(1, sides).astype(int)
        top, left = np.random.randint(sides - (height, width) + 1)
        return image[top : top + height, left : left + width]


@TRANSFORMS.register_module()
class Squash:
    """The whole image at ``size``, whatever its shape."""

    def __init__(self, size: Sequence[int]) -> None:
        self.size = tuple(size)

    def __call__(self, sample: Sample) -> Sample:
        return sample | dict(img=_squashed(sample["img"], self.size))


@TRANSFORMS.register_module()
class CentreCrop:
    """The middle ``share`` of the image, at ``size``. An image of just that size is taken as already cropped."""

    def __init__(self, size: Sequence[int], share: float = 0.875) -> None:
        self.size, self.share = tuple(size), share

    def __call__(self, sample: Sample) -> Sample:
        image = sample["img"]
        if image.shape[1::-1] == self.size:
            return sample
        scale = self.share * min(image.shape[1] / self.size[0], image.shape[0] / self.size[1])
        width, height = (max(round(side * scale), 1) for side in self.size)
        return sample | dict(img=_resized(_centre(image, width, height), self.size))


@TRANSFORMS.register_module()
class PackLabel:
    def __call__(self, sample: Sample) -> dict[str, Any]:
        facts = {key: sample[key] for key in ("img_path", "label") if key in sample}
        return dict(inputs=torch.tensor(sample["img"]).permute(2, 0, 1), data_samples=BaseDataElement(metainfo=facts))
