"""Anchors fitted to the training boxes."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from mmdet.models.task_modules import AnchorGenerator
from mmengine.registry import TASK_UTILS

STRIDES = np.array([8, 16, 32, 64])
CELLS_PER_SIDE = 4  # an anchor suits the level where it is about this many cells across
MOST_BOXES = 50_000
COCO_SIZE = (320, 320)  # for which the COCO configs give their strides


@TASK_UTILS.register_module()
class ListedAnchors(AnchorGenerator):
    """Anchors of the given widths and heights, a list for each stride, around each cell's centre or top left corner."""

    def __init__(
        self, strides: Sequence[int], sizes: Sequence[Sequence[Sequence[float]]], centred: bool = True
    ) -> None:
        self.sizes, self.shift = sizes, 0.5 * centred
        super().__init__(strides=strides, ratios=[1.0], scales=[1.0])

    def gen_base_anchors(self) -> list[torch.Tensor]:
        halves = [torch.tensor(sizes, dtype=torch.float32) / 2 for sizes in self.sizes]
        return [torch.cat([-half, half], 1) + s * self.shift for half, (s, _) in zip(halves, self.strides, strict=True)]


def ssd_strides(size: Sequence[int], levels: int) -> list[int | tuple[int, int]]:
    """SSD's strides from 16, for an input's width and height. The few cells of a coarse level are spread over it."""
    strides: list[int | tuple[int, int]] = [16 << level for level in range(min(levels, 3))]
    for level in range(3, levels):
        across, down = (math.ceil(side / math.ceil(side / (16 << level))) for side in size)
        strides.append(across if across == down else (across, down))
    return strides


def fit_anchors(sizes: np.ndarray, count: int) -> dict[str, object]:
    """A ``ListedAnchors`` config for boxes of these widths and heights, with only the levels that they need.

    This is k-means on the logarithms, where distance means much the same as lost overlap.
    """
    random = np.random.default_rng(0)
    points = np.log(random.permutation(sizes)[:MOST_BOXES].clip(4))
    # Augmentation stretches boxes, and the spread keeps centres apart when all boxes are alike.
    points = np.tile(points, (2000 // len(points) + 1, 1))
    points += random.normal(0, 0.15, (len(points), 1)) + random.normal(0, 0.05, points.shape)
    # Starting evenly over the range of sizes, not over the boxes, gives rare sizes anchors too.
    smallest, largest = np.quantile(points, [0.005, 0.995], axis=0)
    centres = np.linspace(smallest, largest, count)
    for _ in range(30):
        nearest = ((points[:, None] - centres) ** 2).sum(2).argmin(1)
        centres = np.array([points[nearest == cluster].mean(0) for cluster in np.unique(nearest)])
    anchors = np.exp(centres).round(1)
    levels = np.abs(centres.mean(1)[:, None] - np.log(STRIDES * CELLS_PER_SIDE)).argmin(1)
    used = np.unique(levels)
    return dict(
        type="ListedAnchors", strides=STRIDES[used].tolist(), sizes=[anchors[levels == i].tolist() for i in used]
    )
