"""How many planes and pixels a convolution keeps in registers."""

from functools import cache

from .processor import Processor

MULTIPLIES_PER_CYCLE = LOADS_PER_CYCLE = 2
MULTIPLY_LATENCY = 4
MOST_PIXELS = 12  # taller tiles gain nothing, and each shape of tile is one more kernel to compile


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
    return min(range(tallest, 0, -1), key=lambda height: _cycles(planes, height, pixels) * (1 if height == tallest else 1.03))


def _cycles(planes: int, height: int, pixels: int) -> float:
    multiplies, loads = planes * height / MULTIPLIES_PER_CYCLE, (planes + height) / LOADS_PER_CYCLE
    # Loads hide behind the multiplies, though not perfectly when they miss L1.
    return -(-pixels // height) * (max(multiplies, loads, MULTIPLY_LATENCY) + loads / 4)
