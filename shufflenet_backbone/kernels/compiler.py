"""This module compiles kernels to object code, once for each machine, and keeps that code on disk."""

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

HOST_TRIPLE = llvm.get_process_triple()
_DIGEST_BYTES = 32


@cache
def _code_version() -> bytes:
    """Return a digest of all the source that a kernel's definition could draw on."""
    package = Path(__file__).parents[1]
    files = sorted([*package.glob("kernels/**/*.py"), *package.glob("graph/**/*.py")])
    source = b"".join(file.read_bytes() for file in files)
    return hashlib.sha256(source + version("llvmlite").encode()).digest()


@cache
def symbol(kernel: Kernel, processor: Processor, prefix: str = "", triple: str = HOST_TRIPLE) -> str:
    """Return the name of the kernel's function. The name changes with anything that its code depends on."""
    digest = hashlib.sha256(_code_version() + repr((kernel, processor, triple)).encode()).hexdigest()
    return f"{prefix}{type(kernel).__name__.lower()}_{digest[:20]}"


def _cache_file(kernel: Kernel, processor: Processor, prefix: str = "", triple: str = HOST_TRIPLE) -> Path:
    return platformdirs.user_cache_path("shufflenet_backbone") / symbol(kernel, processor, prefix, triple)


def object_code(kernel: Kernel, processor: Processor, prefix: str = "", triple: str = HOST_TRIPLE) -> bytes:
    """Return the kernel as an object file for the target ``triple``, whose symbols all start with ``prefix``."""
    file = _cache_file(kernel, processor, prefix, triple)
    with contextlib.suppress(OSError):
        content = file.read_bytes()
        digest = content[:_DIGEST_BYTES]
        code = content[_DIGEST_BYTES:]
        if hashlib.sha256(code).digest() == digest:  # damaged code must never run
            return code
    ir = kernel_ir(kernel, processor, symbol(kernel, processor, prefix, triple))
    code = object_from_ir(ir, triple, processor.features)
    with contextlib.suppress(OSError):  # a read-only home only costs time
        file.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(file, hashlib.sha256(code).digest() + code)
    return code


def kernel_ir(kernel: Kernel, processor: Processor, name: str) -> str:
    """Return a module of LLVM IR that defines the kernel under ``name``."""
    io = Operands(processor, kernel.SCALARS)
    kernel.define(io)
    return io.code.text(name)


def object_from_ir(ir: str, triple: str, features: Sequence[str] = ()) -> bytes:
    """Compile LLVM IR to an object file for the target ``triple``, using the processor's ``features``."""
    with preparing:
        machine, module = _machine_and_module(ir, triple, features)
        return bytes(machine.emit_object(module))


def assembly_from_ir(ir: str, triple: str, features: Sequence[str] = ()) -> str:
    """Return the same code as ``object_from_ir`` does, as assembly text."""
    with preparing:
        machine, module = _machine_and_module(ir, triple, features)
        return str(machine.emit_assembly(module))


def _machine_and_module(ir: str, triple: str, features: Sequence[str]) -> tuple[llvm.TargetMachine, llvm.ModuleRef]:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    feature_flags = ",".join(f"+{feature}" for feature in features)
    target = llvm.Target.from_triple(triple)
    machine = target.create_target_machine(cpu="", features=feature_flags, opt=2, reloc="pic", codemodel="small")
    module = llvm.parse_assembly(ir)
    module.triple = triple
    module.data_layout = str(machine.target_data)
    # This one pass puts variables in registers. Others would change loops that are already as the kernels mean them.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return machine, module
