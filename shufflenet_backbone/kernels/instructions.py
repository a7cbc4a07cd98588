"""The steps that each instruction set has its own way to take: multiplying words, spreading one over a vector,
and narrowing results. All else in the kernels is the same for every processor."""

from collections.abc import Sequence

import numpy as np

from ..graph.quantising import LEVELS
from .ir import FLOAT, Pointer, Type, Value
from .processor import Processor
from .vectors import joined, sum_pairs

_X86_FAMILY = {4: "sse2.{}", 8: "avx2.{}", 16: "avx512.{}.512"}


def word_order(processor: Processor) -> np.ndarray:
    """How ``multiply_add`` wants a vector of integers, given one that is a word for each lane."""
    order = np.arange(processor.lanes * processor.word_width(True))
    # The first two of each word go in the low half, and the last two in the high half.
    return order.reshape(-1, 2, 2).swapaxes(0, 1).ravel() if processor.dot == "smlal" else order


def multiply_add(processor: Processor, sums: Value, source: Value, weights: Value) -> Value:
    """Add to each lane the products of its word of the source with its word of weights. Nothing can saturate."""
    call, lanes = sums.function.call, processor.lanes
    if sums.type.element == FLOAT:
        return source.times_plus(weights, sums)
    match processor.architecture, processor.dot:
        case "x86_64", "vpdpbusd":
            return call(sums.type, f"llvm.x86.avx512.vpdpbusd.{32 * lanes}", sums, source, weights)
        case "x86_64", "pmaddwd":
            name = "avx512.pmaddw.d.512" if lanes == 16 else _X86_FAMILY[lanes].format("pmadd.wd")
            return sums + call(sums.type, f"llvm.x86.{name}", source, weights)
        case "aarch64", "sdot":
            return call(sums.type, "llvm.aarch64.neon.sdot.v4i32.v16i8", sums, weights, source)
        case "aarch64" | "armv7", "smlal":
            # Weights stop at 127, so two products fit in 16 bits.
            low, high = (
                source.take(half).cast("sext", "i16") * weights.take(half).cast("sext", "i16")
                for half in (range(8), range(8, 16))
            )
            if processor.architecture == "armv7":
                return call(sums.type, "llvm.arm.neon.vpadals.v4i32.v8i16", sums, low + high)
            return sums + call(sums.type, "llvm.aarch64.neon.saddlp.v4i32.v8i16", low + high)
    products = (widened(processor, source) * weights.cast("sext", "i32")).take(word_order(processor).argsort())
    while products.type.lanes > lanes:
        products = sum_pairs(products)
    return sums + products


def spread(processor: Processor, first: Pointer, words: int = 1) -> Value:
    """A vector filled with copies of the word at ``first``, or of a few words, for ``multiply_add``."""
    if first.element != FLOAT and processor.dot == "smlal":
        if processor.architecture == "armv7":  # a vector's halves are registers of their own there
            pairs = Pointer(first.address, "i16")
            return joined([(pairs + half).load(pinned=True).repeated(4).seen_as("i8") for half in (0, 1)])
        return settled(processor, first.load(8, pinned=True).take(word_order(processor) % 4))
    loaded = Pointer(first.address, FLOAT if first.element == FLOAT else "i32").load(words, pinned=True)
    return loaded.repeated(processor.lanes // words).seen_as(first.element)


def settled(processor: Processor, vector: Value) -> Value:
    """Fix its place in the order. On Arm, LLVM would start every multiplication first, and run out of registers."""
    return vector.pinned() if processor.is_arm else vector


def widened(processor: Processor, stored: Value) -> Value:
    """Stored 8-bit values as 32-bit ones."""
    return stored.cast("sext" if processor.stored_offset else "zext", "i32")


def narrowed(processor: Processor, vectors: Sequence[Value]) -> Value:
    """Up to a word's width of FP32 vectors, truncated, held from 0 to 255, and stored end to end.

    The half that makes this rounding is in the bias.
    """
    width, lanes, call = processor.word_width(True), processor.lanes, vectors[0].function.call
    whole = [vectors[index % len(vectors)].cast("fptosi", "i32") for index in range(width)]
    pairs, order = [whole[at : at + 2] for at in range(0, width, 2)], np.arange(width * lanes)
    if processor.architecture == "x86_64":
        names = [f"llvm.x86.{_X86_FAMILY[lanes].format(op)}{'.128' * (lanes == 4)}" for op in ("packssdw", "packuswb")]
        halves = [call(Type("i16", 2 * lanes), names[0], *pair) for pair in pairs]
        stored = call(Type("i8", 4 * lanes), names[1], *halves) if width == 4 else halves[0].max(0).min(LEVELS)
        order = order.reshape(-1, width, 4).swapaxes(0, 1).ravel()  # packing stays within each 128 bits
    else:
        halves = [joined(pair).max(-(1 << 15)).min((1 << 15) - 1).cast("trunc", "i16") for pair in pairs]
        stored = joined(halves).max(0).min(LEVELS).cast("trunc", f"i{32 // width}") ^ processor.stored_offset
    return stored.take(order[: len(vectors) * lanes])
