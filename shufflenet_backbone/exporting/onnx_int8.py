"""The graph in ONNX's QDQ form, laid out so that runtimes find their integer kernels.

A runtime runs an op in 8 bits only if each of its inputs is dequantised and its result is quantised straight away.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from onnx import TensorProto

from ..graph.graph import Conv, Node, View
from ..graph.tensor_quantising import Grid, TensorQuantisation
from .onnx_graph import Builder, Placing, Translation

_LARGEST_BIAS = 2**30  # in the 32 bits of a sum
# A slope of 0.1 puts every tenth byte exactly half way between two others, and runtimes round such ties differently.
_OFF_THE_TIES = 0.999


class Int8Translation(Translation):
    """Between nodes, maps are bytes."""

    def __init__(self, quantisation: TensorQuantisation, builder: Builder, vector: int = 16) -> None:
        self._quantisation = quantisation
        super().__init__(quantisation.graph, builder, vector=vector)

    def _grid_of(self, view: View) -> Grid | None:
        return self._quantisation.grid_of(self.graph.producers(view)[0])

    def _as_real(self, name: str, view: View) -> str:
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
        if before := self._quantisation.grid_before_activation(node):
            name = self._rounded(name, before)
        if node.activation.function == "leaky_relu":
            node = replace(node, activation=replace(node.activation, slope=node.activation.slope * _OFF_THE_TIES))
        return self._quantised(super()._activate(name, node), grid)

    def _parameters(self, node: Conv, placing: Placing) -> Sequence[str | np.ndarray]:
        source_grid = self._grid_of(node.source)
        if source_grid is None and node.source.size != (1, 1):  # by the stem, where weights are few and sensitive
            return super()._parameters(node, placing)
        if source_grid is None or not self._is_integer(node):
            # A last layer runs in FP32, but can be most of the file. OpenVINO on AVX2 cannot widen 8-bit weights.
            weight = self.op("Cast", placing.of_weight(node.weight).astype(np.float16), to=TensorProto.FLOAT)
            return weight, placing.of_rows(node.bias)
        return self._integer_parameters(node, placing, source_grid)

    def _integer_parameters(self, node: Conv, placing: Placing, source_grid: Grid) -> tuple[str, str]:
        weight, steps, bias = self._quantisation.integer_weights(node)
        # A filter that is all but zero would leave its bias too many steps.
        coarser = np.maximum(steps, np.abs(bias) / source_grid.step / _LARGEST_BIAS)
        weight = placing.of_weight(np.rint(weight * (steps / coarser).reshape(-1, 1, 1, 1))).astype(np.int8)
        weight_steps = placing.of_rows(coarser.clip(1e-20), padding=1).astype(np.float32)
        sum_steps = weight_steps * np.float32(source_grid.step)
        bias = np.rint(placing.of_rows(bias) / sum_steps).astype(np.int32)
        return (
            self.op("DequantizeLinear", weight, weight_steps, np.zeros(len(bias), np.int8), axis=0),
            self.op("DequantizeLinear", bias, sum_steps, np.zeros(len(bias), np.int32), axis=0),
        )

    def _is_integer(self, node: Conv) -> bool:
        return bool(self._grid_of(node.source) and self._quantisation.grid_of(node))

    def _quantised(self, name: str, grid: Grid) -> str:
        return self.op("QuantizeLinear", name, np.float32(grid.step), np.uint8(grid.zero))

    def _dequantised(self, name: str, grid: Grid) -> str:
        return self.op("DequantizeLinear", name, np.float32(grid.step), np.uint8(grid.zero))

    def _rounded(self, name: str, grid: Grid) -> str:
        return self._dequantised(self._quantised(name, grid), grid)
