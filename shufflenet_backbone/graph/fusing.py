"""Folding BatchNorm, activations, residual sums and normalisation into the nodes that they follow."""

from dataclasses import replace

import numpy as np
import torch

from .graph import LINEAR, Argmax, Combine, Conv, Graph, Input, MaxPool, Node, Resize, View, Window, is_dense


def fuse(graph: Graph) -> Graph:
    """A fused node takes the later node's place and channel numbers, so nothing else has to change."""
    graph = _without_unused(graph)
    current: dict[Node, Node] = {}
    for node in graph.nodes:
        current[node] = node
        for view in node.inputs:
            earlier = graph.whole_producer(view)
            if earlier and len(graph.readers[earlier]) == 1 and (fused := _fused(current[earlier], node, view)):
                current[node] = replace(fused, output=node.output)
                del current[earlier]
                break
    nodes = sorted(current.values(), key=lambda node: not isinstance(node, Input))
    return _with_separate_padding(Graph(nodes, graph.outputs, graph.structure))


def _without_unused(graph: Graph) -> Graph:
    used = {graph.nodes[0]} | {node for output in graph.outputs for node in graph.producers(output.view)}
    for node in reversed(graph.nodes):
        if node in used:
            used.update(producer for view in node.inputs for producer in graph.producers(view))
    return Graph([node for node in graph.nodes if node in used], graph.outputs, graph.structure)


def _fused(earlier: Node, later: Node, link: View) -> Node | None:
    if earlier.activation != LINEAR or isinstance(earlier, MaxPool):
        return None
    if isinstance(later, Conv) and later.depthwise and later.window == Window():
        scale, shift = later.weight.ravel(), later.bias
        if isinstance(earlier, Input):
            moved = replace(earlier, scale=earlier.scale * scale, shift=earlier.shift * scale + shift)
            return moved if later.activation == LINEAR else None
        if (scale == 1).all() and not shift.any():
            return replace(earlier, activation=later.activation)
        if isinstance(earlier, Conv) and earlier.residual is None:
            factors, shifts = later.filters.to(earlier.filters), later.offsets.to(earlier.filters)
            offsets = earlier.offsets.to(shifts) * factors.flatten() + shifts
            return replace(earlier, filters=earlier.filters * factors, offsets=offsets, activation=later.activation)
    if earlier.residual is not None:
        return None
    if is_dense(earlier) and is_dense(later) and link is later.source and _only_makes_grey(earlier):
        return replace(later, source=earlier.source, filters=later.filters * earlier.filters.to(later.filters))
    if isinstance(later, Combine) and isinstance(earlier, Conv | Resize):
        if not later.multiply and later.source.size == later.other.size:
            return replace(earlier, residual=later.other if link is later.source else later.source)
    elif isinstance(later, Argmax) and isinstance(earlier, Resize):
        return Argmax(**vars(earlier))
    return None


def _only_makes_grey(node: Conv) -> bool:
    """The next layer can then read the colours itself, since zero padding means the same before and after."""
    return node.filters.shape == (1, 3, 1, 1) and node.window == Window() and not node.bias.any()


def _with_separate_padding(graph: Graph) -> Graph:
    """Give each dense convolution a source that is already padded, so that its loop never meets an edge."""
    nodes: list[Node] = []
    next_channel = graph.channel_count
    for node in graph.nodes:
        if is_dense(node) and any(node.window.padding):
            count, padding = len(node.source.channels), Window(padding=node.window.padding)
            padded = View(node.source.channels, padding.output_size(node.source.size))
            if graph.whole_producer(node.source) is graph.input and graph.readers[graph.input] == [node]:
                nodes[0] = replace(graph.input, output=padded, padding=padding.padding)
            else:
                padded = View(next_channel + np.arange(count), padded.size)
                next_channel += count
                ones, zeros = torch.ones(count, 1, 1, 1), torch.zeros(count)
                nodes.append(
                    Conv(output=padded, source=node.source, filters=ones, offsets=zeros, groups=count, window=padding)
                )
            node = replace(node, source=padded, window=replace(node.window, padding=(0, 0)))
        nodes.append(node)
    return Graph(nodes, graph.outputs, graph.structure)
