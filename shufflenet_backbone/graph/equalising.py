"""Equalising rescales channels to one range without changing the network's results.

It is for runtimes whose INT8 has a single scale for each tensor. There, the quiet channels of a depthwise layer would
otherwise round to nothing.
"""

from dataclasses import replace

import numpy as np
import torch

from .graph import Activation, Argmax, Combine, Conv, Graph, Input, Node, View
from .quantising import by_weight


def equalised(graph: Graph, ranges: np.ndarray) -> tuple[Graph, np.ndarray]:
    """Return a graph of the same function whose channels have like ranges, and what each channel was divided by.

    A channel is rescaled only if the convolutions that read it can undo that, and if its range is not NaN.
    """
    family = _families(graph)
    is_fixed = np.isin(family, family[_fixed_channels(graph)])
    widest_by_family = np.full(len(family), np.nan)
    np.fmax.at(widest_by_family, family, ranges)
    widest = widest_by_family[family]

    # Fixed channels may share a tensor with the others, so the others are brought to the widest fixed range.
    fixed_ranges = ranges[is_fixed & ~np.isnan(ranges)]
    target_range = fixed_ranges.max() if len(fixed_ranges) else 1
    divisors = np.where(is_fixed | np.isnan(widest), 1, widest / target_range)
    nodes = [_rescaled(node, divisors) for node in graph.nodes]
    return Graph(nodes, graph.outputs, graph.structure), divisors


def _families(graph: Graph) -> np.ndarray:
    """Return a number for each channel. Channels with the same number flow into each other, and so share a scale."""
    family = np.arange(graph.channel_count)
    for node in graph.nodes:
        for view in _views_passed_through(node):
            merged_into = np.arange(len(family))
            merged_into[family[node.output.channels]] = family[view.channels]
            family = merged_into[family]
    return family


def _views_passed_through(node: Node) -> list[View]:
    """Return the inputs whose scale carries over to the node's output, since no weights lie between."""
    residuals = [node.residual] if node.residual else []
    if isinstance(node, Input | Argmax | Conv):
        return residuals
    if isinstance(node, Combine) and node.multiply:
        return [*residuals, node.source]
    return node.inputs


def _fixed_channels(graph: Graph) -> np.ndarray:
    """Return the channels whose scale must stay 1."""
    views = [output.view for output in graph.outputs]
    for node in graph.nodes:
        if isinstance(node, Input | Argmax):
            views.append(node.source)
        elif isinstance(node, Combine) and node.multiply:
            views.append(node.other)
        if isinstance(node, Input) or not _commutes_with_scaling(node.activation):
            views.append(node.output)
    return np.concatenate([view.channels for view in views])


def _commutes_with_scaling(activation: Activation) -> bool:
    return activation.function in (None, "leaky_relu") and activation.low in (0, -np.inf) and activation.high == np.inf


def _rescaled(node: Node, divisors: np.ndarray) -> Node:
    """Return a convolution that undoes its source's divisors and applies its own. Other nodes need no change."""
    if not isinstance(node, Conv):
        return node
    output_divisors = divisors[node.output.channels]
    weight = node.weight * by_weight(node, divisors[node.source.channels]) / output_divisors[:, None, None, None]
    bias = node.bias / output_divisors
    return replace(node, filters=torch.from_numpy(weight), biases=torch.from_numpy(bias))
