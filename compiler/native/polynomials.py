"""Near-minimax polynomials, derived in exact arithmetic, and their evaluation."""

import math
from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction
from functools import reduce

from dslc.compiler.native.ir import Value


def economise(series: Iterable[Fraction], low: float, high: float, terms: int) -> list[float]:
    """Shorten a series on [low, high] by subtracting Chebyshev polynomials from its top."""
    coefficients = list(series)
    basis = _chebyshev(Fraction(str(low)), Fraction(str(high)), len(coefficients))
    while len(coefficients) > terms:
        *rest, leading = basis[len(coefficients) - 1]
        weight = coefficients.pop() / leading
        coefficients = [c - weight * b for c, b in zip(coefficients, rest, strict=True)]
    return [float(c) for c in coefficients]


def _chebyshev(low: Fraction, high: Fraction, count: int) -> list[list[Fraction]]:
    shift, slope, zero = (low + high) / (low - high), 2 / (high - low), Fraction(0)
    basis = [[Fraction(1)], [shift, slope]]
    while len(basis) < count:
        columns = zip([*basis[-1], zero], [zero, *basis[-1]], [*basis[-2], zero, zero], strict=True)
        basis.append([2 * (shift * a + slope * b) - c for a, b, c in columns])
    return basis


def interpolate(f: Callable[[float], float], low: float, high: float, terms: int) -> list[float]:
    """The polynomial through a function's values at the Chebyshev points of [low, high]."""
    angles = (math.pi * (k + 0.5) / terms for k in range(terms))
    nodes = [Fraction(low + (high - low) * (1 + math.cos(angle)) / 2) for angle in angles]
    values = [Fraction(f(float(node))) for node in nodes]
    for order in range(1, terms):  # Newton's divided differences
        for k in reversed(range(order, terms)):
            values[k] = (values[k] - values[k - 1]) / (nodes[k] - nodes[k - order])
    for order in reversed(range(terms - 1)):  # from Newton's basis to powers
        for k in range(order, terms - 1):
            values[k] -= nodes[order] * values[k + 1]
    return [float(value) for value in values]


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Horner's rule in lanes, where throughput counts; else Estrin's, for its short latency."""
    terms = [x.like(coefficient) for coefficient in coefficients]
    if x.width > 1:
        return reduce(lambda total, term: total.fma(x, term), reversed(terms))
    while len(terms) > 1:
        pairs = [high.fma(x, low) for low, high in zip(terms[::2], terms[1::2], strict=False)]
        terms, x = pairs + terms[2 * len(pairs) :], x * x
    return terms[0]
