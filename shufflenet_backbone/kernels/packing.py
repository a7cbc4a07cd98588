"""This module packs weights and tables into a program's constants, in the forms that the kernels read."""

from typing import NamedTuple

import numpy as np

from ..graph.graph import COLUMNS, Activation, Conv, Node, Resize, View
from ..graph.quantising import by_weight
from .epilogue import CURVES, Epilogue
from .instructions import word_order
from .memory import Memory
from .processor import Processor
from .program import Constants

ROUNDING_BIAS = 0.5  # added before a value is truncated to 8 bits, so that it rounds to the nearest


class PackedEpilogue(NamedTuple):
    """An epilogue, and where its tables lie in the constants."""

    epilogue: Epilogue
    table: int
    residual_planes: int
    width: int  # of the result, in pixels
    lanes: int

    def scalars(self, first_row: int, first_plane: int = 0) -> dict[str, int]:
        """Return the epilogue's arguments for a region that starts at that row and plane."""
        return dict(
            epilogue=self.table + first_plane * len(self.epilogue.parameters) * self.lanes,
            residual_planes=self.residual_planes + first_plane,
            residual_start=first_row * self.width * self.lanes,
        )


class Packer:
    """The writer of one program's constants. Each ``add_`` method stores something and says where it lies."""

    def __init__(self, memory: Memory, constants: Constants, processor: Processor) -> None:
        self.memory = memory
        self.constants = constants
        self.processor = processor
        self.layout = memory.layout
        self.quantisation = memory.quantisation
        self.lanes = processor.lanes

    def by_plane(self, view: View, *parameters: np.ndarray | float) -> np.ndarray:
        """Arrange parameters, each with a value for every channel, as planes x parameters x lanes.

        Lanes that hold no channel get zero.
        """
        slots = self.layout.slots(view)
        planes = slots.max() // self.lanes + 1
        table = np.zeros((len(parameters), planes * self.lanes), np.float32)
        for index, values in enumerate(parameters):
            table[index, slots] = values
        return table.reshape(len(parameters), planes, self.lanes).swapaxes(0, 1)

    def scale_and_shift(self, view: View) -> tuple[np.ndarray, np.ndarray]:
        """Return each channel's scale and shift, such that ``real = stored * scale + shift``."""
        scale, zero = self.quantisation.scale_and_zero(view)
        if self.quantisation.is_integer(view):
            zero = zero + self.processor.stored_shift
        return scale, -zero * scale

    def add_taps(self, node: Resize, axis: int) -> int:
        """Store the table that ``ops.Taps`` reads for one axis of a resize."""
        first, second, weight = node.taps(axis)
        return self.constants.add(np.stack([first, second, weight.view(np.int32)], 1), "i4")

    def add_plane_offsets(self, view: View) -> int:
        """Store the offsets of the view's planes."""
        return self.constants.add(self.memory.plane_offsets(view), "i4")

    def add_weights(self, vectors: np.ndarray, integer: bool) -> int:
        """Store vectors of weights, which have a word for each lane."""
        if not integer:
            return self.constants.add(vectors)
        order = word_order(self.processor)
        return self.constants.add(vectors.reshape(-1, len(order))[:, order], f"i{self.processor.integer_bytes}")

    def add_epilogue(
        self, node: Node, scale: np.ndarray | float, bias: np.ndarray | float, scaled: bool = True
    ) -> PackedEpilogue:
        """Store the epilogue of a kernel whose sums stand for the real values ``scale * sum + bias``.

        If ``scaled`` is false, the scale must be 1. An FP32 result then skips multiplying by it.
        """
        epilogue = self._epilogue_of(node, scaled)
        residual_scale, residual_shift = self.scale_and_shift(node.residual) if node.residual else (0.0, 0.0)
        result_scale, result_zero = self.quantisation.scale_and_zero(node.output)
        if epilogue.integer:
            result_zero = result_zero + ROUNDING_BIAS

        # ReLU and leaky ReLU commute with the result's scale, so it can be folded into the scale and the bias.
        is_folded = epilogue.function not in CURVES
        folded_scale = 1 / result_scale if is_folded else 1.0
        folded_zero = result_zero if is_folded else 0
        values: dict[str, np.ndarray | float] = dict(
            scale=scale * folded_scale,
            bias=(bias + residual_shift) * folded_scale + folded_zero,
            residual_scale=residual_scale * folded_scale,
            slope=node.activation.slope,
            intercept=result_zero * (1 - node.activation.slope),
            result_scale=1 / result_scale,
            result_zero=result_zero,
            low=node.activation.low,
            high=node.activation.high,
        )
        parameters = [values[name] for name in epilogue.parameters]
        table = self.constants.add(self.by_plane(node.output, *parameters))
        residual_planes = self.add_plane_offsets(node.residual) if node.residual else 0
        return PackedEpilogue(epilogue, table, residual_planes, node.output.size[COLUMNS], self.lanes)

    def weight_and_epilogue(self, node: Conv) -> tuple[np.ndarray, PackedEpilogue]:
        """Return the weights to multiply the stored source by, and store the epilogue that makes their sums right."""
        if not self.quantisation.is_integer(node.source):
            return node.weight, self.add_epilogue(node, 1.0, node.bias, scaled=False)
        weight, scale, bias = self.quantisation.integer_weights(node)
        # The kernels multiply stored values as they are, so the bias takes back what the zero points add to a sum.
        _, zero = self.quantisation.scale_and_zero(node.source)
        stored_zero = zero + self.processor.stored_shift
        sum_of_zeros = (weight * by_weight(node, stored_zero)).sum((1, 2, 3))
        return weight, self.add_epilogue(node, scale, bias - scale * sum_of_zeros)

    def _epilogue_of(self, node: Node, scaled: bool) -> Epilogue:
        integer = self.quantisation.is_integer(node.output)
        clamped_below = node.activation.low > -np.inf and not integer
        clamped_above = node.activation.high < np.inf and not integer
        return Epilogue(
            integer=integer,
            scaled=scaled or integer,
            residual_is_integer=self.quantisation.is_integer(node.residual) if node.residual else None,
            function=_epilogue_function(node.activation),
            clamped=(clamped_below, clamped_above),
        )


def _epilogue_function(activation: Activation) -> str | None:
    if activation.function == "leaky_relu":
        return "max" if activation.slope <= 1 else "min"
    return activation.function
