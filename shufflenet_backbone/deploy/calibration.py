"""Measuring each channel's range on sample images."""

from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import Tensor

from ..errors import InputError
from .graph import Graph
from .quantising import Statistics
from .reference import node_values

OUTLYING_IMAGES = 0.01  # the share of images whose extremes may saturate
NARROWEST = 0.25  # of the layer's median range: a channel that was quiet on these images may not be on others


@torch.no_grad()
def calibrate(graph_for: Callable[[Tensor], Graph], batches: Iterable[Tensor]) -> Statistics:
    seen = []
    for batch in batches:
        if not isinstance(batch, Tensor) or batch.ndim != 4:
            raise InputError("calibration must yield batches of images, each a tensor of 4 axes")
        graph = graph_for(batch)
        figures = torch.zeros(3, len(batch), graph.channel_count)
        for node, value in node_values(graph, batch):
            figures[:, :, node.output.channels] = torch.stack([f(value, (2, 3)) for f in (torch.amin, torch.amax, torch.mean)])
        seen.append(figures.numpy())
    if not seen:
        raise InputError("calibration yielded no images")
    lows, highs, means = np.concatenate(seen, 1)
    if not np.isfinite(means).all():
        raise InputError("the calibration images give values that are not finite")
    low, high = np.quantile(lows, OUTLYING_IMAGES, 0), np.quantile(highs, 1 - OUTLYING_IMAGES, 0)
    for node in graph.nodes:
        channels = node.output.channels
        spans = np.maximum(high[channels], 0) - np.minimum(low[channels], 0)
        room = np.maximum(NARROWEST * np.median(spans) - spans, 0)
        high[channels] = np.minimum(np.maximum(high[channels], 0) + room, node.activation.high)
    return Statistics(low, high, means.mean(0))
