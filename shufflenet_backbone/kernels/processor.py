"""The few facts about a processor that the schedules derive from."""

import os
from dataclasses import dataclass
from functools import cache

import halide as hl

CACHE_BUDGET = 384 << 10  # bytes that one step may work on, to stay in any recent core's L2


@dataclass(frozen=True)
class Processor:
    """An instruction set, with the vector width and register count that size the tiles."""

    target: str  # Halide's name for it
    lanes: int  # FP32 values in a vector, and so channels in a plane
    registers: int
    dot_width: int  # 8-bit products that one instruction sums into a lane
    signed_dot: bool  # that instruction wants both sides signed


@cache
def processor_for(name: str) -> Processor:
    """From a Halide target string, such as ``host`` or ``x86-64-linux-avx2-fma``."""
    target = hl.Target(name)
    lanes, arm = target.natural_vector_size(hl.Float(32)), target.arch == hl.TargetArch.ARM
    vnni = any(feature in target.to_string() for feature in ("zen4", "zen5", "sapphirerapids", "avxvnni"))
    registers = 32 if arm or lanes == 16 else 16
    dot_width = 4 if arm or vnni else 2
    return Processor(target.to_string(), lanes, registers, dot_width, signed_dot=arm)


def host_processor() -> Processor:
    """Halide's own ``HL_JIT_TARGET`` chooses an older instruction set, such as x86-64-linux-avx2-fma."""
    return processor_for(os.environ.get("HL_JIT_TARGET", "host"))
