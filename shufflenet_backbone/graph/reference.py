"""This module runs a graph in plain PyTorch.

It defines what the kernels must compute. Calibration observes it, and quantisation-aware training differentiates it.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.utils._pytree import tree_unflatten

from .graph import COLUMNS, ROWS, Activation, Argmax, Combine, Conv, Graph, Input, MaxPool, Mean, Node, Resize, View
from .quantising import LEVELS, Quantisation

_CURVES: dict[str, Callable[[Tensor], Tensor]] = {
    "sigmoid": functional.sigmoid,
    "silu": functional.silu,
    "hardsigmoid": functional.hardsigmoid,
    "hardswish": functional.hardswish,
}


def run_graph(graph: Graph, images: Tensor, quantisation: Quantisation | None = None) -> Any:
    """Return the network's outputs for ``images``. With ``quantisation``, compute them as the INT8 kernels do."""
    maps = _Maps(graph)
    for _ in _run(graph, images, maps, quantisation):
        pass
    results = []
    for output in graph.outputs:
        results.append(maps.read(output.view).reshape(len(images), *output.shape).to(output.dtype))
    return tree_unflatten(results, graph.structure)


def node_values(graph: Graph, images: Tensor) -> Iterator[tuple[Node, Tensor]]:
    """Yield each node in turn, with its FP32 output for ``images``."""
    return _run(graph, images, _Maps(graph), None)


class _Maps:
    """The outputs of the nodes that have run, for as long as anything has still to read them."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.by_node: dict[Node, Tensor] = {}

    def read(self, view: View) -> Tensor:
        """Return the view's channels as one tensor."""
        producer = self.graph.whole_producer(view)
        if producer is not None:
            return self.by_node[producer]
        producers = self.graph.producers(view)
        joined = torch.cat([self.by_node[node] for node in producers], 1)
        joined_channels = np.concatenate([node.output.channels for node in producers])
        position_of_channel = np.zeros(self.graph.channel_count, int)
        position_of_channel[joined_channels] = np.arange(len(joined_channels))
        return joined[:, position_of_channel[view.channels]]

    def drop_after(self, reader: Node) -> None:
        """Drop the maps whose last reader is ``reader``."""
        for node in list(self.by_node):
            readers = self.graph.readers[node]
            if readers and readers[-1] is reader:
                del self.by_node[node]


def _run(graph: Graph, images: Tensor, maps: _Maps, quantisation: Quantisation | None) -> Iterator[tuple[Node, Tensor]]:
    for node in graph.nodes:
        value = images if isinstance(node, Input) else maps.read(node.source)
        if isinstance(node, Conv) and quantisation:
            weight, bias = quantisation.rounded_parameters(node)
            filters = _straight_through(node.filters, weight)
            biases = _straight_through(node.biases, bias)
            value = _convolve(node, value, filters, biases)
        else:
            value = _operate(node, value, maps)
        if node.residual is not None:
            value = value + maps.read(node.residual)
        value = _activate(node.activation, value)
        if quantisation and quantisation.is_integer(node.output):
            value = _fake_quantise(value, *quantisation.scale_and_zero(node.output))
        maps.by_node[node] = value
        yield node, value
        maps.drop_after(node)


def _operate(node: Node, source: Tensor, maps: _Maps) -> Tensor:
    match node:
        case Input(padding=(rows, columns)):
            normalised = source.float() * _by_channel(node.scale, source) + _by_channel(node.shift, source)
            return functional.pad(normalised, (columns, columns, rows, rows))
        case Conv():
            return _convolve(node, source, node.filters, node.biases)
        case MaxPool(window=window):
            return functional.max_pool2d(source, window.kernel, window.stride, window.padding)
        case Mean():
            return source.mean((2, 3), keepdim=True)
        case Combine():
            other = maps.read(node.other)
            return source * other if node.multiply else source + other
        case Argmax():
            return _resize(node, source).argmax(1, keepdim=True).float()
    assert isinstance(node, Resize)
    return _resize(node, source)


def _convolve(node: Conv, source: Tensor, filters: Tensor, biases: Tensor) -> Tensor:
    window = node.window
    filters = filters.to(source)
    biases = biases.to(source)
    return torch.conv2d(source, filters, biases, window.stride, window.padding, window.dilation, node.groups)


def _resize(node: Resize, value: Tensor) -> Tensor:
    for axis, weight_shape in ((ROWS, (-1, 1)), (COLUMNS, (-1,))):
        first, second, weight = (torch.from_numpy(table).to(value.device) for table in node.taps(axis))
        dim = 2 + axis  # after the batch and the channels
        value = value.index_select(dim, first).lerp(value.index_select(dim, second), weight.view(weight_shape))
    return value


def _activate(activation: Activation, value: Tensor) -> Tensor:
    if activation.function == "leaky_relu":
        value = functional.leaky_relu(value, activation.slope)
    elif activation.function:
        value = _CURVES[activation.function](value)
    if np.isfinite([activation.low, activation.high]).any():
        value = value.clamp(activation.low, activation.high)
    return value


def _fake_quantise(value: Tensor, scales: np.ndarray, zero_points: np.ndarray) -> Tensor:
    """Return the real values that a map would stand for once it was stored in 8 bits."""
    scale = _by_channel(scales, value)
    zero = _by_channel(zero_points, value)
    unrounded = (value / scale + zero).clamp(0, LEVELS)
    stored = _straight_through(unrounded, (unrounded + 0.5).floor())
    return (stored - zero) * scale


def _straight_through(exact: Tensor, rounded: Tensor | np.ndarray) -> Tensor:
    """Return the rounded values, with the exact ones' gradient."""
    return torch.as_tensor(rounded).to(exact).detach() + (exact - exact.detach())


def _by_channel(values: np.ndarray, batch: Tensor) -> Tensor:
    """Return a value for each channel as a tensor that broadcasts over ``batch``."""
    return torch.tensor(values, dtype=torch.float32, device=batch.device).view(-1, 1, 1)
