"""The small misplacements that alignment leaves."""

from collections.abc import Sequence

import cv2
import numpy as np
from mmengine.registry import TRANSFORMS

from shufflenet_runtime.geometry import Size
from shufflenet_runtime.images.resizing import Squash

from ..tasks.transforms import Sample


@TRANSFORMS.register_module()
class NudgeFlip:
    """Squash the image to ``size``, move it a little, and perhaps hide a part.

    Args:
        shift: The most, as a share of a side. The zoom changes by up to twice that share.
        turn: The most, in degrees.
        cover: The chance that a rectangle is painted over, as a hand, a mask or glasses would hide it.
    """

    def __init__(
        self, size: Sequence[int], shift: float = 0.04, turn: float = 6, cover: float = 0.5, flip: float = 0.5
    ) -> None:
        self.size, self.shift, self.turn, self.cover, self.flip = Size(*size), shift, turn, cover, flip

    def __call__(self, sample: Sample) -> Sample:
        turn, zoom, *shifts = np.random.uniform(-1, 1, 4) * (self.turn, 2 * self.shift, self.shift, self.shift)
        moving = cv2.getRotationMatrix2D(np.subtract(self.size, 1) / 2, turn, 1 + zoom)
        moving[:, 2] += np.multiply(shifts, self.size)
        image = cv2.warpAffine(Squash(self.size)(sample["img"]), moving, self.size, borderMode=cv2.BORDER_REPLICATE)
        if np.random.rand() < self.cover:
            width, height = sides = (np.random.uniform(0.1, 0.5, 2) * self.size).astype(int)
            left, top = np.random.randint(self.size - sides)
            image[top : top + height, left : left + width] = np.random.randint(256, size=3)
        return sample | dict(img=cv2.flip(image, 1) if np.random.rand() < self.flip else image)
