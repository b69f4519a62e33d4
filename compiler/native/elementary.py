"""Elementary functions as inline code, good to a few ulp, in any number of lanes.

Each lane's result depends on that lane alone, also where some lane needs the C library.
"""

import math
from fractions import Fraction
from functools import cache

from dslc.compiler.native.ir import FLAG, POINTER, REAL, Value, bits_of
from dslc.compiler.native.polynomials import economise, horner

# Adding this rounds to an integer, which then sits in the low bits of the sum.
ROUNDER = 1.5 * 2.0**52
# The head of ln 2 ends in zeros, so that its product with any exponent is exact.
_LN2_HEAD, _LN2_TAIL = 0.6931471803691238, 1.9082149292705877e-10
_HALF_PI_PARTS = (math.pi / 2, 6.123233995736766e-17, -1.4973849048591698e-33)
_LARGEST_REDUCIBLE_ANGLE = 2.0**30


@cache
def _exp_series() -> list[float]:
    """(exp(r) - 1 - r) / r² for |r| <= ln(2) / 2."""
    return economise((Fraction(1, math.factorial(n + 2)) for n in range(14)), -0.35, 0.35, 11)


@cache
def _log_series(terms: int) -> list[float]:
    """(2 atanh(s) - 2 s) / s³ as a polynomial in s²."""
    return economise((Fraction(2, 2 * n + 3) for n in range(12)), 0, 0.0295, terms)


@cache
def _trigonometric_series(first: int) -> list[float]:
    """The series of sin (from r³) or cos (from r²) as a polynomial in r², for |r| <= π / 4."""
    series = (Fraction((-1) ** (n + 1), math.factorial(first + 2 * n)) for n in range(10))
    return economise(series, 0, 0.617, 9 - first)


def library(name: str, *operands: Value) -> Value:
    """Call a function of the C library, lane by lane."""
    code, width = operands[0].code, operands[0].width
    if width == 1:
        return code.external(name, REAL, 1, operands)
    helper = code.module.functions.get(f"lanes.{name}")
    if helper is None:
        helper = code.module.function(f"lanes.{name}", [POINTER])
        with helper.loop(helper.constant(width)) as lane:
            first = helper.parameters[0].offset(lane)
            arguments = [first.offset(k * width).load(REAL) for k in range(len(operands))]
            first.store(library(name, *arguments))
    room = code.allocate(width * len(operands))
    for k, operand in enumerate(operands):
        room.offset(k * width).store(operand)
    code.call(helper, room)
    return room.load(REAL, width)


def _any_lane(flags: Value) -> Value:
    if flags.width == 1:
        return flags
    return flags.code.external(f"llvm.vector.reduce.or.v{flags.width}i1", FLAG, 1, [flags])


def small_sincos(r: Value) -> tuple[Value, Value]:
    """Sine and cosine for |r| <= π / 4."""
    square = r * r
    sine = (r * square).fma(horner(square, _trigonometric_series(3)), r)
    return sine, square.fma(horner(square, _trigonometric_series(2)), 1.0)


def sincos(x: Value) -> tuple[Value, Value]:
    rounded = x.fma(2 / math.pi, ROUNDER)
    quarters, quadrant, r = rounded - ROUNDER, rounded.bits(), x
    for part in _HALF_PI_PARTS:
        r = quarters.fma(-part, r)
    s, c = small_sincos(r)
    odd = (quadrant & 1).differs(0)
    sine = _negate_by_bit_one(s.unless(odd, c), quadrant)
    cosine = _negate_by_bit_one(c.unless(odd, s), quadrant + 1)

    code, huge = x.code, abs(x) > _LARGEST_REDUCIBLE_ANGLE
    usual = code.block
    with code.when(_any_lane(huge), rarely=True):
        exact = sine.unless(huge, library("sin", x)), cosine.unless(huge, library("cos", x))
        rare = code.block
    sine = code.merge((sine, usual), (exact[0], rare))
    return sine, code.merge((cosine, usual), (exact[1], rare))


def _negate_by_bit_one(x: Value, integer: Value) -> Value:
    return (x.bits() ^ ((integer << 62) & bits_of(-0.0))).from_bits()


