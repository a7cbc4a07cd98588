"""Each kind of node as kernel calls: its constants are packed once, and its steps made for any band of rows."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ..graph.graph import Combine, Conv, MaxPool, Mean, Node, Resize, View, Window, is_dense
from ..graph.quantising import by_weight
from . import ops
from .convolve import SPREAD, Convolve
from .epilogue import CURVES, Epilogue
from .instructions import word_order
from .memory import Memory
from .operands import Kernel
from .processor import Processor
from .program import Constants, Step
from .stencils import Depthwise, FilterRow, Maximum
from .tiling import Machine, SparseMatrix, depthwise_tile, unrolling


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
        return scale, -(zero + self.processor.stored_offset * self.quantisation.is_integer(view)) * scale

    def taps(self, node: Resize, axis: int) -> int:
        """Store ``node.taps(axis)`` as the table that ``ops.Taps`` reads, and return where it starts."""
        first, second, weight = node.taps(axis)
        return self.constants.add(np.stack([first, second, weight.view(np.int32)], 1), "i4")

    def planes(self, view: View) -> int:
        """Store the offsets of the view's planes, and return where they start."""
        return self.constants.add(self.memory.plane_offsets(view), "i4")

    def _epilogue(
        self, node: Node, scale: np.ndarray | float, bias: np.ndarray | float, scaled: bool = True
    ) -> tuple[Epilogue, Callable[[Band, int], dict[str, int]]]:
        """The epilogue of a sum worth ``scale * sum + bias``, and the arguments for a band from a given plane on."""
        activation, integer, residual = (node.activation, self.quantisation.is_integer(node.output), node.residual)
        function = (
            ("max" if activation.slope <= 1 else "min") if activation.function == "leaky_relu" else activation.function
        )
        clamped = activation.low > -np.inf and not integer, activation.high < np.inf and not integer
        residual_is_integer = self.quantisation.is_integer(residual) if residual else None
        epilogue = Epilogue(integer, scaled or integer, residual_is_integer, function, clamped)
        residual_scale, residual_offset = self.real_from_stored(residual) if residual else (0.0, 0.0)
        result_scale, zero = self.quantisation.of(node.output)
        # A rectifier commutes with the result's scale, which can then be applied with the other factors.
        gain = 1.0 if function in CURVES else 1 / result_scale
        zero = zero + (0.5 if integer else 0.0)  # so that truncating to a byte rounds
        values = dict(
            scale=scale * gain,
            bias=(bias + residual_offset) * gain + (0 if function in CURVES else zero),
            residual_scale=residual_scale * gain,
            intercept=zero * (1 - activation.slope),
            result_scale=1 / result_scale,
            result_zero=zero,
            **vars(activation),
        )
        table = self.constants.add(self.by_plane(node.output, *(values[row] for row in epilogue.rows)))
        planes = self.planes(residual) if residual else 0

        def arguments(band: Band, first_plane: int) -> dict[str, int]:
            return dict(
                epilogue=table + first_plane * len(epilogue.rows) * self.lanes,
                residual_planes=planes + first_plane,
                residual_start=band.rows.start * node.output.size[1] * self.lanes,
            )

        return epilogue, arguments

    def _arithmetic(self, node: Conv) -> tuple[np.ndarray, Epilogue, Callable[[Band, int], dict[str, int]]]:
        """The weights to multiply the stored source by, and the epilogue that makes their sums right."""
        if not self.quantisation.is_integer(node.source):
            return node.weight, *self._epilogue(node, 1.0, node.bias, scaled=False)
        weight, scale, bias = self.quantisation.integer_weights(node)
        zero = self.quantisation.of(node.source)[1] + self.processor.stored_offset
        return weight, *self._epilogue(node, scale, bias - scale * (weight * by_weight(node, zero)).sum((1, 2, 3)))

    def _weights(self, vectors: np.ndarray, integer: bool) -> int:
        """Store vectors that have a word for each lane, and return where they start."""
        if not integer:
            return self.constants.add(vectors)
        order = word_order(self.processor)
        return self.constants.add(vectors.reshape(-1, len(order))[:, order], f"i{self.processor.integer_bytes}")

    def _dense(self, node: Conv, usual_rows: int) -> Emitter:
        integer, (weight, epilogue, epilogue_arguments) = (
            self.quantisation.is_integer(node.source),
            self._arithmetic(node),
        )
        pixel = self.layout.width(self.layout.graph.producers(node.source)[0])
        row, (row_stride, column_stride) = node.source.size[1] * pixel, node.window.stride
        rows, columns = np.indices(node.window.kernel).reshape(2, -1) * np.array(node.window.dilation)[:, None]
        offsets = self.memory.channel_offsets(node.source)[:, None] + rows * row + columns * pixel
        flat, width = node.window == Window(), node.output.size[1]
        matrix = SparseMatrix(node, weight, offsets, self.layout.slots(node.output), self.processor, integer)
        tiles = []
        may_spread = pixel == self.lanes and self.lanes >= SPREAD * matrix.word_width
        for tile in matrix.tiles(width * usual_rows if flat else width, may_spread):
            shape = len(tile.planes), tile.pixels, pixel * column_stride
            kernel = Convolve(*shape, integer, epilogue, tile.quarters, unrolling(len(tile.words), matrix.machine))
            arguments = dict(
                words=self.constants.add(np.append(tile.words, tile.words[0]), "i4"),  # the kernel reads one ahead
                word_count=len(tile.words),
                weights=self._weights(tile.weights, integer),
                source_row_step=row * row_stride,
            )
            tiles.append((kernel, tile.planes, arguments))

        def emit(band: Band) -> Iterator[Step]:
            start = band.source_shift + band.rows.start * row * row_stride
            for kernel, planes, arguments in tiles:
                region = self.memory.region(node, band.result_shift, band.rows, planes, flat)
                yield Step(kernel, region, dict(arguments, start=start, **epilogue_arguments(band, planes.start)))

        return emit

    def _stencil(self, node: Conv | MaxPool) -> Callable[[Band], dict[str, int]]:
        (height, width), window = node.source.size, node.window
        fixed = dict(source_planes=self.planes(node.source), source_height=height, source_width=width)
        return lambda band: dict(
            fixed, start=band.source_shift, top=band.rows.start * window.stride[0] - window.padding[0]
        )

    def _one_step_emitter(
        self, node: Node, kernel: Kernel, arguments: Callable[[Band], dict[str, int]], flat: bool = False
    ) -> Emitter:
        return lambda band: iter(
            [Step(kernel, self.memory.region(node, band.result_shift, band.rows, flat=flat), arguments(band))]
        )

    def _depthwise(self, node: Conv) -> Emitter:
        integer, (weight, epilogue, epilogue_arguments) = (
            self.quantisation.is_integer(node.source),
            self._arithmetic(node),
        )
        window, word_width, stencil = node.window, self.processor.word_width(integer), self._stencil(node)
        taps = self.by_plane(node.output, *weight.reshape(len(weight), -1).T).reshape(-1, *window.kernel, self.lanes)
        tables = dict(
            weights=self._weights(FilterRow(window, word_width).packed(taps), integer),
            zeros=self.constants.add(self.by_plane(node.output, self.quantisation.of(node.source)[1])),
        )

        def emit(band: Band) -> Iterator[Step]:
            size = len(band.rows), node.output.size[1]
            tile, by_weights = depthwise_tile(window, size, word_width, Machine.of(self.processor, integer))
            yield Step(
                Depthwise(window, integer, tile, by_weights, epilogue),
                self.memory.region(node, band.result_shift, band.rows),
                tables | stencil(band) | epilogue_arguments(band, 0),
            )

        return emit

    def _max_pool(self, node: MaxPool) -> Emitter:
        kernel = Maximum(node.window, self.quantisation.is_integer(node.source), (1, _pixels_together(node)))
        return self._one_step_emitter(node, kernel, self._stencil(node))

    def _mean(self, node: Mean) -> Emitter:
        (scale, offset), (height, width) = self.real_from_stored(node.source), node.source.size
        epilogue, epilogue_arguments = self._epilogue(node, scale / (height * width), offset)
        scalars = dict(source_planes=self.planes(node.source), source_height=height, source_width=width)
        return self._one_step_emitter(
            node,
            ops.Total(self.quantisation.is_integer(node.source), epilogue),
            lambda band: scalars | epilogue_arguments(band, 0),
        )

    def _combine(self, node: Combine) -> Emitter:
        epilogue, epilogue_arguments = self._epilogue(node, 1.0, 0.0)
        scales = self.by_plane(node.output, *self.real_from_stored(node.source), *self.real_from_stored(node.other))
        scalars = dict(
            source_planes=self.planes(node.source),
            other_planes=self.planes(node.other),
            scales=self.constants.add(scales),
        )
        step = 1 if node.other.size == node.source.size else 0  # a single pixel is read again and again
        row = node.source.size[1] * self.lanes
        integer = self.quantisation.is_integer(node.source), self.quantisation.is_integer(node.other)

        def arguments(band: Band) -> dict[str, int]:
            start = band.rows.start * row
            return dict(
                scalars,
                start=start,
                other_start=start * step,
                other_step=step * self.lanes,
                **epilogue_arguments(band, 0),
            )

        return self._one_step_emitter(node, ops.Pair(node.multiply, integer, epilogue), arguments, flat=True)

    def _resize(self, node: Resize) -> Emitter:
        epilogue, epilogue_arguments = self._epilogue(node, *self.real_from_stored(node.source))
        scalars = dict(
            source_planes=self.planes(node.source), source_width=node.source.size[1], columns=self.taps(node, 1)
        )
        rows = self.taps(node, 0)
        kernel = ops.Interpolate(self.quantisation.is_integer(node.source), _pixels_together(node), epilogue)
        return self._one_step_emitter(
            node, kernel, lambda band: dict(scalars, rows=rows + 3 * band.rows.start, **epilogue_arguments(band, 0))
        )


def _pixels_together(node: Node) -> int:
    """Four 8-bit pixels fill a vector."""
    return 4 if node.output.size[1] >= 4 else 1
