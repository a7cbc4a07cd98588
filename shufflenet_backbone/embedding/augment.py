"""Augmentation that imitates the small misplacements that aligning a face leaves."""

from collections.abc import Sequence

import cv2
import numpy as np
from mmengine.registry import TRANSFORMS

from shufflenet_runtime.geometry import Size
from shufflenet_runtime.images.resizing import Squash

from ..tasks.transforms import Sample


@TRANSFORMS.register_module()
class NudgeFlip:
    """Squashes the image to a size, moves it a little, and perhaps hides a part and mirrors it.

    Args:
        size: The output's width and height.
        shift: The largest shift, as a share of a side. The zoom changes by up to twice that share.
        turn: The largest turn, in degrees.
        cover: The chance that a rectangle is painted over, as a hand, a mask or glasses would hide it.
        flip: The chance of mirroring left to right.
    """

    def __init__(
        self, size: Sequence[int], shift: float = 0.04, turn: float = 6, cover: float = 0.5, flip: float = 0.5
    ) -> None:
        self.size = Size(*size)
        self.shift = shift
        self.turn = turn
        self.cover = cover
        self.flip = flip

    def __call__(self, sample: Sample) -> Sample:
        image = Squash(self.size)(sample["img"])
        image = self._nudged(image)
        if np.random.rand() < self.cover:
            self._paint_over_a_part(image)
        if np.random.rand() < self.flip:
            image = cv2.flip(image, 1)
        return sample | dict(img=image)

    def _nudged(self, image: np.ndarray) -> np.ndarray:
        limits = (self.turn, 2 * self.shift, self.shift, self.shift)
        degrees, zoom_change, shift_x, shift_y = np.random.uniform(-1, 1, 4) * limits
        centre = np.subtract(self.size, 1) / 2
        matrix = cv2.getRotationMatrix2D(centre, degrees, 1 + zoom_change)
        matrix[:, 2] += (shift_x * self.size.width, shift_y * self.size.height)
        return cv2.warpAffine(image, matrix, self.size, borderMode=cv2.BORDER_REPLICATE)

    def _paint_over_a_part(self, image: np.ndarray) -> None:
        part_size = (np.random.uniform(0.1, 0.5, 2) * self.size).astype(int)
        left, top = np.random.randint(self.size - part_size)
        width, height = part_size
        colour = np.random.randint(256, size=3)
        image[top : top + height, left : left + width] = colour
