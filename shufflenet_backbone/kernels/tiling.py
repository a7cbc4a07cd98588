"""This module cuts a convolution into tiles that fit the registers, and packs each tile's weights."""

import math
from collections.abc import Iterator
from functools import cache
from itertools import groupby, product
from typing import NamedTuple

import numpy as np

from ..graph.graph import COLUMNS, ROWS, Conv, RowsColumns, Window
from .convolve import MAX_MR, REMAINDER_WORDS
from .layout import Repack, output_groups
from .processor import Processor
from .stencils import Term, terms_of
from .vectors import runs

# The model of a core by which tiles are compared.
MULTIPLIES_PER_CYCLE = 2
LOADS_PER_CYCLE = 2
MULTIPLY_LATENCY = 4
REMAINDER_SUM_CYCLES = 12  # for each pixel of a remainder tile, to sum its channels' lanes
SMALLER_MR_PENALTY = 1.03  # a smaller MR must be clearly better, since it is one more kernel to compile

MAX_DEPTHWISE_ROWS = 5
DEPTHWISE_COLUMNS = (1, 2, 4)
STENCIL_REGISTERS = 2  # for a depthwise tile's weights and edges
TILE_OVERHEAD = 30  # the instructions that find a depthwise tile's rows and edges


class Machine(NamedTuple):
    """What a processor offers a convolution in one precision."""

    registers: int
    temporaries: int
    pixels_per_load: int
    by_lane: bool

    @classmethod
    def of(cls, processor: Processor, integer: bool) -> "Machine":
        """Describe ``processor`` in INT8 if ``integer``, or else in FP32."""
        by_lane = processor.multiplies_by_lane(integer)
        pixels_per_load = processor.word_width(integer) if by_lane else 1
        return cls(processor.registers, processor.temporaries(integer), pixels_per_load, by_lane)


class TileShape(NamedTuple):
    """A tile's size: its planes, which make NR channels, and its MR pixels."""

    planes: int
    mr: int


class Tile(NamedTuple):
    """The part of a convolution that one ``Convolve`` kernel computes."""

    planes: range
    mr: int
    remainder_vectors: int  # as in ``Convolve``
    word_offsets: np.ndarray  # of the source words that it reads
    weights: np.ndarray  # words x channels x word width


