"""The kernels that slide a window over each channel."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, reduce
from itertools import groupby, product
from typing import ClassVar, NamedTuple

import numpy as np

from ..graph.graph import RowsColumns, Window
from .epilogue import Epilogue
from .instructions import multiply_add, narrowed, word_order
from .ir import FLOAT, Pointer, Type, Value
from .operands import Kernel, Operands
from .vectors import joined, runs

RunAt = Callable[[int, int], Value]  # a vector of neighbouring pixels, by the first's row and column under a tile


@dataclass(frozen=True)
class Stencil(Kernel):
    """Computes a ``tile`` of one plane at a time. The result must be at least as large."""

    window: Window
    integer: bool
    tile: RowsColumns

    SCALARS: ClassVar[tuple[str, ...]] = ("source_planes", "start", "top", "source_height", "source_width")

    def span(self, axis: int) -> int:
        """The source rows or columns under a tile."""
        return (self.tile[axis] - 1) * self.window.stride[axis] + self.window.extent[axis]

    def may_be_outside(self, axis: int, place: int) -> bool:
        """Whether that row or column under a tile can lie in the padding."""
        span, padding = self.span(axis), self.window.padding[axis]
        return place < padding or span - padding <= place < span

    @contextmanager
    def tiles(self, io: Operands, plane: Value, padding: Value) -> Iterator[tuple[Value, Value, RunAt]]:
        """Loop over a plane's tiles. Gives each one's row and column, and the means to read what lies under it."""
        code, lanes, run_length = io.code, io.lanes, io.processor.word_width(self.integer)
        source = io.source_plane(self.integer, io.source_planes + plane) + io.start
        blank_row = code.stack(source.element, (self.span(1) + run_length) * lanes)
        for column in range(0, self.span(1) * bool(self.window.padding[0]), run_length):
            (blank_row + column * lanes).store(padding)

        with code.tiles(io.height, self.tile[0]) as y, code.tiles(io.width, self.tile[1]) as x:
            top, left = y * self.window.stride[0] + io.top, x * self.window.stride[1] - self.window.padding[1]
            height, width = io.source_height, io.source_width
            corner = source + (top * width + left) * lanes

            @cache
            def row_at(row: int) -> Pointer:
                real = corner + width * (row * lanes)
                return blank_row.unless((top + row).within(height), real) if self.may_be_outside(0, row) else real

            @cache
            def inside(column: int) -> Value:
                lefts, widths = (each.cast("trunc", "i32").repeated(lanes) for each in (left, width))
                return (lefts + code.constants("i32", column + np.arange(lanes) * run_length // lanes)).within(widths)

            @cache
            def run_at(row: int, column: int) -> Value:
                # Past the edge, it reads the neighbouring row or the arena's margin, and drops that.
                run = (row_at(row) + column * lanes).load(run_length * lanes, pinned=True)
                if not any(self.may_be_outside(1, column + at) for at in range(run_length)):
                    return run
                return inside(column).choose(run.seen_as("i32"), padding.seen_as("i32")).seen_as(source.element)

            yield y, x, run_at


class Term(NamedTuple):
    """One multiplication of a depthwise tile."""

    result: RowsColumns
    word: RowsColumns  # of its first pixel, under the tile
    weights: int  # the number of their vector


class FilterRow(NamedTuple):
    """How a filter's row lies across words, each of which holds ``word_width`` neighbouring pixels of a channel.

    The row seldom fills its last word. So results a little apart can share words, with the weights shifted within them.
    """

    window: Window
    word_width: int

    @property
    def words(self) -> int:
        """That lie under one result."""
        return -(-self.window.extent[1] // self.word_width)

    @property
    def shifts(self) -> int:
        """How many starting columns share the same words."""
        return 1 << (self.words * self.word_width - self.window.extent[1] + 1).bit_length() - 1

    def places(self, shift: int) -> np.ndarray:
        """Those of its taps, in its words laid end to end."""
        return shift + np.arange(self.window.kernel[1]) * self.window.dilation[1]

    def packed(self, weights: np.ndarray) -> np.ndarray:
        """From planes x rows x taps x lanes, to planes x rows x shifts x words x lanes x the width of a word."""
        planes, rows, _, lanes = weights.shape
        table = np.zeros((planes, rows, self.shifts, self.words * self.word_width, lanes), weights.dtype)
        for shift in range(self.shifts):
            table[:, :, shift, self.places(shift)] = weights
        return table.reshape(planes, rows, self.shifts, self.words, self.word_width, lanes).swapaxes(4, 5)


def terms_of(window: Window, tile: RowsColumns, word_width: int, by_weights: bool) -> list[Term]:
    """In the order to compute them. Going ``by_weights`` loads those once, but keeps several rows of words alive."""
    layout, terms = FilterRow(window, word_width), []
    tap_rows = sorted(range(0, window.extent[0], window.dilation[0]), key=lambda tap_row: tap_row % window.stride[0])
    for tap_row, word, row, column in product(tap_rows, range(layout.words), *map(range, tile)):
        first = column * window.stride[1]
        shift = first % layout.shifts
        place = row * window.stride[0] + tap_row, first - shift + word * word_width
        weights = (tap_row // window.dilation[0] * layout.shifts + shift) * layout.words + word
        if word in layout.places(shift) // word_width:  # a dilated filter has whole words between its taps
            terms.append(Term((row, column), place, weights))

    def order(term: Term) -> tuple[int, int]:
        tap_row = term.word[0] - term.result[0] * window.stride[0]
        return tap_rows.index(tap_row) if by_weights else term.word[0], term.weights

    return sorted(terms, key=order)


@dataclass(frozen=True)
class Depthwise(Stencil):
    """``weights`` are as ``FilterRow`` packs them. ``zeros`` is a table of the source's zero points."""

    by_weights: bool
    epilogue: Epilogue

    SCALARS = (*Stencil.SCALARS, "weights", "zeros", *Epilogue.SCALARS)

    def define(self, io: Operands) -> None:
        word_width = io.processor.word_width(self.integer)
        size, layout = io.lanes * word_width, FilterRow(self.window, word_width)
        by_channel = np.arange(size).reshape(word_width, io.lanes).T.ravel()
        by_channel = by_channel[word_order(io.processor)] if self.integer else by_channel
        zero = io.code.constant(Type("i32" if self.integer else FLOAT, io.lanes), 0)
        with io.code.loop(io.planes) as plane:
            vectors = self.window.kernel[0] * layout.shifts * layout.words
            filters = io.memory("constants", self.integer) + io.weights + plane * (vectors * size)
            padding = narrowed(io.processor, io.by_channel(io.zeros, plane, 1) * word_width) if self.integer else zero
            with self.tiles(io, plane, padding) as (y, x, run_at):
                word_at = cache(lambda row, column: run_at(row, column).take(by_channel))
                sums = dict.fromkeys(product(*map(range, self.tile)), zero)
                terms = terms_of(self.window, self.tile, word_width, self.by_weights)
                for vector, group in groupby(terms, key=lambda term: term.weights):
                    weights = (filters + vector * size).load(size, pinned=True)
                    for term in group:
                        sums[term.result] = multiply_add(io.processor, sums[term.result], word_at(*term.word), weights)
                write, row_step = self.epilogue.writer(io, plane), io.row_step
                corner = io.result_at(self.epilogue.integer, plane, y) + x * io.lanes
                for row in range(self.tile[0]):
                    pixels = [sums[row, column] for column in range(self.tile[1])]
                    write(corner + row_step * row, pixels, (y + row) * io.width + x)


