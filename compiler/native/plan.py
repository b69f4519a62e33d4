"""How to compile a program: the trade between compile time and run time, and the segments.

LLVM's optimising code generator takes about 40 µs an instruction, and more in a long function.
Its fast one takes 4 µs, for code that runs about 1.5 times as long.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from dslc.compiler.native.operations import TRANSCENDENTAL
from dslc.compiler.native.program import Instruction

# Limits, in instructions. Scalar code is the critical path of a scan, and gains more.
_MOST_OPTIMISED_SCALAR, _MOST_OPTIMISED_LANES = 8000, 3000
_MOST_INLINED = 1000
_MOST_INTERLEAVED = 600  # counted once for each register
_SEGMENT_LENGTH = 256
_TRANSCENDENTAL_LENGTH = 40


@dataclass(frozen=True)
class Plan:
    width: int
    optimised: bool
    inline: bool
    segments: list[list[int]]  # positions of instructions, in the order to run them
    cells: dict[int, int]  # where in the work area a result waits for a later segment

    @property
    def work_size(self) -> int:
        return (max(self.cells.values(), default=-1) + 1) * self.width


def plan_program(instructions: Sequence[Instruction], register_width: int) -> Plan:
    """A `register_width` of 1 asks for scalar code."""
    order, calls = _order(instructions)
    lanes, inlined_length = register_width > 1, len(order) + _TRANSCENDENTAL_LENGTH * calls
    # A short program is one long dependency chain; several registers a value hide its latency.
    registers = next((n for n in (4, 2) if n * inlined_length <= _MOST_INTERLEAVED), 1)
    segments = [order[k : k + _SEGMENT_LENGTH] for k in range(0, len(order), _SEGMENT_LENGTH)]
    return Plan(
        width=register_width * registers if lanes else 1,
        optimised=len(order) <= (_MOST_OPTIMISED_LANES if lanes else _MOST_OPTIMISED_SCALAR),
        inline=inlined_length <= _MOST_INLINED,
        segments=segments,
        cells=_assign_cells(instructions, segments),
    )


def _order(instructions: Sequence[Instruction]) -> tuple[list[int], int]:
    """What to run, and the number of transcendental evaluations in it.

    Inputs go first, since an output may overwrite them. A cosine joins the sine of its angle.
    """
    first_calls: dict[tuple[str, tuple[int, ...]], int] = {}
    ranks: dict[int, int] = {}
    for position, step in enumerate(instructions):
        if step.operation in TRANSCENDENTAL:
            call = TRANSCENDENTAL[step.operation].function, step.operands
            ranks[position] = first_calls.setdefault(call, position)
        elif step.operation != "const":
            ranks[position] = -1 if step.operation == "input" else position
    return sorted(ranks, key=ranks.__getitem__), len(first_calls)


def _assign_cells(instructions: Sequence[Instruction], segments: list[list[int]]) -> dict[int, int]:
    last_use = {
        operand: number
        for number, segment in enumerate(segments)
        for position in segment
        for operand in instructions[position].operands
    }
    cells: dict[int, int] = {}
    released: list[list[int]] = [[] for _ in segments]
    free: list[int] = []
    fresh = itertools.count()
    for number, segment in enumerate(segments):
        for position in segment:
            if last_use.get(position, number) > number:
                cells[position] = free.pop() if free else next(fresh)
                released[last_use[position]].append(cells[position])
        free += released[number]
    return cells
