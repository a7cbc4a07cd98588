"""``--format native``: the fused kernels with their resizing and decoding, as a static and a shared library."""

import ctypes
import math
import platform
import tempfile
import zlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import numpy as np

from shufflenet_runtime.executors.native import CImage, NativeExecutor
from shufflenet_runtime.export_folder import FORMAT_VERSION, ExportFolder, Library
from shufflenet_runtime.images.resizing import at_one_size
from shufflenet_runtime.results import Result

from ..errors import InputError
from ..kernels.compiler import object_code, object_from_ir, symbol
from ..kernels.lowering import WORK_PER_THREAD, lower
from ..kernels.processor import PROCESSORS, Processor
from ..kernels.program import Constants, Program
from . import toolchain
from .c_text import CText
from .job import Job, Written
from .network_ir import Plan, network_ir
from .targets import TARGETS, Target

PRECISIONS = ("fp32", "int8")
STOPS_AT_SCORES = False
THREAD_COUNTS = (2, 4)  # that the shared library also has plans for, if the network is large enough


class Copy(NamedTuple):
    """The network, lowered for one of a library's instruction sets."""

    number: int
    processor: Processor
    program: Program


def write(job: Job) -> Written:
    """Write both libraries, their header, an example and a CMake file."""
    if platform.system() != "Linux":
        raise InputError("a native export is checked by running it, which needs Linux")
    job = replace(job, spec=replace(job.spec, resizing=at_one_size(job.spec.resizing, job.size)))
    target, constants = TARGETS[job.target], Constants()
    processors = [PROCESSORS[name] for name in (target.int8 if job.precision == "int8" else target.fp32)]

    def lowered(threads: int) -> list[Copy]:
        return [
            Copy(number, each, lower(job.graph, each, job.statistics, threads, channels_last=True, constants=constants))
            for number, each in enumerate(processors)
        ]

    single = lowered(1)
    text, shared = CText(job, max(copy.program.arena_bytes for copy in single)), f"lib{job.name}.so"
    around = _around_network(text, processors, target)
    static = toolchain.static_library([*around, *_network(job, single, target)])
    thread_counts = [1, *(count for count in THREAD_COUNTS if count * WORK_PER_THREAD <= job.graph.multiply_adds)]
    copies = [*single, *(copy for count in thread_counts[1:] for copy in lowered(count))]
    files = {
        f"lib{job.name}.a": static,
        shared: toolchain.shared_library([*around, *_network(job, copies, target)], shared, target),
        f"{job.name}.h": text.header().encode(),
        "example.c": text.example().encode(),
        "CMakeLists.txt": text.cmake().encode(),
    }
    for name, content in files.items():
        (job.folder / name).write_bytes(content)
    workspace_bytes = max(text.workspace_bytes, *(copy.program.arena_bytes for copy in copies))
    library = Library(job.name, job.target, workspace_bytes, thread_counts, zlib.crc32(files[shared]))

    if any(each.is_here() for each in processors):
        runnable = [number for number, each in enumerate(processors) if each.is_here()]
        return _tried(job, text, library, job.folder, runnable, "ran the library's code")._replace(library=library)
    here = "arm64" if platform.machine() == "aarch64" else "x86-64"
    host, twins = (
        TARGETS[here]._replace(c_flags=()),
        [copy._replace(processor=copy.processor.portable()) for copy in single],
    )
    objects = [*_around_network(text, [twin.processor for twin in twins], host), *_network(job, twins, host)]
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, shared).write_bytes(code := toolchain.shared_library(objects, shared, host))
        twin_library = replace(library, target=here, crc32=zlib.crc32(code))
        check = f"ran its kernels and weights compiled for this processor, since {job.target} code cannot run here,"
        return _tried(job, text, twin_library, Path(scratch), range(len(twins)), check)._replace(library=library)


def _around_network(text: CText, processors: Sequence[Processor], target: Target) -> list[bytes]:
    """The object files that come from C."""
    return [
        toolchain.compile_c(text.library(), target),
        toolchain.compile_c(text.entry_points([each.features for each in processors]), target._replace(c_flags=())),
    ]


def _network(job: Job, copies: Sequence[Copy], target: Target) -> list[bytes]:
    """Its object files."""
    naming, plans, objects = (f"{job.name}_", target.triple), [], dict[str, bytes]()
    for number, processor, program in copies:
        symbols = {kernel: symbol(kernel, processor, *naming) for kernel in program.kernels}
        objects |= {name: object_code(kernel, processor, *naming) for kernel, name in symbols.items()}
        plans.append(Plan(number, program, symbols))
    sizes = [math.prod(output.shape) * _dtype(job).itemsize for output in job.graph.outputs]
    return [object_from_ir(network_ir(job.name, plans, [0, *accumulate(sizes[:-1])]), target.triple), *objects.values()]


def _dtype(job: Job) -> np.dtype:
    return np.dtype(np.float32 if job.graph.outputs[0].dtype.is_floating_point else np.uint8)


def _tried(job: Job, text: CText, library: Library, folder: Path, copies: Sequence[int], check: str) -> Written:
    """Load the shared library in ``folder``, to be run as the runtime does and as a C program would."""
    shapes = {name: (1, *output.shape) for name, output in zip(job.spec.outputs, job.graph.outputs, strict=True)}
    dtypes = dict.fromkeys(shapes, _dtype(job))
    executor = NativeExecutor(
        ExportFolder(folder, FORMAT_VERSION, "native", job.spec, job.size, shapes, dtypes, library), 1
    )
    address = ctypes.c_void_p
    signature = ctypes.CFUNCTYPE(ctypes.c_ssize_t, address, ctypes.c_float, address, ctypes.c_size_t, address)
    predict = signature((f"{job.name}_predict_untiled", executor.library.code))

    def results(pixels: np.ndarray) -> Result:
        pixels, found = np.ascontiguousarray(pixels), np.empty(text.emitter.most_results(), text.emitter.c_result)
        workspace = np.full(text.workspace_bytes, 255, np.uint8)  # as floats, NaN: callers need not clear it
        image = CImage.of(pixels)
        count = predict(ctypes.addressof(image), 0, found.ctypes.data, len(found), workspace.ctypes.data)
        return text.emitter.from_c(found[: max(count, 0)])

    network = ctypes.CFUNCTYPE(None, *[ctypes.c_int] * 3, *[address] * 4)(
        (f"{job.name}_network", executor.library.code)
    )

    def run_copy(copy: int, pixels: np.ndarray) -> list[np.ndarray]:
        pixels, sizes, done = (
            np.ascontiguousarray(pixels),
            [math.prod(shape) for shape in shapes.values()],
            np.zeros(1, np.int32),
        )
        outputs, workspace = np.empty(sum(sizes), _dtype(job)), np.full(text.workspace_bytes, 255, np.uint8)
        network(copy, 1, 0, *(each.ctypes.data for each in (pixels, outputs, workspace, done)))
        parts = np.split(outputs, np.cumsum(sizes)[:-1])
        return [part.reshape(shape[1:]) for part, shape in zip(parts, shapes.values(), strict=True)]

    others = [partial(run_copy, copy) for copy in copies[1:]]
    layout = "uint8, height x width x RGB, with no gaps between rows"
    return Written(
        job.spec, layout, check, lambda pixels: executor.run(pixels, None), results=results, other_copies=others
    )
