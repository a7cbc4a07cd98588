"""Loading a mask, and moving it with its image."""

from collections.abc import Sequence

import cv2
import numpy as np
from mmengine.registry import TRANSFORMS

from shufflenet_runtime.results import IGNORE

from ..tasks.transforms import Sample, warp
from .masks import read_mask

TRIES = 10
PROBE = (32, 32)  # a crop's mix of classes is judged on this many points


@TRANSFORMS.register_module()
class LoadMask:
    """Read a sample's mask into ``gt_seg_map``, turned to match its image and with its values mapped to labels."""

    def __call__(self, sample: Sample) -> Sample:
        mask = read_mask(sample["seg_map_path"], sample["mask_colours"])
        values = sample["mask_orientation"].turn(mask.greys() if sample["mask_by_grey"] else mask.values)
        labels = cv2.LUT(values, sample["mask_table"])
        return sample | dict(gt_seg_map=labels, seg_fields=["gt_seg_map"])


@TRANSFORMS.register_module()
class ScaleCropFlip:
    """MMSeg's ``RandomResize``, ``RandomCrop``, ``RandomFlip`` and padding, touching only the crop's pixels.

    Args:
        size: The crop's width and height.
        scales: The range of the zoom.
        max_class_share: Try again, a few times, while one class fills more of the crop than this.
    """

    def __init__(
        self,
        size: Sequence[int],
        scales: tuple[float, float] = (0.5, 2),
        max_class_share: float = 0.75,
        flip: float = 0.5,
    ) -> None:
        self.size, self.scales, self.max_class_share, self.flip = tuple(size), scales, max_class_share, flip

    def __call__(self, sample: Sample) -> Sample:
        image, mask = sample["img"], sample["gt_seg_map"]
        image_size = np.array(image.shape[1::-1])
        to_mask = np.tile(mask.shape[::-1] / image_size, 2)  # 1, unless LimitSize came first
        extent = np.divide(self.size, np.random.uniform(*self.scales))
        for _ in range(TRIES):
            corner = np.random.rand(2) * (image_size - extent)
            window = np.concatenate([corner, corner + extent])
            probe = warp(mask, window * to_mask, PROBE, IGNORE, nearest=True)
            counts = np.bincount(probe.ravel(), minlength=256)[:IGNORE]
            if counts.max() < self.max_class_share * counts.sum():
                break
        if np.random.rand() < self.flip:
            window = window[[2, 1, 0, 3]]
        mask = warp(mask, window * to_mask, self.size, IGNORE, nearest=True)
        return sample | dict(img=warp(image, window, self.size), gt_seg_map=mask, img_shape=self.size[::-1])
