"""Near-minimax polynomials, derived exactly from power series, and their evaluation."""

from collections.abc import Iterable, Sequence
from fractions import Fraction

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


def horner(x: Value, coefficients: Sequence[float]) -> Value:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.fma(x, coefficient)
    return total
