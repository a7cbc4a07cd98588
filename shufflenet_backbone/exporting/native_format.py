"""``--format native``: the fused kernels, their step table and the weights, as a static library."""

import ctypes
import shutil
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

import llvmlite.binding as llvm
import numpy as np
from torch import Tensor

from ..kernels import driver
from ..kernels.compiler import object_code, symbol
from ..kernels.linker import load_objects
from ..kernels.lowering import lower
from ..kernels.processor import Processor, host_processor, processor_for
from ..kernels.program import Program, aligned_bytes
from .archive import static_library
from .c_header import header
from .job import Job, Written, output_names

PRECISIONS = ("fp32", "int8")
ENTRY = "model_run"
_X86 = "x86-64-linux-sse41-avx-avx2-fma-f16c"
TARGETS = {  # Halide's name, and LLVM's
    "x86-64": (_X86, "x86_64-linux-gnu"),
    "x86-64-vnni": (f"{_X86}-avx512-avx512_skylake-avx512_cannonlake-avx512_zen4", "x86_64-linux-gnu"),
    "arm64": ("arm-64-linux", "aarch64-linux-gnu"),
    "android": ("arm-64-android", "aarch64-linux-android"),
}


def write(job: Job) -> Written:
    target, triple = TARGETS[job.target]
    integer = job.precision == "int8"
    processor = processor_for(target + "-arm_dot_prod" * (integer and target.startswith("arm")))
    graph = job.graph()
    program = lower(graph, processor, job.statistics() if integer else None, channels_last=True)
    kinds = [np.dtype(np.float32 if output.dtype.is_floating_point else np.uint8) for output in graph.outputs]
    sizes = [int(np.prod(output.shape)) * kind.itemsize for output, kind in zip(graph.outputs, kinds, strict=True)]
    offsets = [0, *accumulate(sizes)]

    objects = _objects(program, processor, triple, offsets[:-1])
    (job.folder / "libmodel.a").write_bytes(static_library(objects))
    (job.folder / "model.h").write_text(header(job, graph, program.arena_bytes))
    shutil.copy(Path(__file__).with_name("example.c"), job.folder)

    check = "ran the library's code"
    if not _runs_here(processor):
        objects = _objects(
            program, replace(processor, target=host_processor().target), llvm.get_process_triple(), offsets[:-1]
        )
        check = f"ran its kernels and weights compiled for this processor, since {job.target} code cannot run here"
    library = load_objects([code for _, code in objects], ENTRY)

    def run(pixels: Tensor) -> dict[str, np.ndarray]:
        image, results = pixels.permute(0, 2, 3, 1).contiguous(), aligned_bytes(offsets[-1])
        workspace = aligned_bytes(program.arena_bytes)
        workspace[:] = 255  # as floats, NaN: callers need not clear it
        entry = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3)(library[ENTRY])
        entry(image.data_ptr(), results.ctypes.data, workspace.ctypes.data)
        parts = zip(output_names(graph), np.split(results, offsets[1:-1]), kinds, graph.outputs, strict=True)
        return {name: part.view(kind).reshape(1, *output.shape) for name, part, kind, output in parts}

    return Written("uint8, height x width x RGB, with no gaps between rows", run, check)


def _runs_here(processor: Processor) -> bool:
    return set(processor.target.split("-")) <= set(host_processor().target.split("-"))


def _objects(
    program: Program, processor: Processor, triple: str, output_offsets: list[int]
) -> list[tuple[list[str], bytes]]:
    kernels = [([symbol(kernel, processor)], object_code(kernel, processor)) for kernel in program.kernels]
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    module = llvm.parse_assembly(
        driver.DRIVER_IR + _entry_ir(program, [names[0] for names, _ in kernels], output_offsets)
    )
    module.triple, module.get_function(driver.NAME).linkage = triple, "internal"
    machine = llvm.Target.from_triple(triple).create_target_machine(reloc="pic", codemodel="small")
    return [([ENTRY], machine.emit_object(module)), *kernels]


def _entry_ir(program: Program, kernels: list[str], output_offsets: list[int]) -> str:
    def data(name: str, content: bytes) -> str:
        escaped = "\\" + content.hex("\\")
        return f'@{name} = private constant [{len(content)} x i8] c"{escaped}", align 64'

    (steps,) = program.tables()
    blocks = ["@constants", "%workspace", "%pixels", *(f"%output{index}" for index in range(len(output_offsets)))]
    return "\n".join(
        [
            data("constants", bytes(program.constants.content)),
            data("steps", steps.tobytes()),
            *(f"declare i32 @{name}()" for name in kernels),
            f"@kernels = private constant [{len(kernels)} x ptr] [{', '.join(f'ptr @{name}' for name in kernels)}]",
            f"define void @{ENTRY}(ptr %pixels, ptr %outputs, ptr %workspace) {{",
            f"%blocks = alloca [{len(blocks)} x ptr]\n%done = alloca i32\nstore i32 0, ptr %done",
            *(f"%output{index} = getelementptr i8, ptr %outputs, i32 {at}" for index, at in enumerate(output_offsets)),
            *(
                f"%at{i} = getelementptr ptr, ptr %blocks, i32 {i}\nstore ptr {block}, ptr %at{i}"
                for i, block in enumerate(blocks)
            ),
            f"call void @{driver.NAME}(ptr @steps, i32 {len(steps)}, ptr @kernels, ptr %blocks, ptr %done, i32 0)",
            "ret void\n}",
        ]
    )
