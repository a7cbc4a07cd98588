"""This module defines the graph of one image's forward pass.

Every channel of every node has a number, and a node reads a ``View``: a list of such numbers. Shuffle,
split and concatenation only make new lists, so they have no nodes and cost nothing.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeGuard

import numpy as np
import torch
from torch.utils._pytree import TreeSpec

RowsColumns = tuple[int, int]
ROWS, COLUMNS = range(2)  # its two axes


@dataclass(frozen=True, eq=False)
class View:
    """A feature map, as the numbers of its channels in order. They may come from several nodes."""

    channels: np.ndarray
    size: RowsColumns

    @property
    def pixels(self) -> int:
        """The number of pixels in the map."""
        return self.size[ROWS] * self.size[COLUMNS]


@dataclass(frozen=True)
class Activation:
    """A named function that is followed by a clamp. ReLU and ReLU6 are clamps alone."""

    function: str | None = None
    slope: float = 0.0  # of leaky_relu
    low: float = -np.inf
    high: float = np.inf


LINEAR = Activation()


@dataclass(frozen=True)
class Window:
    """The geometry of a convolution or a pool. The default is that of a 1x1 convolution."""

    kernel: RowsColumns = (1, 1)
    stride: RowsColumns = (1, 1)
    padding: RowsColumns = (0, 0)
    dilation: RowsColumns = (1, 1)

    @property
    def extent(self) -> RowsColumns:
        """The rows and columns from its first tap to its last."""
        rows = (self.kernel[ROWS] - 1) * self.dilation[ROWS] + 1
        columns = (self.kernel[COLUMNS] - 1) * self.dilation[COLUMNS] + 1
        return rows, columns

    def output_size(self, size: RowsColumns) -> RowsColumns:
        """Return the size of the result of sliding over a map of ``size``, rounded down as in PyTorch."""

        def positions(axis: int) -> int:
            padded = size[axis] + 2 * self.padding[axis]
            return (padded - self.extent[axis]) // self.stride[axis] + 1

        return positions(ROWS), positions(COLUMNS)


@dataclass(frozen=True, eq=False, kw_only=True)
class Node:
    """The base of every node. A node computes ``activation(operation(source) + residual)``."""

    output: View
    source: View
    residual: View | None = None
    activation: Activation = LINEAR

    @property
    def inputs(self) -> list[View]:
        """Every view that it reads, the residual included."""
        return [self.source] if self.residual is None else [self.source, self.residual]


@dataclass(frozen=True, eq=False, kw_only=True)
class Input(Node):
    """The caller's tensor, scaled and shifted by channel, then padded with zeros. Its source gives only a size."""

    dtype: torch.dtype
    scale: np.ndarray
    shift: np.ndarray
    padding: RowsColumns = (0, 0)

    @property
    def inputs(self) -> list[View]:
        return []


@dataclass(frozen=True, eq=False, kw_only=True)
class Conv(Node):
    """A convolution. Linear layers, average pools, and ops that act on each channel alone are convolutions too."""

    filters: torch.Tensor  # laid out as in PyTorch, in FP64; in training, they carry gradients
    biases: torch.Tensor
    groups: int = 1
    window: Window = field(default_factory=Window)

    @property
    def weight(self) -> np.ndarray:
        """The ``filters`` as a NumPy array, with no gradient."""
        return self.filters.numpy(force=True)

    @property
    def bias(self) -> np.ndarray:
        """The ``biases`` as a NumPy array, with no gradient."""
        return self.biases.numpy(force=True)

    @property
    def depthwise(self) -> bool:
        """Whether each output channel reads only the source channel in the same place."""
        return self.groups == len(self.filters) == len(self.source.channels)


def is_dense(node: object) -> TypeGuard[Conv]:
    """Return whether the node is a convolution other than a depthwise one. A grouped convolution counts as dense."""
    return isinstance(node, Conv) and not node.depthwise


@dataclass(frozen=True, eq=False, kw_only=True)
class MaxPool(Node):
    """Max pooling, which takes each channel's largest value under the window. Padding never wins."""

    window: Window


