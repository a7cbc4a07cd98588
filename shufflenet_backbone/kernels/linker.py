"""Loading object code into this process, with no compiler or linker on the system."""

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


def _address(name: str, fill: Callable[[llvm.JITLibraryBuilder], llvm.JITLibraryBuilder]) -> int:
    with preparing:
        if name not in _libraries:
            builder = fill(llvm.JITLibraryBuilder()).add_current_process().export_symbol(name)
            _libraries[name] = builder.link(_jit(), name)
        return int(_libraries[name][name])


def load_driver() -> Callable[[int, int, int, int, int, int], None]:
    """The native loop over a table of steps, as a function that releases the interpreter's lock."""
    pointer = ctypes.c_void_p
    signature = ctypes.CFUNCTYPE(None, pointer, ctypes.c_int32, pointer, pointer, pointer, ctypes.c_int32)
    ir = (
        driver.DRIVER_IR.replace("@sched_yield", "@SwitchToThread")
        if platform.system() == "Windows"
        else driver.DRIVER_IR
    )
    return signature(_address(driver.NAME, lambda library: library.add_ir(ir)))


def load_kernel(kernel: Kernel, processor: Processor) -> int:
    """The address of its code."""
    return _address(
        symbol(kernel, processor),
        lambda library: library.add_object_img(object_code(kernel, processor)),
    )
