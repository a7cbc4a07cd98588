"""The kernels that slide a window over each channel: depthwise convolution and max pooling."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, reduce
from itertools import groupby, product
from typing import ClassVar, NamedTuple

import numpy as np

from ..graph.graph import COLUMNS, ROWS, RowsColumns, Window
from .epilogue import Epilogue, PlaneWriter
from .instructions import multiply_add, narrow, word_order
from .ir import FLOAT, Pointer, Type, Value
from .operands import Kernel, Operands
from .vectors import concatenate, power_of_two_at_most, runs

# A function that loads a word's width of neighbouring pixels, given the first one's row and column in the patch.
LoadRun = Callable[[int, int], Value]


@dataclass(frozen=True)
class Stencil(Kernel):
    """A kernel that computes one plane at a time, tile by tile. The source pixels that a tile reads are its patch.

    The region that it writes must be at least as tall and as wide as a tile.
    """

    window: Window
    integer: bool  # the source is 8-bit
    tile: RowsColumns

    SCALARS: ClassVar[tuple[str, ...]] = ("source_planes", "start", "top", "source_height", "source_width")

    def patch_size(self, axis: int) -> int:
        """Return the number of rows or columns in a patch."""
        return (self.tile[axis] - 1) * self.window.stride[axis] + self.window.extent[axis]

    def may_be_padding(self, axis: int, position: int) -> bool:
        """Return whether that row or column of a patch can lie outside the source."""
        size = self.patch_size(axis)
        padding = self.window.padding[axis]
        return position < padding or size - padding <= position < size

    @contextmanager
    def tiles(self, io: Operands, plane: Value, padding: Value) -> Iterator[tuple[Value, Value, LoadRun]]:
        """Repeat the block for each tile of a plane, with the tile's row, its column and a reader of its patch.

        The reader gives the value of ``padding`` for pixels outside the source.
        """
        code = io.code
        run_length = io.processor.word_width(self.integer)
        source = io.source_plane(self.integer, "source_planes", plane) + io.argument("start")
        padding_row = code.alloca(source.element, (self.patch_size(COLUMNS) + run_length) * io.lanes)
        if self.window.padding[ROWS]:
            for column in range(0, self.patch_size(COLUMNS), run_length):
                (padding_row + column * io.lanes).store(padding)

        with (
            code.tiles(io.argument("height"), self.tile[ROWS]) as y,
            code.tiles(io.argument("width"), self.tile[COLUMNS]) as x,
        ):
            top = y * self.window.stride[ROWS] + io.argument("top")
            left = x * self.window.stride[COLUMNS] - self.window.padding[COLUMNS]
            source_height = io.argument("source_height")
            source_width = io.argument("source_width")
            corner = source + (top * source_width + left) * io.lanes

            # These are cached so that each address, mask and load appears once in the code.
            @cache
            def row_start(row: int) -> Pointer:
                source_row = corner + source_width * (row * io.lanes)
                if not self.may_be_padding(ROWS, row):
                    return source_row
                return Pointer.select((top + row).is_within(source_height), source_row, padding_row)

            @cache
            def inside_mask(column: int) -> Value:
                """Return, for each 32 bits of a run, whether their pixel lies between the source's edges."""
                lefts = left.cast("trunc", "i32").repeated(io.lanes)
                widths = source_width.cast("trunc", "i32").repeated(io.lanes)
                columns = code.constants("i32", column + np.arange(io.lanes) * run_length // io.lanes)
                return (lefts + columns).is_within(widths)

            @cache
            def load_run(row: int, column: int) -> Value:
                # Past an edge, this reads the neighbouring row or the arena's margin. The mask then replaces that.
                run = (row_start(row) + column * io.lanes).load(run_length * io.lanes, pinned=True)
                if not any(self.may_be_padding(COLUMNS, column + pixel) for pixel in range(run_length)):
                    return run
                masked = inside_mask(column).select(run.bitcast("i32"), padding.bitcast("i32"))
                return masked.bitcast(source.element)

            yield y, x, load_run


class FilterRow(NamedTuple):
    """How one row of a depthwise filter lies across words. Here a word holds neighbouring pixels of one channel.

    The row seldom fills its last word, so neighbouring results can share their words if each has the weights at its
    own alignment. With three taps and words of four, one result takes ``a b c 0`` and the next takes ``0 a b c``.
    """

    window: Window
    word_width: int

    @property
    def words(self) -> int:
        """The number of words that the row covers."""
        return math.ceil(self.window.extent[COLUMNS] / self.word_width)

    @property
    def alignments(self) -> int:
        """The number of starting columns that share the same words."""
        unused = self.words * self.word_width - self.window.extent[COLUMNS]
        return power_of_two_at_most(unused + 1)

    def tap_positions(self, alignment: int) -> np.ndarray:
        """Return where each tap lies when the row's words are laid end to end."""
        return alignment + np.arange(self.window.kernel[COLUMNS]) * self.window.dilation[COLUMNS]

    def packed(self, weights: np.ndarray) -> np.ndarray:
        """Rearrange planes x rows x taps x lanes as planes x rows x alignments x words x lanes x word width."""
        planes, rows, _, lanes = weights.shape
        table = np.zeros((planes, rows, self.alignments, self.words * self.word_width, lanes), weights.dtype)
        for alignment in range(self.alignments):
            table[:, :, alignment, self.tap_positions(alignment)] = weights
        return table.reshape(planes, rows, self.alignments, self.words, self.word_width, lanes).swapaxes(4, 5)


class Term(NamedTuple):
    """One multiplication in a depthwise tile."""

    result: RowsColumns  # the pixel of the tile that it is added to
    word: RowsColumns  # where in the patch its source word starts
    weights: int  # the number of its vector of weights


def terms_of(window: Window, tile: RowsColumns, word_width: int, by_weights: bool) -> list[Term]:
    """Return a depthwise tile's multiplications, in the order to compute them.

    Going ``by_weights`` loads each vector of weights once, but keeps several rows of the patch in registers. The other
    order goes through the patch row by row.
    """
    filter_row = FilterRow(window, word_width)
    row_stride, column_stride = window.stride
    # Filter rows that are a stride apart read the same rows of the patch, so they go together.
    tap_rows = sorted(range(0, window.extent[ROWS], window.dilation[ROWS]), key=lambda tap_row: tap_row % row_stride)
    terms = []
    for tap_row, word, row, column in product(
        tap_rows, range(filter_row.words), range(tile[ROWS]), range(tile[COLUMNS])
    ):
        first_column = column * column_stride
        alignment = first_column % filter_row.alignments
        if word not in filter_row.tap_positions(alignment) // word_width:
            continue  # a dilated filter has whole words between its taps
        patch_row = row * row_stride + tap_row
        patch_column = first_column - alignment + word * word_width
        weights_row = tap_row // window.dilation[ROWS]
        weights = (weights_row * filter_row.alignments + alignment) * filter_row.words + word
        terms.append(Term((row, column), (patch_row, patch_column), weights))

    def filter_order(term: Term) -> tuple[int, int]:
        tap_row = term.word[ROWS] - term.result[ROWS] * row_stride
        return tap_rows.index(tap_row), term.weights

    def patch_order(term: Term) -> tuple[int, int]:
        return term.word[ROWS], term.weights

    return sorted(terms, key=filter_order if by_weights else patch_order)


@dataclass(frozen=True)
class Depthwise(Stencil):
    """A depthwise convolution.

    Its table ``weights`` is as ``FilterRow`` packs it, and its table ``zeros`` holds the source's zero points.
    """

    by_weights: bool  # the order of its multiplications; see ``terms_of``
    epilogue: Epilogue

    SCALARS = (*Stencil.SCALARS, "weights", "zeros", *Epilogue.SCALARS)

    def define(self, io: Operands) -> None:
        word_width = io.processor.word_width(self.integer)
        assert min(self.tile) >= 1
        assert io.lanes % word_width == 0  # so that a pixel is a whole number of the mask's lanes
        assert self.epilogue.scaled or not self.integer

        filter_row = FilterRow(self.window, word_width)
        weight_vectors = self.window.kernel[ROWS] * filter_row.alignments * filter_row.words
        weights_per_plane = weight_vectors * io.lanes * word_width
        zero = io.code.constant(Type("i32" if self.integer else FLOAT, io.lanes), 0)
        with io.code.loop(io.argument("planes")) as plane:
            filters = io.memory("constants", self.integer) + io.argument("weights") + plane * weights_per_plane
            padding = zero
            if self.integer:
                (zero_points,) = io.plane_constants("zeros", plane, 1)
                padding = narrow(io.processor, [zero_points] * word_width)
            with self.tiles(io, plane, padding) as (y, x, load_run):
                sums = self._sums(io, load_run, filters, zero)
                writer = PlaneWriter(self.epilogue, io, plane)
                row_step = io.argument("row_step")
                corner = io.result_row(self.epilogue.integer, plane, y) + x * io.lanes
                for row, pixels in enumerate(sums):
                    writer.write(corner + row_step * row, pixels, (y + row) * io.argument("width") + x)

    def _sums(self, io: Operands, load_run: LoadRun, filters: Pointer, zero: Value) -> list[list[Value]]:
        """Return one tile's sums, by row and then by column."""
        word_width = io.processor.word_width(self.integer)
        vector_length = io.lanes * word_width
        # A run is stored pixel by pixel. This shuffle brings each channel's pixels together, as its lane's word.
        into_words = np.arange(vector_length).reshape(word_width, io.lanes).T.ravel()
        if self.integer:
            into_words = into_words[word_order(io.processor)]

        @cache
        def load_words(row: int, column: int) -> Value:
            return load_run(row, column).shuffle(into_words)

        accumulators = [[zero] * self.tile[COLUMNS] for _ in range(self.tile[ROWS])]
        terms = terms_of(self.window, self.tile, word_width, self.by_weights)
        for vector, terms_of_vector in groupby(terms, key=lambda term: term.weights):
            weights = (filters + vector * vector_length).load(vector_length, pinned=True)
            for term in terms_of_vector:
                row, column = term.result
                words = load_words(*term.word)
                accumulators[row][column] = multiply_add(io.processor, accumulators[row][column], words, weights)
        return accumulators


@dataclass(frozen=True)
class Maximum(Stencil):
    """Max pooling. It has no epilogue, because 8-bit values keep their scale."""

    def define(self, io: Operands) -> None:
        run_length = io.processor.word_width(self.integer)
        assert min(self.tile) >= 1
        assert io.lanes % run_length == 0  # so that a pixel is a whole number of the mask's lanes
        assert self.window.dilation == (1, 1)

        run_type = Type(io.element(self.integer), run_length * io.lanes)
        lowest = io.code.constant(run_type, io.processor.stored_shift if self.integer else -np.inf)
        is_unsigned = run_type.bits == 8 and not io.processor.stored_shift
        window_rows, window_columns = self.window.kernel
        row_stride, column_stride = self.window.stride

        def larger(first: Value, second: Value) -> Value:
            return first.intrinsic("umax", second) if is_unsigned else first.max(second)

        with io.code.loop(io.argument("planes")) as plane, self.tiles(io, plane, lowest) as (y, x, load_run):
            for row in range(self.tile[ROWS]):
                # Take the maximum down each column of the patch first, and then across the columns.
                patch_rows = range(row * row_stride, row * row_stride + window_rows)
                maxima_of_runs = []
                for column in range(0, self.patch_size(COLUMNS), run_length):
                    maxima_of_runs.append(reduce(larger, [load_run(patch_row, column) for patch_row in patch_rows]))
                column_maxima = concatenate(maxima_of_runs)
                for run in runs(self.tile[COLUMNS], run_length):
                    first_columns = np.array(run) * column_stride
                    first_lanes = (first_columns[:, None] * io.lanes + np.arange(io.lanes)).ravel()
                    taps = [column_maxima.shuffle(first_lanes + tap * io.lanes) for tap in range(window_columns)]
                    maximum = reduce(larger, taps)
                    result = io.result_row(self.integer, plane, y + row) + (x + run.start) * io.lanes
                    result.store(maximum)
