"""Sums of c τ^n exp(λτ), which solve linear equations with constant coefficients."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from dslc.dsl import nodes
from dslc.dsl.nodes import Node, apply


@dataclass(frozen=True)
class Term:
    factor: Node
    power: int
    rate: Node


Series = tuple[Term, ...]
ONE: Series = (Term(nodes.number(1), 0, nodes.zeros()),)


def cancels(a: Node, b: Node) -> bool:
    """Whether two constants add up to zero, to rounding."""
    return abs(float(a) + float(b)) <= 1e-13 * abs(float(a))


def _collected(terms: Iterable[Term]) -> Series:
    kept: list[Term] = []
    for term in terms:
        for i, other in enumerate(kept):
            if other.power == term.power and cancels(other.rate, -term.rate):
                kept[i] = Term(other.factor + term.factor, other.power, other.rate)
                break
        else:
            kept.append(term)
    return tuple(term for term in kept if not nodes.vanishes(term.factor))


def product(a: Series, b: Series) -> Series:
    return _collected(
        Term(s.factor * t.factor, s.power + t.power, s.rate + t.rate) for s in a for t in b
    )


def _response(term: Term, rate: Node) -> Iterator[Term]:
    """The solution of y' = rate y + term from y = 0."""
    if cancels(term.rate, -rate):
        yield Term(term.factor / (term.power + 1), term.power + 1, rate)
        return
    gap = term.rate - rate
    factor = term.factor / gap
    for power in range(term.power, 0, -1):
        yield Term(factor, power, term.rate)
        factor = -power * factor / gap
    yield from (Term(factor, 0, term.rate), Term(-factor, 0, rate))


def solved(rate: Node, start: Node, forcing: Iterable[tuple[Node, Series]]) -> Series:
    """y' = rate y + the sum of each weight times its series, from y = start."""
    driven = _collected(
        Term(weight * t.factor, t.power, t.rate) for weight, series in forcing for t in series
    )
    return _collected(
        [Term(start, 0, rate), *(t for term in driven for t in _response(term, rate))]
    )


def at(series: Series, time: Node) -> Node:
    one = nodes.number(1)
    return nodes.total(
        term.factor
        * (time**term.power if term.power else one)
        * (one if nodes.vanishes(term.rate) else apply("exp", term.rate * time))
        for term in series
    )
