"""Kernels as object code, compiled once for each machine and kept on disk."""

import contextlib
import hashlib
import tempfile
from functools import cache
from importlib.metadata import version
from pathlib import Path

import halide as hl
import llvmlite.binding as llvm
import platformdirs

from ..atomic import write_atomically
from ..forking import preparing
from .operands import Kernel, Operands
from .processor import Processor

ANDROID = "aarch64-unknown-linux-android"
_BARE = "-no_runtime-no_asserts-no_bounds_query"  # lowering has checked every offset
_DIGEST_BYTES = 32


@cache
def _code_version() -> bytes:
    """A digest of all the source that a kernel's definition could draw on."""
    package = Path(__file__).parents[1]
    files = sorted(file for folder in ("kernels", "graph") for file in (package / folder).rglob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, files)) + version("halide").encode()).digest()


@cache
def symbol(kernel: Kernel, processor: Processor, prefix: str = "") -> str:
    """The name of its function, which changes with all that its code depends on."""
    digest = hashlib.sha256(_code_version() + repr((kernel, processor)).encode()).hexdigest()
    return f"{prefix}{type(kernel).__name__.lower()}_{digest[:20]}"


def _cache_file(kernel: Kernel, processor: Processor, prefix: str = "") -> Path:
    return platformdirs.user_cache_path("shufflenet_backbone") / symbol(kernel, processor, prefix)


def is_compiled(kernel: Kernel, processor: Processor) -> bool:
    """Whether the cache on disk has a file for it, damaged or not."""
    return _cache_file(kernel, processor).is_file()


def object_code(kernel: Kernel, processor: Processor, prefix: str = "") -> bytes:
    """An object file whose symbols all start with ``prefix``."""
    file = _cache_file(kernel, processor, prefix)
    with contextlib.suppress(OSError):
        content = file.read_bytes()
        if hashlib.sha256(content[_DIGEST_BYTES:]).digest() == content[:_DIGEST_BYTES]:  # never run damaged code
            return content[_DIGEST_BYTES:]
    code = _compile(kernel, processor, symbol(kernel, processor, prefix))
    with contextlib.suppress(OSError):  # a read-only home only costs time
        file.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(file, hashlib.sha256(code).digest() + code)
    return code


def _compile(kernel: Kernel, processor: Processor, name: str) -> bytes:
    io = Operands(processor, kernel.SCALARS)
    result = kernel.define(io)
    for axis in range(4):
        result.output_buffer().dim(axis).set_min(0)
    with tempfile.TemporaryDirectory() as folder:
        file, target = Path(folder, "kernel"), hl.Target(processor.target + _BARE)
        if target.os != hl.TargetOS.Android:
            result.compile_to_object(str(file), io.arguments, name, target)
            return file.read_bytes()
        # Halide's own code for Android writes x18, where the system keeps its stack of return addresses.
        result.compile_to_llvm_assembly(str(file), io.arguments, name, target)
        return object_from_ir(file.read_text(), ANDROID)


def object_from_ir(ir: str, triple: str) -> bytes:
    """Compile LLVM's IR as it stands, for a system's own conventions."""
    with preparing:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        module = llvm.parse_assembly(ir)
        module.triple = triple
        machine = llvm.Target.from_triple(triple).create_target_machine(opt=3, reloc="pic", codemodel="small")
        return bytes(machine.emit_object(module))
