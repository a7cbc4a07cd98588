"""A builder that writes one function of LLVM IR with Python's operators.

Each operator or method appends its instruction at once, so the order of the Python is the order of the IR. A Python
loop is unrolled, while ``Function.loop`` makes a loop in the machine code.
"""

import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

FLOAT = "float"


class Type(NamedTuple):
    """The type of a vector of ``lanes`` elements, or of a scalar if ``lanes`` is 0."""

    element: str
    lanes: int = 0

    def __str__(self) -> str:
        return f"<{self.lanes} x {self.element}>" if self.lanes else self.element

    @property
    def bits(self) -> int:
        """The width of one element."""
        return 32 if self.element == FLOAT else int(self.element.removeprefix("i"))

    @property
    def element_count(self) -> int:
        """The number of elements, which is 1 for a scalar."""
        return max(self.lanes, 1)

    @property
    def suffix(self) -> str:
        """The type as the name of an intrinsic spells it, such as ``v8f32``."""
        element = "f32" if self.element == FLOAT else self.element
        return f"v{self.lanes}{element}" if self.lanes else element


@dataclass(frozen=True, eq=False)
class Value:
    """A constant, or the result of an instruction. Any operand after the first may be a Python number."""

    function: "Function"
    type: Type
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def constant(self, number: float) -> "Value":
        """Return ``number`` as a constant of this value's type."""
        return self.function.constant(self.type, number)

    def _operand(self, other: "Value | float") -> "Value":
        return other if isinstance(other, Value) else self.constant(other)

    def _binary(self, integer_op: str, float_op: str, other: "Value | float", result: Type | None = None) -> "Value":
        op = float_op if self.type.element == FLOAT else integer_op
        return self.function.emit(result or self.type, f"{op} {self}, {self._operand(other).name}")

    def __add__(self, other: "Value | float") -> "Value":
        return self._binary("add", "fadd", other)

    def __sub__(self, other: "Value | float") -> "Value":
        return self._binary("sub", "fsub", other)

    def __mul__(self, other: "Value | float") -> "Value":
        return self._binary("mul", "fmul", other)

    def __truediv__(self, other: "Value | float") -> "Value":
        return self._binary("", "fdiv", other)

    def __xor__(self, other: "Value | int") -> "Value":
        return self._binary("xor", "", other)

    def __lt__(self, other: "Value | float") -> "Value":
        return self._binary("icmp slt", "fcmp olt", other, Type("i1", self.type.lanes))

    def is_within(self, limit: "Value") -> "Value":
        """Return the condition ``0 <= self < limit``, which takes one unsigned comparison."""
        return self._binary("icmp ult", "", limit, Type("i1", self.type.lanes))

    def select(self, if_true: "Value", if_false: "Value | float") -> "Value":
        """Return ``if_true`` in the lanes where this condition holds, and ``if_false`` in the others."""
        return self.function.emit(if_true.type, f"select {self}, {if_true}, {if_true._operand(if_false)}")

    def max(self, other: "Value | float") -> "Value":
        """Return the larger of the two in each lane. Integers count as signed."""
        return self.intrinsic("maxnum" if self.type.element == FLOAT else "smax", other)

    def min(self, other: "Value | float") -> "Value":
        """Return the smaller of the two in each lane. Integers count as signed."""
        return self.intrinsic("minnum" if self.type.element == FLOAT else "smin", other)

    def fma(self, factor: "Value | float", addend: "Value | float") -> "Value":
        """Return ``self * factor + addend``, in one fused instruction if the processor has one."""
        return self.intrinsic("fmuladd", factor, addend)

    def intrinsic(self, name: str, *others: "Value | float") -> "Value":
        """Call an intrinsic whose arguments and result all have this value's type."""
        return self.function.call(self.type, f"llvm.{name}.{self.type.suffix}", self, *map(self._operand, others))

    def cast(self, op: str, element: str) -> "Value":
        """Convert each lane to ``element`` by one of LLVM's casts, such as ``sext``."""
        result = Type(element, self.type.lanes)
        if result == self.type:
            return self
        return self.function.emit(result, f"{op} {self} to {result}")

    def bitcast(self, element: str) -> "Value":
        """Return the same bits as a vector of ``element``."""
        total_bits = self.type.element_count * self.type.bits
        result = Type(element, total_bits // Type(element).bits)
        return self.function.emit(result, f"bitcast {self} to {result}")

    def shuffle(self, lanes: Iterable[int], second: "Value | None" = None) -> "Value":
        """Return a vector of the listed lanes. The lanes of ``second`` are numbered after this value's."""
        mask = self.function.constants("i32", lanes)
        first = self if self.type.lanes else self.bitcast(self.type.element)  # a scalar becomes a vector of one
        result = Type(self.type.element, mask.type.lanes)
        return self.function.emit(result, f"shufflevector {first}, {second or first}, {mask}")

    def repeated(self, times: int) -> "Value":
        """Return a vector that holds this value so many times, end to end."""
        return self.shuffle(list(range(self.type.element_count)) * times)

    def pinned(self) -> "Value":
        """Return the same vector, and make LLVM compute it before any later pinned load. This is for Arm only."""
        return self.function.emit(self.type, f'call {self.type} asm sideeffect "", "=w,0"({self})')


@dataclass(frozen=True, eq=False)
class Pointer:
    """An address in an array of ``element``. As in C, adding 1 moves it on by one element."""

    address: Value
    element: str

    def __add__(self, offset: Value | int) -> "Pointer":
        function = self.address.function
        index = offset if isinstance(offset, Value) else function.constant(function.index_type, offset)
        moved = function.emit(Type("ptr"), f"getelementptr {self.element}, {self.address}, {index}")
        return Pointer(moved, self.element)

    @staticmethod
    def select(condition: Value, if_true: "Pointer", if_false: "Pointer") -> "Pointer":
        """Return ``if_true`` if the condition holds at run time, and otherwise ``if_false``."""
        return Pointer(condition.select(if_true.address, if_false.address), if_true.element)

    def bitcast(self, element: str) -> "Pointer":
        """Return the same address, as one in an array of ``element``."""
        return Pointer(self.address, element)

    def load(self, lanes: int = 0, pinned: bool = False) -> Value:
        """Read a vector of ``lanes`` elements, or by default a scalar.

        A ``pinned`` load stays where and as it is written. LLVM would merge or move it, and run out of registers.
        """
        result = Type(self.element, lanes)
        op = "load volatile" if pinned else "load"
        return self.address.function.emit(result, f"{op} {result}, {self._aligned_address}")

    def load_index(self) -> Value:
        """Read an integer and widen it to the size of an address, to count or to index with."""
        return self.load().cast("sext", self.address.function.index_type.element)

    def store(self, value: Value) -> None:
        """Write a scalar or a whole vector."""
        self.address.function.lines.append(f"store {value}, {self._aligned_address}")

    @property
    def _aligned_address(self) -> str:
        return f"{self.address}, align {Type(self.element).bits // 8}"


class Variable:
    """A value that changes from one pass of a loop to the next. LLVM moves it from the stack to a register."""

    def __init__(self, initial: Value) -> None:
        self._lanes = initial.type.lanes
        self._memory = initial.function.alloca(initial.type.element, initial.type.element_count)
        self.set(initial)

    def get(self) -> Value:
        """Return the present value."""
        return self._memory.load(self._lanes)

    def set(self, value: Value) -> None:
        """Replace the present value."""
        self._memory.store(value)


class Function:
    """A function that is being written. It takes pointers and returns nothing."""

    def __init__(self, parameters: Sequence[str], pointer_bits: int) -> None:
        self.index_type = Type(f"i{pointer_bits}")
        self.parameters = {name: Value(self, Type("ptr"), f"%{name}") for name in parameters}
        self.lines: list[str] = []
        self._numbers = count()
        self._allocas: list[str] = []
        self._declarations: dict[str, str] = {}

    def text(self, name: str) -> str:
        """Return the text of a module that defines the function under ``name``."""
        parameters = ", ".join(map(str, self.parameters.values()))
        head = f'define void @{name}({parameters}) nounwind "min-legal-vector-width"="512" {{'
        return "\n".join([*self._declarations.values(), head, *self._allocas, *self.lines, "ret void", "}"])

    def emit(self, result: Type, instruction: str) -> Value:
        """Append an instruction, and return its result."""
        value = self._new_value(result)
        self.lines.append(f"{value.name} = {instruction}")
        return value

    def call(self, result: Type, name: str, *arguments: Value) -> Value:
        """Declare the intrinsic ``name``, and call it."""
        argument_types = ", ".join(str(argument.type) for argument in arguments)
        self._declarations[name] = f"declare {result} @{name}({argument_types})"
        # A maximum or a minimum is one instruction only if it may ignore NaN and the sign of zero.
        flags = "nnan nsz " if name.startswith(("llvm.maxnum", "llvm.minnum")) else ""
        return self.emit(result, f"call {flags}{result} @{name}({', '.join(map(str, arguments))})")

    def constant(self, result: Type, number: float) -> Value:
        """Return a constant that has ``number`` in every lane."""
        literal = _literal(result.element, number)
        return Value(self, result, f"splat ({result.element} {literal})" if result.lanes else literal)

    def constants(self, element: str, numbers: Iterable[float]) -> Value:
        """Return a constant vector that has one of the ``numbers`` in each lane."""
        literals = [f"{element} {_literal(element, number)}" for number in numbers]
        return Value(self, Type(element, len(literals)), f"<{', '.join(literals)}>")

    def alloca(self, element: str, length: int) -> Pointer:
        """Reserve an array on the stack, which lasts until the function returns."""
        address = self._new_value(Type("ptr"))
        self._allocas.append(f"{address.name} = alloca [{length} x {element}], align 64")
        return Pointer(address, element)

    @contextmanager
    def loop(self, stop: Value | int, step: int = 1) -> Iterator[Value]:
        """Repeat the block for each position in ``range(0, stop, step)``. The first pass always runs."""
        counter = Variable(self.constant(self.index_type, 0))
        label = f"loop{next(self._numbers)}"
        self.lines += [f"br label %{label}", f"{label}:"]
        position = counter.get()
        yield position
        next_position = self.emit(self.index_type, f"add nuw nsw {position}, {step}")
        counter.set(next_position)
        again = next_position < stop
        self.lines += [f"br {again}, label %{label}, label %{label}.end", f"{label}.end:"]

    @contextmanager
    def tiles(self, stop: Value, size: int) -> Iterator[Value]:
        """Repeat the block for the start of each tile of ``size`` that it takes to cover 0 to ``stop``.

        The last tile is moved back to end at ``stop``, so it may overlap the one before. That needs ``stop >= size``.
        """
        with self.loop(stop, size) as start:
            yield start.min(stop - size) if size > 1 else start

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        """Run the block only if the condition holds at run time."""
        label = f"when{next(self._numbers)}"
        self.lines += [f"br {condition}, label %{label}, label %{label}.end", f"{label}:"]
        yield
        self.lines += [f"br label %{label}.end", f"{label}.end:"]

    def _new_value(self, result: Type) -> Value:
        return Value(self, result, f"%v{next(self._numbers)}")


def _literal(element: str, number: float) -> str:
    if element != FLOAT:
        return str(int(number))
    (rounded,) = struct.unpack("f", struct.pack("f", number))
    return "0x" + struct.pack(">d", rounded).hex()  # LLVM writes every float as a double
