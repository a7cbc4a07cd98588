"""Transforms that load a mask, and move it with its image."""

from collections.abc import Sequence

import cv2
import numpy as np
from mmengine.registry import TRANSFORMS

from shufflenet_runtime.results import IGNORE

from ..tasks.transforms import Sample, warp
from .masks import read_mask

TRIES = 10
PROBE = (32, 32)  # a crop's mix of classes is judged on a grid of this many points


@TRANSFORMS.register_module()
class LoadMask:
    """Reads a sample's mask into ``gt_seg_map``, turned to match its image and with its values mapped to labels."""

    def __call__(self, sample: Sample) -> Sample:
        mask = read_mask(sample["seg_map_path"], sample["mask_colours"])
        values = mask.greys() if sample["mask_by_grey"] else mask.values
        upright_values = sample["mask_orientation"].turn(values)
        labels = cv2.LUT(upright_values, sample["mask_table"])
        return sample | dict(gt_seg_map=labels, seg_fields=["gt_seg_map"])


@TRANSFORMS.register_module()
class ScaleCropFlip:
    """Does what MMSeg's ``RandomResize``, ``RandomCrop``, ``RandomFlip`` and padding do, on only the crop's pixels.

    Args:
        size: The crop's width and height.
        scales: The least and the most zoom.
        max_class_share: If one class fills more of the crop than this, another crop is tried, up to a few times.
        flip: The chance of mirroring left to right.
    """

    def __init__(
        self,
        size: Sequence[int],
        scales: tuple[float, float] = (0.5, 2),
        max_class_share: float = 0.75,
        flip: float = 0.5,
    ) -> None:
        self.size = tuple(size)
        self.scales = scales
        self.max_class_share = max_class_share
        self.flip = flip

    def __call__(self, sample: Sample) -> Sample:
        image = sample["img"]
        mask = sample["gt_seg_map"]
        image_size = np.array(image.shape[1::-1])
        image_to_mask = np.tile(mask.shape[::-1] / image_size, 2)  # this is 1, unless LimitSize has shrunk the image

        zoom = np.random.uniform(*self.scales)
        window_size = np.divide(self.size, zoom)
        for _ in range(TRIES):
            corner = np.random.rand(2) * (image_size - window_size)
            window = np.concatenate([corner, corner + window_size])
            if self._has_a_mix_of_classes(mask, window * image_to_mask):
                break
        if np.random.rand() < self.flip:
            left, top, right, bottom = window
            window = np.array([right, top, left, bottom])

        return sample | dict(
            img=warp(image, window, self.size),
            gt_seg_map=warp(mask, window * image_to_mask, self.size, fill=IGNORE, nearest=True),
            img_shape=self.size[::-1],
        )

    def _has_a_mix_of_classes(self, mask: np.ndarray, window: np.ndarray) -> bool:
        probe = warp(mask, window, PROBE, fill=IGNORE, nearest=True)
        class_counts = np.bincount(probe.ravel(), minlength=IGNORE + 1)[:IGNORE]
        return bool(class_counts.max() < self.max_class_share * class_counts.sum())
