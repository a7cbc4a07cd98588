"""``--format native`` writes the fused kernels, with resizing and decoding, as a static and a shared library."""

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
THREAD_COUNTS = (2, 4)  # the shared library also has plans for these, if the network is large enough

_INPUT_LAYOUT = "uint8, height x width x RGB, with no gaps between rows"


class Copy(NamedTuple):
    """The network, lowered for one of a library's instruction sets."""

    number: int
    processor: Processor
    program: Program


def write(job: Job) -> Written:
    """Write both libraries, their header, an example and a CMake file. Return the means to try the shared library."""
    if platform.system() != "Linux":
        raise InputError("a native export is checked by running it, which needs Linux")
    resizing = at_one_size(job.spec.resizing, job.size)
    job = replace(job, spec=replace(job.spec, resizing=resizing))
    target = TARGETS[job.target]
    processor_names = target.int8 if job.precision == "int8" else target.fp32
    processors = [PROCESSORS[name] for name in processor_names]

    # The static library has only the plans for one thread. It is built before other plans add to the constants.
    constants = Constants()
    one_thread = _lower_copies(job, processors, 1, constants)
    text = CText(job, _arena_bytes(one_thread))
    c_objects = _c_objects(text, processors, target)
    static_library = toolchain.static_library([*c_objects, *_network_objects(job, one_thread, target)])

    more_threads = [count for count in THREAD_COUNTS if count * WORK_PER_THREAD <= job.graph.multiply_adds]
    copies = list(one_thread)
    for threads in more_threads:
        copies += _lower_copies(job, processors, threads, constants)
    objects = [*c_objects, *_network_objects(job, copies, target)]
    shared_library = toolchain.shared_library(objects, _shared_library_name(job), target)

    files = {
        f"lib{job.name}.a": static_library,
        _shared_library_name(job): shared_library,
        f"{job.name}.h": text.header().encode(),
        "example.c": text.example().encode(),
        "CMakeLists.txt": text.cmake().encode(),
    }
    for name, content in files.items():
        (job.folder / name).write_bytes(content)
    workspace_bytes = max(text.workspace_bytes, _arena_bytes(copies))
    library = Library(job.name, job.target, workspace_bytes, [1, *more_threads], zlib.crc32(shared_library))

    runnable = [copy.number for copy in one_thread if copy.processor.is_here()]
    if runnable:
        written = _load(job, text, library, job.folder, runnable, check="ran the library's code")
    else:
        written = _load_portable_twin(job, text, library, one_thread)
    return written._replace(library=library)


def _shared_library_name(job: Job) -> str:
    return f"lib{job.name}.so"


def _lower_copies(job: Job, processors: Sequence[Processor], threads: int, constants: Constants) -> list[Copy]:
    copies = []
    for number, processor in enumerate(processors):
        program = lower(job.graph, processor, job.statistics, threads, channels_last=True, constants=constants)
        copies.append(Copy(number, processor, program))
    return copies


def _arena_bytes(copies: Sequence[Copy]) -> int:
    return max(copy.program.arena_bytes for copy in copies)


def _c_objects(text: CText, processors: Sequence[Processor], target: Target) -> list[bytes]:
    """Return the object files that come from C."""
    library = toolchain.compile_c(text.library(), target)
    # The entry points find out what the processor has, so they must not need any of it themselves.
    features = [processor.features for processor in processors]
    entry_points = toolchain.compile_c(text.entry_points(features), target._replace(c_flags=()))
    return [library, entry_points]


def _network_objects(job: Job, copies: Sequence[Copy], target: Target) -> list[bytes]:
    """Return the object file of the network's weights and steps, and then that of each kernel."""
    prefix = f"{job.name}_"
    plans = []
    kernel_objects: dict[str, bytes] = {}  # by symbol, since the copies have many kernels in common
    for number, processor, program in copies:
        symbols = {kernel: symbol(kernel, processor, prefix, target.triple) for kernel in program.kernels}
        for kernel, name in symbols.items():
            kernel_objects[name] = object_code(kernel, processor, prefix, target.triple)
        plans.append(Plan(number, program, symbols))
    output_bytes = [math.prod(output.shape) * _output_dtype(job).itemsize for output in job.graph.outputs]
    output_offsets = [0, *accumulate(output_bytes[:-1])]
    network = object_from_ir(network_ir(job.name, plans, output_offsets), target.triple)
    return [network, *kernel_objects.values()]


