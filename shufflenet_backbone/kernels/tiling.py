"""Cutting a convolution into tiles that fit the registers, and packing each tile's weights."""

from collections.abc import Iterator
from functools import cache
from itertools import groupby, product
from typing import NamedTuple

import numpy as np

from ..graph.graph import Conv, RowsColumns, Window
from .convolve import SPREAD
from .layout import Repack, output_groups
from .processor import Processor
from .stencils import terms_of
from .vectors import runs

MULTIPLIES_PER_CYCLE = LOADS_PER_CYCLE = 2
MULTIPLY_LATENCY = 4
MOST_PIXELS = 12  # taller tiles gain nothing, and each shape of tile is one more kernel to compile
GATHER_CYCLES = 12  # to sum the strands of a part-filled plane, for each pixel
STENCIL_REGISTERS = 2  # for a depthwise tile's weights and edges
TILE_OVERHEAD = 30  # instructions, to find a depthwise tile's rows and edges


class Machine(NamedTuple):
    """What a processor offers a convolution in one precision."""

    registers: int
    temporaries: int
    pixels_per_load: int
    by_lane: bool

    @classmethod
    def of(cls, processor: Processor, integer: bool) -> "Machine":
        """By the ways of ``instructions``."""
        by_lane = processor.multiplies_by_lane(integer)
        pixels_per_load = processor.word_width(integer) if by_lane else 1
        return cls(processor.registers, processor.temporaries[integer], pixels_per_load, by_lane)


class Tile(NamedTuple):
    """The planes and the count of pixels whose sums ``Convolve`` holds in registers, with their weights."""

    planes: range
    pixels: int
    quarters: int
    words: np.ndarray  # the offsets of the source words that it reads
    weights: np.ndarray  # words x channels x the width of a word


