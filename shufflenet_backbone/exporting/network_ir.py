"""A native library's network, in LLVM IR: the weights, the tables of steps, and the function that walks them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..kernels import driver
from ..kernels.operands import Kernel
from ..kernels.program import Program


class Plan(NamedTuple):
    """The network for one instruction set and one number of threads."""

    copy: int  # the instruction set's number in the library
    program: Program
    symbols: Mapping[Kernel, str]


def network_ir(name: str, plans: Sequence[Plan], offsets: Sequence[int]) -> str:
    """Define ``NAME_network``, which runs one thread's share of one plan.

    Args:
        plans: With their constants in common.
        offsets: Of each output among all of them, in bytes.
    """
    lines = [driver.DRIVER_IR.replace(f"define void @{driver.NAME}", f"define internal void @{driver.NAME}")]
    lines += [_data("constants", plans[0].program.constants.block())]
    lines += sorted({f"declare void @{symbol}()" for plan in plans for symbol in plan.symbols.values()})
    cases, calls, labels = [], [], dict[bytes, str]()
    for copy, program, symbols in plans:
        kernels, tables = f"@kernels{copy}.{program.threads}", program.tables()
        listed = ", ".join(f"ptr @{symbols[kernel]}" for kernel in program.kernels)
        lines.append(f"{kernels} = private constant [{len(program.kernels)} x ptr] [{listed}]")
        for thread, steps in enumerate(tables):
            share, until = copy << 16 | program.threads << 8 | thread, 0 if thread else sum(map(len, tables))
            table = labels.setdefault(steps.tobytes(), f"steps{share}")
            cases.append(f"i32 {share}, label %share{share}")
            arguments = f"ptr @{table}, i32 {len(steps)}, ptr {kernels}, ptr %blocks, ptr %done, i32 {until}"
            calls.append(f"share{share}:\ncall void @{driver.NAME}({arguments})\nret void")
    lines += [_data(label, content) for content, label in labels.items()]

    blocks = ["@constants", "%workspace", "%pixels", *(f"%output{index}" for index in range(len(offsets)))]
    parameters = "i32 %copy, i32 %threads, i32 %thread, ptr %pixels, ptr %outputs, ptr %workspace, ptr %done"
    lines += [
        f"define void @{name}_network({parameters}) nounwind {{",
        f"%blocks = alloca [{len(blocks)} x ptr]",
        *(f"%output{index} = getelementptr i8, ptr %outputs, i32 {at}" for index, at in enumerate(offsets)),
        *(
            f"%at{index} = getelementptr ptr, ptr %blocks, i32 {index}\nstore ptr {block}, ptr %at{index}"
            for index, block in enumerate(blocks)
        ),
        "%high = shl i32 %copy, 16\n%middle = shl i32 %threads, 8",
        "%plan = or i32 %high, %middle\n%share = or i32 %plan, %thread",
        f"switch i32 %share, label %none [{' '.join(cases)}]",
        *calls,
        "none:\nret void\n}",
    ]
    return "\n".join(lines)


def _data(name: str, content: bytes) -> str:
    escaped = "\\" * bool(content) + content.hex("\\")
    return f'@{name} = private constant [{len(content)} x i8] c"{escaped}", align 64'
