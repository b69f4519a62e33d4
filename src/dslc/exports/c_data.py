"""What the functions of a C file share: constant arrays, and small helpers."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

_HELPERS = {
    "lesser": "double lesser(double a, double b) { return a < b || a != a ? a : b; }",
    "greater": "double greater(double a, double b) { return a > b || a != a ? a : b; }",
    "square": "double square(double a) { return a * a; }",
    "signum": "double signum(double a) { return a > 0 ? 1.0 : a < 0 ? -1.0 : a; }",
    "row_at": """long row_at(double row, long last)
{
    return row >= (double)last ? last : row > 0 ? (long)row : 0;
}""",
    "interval": """double interval(const double *knots, long count, double position)
{
    long first = 0;
    while (count > 1) {
        const long half = count / 2;
        first += position < knots[first + half] ? 0 : half;
        count -= half;
    }
    return (double)first;
}""",
    "invert": """void invert(long n, double *a, double *inverse)
{
    for (long i = 0; i < n * n; i++)
        inverse[i] = i % (n + 1) == 0;
    for (long j = 0; j < n; j++) {
        long p = j;
        for (long i = j + 1; i < n; i++)
            p = fabs(a[n * i + j]) > fabs(a[n * p + j]) ? i : p;
        const double pivot = a[n * p + j];
        for (long k = 0; k < n; k++) {
            const double left = a[n * p + k], right = inverse[n * p + k];
            a[n * p + k] = a[n * j + k];
            inverse[n * p + k] = inverse[n * j + k];
            a[n * j + k] = left / pivot;
            inverse[n * j + k] = right / pivot;
        }
        for (long i = 0; i < n; i++) {
            const double factor = a[n * i + j];
            for (long k = 0; k < n && i != j; k++) {
                a[n * i + k] -= factor * a[n * j + k];
                inverse[n * i + k] -= factor * inverse[n * j + k];
            }
        }
    }
}""",
}


def literal(value: float) -> str:
    """With the digits that give the same double back."""
    if math.isfinite(value):
        return repr(value)
    return "(double)NAN" if math.isnan(value) else "HUGE_VAL" if value > 0 else "-HUGE_VAL"


def initialiser(entries: Iterable[str], per_line: int) -> str:
    texts = list(entries)
    lines = (", ".join(texts[i : i + per_line]) for i in range(0, len(texts), per_line))
    return "{\n    " + ",\n    ".join(lines) + "\n}"


class Statics:
    """Equal arrays are written once."""

    def __init__(self) -> None:
        self._names: dict[tuple[str, bytes], str] = {}
        self.size = 0  # in bytes

    def name(self, array: NDArray[Any]) -> str:
        key = array.dtype.str, array.tobytes()
        if key not in self._names:
            self._names[key] = ("data" if array.dtype == float else "at") + str(len(self._names))
            self.size += array.nbytes
        return self._names[key]

    def definitions(self, code: str) -> list[str]:
        """Of all that this code uses."""
        called = set(re.findall(r"\w+(?=\()", code))
        helpers = [f"static {text}" for name, text in _HELPERS.items() if name in called]
        arrays = (
            _defined(name, np.frombuffer(key[1], key[0])) for key, name in self._names.items()
        )
        return [*arrays, *helpers]


def _defined(name: str, array: NDArray[Any]) -> str:
    kind = {"d": "double", "h": "short"}.get(array.dtype.char, "long")
    values = map(repr if np.isfinite(array).all() else literal, array.tolist())
    entries = initialiser(values, 4 if kind == "double" else 16)
    return f"static const {kind} {name}[{array.size}] = {entries};"
