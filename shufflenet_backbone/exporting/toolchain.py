"""Clang, ar and lld, from the ``ziglang`` wheel, so that exporting needs no compiler on the system."""

import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import ziglang

from ..kernels.compiler import object_from_ir
from .targets import Target

_HOME = Path(ziglang.__file__).parent
# All that a library may call. 32-bit Arm has no instruction for those in the second table.
_IMPORTS = dict(c="memcpy memmove memset sched_yield getauxval", m="expf logf fmin fmax rint rintf")
_ARMV7_IMPORTS = dict(gcc_s="__aeabi_idiv __aeabi_uidiv __aeabi_uldivmod __aeabi_ldivmod __aeabi_ul2d")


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
    for library, functions in (_IMPORTS | (_ARMV7_IMPORTS if target.architecture == "armv7" else {})).items():
        file_name = "libgcc_s.so.1" if library == "gcc_s" else target.system_library.format(library)
        stub = object_from_ir(
            "\n".join(f"define void @{each}() nounwind {{ ret void }}" for each in functions.split()), target.triple
        )
        files[f"{library}.so"] = _link({"stub.o": stub}, file_name)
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
