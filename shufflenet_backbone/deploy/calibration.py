"""Measuring each channel's range on sample images."""

from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import Tensor

from ..errors import InputError
from .graph import Graph
from .quantising import Statistics
from .reference import node_values

# With a scale for each channel, saturating costs far more accuracy than a coarser step does.
HEADROOM = 1.5
NARROWEST = 0.25  # of the layer's median range: a channel that was quiet on these images may not be on others


@torch.no_grad()
def calibrate(graph_for: Callable[[Tensor], Graph], batches: Iterable[Tensor]) -> Statistics:
    seen = []
    for batch in batches:
        if not isinstance(batch, Tensor) or batch.ndim != 4:
            raise InputError("calibration must yield batches of images, each a tensor of 4 axes")
        graph = graph_for(batch)
        figures = torch.full((3, len(batch), graph.channel_count), torch.nan)  # for channels fused away
        for node, value in node_values(graph, batch):
            if not value.sum().isfinite():
                raise InputError("the calibration images give values that are not finite")
            figures[:, :, node.output.channels] = torch.stack(
                [f(value, (2, 3)) for f in (torch.amin, torch.amax, torch.mean)]
            )
        seen.append(figures.numpy())
    if not seen:
        raise InputError("calibration yielded no images")
    lows, highs, means = np.concatenate(seen, 1)
    low, high = HEADROOM * np.minimum(lows.min(0), 0), HEADROOM * np.maximum(highs.max(0), 0)
    for node in graph.nodes:
        channels = node.output.channels
        spans = high[channels] - low[channels]
        high[channels] += np.maximum(NARROWEST * np.median(spans) - spans, 0)
        low[channels], high[channels] = (edge[channels].clip(node.activation.low, node.activation.high) for edge in (low, high))
    if (pixels := graph.input).dtype == torch.uint8:  # their range is known, and they then pass unchanged
        low[pixels.output.channels], high[pixels.output.channels] = np.sort([pixels.shift, pixels.shift + 255 * pixels.scale], 0)
    return Statistics(low, high, means.mean(0))
