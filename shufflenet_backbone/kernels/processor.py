"""The instruction sets, with the few facts about each that the tiles derive from."""

import os
import platform
from dataclasses import dataclass, replace
from functools import cache

import llvmlite.binding as llvm

from ..errors import InputError, check_choice

CACHE_BUDGET = 384 << 10  # bytes that one step may work on, to stay in any recent core's L2
CHOICE_VARIABLE = "SHUFFLENET_INSTRUCTIONS"


@dataclass(frozen=True)
class Processor:
    """An instruction set. Each has an exact way to sum the products of 8-bit values, ``dot``."""

    name: str
    architecture: str  # as in a target triple; "any" for code that uses no instruction by name
    features: tuple[str, ...]  # LLVM's names for what it needs
    lanes: int  # FP32 values in a vector, and so channels in a plane
    registers: int
    dot: str
    temporaries: tuple[int, int]  # registers that multiplying takes besides its operands, in FP32 and in INT8

    @property
    def integer_bytes(self) -> int:
        """Of a stored 8-bit value. ``pmaddwd`` takes 16-bit ones, and widening in its loop would slow it."""
        return 2 if self.dot == "pmaddwd" else 1

    @property
    def stored_offset(self) -> int:
        """What is added to a value from 0 to 255 as it is stored. Arm's products want both sides signed."""
        return -128 if self.dot in ("sdot", "smlal") else 0

    @property
    def is_arm(self) -> bool:
        """Whether its code is for NEON, of 32 bits or 64."""
        return self.architecture in ("aarch64", "armv7")

    @property
    def pointer_bits(self) -> int:
        """The width of an address."""
        return 32 if self.architecture == "armv7" else 64

    def word_width(self, integer: bool) -> int:
        """How many values fill a lane, and are summed into it by one multiplication."""
        return 4 // self.integer_bytes if integer else 1

    def multiplies_by_lane(self, integer: bool) -> bool:
        """Whether a multiplication can take its source word from any one lane of a register."""
        return self.registers == 32 and self.lanes == 4 and (self.dot == "sdot" or not integer)

    def is_here(self) -> bool:
        """Whether this machine can run it, by the processor's feature bits and the registers that the system saves."""
        return self.architecture == _host_architecture() and _host_features().issuperset(self.features)

    def portable(self) -> "Processor":
        """The same layouts, tiles and arithmetic, in code that compiles for any machine."""
        return replace(self, architecture="any", features=())


_AVX2 = ("avx", "avx2", "fma")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl")
PROCESSORS = {  # the best first
    each.name: each
    for each in (
        Processor("avx512-vbmi", "x86_64", (*_AVX512, "avx512vnni", "avx512vbmi"), 16, 32, "vpdpbusd", (0, 0)),
        Processor("avx512-vnni", "x86_64", (*_AVX512, "avx512vnni"), 16, 32, "vpdpbusd", (0, 0)),
        Processor("avx512", "x86_64", _AVX512, 16, 32, "pmaddwd", (0, 1)),
        Processor("avx-vnni", "x86_64", (*_AVX2, "avxvnni"), 8, 16, "vpdpbusd", (0, 0)),
        Processor("avx2", "x86_64", _AVX2, 8, 16, "pmaddwd", (0, 1)),
        Processor("sse2", "x86_64", (), 4, 16, "pmaddwd", (1, 1)),
        Processor("neon-dot", "aarch64", ("dotprod",), 4, 32, "sdot", (2, 2)),
        Processor("neon", "aarch64", (), 4, 32, "smlal", (2, 5)),
        Processor("armv7", "armv7", ("neon",), 4, 16, "smlal", (0, 3)),
    )
}


def host_processor() -> Processor:
    """The best that this machine has, unless the environment asks for another."""
    return _chosen(os.environ.get(CHOICE_VARIABLE))


@cache
def _chosen(name: str | None) -> Processor:
    available = [each.name for each in PROCESSORS.values() if each.is_here()]
    if not available:
        raise InputError(f"the fused kernels do not run on {platform.machine()} processors")
    check_choice(f"on this processor, {CHOICE_VARIABLE}", name or available[0], available)
    return PROCESSORS[name or available[0]]


def _host_architecture() -> str:
    return str(llvm.get_process_triple()).partition("-")[0].replace("arm64", "aarch64")


@cache
def _host_features() -> frozenset[str]:
    if platform.system() == "Darwin" and _host_architecture() == "aarch64":
        return frozenset(["dotprod"])  # LLVM cannot ask there, and all of Apple's have it
    return frozenset(name for name, present in llvm.get_host_cpu_features().items() if present)
