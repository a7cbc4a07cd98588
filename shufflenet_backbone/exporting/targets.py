"""The kinds of machine that a native library can be for."""

from typing import NamedTuple


class Target(NamedTuple):
    """A kind of machine. Its library has code for several instruction sets, and runs the first that it can."""

    triple: str  # LLVM's name for the architecture and the system
    fp32: tuple[str, ...]  # the instruction sets of an FP32 library, the quickest first
    int8: tuple[str, ...]  # and those of an INT8 one
    c_flags: tuple[str, ...] = ()  # for the C code that resizes and decodes
    system_library: str = "lib{}.so.6"  # the pattern of the file names of libc and libm

    @property
    def architecture(self) -> str:
        """The architecture's name, as a ``Processor`` spells it."""
        return self.triple.partition("-")[0]


_X86 = "x86_64-unknown-linux-gnu"
_AVX2 = ("-mavx2", "-mfma")
TARGETS = {
    "x86-64": Target(_X86, ("avx512", "avx2"), ("avx512-vbmi", "avx512-vnni", "avx-vnni", "avx2"), _AVX2),
    "x86-64-avx2": Target(_X86, ("avx2",), ("avx2",), _AVX2),
    "x86-64-vnni": Target(_X86, ("avx512",), ("avx512-vbmi", "avx512-vnni"), _AVX2),
    "arm64": Target("aarch64-unknown-linux-gnu", ("neon",), ("neon-dot", "neon")),
    "armv7": Target("armv7-unknown-linux-gnueabihf", ("armv7",), ("armv7",), ("-mfpu=neon",)),
    "android": Target("aarch64-unknown-linux-android", ("neon",), ("neon-dot", "neon"), system_library="lib{}.so"),
}
DEFAULT_TARGET = "x86-64"