class SparseMatrix:
    """A convolution's weights as a matrix from source offsets to result lanes."""

    def __init__(
        self,
        node: Conv,
        weight: np.ndarray,
        offsets: np.ndarray,
        slots: np.ndarray,
        processor: Processor,
        integer: bool,
    ) -> None:
        self.processor, self.word_width = processor, processor.word_width(integer)
        self.machine = Machine.of(processor, integer)
        self.slots, self.groups = slots, output_groups(node)
        self.weight, self.offsets = weight.reshape(len(weight), -1), offsets.reshape(node.groups, -1)
        if isinstance(node, Repack):  # each channel is a group of its own
            self.groups, self.weight, self.offsets = (np.arange(len(weight)), self.weight.diagonal()[:, None], offsets)

    def tiles(self, pixels: int, may_spread: bool) -> Iterator[Tile]:
        """Cover every plane, for rows of ``pixels``. ``may_spread`` lets a part-filled one be its own tile."""
        lanes = self.processor.lanes
        groups_of: list[set[int]] = [set() for _ in range(self.slots.max() // lanes + 1)]
        for slot, group in zip(self.slots.tolist(), self.groups.tolist(), strict=True):
            groups_of[slot // lanes].add(group)
        for groups, run in groupby(range(len(groups_of)), key=groups_of.__getitem__):
            first, *rest = run
            planes = range(first, first + 1 + len(rest))
            words, weights = self._block(planes, groups, self.word_width)
            cycles, shapes = choose_tiles(len(planes), pixels, self.machine)
            if may_spread and (tail := self._tail(planes, groups, pixels)):
                fewer_cycles, fewer_shapes = choose_tiles(len(planes) - 1, pixels, self.machine)
                tail_cycles = (
                    _cycles(tail.quarters, tail.pixels, pixels, self.machine) * len(tail.words) + GATHER_CYCLES * pixels
                )
                if tail_cycles < (cycles - fewer_cycles) * len(words):
                    shapes = fewer_shapes
                    yield tail
            for count, height in shapes:
                yield Tile(planes[:count], height, 0, words, weights[:, : count * lanes])
                planes, weights = planes[count:], weights[:, count * lanes :]

    def _tail(self, planes: range, groups: set[int], pixels: int) -> Tile | None:
        """The last of the planes as a tile of its own, if a quarter of it or more is empty."""
        lanes = self.processor.lanes
        quarters = int(self.slots[self.slots < planes.stop * lanes].max()) % lanes * SPREAD // lanes + 1
        if quarters == SPREAD:
            return None
        words, weights = self._block(planes[-1:], groups, self.word_width * SPREAD)
        height = _best_height(quarters, pixels, self.machine)
        return Tile(planes[-1:], height, quarters, words, weights[:, : quarters * lanes // SPREAD])

    def _block(self, planes: range, groups: set[int], word_width: int) -> tuple[np.ndarray, np.ndarray]:
        rows = self.slots - planes.start * self.processor.lanes
        words = np.unique(self.offsets[list(groups)] // word_width)
        block = np.zeros((len(words), len(planes) * self.processor.lanes, word_width), np.float32)
        for group in groups:
            members = np.flatnonzero((self.groups == group) & (rows >= 0) & (rows < block.shape[1]))
            word, within = np.divmod(self.offsets[group], word_width)
            block[np.searchsorted(words, word), rows[members, None], within] = self.weight[members]
        return words * word_width, block


@cache
def choose_tiles(planes: int, pixels: int, machine: Machine) -> tuple[float, tuple[tuple[int, int], ...]]:
    """Split ``planes`` into tiles of (planes, pixels). Also returns the cycles that one source word then costs."""
    if planes == 0:
        return 0, ()
    if planes > machine.registers:  # wide layers take the best full tile until what is left needs thought
        _, (first, *_) = choose_tiles(machine.registers, pixels, machine)
        firsts = [first]
    else:
        firsts = [(n, _best_height(n, pixels, machine)) for n in range(min(planes, machine.registers // 4), 0, -1)]
    options = []
    for tile in firsts:
        cost, rest = choose_tiles(planes - tile[0], pixels, machine)
        options.append((round(cost + _cycles(*tile, pixels, machine), 3), (tile, *rest)))
    return min(options, key=lambda option: option[0])


def unrolling(words: int, machine: Machine) -> int:
    """How many source words a pass should take. On Arm's small cores, a loop's own instructions cost whole cycles."""
    return max(count for count in (1, 2, 3, 4) if words % count == 0) if machine.by_lane else 1


def _best_height(planes: int, pixels: int, machine: Machine) -> int:
    # Besides the sums, each plane's weights take a register, and so does the source.
    tallest = min((machine.registers - machine.temporaries - 1) // planes - 1, MOST_PIXELS)
    return min(
        range(tallest, 0, -1),
        key=lambda height: _cycles(planes, height, pixels, machine) * (1 if height == tallest else 1.03),
    )


def _cycles(planes: int, height: int, pixels: int, machine: Machine) -> float:
    multiplies = planes * height / MULTIPLIES_PER_CYCLE
    loads = (planes - (-height // machine.pixels_per_load)) / LOADS_PER_CYCLE
    # Loads hide behind the multiplies, though not perfectly when they miss L1.
    return -(-pixels // height) * (max(multiplies, loads, MULTIPLY_LATENCY) + loads / 4)


@cache
def depthwise_tile(window: Window, size: RowsColumns, word_width: int, machine: Machine) -> tuple[RowsColumns, bool]:
    """The tile that covers a result of ``size`` in the fewest instructions, and whether it goes by its weights."""
    options = []
    for tile in product(range(1, min(size[0], 5) + 1), [columns for columns in (1, 2, 4) if columns <= size[1]]):
        for by_weights in (True, False):
            registers, cost = _depthwise_needs(window, tile, word_width, by_weights)
            spills, tiles = (
                registers + machine.temporaries - machine.registers,
                -(-size[0] // tile[0]) * -(-size[1] // tile[1]),
            )
            options.append((max(spills, 0), tiles * cost, tile, by_weights))
    return min(options)[2:]


@cache
def _depthwise_needs(window: Window, tile: RowsColumns, word_width: int, by_weights: bool) -> tuple[int, float]:
    """A tile's registers, and its cost in multiplications."""
    terms, sums = terms_of(window, tile, word_width, by_weights), tile[0] * tile[1]
    last_use = {term.word: index for index, term in enumerate(terms)}
    alive, most_alive = set[RowsColumns](), 0
    for index, term in enumerate(terms):
        alive.add(term.word)
        most_alive = max(most_alive, len(alive))
        if last_use[term.word] == index:
            alive.remove(term.word)
    multiplying = len(terms) * max(
        MULTIPLIES_PER_CYCLE * MULTIPLY_LATENCY / sums, 1
    )  # too few sums wait for each other
    loading = len(last_use) * min(word_width, 2) + len(list(groupby(term.weights for term in terms)))
    finishing = 3 * sums + 4 * tile[0] * len(list(runs(tile[1], word_width)))
    return sums + most_alive + STENCIL_REGISTERS, multiplying + (loading + finishing + TILE_OVERHEAD) / 2
