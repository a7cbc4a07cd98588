"""Translates the graph into ONNX's QDQ form, laid out so that runtimes find their integer kernels.

QDQ means that each op stands between DequantizeLinear and QuantizeLinear nodes. A runtime runs an op in 8 bits only if
each of its inputs is dequantised and its result is quantised straight away.
"""

from dataclasses import replace

import numpy as np
from onnx import TensorProto

from ..graph.graph import Conv, Node, View
from ..graph.tensor_quantising import Grid, TensorQuantisation
from .onnx_builder import Builder
from .onnx_graph import Translation, WeightLayout

_LARGEST_BIAS = 2**30  # in the 32 bits of a sum
# A slope of 0.1 puts every tenth byte exactly half way between two others, and runtimes round such ties differently.
_OFF_THE_TIES = 0.999


class Int8Translation(Translation):
    """A translation in which the maps between nodes are bytes.

    Args:
        quantisation: The traced graph, with the grid of values that each map is rounded to.
        builder: Receives the nodes.
        vector: Layers are padded to a multiple of this many channels.
    """

    def __init__(self, quantisation: TensorQuantisation, builder: Builder, vector: int = 16) -> None:
        self._quantisation = quantisation
        super().__init__(quantisation.graph, builder, vector=vector)

    def _as_float(self, name: str, view: View) -> str:
        grid = self._grid_of(view)
        return self._dequantised(name, grid) if grid else name

    def _add_residual(self, name: str, residual: str, node: Node) -> str:
        if isinstance(node, Conv) and self._is_integer(node):
            name = self._rounded(name, self._quantisation.grid_before_sum(node))
        return super()._add_residual(name, residual, node)

    def _activate(self, name: str, node: Node) -> str:
        grid = self._quantisation.grid_of(node)
        if grid is None:
            return super()._activate(name, node)
        grid_before = self._quantisation.grid_before_activation(node)
        if grid_before:
            name = self._rounded(name, grid_before)
        if node.activation.function == "leaky_relu":
            activation = replace(node.activation, slope=node.activation.slope * _OFF_THE_TIES)
            node = replace(node, activation=activation)
        return self._quantised(super()._activate(name, node), grid)

    def _parameters(self, node: Conv, layout: WeightLayout) -> tuple[str | np.ndarray, str | np.ndarray]:
        source_grid = self._grid_of(node.source)
        if source_grid is None and node.source.size != (1, 1):
            # This layer is near the input, where the weights are few and sensitive. They stay in FP32.
            return super()._parameters(node, layout)
        if source_grid is None or not self._is_integer(node):
            # A last layer runs in FP32, but can be most of the file. Its weights are stored in FP16, because
            # OpenVINO on AVX2 cannot widen 8-bit ones.
            weight = self.op("Cast", layout.place_weight(node.weight).astype(np.float16), to=TensorProto.FLOAT)
            return weight, layout.place_rows(node.bias)
        return self._integer_parameters(node, layout, source_grid)

    def _integer_parameters(self, node: Conv, layout: WeightLayout, source_grid: Grid) -> tuple[str, str]:
        """Add an 8-bit weight and a 32-bit bias, and return the names of their dequantised values."""
        weight, steps, bias = self._quantisation.integer_weights(node)
        # A filter that is nearly zero has so fine a step that its bias would overflow. It gets a coarser one.
        coarser_steps = np.maximum(steps, np.abs(bias) / source_grid.step / _LARGEST_BIAS)
        weight = np.rint(weight * (steps / coarser_steps).reshape(-1, 1, 1, 1))
        weight = layout.place_weight(weight).astype(np.int8)
        weight_steps = layout.place_rows(coarser_steps.clip(1e-20), padding=1).astype(np.float32)

        bias_steps = weight_steps * np.float32(source_grid.step)
        bias = np.rint(layout.place_rows(bias) / bias_steps).astype(np.int32)
        return (
            self.op("DequantizeLinear", weight, weight_steps, np.zeros(len(bias), np.int8), axis=0),
            self.op("DequantizeLinear", bias, bias_steps, np.zeros(len(bias), np.int32), axis=0),
        )

    def _grid_of(self, view: View) -> Grid | None:
        """Return the grid that the view is rounded to, or None if it stays in FP32."""
        return self._quantisation.grid_of(self.graph.producers(view)[0])

    def _is_integer(self, node: Conv) -> bool:
        """Return whether the convolution both reads and writes bytes."""
        return self._grid_of(node.source) is not None and self._quantisation.grid_of(node) is not None

    def _quantised(self, name: str, grid: Grid) -> str:
        return self.op("QuantizeLinear", name, np.float32(grid.step), np.uint8(grid.zero))

    def _dequantised(self, name: str, grid: Grid) -> str:
        return self.op("DequantizeLinear", name, np.float32(grid.step), np.uint8(grid.zero))

    def _rounded(self, name: str, grid: Grid) -> str:
        return self._dequantised(self._quantised(name, grid), grid)
