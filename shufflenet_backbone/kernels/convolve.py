"""The kernel of dense and grouped convolutions."""

from collections.abc import Callable
from dataclasses import dataclass

from .epilogue import Epilogue
from .instructions import multiply_add, settled, spread
from .ir import FLOAT, Pointer, Type, Value, Variable
from .operands import Kernel, Operands
from .vectors import joined, sum_pairs

SPREAD = 4  # source words that a part-filled plane takes at once


@dataclass(frozen=True)
class Convolve(Kernel):
    """A tile of a convolution: some planes, all reading the same list of source words.

    A word is one FP32 channel, or as many neighbouring 8-bit ones as a dot product takes. The list is where
    groups, shuffle, split, concatenation and the filter's taps all go.
    """

    planes: int
    pixels: int
    pixel_step: int
    integer: bool
    epilogue: Epilogue
    quarters: int = 0  # if set, the tile is one plane that is only this full
    unrolled: int = 1  # words in a pass of the loop that multiplies by lane. It must divide their count

    SCALARS = ("words", "word_count", "weights", "start", "source_row_step", *Epilogue.SCALARS)

    def define(self, io: Operands) -> None:
        code, tile_row = io.code, self.pixels * io.lanes
        spare = code.stack(io.memory("result", self.epilogue.integer).element, self.planes * tile_row)
        with code.loop(io.height) as y, code.loop(io.width, self.pixels) as x:
            first = io.memory("source", self.integer) + io.start + y * io.source_row_step + x * self.pixel_step
            sums = self._sums(io, first)

            # A row's last tile may reach past its end. It is then written aside, and only its real pixels copied.
            place, remaining = io.result_at(self.epilogue.integer, 0, y) + x * io.lanes, io.width - x
            ragged = remaining < self.pixels
            to, plane_step = place.unless(ragged, spare), ragged.choose(x.like(tile_row), io.plane_step)
            for plane, pixels in enumerate(sums):
                self.epilogue.writer(io, plane)(to + plane_step * plane, pixels, y * io.width + x)
            with code.when(ragged), code.loop(remaining * io.lanes, io.lanes) as at:
                for plane in range(self.planes):
                    (place + io.plane_step * plane + at).store((spare + plane * tile_row + at).load(io.lanes))

    def _sums(self, io: Operands, first: Pointer) -> list[list[Value]]:
        """By plane and pixel. They stay in registers throughout."""
        zero = io.code.constant(Type("i32" if self.integer else FLOAT, io.lanes), 0)
        sums = [[Variable(zero) for _ in range(self.pixels)] for _ in range(self.quarters or self.planes)]
        if io.processor.multiplies_by_lane(self.integer) and not self.quarters:
            self._multiply_by_lane(io, first, sums)
        else:
            self._multiply_spread(io, first, sums)
        totals = [[total.get() for total in row] for row in sums]
        if not self.quarters:
            return totals
        # Lanes that a part-filled plane would waste have taken on other source words.
        empty = [zero] * (SPREAD - self.quarters)
        return [[sum_pairs(sum_pairs(joined([*parts, *empty]))) for parts in zip(*totals, strict=True)]]

    def _weights(self, io: Operands) -> Callable[[Value | int, int], Value]:
        """What loads a word's weights for one vector of sums."""
        size, filters = (
            io.lanes * io.processor.word_width(self.integer),
            io.memory("constants", self.integer) + io.weights,
        )
        return lambda word, vector: (filters + (word * (self.quarters or self.planes) + vector) * size).load(
            size, pinned=True
        )

    def _multiply_spread(self, io: Operands, first: Pointer, sums: list[list[Variable]]) -> None:
        words, weights_at = io.offsets + io.words, self._weights(io)
        offset = Variable(words.index())
        with io.code.loop(io.word_count) as word:
            weights, source = [weights_at(word, vector) for vector in range(len(sums))], first + offset.get()
            offset.set((words + word + 1).index())  # a pass early, since a small core would wait for it
            for pixel in range(self.pixels):
                copies = spread(io.processor, source + pixel * self.pixel_step, SPREAD if self.quarters else 1)
                for row, weight in zip(sums, weights, strict=True):
                    _accumulate(io, row[pixel], copies, weight)

    def _multiply_by_lane(self, io: Operands, first: Pointer, sums: list[list[Variable]]) -> None:
        """One load serves all the pixels that it reaches. Each comes well before its use, as in-order cores need."""
        words, weights_at, width = io.offsets + io.words, self._weights(io), io.processor.word_width(self.integer)
        reach = -(-io.lanes * width // self.pixel_step)
        groups = [range(self.pixels)[start : start + reach] for start in range(0, self.pixels, reach)]

        def load(source: Pointer, group: range) -> Value:
            return Pointer((source + group.start * self.pixel_step).address, "i32" if self.integer else FLOAT).load(
                io.lanes, pinned=True
            )

        offset = Variable(words.index())
        upcoming = Variable(load(first + offset.get(), groups[0]))
        weights = [Variable(weights_at(0, vector)) for vector in range(len(sums))]

        def multiply(word: Value) -> None:
            source = first + offset.get()
            offset.set((words + word + 1).index())
            for group, following in zip(groups, [*groups[1:], None], strict=True):
                loaded = upcoming.get()
                upcoming.set(load(source, following) if following else load(first + offset.get(), groups[0]))
                for vector, (row, weight) in enumerate(zip(sums, weights, strict=True)):
                    weight.set(settled(io.processor, weight.get()))
                    for pixel in group:
                        lane = (pixel - group.start) * self.pixel_step // width
                        _accumulate(io, row[pixel], loaded.take([lane] * io.lanes).seen_as(first.element), weight.get())
                    if not following:
                        weight.set(weights_at(word + 1, vector))

        with io.code.loop(io.word_count, self.unrolled) as word:
            for later in range(self.unrolled):
                multiply(word + later)


def _accumulate(io: Operands, total: Variable, source: Value, weights: Value) -> None:
    total.set(settled(io.processor, multiply_add(io.processor, total.get(), source, weights)))
