"""Transcendental functions: written inline, or called where that would take long to compile.

The called versions are compiled once, with the driver. They work in place on operands that lie
one after another in memory, and leave their results there.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from dslc.compiler.native import elementary
from dslc.compiler.native.ir import INTEGER, POINTER, REAL, Module, Value
from dslc.compiler.native.libm import call_in_place, libm


class _Function(NamedTuple):
    write: Callable[..., Value | tuple[Value, ...]]
    operands: int = 1
    results: int = 1
    # One number at a time, the C library's tables beat a long polynomial.
    libm_if_scalar: bool = False


FUNCTIONS = {
    "sincos": _Function(elementary.sincos, results=2),
    "exp": _Function(elementary.exp, libm_if_scalar=True),
    "log": _Function(elementary.log, libm_if_scalar=True),
    "pow": _Function(elementary.power, operands=2, libm_if_scalar=True),
    "tanh": _Function(elementary.tanh),
    "erf": _Function(elementary.erf, libm_if_scalar=True),
}


def evaluate(name: str, operands: Sequence[Value], inline: bool) -> Sequence[Value]:
    function, scalar = FUNCTIONS[name], operands[0].width == 1
    if scalar and function.libm_if_scalar:
        return [libm(name, *operands)]
    if not inline:
        return call_in_place(_symbol(name, scalar), operands, function.results)
    results = function.write(*operands)
    return results if isinstance(results, tuple) else [results]


def emit_functions(module: Module, register_width: int) -> None:
    for name, function in FUNCTIONS.items():
        _emit_function(module, name, register_width)
        if not function.libm_if_scalar:
            _emit_function(module, name, 1)


def _emit_function(module: Module, name: str, width: int) -> None:
    code = module.function(_symbol(name, width == 1), [POINTER, INTEGER], exported=True)
    room, count = code.parameters
    with code.loop(count, width) as lane:
        places = [room.offset(lane), room.offset(lane + count)]
        operands = [place.load(REAL, width) for place in places[: FUNCTIONS[name].operands]]
        for place, result in zip(places, evaluate(name, operands, inline=True), strict=False):
            place.store(result)


def _symbol(name: str, scalar: bool) -> str:
    return f"dslc.{name}.{'scalar' if scalar else 'lanes'}"
