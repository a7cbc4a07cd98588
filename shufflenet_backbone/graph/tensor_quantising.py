"""This module defines INT8 as general runtimes have it: a map has one scale and zero point, and every op rounds.

The kernels' own arithmetic is in ``quantising``. It is finer, since each channel has its own scale.
"""

from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from .equalising import equalised
from .graph import Conv, Graph, MaxPool, Node
from .quantising import LARGEST_WEIGHT, LEVELS, IntegerWeights, Statistics, rounded_weights, stays_float

# Without VNNI, x86 runtimes add two products in 16 bits, which 2 * 255 * 127 would overflow. Depthwise layers do not.
LARGEST_DENSE_WEIGHT = 64
_GATE_RANGE = 8.0  # sigmoids and swishes are flat or straight beyond this


class Grid(NamedTuple):
    """The values that a map's bytes stand for: ``(stored - zero) * step``."""

    step: float
    zero: int

    @classmethod
    def spanning(cls, low: float, high: float) -> "Grid":
        """Return the finest grid that holds both this range and 0."""
        low = min(low, 0)
        high = max(high, 0)
        step = max(high - low, 1e-8) / LEVELS
        return cls(step, round(-low / step))


class TensorQuantisation:
    """The grid of each map. Its ``graph`` is the given one, with channels rescaled to fill their grids."""

    def __init__(self, graph: Graph, statistics: Statistics) -> None:
        low, high = _ranges_to_hold(graph, statistics)
        steps = np.full(graph.channel_count, np.nan)
        groups = []
        for node_indices in _maps_read_together(graph):
            channels = np.concatenate([graph.nodes[index].output.channels for index in node_indices])
            zero = _best_zero(low[channels], high[channels])
            steps[channels] = _steps_needed(low[channels], high[channels], zero)
            groups.append((node_indices, channels, zero))

        self.graph, divisors = equalised(graph, steps)
        self._low = low / divisors
        self._high = high / divisors
        self._mean = statistics.mean / divisors
        self._grids: dict[Node, Grid] = {}
        for node_indices, channels, zero in groups:
            step = float((steps[channels] / divisors[channels]).max())
            for index in node_indices:
                self._grids[self.graph.nodes[index]] = Grid(step, zero)

    def grid_of(self, node: Node) -> Grid | None:
        """Return the grid of the node's output, or None if that stays in FP32."""
        return self._grids.get(node)

    def grid_before_sum(self, node: Node) -> Grid:
        """Return the grid of a convolution's result before its residual is added."""
        assert node.residual is not None
        output = node.output.channels
        residual = node.residual.channels
        low = min(self._low[output].min(), -self._high[residual].max())
        high = max(self._high[output].max(), -self._low[residual].min())
        return Grid.spanning(low, high)

    def grid_before_activation(self, node: Node) -> Grid | None:
        """Return the grid of what the node's activation takes, or None for a clamp, whose work rounding can do."""
        if node.activation.function is None:
            return None
        if node.activation.function == "leaky_relu":
            return self._grids[node]
        high = max(self._high[node.output.channels].max(), _GATE_RANGE)
        return Grid.spanning(-_GATE_RANGE, high)

    def integer_weights(self, node: Conv) -> IntegerWeights:
        """Return the node's weights, rounded by output channel."""
        largest = LARGEST_WEIGHT if node.depthwise else LARGEST_DENSE_WEIGHT
        source = node.source.channels
        return rounded_weights(node, np.ones(len(source)), self._mean[source], largest)


def _ranges_to_hold(graph: Graph, statistics: Statistics) -> tuple[np.ndarray, np.ndarray]:
    """Return the lowest and the highest value that each channel's grid must hold."""
    low = np.minimum(statistics.low, 0).astype(float)
    high = np.maximum(statistics.high, 0).astype(float)
    for node in graph.nodes:
        # A leaky ReLU's input and output share a grid, so that its positive values are rounded only once.
        if node.activation.function == "leaky_relu" and node.activation.slope > 0:
            low[node.output.channels] /= min(node.activation.slope, 1)
    return low, high


def _maps_read_together(graph: Graph) -> list[list[int]]:
    """Return the indices of the 8-bit nodes, in groups that share a grid.

    Within a group, bytes can be sliced and joined as they are.
    """
    index_of = {node: index for index, node in enumerate(graph.nodes)}
    groups = DisjointSet(range(len(graph.nodes)))
    views = [view for node in graph.nodes for view in node.inputs]
    views += [output.view for output in graph.outputs]
    for view in views:
        first, *others = graph.producers(view)
        for other in others:
            groups.merge(index_of[first], index_of[other])
    for node in graph.nodes:
        if isinstance(node, MaxPool):
            groups.merge(index_of[node], index_of[graph.producers(node.source)[0]])

    def is_float(index: int) -> bool:
        node = graph.nodes[index]
        # The stem's channels differ most in their offsets. One zero point for them all loses what dim light shows.
        is_input_or_stem = node is graph.input or graph.input in graph.producers(node.source)
        return is_input_or_stem or stays_float(graph, node)

    return [sorted(group) for group in groups.subsets() if not any(is_float(index) for index in group)]


def _steps_needed(low: np.ndarray, high: np.ndarray, zero: int) -> np.ndarray:
    """Return the finest step at which each channel's range fits a grid with that zero point."""
    step_above_zero = high / (LEVELS - zero)
    step_below_zero = -low / max(zero, 1)
    return np.maximum(step_above_zero, step_below_zero).clip(1e-12)


def _best_zero(low: np.ndarray, high: np.ndarray) -> int:
    """Return the zero point that leaves the typical channel the finest step."""
    if not low.any():
        return 0
    return min(range(1, LEVELS), key=lambda zero: np.log(_steps_needed(low, high, zero)).sum())
