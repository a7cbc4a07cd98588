"""Kernels as object code, compiled once for each machine and kept on disk."""

import contextlib
import hashlib
import tempfile
from functools import cache
from importlib.metadata import version
from pathlib import Path

import halide as hl
import platformdirs

from ..atomic import write_atomically
from .operands import Kernel, Operands
from .processor import Processor

_BARE = "-no_runtime-no_asserts-no_bounds_query"  # lowering has checked every offset
_DEFINING_FILES = ("operands.py", "ops.py", "boundary_ops.py", "compiler.py")
_DIGEST_BYTES = 32


@cache
def _code_version() -> bytes:
    return (
        b"".join(Path(__file__).with_name(name).read_bytes() for name in _DEFINING_FILES) + version("halide").encode()
    )


@cache
def symbol(kernel: Kernel, processor: Processor) -> str:
    digest = hashlib.sha256(_code_version() + repr((kernel, processor)).encode()).hexdigest()
    return f"{type(kernel).__name__.lower()}_{digest[:20]}"


def _cache_file(kernel: Kernel, processor: Processor) -> Path:
    return platformdirs.user_cache_path("shufflenet_backbone") / symbol(kernel, processor)


def is_compiled(kernel: Kernel, processor: Processor) -> bool:
    return _cache_file(kernel, processor).is_file()


def object_code(kernel: Kernel, processor: Processor) -> bytes:
    file = _cache_file(kernel, processor)
    with contextlib.suppress(OSError):
        content = file.read_bytes()
        if hashlib.sha256(content[_DIGEST_BYTES:]).digest() == content[:_DIGEST_BYTES]:  # never run damaged code
            return content[_DIGEST_BYTES:]
    code = _compile(kernel, processor)
    with contextlib.suppress(OSError):  # a read-only home only costs time
        file.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(file, hashlib.sha256(code).digest() + code)
    return code


def _compile(kernel: Kernel, processor: Processor) -> bytes:
    io = Operands(processor, kernel.SCALARS)
    result = kernel.define(io)
    for axis in range(4):
        result.output_buffer().dim(axis).set_min(0)
    with tempfile.TemporaryDirectory() as folder:
        file, target = Path(folder, "kernel"), hl.Target(processor.target + _BARE)
        result.compile_to_object(str(file), io.arguments, symbol(kernel, processor), target)
        return file.read_bytes()
