"""A native library's network, in LLVM IR: the weights, the tables of steps, and the functions that walk them."""

from collections.abc import Mapping, Sequence

from ..kernels import driver
from ..kernels.operands import Kernel
from ..kernels.program import Program


def network_ir(name: str, programs: Sequence[Program], symbols: Mapping[Kernel, str], offsets: Sequence[int]) -> str:
    """Define ``NAME_run``, and ``NAME_run_share`` for a caller that brings its own threads.

    Args:
        programs: For rising numbers of threads, from one, with their constants in common.
        offsets: Of each output among all of them, in bytes.
    """
    lines = [driver.DRIVER_IR.replace(f"define void @{driver.NAME}", f"define internal void @{driver.NAME}")]
    lines += [_data("constants", bytes(programs[0].constants.content))]
    lines += [f"declare i32 @{symbols[kernel]}()" for kernel in {k: None for each in programs for k in each.kernels}]
    cases, calls = [], []
    for program in programs:
        kernels, tables = f"@kernels{program.threads}", program.tables()
        listed = ", ".join(f"ptr @{symbols[kernel]}" for kernel in program.kernels)
        lines.append(f"{kernels} = private constant [{len(program.kernels)} x ptr] [{listed}]")
        for thread, steps in enumerate(tables):
            label, until = f"steps{program.threads}.{thread}", 0 if thread else sum(map(len, tables))
            lines.append(_data(label, steps.tobytes()))
            cases.append(f"i32 {program.threads << 16 | thread}, label %{label}")
            arguments = f"ptr @{label}, i32 {len(steps)}, ptr {kernels}, ptr %blocks, ptr %done, i32 {until}"
            calls.append(f"{label}:\ncall void @{driver.NAME}({arguments})\nret void")

    blocks = ["@constants", "%workspace", "%pixels", *(f"%output{index}" for index in range(len(offsets)))]
    memory = "ptr %pixels, ptr %outputs, ptr %workspace"
    lines += [
        f"define void @{name}_run_share(i32 %threads, i32 %thread, {memory}, ptr %done) {{",
        f"%blocks = alloca [{len(blocks)} x ptr]",
        *(f"%output{index} = getelementptr i8, ptr %outputs, i32 {at}" for index, at in enumerate(offsets)),
        *(
            f"%at{index} = getelementptr ptr, ptr %blocks, i32 {index}\nstore ptr {block}, ptr %at{index}"
            for index, block in enumerate(blocks)
        ),
        "%plan = shl i32 %threads, 16\n%share = or i32 %plan, %thread",
        f"switch i32 %share, label %none [{' '.join(cases)}]",
        *calls,
        "none:\nret void\n}",
        f"define void @{name}_run({memory}) {{",
        "%done = alloca i32\nstore i32 0, ptr %done",
        f"call void @{name}_run_share(i32 1, i32 0, {memory}, ptr %done)",
        "ret void\n}",
    ]
    return "\n".join(lines)


def _data(name: str, content: bytes) -> str:
    escaped = "\\" * bool(content) + content.hex("\\")
    return f'@{name} = private constant [{len(content)} x i8] c"{escaped}", align 64'
