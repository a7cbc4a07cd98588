"""This module lists the instruction sets, with the few facts about each that tiles are derived from."""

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
    """An instruction set that the kernels can be compiled for."""

    name: str
    architecture: str  # as in a target triple; "any" for code that uses no instruction by name
    features: tuple[str, ...]  # LLVM's names for what it needs
    lanes: int  # the FP32 values in a vector, and so the channels in a plane
    registers: int  # for vectors
    dot: str  # the instruction with which it sums products of 8-bit values exactly
    fp32_temporaries: int = 0  # the registers that multiplying takes besides its operands
    int8_temporaries: int = 0

    @property
    def integer_bytes(self) -> int:
        """The size of a stored 8-bit value. ``pmaddwd`` takes 16 bits, and widening in its loop would slow it."""
        return 2 if self.dot == "pmaddwd" else 1

    @property
    def stored_shift(self) -> int:
        """What is added to a value from 0 to 255 as it is stored. Arm's products need both sides signed."""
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
        """Return the number of values in a word. They fill one lane, and one multiplication sums them into it."""
        return 4 // self.integer_bytes if integer else 1

    def temporaries(self, integer: bool) -> int:
        """Return the number of registers that multiplying takes besides its operands."""
        return self.int8_temporaries if integer else self.fp32_temporaries

    def usable_registers(self, integer: bool) -> int:
        """Return the number of registers that are left for accumulators, weights and the source."""
        return self.registers - self.temporaries(integer)

    def multiplies_by_lane(self, integer: bool) -> bool:
        """Return whether a multiplication can take its source word from any one lane of a register."""
        is_64_bit_neon = self.registers == 32 and self.lanes == 4  # told by its shape, which ``portable`` keeps
        return is_64_bit_neon and (self.dot == "sdot" or not integer)

    def is_here(self) -> bool:
        """Return whether this machine can run it: the processor has its features, and the system saves their state."""
        return self.architecture == _host_architecture() and _host_features().issuperset(self.features)

    def portable(self) -> "Processor":
        """Return one with the same layouts, tiles and arithmetic, whose code compiles for any machine."""
        return replace(self, architecture="any", features=())


_AVX2 = ("avx", "avx2", "fma")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl")
_AVX512_VNNI = (*_AVX512, "avx512vnni")
_BEST_FIRST = [
    Processor("avx512-vbmi", "x86_64", (*_AVX512_VNNI, "avx512vbmi"), lanes=16, registers=32, dot="vpdpbusd"),
    Processor("avx512-vnni", "x86_64", _AVX512_VNNI, lanes=16, registers=32, dot="vpdpbusd"),
    Processor("avx512", "x86_64", _AVX512, lanes=16, registers=32, dot="pmaddwd", int8_temporaries=1),
    Processor("avx-vnni", "x86_64", (*_AVX2, "avxvnni"), lanes=8, registers=16, dot="vpdpbusd"),
    Processor("avx2", "x86_64", _AVX2, lanes=8, registers=16, dot="pmaddwd", int8_temporaries=1),
    Processor("sse2", "x86_64", (), lanes=4, registers=16, dot="pmaddwd", fp32_temporaries=1, int8_temporaries=1),
    Processor(
        "neon-dot", "aarch64", ("dotprod",), lanes=4, registers=32, dot="sdot", fp32_temporaries=2, int8_temporaries=2
    ),
    Processor("neon", "aarch64", (), lanes=4, registers=32, dot="smlal", fp32_temporaries=2, int8_temporaries=5),
    Processor("armv7", "armv7", ("neon",), lanes=4, registers=16, dot="smlal", int8_temporaries=3),
]
PROCESSORS = {processor.name: processor for processor in _BEST_FIRST}


def host_processor() -> Processor:
    """Return the best instruction set that this machine has, unless the environment asks for another."""
    return _chosen(os.environ.get(CHOICE_VARIABLE))


@cache
def _chosen(name: str | None) -> Processor:
    available = [processor.name for processor in PROCESSORS.values() if processor.is_here()]
    if not available:
        raise InputError(f"the fused kernels do not run on {platform.machine()} processors")
    if not name:
        name = available[0]
    check_choice(f"on this processor, {CHOICE_VARIABLE}", name, available)
    return PROCESSORS[name]


def _host_architecture() -> str:
    architecture, _, _ = str(llvm.get_process_triple()).partition("-")
    return architecture.replace("arm64", "aarch64")


@cache
def _host_features() -> frozenset[str]:
    if platform.system() == "Darwin" and _host_architecture() == "aarch64":
        return frozenset(["dotprod"])  # LLVM cannot ask there, and all of Apple's have it
    return frozenset(name for name, present in llvm.get_host_cpu_features().items() if present)
