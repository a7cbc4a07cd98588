"""SSD's geometric augmentation, decided on the boxes and then applied to the pixels once.

Boxes, canvases and crops are all arrays of x1, y1, x2, y2, in the pixels of the loaded image.
"""

from collections.abc import Sequence

import numpy as np
from mmengine.dataset import BaseDataset
from mmengine.registry import TRANSFORMS

from ..tasks.transforms import Sample, warp

TRIES = 50
SMALLEST_CROP = 0.3
WINDOWS_ON_OBJECTS = 0.7  # the share of windows that hold an object; the rest fall anywhere, to teach the background
_LABEL_KEYS = ("gt_bboxes", "gt_bboxes_labels", "gt_ignore_flags")


@TRANSFORMS.register_module()
class ZoomCropFlip:
    """Does what MMDet's ``Expand``, ``MinIoURandomCrop``, ``Resize`` and ``RandomFlip`` do, without their large canvas.

    Args:
        size: The output's width and height.
        max_zoom_out: Half the time, the image lies on a canvas up to this many times as wide.
        min_crop: The smallest crop, as a share of the canvas's sides.
        min_ious: The least IoU that a crop must have with every box is drawn from these. Two more choices are as
            likely as each of them: an IoU of 0, and no crop at all.
        flip: The chance of mirroring left to right.
        flip_vertical: The chance of mirroring top to bottom, for images that have no up.
        mosaic: The chance of joining parts of four images. It needs ``BoxData``.
        window: A width and height. A part of this size, which mostly holds an object, is taken in place of the whole
            image. A mosaic then joins four windows of one image.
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
        self.size = tuple(size)
        self.max_zoom_out = max_zoom_out
        self.min_crop = min_crop
        self.min_iou_choices = (None, 0, *min_ious)  # None stands for no crop
        self.flip_chances = (flip, flip_vertical)
        self.mosaic = mosaic
        self.window = window

    def __call__(self, sample: Sample) -> Sample:
        if self.mosaic and np.random.rand() < self.mosaic:
            return self._mosaic(sample)
        return self._view(sample, self.size)

    def _mosaic(self, sample: Sample) -> Sample:
        """Join parts of four images, which meet at a random point. Objects are as large as in a view of one image."""
        width, height = self.size
        meeting_point = np.random.uniform(0.25, 0.75, 2) * self.size
        x, y = meeting_point.astype(int).tolist()
        corners = [(0, 0), (x, 0), (0, y), (x, y)]
        sizes = [(x, y), (width - x, y), (x, height - y), (width - x, height - y)]

        sources = [sample]
        for _ in range(3):
            sources.append(sample if self.window else self._random_sample(sample["dataset"]))
        views = [self._view(source, size) for source, size in zip(sources, sizes, strict=True)]
        for view, corner in zip(views, corners, strict=True):
            view["gt_bboxes"] += np.tile(corner, 2)

        top_left, top_right, bottom_left, bottom_right = (view["img"] for view in views)
        image = np.vstack([np.hstack([top_left, top_right]), np.hstack([bottom_left, bottom_right])])
        labels = {key: np.concatenate([view[key] for view in views]) for key in _LABEL_KEYS}
        return sample | labels | dict(img=image, img_shape=(height, width))

    def _random_sample(self, dataset: BaseDataset) -> Sample:
        """Return any of the data set's samples, taken through the steps before this one."""
        sample = dataset.get_data_info(np.random.randint(len(dataset)))
        for step in dataset.pipeline.transforms:
            if step is self:
                break
            sample = step(sample)
        return sample

    def _view(self, sample: Sample, size: Sequence[int]) -> Sample:
        """Return a random crop, resized to ``self.size``. If ``size`` is smaller, return only that much of it."""
        reduction = sample.get("reduction", (1, 1))  # loading may have shrunk the image, but not its boxes
        boxes = sample["gt_bboxes"] / np.tile(reduction, 2)
        is_crowd = sample["gt_ignore_flags"]
        image_size = np.array(sample["img"].shape[1::-1], float)

        corner, extent = self._window_or_whole(image_size, boxes[~is_crowd])
        canvas = self._zoom_out(corner, extent)
        is_on_canvas = _centres_inside(boxes, canvas[None])[0]
        crop = self._crop(canvas, boxes[~is_crowd & is_on_canvas])
        if size != self.size:
            crop = _random_part(crop, np.divide(size, self.size))

        # A crowd's region is ignored wherever it shows, so its centre need not be in view.
        is_visible = (np.minimum(boxes[:, 2:], crop[2:]) > np.maximum(boxes[:, :2], crop[:2])).all(axis=1)
        is_centred = _centres_inside(boxes, crop[None])[0]
        is_kept = np.where(is_crowd, is_visible, is_centred)

        # To mirror an axis, the crop starts at its far edge and ends at its near one.
        is_mirrored = np.random.rand(2) < self.flip_chances
        start = np.where(is_mirrored, crop[2:], crop[:2])
        end = np.where(is_mirrored, crop[:2], crop[2:])
        corners = (boxes[is_kept].reshape(-1, 2, 2) - start) / (end - start) * size
        corners = np.sort(corners, axis=1).clip(0, size)
        return sample | dict(
            img=warp(sample["img"], start.tolist() + end.tolist(), size),
            img_shape=size[::-1],
            gt_bboxes=corners.reshape(-1, 4).astype(np.float32),
            gt_bboxes_labels=sample["gt_bboxes_labels"][is_kept],
            gt_ignore_flags=is_crowd[is_kept],
        )

    def _window_or_whole(self, image_size: np.ndarray, boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the top left corner and the size of a random window, or of the whole image if there is no window."""
        if self.window is None:
            return np.zeros(2), image_size
        window_size = np.minimum(self.window, image_size)
        if len(boxes) and np.random.rand() < WINDOWS_ON_OBJECTS:
            box = boxes[np.random.randint(len(boxes))]
            point_inside = box.reshape(2, 2).mean(axis=0)
        else:
            point_inside = np.random.rand(2) * image_size
        corner = point_inside - np.random.rand(2) * window_size
        return corner.clip(0, image_size - window_size), window_size

    def _zoom_out(self, corner: np.ndarray, size: np.ndarray) -> np.ndarray:
        """Return a canvas around the region with this corner and size. Half the time, it is the region itself."""
        zoom = np.random.uniform(1, self.max_zoom_out) if np.random.rand() < 0.5 else 1
        canvas_size = size * zoom
        canvas_corner = corner + np.random.rand(2) * (size - canvas_size)
        return np.concatenate([canvas_corner, canvas_corner + canvas_size])

    def _crop(self, canvas: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        """Return a part of the canvas that overlaps every box enough and holds the centre of one, or else all of it."""
        canvas_size = canvas[2:] - canvas[:2]
        box_areas = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)
        while True:
            min_iou = self.min_iou_choices[np.random.randint(len(self.min_iou_choices))]
            if min_iou is None:
                return canvas
            if len(boxes) and box_areas.min() < min_iou * canvas_size.prod() * self.min_crop**2:
                continue  # no crop is small enough to overlap the smallest box that much

            sizes = np.random.uniform(self.min_crop, 1, (TRIES, 2)) * canvas_size
            corners = canvas[:2] + np.random.rand(TRIES, 2) * (canvas_size - sizes)
            crops = np.concatenate([corners, corners + sizes], axis=1)
            is_good = sizes.max(axis=1) <= 2 * sizes.min(axis=1)
            if len(boxes):
                starts = np.maximum(crops[:, None, :2], boxes[:, :2])
                ends = np.minimum(crops[:, None, 2:], boxes[:, 2:])
                intersections = (ends - starts).clip(min=0).prod(axis=2)
                unions = sizes.prod(axis=1)[:, None] + box_areas - intersections
                is_good &= (intersections >= min_iou * unions).all(axis=1)
                is_good &= _centres_inside(boxes, crops).any(axis=1)
            if is_good.any():
                return crops[is_good.argmax()]


def _random_part(crop: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Return a part of the crop that has these shares of its width and height."""
    spare = (crop[2:] - crop[:2]) * (1 - shares)
    spare_before = np.random.rand(2) * spare
    return crop + np.concatenate([spare_before, spare_before - spare])


def _centres_inside(boxes: np.ndarray, regions: np.ndarray) -> np.ndarray:
    """Return whether each box's centre is inside each region, as regions x boxes."""
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    is_between_edges = (centres > regions[:, None, :2]) & (centres < regions[:, None, 2:])
    return is_between_edges.all(axis=2)
