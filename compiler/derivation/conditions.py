"""The first-order conditions, with the signs that bounds and constraints allow."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np
import sympy

from dslc.compiler.derivation import algebra
from dslc.compiler.derivation.algebra import ZERO, Expr, op
from dslc.compiler.derivation.document import Entry, Equation, say
from dslc.compiler.derivation.hamiltonian import Hamiltonian
from dslc.compiler.derivation.rewriting import restacked
from dslc.compiler.derivation.statement import allowed
from dslc.compiler.features import is_bounded
from dslc.dsl import nodes
from dslc.dsl.calculus import gradient
from dslc.dsl.model import Constraint, Control
from dslc.dsl.nodes import Node


def priced(hamiltonian: Hamiltonian, limit: Constraint) -> Node:
    """The term by which a constraint joins the objective."""
    return -hamiltonian.show.signed(nodes.dot(hamiltonian.multiplier(limit), limit.margin))


def slackness(hamiltonian: Hamiltonian, limits: Iterable[Constraint]) -> Iterator[Entry]:
    show = hamiltonian.show
    for limit in (limit for limit in limits if not limit.equality):
        multiplier = hamiltonian.multiplier(limit)
        remark = say("with ", op("ge", show(multiplier), ZERO))
        yield Equation(show(nodes.dot(multiplier, limit.margin)), ZERO, remark=remark)


def first_order_conditions(hamiltonian: Hamiltonian) -> Iterator[Entry]:
    problem, show, name = hamiltonian.problem, hamiltonian.show, hamiltonian.name
    limits = [limit for limit in problem.constraints if limit.margin.symbols & problem.u.symbols]
    prices = nodes.total(priced(hamiltonian, limit) for limit in limits)
    if limits:
        name = show.name(show.fresh("L"), rank=algebra.VALUE)
        yield say("Each constraint on the controls has a multiplier (Karush-Kuhn-Tucker):")
        yield Equation(name, algebra.ordered([hamiltonian.name, show(prices)]))
        yield from slackness(hamiltonian, limits)
    for control in problem.controls:
        u = control.symbol
        if control.choices is not None:
            yield say(
                *(
                    show(u),
                    " takes values in ",
                    allowed(control, show),
                    ", so it has no derivative",
                ),
                *(" condition: the values of ", hamiltonian.name, " are compared."),
            )
            continue
        held = nodes.total(t for t in hamiltonian.terms if u in hamiltonian.symbols_of(t))
        slope = _factored(show(restacked(hamiltonian.gradient(held, u) + gradient(prices, u))))
        yield from _stationary(op("partial", name, show(u)), slope, control, hamiltonian)


def _factored(slope: Expr) -> Expr:
    """With an intensity that every term shares taken out."""
    terms = sympy.Add.make_args(slope)
    shared = set.intersection(*(set(sympy.Mul.make_args(term)) for term in terms))
    if len(terms) == 1 or not any(isinstance(factor, sympy.exp) for factor in shared):
        return slope
    common = sympy.Mul(*(factor for factor in shared if algebra.shape_of(factor) == nodes.SCALAR))
    return common * sympy.Add(*(term / common for term in terms))


def _stationary(
    partial: Expr, slope: Expr, control: Control, hamiltonian: Hamiltonian
) -> Iterator[Entry]:
    show = hamiltonian.show
    if not is_bounded(control):
        yield Equation(op("eq", partial, slope), ZERO)
        return
    yield Equation(partial, slope)
    words: list[str | Expr] = ["In each component this" if control.symbol.size > 1 else "This"]
    words += [" is 0 between the bounds"]
    signs = ("at least", "at most") if show.sign > 0 else ("at most", "at least")
    for sign, end in zip(signs, (control.lower, control.upper), strict=True):
        if end.value is None or np.isfinite(end.value).any():
            words += [f", {sign} 0 at ", op("eq", show(control.symbol), show.compact(end))]
    yield say(*words, ".")
