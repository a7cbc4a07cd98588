"""Cutting a convolution into tiles that fit the registers, and packing each tile's weights."""

from collections.abc import Iterator
from functools import cache
from itertools import groupby
from typing import NamedTuple

import numpy as np

from ..graph.graph import Conv
from .layout import Repack, output_groups
from .ops import SPREAD
from .processor import Processor

MULTIPLIES_PER_CYCLE = LOADS_PER_CYCLE = 2
MULTIPLY_LATENCY = 4
MOST_PIXELS = 12  # taller tiles gain nothing, and each shape of tile is one more kernel to compile
GATHER_CYCLES = 12  # to sum the strands of a part-filled plane, for each pixel


class Tile(NamedTuple):
    """The planes and the count of pixels whose sums ``ops.Convolve`` holds in registers, with their weights."""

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
        self.processor, self.dot_width = processor, processor.dot_width if integer else 1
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
            words, weights = self._block(planes, groups, self.dot_width)
            cycles, shapes = choose_tiles(len(planes), pixels, self.processor)
            if may_spread and (tail := self._tail(planes, groups, pixels)):
                fewer_cycles, fewer_shapes = choose_tiles(len(planes) - 1, pixels, self.processor)
                tail_cycles = _cycles(tail.quarters, tail.pixels, pixels) * len(tail.words) + GATHER_CYCLES * pixels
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
        words, weights = self._block(planes[-1:], groups, self.dot_width * SPREAD)
        height = _best_height(quarters, pixels, self.processor)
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
def choose_tiles(planes: int, pixels: int, processor: Processor) -> tuple[float, tuple[tuple[int, int], ...]]:
    """Split ``planes`` into tiles of (planes, pixels). Also returns the cycles that one source word then costs."""
    if planes == 0:
        return 0, ()
    if planes > processor.registers:  # wide layers take the best full tile until what is left needs thought
        _, (first, *_) = choose_tiles(processor.registers, pixels, processor)
        firsts = [first]
    else:
        firsts = [(n, _best_height(n, pixels, processor)) for n in range(min(planes, processor.registers // 4), 0, -1)]
    options = []
    for tile in firsts:
        cost, rest = choose_tiles(planes - tile[0], pixels, processor)
        options.append((round(cost + _cycles(*tile, pixels), 3), (tile, *rest)))
    return min(options, key=lambda option: option[0])


def _best_height(planes: int, pixels: int, processor: Processor) -> int:
    # Besides the sums, each plane's weights take a register, and so does the source word.
    tallest = min((processor.registers - 1) // planes - 1, MOST_PIXELS)
    return min(
        range(tallest, 0, -1), key=lambda height: _cycles(planes, height, pixels) * (1 if height == tallest else 1.03)
    )


def _cycles(planes: int, height: int, pixels: int) -> float:
    multiplies, loads = planes * height / MULTIPLIES_PER_CYCLE, (planes + height) / LOADS_PER_CYCLE
    # Loads hide behind the multiplies, though not perfectly when they miss L1.
    return -(-pixels // height) * (max(multiplies, loads, MULTIPLY_LATENCY) + loads / 4)
