"""Transforms that all tasks use. As everywhere in OpenMMLab, ``img`` is BGR."""

import math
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
PADDING = MEAN[::-1]  # ImageNet's mean colour, in BGR
_LONGEST_WARPED = 32_000  # OpenCV keeps coordinates in 16 bits
_BYTE_VALUES = np.arange(256.0)


def sample_of(bgr: np.ndarray) -> Sample:
    """Return the sample that loading an image would give a pipeline.

    Args:
        bgr: The image's pixels, as height x width x BGR.
    """
    return dict(img=bgr, img_shape=bgr.shape[:2], ori_shape=bgr.shape[:2])


@TRANSFORMS.register_module()
class LoadUprightImage:
    """Does what MMCV's ``LoadImageFromFile`` does, but through the same reader as the data checks and ``predict``.

    Args:
        to_float32: Whether to give the pixels as floats, and not as bytes.
        levels: The values of black and white, in images of more than 8 bits. By default, each image has its own.
        halves_to: A width and height. A large image is halved for as long as it stays at least this size. The sample's
            ``reduction`` then says by how much each axis shrank, and the next step must heed it.
        kept_bytes: How many bytes of decoded images to keep for later epochs. The next step must not write on them.
    """

    def __init__(
        self,
        to_float32: bool = False,
        levels: Sequence[float] | None = None,
        halves_to: Sequence[int] | None = None,
        kept_bytes: int = 0,
    ) -> None:
        self.to_float32 = to_float32
        self.levels = levels
        self.halves_to = Size(*halves_to) if halves_to else None
        self._cache: dict[str, Sample] = {}
        self._free_bytes = kept_bytes

    def __call__(self, sample: Sample) -> Sample:
        path = sample["img_path"]
        if path in self._cache:
            return sample | self._cache[path]
        loaded = self._load(path)
        if loaded["img"].nbytes <= self._free_bytes:
            self._cache[path] = loaded
            self._free_bytes -= loaded["img"].nbytes
        return sample | loaded

    def _load(self, path: str) -> Sample:
        decoded = decode(path, bgr=True, halves_to=self.halves_to)
        image = resizing.halved(decoded.pixels(self.levels), self.halves_to or decoded.size)
        if self.to_float32:
            image = image.astype(np.float32)
        reduction = np.divide(decoded.size, Size.of_shape(image.shape))
        return sample_of(image) | dict(ori_shape=decoded.size[::-1], reduction=reduction)


@TRANSFORMS.register_module()
class Tiles:
    """Marks an image for our model to take a window at a time. A resizing after this step applies to each window.

    Args:
        window: The width and height of a window.
        with_whole: Whether a detector also looks through windows that span the image, to find large objects.
    """

    def __init__(self, window: Sequence[int], with_whole: bool = False) -> None:
        self.tiling = Tiling(Size(*window), with_whole)

    def __call__(self, sample: Sample) -> Sample:
        return sample | dict(tiled=(self.tiling, Resizing()))


class ResizingStep:
    """Makes a pipeline's step of one of the runtime's resizings, so that scoring and exports fit an image alike.

    It does not move the labels.

    Args:
        resizing: The runtime's resizing.
    """

    def __init__(self, resizing: Resizing) -> None:
        self.resizing = resizing

    def __call__(self, sample: Sample) -> Sample:
        if "tiled" in sample:
            tiling, _ = sample["tiled"]
            return sample | dict(tiled=(tiling, self.resizing))

        loaded_size = Size.of_shape(sample["img"].shape)
        # Loading may have halved one side more than the other, so the padding goes by the original shape.
        original_size = Size.of_shape(sample.get("ori_shape", sample["img"].shape))
        unpadded_size = self.resizing.part_filled(original_size)  # None if there is no padding
        if isinstance(self.resizing, resizing.SmoothStretch):
            image = self.resizing.into(sample["img"], unpadded_size or self.resizing.size)
        else:
            image = self.resizing(sample["img"])
        new_size = unpadded_size or Size.of_shape(image.shape)
        scale_factor = np.divide(new_size, loaded_size) / sample.get("reduction", 1)
        return sample | dict(img=image, img_shape=new_size[::-1], scale_factor=tuple(scale_factor.tolist()))


@TRANSFORMS.register_module()
class Stretch(ResizingStep):
    """Resizes the whole image by bilinear sampling.

    Args:
        size: The output's width and height.
    """

    def __init__(self, size: Sequence[int]) -> None:
        super().__init__(resizing.Stretch(Size(*size)))


@TRANSFORMS.register_module()
class SmoothStretch(ResizingStep):
    """Resizes as ``Stretch`` does, but halves a large image first, so that fine patterns do not alias.

    Args:
        size: The output's width and height.
        aspect_limits: The least and the most that an image's aspect may be, as a multiple of the output's. An image
            beyond them is stretched only that far, and then padded. By default there are no limits.
    """

    def __init__(self, size: Sequence[int], aspect_limits: Sequence[float] = ()) -> None:
        super().__init__(resizing.SmoothStretch(Size(*size), tuple(aspect_limits)))


@TRANSFORMS.register_module()
class Squash(ResizingStep):
    """Resizes the whole image by averaging, so that every pixel counts.

    Args:
        size: The output's width and height.
    """

    def __init__(self, size: Sequence[int]) -> None:
        super().__init__(resizing.Squash(Size(*size)))


@TRANSFORMS.register_module()
class CentreCrop(ResizingStep):
    """Takes the middle of the image, and resizes that.

    Args:
        size: The output's width and height.
        share: The crop's sides, as a share of the largest that would fit in the image. An image that already has
            the output's size is left as it is.
    """

    def __init__(self, size: Sequence[int], share: float = resizing.CentreCrop.share) -> None:
        super().__init__(resizing.CentreCrop(Size(*size), share))


