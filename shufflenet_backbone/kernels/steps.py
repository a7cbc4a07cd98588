"""Each kind of node as kernel calls: its constants are packed once, and its steps made for any band of rows."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ..graph.graph import Combine, Conv, MaxPool, Mean, Node, Resize, View, Window, is_dense
from ..graph.quantising import by_weight
from . import ops
from .chains import source_rows
from .memory import Memory
from .operands import Epilogue, Kernel
from .processor import Processor
from .program import Constants, Step
from .tiling import SparseMatrix


class Band(NamedTuple):
    """Rows of a node's output, and what ``Memory.shift`` adds to the offsets of its source and its result."""

    rows: range
    source_shift: int
    result_shift: int


Emitter = Callable[[Band], Iterator[Step]]


class StepMaker:
    """Packs nodes' weights and tables into ``constants``, and gives the emitters of their steps."""

    def __init__(self, memory: Memory, constants: Constants, processor: Processor) -> None:
        self.memory, self.constants, self.processor = memory, constants, processor
        self.layout, self.quantisation, self.lanes = memory.layout, memory.quantisation, processor.lanes

    def emitter(self, node: Node, usual_rows: int) -> Emitter:
        """A function from a band of ``node`` to its steps. Tiles are sized for bands of ``usual_rows``."""
        match node:
            case Conv():
                return self._dense(node, usual_rows) if is_dense(node) else self._depthwise(node)
            case MaxPool():
                return self._max_pool(node)
            case Mean():
                return self._mean(node)
            case Combine():
                return self._combine(node)
        assert isinstance(node, Resize)
        return self._resize(node)

    def by_plane(self, view: View, *rows: np.ndarray | float) -> np.ndarray:
        """Values for each channel, as planes x rows x lanes. Unused lanes hold zero."""
        slots = self.layout.slots(view)
        table = np.zeros((len(rows), (slots.max() // self.lanes + 1) * self.lanes), np.float32)
        for index, values in enumerate(rows):
            table[index, slots] = values
        return table.reshape(len(rows), -1, self.lanes).swapaxes(0, 1)

    def real_from_stored(self, view: View) -> tuple[np.ndarray, np.ndarray]:
        """Each channel's scale and offset, such that ``real = stored * scale + offset``."""
        scale, zero = self.quantisation.of(view)
        return scale, -zero * scale

    def taps(self, node: Resize, axis: int) -> int:
        """Store ``node.taps(axis)`` as the table that ``ops.blend`` reads, and return where it starts."""
        first, second, weight = node.taps(axis)
        return self.constants.add(np.stack([first, second, weight.view(np.int32)], 1), "i4")

    def _planes(self, view: View) -> int:
        return self.constants.add(self.memory.plane_offsets(view), "i4")

    def _epilogue(
        self, node: Node, scale: np.ndarray | float, bias: np.ndarray | float, scaled: bool = True
    ) -> tuple[Epilogue, Callable[[Band, int], dict[str, int]]]:
        """The epilogue of a sum worth ``scale * sum + bias``, and the arguments for a band from a given plane on."""
        activation, integer, residual = (node.activation, self.quantisation.is_integer(node.output), node.residual)
        epilogue = Epilogue(
            integer, scaled, self.quantisation.is_integer(residual) if residual else None, activation.function
        )
        residual_scale, residual_offset = self.real_from_stored(residual) if residual else (0.0, 0.0)
        result_scale, zero = self.quantisation.of(node.output)
        # A clamp commutes with the result's scale, which can then be applied with the other factors.
        gain = 1.0 if activation.function else 1 / result_scale
        zero = zero + (0.5 if integer else 0.0)  # so that truncating to a byte rounds
        values = dict(
            scale=scale * gain,
            bias=(bias + residual_offset) * gain + (0 if activation.function else zero),
            residual_scale=residual_scale * gain,
            result_scale=1 / result_scale,
            result_zero=zero,
            **vars(activation),
        )
        table = self.constants.add(self.by_plane(node.output, *(values[row] for row in epilogue.rows)))
        planes = self._planes(residual) if residual else 0

        def arguments(band: Band, first_plane: int) -> dict[str, int]:
            return dict(
                epilogue=table + first_plane * len(epilogue.rows) * self.lanes,
                residual_planes=planes + first_plane,
                residual_start=band.rows.start * node.output.size[1] * self.lanes,
            )

        return epilogue, arguments

    def _dense(self, node: Conv, usual_rows: int) -> Emitter:
        integer = self.quantisation.is_integer(node.source)
        weight, scale, bias = node.weight, np.ones(1), node.bias
        if integer:
            weight, scale, bias = self.quantisation.integer_weights(node)
            zero = self.quantisation.of(node.source)[1] - (128 if self.processor.signed_dot else 0)
            bias = bias - scale * (weight * by_weight(node, zero)).sum((1, 2, 3))
        epilogue, epilogue_arguments = self._epilogue(
            node, scale, bias, integer or self.quantisation.is_integer(node.output)
        )

        pixel = self.layout.width(self.layout.graph.producers(node.source)[0])
        row, (row_stride, column_stride) = node.source.size[1] * pixel, node.window.stride
        rows, columns = np.indices(node.window.kernel).reshape(2, -1)
        offsets = self.memory.channel_offsets(node.source)[:, None] + rows * row + columns * pixel
        flat, width = node.window == Window(), node.output.size[1]
        matrix = SparseMatrix(node, weight, offsets, self.layout.slots(node.output), self.processor, integer)
        tiles = []
        may_spread = pixel == self.lanes and self.lanes >= ops.SPREAD * matrix.dot_width
        for tile in matrix.tiles(width * usual_rows if flat else width, may_spread):
            kernel = ops.Convolve(
                len(tile.planes), tile.pixels, pixel * column_stride, integer, epilogue, tile.quarters
            )
            arguments = dict(words=self.constants.add(tile.words, "i4"), word_count=len(tile.words), width=width)
            arguments.update(
                weights=self.constants.add(tile.weights, "i1" if integer else "f4"), row_step=row * row_stride
            )
            tiles.append((kernel, tile.planes, arguments))

        def emit(band: Band) -> Iterator[Step]:
            start = band.source_shift + band.rows.start * row * row_stride
            for kernel, planes, arguments in tiles:
                region = self.memory.region(node, band.result_shift, band.rows, planes, flat)
                yield Step(kernel, region, dict(arguments, start=start, **epilogue_arguments(band, planes.start)))

        return emit

    def _stencil(self, node: Conv | MaxPool) -> Callable[[Band], dict[str, int]]:
        fixed = dict(planes=self._planes(node.source), left=-node.window.padding[1], width=node.source.size[1])

        def arguments(band: Band) -> dict[str, int]:
            top, rows = (band.rows.start * node.window.stride[0] - node.window.padding[0], source_rows(node, band.rows))
            return dict(fixed, start=band.source_shift, top=top, first_row=rows.start, last_row=rows.stop - 1)

        return arguments

    def _one_step_emitter(
        self, node: Node, kernel: Kernel, arguments: Callable[[Band], dict[str, int]], flat: bool = False
    ) -> Emitter:
        return lambda band: iter(
            [Step(kernel, self.memory.region(node, band.result_shift, band.rows, flat=flat), arguments(band))]
        )

    def _depthwise(self, node: Conv) -> Emitter:
        integer, zero = self.quantisation.is_integer(node.source), self.quantisation.of(node.source)[1]
        weight, scale, bias = self.quantisation.integer_weights(node) if integer else (node.weight, 1.0, node.bias)
        epilogue, epilogue_arguments = self._epilogue(node, scale, bias)
        table = self.by_plane(node.output, *weight.reshape(len(weight), -1).T, zero - 128)
        weights = self.constants.add(table, "i1" if integer else "f4")
        stencil, scalars = self._stencil(node), dict(weights=weights, result_width=node.output.size[1])
        window = node.window
        together = ops.STENCIL_ROWS if window.stride[0] == 1 and window.kernel[0] <= 3 else 2

        def emit(band: Band) -> Iterator[Step]:
            rows = together if len(band.rows) >= together else 1
            kernel = ops.Depthwise(window.kernel, window.stride, integer, rows, bool(zero.any()), epilogue)
            yield Step(
                kernel,
                self.memory.region(node, band.result_shift, band.rows),
                scalars | stencil(band) | epilogue_arguments(band, 0),
            )

        return emit

    def _max_pool(self, node: MaxPool) -> Emitter:
        kernel = ops.Maximum(node.window.kernel, node.window.stride, self.quantisation.is_integer(node.source))
        return self._one_step_emitter(node, kernel, self._stencil(node))

    def _mean(self, node: Mean) -> Emitter:
        (scale, offset), (height, width) = self.real_from_stored(node.source), node.source.size
        epilogue, epilogue_arguments = self._epilogue(node, scale / (height * width), offset)
        scalars = dict(planes=self._planes(node.source), start=0, height=height, width=width)
        return self._one_step_emitter(
            node,
            ops.Total(self.quantisation.is_integer(node.source), epilogue),
            lambda band: scalars | epilogue_arguments(band, 0),
        )

    def _combine(self, node: Combine) -> Emitter:
        epilogue, epilogue_arguments = self._epilogue(node, 1.0, 0.0)
        scales = self.by_plane(node.output, *self.real_from_stored(node.source), *self.real_from_stored(node.other))
        scalars = dict(
            planes=self._planes(node.source), other_planes=self._planes(node.other), scales=self.constants.add(scales)
        )
        step = 1 if node.other.size == node.source.size else 0  # a single pixel is read again and again
        row = node.source.size[1] * self.lanes
        integer = self.quantisation.is_integer(node.source), self.quantisation.is_integer(node.other)

        def arguments(band: Band) -> dict[str, int]:
            start = band.rows.start * row
            return dict(scalars, start=start, other_start=start * step, other_step=step, **epilogue_arguments(band, 0))

        return self._one_step_emitter(node, ops.Pair(node.multiply, integer, epilogue), arguments, flat=True)

    def _resize(self, node: Resize) -> Emitter:
        epilogue, epilogue_arguments = self._epilogue(node, *self.real_from_stored(node.source))
        scalars = dict(
            planes=self._planes(node.source), start=0, width=node.source.size[1], result_width=node.output.size[1]
        )
        rows = self.taps(node, 0)
        scalars["columns"] = self.taps(node, 1)
        kernel = ops.Interpolate(self.quantisation.is_integer(node.source), epilogue)
        return self._one_step_emitter(
            node, kernel, lambda band: dict(scalars, rows=rows + 3 * band.rows.start, **epilogue_arguments(band, 0))
        )
