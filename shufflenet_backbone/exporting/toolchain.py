"""Runs Clang, ar and lld from the ``ziglang`` wheel, so that exporting needs no compiler on the system."""

import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import ziglang

from ..kernels.compiler import object_from_ir
from .targets import Target

_ZIG_HOME = Path(ziglang.__file__).parent
_C_FLAGS = ("-O2", "-fPIC", "-ffreestanding", "-fno-math-errno", "-fno-stack-protector", "-ffp-contract=off")
# Undefined symbols are errors, the stack is not executable, and segments are aligned for any Arm kernel's pages.
_LINKER_FLAGS = ("-z", "defs", "-z", "noexecstack", "-z", "max-page-size=65536")

# These are the only functions that an exported library may call, by the system library that has them.
_IMPORTS = {
    "c": ("memcpy", "memmove", "memset", "sched_yield", "getauxval"),
    "m": ("expf", "logf", "fmin", "fmax", "rint", "rintf"),
}
# 32-bit Arm has no instructions for these, so it calls them too.
_ARMV7_IMPORTS = {"gcc_s": ("__aeabi_idiv", "__aeabi_uidiv", "__aeabi_uldivmod", "__aeabi_ldivmod", "__aeabi_ul2d")}


def compile_c(source: str, target: Target) -> bytes:
    """Compile C source to an object file. The source may include only the headers that need no C library."""
    headers = ["-nostdinc", "-isystem", str(_ZIG_HOME / "lib/include")]
    flags = [f"--target={target.triple}", *_C_FLAGS, *target.c_flags, *headers]
    return _run(["clang", *flags, "-c", "library.c", "-o", "out"], {"library.c": source.encode()})


def static_library(objects: Sequence[bytes]) -> bytes:
    """Return an archive of the object files, with an index of its symbols."""
    files = _numbered(objects)
    return _run(["ar", "rcsD", "--format=gnu", "out", *files], files)


def shared_library(objects: Sequence[bytes], name: str, target: Target) -> bytes:
    """Link the object files into a shared library whose file is called ``name``.

    It is linked against stubs of the system's libraries, so a call to anything outside ``_IMPORTS`` fails here.
    """
    imports: dict[str, Sequence[str]] = dict(_IMPORTS)
    if target.architecture == "armv7":
        imports.update(_ARMV7_IMPORTS)
    files = _numbered(objects)
    for library, functions in imports.items():
        files[f"{library}.so"] = _stub_library(library, functions, target)
    return _link(files, name)


def _stub_library(library: str, functions: Sequence[str], target: Target) -> bytes:
    """Return a shared library that has the system library's name, and these functions with empty bodies."""
    file_name = "libgcc_s.so.1" if library == "gcc_s" else target.system_library.format(library)
    ir = "\n".join(f"define void @{function}() nounwind {{ ret void }}" for function in functions)
    return _link({"stub.o": object_from_ir(ir, target.triple)}, file_name)


def _link(files: Mapping[str, bytes], name: str) -> bytes:
    return _run(["ld.lld", "-shared", "-Bsymbolic", "-soname", name, *_LINKER_FLAGS, "-o", "out", *files], files)


def _numbered(objects: Sequence[bytes]) -> dict[str, bytes]:
    return {f"{number}.o": code for number, code in enumerate(objects)}


def _run(command: Sequence[str], files: Mapping[str, bytes]) -> bytes:
    """Run one of zig's tools in a scratch folder that holds ``files``, and return the file ``out`` that it writes."""
    with tempfile.TemporaryDirectory() as folder:
        for name, content in files.items():
            Path(folder, name).write_bytes(content)
        zig = _ZIG_HOME / "zig"
        process = subprocess.run([zig, *command], cwd=folder, capture_output=True, text=True, check=False)
        if process.returncode:
            raise OSError(f"{command[0]} failed: {process.stderr[-2000:]}")
        return Path(folder, "out").read_bytes()
