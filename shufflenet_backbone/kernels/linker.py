"""This module loads object code into this process. It needs no compiler or linker on the system."""

import ctypes
import platform
from collections.abc import Callable
from functools import cache

import llvmlite.binding as llvm
from llvmlite.binding.orcjit import LLJIT, ResourceTracker

from ..forking import preparing
from . import driver
from .compiler import object_code, symbol
from .operands import Kernel
from .processor import Processor

_libraries: dict[str, ResourceTracker] = {}  # dropping one would unload its code


@cache
def _jit() -> LLJIT:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    # The older linker may put an object's code and data over 2 GiB apart, and then aborts. Windows has no other.
    return llvm.create_lljit_compiler(use_jit_link=platform.system() != "Windows")


def _load(name: str, add_code: Callable[[llvm.JITLibraryBuilder], llvm.JITLibraryBuilder]) -> int:
    """Return the address of the function ``name``. The first time, link it from the code that ``add_code`` adds."""
    with preparing:
        if name not in _libraries:
            builder = add_code(llvm.JITLibraryBuilder())
            _libraries[name] = builder.add_current_process().export_symbol(name).link(_jit(), name)
        library = _libraries[name]
        return int(library[name])


def load_driver() -> Callable[[int, int, int, int, int, int], None]:
    """Return the driver as a function that releases the interpreter's lock while it runs."""
    ir = driver.DRIVER_IR
    if platform.system() == "Windows":
        ir = ir.replace("@sched_yield", "@SwitchToThread")
    address = _load(driver.NAME, lambda builder: builder.add_ir(ir))
    pointer = ctypes.c_void_p
    signature = ctypes.CFUNCTYPE(None, pointer, ctypes.c_int32, pointer, pointer, pointer, ctypes.c_int32)
    return signature(address)


def load_kernel(kernel: Kernel, processor: Processor) -> int:
    """Return the address of the kernel's code, compiling it first if need be."""
    return _load(symbol(kernel, processor), lambda builder: builder.add_object_img(object_code(kernel, processor)))
