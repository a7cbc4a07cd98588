"""Writing one function of LLVM IR with Python's operators. Python's loops unroll; ``Function.loop`` does not."""

import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

FLOAT = "float"


class Type(NamedTuple):
    """A vector of ``lanes`` elements, or a scalar if there are none."""

    element: str
    lanes: int = 0

    def __str__(self) -> str:
        return f"<{self.lanes} x {self.element}>" if self.lanes else self.element

    @property
    def bits(self) -> int:
        """Of one element."""
        return 32 if self.element == FLOAT else int(self.element[1:])

    @property
    def suffix(self) -> str:
        """As in the names of intrinsics."""
        return f"v{self.lanes}" * bool(self.lanes) + self.element.replace(FLOAT, "f32")


@dataclass(frozen=True, eq=False)
class Value:
    """The result of an instruction. The other side of an operator may be a Python number."""

    function: "Function"
    type: Type
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def like(self, other: "Value | float") -> "Value":
        """``other``, as a constant of this type if it is a number."""
        return other if isinstance(other, Value) else self.function.constant(self.type, other)

    def _binary(self, integer_op: str, real_op: str, other: "Value | float", result: Type | None = None) -> "Value":
        op = real_op if self.type.element == FLOAT else integer_op
        return self.function.emit(result or self.type, f"{op} {self}, {self.like(other).name}")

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

    def within(self, limit: "Value") -> "Value":
        """Whether it is from 0 up to, but not including, ``limit``."""
        return self._binary("icmp ult", "", limit, Type("i1", self.type.lanes))

    def choose(self, if_true: "Value", if_false: "Value | float") -> "Value":
        """By this condition, lane by lane."""
        return self.function.emit(if_true.type, f"select {self}, {if_true}, {if_true.like(if_false)}")

    def max(self, other: "Value | float") -> "Value":
        """The larger. Integers are signed."""
        return self.intrinsic("maxnum" if self.type.element == FLOAT else "smax", other)

    def min(self, other: "Value | float") -> "Value":
        """The smaller. Integers are signed."""
        return self.intrinsic("minnum" if self.type.element == FLOAT else "smin", other)

    def times_plus(self, factor: "Value | float", term: "Value | float") -> "Value":
        """In one instruction, where the processor has it."""
        return self.intrinsic("fmuladd", factor, term)

    def intrinsic(self, name: str, *others: "Value | float") -> "Value":
        """One whose arguments and result all have this type."""
        return self.function.call(self.type, f"llvm.{name}.{self.type.suffix}", self, *map(self.like, others))

    def cast(self, op: str, element: str) -> "Value":
        """Convert each lane by one of LLVM's casts, such as ``sext``."""
        to = Type(element, self.type.lanes)
        return self if to == self.type else self.function.emit(to, f"{op} {self} to {to}")

    def seen_as(self, element: str) -> "Value":
        """The same bits, as a vector of other elements."""
        to = Type(element, max(self.type.lanes, 1) * self.type.bits // Type(element).bits)
        return self.function.emit(to, f"bitcast {self} to {to}")

    def take(self, lanes: Iterable[int], second: "Value | None" = None) -> "Value":
        """A vector of these lanes. Those of ``second`` are numbered after this one's."""
        order = self.function.constants("i32", lanes)
        first = self if self.type.lanes else self.seen_as(self.type.element)
        return self.function.emit(
            Type(self.type.element, order.type.lanes), f"shufflevector {first}, {second or first}, {order}"
        )

    def pinned(self) -> "Value":
        """The same vector, which Arm code must have ready before any later pinned load."""
        return self.function.emit(self.type, f'call {self.type} asm sideeffect "", "=w,0"({self})')

    def repeated(self, times: int) -> "Value":
        """A vector of so many copies, end to end."""
        return self.take([*range(max(self.type.lanes, 1))] * times)


@dataclass(frozen=True, eq=False)
class Pointer:
    """An address, which counts in ``element``s."""

    address: Value
    element: str

    def __add__(self, offset: Value | int) -> "Pointer":
        function = self.address.function
        index = offset if isinstance(offset, Value) else function.constant(function.index, offset)
        moved = function.emit(Type("ptr"), f"getelementptr {self.element}, {self.address}, {index}")
        return Pointer(moved, self.element)

    def load(self, lanes: int = 0, pinned: bool = False) -> Value:
        """A ``pinned`` load stays where and as it is written. LLVM would merge or move it, and run out of registers."""
        kind = Type(self.element, lanes)
        return self.address.function.emit(kind, f"load {'volatile ' * pinned}{kind}, {self._aligned}")

    def store(self, value: Value) -> None:
        """Write a scalar or a whole vector."""
        self.address.function.lines.append(f"store {value}, {self._aligned}")

    def index(self) -> Value:
        """Load an integer to count or address with."""
        return self.load().cast("sext", self.address.function.index.element)

    def unless(self, condition: Value, other: "Pointer") -> "Pointer":
        """This one, or ``other`` if the condition holds."""
        return Pointer(condition.choose(other.address, self.address), self.element)

    @property
    def _aligned(self) -> str:
        return f"{self.address}, align {Type(self.element).bits // 8}"


class Variable:
    """A value that changes from one pass of a loop to the next. It ends up in a register."""

    def __init__(self, first: Value) -> None:
        self._lanes, self._place = first.type.lanes, first.function.stack(first.type.element, first.type.lanes or 1)
        self.set(first)

    def get(self) -> Value:
        """Its present value."""
        return self._place.load(self._lanes)

    def set(self, value: Value) -> None:
        """Give it another."""
        self._place.store(value)


class Function:
    """A function of pointers that returns nothing."""

    def __init__(self, parameters: Sequence[str], pointer_bits: int) -> None:
        self.index = Type(f"i{pointer_bits}")
        self.parameters = {name: Value(self, Type("ptr"), f"%{name}") for name in parameters}
        self.lines: list[str] = []
        self._numbers = count()
        self._stack: list[str] = []
        self._declarations: dict[str, str] = {}

    def text(self, name: str) -> str:
        """A module that defines it."""
        parameters = ", ".join(map(str, self.parameters.values()))
        head = f'define void @{name}({parameters}) nounwind "min-legal-vector-width"="512" {{'
        return "\n".join([*self._declarations.values(), head, *self._stack, *self.lines, "ret void", "}"])

    def emit(self, result: Type, instruction: str) -> Value:
        """Add an instruction, and return its result."""
        value = Value(self, result, f"%v{next(self._numbers)}")
        self.lines.append(f"{value.name} = {instruction}")
        return value

    def call(self, result: Type, name: str, *arguments: Value) -> Value:
        """Call an intrinsic. It need not care about NaN, which lets a maximum be one instruction."""
        self._declarations[name] = f"declare {result} @{name}({', '.join(str(each.type) for each in arguments)})"
        flags = "nnan nsz " if name.startswith(("llvm.maxnum", "llvm.minnum")) else ""
        return self.emit(result, f"call {flags}{result} @{name}({', '.join(map(str, arguments))})")

    def constant(self, kind: Type, number: float) -> Value:
        """The number, in every lane."""
        literal = _literal(kind.element, number)
        return Value(self, kind, f"splat ({kind.element} {literal})" if kind.lanes else literal)

    def constants(self, element: str, numbers: Iterable[float]) -> Value:
        """A vector of the numbers."""
        literals = [f"{element} {_literal(element, number)}" for number in numbers]
        return Value(self, Type(element, len(literals)), f"<{', '.join(literals)}>")

    def stack(self, element: str, elements: int) -> Pointer:
        """Memory that lasts for the call."""
        address = Value(self, Type("ptr"), f"%v{next(self._numbers)}")
        self._stack.append(f"{address.name} = alloca [{elements} x {element}], align 64")
        return Pointer(address, element)

    @contextmanager
    def loop(self, stop: Value | int, step: int = 1) -> Iterator[Value]:
        """From 0, as ``range`` does. It always makes the first pass."""
        counter, label = Variable(self.constant(self.index, 0)), f"loop{next(self._numbers)}"
        self.lines += f"br label %{label}", f"{label}:"
        yield (position := counter.get())
        counter.set(following := self.emit(self.index, f"add nuw nsw {position}, {step}"))
        again = following < stop
        self.lines += f"br {again}, label %{label}, label %{label}.end", f"{label}.end:"

    @contextmanager
    def tiles(self, stop: Value, size: int) -> Iterator[Value]:
        """The starts of tiles that cover ``stop``, which is at least their size. The last may overlap another."""
        with self.loop(stop, size) as start:
            yield start.min(stop - size) if size > 1 else start

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        """What is written inside runs only if the condition holds."""
        label = f"when{next(self._numbers)}"
        self.lines += f"br {condition}, label %{label}, label %{label}.end", f"{label}:"
        yield
        self.lines += f"br label %{label}.end", f"{label}.end:"


def _literal(element: str, number: float) -> str:
    if element != FLOAT:
        return str(int(number))
    (rounded,) = struct.unpack("f", struct.pack("f", number))
    return "0x" + struct.pack(">d", rounded).hex()  # LLVM writes every float as a double
