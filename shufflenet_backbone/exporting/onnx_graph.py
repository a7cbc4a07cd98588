"""Translates the traced graph into ONNX, with exact rewrites that suit general runtimes.

BatchNorm is already folded. There are three rewrites here:

- A shuffle becomes one Gather.
- Any reordering before an ungrouped convolution moves into its weights, which removes V2's shuffles.
- Layers are padded with zeros to whole vectors, so that a runtime can keep its blocked layout from one to the next.

The traced graph gives every channel of every node a number of its own, and a ``View`` is a list of those numbers.
An ONNX tensor may hold them in another order and among padding, so each tensor carries its channels' numbers with it.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from onnx import TensorProto, helper

from ..graph.graph import Argmax, Combine, Conv, Graph, Input, MaxPool, Mean, Node, Resize, View, is_dense
from .onnx_builder import Builder

PADDING = -1  # in place of a channel's number
_SLICE_STEP = 4  # a part of a tensor starts and ends at a multiple of this many channels


class OnnxTensor(NamedTuple):
    """A tensor in the ONNX graph."""

    name: str
    channels: np.ndarray  # for each position along its channel axis, the traced channel's number or PADDING

    def positions(self, channels: np.ndarray) -> np.ndarray:
        """Return the position of each of these channels, all of which the tensor must hold."""
        order = np.argsort(self.channels)
        return order[np.searchsorted(self.channels, channels, sorter=order)]

    def renumbered(self, before: View, after: View) -> np.ndarray:
        """Return its channels, with those of ``before`` replaced by those of ``after`` and the rest by padding."""
        channels = np.full(len(self.channels), PADDING)
        channels[self.positions(before.channels)] = after.channels
        return channels


class WeightLayout(NamedTuple):
    """Where a convolution's weights go in the ONNX node's, whose channels are padded and in another order."""

    shape: tuple[int, ...]  # of the ONNX node's weight
    rows: np.ndarray  # the position of each output channel
    columns: np.ndarray  # for each output channel, the position within its group of each input channel

    def place_weight(self, weight: np.ndarray) -> np.ndarray:
        """Return the weight in this layout, with zeros for the padding."""
        placed = np.zeros(self.shape)
        placed[self.rows[:, None], self.columns] = weight
        return placed

    def place_rows(self, values: np.ndarray, padding: float = 0) -> np.ndarray:
        """Return values that belong to the output channels, such as the bias, in this layout."""
        placed = np.full(self.shape[0], padding, float)
        placed[self.rows] = values
        return placed


class Translation:
    """Adds a traced graph to an ONNX graph, whose input ``pixels`` is batch x height x width x RGB.

    Args:
        graph: The traced graph.
        builder: Receives the nodes.
        half: Whether to compute in FP16, and not in FP32.
        vector: Layers are padded to a multiple of this many channels.
    """

    def __init__(self, graph: Graph, builder: Builder, half: bool = False, vector: int = 16) -> None:
        self.graph = graph
        self.builder = builder
        self.op = builder.op
        self.float_type = np.float16 if half else np.float32
        self.takes_any_size = True
        has_groups = any(is_dense(node) and node.groups > 1 for node in graph.nodes)
        self.vector = 1 if has_groups else vector  # padded groups measure slower
        self._tensor_of: dict[Node, OnnxTensor] = {}
        self._joined: dict[tuple[tuple[str, int, int], ...], OnnxTensor] = {}

        for node in graph.nodes:
            tensor = self._translate(node)
            name = tensor.name
            if node.residual:
                residual = self._read(node.residual, tensor.renumbered(node.output, node.residual))
                name = self._add_residual(name, residual, node)
            self._tensor_of[node] = OnnxTensor(self._activate(name, node), tensor.channels)

    def output(self, view: View) -> str:
        """Return the name of a tensor that holds the view in its true order, in FP32 unless it holds labels."""
        name = self._read(view, view.channels)
        holds_labels = isinstance(self.graph.whole_producer(view), Argmax)
        if holds_labels or self.float_type == np.float32:
            return name
        return self.op("Cast", name, to=TensorProto.FLOAT)

    # Reading a view

    def _in_any_order(self, view: View) -> OnnxTensor:
        """Return the cheapest tensor that has all of the view's channels. They may be in any order, among others."""
        tensors = [self._tensor_of[producer] for producer in self.graph.producers(view)]
        parts = [(tensor, *_part_holding(tensor, view)) for tensor in tensors]
        key = tuple((tensor.name, start, stop) for tensor, start, stop in parts)
        if key not in self._joined:
            self._joined[key] = self._join(parts)
        return self._joined[key]

    def _join(self, parts: Sequence[tuple[OnnxTensor, int, int]]) -> OnnxTensor:
        """Concatenate the channels ``start:stop`` of each tensor."""
        names = []
        channels = []
        for tensor, start, stop in parts:
            is_whole = stop - start == len(tensor.channels)
            names.append(tensor.name if is_whole else self.builder.slice(tensor.name, start, stop, axis=1))
            channels.append(tensor.channels[start:stop])
        name = names[0] if len(names) == 1 else self.op("Concat", *names, axis=1)
        return OnnxTensor(name, np.concatenate(channels))

    def _in_order(self, view: View, order: np.ndarray) -> str:
        """Return the name of a tensor with the channels in this order. Whatever lands on padding is never used."""
        tensor = self._in_any_order(view)
        is_used = order != PADDING
        if len(tensor.channels) == len(order) and (tensor.channels == order)[is_used].all():
            return tensor.name
        positions = np.zeros(len(order), np.int64)
        positions[is_used] = tensor.positions(order[is_used])
        return self.op("Gather", tensor.name, positions, axis=1)

    def _read(self, view: View, order: np.ndarray) -> str:
        """Return the name of a tensor of floats with the channels in this order."""
        return self._as_float(self._in_order(view, order), view)

    def _as_float(self, name: str, view: View) -> str:
        """Convert a tensor from the type that is passed between nodes. Only INT8 has anything to do."""
        return name

    # Translating a node, up to its residual and its activation

    def _translate(self, node: Node) -> OnnxTensor:
        if isinstance(node, Input):
            return self._input(node)
        if is_dense(node):
            return self._dense(node)
        if isinstance(node, Argmax):
            return self._argmax(node)

        # The other nodes treat each channel by itself, so they keep whatever order their source has.
        stored = self._in_any_order(node.source)
        source = OnnxTensor(self._as_float(stored.name, node.source), stored.channels)
        if isinstance(node, Conv):
            name = self._depthwise(source, node)
        elif isinstance(node, MaxPool):
            name = self._max_pool(source.name, node)
        elif isinstance(node, Mean):
            name = self.op("GlobalAveragePool", source.name)
        elif isinstance(node, Combine):
            name = self._combine(source, node)
        else:
            assert isinstance(node, Resize)
            name = self._resize(source.name, node)
        return OnnxTensor(name, source.renumbered(node.source, node.output))

    def _input(self, node: Input) -> OnnxTensor:
        name = self.op("Cast", "pixels", to=helper.np_dtype_to_tensor_dtype(np.dtype(self.float_type)))
        name = self.op("Transpose", name, perm=[0, 3, 1, 2])
        name = self.op("Mul", name, node.scale.reshape(-1, 1, 1).astype(self.float_type))
        name = self.op("Add", name, node.shift.reshape(-1, 1, 1).astype(self.float_type))
        return OnnxTensor(name, node.output.channels)

    def _argmax(self, node: Argmax) -> OnnxTensor:
        logits = self._read(node.source, node.source.channels)
        logits = self._resize(logits, node)
        labels = self.op("ArgMax", logits, axis=1, keepdims=0)
        return OnnxTensor(self.op("Cast", labels, to=TensorProto.INT32), node.output.channels)

    def _max_pool(self, source: str, node: MaxPool) -> str:
        window = node.window
        return self.op("MaxPool", source, kernel_shape=window.kernel, strides=window.stride, pads=window.padding * 2)

    def _combine(self, source: OnnxTensor, node: Combine) -> str:
        other = self._read(node.other, source.renumbered(node.source, node.other))
        if node.multiply:
            return self.op("Mul", source.name, other)
        if node.other.size == node.source.size:
            return self.op("Add", source.name, other)
        # The other map is a single pixel. OpenCV 5 would fuse an Add into that pixel's convolution, and then fail.
        negated = self.op("Mul", other, self.float_type(-1))
        return self.op("Sub", source.name, negated)

    def _depthwise(self, source: OnnxTensor, node: Conv) -> str:
        width = len(source.channels)
        rows = source.positions(node.source.channels)
        layout = WeightLayout((width, 1, *node.window.kernel), rows, columns=np.zeros((len(rows), 1), int))
        return self._convolve(source.name, layout, width, node)

    def _dense(self, node: Conv) -> OnnxTensor:
        input_order = self._channel_order(node.source, node.groups, like=node.source)
        source = OnnxTensor(self._read(node.source, input_order), input_order)
        result = OnnxTensor("", self._channel_order(node.output, node.groups, like=node.residual))

        rows = result.positions(node.output.channels)
        inputs_per_group = len(input_order) // node.groups
        columns_by_group = source.positions(node.source.channels).reshape(node.groups, -1) % inputs_per_group
        columns = np.repeat(columns_by_group, len(rows) // node.groups, axis=0)
        layout = WeightLayout((len(result.channels), inputs_per_group, *node.window.kernel), rows, columns)

        reads_input = self.graph.producers(node.source) == [self.graph.input]
        extra_padding = self.graph.input.padding if reads_input else (0, 0)
        name = self._convolve(source.name, layout, node.groups, node, extra_padding)
        return OnnxTensor(name, result.channels)

    def _channel_order(self, view: View, groups: int, like: View | None) -> np.ndarray:
        """Choose the order in which a dense convolution reads or writes the view's channels.

        Without groups any order serves. The one that ``like`` is stored in then saves a Gather, so that one is
        chosen, unless it would more than double the work.
        """
        stored = self._in_any_order(like) if like else None
        if groups > 1:
            return view.channels
        if like and stored and len(stored.channels) <= 2 * len(view.channels):
            return stored.renumbered(like, view)
        padding = -len(view.channels) % self.vector
        return np.pad(view.channels, (0, padding), constant_values=PADDING)

    def _convolve(
        self, source: str, layout: WeightLayout, groups: int, node: Conv, extra_padding: tuple[int, int] = (0, 0)
    ) -> str:
        window = node.window
        padding = np.add(window.padding, extra_padding).tolist()
        if window.kernel == node.source.size != (1, 1) and not any(padding):
            self.takes_any_size = False  # its filters are made for the whole map
        weight, bias = self._parameters(node, layout)
        return self.op(
            "Conv",
            source,
            weight,
            bias,
            group=groups,
            kernel_shape=window.kernel,
            strides=window.stride,
            dilations=window.dilation,
            pads=padding * 2,
        )

    def _parameters(self, node: Conv, layout: WeightLayout) -> tuple[str | np.ndarray, str | np.ndarray]:
        """Return the convolution's weight and bias, as arrays or as the names of tensors."""
        weight = layout.place_weight(node.weight).astype(self.float_type)
        bias = layout.place_rows(node.bias).astype(self.float_type)
        return weight, bias

    def _resize(self, source: str, node: Resize) -> str:
        size = self._size_after(node)
        batch_and_channels = self.op("Slice", self.op("Shape", source), [0], [2])
        shape = self.op("Concat", batch_and_channels, size, axis=0)
        if node.bilinear:
            coordinates = "align_corners" if node.align_corners else "half_pixel"
            attributes = dict(mode="linear", coordinate_transformation_mode=coordinates)
        else:
            attributes = dict(mode="nearest", coordinate_transformation_mode="asymmetric", nearest_mode="floor")
        return self.op("Resize", source, "", "", shape, **attributes)

    def _size_after(self, node: Resize) -> str | list[int]:
        """Return the height and width to resize to. Reading them from another tensor lets the input's size vary."""
        if node.residual:
            same_size = self._in_any_order(node.residual)
        elif node.output.size == self.graph.input.source.size:
            same_size = self._tensor_of[self.graph.input]
        else:
            self.takes_any_size = False
            return list(node.output.size)
        return self.op("Slice", self.op("Shape", same_size.name), [2], [4])

    # Finishing a node

    def _add_residual(self, name: str, residual: str, node: Node) -> str:
        return self.op("Add", name, residual)

    def _activate(self, name: str, node: Node) -> str:
        activation = node.activation
        if activation.function == "leaky_relu":
            name = self.op("LeakyRelu", name, alpha=activation.slope)
        elif activation.function:  # a sigmoid or a swish, either of which may be hard
            is_hard = "hard" in activation.function
            gate = self.op("HardSigmoid", name, alpha=1 / 6) if is_hard else self.op("Sigmoid", name)
            name = gate if activation.function.endswith("sigmoid") else self.op("Mul", name, gate)

        if (activation.low, activation.high) == (0, np.inf):
            return self.op("Relu", name)
        if math.isfinite(activation.low) or math.isfinite(activation.high):
            return self.op("Clip", name, self.float_type(activation.low), self.float_type(activation.high))
        return name


def _part_holding(tensor: OnnxTensor, view: View) -> tuple[int, int]:
    """Return the start and the stop of a slice that has all of the view's channels that are in this tensor."""
    positions = np.flatnonzero(np.isin(tensor.channels, view.channels))
    if len(positions) == np.count_nonzero(tensor.channels != PADDING):
        return 0, len(tensor.channels)
    start = int(positions[0]) // _SLICE_STEP * _SLICE_STEP
    stop = math.ceil((positions[-1] + 1) / _SLICE_STEP) * _SLICE_STEP
    return start, stop
