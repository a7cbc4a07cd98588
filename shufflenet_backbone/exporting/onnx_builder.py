"""Builds an ONNX model one node at a time."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import TensorProto, helper, numpy_helper

OPSET = 17
IR_VERSION = 8


class OutputType(NamedTuple):
    """What an ONNX model declares about one of its outputs."""

    element: int  # such as TensorProto.FLOAT
    shape: Sequence[int | str | None]  # a size that varies is a name, or None


class Builder:
    """Collects the nodes and constants of an ONNX graph, and names them."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def op(self, kind: str, *inputs: str | ArrayLike, name: str | None = None, **attributes: Any) -> str:
        """Add a node, and return the name of its output. Inputs that are not names become constants."""
        input_names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        name = name or f"{kind.lower()}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, input_names, [name], name, **attributes))
        return name

    def op_with_outputs(self, count: int, kind: str, *inputs: str | ArrayLike, **attributes: Any) -> list[str]:
        """Add a node that has ``count`` outputs, and return their names."""
        name = self.op(kind, *inputs, **attributes)
        outputs = self.nodes[-1].output
        outputs.extend(f"{name}_{number}" for number in range(1, count))
        return list(outputs)

    def slice(self, source: str, start: int, stop: int, axis: int) -> str:
        """Add a node that takes ``start:stop`` along one axis, and return the name of its output."""
        return self.op("Slice", source, [start], [stop], [axis])

    def constant(self, value: ArrayLike, name: str | None = None) -> str:
        """Add a constant, and return its name. Python's numbers become int64 or float32."""
        array = np.asarray(value)
        if array.dtype == float:
            array = array.astype(np.float32)
        name = name or f"constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(array, name))
        return name

    def model(
        self, input_shape: Sequence[int | str], outputs: Mapping[str, tuple[int, Sequence[int | str | None]]]
    ) -> onnx.ModelProto:
        """Return the finished model.

        Args:
            input_shape: The shape of ``pixels``, its 8-bit input.
            outputs: The element type and the shape of each output, by name.
        """
        input_types = [helper.make_tensor_value_info("pixels", TensorProto.UINT8, input_shape)]
        output_types = [helper.make_tensor_value_info(name, *declared) for name, declared in outputs.items()]
        graph = helper.make_graph(self.nodes, "shufflenet", input_types, output_types, self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)
