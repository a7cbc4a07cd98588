"""Measuring each channel's range on sample images."""

from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import Tensor

from ..errors import InputError
from .graph import Graph
from .quantising import Statistics
from .reference import node_values

CALIBRATION_IMAGES = 200  # what the commands use
# With a scale for each channel, saturating costs far more accuracy than a coarser step does.
LEAST_HEADROOM, MOST_HEADROOM = 1.1, 1.5
NARROWEST = 0.25  # of the layer's median range: a channel that was quiet on these images may not be on others


@torch.no_grad()
def calibrate(graph_for: Callable[[Tensor], Graph], batches: Iterable[Tensor]) -> Statistics:
    """Each channel's mean, and its range with some headroom, over ``batches``. ``graph_for`` traces a batch."""
    seen, finer = [], []
    for batch in batches:
        if not isinstance(batch, Tensor) or batch.ndim != 4:
            raise InputError("calibration must yield batches of images, each a tensor of 4 axes")
        graph = graph_for(batch)
        seen.append(_observe(graph, batch))
        # Soft images leave the edge detectors quiet. Every other pixel of them, tiled, has the finer detail.
        sharper = batch[..., ::2, ::2].repeat(1, 1, 2, 2)[..., : batch.shape[2], : batch.shape[3]]
        finer.append(_observe(graph, sharper))
    if not seen:
        raise InputError("calibration yielded no images")
    lows, highs, _ = np.concatenate(seen + finer, 1)
    _, _, means = np.concatenate(seen, 1)
    low, high = np.minimum(lows.min(0), 0), np.maximum(highs.max(0), 0)
    for node in graph.nodes:
        channels = node.output.channels
        for edge in (low, high):
            edge[channels] *= _headroom(len(means) * node.output.size[0] * node.output.size[1])
        spans = high[channels] - low[channels]
        high[channels] += np.maximum(NARROWEST * np.median(spans) - spans, 0)
        low[channels], high[channels] = (
            edge[channels].clip(node.activation.low, node.activation.high) for edge in (low, high)
        )
    if (pixels := graph.input).dtype == torch.uint8:  # their range is known, and they then pass unchanged
        low[pixels.output.channels], high[pixels.output.channels] = np.sort(
            [pixels.shift, pixels.shift + 255 * pixels.scale], 0
        )
    return Statistics(low, high, means.mean(0))


def _headroom(pixels_seen: int) -> float:
    """The fewer values a channel has shown, the further past their extremes it is likely to go."""
    return min(max(1 + 4 / pixels_seen**0.25, LEAST_HEADROOM), MOST_HEADROOM)


def _observe(graph: Graph, batch: Tensor) -> np.ndarray:
    """Minimum, maximum and mean x images x channels. NaN for the numbers of channels that were fused away."""
    figures = np.full((3, len(batch), graph.channel_count), np.nan, np.float32)
    for node, value in node_values(graph, batch):
        found = torch.stack([reduce(value, (2, 3)) for reduce in (torch.amin, torch.amax, torch.mean)])
        if not found.isfinite().all():
            raise InputError("the calibration images give values that are not finite")
        figures[:, :, node.output.channels] = found.numpy(force=True)
    return figures