def _reduced_exp(x: Value, correction: Value | None = None) -> tuple[Value, Value]:
    """An integer k and a small q with exp(x + correction) = 2^k (1 + q)."""
    rounded = x.fma(1 / math.log(2), ROUNDER)
    k = rounded - ROUNDER
    r = k.fma(-_LN2_TAIL, k.fma(-_LN2_HEAD, x))
    if correction is not None:
        r = r + correction
    return rounded.bits() - bits_of(ROUNDER), (r * r).fma(horner(r, _exp_series()), r)


def _power_of_two(k: Value) -> Value:
    return ((k + 1023) << 52).from_bits()


def exp(x: Value, correction: Value | None = None) -> Value:
    k, q = _reduced_exp(x.at_least(-746.0).at_most(710.0), correction)
    # Two factors reach the subnormals and the top binade, which one cannot.
    half = k >> 1
    scale = _power_of_two(half)
    return q.fma(scale, scale) * _power_of_two(k - half)


def tanh(x: Value) -> Value:
    k, q = _reduced_exp((abs(x) * 2.0).at_most(40.0))
    scale = _power_of_two(k)
    expm1 = q.fma(scale, scale - 1.0)
    return (expm1 / (expm1 + 2.0)).intrinsic("copysign", x)


def _split_normal(x: Value) -> tuple[Value, Value]:
    """An exponent e and a fraction f with x = 2^e (1 + f), where 1 + f is within √2 of 1."""
    biased = (x.bits() + (bits_of(1.0) - bits_of(math.sqrt(0.5)))) >> 52
    mantissa = (x.bits() + bits_of(1.0) - (biased << 52)).from_bits()
    return (biased | bits_of(ROUNDER)).from_bits() - (ROUNDER + 1023), mantissa - 1.0


def _split(x: Value) -> tuple[Value, Value]:
    subnormal = x < 2.0**-1022
    e, f = _split_normal(x.unless(subnormal, x * 2.0**54))
    return e.unless(subnormal, e - 54.0), f


def _log1p_small(f: Value) -> Value:
    s = f / (f + 2.0)
    square = s * s
    return s.fma(square.fma(horner(square, _log_series(7)), -f), f)


def log_of_normal(x: Value) -> Value:
    """The logarithm of a number known to be positive, finite and not subnormal."""
    e, f = _split_normal(x)
    return e.fma(math.log(2), _log1p_small(f))


def _with_log_limits(x: Value, logarithm: Value) -> Value:
    logarithm = logarithm.unless(~(x < math.inf), x)
    return logarithm.unless(x < 0.0, math.nan).unless(x.equals(0.0), -math.inf)


def log(x: Value) -> Value:
    e, f = _split(x)
    return _with_log_limits(x, e.fma(_LN2_HEAD, e.fma(_LN2_TAIL, _log1p_small(f))))


def _ordered_sum(large: Value, small: Value) -> tuple[Value, Value]:
    total = large + small
    return total, (large - total) + small


def _long_log(x: Value) -> tuple[Value, Value]:
    """The logarithm as a sum of two doubles, since a power magnifies its error."""
    e, f = _split(x)
    s = f / (f + 2.0)
    square = s * s
    residual = (-s).fma(f, s.fma(-2.0, f))
    tail = (s * square).fma(horner(square, _log_series(8)), residual * (square - s + 1.0))
    head, error = _ordered_sum(e * _LN2_HEAD, s + s)
    head, error = _ordered_sum(head, e.fma(_LN2_TAIL, tail + error))
    return _with_log_limits(x, head), error


def power(x: Value, y: Value) -> Value:
    head, tail = _long_log(abs(x))
    product = y * head
    error = y.fma(tail, y.fma(head, -product))
    result = exp(product, error.unless(~(abs(product) < 1000.0), 0.0))
    result = result.unless(abs(x).equals(1.0) & abs(y).equals(math.inf), 1.0)
    whole, half = y.intrinsic("floor").equals(y), y * 0.5
    odd = whole & half.intrinsic("floor").differs(half)
    result = result.unless(odd, result.intrinsic("copysign", x))
    result = result.unless((x < 0.0) & (x > -math.inf) & ~whole, math.nan)
    return result.unless(x.equals(1.0) | y.equals(0.0), 1.0)
