"""The traced graph in ONNX, rewritten exactly for general runtimes.

BatchNorm is already folded. Here, a shuffle becomes one Gather; any reordering before an ungrouped convolution
moves into its weights, which removes V2's shuffles; and layers are padded with zeros to whole vectors, so that
a runtime can keep its blocked layout from one to the next.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import TensorProto, helper, numpy_helper

from ..graph.graph import Argmax, Combine, Conv, Graph, Input, MaxPool, Mean, Node, Resize, View, is_dense

OPSET = 17
PADDING = -1  # in place of a channel's number


class OnnxTensor(NamedTuple):
    """An ONNX tensor, and the channel that each of its own channels holds."""

    name: str
    channels: np.ndarray

    def places(self, channels: np.ndarray) -> np.ndarray:
        """The position in this tensor of each of these channels, all of which it must hold."""
        order = np.argsort(self.channels)
        return order[np.searchsorted(self.channels, channels, sorter=order)]


class Placing(NamedTuple):
    """Where a convolution's weights go in those of its ``Conv``, whose channels are padded and in another order."""

    shape: tuple[int, ...]
    rows: np.ndarray
    columns: np.ndarray  # for each row

    def of_weight(self, weight: np.ndarray) -> np.ndarray:
        """The weight in its place, among zeros."""
        placed = np.zeros(self.shape)
        placed[self.rows[:, None], self.columns] = weight
        return placed

    def of_rows(self, values: np.ndarray, padding: float = 0) -> np.ndarray:
        """A value for each output channel, in its place."""
        placed = np.full(self.shape[0], padding, float)
        placed[self.rows] = values
        return placed


class Builder:
    """Collects the nodes and constants of an ONNX graph, and names them."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def op(self, kind: str, *inputs: str | ArrayLike, name: str | None = None, **attributes: Any) -> str:
        """Add a node. Inputs that are not names become constants."""
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        name = name or f"{kind.lower()}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, [name], name, **attributes))
        return name

    def constant(self, value: ArrayLike, name: str | None = None) -> str:
        """Add a constant. Python's numbers become int64 or float32."""
        array, name = np.asarray(value), name or f"constant_{len(self.constants)}"
        self.constants.append(
            numpy_helper.from_array(array.astype(np.float32) if array.dtype == float else array, name)
        )
        return name

    def op_with_outputs(self, count: int, kind: str, *inputs: str | ArrayLike, **attributes: Any) -> list[str]:
        """Add a node that has ``count`` outputs, and return their names."""
        name = self.op(kind, *inputs, **attributes)
        self.nodes[-1].output.extend(f"{name}_{number}" for number in range(1, count))
        return list(self.nodes[-1].output)

    def model(
        self, input_shape: Sequence[int | str], outputs: dict[str, tuple[int, Sequence[int | str | None]]]
    ) -> onnx.ModelProto:
        """The finished model, with the 8-bit input ``pixels``. ``outputs`` gives each name's element type and shape."""
        inputs = [helper.make_tensor_value_info("pixels", TensorProto.UINT8, input_shape)]
        results = [helper.make_tensor_value_info(name, *description) for name, description in outputs.items()]
        graph = helper.make_graph(self.nodes, "shufflenet", inputs, results, self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=8)


