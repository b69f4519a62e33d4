"""A program as the LLVM function `entry(frame, count)`, which runs one chunk of the inner loop.

A long program is cut into segments, each a function of its own, because LLVM's scheduler and
register allocator are superlinear. Values pass between segments through the frame's work area.
"""

from collections.abc import Sequence

from dslc.compiler.native.frame import Header, Role, Slot, pointer, slot_start, word
from dslc.compiler.native.functions import evaluate
from dslc.compiler.native.ir import INTEGER, POINTER, REAL, Code, Module, Value
from dslc.compiler.native.operations import OPERATIONS, TRANSCENDENTAL, look_up
from dslc.compiler.native.plan import Plan
from dslc.compiler.native.program import Instruction


def emit_body(instructions: Sequence[Instruction], roles: Sequence[Role], plan: Plan) -> Module:
    module = Module(plan.optimised)
    entry = module.function("entry", [POINTER, INTEGER], exported=True)
    frame, count = entry.parameters
    if len(plan.segments) == 1:
        only = _Segment(entry, instructions, roles, plan, plan.segments[0])
        with entry.loop(count, plan.width) as index:
            only.write(index)
        return module
    with entry.loop(count, plan.width) as index:
        for k, positions in enumerate(plan.segments):
            code = module.function(f"segment{k}", [POINTER, INTEGER])
            _Segment(code, instructions, roles, plan, positions).write(code.parameters[1])
            entry.call(code.name, frame, index)
    return module


class _Segment:
    """Writes a run of instructions into a function whose first parameter is the frame."""

    def __init__(
        self,
        code: Code,
        instructions: Sequence[Instruction],
        roles: Sequence[Role],
        plan: Plan,
        positions: Sequence[int],
    ) -> None:
        self.code, self.instructions, self.roles = code, instructions, roles
        self.plan, self.positions = plan, positions
        self.values: dict[int, Value] = {}
        self.evaluated: dict[tuple[str, tuple[int, ...]], Sequence[Value]] = {}
        frame, steps = code.parameters[0], [instructions[k] for k in positions]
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
            instruction = self.instructions[position]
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
        if operation in TRANSCENDENTAL:
            function, finish = TRANSCENDENTAL[operation]
            key = function, instruction.operands
            if key not in self.evaluated:
                self.evaluated[key] = evaluate(function, operands, self.plan.inline)
            return finish(*self.evaluated[key])
        raise ValueError(f"the operation {operation} has no native code")

    def _value(self, position: int) -> Value:
        if position not in self.values:
            instruction, width = self.instructions[position], self.plan.width
            if instruction.operation == "const":
                self.values[position] = self.code.constant(instruction.constant, REAL, width)
            else:
                self.values[position] = self._cell(position).load(REAL, width)
        return self.values[position]

    def _cell(self, position: int) -> Value:
        return self.work.offset(self.plan.cells[position] * self.plan.width)

    def _argument(self, instruction: Instruction) -> int:
        return instruction.place[0] + len(self.roles) * (instruction.operation == "output")

    def _in_lanes(self, argument: int) -> bool:
        roles = self.roles
        return self.plan.width > 1 and (argument >= len(roles) or roles[argument] != "shared")

    def _address(self, instruction: Instruction) -> Value:
        argument, element = self._argument(instruction), instruction.place[1]
        offset = self.strides[argument] * element if self._in_lanes(argument) else element
        return self.addresses[argument].offset(offset)
