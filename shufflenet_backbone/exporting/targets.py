"""The kinds of machine that a native library can be for."""

from typing import NamedTuple


class Target(NamedTuple):
    """A library holds code for each of its precision's instruction sets, and takes the first that it can run."""

    triple: str
    fp32: tuple[str, ...]
    int8: tuple[str, ...]
    c_flags: tuple[str, ...] = ()  # for what surrounds the network
    system_library: str = "lib{}.so.6"

    @property
    def architecture(self) -> str:
        """As a ``Processor`` has it."""
        return self.triple.partition("-")[0]


_X86, _AVX2 = "x86_64-unknown-linux-gnu", ("-mavx2", "-mfma")
TARGETS = {  # the default first
    "x86-64": Target(_X86, ("avx512", "avx2"), ("avx512-vbmi", "avx512-vnni", "avx-vnni", "avx2"), _AVX2),
    "x86-64-avx2": Target(_X86, ("avx2",), ("avx2",), _AVX2),
    "x86-64-vnni": Target(_X86, ("avx512",), ("avx512-vbmi", "avx512-vnni"), _AVX2),
    "arm64": Target("aarch64-unknown-linux-gnu", ("neon",), ("neon-dot", "neon")),
    "armv7": Target("armv7-unknown-linux-gnueabihf", ("armv7",), ("armv7",), ("-mfpu=neon",)),
    "android": Target("aarch64-unknown-linux-android", ("neon",), ("neon-dot", "neon"), system_library="lib{}.so"),
}
DEFAULT_TARGET = next(iter(TARGETS))
