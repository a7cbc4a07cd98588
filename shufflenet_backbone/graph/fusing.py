"""Fusing folds BatchNorm, activations, residual sums and normalisation into the nodes that they follow."""

from dataclasses import replace

import numpy as np
import torch

from .graph import LINEAR, Argmax, Combine, Conv, Graph, Input, MaxPool, Node, Resize, View, Window, is_dense


def fuse(graph: Graph) -> Graph:
    """Return a graph of the same function, with fewer nodes.

    Two fused nodes take the later one's position and channel numbers, so the nodes that read them need no change.
    """
    graph = _without_unused_nodes(graph)
    replacements: dict[Node, Node] = {}  # what stands for each node that has not been folded into a later one
    for node in graph.nodes:
        replacements[node] = node
        for view in node.inputs:
            earlier = graph.whole_producer(view)
            if earlier is None or len(graph.readers[earlier]) != 1:
                continue
            fused = _fused(replacements[earlier], node, view)
            if fused is not None:
                replacements[node] = replace(fused, output=node.output)
                del replacements[earlier]
                break

    # If the input took a later node's position, it must come first again.
    inputs = [node for node in replacements.values() if isinstance(node, Input)]
    others = [node for node in replacements.values() if not isinstance(node, Input)]
    return _with_separate_padding(Graph([*inputs, *others], graph.outputs, graph.structure))


def _without_unused_nodes(graph: Graph) -> Graph:
    used: set[Node] = {graph.input}
    for output in graph.outputs:
        used.update(graph.producers(output.view))
    for node in reversed(graph.nodes):
        if node in used:
            used.update(graph.nodes_read_by(node))
    return Graph([node for node in graph.nodes if node in used], graph.outputs, graph.structure)


def _fused(earlier: Node, later: Node, link: View) -> Node | None:
    """Return one node that does the work of both, or None if there is none. ``later`` reads ``earlier`` as ``link``."""
    if earlier.activation != LINEAR or isinstance(earlier, MaxPool):
        return None
    if isinstance(later, Conv) and later.depthwise and later.window == Window():
        return _with_channelwise_op(earlier, later)
    if earlier.residual is not None:
        return None
    if is_dense(earlier) and is_dense(later) and link is later.source and _only_makes_grey(earlier):
        return replace(later, source=earlier.source, filters=later.filters * earlier.filters.to(later.filters))
    if isinstance(earlier, Conv | Resize) and isinstance(later, Combine):
        is_residual_sum = not later.multiply and later.source.size == later.other.size
        if is_residual_sum:
            return replace(earlier, residual=later.other if link is later.source else later.source)
    if isinstance(earlier, Resize) and isinstance(later, Argmax):
        return Argmax(**vars(earlier))
    return None


def _with_channelwise_op(earlier: Node, later: Conv) -> Node | None:
    """Fold into ``earlier`` the scale, shift and activation that ``later`` applies to each channel, if it can be."""
    scale = later.weight.ravel()
    shift = later.bias
    if isinstance(earlier, Input):
        if later.activation != LINEAR:
            return None
        return replace(earlier, scale=earlier.scale * scale, shift=earlier.shift * scale + shift)
    is_only_an_activation = (scale == 1).all() and not shift.any()
    if is_only_an_activation:
        return replace(earlier, activation=later.activation)
    if isinstance(earlier, Conv) and earlier.residual is None:
        # This is done on the tensors, so that gradients reach both layers in training.
        scales = later.filters.to(earlier.filters)
        shifts = later.biases.to(earlier.filters)
        biases = earlier.biases.to(shifts) * scales.flatten() + shifts
        return replace(earlier, filters=earlier.filters * scales, biases=biases, activation=later.activation)
    return None


def _only_makes_grey(node: Conv) -> bool:
    """Return whether the node only mixes three colours into one, with no bias.

    The next layer can then read the colours itself, since zero padding means the same before and after.
    """
    return node.filters.shape == (1, 3, 1, 1) and node.window == Window() and not node.bias.any()


def _with_separate_padding(graph: Graph) -> Graph:
    """Give each dense convolution a source that is already padded, so that its loop never meets an edge."""
    nodes: list[Node] = []
    next_channel = graph.channel_count
    for node in graph.nodes:
        if is_dense(node) and any(node.window.padding):
            padding = Window(padding=node.window.padding)
            padded_size = padding.output_size(node.source.size)
            if graph.whole_producer(node.source) is graph.input and graph.readers[graph.input] == [node]:
                padded = View(node.source.channels, padded_size)
                nodes[0] = replace(graph.input, output=padded, padding=node.window.padding)
            else:
                count = len(node.source.channels)
                padded = View(next_channel + np.arange(count), padded_size)
                next_channel += count
                nodes.append(_padded_copy(node.source, padded, padding))
            node = replace(node, source=padded, window=replace(node.window, padding=(0, 0)))
        nodes.append(node)
    return Graph(nodes, graph.outputs, graph.structure)


def _padded_copy(source: View, output: View, padding: Window) -> Conv:
    """Return a depthwise identity convolution, which copies ``source`` and pads it."""
    count = len(source.channels)
    ones = torch.ones(count, 1, 1, 1)
    return Conv(output=output, source=source, filters=ones, biases=torch.zeros(count), groups=count, window=padding)
