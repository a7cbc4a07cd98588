"""Anchors of listed sizes, and the fitting of those sizes to the training boxes."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from mmdet.models.task_modules import AnchorGenerator
from mmengine.registry import TASK_UTILS

STRIDES = np.array([8, 16, 32, 64])
CELLS_PER_SIDE = 4  # an anchor suits the level where it is about this many cells across
COCO_SIZE = (320, 320)  # the input size for which the COCO configs give their strides

_FEWEST_POINTS = 2000  # fewer boxes than this are repeated before they are clustered
_MOST_POINTS = 50_000
_SHORTEST_SIDE = 4  # pixels
_K_MEANS_ROUNDS = 30
_EXACT_LEVELS = 3  # SSD's finest levels keep the backbone's own strides


@TASK_UTILS.register_module()
class ListedAnchors(AnchorGenerator):
    """A generator of anchors whose sizes are listed outright, and not made from scales and ratios.

    Args:
        strides: The stride of each level.
        sizes: For each level, the width and height of each of its anchors, in pixels.
        centred: Whether the anchors lie around each cell's centre. If not, they lie around its top left corner.
    """

    def __init__(
        self, strides: Sequence[int], sizes: Sequence[Sequence[Sequence[float]]], centred: bool = True
    ) -> None:
        self.sizes = sizes
        self.offset_in_cell = 0.5 if centred else 0.0
        super().__init__(strides=strides, ratios=[1.0], scales=[1.0])

    def gen_base_anchors(self) -> list[torch.Tensor]:
        """Return, for each level, the corners of the anchors of its first cell."""
        anchors = []
        for sizes, (stride, _) in zip(self.sizes, self.strides, strict=True):
            half_sizes = torch.tensor(sizes, dtype=torch.float32) / 2
            around_origin = torch.cat([-half_sizes, half_sizes], dim=1)
            anchors.append(around_origin + stride * self.offset_in_cell)
        return anchors


def ssd_strides(size: Sequence[int], levels: int) -> list[int | tuple[int, int]]:
    """Return SSD's strides, which start at 16 and about double with each level.

    A coarse level has few cells, so its stride is adjusted to spread them evenly over the input. At 320 pixels, the
    fourth level has three cells, and a stride of 107 in place of 128.

    Args:
        size: The input's width and height.
        levels: The number of levels.
    """
    width, height = size
    strides: list[int | tuple[int, int]] = []
    for level in range(levels):
        stride = 16 * 2**level
        if level < _EXACT_LEVELS:
            strides.append(stride)
        else:
            across = _even_stride(width, stride)
            down = _even_stride(height, stride)
            strides.append(across if across == down else (across, down))
    return strides


def _even_stride(side: int, stride: int) -> int:
    cell_count = math.ceil(side / stride)
    return math.ceil(side / cell_count)


def fit_anchors(sizes: np.ndarray, count: int) -> dict[str, object]:
    """Return the config of a ``ListedAnchors`` that suits some boxes, with only the levels that they need.

    This is k-means on the logarithms of the sizes, where distance means much the same as lost overlap.

    Args:
        sizes: The width and height of each box, in pixels of the model's input.
        count: The most anchors to make, over all the levels.
    """
    log_sizes = _k_means(_points_to_cluster(sizes), count)
    anchors = np.exp(log_sizes).round(1)

    ideal_log_sides = np.log(STRIDES * CELLS_PER_SIDE)
    log_sides = log_sizes.mean(axis=1, keepdims=True)
    level_of_anchor = np.abs(log_sides - ideal_log_sides).argmin(axis=1)
    levels = np.unique(level_of_anchor)
    sizes_by_level = [anchors[level_of_anchor == level].tolist() for level in levels]
    return dict(type="ListedAnchors", strides=STRIDES[levels].tolist(), sizes=sizes_by_level)


def _points_to_cluster(sizes: np.ndarray) -> np.ndarray:
    """Return the logarithms of a sample of the sizes, with some noise."""
    random = np.random.default_rng(0)
    sample = random.permutation(sizes)[:_MOST_POINTS]
    points = np.log(sample.clip(min=_SHORTEST_SIDE))
    copies = _FEWEST_POINTS // len(points) + 1
    points = np.tile(points, (copies, 1))
    # Augmentation zooms and stretches boxes. The noise also keeps the centres apart when all boxes are alike.
    zooms = random.normal(0, 0.15, (len(points), 1))
    stretches = random.normal(0, 0.05, points.shape)
    points += zooms + stretches
    return points


def _k_means(points: np.ndarray, count: int) -> np.ndarray:
    """Return the centres of up to ``count`` clusters. One that loses all its points is dropped."""
    # Starting evenly over the range of sizes, not over the boxes, gives rare sizes anchors too.
    smallest, largest = np.quantile(points, [0.005, 0.995], axis=0)
    centres = np.linspace(smallest, largest, count)
    for _ in range(_K_MEANS_ROUNDS):
        squared_distances = ((points[:, None] - centres) ** 2).sum(axis=2)
        nearest = squared_distances.argmin(axis=1)
        centres = np.array([points[nearest == cluster].mean(axis=0) for cluster in np.unique(nearest)])
    return centres
