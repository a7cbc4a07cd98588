"""Transforms that all tasks use. As everywhere in OpenMMLab, ``img`` is BGR."""

from collections.abc import Iterable, Sequence
from typing import Any

import cv2
import numpy as np
import torch
from mmengine.registry import TRANSFORMS
from mmengine.structures import BaseDataElement

from shufflenet_runtime.geometry import Size
from shufflenet_runtime.images import resizing
from shufflenet_runtime.images.reading import decode
from shufflenet_runtime.images.resizing import Resizing
from shufflenet_runtime.tiles.tiling import Tiling

from ..weights.imagenet import MEAN

Sample = dict[str, Any]
PADDING = MEAN[::-1]
_LONGEST_WARPED = 32_000  # OpenCV keeps coordinates in 16 bits


def sample_of(bgr: np.ndarray) -> Sample:
    """The sample that loading this image would give a pipeline."""
    return dict(img=bgr, img_shape=bgr.shape[:2], ori_shape=bgr.shape[:2])


@TRANSFORMS.register_module()
class LoadUprightImage:
    """``LoadImageFromFile``, but through the same reader as the data checks and ``predict``.

    Args:
        levels: The values of black and white, in images of more than 8 bits. By default, each image's own.
        halves_to: Halve a large image while it stays this size. The next step must heed the sample's ``reduction``.
        kept_bytes: Keep so much of decoded images for later epochs. The next step must not write on them.
    """

    def __init__(
        self,
        to_float32: bool = False,
        levels: Sequence[float] | None = None,
        halves_to: Sequence[int] | None = None,
        kept_bytes: int = 0,
    ) -> None:
        self.to_float32, self.levels, self.halves_to = to_float32, levels, Size(*halves_to) if halves_to else None
        self._room, self._kept = kept_bytes, dict[str, Sample]()

    def __call__(self, sample: Sample) -> Sample:
        if (path := sample["img_path"]) in self._kept:
            return sample | self._kept[path]
        stored = decode(path, bgr=True, halves_to=self.halves_to)
        image = resizing.halved(stored.pixels(self.levels), self.halves_to or stored.size)
        loaded = sample_of(image.astype(np.float32) if self.to_float32 else image)
        loaded.update(ori_shape=stored.size[::-1], reduction=np.divide(stored.size, Size.of_shape(image.shape)))
        if loaded["img"].nbytes <= self._room:
            self._room, self._kept[path] = self._room - loaded["img"].nbytes, loaded
        return sample | loaded


@TRANSFORMS.register_module()
class Tiles:
    """Leaves the image whole, for our model to take a window at a time. A resizing after it is for each window."""

    def __init__(self, window: Sequence[int], with_whole: bool = False) -> None:
        self.tiling = Tiling(Size(*window), with_whole)

    def __call__(self, sample: Sample) -> Sample:
        return sample | dict(tiled=(self.tiling, Resizing()))


class ResizingStep:
    """One of the runtime's resizings as a step, so that scoring and exports fit an image alike. It moves no label."""

    def __init__(self, resizing: Resizing) -> None:
        self.resizing = resizing

    def __call__(self, sample: Sample) -> Sample:
        if "tiled" in sample:
            return sample | dict(tiled=(sample["tiled"][0], self.resizing))
        before = Size.of_shape(sample["img"].shape)
        # Loading may have halved one side more than the other, so the padding goes by the image's own shape.
        part = self.resizing.part_filled(Size.of_shape(sample.get("ori_shape", sample["img"].shape)))
        if isinstance(self.resizing, resizing.SmoothStretch):
            image = self.resizing.into(sample["img"], part or self.resizing.size)
        else:
            image = self.resizing(sample["img"])
        after = part or Size.of_shape(image.shape)
        factors = np.divide(after, before) / sample.get("reduction", 1)
        return sample | dict(img=image, img_shape=after[::-1], scale_factor=tuple(factors.tolist()))


@TRANSFORMS.register_module()
class Stretch(ResizingStep):
    """The whole image at ``size`` (width, height), sampled bilinearly."""

    def __init__(self, size: Sequence[int]) -> None:
        super().__init__(resizing.Stretch(Size(*size)))


@TRANSFORMS.register_module()
class SmoothStretch(ResizingStep):
    """``Stretch``, after halving a large image, so that fine patterns do not alias. It pads past ``aspect_limits``."""

    def __init__(self, size: Sequence[int], aspect_limits: Sequence[float] = ()) -> None:
        super().__init__(resizing.SmoothStretch(Size(*size), tuple(aspect_limits)))