@dataclass(frozen=True, eq=False, kw_only=True)
class Mean(Node):
    """Global average pooling, which takes each channel's mean over the whole map."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Combine(Node):
    """The sum or the product of two maps. ``other`` has the source's size, or one pixel."""

    other: View
    multiply: bool

    @property
    def inputs(self) -> list[View]:
        return [*super().inputs, self.other]


@dataclass(frozen=True, eq=False, kw_only=True)
class Resize(Node):
    """Interpolation from the source's size to the output's."""

    bilinear: bool = True  # else nearest
    align_corners: bool = False
    steps: tuple[float, float] | None = None  # source pixels for each output pixel, if not the sizes' ratio

    def taps(self, axis: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return three arrays: each output position's two source positions, and the weight of the second.

        The arithmetic is in FP32, so that it rounds as PyTorch's does.
        """
        source_length = self.source.size[axis]
        output_length = self.output.size[axis]
        ignores_factor = output_length == source_length or (output_length == 2 * source_length and not self.bilinear)
        if self.steps is None or ignores_factor:  # PyTorch has shortcuts for those sizes
            step = np.float32(source_length / output_length)
        else:
            step = np.float32(self.steps[axis])

        output_positions = np.arange(output_length, dtype=np.float32)
        if not self.bilinear:
            positions = np.floor(output_positions * step)
        elif self.align_corners:
            positions = output_positions * np.float32((source_length - 1) / max(output_length - 1, 1))
        else:
            positions = (output_positions + 0.5) * step - 0.5
        positions = positions.clip(0, source_length - 1)
        first = positions.astype(np.int32)
        second = np.minimum(first + 1, source_length - 1)
        return first, second, (positions - first).astype(np.float32)


@dataclass(frozen=True, eq=False, kw_only=True)
class Argmax(Resize):
    """The index of the largest channel after resizing. The resized map never exists."""


@dataclass(frozen=True, eq=False)
class Output:
    """A tensor that the network returns."""

    view: View
    shape: tuple[int, ...]  # of one image's result
    dtype: torch.dtype = torch.float32


@dataclass
class Graph:
    """A network's nodes and outputs, for one size of image."""

    nodes: list[Node]  # the input first; each after those it reads
    outputs: list[Output]
    structure: TreeSpec  # how the outputs nest, for ``tree_unflatten``

    @property
    def input(self) -> Input:
        """The node that reads the caller's image."""
        assert isinstance(self.nodes[0], Input)
        return self.nodes[0]

    @cached_property
    def channel_count(self) -> int:
        """The length of a table indexed by channel number. Fusing leaves some numbers unused."""
        return max(int(node.output.channels[-1]) for node in self.nodes) + 1

    @cached_property
    def _node_of_channel(self) -> np.ndarray:
        table = np.zeros(self.channel_count, int)
        for index, node in enumerate(self.nodes):
            table[node.output.channels] = index
        return table

    def producers(self, view: View) -> list[Node]:
        """Return the nodes that compute the view's channels, in the order that they run."""
        indices = set(self._node_of_channel[view.channels].tolist())
        return [self.nodes[index] for index in sorted(indices)]

    def nodes_read_by(self, node: Node) -> list[Node]:
        """Return the producers of each of the node's inputs. One that feeds two inputs is listed twice."""
        return [producer for view in node.inputs for producer in self.producers(view)]

    def whole_producer(self, view: View) -> Node | None:
        """Return the node whose output is exactly ``view``, or None if there is none."""
        node = self.nodes[self._node_of_channel[view.channels[0]]]
        return node if np.array_equal(node.output.channels, view.channels) else None

    @cached_property
    def readers(self) -> dict[Node, list[Node | Output]]:
        """The nodes and then the outputs that read each node. One that reads it through two views is listed twice."""
        readers: dict[Node, list[Node | Output]] = {node: [] for node in self.nodes}
        for node in self.nodes:
            for producer in self.nodes_read_by(node):
                readers[producer].append(node)
        for output in self.outputs:
            for producer in self.producers(output.view):
                readers[producer].append(output)
        return readers

    @property
    def multiply_adds(self) -> int:
        """The number of multiply-adds in all the convolutions, for one image."""
        return sum(node.weight.size * node.output.pixels for node in self.nodes if isinstance(node, Conv))
