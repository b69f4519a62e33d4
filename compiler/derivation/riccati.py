"""The Riccati equations of a linear-quadratic problem, with only the terms that it has."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from dslc.compiler.derivation import algebra
from dslc.compiler.derivation.algebra import ZERO, Expr, op
from dslc.compiler.derivation.coefficients import Coefficients, Family, Unknowns
from dslc.compiler.derivation.document import Entry, Equation, say
from dslc.compiler.derivation.feedback import proviso
from dslc.compiler.derivation.hamiltonian import Values
from dslc.compiler.derivation.rewriting import at_zero
from dslc.compiler.derivation.templates import is_definite, weighed
from dslc.compiler.problem import Problem
from dslc.dsl import nodes
from dslc.dsl.degree import is_zero
from dslc.dsl.nodes import TIME, Node, apply


@dataclass(frozen=True)
class Riccati:
    """One mode. Minus the time derivative of each unknown is the sum of its `terms`."""

    coefficients: Coefficients
    unknowns: Unknowns  # zero where the model has no such term
    terms: list[list[Node]]
    terminal: Unknowns
    weight: Node  # of the control, in the Hamiltonian
    feedback: Node

    @property
    def rates(self) -> Unknowns:
        pairs = zip(self.terms, self.unknowns, strict=True)
        return Unknowns(
            *(nodes.total([nodes.zeros(*unknown.shape), *terms]) for terms, unknown in pairs)
        )

    def without(self, absent: list[Node]) -> Riccati:
        def cleared(node: Node) -> Node:
            return at_zero(node, *absent)

        terms = [list(map(cleared, terms)) for terms in self.terms]
        unknowns = Unknowns(*map(cleared, self.unknowns))
        return Riccati(
            self.coefficients, unknowns, terms, self.terminal, self.weight, cleared(self.feedback)
        )


def _riccati(found: Coefficients) -> Riccati | None:
    """None where the Hamiltonian is not strictly convex in the control."""
    show, u = found.show, found.u
    terms = [found.terms(field) for field in "Qqc"]
    N, R, r = (nodes.total([getattr(found.nothing, f), *found.terms(f)]) for f in "NRr")
    feedback = u
    if u.size:
        if algebra.is_zero(show(R)) or not is_definite(show.signed(R)):
            return None
        gains = (weighed(N, R, N.T), weighed(N, R, r), weighed(r.T, R, r) / 4)
        terms = [[*own, -gain] for own, gain in zip(terms, gains, strict=True)]
        feedback = -(apply("inv", R) @ (N.T @ found.x + r / 2))
    final = found.terminal
    return Riccati(found, found.own, terms, Unknowns(final.Q, final.q, final.c), R, feedback)


def riccati_system(modes: list[Problem], values: Values) -> list[Riccati] | None:
    family = Family(modes[0], values.show)
    solved = [_riccati(Coefficients(mode, family)) for mode in modes]
    system = [mode for mode in solved if mode]
    if len(system) < len(modes):
        return None
    if len(family.names) > len(modes):
        return system
    # An unknown that starts at 0 and is not driven stays 0. With no horizon, P has no start.
    for i in range(int(modes[0].is_endless), 3):
        absent = [unknowns[i] for unknowns in family.found.values() if unknowns[i].size]
        if any(mode.weight.symbols & set(absent) for mode in system):
            continue
        trial = [mode.without(absent) for mode in system]
        drivers = [
            node for mode in trial for node in (mode.rates[i], mode.terminal[i]) if node.size
        ]
        if all(is_zero(node) or algebra.is_zero(values.show(node)) for node in drivers):
            system = trial
    return system


def value_and_feedback(mode: Riccati, values: Values) -> Iterator[Entry]:
    show, found, (P, p, r) = values.show, mode.coefficients, mode.unknowns
    x = found.x
    value = show(values[found.problem.mode])
    yield Equation(value, show.sum_of([x.T @ P @ x, p.T @ x, r]))
    if found.u.size:
        yield Equation(op("star", show(found.u)), show(mode.feedback))


def riccati_entries(system: list[Riccati], values: Values) -> Iterator[Entry]:
    show, problem = values.show, system[0].coefficients.problem
    yield say("The value is a polynomial of degree at most 2 in the continuous state:")
    for i, mode in enumerate(system):
        yield from [say("After a failure,")] * bool(i)
        yield from value_and_feedback(mode, values)
        yield from [say("Matching powers of the state gives")] * (not i)
        yield from _equations(mode, values)
        yield from mode.coefficients.notes
        if mode.weight.size and (words := proviso(show.signed(mode.weight), show)):
            yield say("This holds while ", *words, ".")
    if system[0].coefficients.family.regimes:
        yield say("The equations are coupled, with one set for each value of the integer states.")
    if values.stationary:
        yield say("The solution that counts is the stabilising one.")
        if nodes.vanishes(problem.discount) and not (problem.stops or problem.failures):
            yield say(
                "With no discount, an equation that lacks its unknown is a condition for a finite"
                " value, and the value is 0 where the closed loop comes to rest."
            )
    elif problem.is_endless:
        yield say("The solution that counts is the limit of those for ever longer horizons.")


def _equations(mode: Riccati, values: Values) -> Iterator[Entry]:
    show, problem = values.show, mode.coefficients.problem
    for unknown, terms, rate, final in zip(
        mode.unknowns, mode.terms, mode.rates, mode.terminal, strict=True
    ):
        if not unknown.symbols:
            continue
        right: Expr = show(rate) if unknown.size == 1 else show.sum_of(terms, unknown.shape)
        if values.stationary:
            yield Equation(ZERO, right)
            continue
        end = say(
            "with ",
            op("eq", show(unknown), show(final)),
            " at ",
            op("eq", show(TIME), show(problem.horizon)),
        )
        left = -op("slope", show(unknown), show(TIME))
        yield Equation(left, right, remark=None if problem.is_endless else end)
