"""Kernels as object code, compiled once for each machine and kept on disk."""

import contextlib
import hashlib
from collections.abc import Sequence
from functools import cache
from importlib.metadata import version
from pathlib import Path

import llvmlite.binding as llvm
import platformdirs

from ..atomic import write_atomically
from ..forking import preparing
from .operands import Kernel, Operands
from .processor import Processor

HERE = llvm.get_process_triple()
_DIGEST_BYTES = 32


@cache
def _code_version() -> bytes:
    """A digest of all the source that a kernel's definition could draw on."""
    package = Path(__file__).parents[1]
    files = sorted(file for folder in ("kernels", "graph") for file in (package / folder).rglob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, files)) + version("llvmlite").encode()).digest()


@cache
def symbol(kernel: Kernel, processor: Processor, prefix: str = "", triple: str = HERE) -> str:
    """The name of its function, which changes with all that its code depends on."""
    digest = hashlib.sha256(_code_version() + repr((kernel, processor, triple)).encode()).hexdigest()
    return f"{prefix}{type(kernel).__name__.lower()}_{digest[:20]}"


def _cache_file(kernel: Kernel, processor: Processor, prefix: str = "", triple: str = HERE) -> Path:
    return platformdirs.user_cache_path("shufflenet_backbone") / symbol(kernel, processor, prefix, triple)


def is_compiled(kernel: Kernel, processor: Processor) -> bool:
    """Whether the cache on disk has a file for it, damaged or not."""
    return _cache_file(kernel, processor).is_file()


def object_code(kernel: Kernel, processor: Processor, prefix: str = "", triple: str = HERE) -> bytes:
    """An object file whose symbols all start with ``prefix``."""
    file = _cache_file(kernel, processor, prefix, triple)
    with contextlib.suppress(OSError):
        content = file.read_bytes()
        if hashlib.sha256(content[_DIGEST_BYTES:]).digest() == content[:_DIGEST_BYTES]:  # never run damaged code
            return content[_DIGEST_BYTES:]
    ir = kernel_ir(kernel, processor, symbol(kernel, processor, prefix, triple))
    code = object_from_ir(ir, triple, processor.features)
    with contextlib.suppress(OSError):  # a read-only home only costs time
        file.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(file, hashlib.sha256(code).digest() + code)
    return code


def kernel_ir(kernel: Kernel, processor: Processor, name: str) -> str:
    """A module of LLVM IR that defines the kernel under that name."""
    io = Operands(processor, kernel.SCALARS)
    kernel.define(io)
    return io.code.text(name)


def object_from_ir(ir: str, triple: str, features: Sequence[str] = ()) -> bytes:
    """Compile LLVM's IR for a system's own conventions."""
    with preparing:
        machine, module = _prepared(ir, triple, features)
        return bytes(machine.emit_object(module))


def assembly_from_ir(ir: str, triple: str, features: Sequence[str] = ()) -> str:
    """The same code as ``object_from_ir`` gives, as text."""
    with preparing:
        machine, module = _prepared(ir, triple, features)
        return str(machine.emit_assembly(module))


def _prepared(ir: str, triple: str, features: Sequence[str]) -> tuple[llvm.TargetMachine, llvm.ModuleRef]:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    wanted = ",".join(f"+{feature}" for feature in features)
    machine = llvm.Target.from_triple(triple).create_target_machine("", wanted, 2, "pic", "small")
    module = llvm.parse_assembly(ir)
    module.triple, module.data_layout = triple, str(machine.target_data)
    # Only enough to put variables in registers. The loops and their order are as the kernels mean them.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return machine, module
