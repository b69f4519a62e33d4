"""The meaning of each SX operation, under CasADi's name for it."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from dslc.compiler.native.ir import FLAG, INTEGER, REAL, Value
from dslc.compiler.native.libm import libm

_FROM_LIBM = "asin acos atan atan2 sinh cosh asinh acosh atanh log1p expm1 hypot fmod remainder"


class Transcendental(NamedTuple):
    """An operation that finishes the results of one of `functions.FUNCTIONS`."""

    function: str
    finish: Callable[..., Value] = lambda result: result


def _indicator(condition: Value) -> Value:
    return condition.code.constant(0.0, REAL, condition.width).unless(condition, 1.0)


def _sign(x: Value) -> Value:
    return x.unless(x < 0.0, -1.0).unless(x > 0.0, 1.0)


def _keeping_nan(limit: Callable[[Value, Value], Value], x: Value, y: Value) -> Value:
    return limit(x, y).unless(y.differs(y), y)


def _erfinv(y: Value) -> Value:
    """Winitzki's approximation, then Newton's method on log erfc, which keeps the tails."""
    size = abs(y)
    log_complement = libm("log1p", -size)
    log_product = libm("log1p", -(size * size))
    middle = log_product * 0.5 + 2 / (math.pi * 0.147)
    x = ((middle * middle - log_product / 0.147).intrinsic("sqrt") - middle).intrinsic("sqrt")
    x = x.unless(size < 0.01, size * (math.sqrt(math.pi) / 2))
    for _ in range(3):
        complement = libm("erfc", x)
        current = libm("log", complement).unless(x < 0.5, libm("log1p", -libm("erf", x)))
        slope = libm("exp", -(x * x)) / complement * (2 / math.sqrt(math.pi))
        x = x + (current - log_complement) / slope
    return x.unless(size.equals(1.0), math.inf).intrinsic("copysign", y)


def look_up(table: Value, last: Value, index: Value) -> Value:
    """`table[floor(index)]`, clamped to the positions from 0 to `last`."""
    code, width = index.code, index.width
    clamped = index.like(0.0).unless(index > 0.0, index).at_most(last.splat(width))
    addresses = table.offset(clamped.cast("fptosi", INTEGER))
    if width == 1:
        return addresses.load(REAL)
    alignment, everywhere = code.constant(8, "i32"), code.constant(1, FLAG, width)
    operands = [addresses, alignment, everywhere, index.like(0.0)]
    return code.external(f"llvm.masked.gather.v{width}f64.v{width}p0", REAL, width, operands)


TRANSCENDENTAL = {
    **{name: Transcendental(name) for name in ("exp", "log", "pow", "tanh", "erf")},
    "constpow": Transcendental("pow"),
    "sin": Transcendental("sincos", lambda sine, cosine: sine),
    "cos": Transcendental("sincos", lambda sine, cosine: cosine),
    "tan": Transcendental("sincos", operator.truediv),
}

OPERATIONS: dict[str, Callable[..., Value]] = {
    # Only these may fuse into multiply-adds: the inline functions count on each rounding.
    "add": lambda x, y: x.apply("fadd contract", y),
    "sub": lambda x, y: x.apply("fsub contract", y),
    "mul": lambda x, y: x.apply("fmul contract", y),
    "sq": lambda x: x.apply("fmul contract", x),
    "twice": lambda x: x.apply("fadd contract", x),
    **{name: partial(libm, name) for name in _FROM_LIBM.split()},
    "assign": lambda x: x,
    "call": lambda index: index,  # the inner half of a peek
    "div": operator.truediv,
    "neg": operator.neg,
    "inv": lambda x: x.like(1.0) / x,
    "fabs": abs,
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "floor": lambda x: x.intrinsic("floor"),
    "ceil": lambda x: x.intrinsic("ceil"),
    "copysign": lambda x, y: x.intrinsic("copysign", y),
    "sign": _sign,
    "fmin": partial(_keeping_nan, Value.at_most),
    "fmax": partial(_keeping_nan, Value.at_least),
    "lt": lambda x, y: _indicator(x < y),
    "le": lambda x, y: _indicator(x <= y),
    "eq": lambda x, y: _indicator(x.equals(y)),
    "ne": lambda x, y: _indicator(x.differs(y)),
    "not": lambda x: _indicator(x.equals(0.0)),
    "and": lambda x, y: _indicator(x.differs(0.0) & y.differs(0.0)),
    "or": lambda x, y: _indicator(x.differs(0.0) | y.differs(0.0)),
    "if_else_zero": lambda x, y: y.like(0.0).unless(x.differs(0.0), y),
    "erfinv": _erfinv,
}
