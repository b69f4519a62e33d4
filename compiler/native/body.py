"""A program as the LLVM function `entry(frame, count)`, which runs one chunk of the inner loop.

A long program is cut into segments, each a function of its own, because LLVM's scheduler and
register allocator are superlinear. Values pass between segments through the frame's work area.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from dslc.compiler.native import elementary
from dslc.compiler.native.frame import Header, Role, Slot, pointer, slot_start, word
from dslc.compiler.native.ir import INTEGER, POINTER, REAL, Code, Module, Value
from dslc.compiler.native.operations import FROM_SINCOS, OPERATIONS, look_up
from dslc.compiler.native.program import Instruction, Program

_SEGMENT_LENGTH = 400


@dataclass(frozen=True)
class Body:
    module: Module
    work_size: int


def emit_body(program: Program, roles: Sequence[Role], width: int) -> Body:
    module = Module()
    entry = module.function("entry", [POINTER, INTEGER], exported=True)
    frame, count = entry.parameters
    plan = _Plan(program, roles, width)
    if len(plan.segments) == 1:
        only = _Segment(entry, plan, plan.segments[0])
        with entry.loop(count, width) as index:
            only.write(index)
        return Body(module, 0)
    with entry.loop(count, width) as index:
        for k, positions in enumerate(plan.segments):
            code = module.function(f"segment{k}", [POINTER, INTEGER])
            _Segment(code, plan, positions).write(code.parameters[1])
            entry.call(code, frame, index)
    return Body(module, plan.cell_count * width)


class _Plan:
    """The order of the instructions, their segments, and the cells that carry values across."""

    def __init__(self, program: Program, roles: Sequence[Role], width: int) -> None:
        self.instructions, self.roles, self.width = program.instructions, roles, width
        order = [k for k, step in enumerate(self.instructions) if step.operation != "const"]
        # Inputs go first, since an output may overwrite them.
        order.sort(key=lambda k: self.instructions[k].operation != "input")
        starts = range(0, max(len(order), 1), _SEGMENT_LENGTH)
        self.segments = [order[start : start + _SEGMENT_LENGTH] for start in starts]
        self.cells: dict[int, int] = {}
        self.cell_count = 0
        self._assign_cells()

    def _assign_cells(self) -> None:
        last_use = {
            operand: number
            for number, segment in enumerate(self.segments)
            for position in segment
            for operand in self.instructions[position].operands
        }
        released: list[list[int]] = [[] for _ in self.segments]
        free: list[int] = []
        for number, segment in enumerate(self.segments):
            for position in segment:
                if last_use.get(position, number) > number:
                    if not free:
                        free.append(self.cell_count)
                        self.cell_count += 1
                    self.cells[position] = free.pop()
                    released[last_use[position]].append(self.cells[position])
            free += released[number]


class _Segment:
    """Writes a run of instructions into a function whose first parameter is the frame."""

    def __init__(self, code: Code, plan: _Plan, positions: Sequence[int]) -> None:
        self.code, self.plan, self.positions = code, plan, positions
        self.values: dict[int, Value] = {}
        self.sincos: dict[int, tuple[Value, Value]] = {}
        frame, steps = code.parameters[0], [plan.instructions[k] for k in positions]
        self.work, self.table = pointer(frame, Header.WORK), pointer(frame, Header.TABLE)
        self.table_last = word(frame, Header.TABLE_LAST).cast("sitofp", REAL)
        arguments = {self._argument(s) for s in steps if s.operation in ("input", "output")}
        slots = {argument: frame.offset(slot_start(argument)) for argument in sorted(arguments)}
        self.addresses = {k: pointer(slot, Slot.ADDRESS) for k, slot in slots.items()}
        stride = Slot.LANE_STRIDE if plan.width == 1 else Slot.SPACING
        self.strides = {k: word(slot, stride) for k, slot in slots.items()}

    def write(self, index: Value) -> None:
        self._advance(index)
        for position in self.positions:
            instruction = self.plan.instructions[position]
            if instruction.operation == "output":
                self._address(instruction).store(self._value(instruction.operands[0]))
                continue
            value = self.values[position] = self._compute(instruction)
            if position in self.plan.cells:
                self._cell(position).store(value)

    def _advance(self, index: Value) -> None:
        for argument, address in self.addresses.items():
            if self.plan.width == 1:
                self.addresses[argument] = address.offset(index * self.strides[argument])
            elif self._in_lanes(argument):
                self.addresses[argument] = address.offset(index)

    def _compute(self, instruction: Instruction) -> Value:
        operation = instruction.operation
        operands = [self._value(position) for position in instruction.operands]
        if operation in OPERATIONS:
            return OPERATIONS[operation](*operands)
        if operation == "input":
            width = self.plan.width if self._in_lanes(self._argument(instruction)) else 1
            return self._address(instruction).load(REAL, width).splat(self.plan.width)
        if operation == "peek":
            return look_up(self.table, self.table_last, *operands)
        if operation in FROM_SINCOS:
            (angle,) = instruction.operands
            if angle not in self.sincos:
                self.sincos[angle] = elementary.sincos(*operands)
            return FROM_SINCOS[operation](*self.sincos[angle])
        raise ValueError(f"the operation {operation} has no native code")

    def _value(self, position: int) -> Value:
        if position not in self.values:
            instruction, width = self.plan.instructions[position], self.plan.width
            if instruction.operation == "const":
                self.values[position] = self.code.constant(instruction.constant, REAL, width)
            else:
                self.values[position] = self._cell(position).load(REAL, width)
        return self.values[position]

    def _cell(self, position: int) -> Value:
        return self.work.offset(self.plan.cells[position] * self.plan.width)

    def _argument(self, instruction: Instruction) -> int:
        return instruction.place[0] + len(self.plan.roles) * (instruction.operation == "output")

    def _in_lanes(self, argument: int) -> bool:
        roles = self.plan.roles
        return self.plan.width > 1 and (argument >= len(roles) or roles[argument] != "shared")

    def _address(self, instruction: Instruction) -> Value:
        argument, element = self._argument(instruction), instruction.place[1]
        offset = self.strides[argument] * element if self._in_lanes(argument) else element
        return self.addresses[argument].offset(offset)
