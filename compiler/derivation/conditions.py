"""The first-order conditions, with the signs that bounds and constraints allow."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import sympy

from dslc.compiler.derivation import algebra
from dslc.compiler.derivation.algebra import ZERO, Expr, op
from dslc.compiler.derivation.document import Entry, Equation, say
from dslc.compiler.derivation.hamiltonian import Hamiltonian
from dslc.compiler.derivation.statement import allowed
from dslc.compiler.features import is_bounded
from dslc.dsl import nodes
from dslc.dsl.calculus import gradient
from dslc.dsl.model import Control


def first_order_conditions(hamiltonian: Hamiltonian) -> Iterator[Entry]:
    problem, show = hamiltonian.problem, hamiltonian.show
    name, priced = hamiltonian.name, nodes.zeros()
    slackness: list[Entry] = []
    for limit in problem.constraints:
        if limit.margin.symbols & problem.u.symbols:
            multiplier = show.name(show.fresh("μνλ"), limit.margin.shape, algebra.SLOPE)
            product = nodes.dot(show.standing_for(multiplier), limit.margin)
            priced -= show.signed(product)
            if not limit.equality:
                remark = say("with ", op("ge", multiplier, ZERO))
                slackness.append(Equation(show(product), ZERO, remark=remark))
    if priced.symbols:
        name = show.name(show.fresh("L"), rank=algebra.VALUE)
        yield say("Each constraint on the controls has a multiplier (Karush-Kuhn-Tucker):")
        yield Equation(name, algebra.ordered([hamiltonian.name, show(priced)]))
        yield from slackness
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
        slope = _factored(show(hamiltonian.gradient(held, u) + gradient(priced, u)))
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
