"""The kernel for dense and grouped convolutions, which is an indirect GEMM microkernel."""

import math
from dataclasses import dataclass

from .epilogue import Epilogue, PlaneWriter
from .instructions import broadcast, multiply_add, pin_on_arm
from .ir import FLOAT, Pointer, Type, Value, Variable
from .operands import Kernel, Operands
from .vectors import concatenate, sum_pairs

MAX_MR = 12  # tiles of more pixels gain nothing, and each shape of tile is one more kernel to compile
REMAINDER_WORDS = 4  # the source words that a remainder tile multiplies at once


@dataclass(frozen=True)
class Convolve(Kernel):
    """A convolution that keeps a tile of MR pixels by NR channels in accumulators. NR is ``planes`` times the lanes.

    All its planes read the same list of source words. A word is one FP32 channel, or as many neighbouring 8-bit
    channels as one dot product takes. The list of their offsets is all that is left of groups, shuffles, splits,
    concatenations and the filter's taps.

    A remainder tile is for a last plane whose channels fill at most three quarters of a vector. Each of its
    accumulators holds a quarter of a vector's channels, with four lanes for each, which multiply four different source
    words. Those four lanes are summed at the end.
    """

    planes: int
    mr: int
    pixel_step: int  # from one result pixel's source to the next one's, in elements
    integer: bool  # the source is 8-bit
    epilogue: Epilogue
    remainder_vectors: int = 0  # the accumulators for each pixel of a remainder tile; 0 for any other tile
    unrolled: int = 1  # the words in one pass of the loop that multiplies by lane. It must divide ``word_count``

    SCALARS = ("word_offsets", "word_count", "weights", "start", "source_row_step", *Epilogue.SCALARS)

    @property
    def vectors(self) -> int:
        """The number of accumulators for each pixel, and so of vectors of weights for each word."""
        return self.remainder_vectors or self.planes

    def define(self, io: Operands) -> None:
        word_width = io.processor.word_width(self.integer)
        assert self.planes >= 1
        assert 1 <= self.mr <= MAX_MR  # the arena's margin allows for reading so far past a row
        assert self.unrolled >= 1
        assert self.pixel_step % word_width == 0
        assert self.epilogue.scaled or not self.integer
        # The accumulators, the weights and one vector of the source all stay in registers.
        assert self.vectors * self.mr + self.vectors + 1 <= io.processor.usable_registers(self.integer)
        if self.remainder_vectors:
            assert self.planes == 1
            assert self.remainder_vectors < REMAINDER_WORDS
            assert REMAINDER_WORDS * word_width <= io.lanes

        code = io.code
        spare_tile = code.alloca(io.element(self.epilogue.integer), self.planes * self.mr * io.lanes)
        with code.loop(io.argument("height")) as y, code.loop(io.argument("width"), self.mr) as x:
            source = io.memory("source", self.integer) + io.argument("start")
            source_row = source + y * io.argument("source_row_step")
            sums = self._sums(io, source_row + x * self.pixel_step)
            self._store(io, sums, y, x, spare_tile)

    def _sums(self, io: Operands, source: Pointer) -> list[list[Value]]:
        """Return the sums of the tile whose first pixel reads ``source``, by plane and then by pixel."""
        zero = io.code.constant(Type("i32" if self.integer else FLOAT, io.lanes), 0)
        accumulators = [[Variable(zero) for _ in range(self.mr)] for _ in range(self.vectors)]
        word_offsets = io.int_constants + io.argument("word_offsets")
        filters = io.memory("constants", self.integer) + io.argument("weights")
        if io.processor.multiplies_by_lane(self.integer) and not self.remainder_vectors:
            self._multiply_by_lane(io, source, word_offsets, filters, accumulators)
        else:
            self._multiply_by_broadcast(io, source, word_offsets, filters, accumulators)
        sums = [[accumulator.get() for accumulator in row] for row in accumulators]
        if not self.remainder_vectors:
            return sums

        # Sum each channel's four lanes, which gathers a pixel's accumulators into one vector.
        unused = [zero] * (REMAINDER_WORDS - self.remainder_vectors)
        pixels = []
        for partial_sums in zip(*sums, strict=True):
            pixels.append(sum_pairs(sum_pairs(concatenate([*partial_sums, *unused]))))
        return [pixels]

    def _store(self, io: Operands, sums: list[list[Value]], y: Value, x: Value, spare_tile: Pointer) -> None:
        """Apply the epilogue to the tile at row ``y`` and column ``x``, and store it.

        A row may end with a remainder of fewer than MR pixels. The whole tile then goes to ``spare_tile``, and only
        the pixels that exist are copied to the result.
        """
        spare_plane_step = self.mr * io.lanes
        result = io.result_row(self.epilogue.integer, 0, y) + x * io.lanes
        pixels_left = io.argument("width") - x
        passes_row_end = pixels_left < self.mr
        destination = Pointer.select(passes_row_end, spare_tile, result)
        plane_step = passes_row_end.select(x.constant(spare_plane_step), io.argument("plane_step"))
        for plane, pixels in enumerate(sums):
            writer = PlaneWriter(self.epilogue, io, plane)
            writer.write(destination + plane_step * plane, pixels, y * io.argument("width") + x)

        with io.code.when(passes_row_end), io.code.loop(pixels_left * io.lanes, io.lanes) as offset:
            for plane in range(self.planes):
                result_pixel = result + io.argument("plane_step") * plane + offset
                spare_pixel = spare_tile + plane * spare_plane_step + offset
                result_pixel.store(spare_pixel.load(io.lanes))

    def _load_weights(self, io: Operands, filters: Pointer, word: Value | int, vector: int) -> Value:
        """Load the weights by which one of a pixel's accumulators multiplies a source word."""
        length = io.lanes * io.processor.word_width(self.integer)
        return (filters + (word * self.vectors + vector) * length).load(length, pinned=True)

    def _multiply_by_broadcast(
        self, io: Operands, source: Pointer, word_offsets: Pointer, filters: Pointer, accumulators: list[list[Variable]]
    ) -> None:
        """Write the inner loop that loads each pixel's word into every lane of a vector."""
        words_at_once = REMAINDER_WORDS if self.remainder_vectors else 1
        offset = Variable(word_offsets.load_index())
        with io.code.loop(io.argument("word_count")) as word:
            weights = [self._load_weights(io, filters, word, vector) for vector in range(self.vectors)]
            source_word = source + offset.get()
            offset.set((word_offsets + word + 1).load_index())  # a pass early, since a small core would wait for it
            for pixel in range(self.mr):
                copies = broadcast(io.processor, source_word + pixel * self.pixel_step, words_at_once)
                for vector in range(self.vectors):
                    _accumulate(io, accumulators[vector][pixel], copies, weights[vector])

    def _multiply_by_lane(
        self, io: Operands, source: Pointer, word_offsets: Pointer, filters: Pointer, accumulators: list[list[Variable]]
    ) -> None:
        """Write the inner loop for processors whose multiplications can take a word from any lane of a register.

        One load then serves a group of pixels. Each load comes well before its use, as in-order cores need.
        """
        word_width = io.processor.word_width(self.integer)
        pixels_per_load = math.ceil(io.lanes * word_width / self.pixel_step)
        groups = [range(start, min(start + pixels_per_load, self.mr)) for start in range(0, self.mr, pixels_per_load)]

        def load_group(source_word: Pointer, group: range) -> Value:
            first_pixel = source_word + group.start * self.pixel_step
            return first_pixel.bitcast("i32" if self.integer else FLOAT).load(io.lanes, pinned=True)

        offset = Variable(word_offsets.load_index())
        preloaded = Variable(load_group(source + offset.get(), groups[0]))
        weights = [Variable(self._load_weights(io, filters, 0, vector)) for vector in range(self.vectors)]

        def multiply_word(word: Value) -> None:
            source_word = source + offset.get()
            offset.set((word_offsets + word + 1).load_index())
            for index, group in enumerate(groups):
                is_last_group = index == len(groups) - 1
                loaded = preloaded.get()
                if is_last_group:
                    preloaded.set(load_group(source + offset.get(), groups[0]))
                else:
                    preloaded.set(load_group(source_word, groups[index + 1]))
                for vector, weight in enumerate(weights):
                    weight.set(pin_on_arm(io.processor, weight.get()))
                    for pixel in group:
                        lane = (pixel - group.start) * self.pixel_step // word_width
                        copies = loaded.shuffle([lane] * io.lanes).bitcast(source.element)
                        _accumulate(io, accumulators[vector][pixel], copies, weight.get())
                    if is_last_group:
                        weight.set(self._load_weights(io, filters, word + 1, vector))

        with io.code.loop(io.argument("word_count"), self.unrolled) as first_word:
            for index in range(self.unrolled):
                multiply_word(first_word + index)


def _accumulate(io: Operands, accumulator: Variable, source: Value, weights: Value) -> None:
    total = multiply_add(io.processor, accumulator.get(), source, weights)
    accumulator.set(pin_on_arm(io.processor, total))