class SparseMatrix:
    """A convolution's weights, as a matrix from the source's offsets to the result's slots."""

    def __init__(
        self,
        node: Conv,
        weight: np.ndarray,
        source_offsets: np.ndarray,
        result_slots: np.ndarray,
        processor: Processor,
        integer: bool,
    ) -> None:
        self.lanes = processor.lanes
        self.word_width = processor.word_width(integer)
        self.machine = Machine.of(processor, integer)
        self.result_slots = result_slots
        weight = weight.reshape(len(weight), -1)
        if isinstance(node, Repack):  # each channel reads only itself, so it is a group of its own
            self.channel_groups = np.arange(len(weight))
            self.weight = weight.diagonal()[:, None]
            self.offsets_by_group = source_offsets
        else:
            self.channel_groups = output_groups(node)
            self.weight = weight
            self.offsets_by_group = source_offsets.reshape(node.groups, -1)

    def tiles(self, pixels: int, allow_remainder: bool) -> Iterator[Tile]:
        """Yield tiles that cover every plane, sized for rows of so many ``pixels``."""
        for planes, groups in self._planes_by_groups():
            word_offsets, weights = self._dense_block(planes, groups, self.word_width)
            cycles, shapes = choose_tiles(len(planes), pixels, self.machine)

            remainder = self._remainder_tile(planes, groups, pixels) if allow_remainder else None
            if remainder is not None:
                cycles_without, shapes_without = choose_tiles(len(planes) - 1, pixels, self.machine)
                last_plane_cycles = (cycles - cycles_without) * len(word_offsets)
                if self._remainder_cycles(remainder, pixels) < last_plane_cycles:
                    shapes = shapes_without
                    yield remainder

            for shape in shapes:
                nr = shape.planes * self.lanes
                yield Tile(planes[: shape.planes], shape.mr, 0, word_offsets, weights[:, :nr])
                planes = planes[shape.planes :]
                weights = weights[:, nr:]

    def _planes_by_groups(self) -> Iterator[tuple[range, set[int]]]:
        """Yield each run of planes whose channels belong to the same groups, with those groups."""
        plane_count = self.result_slots.max() // self.lanes + 1
        groups_by_plane: list[set[int]] = [set() for _ in range(plane_count)]
        for slot, group in zip(self.result_slots.tolist(), self.channel_groups.tolist(), strict=True):
            groups_by_plane[slot // self.lanes].add(group)
        start = 0
        for groups, run in groupby(groups_by_plane):
            stop = start + len(list(run))
            yield range(start, stop), groups
            start = stop

    def _remainder_tile(self, planes: range, groups: set[int], pixels: int) -> Tile | None:
        """Return the last of the planes as a remainder tile, or None if less than a quarter of it is empty."""
        last_slot = int(self.result_slots[self.result_slots < planes.stop * self.lanes].max())
        channels_per_vector = self.lanes // REMAINDER_WORDS
        vectors = last_slot % self.lanes // channels_per_vector + 1
        if vectors == REMAINDER_WORDS:
            return None
        last_plane = planes[-1:]
        word_offsets, weights = self._dense_block(last_plane, groups, self.word_width * REMAINDER_WORDS)
        mr = _best_mr(vectors, pixels, self.machine)
        return Tile(last_plane, mr, vectors, word_offsets, weights[:, : vectors * channels_per_vector])

    def _remainder_cycles(self, tile: Tile, pixels: int) -> float:
        cycles_per_word = _cycles(tile.remainder_vectors, tile.mr, pixels, self.machine)
        return cycles_per_word * len(tile.word_offsets) + REMAINDER_SUM_CYCLES * pixels

    def _dense_block(self, planes: range, groups: set[int], word_width: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the offsets of the words that the groups read, and the planes' weights for them, with gaps as 0."""
        slot_count = len(planes) * self.lanes
        slots = self.result_slots - planes.start * self.lanes
        in_block = (slots >= 0) & (slots < slot_count)
        words = np.unique(self.offsets_by_group[list(groups)] // word_width)
        block = np.zeros((len(words), slot_count, word_width), np.float32)
        for group in groups:
            channels = np.flatnonzero((self.channel_groups == group) & in_block)
            group_words, positions_in_word = np.divmod(self.offsets_by_group[group], word_width)
            word_indices = np.searchsorted(words, group_words)
            block[word_indices, slots[channels, None], positions_in_word] = self.weight[channels]
        return words * word_width, block


@cache
def choose_tiles(planes: int, pixels: int, machine: Machine) -> tuple[float, tuple[TileShape, ...]]:
    """Share out ``planes`` among the tiles that compute a row of ``pixels`` soonest.

    Return the cycles that each source word then costs, and the tiles' shapes.
    """
    if planes == 0:
        return 0, ()
    if planes > machine.registers:  # a wide layer repeats the best tile, until few enough planes are left to search
        _, shapes = choose_tiles(machine.registers, pixels, machine)
        candidates = [shapes[0]]
    else:
        most_planes = min(planes, machine.registers // 4)
        candidates = [TileShape(count, _best_mr(count, pixels, machine)) for count in range(most_planes, 0, -1)]
    options = []
    for first in candidates:
        other_cycles, others = choose_tiles(planes - first.planes, pixels, machine)
        cycles = round(other_cycles + _cycles(first.planes, first.mr, pixels, machine), 3)
        options.append((cycles, (first, *others)))
    return min(options, key=lambda option: option[0])


def unrolling(words: int, machine: Machine) -> int:
    """Return how many of the source's ``words`` one pass of the inner loop should take.

    Only the loop that multiplies by lane is unrolled: on Arm's small cores, its own instructions cost whole cycles.
    """
    if not machine.by_lane:
        return 1
    return max(count for count in (1, 2, 3, 4) if words % count == 0)


def _best_mr(vectors: int, pixels: int, machine: Machine) -> int:
    """Return the best MR for a tile with so many accumulators for each pixel."""
    # Besides the accumulators, the source takes one register, and each vector of weights takes one.
    registers = machine.registers - machine.temporaries - 1 - vectors
    largest = min(registers // vectors, MAX_MR)

    def cost(mr: int) -> float:
        cycles = _cycles(vectors, mr, pixels, machine)
        return cycles if mr == largest else cycles * SMALLER_MR_PENALTY

    return min(range(largest, 0, -1), key=cost)


def _cycles(vectors: int, mr: int, pixels: int, machine: Machine) -> float:
    """Estimate the cycles that one source word costs over a row of ``pixels``."""
    multiply_cycles = vectors * mr / MULTIPLIES_PER_CYCLE
    load_cycles = (vectors + math.ceil(mr / machine.pixels_per_load)) / LOADS_PER_CYCLE
    # Loads hide behind the multiplications, though not perfectly when they miss L1.
    tile_cycles = max(multiply_cycles, load_cycles, MULTIPLY_LATENCY) + load_cycles / 4
    return math.ceil(pixels / mr) * tile_cycles


@cache
def depthwise_tile(window: Window, size: RowsColumns, word_width: int, machine: Machine) -> tuple[RowsColumns, bool]:
    """Return the depthwise tile that suits a result of ``size``, and whether to compute it by its weights.

    The best tile spills the fewest registers, and then covers the result in the fewest instructions.
    """
    height, width = size
    row_counts = range(1, min(height, MAX_DEPTHWISE_ROWS) + 1)
    column_counts = [columns for columns in DEPTHWISE_COLUMNS if columns <= width]
    options = []
    for rows, columns, by_weights in product(row_counts, column_counts, (True, False)):
        registers, cost = _depthwise_needs(window, (rows, columns), word_width, by_weights)
        spills = max(registers + machine.temporaries - machine.registers, 0)
        tile_count = math.ceil(height / rows) * math.ceil(width / columns)
        options.append((spills, tile_count * cost, (rows, columns), by_weights))
    _, _, tile, by_weights = min(options)
    return tile, by_weights


@cache
def _depthwise_needs(window: Window, tile: RowsColumns, word_width: int, by_weights: bool) -> tuple[int, float]:
    """Return the registers that a depthwise tile needs, and its cost, where a multiplication costs 1."""
    terms = terms_of(window, tile, word_width, by_weights)
    accumulators = tile[ROWS] * tile[COLUMNS]
    registers = accumulators + _most_words_alive(terms) + STENCIL_REGISTERS

    # With too few accumulators, each multiplication waits for the one before it.
    slowdown = max(MULTIPLIES_PER_CYCLE * MULTIPLY_LATENCY / accumulators, 1)
    instructions_per_word = 1 if word_width == 1 else 2  # a load, and for 8-bit words a shuffle
    word_loads = len({term.word for term in terms}) * instructions_per_word
    weight_loads = len(list(groupby(term.weights for term in terms)))
    stores = tile[ROWS] * len(list(runs(tile[COLUMNS], word_width)))
    epilogue = 3 * accumulators + 4 * stores
    other_instructions = word_loads + weight_loads + epilogue + TILE_OVERHEAD
    return registers, len(terms) * slowdown + other_instructions / 2


def _most_words_alive(terms: list[Term]) -> int:
    """Return the most source words that are in registers at once, if each stays from its first use to its last."""
    last_use = {term.word: index for index, term in enumerate(terms)}
    alive: set[RowsColumns] = set()
    most_alive = 0
    for index, term in enumerate(terms):
        alive.add(term.word)
        most_alive = max(most_alive, len(alive))
        if last_use[term.word] == index:
            alive.remove(term.word)
    return most_alive
