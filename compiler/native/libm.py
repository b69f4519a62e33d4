"""Calls from generated code to the C library, and to functions that work in memory."""

from collections.abc import Sequence

from dslc.compiler.native.ir import INTEGER, POINTER, REAL, Module, Value


def libm(name: str, *operands: Value) -> Value:
    """Call a function of the C library, lane by lane."""
    code, symbol = operands[0].code, f"lanes.{name}"
    if operands[0].width == 1:
        return code.external(name, REAL, 1, operands)
    if symbol not in code.module.functions:
        _emit_lane_loop(code.module, symbol, name, len(operands))
    return call_in_place(symbol, operands, 1)[0]


def call_in_place(symbol: str, operands: Sequence[Value], results: int) -> list[Value]:
    """Call `symbol(room, lanes)`, which finds its operands and leaves its results in the room."""
    code, width = operands[0].code, operands[0].width
    room = code.room(2 * width)
    for k, operand in enumerate(operands):
        room.offset(k * width).store(operand)
    code.call(symbol, room, code.constant(width))
    return [room.offset(k * width).load(REAL, width) for k in range(results)]


def _emit_lane_loop(module: Module, symbol: str, name: str, arity: int) -> None:
    code = module.function(symbol, [POINTER, INTEGER])
    room, count = code.parameters
    with code.loop(count) as lane:
        first = room.offset(lane)
        first.store(libm(name, *(first.offset(count * k).load(REAL) for k in range(arity))))
