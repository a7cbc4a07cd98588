"""The graph in plain PyTorch: what the kernels must compute, what calibration observes, and what
quantisation-aware training differentiates."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.utils._pytree import tree_unflatten

from .graph import Argmax, Combine, Conv, Graph, Input, MaxPool, Mean, Node, Resize, View
from .quantising import LEVELS, Quantisation


def run_graph(graph: Graph, images: Tensor, quantisation: Quantisation | None = None) -> Any:
    """The network's outputs; with ``quantisation``, as the INT8 kernels compute them."""
    values = _Values(graph)
    for _ in _run(graph, images, values, quantisation):
        pass
    outputs = [values.read(out.view).reshape(len(images), *out.shape).to(out.dtype) for out in graph.outputs]
    return tree_unflatten(outputs, graph.structure)


def node_values(graph: Graph, images: Tensor) -> Iterator[tuple[Node, Tensor]]:
    """Each node in turn, with its FP32 output for ``images``."""
    return _run(graph, images, _Values(graph), None)


class _Values(dict[Node, Tensor]):
    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    def read(self, view: View) -> Tensor:
        if whole := self.graph.whole_producer(view):
            return self[whole]
        producers = self.graph.producers(view)
        position = np.zeros(self.graph.channel_count, int)
        channels = np.concatenate([node.output.channels for node in producers])
        position[channels] = np.arange(len(channels))
        return torch.cat([self[node] for node in producers], 1)[:, position[view.channels]]


def _run(
    graph: Graph, images: Tensor, values: _Values, quantisation: Quantisation | None
) -> Iterator[tuple[Node, Tensor]]:
    for node in graph.nodes:
        if isinstance(node, Conv) and quantisation:
            filters, offsets = map(_straight_through, (node.filters, node.offsets), quantisation.parameters(node))
            value = _convolve(node, values.read(node.source), filters, offsets)
        else:
            value = _operate(node, images if isinstance(node, Input) else values.read(node.source), values.read)
        if node.residual is not None:
            value = value + values.read(node.residual)
        activation = node.activation
        if activation.function == "leaky_relu":
            value = functional.leaky_relu(value, activation.slope)
        elif activation.function:
            value = getattr(functional, activation.function)(value)
        if np.isfinite([activation.low, activation.high]).any():
            value = value.clamp(activation.low, activation.high)
        if quantisation and quantisation.is_integer(node.output):
            scale, zero = (_by_channel(part, value) for part in quantisation.of(node.output))
            stored = (value / scale + zero).clamp(0, LEVELS)
            value = (_straight_through(stored, (stored + 0.5).floor()) - zero) * scale
        values[node] = value
        yield node, value
        for finished in [each for each in values if graph.readers[each][-1:] == [node]]:
            del values[finished]


def _straight_through(exact: Tensor, rounded: Tensor | np.ndarray) -> Tensor:
    """The rounded values, with the exact ones' gradient."""
    return torch.as_tensor(rounded).to(exact).detach() + (exact - exact.detach())


def _by_channel(values: np.ndarray, like: Tensor) -> Tensor:
    return torch.tensor(values, dtype=torch.float32, device=like.device).view(-1, 1, 1)


def _convolve(node: Conv, source: Tensor, filters: Tensor, offsets: Tensor) -> Tensor:
    geometry = node.window.stride, node.window.padding, node.window.dilation
    return torch.conv2d(source, filters.to(source), offsets.to(source), *geometry, node.groups)


def _operate(node: Node, source: Tensor, read: Callable[[View], Tensor]) -> Tensor:
    match node:
        case Input(padding=(rows, columns)):
            scaled = source.float() * _by_channel(node.scale, source) + _by_channel(node.shift, source)
            return functional.pad(scaled, (columns, columns, rows, rows))
        case Conv():
            return _convolve(node, source, node.filters, node.offsets)
        case MaxPool(window=window):
            return functional.max_pool2d(source, window.kernel, window.stride, window.padding)
        case Mean():
            return source.mean((2, 3), keepdim=True)
        case Combine():
            return source * read(node.other) if node.multiply else source + read(node.other)
    assert isinstance(node, Resize)
    for axis, shape in enumerate([(-1, 1), (-1,)]):
        first, second, weight = (torch.from_numpy(part).to(source.device) for part in node.taps(axis))
        source = source.index_select(axis + 2, first).lerp(source.index_select(axis + 2, second), weight.view(shape))
    return source.argmax(1, keepdim=True).float() if isinstance(node, Argmax) else source
