"""This module writes a native library's network in LLVM IR: its weights, its steps, and a function to run them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..kernels import driver
from ..kernels.operands import Kernel
from ..kernels.program import Program

# A share is one thread's part of one plan. Its number has a byte each for the copy, the threads and the thread.
_COPY_SHIFT = 16
_THREADS_SHIFT = 8


class Plan(NamedTuple):
    """The network for one instruction set and one number of threads."""

    copy: int  # the instruction set's number in the library
    program: Program
    symbols: Mapping[Kernel, str]


def network_ir(name: str, plans: Sequence[Plan], output_offsets: Sequence[int]) -> str:
    """Return a module that defines ``NAME_network``, which runs one thread's share of one plan.

    Args:
        name: The prefix of the library's symbols.
        plans: Every plan that the library holds. Their programs must share one block of constants.
        output_offsets: Where each output starts in the caller's memory for all of them, in bytes.
    """
    lines = [driver.DRIVER_IR.replace(f"define void @{driver.NAME}", f"define internal void @{driver.NAME}")]
    lines.append(_data("constants", plans[0].program.constants.block()))
    lines += sorted({f"declare void @{symbol}()" for plan in plans for symbol in plan.symbols.values()})

    calls: dict[int, str] = {}  # of the driver, by the number of the share that each runs
    table_names: dict[bytes, str] = {}  # by content, so that equal tables are stored once
    for copy, program, symbols in plans:
        kernels = f"@kernels{copy}.{program.threads}"
        entries = [f"ptr @{symbols[kernel]}" for kernel in program.kernels]
        lines.append(f"{kernels} = private constant [{len(entries)} x ptr] [{', '.join(entries)}]")
        tables = program.tables()
        step_count = sum(len(steps) for steps in tables)
        for thread, steps in enumerate(tables):
            share = (copy << _COPY_SHIFT) | (program.threads << _THREADS_SHIFT) | thread
            table = table_names.setdefault(steps.tobytes(), f"steps{share}")
            until = step_count if thread == 0 else 0  # only thread 0 waits for the others to finish
            arguments = f"ptr @{table}, i32 {len(steps)}, ptr {kernels}, ptr %blocks, ptr %done, i32 {until}"
            calls[share] = f"call void @{driver.NAME}({arguments})"
    lines += [_data(table, content) for content, table in table_names.items()]

    parameters = "i32 %copy, i32 %threads, i32 %thread, ptr %pixels, ptr %outputs, ptr %workspace, ptr %done"
    lines.append(f"define void @{name}_network({parameters}) nounwind {{")
    lines += _list_blocks(output_offsets)
    lines += _switch_on_share(calls)
    lines.append("}")
    return "\n".join(lines)


def _list_blocks(output_offsets: Sequence[int]) -> list[str]:
    """Return the instructions that fill ``%blocks`` with the address of each block of memory."""
    outputs = [f"%output{index}" for index in range(len(output_offsets))]
    blocks = ["@constants", "%workspace", "%pixels", *outputs]
    lines = [f"%blocks = alloca [{len(blocks)} x ptr]"]
    for output, offset in zip(outputs, output_offsets, strict=True):
        lines.append(f"{output} = getelementptr i8, ptr %outputs, i32 {offset}")
    for index, block in enumerate(blocks):
        lines.append(f"%at{index} = getelementptr ptr, ptr %blocks, i32 {index}")
        lines.append(f"store ptr {block}, ptr %at{index}")
    return lines


def _switch_on_share(calls: Mapping[int, str]) -> list[str]:
    """Return the instructions that make the call for the share that the arguments name, if there is one."""
    cases = " ".join(f"i32 {share}, label %share{share}" for share in calls)
    lines = [
        f"%high = shl i32 %copy, {_COPY_SHIFT}",
        f"%middle = shl i32 %threads, {_THREADS_SHIFT}",
        "%plan = or i32 %high, %middle",
        "%share = or i32 %plan, %thread",
        f"switch i32 %share, label %none [{cases}]",
    ]
    for share, call in calls.items():
        lines += [f"share{share}:", call, "ret void"]
    return [*lines, "none:", "ret void"]


def _data(name: str, content: bytes) -> str:
    """Return the definition of a constant array of bytes."""
    escaped = "\\" + content.hex("\\") if content else ""
    return f'@{name} = private constant [{len(content)} x i8] c"{escaped}", align 64'