@TRANSFORMS.register_module()
class LimitSize(ResizingStep):
    """Shrinks a large image, and keeps its shape.

    Args:
        max_side: The most pixels that the longer side may have.
    """

    def __init__(self, max_side: int) -> None:
        super().__init__(resizing.LimitSize(max_side))


@TRANSFORMS.register_module()
class JitterColours:
    """SSD's photometric distortion, done with 8-bit tables. Each of the four changes applies half the time.

    Args:
        brightness: The largest shift of brightness, in grey levels.
        contrast: The range of the factor on contrast. It is as likely to come before saturation and hue as after.
        saturation: The range of the factor on saturation.
        hue: The largest turn of hue, in degrees.
        swap_channels: Whether to permute the channels too, half the time, as MMDet does. Given None, our commands do
            so only on COCO.
    """

    def __init__(
        self,
        brightness: float = 32,
        contrast: Sequence[float] = (0.5, 1.5),
        saturation: Sequence[float] = (0.5, 1.5),
        hue: float = 18,
        swap_channels: bool | None = False,
    ) -> None:
        ranges = np.array([(-brightness, brightness), contrast, saturation, (-hue, hue)])
        self.lowest, self.highest = ranges.T
        self.swap_channels = swap_channels

    def __call__(self, sample: Sample) -> Sample:
        *is_applied, contrast_comes_first, should_swap = np.random.rand(6) < 0.5
        drawn = np.random.uniform(self.lowest, self.highest)
        unchanged = (0, 1, 1, 0)
        brightness, contrast, saturation, hue = np.where(is_applied, drawn, unchanged)

        # With no change in HSV between them, brightness and contrast can share one table.
        changes_hsv = saturation != 1 or hue != 0
        contrast_comes_last = changes_hsv and not contrast_comes_first
        early_contrast = 1 if contrast_comes_last else contrast
        image = sample["img"]
        if brightness != 0 or early_contrast != 1:
            image = cv2.LUT(image, _byte_table((_BYTE_VALUES + brightness) * early_contrast))
        if changes_hsv:
            image = _with_saturation_and_hue(image, saturation, hue)
        if contrast_comes_last and contrast != 1:
            image = cv2.convertScaleAbs(image, alpha=contrast)
        if should_swap and self.swap_channels:
            permutation_matrix = np.eye(3)[np.random.permutation(3)]
            image = cv2.transform(image, permutation_matrix)
        sample["img"] = image
        return sample


def _with_saturation_and_hue(bgr: np.ndarray, saturation_factor: float, hue_degrees: float) -> np.ndarray:
    hues = np.rint(_BYTE_VALUES + hue_degrees / 2) % 180  # OpenCV stores half the angle
    saturations = _BYTE_VALUES * saturation_factor
    table = np.stack([hues, saturations, _BYTE_VALUES], axis=-1)[None]
    hsv = cv2.cvtColor(bgr, cv2.COLOR_BGR2HSV)
    hsv = cv2.LUT(hsv, _byte_table(table))
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2BGR)


def _byte_table(values: np.ndarray) -> np.ndarray:
    return np.rint(values).clip(0, 255).astype(np.uint8)


@TRANSFORMS.register_module()
class PackLabel:
    """Packs a sample for the model, as a channels-first image and a data sample.

    Args:
        meta_keys: The entries of the sample that the data sample holds. Any that the sample lacks is left out.
    """

    def __init__(self, meta_keys: Sequence[str] = ("img_path", "label")) -> None:
        self.meta_keys = meta_keys

    def __call__(self, sample: Sample) -> Sample:
        metainfo = {key: sample[key] for key in self.meta_keys if key in sample}
        image = torch.tensor(sample["img"]).permute(2, 0, 1)
        return dict(inputs=image, data_samples=BaseDataElement(metainfo=metainfo))


def warp(
    image: np.ndarray,
    window: Iterable[float],
    size: Sequence[int],
    fill: float | Sequence[float] = PADDING,
    nearest: bool = False,
) -> np.ndarray:
    """Stretch a window of an image to a size. That pads, crops, resizes and mirrors in one pass.

    Args:
        image: An image or a mask.
        window: The window's x1, y1, x2, y2. It may reach past the image. If x2 < x1 or y2 < y1, that axis is mirrored.
        size: The output's width and height.
        fill: The value or the colour beyond the image's edges.
        nearest: Whether to take the nearest pixel, as a mask needs. If not, the sampling is bilinear.
    """
    x1, y1, x2, y2 = window
    longest_side = max(image.shape)
    if longest_side > _LONGEST_WARPED:
        thinning = math.ceil(longest_side / _LONGEST_WARPED)
        thinned_window = np.divide([x1, y1, x2, y2], thinning)
        return warp(image[::thinning, ::thinning], thinned_window, size, fill, nearest)

    width, height = size
    step_x = (x2 - x1) / width
    step_y = (y2 - y1) / height
    # Windows are measured at pixel corners, and OpenCV's coordinates at their centres.
    first_x = x1 + (step_x - 1) / 2
    first_y = y1 + (step_y - 1) / 2
    output_to_source = np.array([[step_x, 0, first_x], [0, step_y, first_y]])
    interpolation = cv2.INTER_NEAREST if nearest else cv2.INTER_LINEAR
    flags = cv2.WARP_INVERSE_MAP | interpolation
    return cv2.warpAffine(image, output_to_source, (width, height), flags=flags, borderValue=fill)
