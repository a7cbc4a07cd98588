"""The three things that each instruction set does in its own way: it multiplies words, broadcasts them, and narrows
results to 8 bits. Everything else in the kernels is the same for every processor."""

from collections.abc import Sequence

import numpy as np

from ..graph.quantising import LEVELS
from .ir import FLOAT, Pointer, Type, Value
from .processor import Processor
from .vectors import concatenate, sum_pairs

# LLVM's names for x86 instructions, by the lanes of a vector.
_PMADDWD = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}
_PACKSSDW = {4: "sse2.packssdw.128", 8: "avx2.packssdw", 16: "avx512.packssdw.512"}
_PACKUSWB = {4: "sse2.packuswb.128", 8: "avx2.packuswb", 16: "avx512.packuswb.512"}

_INT16_MIN = -(1 << 15)
_INT16_MAX = (1 << 15) - 1


def word_order(processor: Processor) -> np.ndarray:
    """Return the shuffle that turns a vector of integer words, one for each lane, into what ``multiply_add`` takes."""
    order = np.arange(processor.lanes * processor.word_width(integer=True))
    if processor.dot != "smlal":
        return order
    # The first two values of each word go in the vector's low half, and the last two in its high half.
    return order.reshape(-1, 2, 2).swapaxes(0, 1).ravel()


def multiply_add(processor: Processor, accumulator: Value, source: Value, weights: Value) -> Value:
    """Add to each lane the dot product of its word of the source and its word of weights. Nothing can saturate."""
    if accumulator.type.element == FLOAT:
        return source.fma(weights, accumulator)
    call = accumulator.function.call
    result = accumulator.type
    match processor.architecture, processor.dot:
        case "x86_64", "vpdpbusd":
            return call(result, f"llvm.x86.avx512.vpdpbusd.{32 * processor.lanes}", accumulator, source, weights)
        case "x86_64", "pmaddwd":
            return accumulator + call(result, f"llvm.x86.{_PMADDWD[processor.lanes]}", source, weights)
        case "aarch64", "sdot":
            return call(result, "llvm.aarch64.neon.sdot.v4i32.v16i8", accumulator, weights, source)
        case "aarch64", "smlal":
            return accumulator + call(result, "llvm.aarch64.neon.saddlp.v4i32.v8i16", _product_pairs(source, weights))
        case "armv7", "smlal":
            return call(result, "llvm.arm.neon.vpadals.v4i32.v8i16", accumulator, _product_pairs(source, weights))
    return accumulator + _portable_dot_products(processor, source, weights)


def _product_pairs(source: Value, weights: Value) -> Value:
    """Return eight sums of two products each. They fit in 16 bits, because weights stop at 127."""
    products = []
    for half in (range(8), range(8, 16)):
        source_half = source.shuffle(half).cast("sext", "i16")
        weights_half = weights.shuffle(half).cast("sext", "i16")
        products.append(source_half * weights_half)
    return products[0] + products[1]


def _portable_dot_products(processor: Processor, source: Value, weights: Value) -> Value:
    """Return each lane's dot product, without naming any processor's instruction."""
    products = widen(processor, source) * weights.cast("sext", "i32")
    sums = products.shuffle(word_order(processor).argsort())
    while sums.type.lanes > processor.lanes:
        sums = sum_pairs(sums)
    return sums


def broadcast(processor: Processor, source: Pointer, word_count: int = 1) -> Value:
    """Load the word at ``source``, or a few words, and fill a vector with copies for ``multiply_add``."""
    integer = source.element != FLOAT
    if integer and processor.dot == "smlal":
        assert word_count == 1
        if processor.architecture == "armv7":  # there, each half of a vector is a register of its own
            pairs = source.bitcast("i16")
            halves = [(pairs + half).load(pinned=True).repeated(4).bitcast("i8") for half in (0, 1)]
            return concatenate(halves)
        loaded = source.load(8, pinned=True)
        return pin_on_arm(processor, loaded.shuffle(word_order(processor) % 4))
    words = source.bitcast("i32" if integer else FLOAT).load(word_count, pinned=True)
    return words.repeated(processor.lanes // word_count).bitcast(source.element)


def pin_on_arm(processor: Processor, vector: Value) -> Value:
    """Fix when the vector is computed. On Arm, LLVM would start every multiplication first and run out of registers."""
    return vector.pinned() if processor.is_arm else vector


def widen(processor: Processor, stored: Value) -> Value:
    """Return stored 8-bit values as 32-bit integers."""
    return stored.cast("sext" if processor.stored_shift else "zext", "i32")


def narrow(processor: Processor, vectors: Sequence[Value]) -> Value:
    """Truncate FP32 vectors, clamp them from 0 to 255, and return them end to end as stored 8-bit values.

    The caller has already added 0.5, as part of the bias, so truncating rounds to the nearest.
    """
    word_width = processor.word_width(integer=True)
    assert 1 <= len(vectors) <= word_width

    # Packing takes a whole word's width of vectors, so too few are repeated, and the repeats dropped at the end.
    truncated = [vectors[index % len(vectors)].cast("fptosi", "i32") for index in range(word_width)]
    pairs = [truncated[start : start + 2] for start in range(0, word_width, 2)]
    order = np.arange(word_width * processor.lanes)
    if processor.architecture == "x86_64":
        stored = _pack_on_x86(processor, pairs)
        order = order.reshape(-1, word_width, 4).swapaxes(0, 1).ravel()  # x86 packs each 128 bits on their own
    else:
        stored = _pack_anywhere(processor, pairs)
    return stored.shuffle(order[: len(vectors) * processor.lanes])


def _pack_on_x86(processor: Processor, pairs: list[list[Value]]) -> Value:
    call = pairs[0][0].function.call
    lanes = processor.lanes
    halves = [call(Type("i16", 2 * lanes), f"llvm.x86.{_PACKSSDW[lanes]}", *pair) for pair in pairs]
    if processor.integer_bytes == 2:
        return halves[0].max(0).min(LEVELS)
    return call(Type("i8", 4 * lanes), f"llvm.x86.{_PACKUSWB[lanes]}", *halves)


def _pack_anywhere(processor: Processor, pairs: list[list[Value]]) -> Value:
    halves = [concatenate(pair).max(_INT16_MIN).min(_INT16_MAX).cast("trunc", "i16") for pair in pairs]
    clamped = concatenate(halves).max(0).min(LEVELS)
    # Within a byte, flipping the top bit subtracts 128.
    return clamped.cast("trunc", f"i{8 * processor.integer_bytes}") ^ processor.stored_shift
