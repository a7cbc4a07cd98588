"""Rescaling channels to one range, exactly, for runtimes whose INT8 has a single scale for each tensor.

Without it, the quiet channels of a depthwise layer round to nothing.
"""

from dataclasses import replace

import numpy as np
import torch

from .graph import Activation, Argmax, Combine, Conv, Graph, Input, Node, View
from .quantising import by_weight


def equalised(graph: Graph, ranges: np.ndarray) -> tuple[Graph, np.ndarray]:
    """The same function, with each channel divided by its range wherever convolutions can undo that.

    Channels whose range is NaN stay as they are. Also returns what each channel was divided by.
    """
    family, is_fixed = _families(graph)
    widest = np.full(len(family), np.nan)
    np.fmax.at(widest, family, ranges)
    # Those that cannot be scaled may share a tensor with those that can, so the rest are brought to their range.
    kept = ranges[is_fixed & ~np.isnan(ranges)]
    divisors = np.where(is_fixed | np.isnan(widest[family]), 1, widest[family] / (kept.max() if len(kept) else 1))
    nodes = [_rescaled(node, divisors) for node in graph.nodes]
    return Graph(nodes, graph.outputs, graph.structure), divisors


def _families(graph: Graph) -> tuple[np.ndarray, np.ndarray]:
    """For each channel, a number for those that must share its scale, and whether that scale must stay 1."""
    family = np.arange(graph.channel_count)  # channels that flow into each other unchanged
    fixed: list[View] = [output.view for output in graph.outputs]
    for node in graph.nodes:
        tied = [node.residual] if node.residual else []
        if isinstance(node, Input | Argmax):
            fixed.append(node.source)
        elif isinstance(node, Combine) and node.multiply:
            tied.append(node.source)
            fixed.append(node.other)
        elif not isinstance(node, Conv):
            tied = node.inputs
        for view in tied:
            renamed = np.arange(len(family))
            renamed[family[node.output.channels]] = family[view.channels]
            family = renamed[family]
        if isinstance(node, Input) or not _commutes_with_scaling(node.activation):
            fixed.append(node.output)

    return family, np.isin(family, family[np.concatenate([view.channels for view in fixed])])


def _commutes_with_scaling(activation: Activation) -> bool:
    return activation.function in (None, "leaky_relu") and activation.low in (0, -np.inf) and activation.high == np.inf


def _rescaled(node: Node, ranges: np.ndarray) -> Node:
    if not isinstance(node, Conv):
        return node
    own = ranges[node.output.channels]
    weight = node.weight * by_weight(node, ranges[node.source.channels]) / own[:, None, None, None]
    return replace(node, filters=torch.from_numpy(weight), offsets=torch.from_numpy(node.bias / own))