def _output_dtype(job: Job) -> np.dtype:
    """Return the type of the network's outputs: FP32 for scores, and bytes for labels."""
    return np.dtype(np.float32 if job.graph.outputs[0].dtype.is_floating_point else np.uint8)


def _load_portable_twin(job: Job, text: CText, library: Library, copies: Sequence[Copy]) -> Written:
    """Build the same programs for this machine and load those, in place of a library that cannot run here."""
    host_name = "arm64" if platform.machine() == "aarch64" else "x86-64"
    host = TARGETS[host_name]._replace(c_flags=())
    twins = [copy._replace(processor=copy.processor.portable()) for copy in copies]
    objects = [*_c_objects(text, [twin.processor for twin in twins], host), *_network_objects(job, twins, host)]
    code = toolchain.shared_library(objects, _shared_library_name(job), host)
    twin_library = replace(library, target=host_name, crc32=zlib.crc32(code))
    check = f"ran its kernels and weights compiled for this processor, since {job.target} code cannot run here"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, _shared_library_name(job)).write_bytes(code)
        return _load(job, text, twin_library, Path(folder), range(len(twins)), check)


def _load(job: Job, text: CText, library: Library, folder: Path, runnable: Sequence[int], check: str) -> Written:
    """Load the shared library in ``folder``, to be run both as the runtime does and as a C program would.

    ``runnable`` are the numbers of the copies that this machine can run. The library picks the first by itself.
    """
    shapes = {name: (1, *output.shape) for name, output in zip(job.spec.outputs, job.graph.outputs, strict=True)}
    dtypes = dict.fromkeys(shapes, _output_dtype(job))
    export_folder = ExportFolder(folder, FORMAT_VERSION, "native", job.spec, job.size, shapes, dtypes, library)
    executor = NativeExecutor(export_folder, 1)
    return Written(
        job.spec,
        _INPUT_LAYOUT,
        check,
        run=lambda pixels: executor.run(pixels, None),
        results=partial(_predict_as_c_would, job, text, executor),
        other_copies=[partial(_run_copy, job, text, executor, copy) for copy in runnable[1:]],
    )


def _dirty_workspace(text: CText) -> np.ndarray:
    """Return a workspace whose floats are all NaN, which shows that callers need not clear theirs."""
    return np.full(text.workspace_bytes, 255, np.uint8)


def _predict_as_c_would(job: Job, text: CText, executor: NativeExecutor, pixels: np.ndarray) -> Result:
    """Return what the library's own decoding finds in an image, with no score threshold."""
    address = ctypes.c_void_p
    signature = ctypes.CFUNCTYPE(ctypes.c_ssize_t, address, ctypes.c_float, address, ctypes.c_size_t, address)
    predict = signature((f"{job.name}_predict_untiled", executor.library.code))

    pixels = np.ascontiguousarray(pixels)
    image = CImage.of(pixels)
    results = np.empty(text.emitter.most_results(), text.emitter.c_result)
    workspace = _dirty_workspace(text)
    count = predict(ctypes.addressof(image), 0, results.ctypes.data, len(results), workspace.ctypes.data)
    return text.emitter.from_c(results[: max(count, 0)])


def _run_copy(job: Job, text: CText, executor: NativeExecutor, copy: int, pixels: np.ndarray) -> list[np.ndarray]:
    """Return the outputs of one copy of the network, run on one thread."""
    integer = ctypes.c_int
    address = ctypes.c_void_p
    signature = ctypes.CFUNCTYPE(None, integer, integer, integer, address, address, address, address)
    network = signature((f"{job.name}_network", executor.library.code))

    pixels = np.ascontiguousarray(pixels)
    shapes = [output.shape for output in job.graph.outputs]
    sizes = [math.prod(shape) for shape in shapes]
    outputs = np.empty(sum(sizes), _output_dtype(job))
    workspace = _dirty_workspace(text)
    steps_done = np.zeros(1, np.int32)
    threads = 1
    thread = 0
    network(
        copy, threads, thread, pixels.ctypes.data, outputs.ctypes.data, workspace.ctypes.data, steps_done.ctypes.data
    )
    parts = np.split(outputs, np.cumsum(sizes)[:-1])
    return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]
