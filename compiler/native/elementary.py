"""Elementary functions as inline code, good to a few ulp, in any number of lanes.

Each lane's result depends on that lane alone, also where some lane needs the C library.
"""

import math
from fractions import Fraction
from functools import cache

from dslc.compiler.native.ir import FLAG, Value, bits_of
from dslc.compiler.native.libm import libm
from dslc.compiler.native.polynomials import economise, interpolate, polynomial

# Adding this rounds to an integer, which then sits in the low bits of the sum.
_ROUNDER = 1.5 * 2.0**52
# The head of ln 2 ends in zeros, so that its product with any exponent is exact.
_LN2_HEAD, _LN2_TAIL = 0.6931471803691238, 1.9082149292705877e-10
_HALF_PI_PARTS = (math.pi / 2, 6.123233995736766e-17, -1.4973849048591698e-33)
_LARGEST_REDUCIBLE_ANGLE = 2.0**30


@cache
def _exp_series() -> list[float]:
    """(exp(r) - 1 - r) / r² for |r| <= ln(2) / 2."""
    return economise((Fraction(1, math.factorial(n + 2)) for n in range(14)), -0.35, 0.35, 11)


@cache
def log_series(terms: int) -> list[float]:
    """(2 atanh(s) - 2 s) / s³ as a polynomial in s²."""
    return economise((Fraction(2, 2 * n + 3) for n in range(12)), 0, 0.0295, terms)


@cache
def trigonometric_series(first: int, terms: int) -> list[float]:
    """The series of sin (from r³) or cos (from r²) as a polynomial in r², for |r| <= π / 4."""
    series = (Fraction((-1) ** (n + 1), math.factorial(first + 2 * n)) for n in range(10))
    return economise(series, 0, 0.617, terms)


@cache
def _erf_series() -> list[float]:
    """erf(x) / x - 1 as a polynomial in x², for |x| <= 1."""
    scale = Fraction(2 / math.sqrt(math.pi))
    series = [scale * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(19)]
    return economise([series[0] - 1, *series[1:]], 0, 1, 12)


@cache
def _scaled_erfc_fit() -> list[float]:
    """exp(x²) erfc(x) for 1 <= x <= 6, as a polynomial in t = (x - 2) / (x + 2)."""

    def scaled_erfc(t: float) -> float:
        x = 2 * (1 + t) / (1 - t)
        return math.exp(x * x) * math.erfc(x)

    return interpolate(scaled_erfc, -1 / 3, 1 / 2, 16)


def _any_lane(flags: Value) -> Value:
    if flags.width == 1:
        return flags
    return flags.code.external(f"llvm.vector.reduce.or.v{flags.width}i1", FLAG, 1, [flags])


def sincos(x: Value) -> tuple[Value, Value]:
    rounded = x.fma(2 / math.pi, _ROUNDER)
    quarters, quadrant, r = rounded - _ROUNDER, rounded.bits(), x
    for part in _HALF_PI_PARTS:
        r = quarters.fma(-part, r)
    square = r * r
    s = (r * square).fma(polynomial(square, trigonometric_series(3, 6)), r)
    c = square.fma(polynomial(square, trigonometric_series(2, 7)), 1.0)
    odd = (quadrant & 1).differs(0)
    sine = _negate_by_bit_one(s.unless(odd, c), quadrant)
    cosine = _negate_by_bit_one(c.unless(odd, s), quadrant + 1)

    code, huge = x.code, abs(x) > _LARGEST_REDUCIBLE_ANGLE
    usual = code.block
    with code.when(_any_lane(huge), rarely=True):
        exact = sine.unless(huge, libm("sin", x)), cosine.unless(huge, libm("cos", x))
        rare = code.block
    sine = code.merge((sine, usual), (exact[0], rare))
    return sine, code.merge((cosine, usual), (exact[1], rare))


def _negate_by_bit_one(x: Value, integer: Value) -> Value:
    return (x.bits() ^ ((integer << 62) & bits_of(-0.0))).from_bits()


def _reduced_exp(x: Value, correction: Value | None = None) -> tuple[Value, Value]:
    """An integer k and a small q with exp(x + correction) = 2^k (1 + q)."""
    rounded = x.fma(1 / math.log(2), _ROUNDER)
    k = rounded - _ROUNDER
    r = k.fma(-_LN2_TAIL, k.fma(-_LN2_HEAD, x))
    if correction is not None:
        r = r + correction
    return rounded.bits() - bits_of(_ROUNDER), (r * r).fma(polynomial(r, _exp_series()), r)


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


def erf(x: Value) -> Value:
    size = abs(x).at_most(6.0)
    near = x.fma(polynomial(x * x, _erf_series()), x)
    t = (size - 2.0) / (size + 2.0)
    far = x.like(1.0) - exp(-(size * size)) * polynomial(t, _scaled_erfc_fit())
    return far.intrinsic("copysign", x).unless(size < 1.0, near)


def split_normal(x: Value) -> tuple[Value, Value]:
    """An exponent e and a mantissa m within a factor √2 of 1, for a normal number x = 2^e m."""
    lowest = bits_of(math.sqrt(0.5))
    shifted = x.bits() + (bits_of(1.0) - lowest)
    exponent = ((shifted >> 52) | bits_of(_ROUNDER)).from_bits() - (_ROUNDER + 1023)
    return exponent, ((shifted & (2**52 - 1)) + lowest).from_bits()


def _split(x: Value) -> tuple[Value, Value, Value]:
    """e, f and s with x = 2^e (1 + f) and log(1 + f) = 2 atanh(s)."""
    subnormal = x < 2.0**-1022
    e, mantissa = split_normal(x.unless(subnormal, x * 2.0**54))
    f = mantissa - 1.0
    return e.unless(subnormal, e - 54.0), f, f / (f + 2.0)


def _with_log_limits(x: Value, logarithm: Value) -> Value:
    logarithm = logarithm.unless(~(x < math.inf), x)
    return logarithm.unless(x < 0.0, math.nan).unless(x.equals(0.0), -math.inf)


def log(x: Value) -> Value:
    e, f, s = _split(x)
    square = s * s
    log1p = s.fma(square.fma(polynomial(square, log_series(7)), -f), f)
    return _with_log_limits(x, e.fma(_LN2_HEAD, e.fma(_LN2_TAIL, log1p)))


def _ordered_sum(large: Value, small: Value) -> tuple[Value, Value]:
    total = large + small
    return total, (large - total) + small


def _long_log(x: Value) -> tuple[Value, Value]:
    """The logarithm as a sum of two doubles, since a power magnifies its error."""
    e, f, s = _split(x)
    square = s * s
    residual = (-s).fma(f, s.fma(-2.0, f))
    tail = (s * square).fma(polynomial(square, log_series(8)), residual * (square - s + 1.0))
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
