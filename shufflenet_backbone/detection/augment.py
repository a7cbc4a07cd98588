"""SSD's geometric augmentation, decided on the boxes and then applied to the pixels once."""

from collections.abc import Sequence
from itertools import takewhile

import numpy as np
from mmengine.dataset import BaseDataset
from mmengine.registry import TRANSFORMS

from ..tasks.transforms import Sample, warp

TRIES = 50
SMALLEST_CROP = 0.3
WINDOWS_ON_OBJECTS = 0.7  # the rest fall anywhere, and mostly teach background
_LABELS = ("gt_bboxes", "gt_bboxes_labels", "gt_ignore_flags")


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
        mosaic: The chance of joining parts of four images. It needs ``BoxData``.
        window: Take a part of this size in place of the whole image, mostly with an object. A mosaic joins four such.
    """

    def __init__(
        self,
        size: Sequence[int],
        max_zoom_out: float = 4,
        min_crop: float = SMALLEST_CROP,
        min_ious: Sequence[float] = (0.1, 0.3, 0.5, 0.7, 0.9),
        flip: float = 0.5,
        flip_vertical: float = 0,
        mosaic: float = 0,
        window: Sequence[int] | None = None,
    ) -> None:
        self.size, self.max_zoom_out, self.min_crop = tuple(size), max_zoom_out, min_crop
        self.window = window
        self.overlaps, self.flips, self.mosaic = (None, 0, *min_ious), (flip, flip_vertical), mosaic

    def __call__(self, sample: Sample) -> Sample:
        if self.mosaic and np.random.rand() < self.mosaic:
            return self._mosaic(sample)
        return self._view(sample, self.size)

    def _mosaic(self, sample: Sample) -> Sample:
        """Parts of four images, which meet at a random point. Objects are as large as in a view of one."""
        (width, height), (x, y) = self.size, (np.random.uniform(0.25, 0.75, 2) * self.size).astype(int).tolist()
        corners = [(0, 0), (x, 0), (0, y), (x, y)]
        sizes = [(x, y), (width - x, y), (x, height - y), (width - x, height - y)]
        sources = [sample, *(sample if self.window else self._another(sample["dataset"]) for _ in range(3))]
        views = [self._view(source, size) for source, size in zip(sources, sizes, strict=True)]
        for view, corner in zip(views, corners, strict=True):
            view["gt_bboxes"] += np.tile(corner, 2)
        labels = {key: np.concatenate([view[key] for view in views]) for key in _LABELS}
        image = np.vstack([np.hstack([view["img"] for view in row]) for row in (views[:2], views[2:])])
        return sample | labels | dict(img=image, img_shape=(height, width))

    def _another(self, dataset: BaseDataset) -> Sample:
        """A random sample, taken through the steps before this one."""
        sample = dataset.get_data_info(np.random.randint(len(dataset)))
        for step in takewhile(lambda step: step is not self, dataset.pipeline.transforms):
            sample = step(sample)
        return sample

    def _view(self, sample: Sample, size: Sequence[int]) -> Sample:
        """A random crop at ``self.size``, or as much of one as fits ``size``."""
        boxes, crowd = sample["gt_bboxes"] / np.tile(sample.get("reduction", (1, 1)), 2), sample["gt_ignore_flags"]
        canvas = self._canvas(*self._part(np.array(sample["img"].shape[1::-1], float), boxes[~crowd]))
        window = self._crop(canvas, boxes[~crowd & _centres_inside(boxes, canvas[None])[0]])
        if size != self.size:
            spare = (window[2:] - window[:2]) * (1 - np.divide(size, self.size))
            before = np.random.rand(2) * spare
            window = window + np.concatenate([before, before - spare])
        # A crowd's region is ignored wherever it shows, so its centre need not be in view.
        visible = (np.minimum(boxes[:, 2:], window[2:]) > np.maximum(boxes[:, :2], window[:2])).all(1)
        kept = np.where(crowd, visible, _centres_inside(boxes, window[None])[0])
        ends = window.reshape(2, 2)
        ends = np.where(np.random.rand(2) < self.flips, ends[::-1], ends)
        corners = (boxes[kept].reshape(-1, 2, 2) - ends[0]) / (ends[1] - ends[0]) * size
        return sample | dict(
            img=warp(sample["img"], ends.ravel().tolist(), size),
            img_shape=size[::-1],
            gt_bboxes=np.sort(corners, 1).clip(0, size).reshape(-1, 4).astype(np.float32),
            gt_bboxes_labels=sample["gt_bboxes_labels"][kept],
            gt_ignore_flags=crowd[kept],
        )

    def _part(self, image_size: np.ndarray, boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The corner and the size of what stands for the image."""
        if self.window is None:
            return np.zeros(2), image_size
        size = np.minimum(self.window, image_size)
        on_object = len(boxes) and np.random.rand() < WINDOWS_ON_OBJECTS
        point = (
            boxes[np.random.randint(len(boxes))].reshape(2, 2).mean(0) if on_object else np.random.rand(2) * image_size
        )
        return (point - np.random.rand(2) * size).clip(0, image_size - size), size

    def _canvas(self, start: np.ndarray, size: np.ndarray) -> np.ndarray:
        canvas = size * (np.random.uniform(1, self.max_zoom_out) if np.random.rand() < 0.5 else 1)
        corner = start + np.random.rand(2) * (size - canvas)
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
