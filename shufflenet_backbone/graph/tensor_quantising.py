"""INT8 as general runtimes have it: a map has one scale and zero point, and is rounded after every op.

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
        """The finest that holds this range, and 0."""
        low, high = min(low, 0), max(high, 0)
        step = max(high - low, 1e-8) / LEVELS
        return cls(step, round(-low / step))


class TensorQuantisation:
    """``graph`` computes what the given one does, with its channels rescaled to fill their maps' grids."""

    def __init__(self, graph: Graph, statistics: Statistics) -> None:
        low, high = _ranges_to_hold(graph, statistics)
        groups = _maps_read_together(graph)
        channels = [np.concatenate([graph.nodes[index].output.channels for index in group]) for group in groups]
        zeros = [_best_zero(low[own], high[own]) for own in channels]
        steps = np.full(graph.channel_count, np.nan)
        for own, zero in zip(channels, zeros, strict=True):
            steps[own] = _steps_needed(low[own], high[own], zero)

        self.graph, divisors = equalised(graph, steps)
        self._low, self._high, self._mean = low / divisors, high / divisors, statistics.mean / divisors
        self._grids: dict[Node, Grid] = {}
        for group, own, zero in zip(groups, channels, zeros, strict=True):
            grid = Grid(float((steps[own] / divisors[own]).max()), zero)
            self._grids |= {self.graph.nodes[index]: grid for index in group}

    def grid_of(self, node: Node) -> Grid | None:
        """That of the node's output, or None if it stays in FP32."""
        return self._grids.get(node)

    def grid_before_sum(self, node: Node) -> Grid:
        """That of a convolution's own result, to which its residual is then added."""
        assert node.residual is not None
        own, added = node.output.channels, node.residual.channels
        low = min(self._low[own].min(), -self._high[added].max())
        high = max(self._high[own].max(), -self._low[added].min())
        return Grid.spanning(low, high)

    def grid_before_activation(self, node: Node) -> Grid | None:
        """That of what the node's activation takes. A clamp needs none, since rounding can do its work."""
        if node.activation.function in (None, "leaky_relu"):
            return self._grids[node] if node.activation.function else None
        return Grid.spanning(-_GATE_RANGE, max(self._high[node.output.channels].max(), _GATE_RANGE))

    def integer_weights(self, node: Conv) -> IntegerWeights:
        """The node's weights, rounded by output channel."""
        largest = LARGEST_WEIGHT if node.depthwise else LARGEST_DENSE_WEIGHT
        source = node.source.channels
        return rounded_weights(node, np.ones(len(source)), self._mean[source], largest)


def _ranges_to_hold(graph: Graph, statistics: Statistics) -> tuple[np.ndarray, np.ndarray]:
    """A leaky ReLU's input and output share a grid, so that its positive values are rounded only once."""
    low, high = np.minimum(statistics.low, 0).astype(float), np.maximum(statistics.high, 0).astype(float)
    for node in graph.nodes:
        if node.activation.function == "leaky_relu" and node.activation.slope > 0:
            low[node.output.channels] /= min(node.activation.slope, 1)
    return low, high


def _maps_read_together(graph: Graph) -> list[list[int]]:
    """The numbers of the 8-bit nodes, in groups that share a grid. Their bytes can be sliced and joined as they are."""
    number_of = {node: number for number, node in enumerate(graph.nodes)}
    groups = DisjointSet(range(len(graph.nodes)))
    views = [view for node in graph.nodes for view in node.inputs] + [output.view for output in graph.outputs]
    for view in views:
        first, *others = graph.producers(view)
        for other in others:
            groups.merge(number_of[first], number_of[other])
    for node in graph.nodes:
        if isinstance(node, MaxPool):
            groups.merge(number_of[node], number_of[graph.producers(node.source)[0]])

    def is_float(number: int) -> bool:
        node = graph.nodes[number]
        # The stem's channels differ most in their offsets. One zero point for them all loses what dim light shows.
        is_stem = graph.input in (node, *graph.producers(node.source))
        return is_stem or stays_float(graph, node)

    return [sorted(group) for group in groups.subsets() if not any(map(is_float, group))]


def _steps_needed(low: np.ndarray, high: np.ndarray, zero: int) -> np.ndarray:
    return np.maximum(high / (LEVELS - zero), -low / max(zero, 1)).clip(1e-12)


def _best_zero(low: np.ndarray, high: np.ndarray) -> int:
    """The zero point that leaves the typical channel the finest step."""
    candidates = range(1, LEVELS) if low.any() else [0]
    return min(candidates, key=lambda zero: np.log(_steps_needed(low, high, zero)).sum())