class Translation:
    """Adds ``graph`` to ``builder``, reading batch x height x width x RGB from ``pixels``."""

    def __init__(self, graph: Graph, builder: Builder, half: bool = False, vector: int = 16) -> None:
        grouped = any(is_dense(node) and node.groups > 1 for node in graph.nodes)
        self.graph, self.op, self.vector = graph, builder.op, 1 if grouped else vector  # padded groups measure slower
        self.real = np.float16 if half else np.float32
        self.takes_any_size = True
        self._tensor_of: dict[Node, OnnxTensor] = {}
        self._joined: dict[object, OnnxTensor] = {}
        for node in graph.nodes:
            held = self._translate(node)
            if node.residual:
                sum_of = self._renumbered(held, node.output, node.residual)
                held = held._replace(name=self._add_residual(held.name, self._read(node.residual, sum_of), node))
            self._tensor_of[node] = held._replace(name=self._activate(held.name, node))

    def output(self, view: View) -> str:
        """In its true order, and in FP32 unless it holds labels."""
        name = self._read(view, view.channels)
        labels = isinstance(self.graph.whole_producer(view), Argmax)
        return name if labels or self.real == np.float32 else self.op("Cast", name, to=TensorProto.FLOAT)

    def _in_any_order(self, view: View) -> OnnxTensor:
        """A tensor with all of the view's channels, in any order and among others: the cheapest to make."""
        pieces = []
        for held in map(self._tensor_of.__getitem__, self.graph.producers(view)):
            places = np.flatnonzero(np.isin(held.channels, view.channels))
            start, stop = int(places[0]) // 4 * 4, -(-int(places[-1] + 1) // 4) * 4
            whole = len(places) == (held.channels != PADDING).sum()
            pieces.append((held, 0, len(held.channels)) if whole else (held, start, stop))
        key = tuple((held.name, start, stop) for held, start, stop in pieces)
        if key not in self._joined:
            names = [
                held.name if stop - start == len(held.channels) else self.op("Slice", held.name, [start], [stop], [1])
                for held, start, stop in pieces
            ]
            channels = np.concatenate([held.channels[start:stop] for held, start, stop in pieces])
            self._joined[key] = OnnxTensor(self.op("Concat", *names, axis=1) if names[1:] else names[0], channels)
        return self._joined[key]

    def _in_order(self, view: View, wanted: np.ndarray) -> str:
        """A tensor with exactly these channels. What lands on padding is never used."""
        held, real = self._in_any_order(view), wanted != PADDING
        if len(held.channels) == len(wanted) and (held.channels == wanted)[real].all():
            return held.name
        return self.op(
            "Gather", held.name, np.where(real, held.places(np.where(real, wanted, wanted.max())), 0), axis=1
        )

    def _read(self, view: View, wanted: np.ndarray) -> str:
        """``_in_order``, as real numbers."""
        return self._as_real(self._in_order(view, wanted), view)

    def _as_real(self, name: str, view: View) -> str:
        """The values of a tensor that holds this view, as it is stored between nodes."""
        return name

    def _add_residual(self, name: str, residual: str, node: Node) -> str:
        return self.op("Add", name, residual)

    @staticmethod
    def _renumbered(held: OnnxTensor, before: View, after: View) -> np.ndarray:
        """``held``'s channels, with those of ``before`` replaced by their counterparts and the rest by padding."""
        channels = np.full(len(held.channels), PADDING)
        channels[held.places(before.channels)] = after.channels
        return channels

    def _channel_order(self, view: View, groups: int, like: OnnxTensor | None, counterparts: View) -> np.ndarray:
        """Where a convolution has the view's channels. Without groups, any order serves, so ``like``'s is kept."""
        if groups > 1:
            return view.channels
        if like is not None and len(like.channels) <= 2 * len(view.channels):
            return self._renumbered(like, counterparts, view)
        padding = -len(view.channels) % self.vector
        return np.pad(view.channels, (0, padding), constant_values=PADDING)

    def _by_channel(self, values: np.ndarray) -> np.ndarray:
        return values.reshape(-1, 1, 1).astype(self.real)

    def _translate(self, node: Node) -> OnnxTensor:
        if isinstance(node, Input):
            name = self.op("Cast", "pixels", to=helper.np_dtype_to_tensor_dtype(np.dtype(self.real)))
            name = self.op("Mul", self.op("Transpose", name, perm=[0, 3, 1, 2]), self._by_channel(node.scale))
            return OnnxTensor(self.op("Add", name, self._by_channel(node.shift)), node.output.channels)
        if is_dense(node):
            return self._dense(node)
        if isinstance(node, Argmax):
            logits = self._resize(self._read(node.source, node.source.channels), node)
            labels = self.op("Cast", self.op("ArgMax", logits, axis=1, keepdims=0), to=TensorProto.INT32)
            return OnnxTensor(labels, node.output.channels)

        source = self._in_any_order(node.source)
        source = source._replace(name=self._as_real(source.name, node.source))
        channels = self._renumbered(source, node.source, node.output)
        if isinstance(node, Conv):
            rows = source.places(node.source.channels)
            placing = Placing((len(channels), 1, *node.window.kernel), rows, np.zeros((len(rows), 1), int))
            name = self._convolve(source.name, placing, len(channels), node)
        elif isinstance(node, MaxPool):
            window = node.window
            name = self.op(
                "MaxPool", source.name, kernel_shape=window.kernel, strides=window.stride, pads=window.padding * 2
            )
        elif isinstance(node, Mean):
            name = self.op("GlobalAveragePool", source.name)
        elif isinstance(node, Combine):
            other = self._read(node.other, self._renumbered(source, node.source, node.other))
            if node.multiply or node.other.size == node.source.size:
                name = self.op("Mul" if node.multiply else "Add", source.name, other)
            else:  # OpenCV 5 would fuse an Add into the one pixel's convolution, and then fail
                name = self.op("Sub", source.name, self.op("Mul", other, self.real(-1)))
        else:
            assert isinstance(node, Resize)
            name = self._resize(source.name, node)
        return OnnxTensor(name, channels)

    def _dense(self, node: Conv) -> OnnxTensor:
        from_input = self.graph.producers(node.source) == [self.graph.input]
        read = self._channel_order(node.source, node.groups, self._in_any_order(node.source), node.source)
        source = OnnxTensor(self._read(node.source, read), read)
        residual = self._in_any_order(node.residual) if node.residual else None
        result = OnnxTensor("", self._channel_order(node.output, node.groups, residual, node.residual or node.output))

        rows, per_group = result.places(node.output.channels), len(read) // node.groups
        columns = np.repeat(source.places(node.source.channels).reshape(node.groups, -1), len(rows) // node.groups, 0)
        placing = Placing((len(result.channels), per_group, *node.window.kernel), rows, columns % per_group)
        padding = self.graph.input.padding if from_input else (0, 0)
        return result._replace(name=self._convolve(source.name, placing, node.groups, node, padding))

    def _parameters(self, node: Conv, placing: Placing) -> Sequence[str | np.ndarray]:
        """The weight and the bias of the node's ``Conv``."""
        return placing.of_weight(node.weight).astype(self.real), placing.of_rows(node.bias).astype(self.real)

    def _convolve(
        self, source: str, placing: Placing, groups: int, node: Conv, padding: tuple[int, int] = (0, 0)
    ) -> str:
        if node.window.kernel == node.source.size != (1, 1) and not (any(node.window.padding) or any(padding)):
            self.takes_any_size = False  # its filters are made for the whole map
        pads = np.add(node.window.padding, padding).tolist() * 2
        return self.op(
            "Conv",
            source,
            *self._parameters(node, placing),
            group=groups,
            kernel_shape=node.window.kernel,
            strides=node.window.stride,
            dilations=node.window.dilation,
            pads=pads,
        )

    def _resize(self, source: str, node: Resize) -> str:
        """To the size of the map that it will be added to, or of the input, so that the size stays dynamic."""
        like = self._in_any_order(node.residual).name if node.residual else self._tensor_of[self.graph.input].name
        if not node.residual and node.output.size != self.graph.input.source.size:
            size: str | list[int] = list(node.output.size)
            self.takes_any_size = False
        else:
            size = self.op("Slice", self.op("Shape", like), [2], [4])
        shape = self.op("Concat", self.op("Slice", self.op("Shape", source), [0], [2]), size, axis=0)
        if node.bilinear:
            attributes = dict(
                mode="linear", coordinate_transformation_mode="align_corners" if node.align_corners else "half_pixel"
            )
        else:
            attributes = dict(mode="nearest", coordinate_transformation_mode="asymmetric", nearest_mode="floor")
        return self.op("Resize", source, "", "", shape, **attributes)

    def _activate(self, name: str, node: Node) -> str:
        function, low, high = node.activation.function, node.activation.low, node.activation.high
        if function == "leaky_relu":
            name = self.op("LeakyRelu", name, alpha=node.activation.slope)
        elif function:
            gate = self.op("HardSigmoid", name, alpha=1 / 6) if "hard" in function else self.op("Sigmoid", name)
            name = gate if function.endswith("sigmoid") else self.op("Mul", name, gate)
        if (low, high) == (0, np.inf):
            return self.op("Relu", name)
        return self.op("Clip", name, self.real(low), self.real(high)) if np.isfinite([low, high]).any() else name
