"""``--format native``: the fused kernels with their resizing and decoding, as a static and a shared library."""

import ctypes
import math
import platform
import tempfile
import zlib
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

import numpy as np

from shufflenet_runtime.export_folder import FORMAT_VERSION, ExportFolder, Library
from shufflenet_runtime.native_executor import CImage, NativeExecutor, load_library
from shufflenet_runtime.resizing import at_one_size
from shufflenet_runtime.results import Result

from ..errors import InputError
from ..kernels.compiler import object_code, object_from_ir, symbol
from ..kernels.lowering import WORK_PER_THREAD, lower
from ..kernels.processor import Processor, host_processor, processor_for
from ..kernels.program import Constants, Program
from . import toolchain
from .c_text import CText
from .job import Job, Written
from .network_ir import network_ir

PRECISIONS = ("fp32", "int8")
STOPS_AT_SCORES = False
THREAD_COUNTS = (2, 4)  # that the shared library also has plans for, if the network is large enough


def write(job: Job) -> Written:
    """Write both libraries, their header, an example and a CMake file."""
    if platform.system() != "Linux":
        raise InputError("a native export is checked by running it, which needs Linux")
    job = replace(job, spec=replace(job.spec, resizing=at_one_size(job.spec.resizing, job.size)))
    target = toolchain.TARGETS[job.target]
    dot_product = job.precision == "int8" and target.halide.startswith("arm")
    processor, constants = processor_for(target.halide + "-arm_dot_prod" * dot_product), Constants()

    def lowered(threads: int) -> Program:
        return lower(job.graph, processor, job.statistics, threads, channels_last=True, constants=constants)

    programs = [lowered(1)]
    text, shared = CText(job, programs[0].arena_bytes), f"lib{job.name}.so"
    around = _around_network(text, processor, target)
    static = toolchain.static_library([*around, *_network(job, programs, processor, target)])
    programs += [lowered(count) for count in THREAD_COUNTS if count * WORK_PER_THREAD <= job.graph.multiply_adds]
    files = {
        f"lib{job.name}.a": static,
        shared: toolchain.shared_library([*around, *_network(job, programs, processor, target)], shared, target),
        f"{job.name}.h": text.header().encode(),
        "example.c": text.example().encode(),
        "CMakeLists.txt": text.cmake().encode(),
    }
    for name, content in files.items():
        (job.folder / name).write_bytes(content)
    workspace_bytes = max(text.workspace_bytes, *(program.arena_bytes for program in programs))
    thread_counts = [program.threads for program in programs]
    library = Library(job.name, job.target, workspace_bytes, thread_counts, zlib.crc32(files[shared]))

    if set(processor.target.split("-")) <= set(host_processor().target.split("-")):
        return _tried(job, text, library, job.folder, "ran the library's code")._replace(library=library)
    here = "arm64" if platform.machine() == "aarch64" else "x86-64"
    host, twin = toolchain.TARGETS[here], replace(processor, target=host_processor().target)
    objects = [*_around_network(text, twin, host), *_network(job, programs[:1], twin, host)]
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, shared).write_bytes(code := toolchain.shared_library(objects, shared, host))
        runnable = replace(library, target=here, crc32=zlib.crc32(code))
        check = f"ran its kernels and weights compiled for this processor, since {job.target} code cannot run here,"
        return _tried(job, text, runnable, Path(scratch), check)._replace(library=library)


def _around_network(text: CText, processor: Processor, target: toolchain.Target) -> list[bytes]:
    """The object files that come from C."""
    return [
        toolchain.compile_c(text.library(), target),
        toolchain.compile_c(text.processor_check(processor.target), target._replace(c_flags=())),
    ]


def _network(job: Job, programs: list[Program], processor: Processor, target: toolchain.Target) -> list[bytes]:
    """Its object files."""
    prefix = f"{job.name}_"
    symbols = {kernel: symbol(kernel, processor, prefix) for program in programs for kernel in program.kernels}
    sizes = [math.prod(output.shape) * _dtype(job).itemsize for output in job.graph.outputs]
    ir = network_ir(job.name, programs, symbols, [0, *accumulate(sizes[:-1])])
    return [object_from_ir(ir, target.triple), *(object_code(kernel, processor, prefix) for kernel in symbols)]


def _dtype(job: Job) -> np.dtype:
    return np.dtype(np.float32 if job.graph.outputs[0].dtype.is_floating_point else np.uint8)


def _tried(job: Job, text: CText, library: Library, folder: Path, check: str) -> Written:
    """Load the shared library in ``folder``, to be run as the runtime does and as a C program would."""
    shapes = {name: (1, *output.shape) for name, output in zip(job.spec.outputs, job.graph.outputs, strict=True)}
    dtypes = dict.fromkeys(shapes, _dtype(job))
    executor = NativeExecutor(
        ExportFolder(folder, FORMAT_VERSION, "native", job.spec, job.size, shapes, dtypes, library), 1
    )
    address = ctypes.c_void_p
    signature = ctypes.CFUNCTYPE(ctypes.c_ssize_t, address, ctypes.c_float, address, ctypes.c_size_t, address)
    predict = signature((f"{job.name}_predict", load_library(folder, library)))

    def results(pixels: np.ndarray) -> Result:
        pixels, found = np.ascontiguousarray(pixels), np.empty(text.emitter.most_results(), text.emitter.c_result)
        workspace = np.full(text.workspace_bytes, 255, np.uint8)  # as floats, NaN: callers need not clear it
        image = CImage.of(pixels)
        count = predict(ctypes.addressof(image), 0, found.ctypes.data, len(found), workspace.ctypes.data)
        return text.emitter.from_c(found[: max(count, 0)])

    layout = "uint8, height x width x RGB, with no gaps between rows"
    return Written(job.spec, layout, check, lambda pixels: executor.run(pixels, None), results=results)
