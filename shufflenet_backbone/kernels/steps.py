"""Each kind of node as kernel calls: its constants are packed once, and its steps made for any band of rows."""

from collections.abc import Callable, Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np

from ..deploy.graph import Combine, Conv, MaxPool, Mean, Node, Resize, View, Window
from ..deploy.quantising import by_weight
from . import ops
from .layout import Repack, is_dense, output_groups
from .memory import Memory
from .operands import Finish, Kernel
from .processor import Processor
from .program import Constants, Step
from .tiling import choose_tiles


class Band(NamedTuple):
    rows: range
    source_shift: int
    result_shift: int


Emitter = Callable[[Band], Iterator[Step]]


class StepMaker:
    def __init__(self, memory: Memory, constants: Constants, processor: Processor) -> None:
        self.memory, self.constants, self.processor = memory, constants, processor
        self.layout, self.quantisation, self.lanes = memory.layout, memory.quantisation, processor.lanes

    def emitter(self, node: Node, usual_rows: int) -> Emitter:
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

    def by_plane(self, node: Node, *rows: np.ndarray | float) -> np.ndarray:
        """Values for each output channel, as planes x rows x lanes. Unused lanes hold zero."""
        table = np.zeros((len(rows), len(self.layout.planes[node]) * self.lanes), np.float32)
        slots = self.layout.slots(node.output)
        for index, values in enumerate(rows):
            table[index, slots] = values
        return table.reshape(len(rows), -1, self.lanes).swapaxes(0, 1)

    def real_from_stored(self, view: View) -> tuple[np.ndarray, np.ndarray]:
        scale, zero = self.quantisation.of(view)
        return scale, -zero * scale

    def taps(self, node: Resize, axis: int) -> int:
        first, second, weight = node.taps(axis)
        return self.constants.add(np.stack([first, second, weight.view(np.int32)], 1), "i4")

    def _planes(self, view: View) -> int:
        return self.constants.add(self.memory.plane_offsets(view), "i4")

    def _finish(
        self, node: Node, scale: np.ndarray | float, bias: np.ndarray | float, scaled: bool = True
    ) -> tuple[Finish, Callable[[Band, int], dict[str, int]]]:
        """How to finish a sum worth ``scale * sum + bias``, and the arguments for a band from a given plane on."""
        activation, integer, residual = node.activation, self.quantisation.is_integer(node.output), node.residual
        finish = Finish(integer, scaled, residual and self.quantisation.is_integer(residual), activation.function)
        residual_scale, residual_offset = self.real_from_stored(residual) if residual else (0.0, 0.0)
        gain, zero = self._gain(node), self.quantisation.of(node.output)[1] + 0.5 * integer
        values = dict(
            scale=scale * gain,
            bias=(bias + residual_offset) * gain + (0 if activation.function else zero),
            residual_scale=residual_scale * gain,
            result_scale=1 / self.quantisation.of(node.output)[0],
            result_zero=zero,
            **vars(activation),
        )
        table = self.constants.add(self.by_plane(node, *(values[row] for row in finish.rows)))
        planes = self._planes(residual) if residual else 0

        def arguments(band: Band, first_plane: int) -> dict[str, int]:
            return dict(
                finish=table + first_plane * len(finish.rows) * self.lanes,
                residual_planes=planes + first_plane,
                residual_start=band.rows.start * node.output.size[1] * self.lanes,
            )

        return finish, arguments

    def _gain(self, node: Node) -> np.ndarray | float:
        """A clamp commutes with the result's scale, which can then be applied with the other factors."""
        return 1.0 if node.activation.function else 1 / self.quantisation.of(node.output)[0]

    def _dense(self, node: Conv, usual_rows: int) -> Emitter:
        integer = self.quantisation.is_integer(node.source)
        weight, scale, bias = node.weight, np.ones(1), node.bias
        if integer:
            weight, scale, bias = self.quantisation.integer_weights(node)
            zero = self.quantisation.of(node.source)[1] - 128 * self.processor.signed_dot
            bias = bias - scale * (weight * by_weight(node, zero)).sum((1, 2, 3))
        finish, finishing = self._finish(node, scale, bias, integer or self.quantisation.is_integer(node.output))

        pixel = self.layout.width(self.layout.graph.producers(node.source)[0])
        row, (row_stride, column_stride) = node.source.size[1] * pixel, node.window.stride
        dot_width = self.processor.dot_width if integer else 1
        rows, columns = np.indices(node.window.kernel).reshape(2, -1)
        offsets = self.memory.channel_offsets(node.source)[:, None] + rows * row + columns * pixel
        flat, width = node.window == Window(), node.output.size[1]

        tiles = []
        for planes, words, matrix in self._blocks(node, weight, offsets, dot_width):
            word_list, first = self.constants.add(words, "i4"), 0
            for count, pixels in choose_tiles(len(planes), width * usual_rows if flat else width, self.processor)[1]:
                packed = matrix[first : first + count].transpose(2, 0, 1, 3)
                arguments = dict(words=word_list, word_count=len(words), row_step=row * row_stride, width=width)
                arguments["weights"] = self.constants.add(packed, "i1" if integer else "f4")
                kernel = ops.Convolve(count, pixels, pixel * column_stride, integer, finish)
                tiles.append((kernel, planes[first : first + count], arguments))
                first += count

        def emit(band: Band) -> Iterator[Step]:
            start = band.source_shift + band.rows.start * row * row_stride
            for kernel, planes, arguments in tiles:
                region = self.memory.region(node, band.result_shift, band.rows, planes, flat)
                yield Step(kernel, region, dict(arguments, start=start, **finishing(band, planes.start)))

        return emit

    def _blocks(
        self, node: Conv, weight: np.ndarray, offsets: np.ndarray, dot_width: int
    ) -> Iterator[tuple[range, np.ndarray, np.ndarray]]:
        """Runs of planes that read the same words: the words' offsets, and planes x lanes x words x dot_width."""
        slots, groups = self.layout.slots(node.output), output_groups(node)
        weight, offsets = weight.reshape(len(weight), -1), offsets.reshape(node.groups, -1)
        if isinstance(node, Repack):  # each channel is a group of its own
            groups, weight, offsets = np.arange(len(weight)), weight.diagonal()[:, None], offsets.T
        groups_of: list[set[int]] = [set() for _ in self.layout.planes[node]]
        for plane, group in zip((slots // self.lanes).tolist(), groups.tolist(), strict=True):
            groups_of[plane].add(group)
        for read, run in groupby(range(len(groups_of)), key=groups_of.__getitem__):
            first, *rest = run
            planes = range(first, first + 1 + len(rest))
            words = np.unique(offsets[list(read)] // dot_width)
            matrix = np.zeros((len(planes) * self.lanes, len(words) * dot_width), np.float32)
            for group in read:
                members = np.flatnonzero((groups == group) & np.isin(slots // self.lanes, planes))
                columns = np.searchsorted(words, offsets[group] // dot_width) * dot_width + offsets[group] % dot_width
                matrix[np.ix_(slots[members] - first * self.lanes, columns)] = weight[members]
            yield planes, words * dot_width, matrix.reshape(len(planes), self.lanes, len(words), dot_width)

    def _stencil(self, node: Conv | MaxPool) -> Callable[[Band], dict[str, int]]:
        planes, (height, width), window = self._planes(node.source), node.source.size, node.window
        fixed = dict(planes=planes, left=-window.padding[1], height=height, width=width)
        return lambda band: dict(fixed, start=band.source_shift, top=band.rows.start * window.stride[0] - window.padding[0])

    def _single(self, node: Node, kernel: Kernel, arguments: Callable[[Band], dict[str, int]], flat: bool = False) -> Emitter:
        return lambda band: iter([Step(kernel, self.memory.region(node, band.result_shift, band.rows, flat=flat), arguments(band))])

    def _depthwise(self, node: Conv) -> Emitter:
        (scale, zero), taps = self.quantisation.of(node.source), node.weight.reshape(len(node.weight), -1).T
        finish, finishing = self._finish(node, 1.0, node.bias - zero * scale * taps.sum(0), scaled=False)
        weights = self.constants.add(self.by_plane(node, *(taps * scale * self._gain(node)), zero))
        kernel = ops.Depthwise(node.window.kernel, node.window.stride, self.quantisation.is_integer(node.source), finish)
        stencil, own = self._stencil(node), dict(weights=weights, result_width=node.output.size[1])
        return self._single(node, kernel, lambda band: own | stencil(band) | finishing(band, 0))

    def _max_pool(self, node: MaxPool) -> Emitter:
        kernel = ops.Maximum(node.window.kernel, node.window.stride, self.quantisation.is_integer(node.source))
        return self._single(node, kernel, self._stencil(node))

    def _mean(self, node: Mean) -> Emitter:
        (scale, offset), (height, width) = self.real_from_stored(node.source), node.source.size
        finish, finishing = self._finish(node, scale / (height * width), offset)
        own = dict(planes=self._planes(node.source), start=0, height=height, width=width)
        return self._single(node, ops.Total(self.quantisation.is_integer(node.source), finish), lambda band: own | finishing(band, 0))

    def _combine(self, node: Combine) -> Emitter:
        finish, finishing = self._finish(node, 1.0, 0.0)
        scales = self.by_plane(node, *self.real_from_stored(node.source), *self.real_from_stored(node.other))
        own = dict(planes=self._planes(node.source), other_planes=self._planes(node.other), scales=self.constants.add(scales))
        step, row = int(node.other.size == node.source.size), node.source.size[1] * self.lanes
        integer = self.quantisation.is_integer(node.source), self.quantisation.is_integer(node.other)

        def arguments(band: Band) -> dict[str, int]:
            start = band.rows.start * row
            return dict(own, start=start, other_start=start * step, other_step=step, **finishing(band, 0))

        return self._single(node, ops.Pair(node.multiply, integer, finish), arguments, flat=True)

    def _resize(self, node: Resize) -> Emitter:
        finish, finishing = self._finish(node, *self.real_from_stored(node.source))
        own = dict(planes=self._planes(node.source), start=0, width=node.source.size[1], result_width=node.output.size[1])
        rows, own["columns"] = self.taps(node, 0), self.taps(node, 1)
        kernel = ops.Interpolate(self.quantisation.is_integer(node.source), finish)
        return self._single(node, kernel, lambda band: dict(own, rows=rows + 3 * band.rows.start, **finishing(band, 0)))
