"""Reads a distribution, such as `normal(m, s)`: that of a jump's size, or of a truth."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from dslc.dsl import limits, operators
from dslc.dsl.errors import ModelError
from dslc.dsl.expressions import located
from dslc.dsl.model import Law
from dslc.dsl.nodes import Node
from dslc.dsl.parser import Syntax
from dslc.dsl.reader import Reader

_LAWS = {
    "normal": ("mean", "std"),
    "uniform": ("a", "b"),
    "exponential": ("mean",),
    "choice": ("values", "probabilities"),
}


def law_kind(name: Syntax, written: Sequence[Syntax]) -> Any:
    if (kind := name.text.lower()) not in _LAWS:
        known = ", ".join(f"{law}({', '.join(args)})" for law, args in _LAWS.items())
        raise ModelError(f"there is no law `{name.text}`", name.span, f"the laws are {known}")
    if len(written) != len(_LAWS[kind]):
        span = name.span.to(written[-1].span) if written else name.span
        raise ModelError(f"write `{name.text}({', '.join(_LAWS[kind])})`", span)
    return kind


def read_law(
    reader: Reader,
    symbol: Node,
    name: Syntax,
    written: Sequence[Syntax],
    what: str,
    allowed: tuple[str, ...],
) -> Law:
    kind = law_kind(name, written)
    with located(name.span.to(written[-1].span)):
        if kind == "choice":
            given = [reader.expression(w, what, allowed) for w in written]
            arguments = tuple(map(operators.as_column, given))
        else:
            arguments = tuple(reader.column(w, symbol.size, what, allowed) for w in written)
        _check_law(kind, arguments)
    return Law(symbol, kind, arguments)


def _check_law(kind: str, arguments: tuple[Node, ...]) -> None:
    first, last = arguments[0], arguments[-1]
    if kind == "choice" and first.size != last.size:
        raise ModelError(f"there are {first.size} values and {last.size} probabilities")
    if kind == "choice" and first.size > limits.OUTCOMES:
        raise ModelError(f"the values are past the limit of {limits.OUTCOMES:,}")
    if last.value is None:
        return
    if kind == "choice" and ((last.value < 0).any() or abs(last.value.sum() - 1) > 1e-9):
        raise ModelError(
            f"probabilities are not negative and add up to 1, not {last.value.sum():g}"
        )
    if kind in ("normal", "exponential") and (last.value < 0).any():
        raise ModelError(f"the {_LAWS[kind][-1]} of `{kind}` cannot be negative")
    if kind == "uniform" and first.value is not None and (first.value > last.value).any():
        raise ModelError("`uniform(a, b)` needs a <= b")
