"""Clang, ar and lld, from the ``ziglang`` wheel, so that exporting needs no compiler on the system."""

import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import ziglang

from ..kernels.compiler import ANDROID, object_from_ir

_HOME = Path(ziglang.__file__).parent
_X86 = "x86-64-linux-sse41-avx-avx2-fma-f16c"
# All that a library may call.
_IMPORTS = dict(c=("memcpy", "memmove", "memset", "sched_yield", "getauxval"), m=("expf", "logf"))


class Target(NamedTuple):
    """A kind of machine, as each tool knows it."""

    halide: str
    triple: str
    c_flags: tuple[str, ...] = ()
    system_library: str = "lib{}.so.6"


TARGETS = {
    "x86-64": Target(_X86, "x86_64-unknown-linux-gnu", ("-march=x86-64-v3",)),
    "x86-64-vnni": Target(
        f"{_X86}-avx512-avx512_skylake-avx512_cannonlake-avx512_zen4", "x86_64-unknown-linux-gnu", ("-march=x86-64-v3",)
    ),
    "arm64": Target("arm-64-linux", "aarch64-unknown-linux-gnu"),
    "android": Target("arm-64-android", ANDROID, system_library="lib{}.so"),
}


def compile_c(source: str, target: Target) -> bytes:
    """An object file. The source may include only the headers that need no C library."""
    flags = "-O2", "-fPIC", "-ffreestanding", "-fno-math-errno", "-fno-stack-protector", "-ffp-contract=off"
    headers = "-nostdinc", "-isystem", str(_HOME / "lib/include")
    command = "clang", f"--target={target.triple}", *flags, *target.c_flags, *headers, "-c", "library.c", "-o", "out"
    return _run(command, {"library.c": source.encode()})


def static_library(objects: Sequence[bytes]) -> bytes:
    """An archive with an index of its symbols."""
    files = _numbered(objects)
    return _run(("ar", "rcsD", "--format=gnu", "out", *files), files)


def shared_library(objects: Sequence[bytes], name: str, target: Target) -> bytes:
    """Linked against stand-ins for the system's libraries, so that calling anything but ``_IMPORTS`` fails here."""
    files = _numbered(objects)
    for library, functions in _IMPORTS.items():
        stub = object_from_ir("\n".join(f"define void @{each}() {{ ret void }}" for each in functions), target.triple)
        files[f"{library}.so"] = _link({"stub.o": stub}, target.system_library.format(library))
    return _link(files, name)


def _link(files: Mapping[str, bytes], name: str) -> bytes:
    checks = "-z", "defs", "-z", "noexecstack", "-z", "max-page-size=65536"  # for any Arm kernel's pages
    return _run(("ld.lld", "-shared", "-Bsymbolic", "-soname", name, *checks, "-o", "out", *files), files)


def _numbered(objects: Sequence[bytes]) -> dict[str, bytes]:
    return {f"{number}.o": code for number, code in enumerate(objects)}


def _run(command: Sequence[str], files: Mapping[str, bytes]) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        for name, content in files.items():
            Path(folder, name).write_bytes(content)
        done = subprocess.run([_HOME / "zig", *command], cwd=folder, capture_output=True, text=True, check=False)
        if done.returncode:
            raise OSError(f"{command[0]} failed: {done.stderr[-2000:]}")
        return Path(folder, "out").read_bytes()
