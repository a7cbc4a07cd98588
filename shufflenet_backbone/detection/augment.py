"""SSD's geometric augmentation, decided on the boxes and then applied to the pixels once."""

from collections.abc import Sequence

import numpy as np
from mmengine.registry import TRANSFORMS

from ..tasks.transforms import Sample, warp

TRIES = 50


@TRANSFORMS.register_module()
class ZoomCropFlip:
    """MMDet's ``Expand``, ``MinIoURandomCrop``, ``Resize`` and ``RandomFlip``, without their large canvas.

    Args:
        size: The output's width and height.
        max_zoom_out: Half the time, the image lies on a canvas up to this many times as wide.
        min_crop: The smallest crop, as a share of the canvas's sides.
        min_ious: A crop overlaps every box by one of these, or by 0; or there is no crop.
        flip: The chance of mirroring left to right.
        flip_vertical: The chance of mirroring top to bottom, for images that have no up.
    """

    def __init__(
        self,
        size: Sequence[int],
        max_zoom_out: float = 4,
        min_crop: float = 0.3,
        min_ious: Sequence[float] = (0.1, 0.3, 0.5, 0.7, 0.9),
        flip: float = 0.5,
        flip_vertical: float = 0,
    ) -> None:
        self.size, self.max_zoom_out, self.min_crop = tuple(size), max_zoom_out, min_crop
        self.overlaps, self.flips = (None, 0, *min_ious), (flip, flip_vertical)

    def __call__(self, sample: Sample) -> Sample:
        boxes, crowd = sample["gt_bboxes"], sample["gt_ignore_flags"]
        window = self._crop(self._canvas(np.array(sample["img"].shape[1::-1], float)), boxes[~crowd])
        # A crowd's region is ignored wherever it shows, so its centre need not be in view.
        visible = (np.minimum(boxes[:, 2:], window[2:]) > np.maximum(boxes[:, :2], window[:2])).all(1)
        kept = np.where(crowd, visible, _centres_inside(boxes, window[None])[0])
        ends = window.reshape(2, 2)
        ends = np.where(np.random.rand(2) < self.flips, ends[::-1], ends)
        corners = (boxes[kept].reshape(-1, 2, 2) - ends[0]) / (ends[1] - ends[0]) * self.size
        return sample | dict(
            img=warp(sample["img"], ends.ravel().tolist(), self.size),
            img_shape=self.size[::-1],
            gt_bboxes=np.sort(corners, 1).clip(0, self.size).reshape(-1, 4).astype(np.float32),
            gt_bboxes_labels=sample["gt_bboxes_labels"][kept],
            gt_ignore_flags=crowd[kept],
        )

    def _canvas(self, size: np.ndarray) -> np.ndarray:
        canvas = size * (np.random.uniform(1, self.max_zoom_out) if np.random.rand() < 0.5 else 1)
        corner = np.random.rand(2) * (size - canvas)
        return np.concatenate([corner, corner + canvas])

    def _crop(self, canvas: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        extent, areas = canvas[2:] - canvas[:2], (boxes[:, 2:] - boxes[:, :2]).prod(1)
        while (overlap := self.overlaps[np.random.randint(len(self.overlaps))]) is not None:
            if len(boxes) and areas.min() < overlap * extent.prod() * self.min_crop**2:
                continue  # no crop is small enough to overlap the smallest box that much
            sizes = np.random.uniform(self.min_crop, 1, (TRIES, 2)) * extent
            corners = canvas[:2] + np.random.rand(TRIES, 2) * (extent - sizes)
            crops = np.concatenate([corners, corners + sizes], 1)
            good = sizes.max(1) <= 2 * sizes.min(1)
            if len(boxes):
                shared = np.minimum(crops[:, None, 2:], boxes[:, 2:]) - np.maximum(crops[:, None, :2], boxes[:, :2])
                shared = shared.clip(0).prod(2)
                good &= (shared >= overlap * (sizes.prod(1)[:, None] + areas - shared)).all(1)
                good &= _centres_inside(boxes, crops).any(1)
            if good.any():
                return crops[good.argmax()]
        return canvas


def _centres_inside(boxes: np.ndarray, windows: np.ndarray) -> np.ndarray:
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    return ((centres > windows[:, None, :2]) & (centres < windows[:, None, 2:])).all(2)