@TRANSFORMS.register_module()
class Squash(ResizingStep):
    """The whole image at ``size``, averaged so that every pixel counts."""

    def __init__(self, size: Sequence[int]) -> None:
        super().__init__(resizing.Squash(Size(*size)))


@TRANSFORMS.register_module()
class CentreCrop(ResizingStep):
    """The middle ``share`` of the image, at ``size``."""

    def __init__(self, size: Sequence[int], share: float = resizing.CentreCrop.share) -> None:
        super().__init__(resizing.CentreCrop(Size(*size), share))


@TRANSFORMS.register_module()
class LimitSize(ResizingStep):
    """Shrink an image whose long side is over ``max_side``."""

    def __init__(self, max_side: int) -> None:
        super().__init__(resizing.LimitSize(max_side))


@TRANSFORMS.register_module()
class JitterColours:
    """SSD's photometric distortion on 8-bit tables. Each of the four changes applies half the time.

    Args:
        brightness: The largest shift, in grey levels.
        contrast: The range of the factor, which comes before or after saturation and hue.
        saturation: The range of the factor.
        hue: The largest turn, in degrees.
        swap_channels: Also permute the colours half the time, as MMDet does. Our commands make None true on COCO.
    """

    def __init__(
        self,
        brightness: float = 32,
        contrast: Sequence[float] = (0.5, 1.5),
        saturation: Sequence[float] = (0.5, 1.5),
        hue: float = 18,
        swap_channels: bool | None = False,
    ) -> None:
        self.ranges = np.array([(-brightness, brightness), contrast, saturation, (-hue, hue)]).T
        self.swap_channels = swap_channels

    def __call__(self, sample: Sample) -> Sample:
        *applied, contrast_first, swap = np.random.rand(6) < 0.5
        shift, contrast, saturation, turn = np.where(applied, np.random.uniform(*self.ranges), (0, 1, 1, 0))
        image, levels = sample["img"], np.arange(256.0)
        in_hsv = saturation != 1 or turn != 0
        contrast_last = in_hsv and not contrast_first
        if shift != 0 or (contrast != 1 and not contrast_last):
            image = cv2.LUT(image, _byte_table((levels + shift) * (1 if contrast_last else contrast)))
        if in_hsv:  # OpenCV stores half the angle
            table = np.stack([np.rint(levels + turn / 2) % 180, levels * saturation, levels], -1)[None]
            image = cv2.cvtColor(cv2.LUT(cv2.cvtColor(image, cv2.COLOR_BGR2HSV), _byte_table(table)), cv2.COLOR_HSV2BGR)
        if contrast_last and contrast != 1:
            image = cv2.convertScaleAbs(image, alpha=contrast)
        if swap and self.swap_channels:
            image = cv2.transform(image, np.eye(3)[np.random.permutation(3)])
        sample["img"] = image
        return sample


@TRANSFORMS.register_module()
class PackLabel:
    """Pack a sample as a channels-first image, and a data sample that holds its ``meta_keys``."""

    def __init__(self, meta_keys: Sequence[str] = ("img_path", "label")) -> None:
        self.meta_keys = meta_keys

    def __call__(self, sample: Sample) -> Sample:
        labels = BaseDataElement(metainfo={key: sample[key] for key in self.meta_keys if key in sample})
        return dict(inputs=torch.tensor(sample["img"]).permute(2, 0, 1), data_samples=labels)


def _byte_table(levels: np.ndarray) -> np.ndarray:
    return np.rint(levels).clip(0, 255).astype(np.uint8)


def warp(
    image: np.ndarray,
    window: Iterable[float],
    size: Sequence[int],
    fill: float | Sequence[float] = PADDING,
    nearest: bool = False,
) -> np.ndarray:
    """Stretch ``window`` (x1, y1, x2, y2) to ``size`` (width, height): pad, crop, resize and flip in one pass.

    The window may reach past the image, and x2 < x1 mirrors.
    """
    x1, y1, x2, y2 = window
    if max(image.shape) > _LONGEST_WARPED:
        step = -(-max(image.shape) // _LONGEST_WARPED)
        return warp(image[::step, ::step], np.divide([x1, y1, x2, y2], step), size, fill, nearest)
    step_x, step_y = (x2 - x1) / size[0], (y2 - y1) / size[1]
    # Windows are measured at pixel corners, and OpenCV's coordinates at their centres.
    to_source = np.array([[step_x, 0, x1 + (step_x - 1) / 2], [0, step_y, y1 + (step_y - 1) / 2]])
    flags = cv2.WARP_INVERSE_MAP | (cv2.INTER_NEAREST if nearest else cv2.INTER_LINEAR)
    return cv2.warpAffine(image, to_source, tuple(size), flags=flags, borderValue=fill)
