"""A small writer of LLVM IR text, whose values take Python's operators."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import TypeAlias

Operand: TypeAlias = "Value | float"

REAL, INTEGER, FLAG, POINTER = "double", "i64", "i1", "ptr"
_MANGLED = {REAL: "f64", INTEGER: "i64", FLAG: "i1"}
_INTEGER_TESTS = {"olt": "slt", "ole": "sle", "oeq": "eq", "une": "ne"}


@cache
def type_of(kind: str, width: int) -> str:
    return kind if width == 1 else f"<{width} x {kind}>"


def bits_of(number: float) -> int:
    return int.from_bytes(struct.pack("<d", number), "little", signed=True)


class Value:
    """A register or a constant: `width` lanes of one `kind`. Integer shifts fill with zeros."""

    __slots__ = ("code", "kind", "name", "type", "width")

    def __init__(self, code: Code, kind: str, width: int, name: str) -> None:
        self.code, self.kind, self.width, self.name = code, kind, width, name
        self.type = type_of(kind, width)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def like(self, other: Operand) -> Value:
        if isinstance(other, Value):
            return other
        return self.code.constant(other, self.kind, self.width)

    def apply(self, opcode: str, other: Operand) -> Value:
        text = f"{opcode} {self.type} {self.name}, {self.like(other).name}"
        return self.code.assign(self.kind, self.width, text)

    def __add__(self, other: Operand) -> Value:
        return self.apply("fadd" if self.kind == REAL else "add", other)

    def __sub__(self, other: Operand) -> Value:
        return self.apply("fsub" if self.kind == REAL else "sub", other)

    def __mul__(self, other: Operand) -> Value:
        return self.apply("fmul" if self.kind == REAL else "mul", other)

    def __truediv__(self, other: Operand) -> Value:
        return self.apply("fdiv", other)

    def __and__(self, other: Operand) -> Value:
        return self.apply("and", other)

    def __or__(self, other: Operand) -> Value:
        return self.apply("or", other)

    def __xor__(self, other: Operand) -> Value:
        return self.apply("xor", other)

    def __lshift__(self, other: Operand) -> Value:
        return self.apply("shl", other)

    def __rshift__(self, other: Operand) -> Value:
        return self.apply("lshr", other)

    def __neg__(self) -> Value:
        if not self.code.module.optimised:  # the fast code generator cannot negate a vector
            return self * -1.0
        return self.code.assign(REAL, self.width, f"fneg {self}")

    def __invert__(self) -> Value:
        return self ^ -1

    def __abs__(self) -> Value:
        return self.intrinsic("fabs")

    def __lt__(self, other: Operand) -> Value:
        return self.test("olt", other)

    def __le__(self, other: Operand) -> Value:
        return self.test("ole", other)

    def __gt__(self, other: Operand) -> Value:
        return self.like(other) < self

    def equals(self, other: Operand) -> Value:
        return self.test("oeq", other)

    def differs(self, other: Operand) -> Value:
        return self.test("une", other)

    def test(self, predicate: str, other: Operand) -> Value:
        opcode = f"fcmp {predicate}" if self.kind == REAL else f"icmp {_INTEGER_TESTS[predicate]}"
        return self.code.assign(FLAG, self.width, f"{opcode} {self}, {self.like(other).name}")

    def unless(self, condition: Value, other: Operand) -> Value:
        """This value, or `other` where the condition holds."""
        text = f"select {condition}, {self.like(other)}, {self}"
        return self.code.assign(self.kind, self.width, text)

    def at_most(self, limit: Operand) -> Value:
        return self.unless(self > limit, limit)

    def at_least(self, limit: Operand) -> Value:
        return self.unless(self < limit, limit)

    def intrinsic(self, name: str, *others: Operand) -> Value:
        suffix = f"v{self.width}" * (self.width > 1) + _MANGLED[self.kind]
        operands = [self, *map(self.like, others)]
        return self.code.external(f"llvm.{name}.{suffix}", self.kind, self.width, operands)

    def fma(self, factor: Operand, addend: Operand) -> Value:
        return self.intrinsic("fma", factor, addend)

    def cast(self, opcode: str, kind: str) -> Value:
        return self.code.assign(kind, self.width, f"{opcode} {self} to {type_of(kind, self.width)}")

    def bits(self) -> Value:
        return self.cast("bitcast", INTEGER)

    def from_bits(self) -> Value:
        return self.cast("bitcast", REAL)

    def splat(self, width: int) -> Value:
        if width == self.width:
            return self
        vector = type_of(self.kind, width)
        first = self.code.assign(self.kind, width, f"insertelement {vector} poison, {self}, i64 0")
        return first.shuffle(first, [0] * width)

    def shuffle(self, other: Value, lanes: Sequence[int]) -> Value:
        mask = f"<{len(lanes)} x i32> <{', '.join(f'i32 {lane}' for lane in lanes)}>"
        return self.code.assign(self.kind, len(lanes), f"shufflevector {self}, {other}, {mask}")

    def offset(self, words: Value | int) -> Value:
        """The address so many 8-byte words further on."""
        if isinstance(words, Value):
            return self.code.assign(POINTER, words.width, f"getelementptr i64, {self}, {words}")
        text = f"getelementptr i64, ptr {self.name}, i64 {words:d}"
        return self.code.assign(POINTER, 1, text) if words else self

    def load(self, kind: str, width: int = 1) -> Value:
        return self.code.assign(
            kind, width, f"load {type_of(kind, width)}, ptr {self.name}, align 8"
        )

    def store(self, value: Value) -> None:
        self.code.lines.append(f"store {value.type} {value.name}, ptr {self.name}, align 8")


class Module:
    """Functions and the declarations that they need."""

    def __init__(self, optimised: bool = True) -> None:
        self.optimised = optimised
        self.declarations: dict[str, str] = {}
        self.functions: dict[str, Code] = {}

    def function(self, name: str, kinds: Sequence[str], exported: bool = False) -> Code:
        self.functions[name] = Code(self, name, kinds, exported)
        return self.functions[name]

    def __str__(self) -> str:
        return "\n".join([*self.declarations.values(), *map(str, self.functions.values())])


class Code:
    """One function, written from top to bottom. Results go through memory."""

    def __init__(self, module: Module, name: str, kinds: Sequence[str], exported: bool) -> None:
        self.module, self.name, self.exported = module, name, exported
        self.parameters = [Value(self, kind, 1, f"%p{k}") for k, kind in enumerate(kinds)]
        self.lines: list[str] = []
        self.block = "entry"
        self._rooms: dict[int, str] = {}

    def __str__(self) -> str:
        linkage = "" if self.exported else "internal "
        head = f"define {linkage}void @{self.name}({', '.join(map(str, self.parameters))})"
        body = "\n".join([*self._rooms.values(), *self.lines])
        return f"{head} nounwind noinline {{\nentry:\n{body}\nret void\n}}"

    def assign(self, kind: str, width: int, text: str) -> Value:
        name = f"%v{len(self.lines)}"
        self.lines.append(f"{name} = {text}")
        return Value(self, kind, width, name)

    def constant(self, number: float, kind: str = INTEGER, width: int = 1) -> Value:
        text = f"0x{bits_of(number) % 2**64:016X}" if kind == REAL else str(int(number))
        if width == 1:
            return Value(self, kind, 1, text)
        literal = Value(self, kind, width, f"splat ({kind} {text})")
        if self.module.optimised or kind != REAL:
            return literal
        # A vector literal would send the whole block from the fast code generator to the slow.
        self.module.declarations[text] = f"@c{text} = private constant {literal}"
        return Value(self, POINTER, 1, f"@c{text}").load(kind, width)

    def lane_numbers(self, width: int) -> Value:
        return Value(self, INTEGER, width, f"<{', '.join(f'i64 {k}' for k in range(width))}>")

    def room(self, words: int) -> Value:
        """Stack memory that holds its contents until the next request for as many words."""
        self._rooms[words] = f"%room{words} = alloca [{words} x i64], align 64"
        return Value(self, POINTER, 1, f"%room{words}")

    def external(self, name: str, kind: str, width: int, operands: Sequence[Value]) -> Value:
        """Call an LLVM intrinsic or a function of the C library."""
        if name not in self.module.declarations:
            types = ", ".join(operand.type for operand in operands)
            self.module.declarations[name] = f"declare {type_of(kind, width)} @{name}({types})"
        arguments = ", ".join(map(str, operands))
        return self.assign(kind, width, f"call {type_of(kind, width)} @{name}({arguments})")

    def call(self, callee: str | Value, *operands: Value) -> None:
        """Call a function without a result, by name or by address."""
        if isinstance(callee, str) and callee not in self.module.functions:
            types = ", ".join(operand.type for operand in operands)
            self.module.declarations[callee] = f"declare void @{callee}({types})"
        target = f"@{callee}" if isinstance(callee, str) else callee.name
        self.lines.append(f"call void {target}({', '.join(map(str, operands))})")

    def _enter(self, block: str, jump: str = "") -> None:
        self.lines += [jump or f"br label %{block}", f"{block}:"]
        self.block = block

    @contextmanager
    def when(self, condition: Value, rarely: bool = False) -> Iterator[None]:
        label = f"b{len(self.lines)}"
        weights = ', !prof !{!"branch_weights", i32 1, i32 2000}' if rarely else ""
        self._enter(label, f"br {condition}, label %{label}, label %{label}.end{weights}")
        yield
        self._enter(f"{label}.end")

    @contextmanager
    def loop(self, stop: Value, step: Operand = 1, start: Operand = 0) -> Iterator[Value]:
        """Like `for index in range(start, stop, step)`, with a positive step."""
        first = stop.like(start)
        with self.when(first < stop):
            label, before = f"l{len(self.lines)}", self.block
            self._enter(label)
            phi = f"phi i64 [{first.name}, %{before}], [%{label}.next, %{label}.latch]"
            index = self.assign(INTEGER, 1, phi)
            yield index
            self._enter(f"{label}.latch")
            self.lines.append(f"%{label}.next = add {index}, {stop.like(step).name}")
            more = Value(self, INTEGER, 1, f"%{label}.next") < stop
            self._enter(f"{label}.end", f"br {more}, label %{label}, label %{label}.end")

    def merge(self, *sources: tuple[Value, str]) -> Value:
        """The value that belongs to whichever block control came from."""
        value = sources[0][0]
        choices = ", ".join(f"[{source.name}, %{block}]" for source, block in sources)
        return self.assign(value.kind, value.width, f"phi {value.type} {choices}")