@dataclass(frozen=True)
class Maximum(Stencil):
    """Max pooling. 8-bit values keep their scale, so it has no epilogue."""

    def define(self, io: Operands) -> None:
        (kernel, stride), lanes = (self.window.kernel, self.window.stride), io.lanes
        run_length, offset = io.processor.word_width(self.integer), io.processor.stored_offset
        stored = Type(io.memory("source", self.integer).element, run_length * lanes)
        least = io.code.constant(stored, offset if self.integer else -np.inf)

        def larger(first: Value, second: Value) -> Value:
            return first.intrinsic("umax", second) if stored.bits == 8 and not offset else first.max(second)

        with io.code.loop(io.planes) as plane, self.tiles(io, plane, least) as (y, x, run_at):
            for row in range(self.tile[0]):
                rows, columns = range(row * stride[0], row * stride[0] + kernel[0]), range(0, self.span(1), run_length)
                tallest = joined([reduce(larger, [run_at(each, column) for each in rows]) for column in columns])
                for run in runs(self.tile[1], run_length):
                    first = (np.array(run)[:, None] * stride[1] * lanes + np.arange(lanes)).ravel()
                    largest = reduce(larger, [tallest.take(first + tap * lanes) for tap in range(kernel[1])])
                    (io.result_at(self.integer, plane, y + row) + (x + run.start) * lanes).store(largest)
