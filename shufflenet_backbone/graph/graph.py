"""The graph of one image's forward pass.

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


@dataclass(frozen=True, eq=False)
class View:
    """A feature map, as the numbers of its channels in order. They may come from several nodes."""

    channels: np.ndarray
    size: RowsColumns


@dataclass(frozen=True)
class Activation:
    """A named function, then a clamp. ReLU and ReLU6 are clamps alone."""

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
        rows, columns = ((taps - 1) * gap + 1 for taps, gap in zip(self.kernel, self.dilation, strict=True))
        return rows, columns

    def output_size(self, size: RowsColumns) -> RowsColumns:
        """The rows and columns left after sliding over a map of ``size``, rounded down as in PyTorch."""
        height, width = (
            (side + 2 * pad - extent) // stride + 1
            for side, extent, stride, pad in zip(size, self.extent, self.stride, self.padding, strict=True)
        )
        return height, width


@dataclass(frozen=True, eq=False, kw_only=True)
class Node:
    """Computes ``activation(operation(source) + residual)``."""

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
    """Linear layers, average pools, and whatever acts on each channel alone are convolutions too."""

    filters: torch.Tensor  # laid out as in PyTorch, in FP64; in training, they carry gradients
    offsets: torch.Tensor
    groups: int = 1
    window: Window = field(default_factory=Window)

    @property
    def weight(self) -> np.ndarray:
        """``filters`` in NumPy, with no gradient."""
        return self.filters.numpy(force=True)

    @property
    def bias(self) -> np.ndarray:
        """``offsets`` in NumPy, with no gradient."""
        return self.offsets.numpy(force=True)

    @property
    def depthwise(self) -> bool:
        """Whether each output channel reads only the source channel in the same place."""
        return self.groups == len(self.filters) == len(self.source.channels)


def is_dense(node: object) -> TypeGuard[Conv]:
    """Whether it is a convolution other than a depthwise one. Grouped ones count."""
    return isinstance(node, Conv) and not node.depthwise


@dataclass(frozen=True, eq=False, kw_only=True)
class MaxPool(Node):
    """Each channel's largest value under the window. Padding never wins."""

    window: Window


@dataclass(frozen=True, eq=False, kw_only=True)
class Mean(Node):
    """Over the whole map."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Combine(Node):
    """A sum or a product. ``other`` has the source's size, or one pixel."""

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
        """For each output position: the two source positions, and the weight of the second. In PyTorch's FP32."""
        source, output = self.source.size[axis], self.output.size[axis]
        positions = np.arange(output, dtype=np.float32)
        exact = output == source or (output == 2 * source and not self.bilinear)  # PyTorch then ignores the factor
        step = np.float32(self.steps[axis] if self.steps and not exact else source / output)
        if not self.bilinear:
            at = np.floor(positions * step)
        elif self.align_corners:
            at = positions * np.float32((source - 1) / max(output - 1, 1))
        else:
            at = (positions + 0.5) * step - 0.5
        at = at.clip(0, source - 1)
        first = at.astype(np.int32)
        return first, np.minimum(first + 1, source - 1), (at - first).astype(np.float32)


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
        """The nodes that compute the view's channels, in the order that they run."""
        return [self.nodes[index] for index in sorted(set(self._node_of_channel[view.channels].tolist()))]

    def whole_producer(self, view: View) -> Node | None:
        """The node whose output is exactly ``view``."""
        node = self.nodes[self._node_of_channel[view.channels[0]]]
        return node if np.array_equal(node.output.channels, view.channels) else None

    @cached_property
    def readers(self) -> dict[Node, list[Node | Output]]:
        """In order, and once for each view that they read it through."""
        readers: dict[Node, list[Node | Output]] = {node: [] for node in self.nodes}
        everything: list[Node | Output] = [*self.nodes, *self.outputs]
        for reader in everything:
            for view in reader.inputs if isinstance(reader, Node) else [reader.view]:
                for producer in self.producers(view):
                    readers[producer].append(reader)
        return readers

    @property
    def multiply_adds(self) -> int:
        """Of all the convolutions, for one image."""
        return sum(n.weight.size * n.output.size[0] * n.output.size[1] for n in self.nodes if isinstance(n, Conv))
