"""Calibration measures each channel's range on sample images."""

from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import Tensor

from ..errors import InputError
from .graph import Graph, Node
from .quantising import Statistics
from .reference import node_values

CALIBRATION_IMAGES = 200  # the number that the commands use
# Ranges are widened by a factor between these. With a scale for each channel, saturating costs far more accuracy than
# a coarser step does.
MIN_HEADROOM = 1.1
MAX_HEADROOM = 1.5
# No range is narrower than this share of its layer's median. A channel that was quiet here may not be elsewhere.
MIN_SHARE_OF_MEDIAN = 0.25


@torch.no_grad()
def calibrate(graph_for: Callable[[Tensor], Graph], batches: Iterable[Tensor]) -> Statistics:
    """Return each channel's mean, and its range with some headroom.

    Args:
        graph_for: A function that traces the network for a batch's shape and type.
        batches: Batches of typical images, which may differ in size.
    """
    plain_figures = []
    sharpened_figures = []
    traced_for = None
    for batch in batches:
        if not isinstance(batch, Tensor) or batch.ndim != 4:
            raise InputError("calibration must yield batches of images, each a tensor of 4 axes")
        kind_of_input = (batch.shape[1:], batch.dtype)
        if kind_of_input != traced_for:  # tracing costs as much as observing
            graph = graph_for(batch)
            traced_for = kind_of_input
        plain_figures.append(_observe(graph, batch))
        sharpened_figures.append(_observe(graph, _sharpened(batch)))
    if not plain_figures:
        raise InputError("calibration yielded no images")

    lows, highs, _ = np.concatenate(plain_figures + sharpened_figures, 1)
    _, _, means = np.concatenate(plain_figures, 1)
    low = np.minimum(lows.min(0), 0)
    high = np.maximum(highs.max(0), 0)
    for node in graph.nodes:
        channels = node.output.channels
        low[channels], high[channels] = _widened(node, low[channels], high[channels], image_count=len(means))

    image = graph.input
    if image.dtype == torch.uint8:  # the range of bytes is known, and with it they pass through unchanged
        channels = image.output.channels
        low[channels], high[channels] = np.sort([image.shift, image.shift + 255 * image.scale], 0)
    return Statistics(low, high, means.mean(0))


def _sharpened(batch: Tensor) -> Tensor:
    """Return the images with every other pixel dropped, tiled to their old size.

    Soft images leave the edge detectors quiet, and these have finer detail.
    """
    height, width = batch.shape[2:]
    halved = batch[..., ::2, ::2]
    return halved.repeat(1, 1, 2, 2)[..., :height, :width]


def _observe(graph: Graph, batch: Tensor) -> np.ndarray:
    """Return the minima, the maxima and the means, each as images x channels. Channels that were fused away get NaN."""
    figures = np.full((3, len(batch), graph.channel_count), np.nan, np.float32)
    for node, value in node_values(graph, batch):
        node_figures = torch.stack([value.amin((2, 3)), value.amax((2, 3)), value.mean((2, 3))])
        if not node_figures.isfinite().all():
            raise InputError("the calibration images give values that are not finite")
        figures[:, :, node.output.channels] = node_figures.numpy(force=True)
    return figures


def _widened(node: Node, low: np.ndarray, high: np.ndarray, image_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the ranges that a node's channels were seen to have, widened as far as its activation allows."""
    headroom = _headroom(image_count * node.output.pixels)
    low = low * headroom
    high = high * headroom
    spans = high - low
    high += np.maximum(MIN_SHARE_OF_MEDIAN * np.median(spans) - spans, 0)
    activation = node.activation
    return low.clip(activation.low, activation.high), high.clip(activation.low, activation.high)


def _headroom(values_seen: int) -> float:
    """Return the factor to widen a range by. The fewer values it has shown, the further a channel may pass them."""
    return min(max(1 + 4 / values_seen**0.25, MIN_HEADROOM), MAX_HEADROOM)
