"""A CasADi SX function as a list of instructions. The only module here that imports CasADi."""

from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

_PEEK = "dslc_peek"


class Instruction(NamedTuple):
    """An operation on the results of earlier instructions, which are named by position."""

    operation: str
    operands: tuple[int, ...] = ()
    place: tuple[int, int] = (0, 0)  # argument and element of an input or output
    constant: float = 0.0


@dataclass(frozen=True)
class Program:
    instructions: list[Instruction]
    input_sizes: tuple[int, ...]
    output_sizes: tuple[int, ...]


def peek(index: Any) -> Any:
    """The SX for `table[floor(index)]`, elementwise, clamped, and with zero derivative."""
    import casadi as ca

    indices = ca.densify(ca.SX(index))
    values = ca.vertcat(ca.SX(0, 1), *map(_peek_function(), indices.nonzeros()))
    # The marker is ceil(call): CasADi's forward mode mishandles calls, and ceil cuts it off.
    return ca.reshape(ca.ceil(values), indices.shape)


@cache
def _peek_function() -> Any:
    import casadi as ca

    options = {"never_inline": True, "is_diff_in": [False]}
    return ca.Function(_PEEK, [ca.SX.sym("index")], [ca.SX(float("nan"))], options)


@cache
def _operation_names() -> dict[int, str]:
    import casadi as ca

    return {getattr(ca, name): name[3:].lower() for name in dir(ca) if name.startswith("OP_")}


def read_program(function: Any) -> Program:
    """Replace the VM's reused registers by single assignments, each computed once."""
    _check_compilable(function)
    names = _operation_names()
    positions: dict[object, int] = {}
    instructions: list[Instruction] = []
    registers: dict[int, int] = {}
    for k in range(function.n_instructions()):
        operation = names[function.instruction_id(k)]
        sources, targets = function.instruction_input(k), function.instruction_output(k)
        if operation == "output":
            instructions.append(Instruction(operation, (registers[sources[0]],), tuple(targets)))
            continue
        if operation == "ceil" and instructions[registers[sources[0]]].operation == "call":
            operation = "peek"
        if operation == "const":
            instruction = Instruction(operation, constant=function.instruction_constant(k))
        elif operation == "input":
            instruction = Instruction(operation, place=tuple(sources))
        else:
            instruction = Instruction(operation, tuple(map(registers.__getitem__, sources)))
        # As text, so that the two zeros stay apart.
        identity = instruction.constant.hex() if operation == "const" else instruction
        position = registers[targets[0]] = positions.setdefault(identity, len(instructions))
        if position == len(instructions):
            instructions.append(instruction)
    input_sizes = tuple(function.nnz_in(k) for k in range(function.n_in()))
    output_sizes = tuple(function.nnz_out(k) for k in range(function.n_out()))
    return Program(instructions, input_sizes, output_sizes)


def _check_compilable(function: Any) -> None:
    if not function.is_a("SXFunction"):
        raise TypeError(f"{function.name()} is not an SX function; expand() it first")
    if function.has_free():
        raise ValueError(f"{function.name()} has free variables: {function.get_free()}")
    for callee in function.find_functions():
        if callee.name() != _PEEK:
            raise ValueError(f"{function.name()} calls {callee.name()}, which must be inlined")
