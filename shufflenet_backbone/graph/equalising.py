"""Rescaling channels to one range, exactly, for runtimes whose INT8 has a single scale for each tensor.

Without it, the quiet channels of a depthwise layer round to nothing.
"""

from dataclasses import replace

import numpy as np
import torch

from .graph import Activation, Argmax, Combine, Conv, Graph, Input, Node, View
from .quantising import Statistics, by_weight

_COMMUTE_WITH_SCALING = (Activation(), Activation(low=0))


def equalised(graph: Graph, statistics: Statistics) -> tuple[Graph, np.ndarray]:
    """The same function, with each channel divided by its range wherever convolutions can undo that.

    Also returns each channel's largest magnitude afterwards.
    """
    family = np.arange(graph.channel_count)  # channels that flow into each other unchanged must share a scale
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
        if isinstance(node, Input) or node.activation not in _COMMUTE_WITH_SCALING:
            fixed.append(node.output)

    largest, ranges = np.fmax(statistics.high, -statistics.low), np.full(len(family), 1e-6)
    np.fmax.at(ranges, family, largest)
    ranges[family[np.concatenate([view.channels for view in fixed])]] = 1
    nodes = [_rescaled(node, ranges[family]) for node in graph.nodes]
    return Graph(nodes, graph.outputs, graph.structure), largest / ranges[family]


def _rescaled(node: Node, ranges: np.ndarray) -> Node:
    if not isinstance(node, Conv):
        return node
    own = ranges[node.output.channels]
    weight = node.weight * by_weight(node, ranges[node.source.channels]) / own[:, None, None, None]
    return replace(node, filters=torch.from_numpy(weight), offsets=torch.from_numpy(node.bias / own))
