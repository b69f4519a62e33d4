"""The optimal feedback: controls are grouped by what couples them, and each group is solved."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import sympy

from dslc.compiler.derivation import algebra, templates
from dslc.compiler.derivation.algebra import Expr, kind_of, op
from dslc.compiler.derivation.document import Entry, Equation, say
from dslc.compiler.derivation.hamiltonian import Hamiltonian
from dslc.compiler.derivation.notation import Notation
from dslc.compiler.derivation.rewriting import at_zero, by_component, polynomial, summands
from dslc.compiler.derivation.statement import allowed
from dslc.compiler.derivation.templates import Choice, Formula
from dslc.dsl import nodes
from dslc.dsl.arrays import CONDITIONS
from dslc.dsl.calculus import gradient
from dslc.dsl.degree import degree, depends
from dslc.dsl.evaluate import parts, substitute
from dslc.dsl.model import Control
from dslc.dsl.nodes import SCALAR, Node

MOST_COMPONENTS = 6  # of a vector control that is tried one component at a time
MOST_CHOICES = 6  # whose Hamiltonians are written out for comparison
_STEPS = (*CONDITIONS, "sign", "floor", "locate")


@dataclass(frozen=True)
class Rule:
    choice: Choice
    formula: Formula | None  # None where the feedback is implicit


class Feedback:
    def __init__(self, hamiltonian: Hamiltonian) -> None:
        self.hamiltonian, self.show = hamiltonian, hamiltonian.show
        problem = hamiltonian.problem
        held = [t for t in hamiltonian.terms if hamiltonian.symbols_of(t) & problem.u.symbols]
        self.objective = nodes.total(held)
        # A control inside V(t, x + u) or in a constraint has no formula.
        tied = [hidden.symbols for hidden in hamiltonian.hidden.values()]
        tied += [limit.margin.symbols for limit in problem.constraints]
        self.tied = problem.u.symbols & frozenset().union(*tied)
        self.finite = [c for c in problem.controls if c.choices is not None]
        smooth = [Choice(c.symbol, c.lower, c.upper) for c in problem.controls if c.choices is None]
        self.rules = self._rules(self.show.signed(self.objective), smooth, True)

    def _rules(self, cost: Node, choices: list[Choice], may_split: bool) -> list[Rule]:
        rules, terms = [], summands(cost)
        for group in self._groups(cost, choices):
            whole = Choice(
                *map(nodes.stack, zip(*((c.u, c.lower, c.upper) for c in group), strict=True))
            )
            if len(choices) > MOST_COMPONENTS:  # walking the whole cost for each takes seconds
                cost = nodes.total(term for term in terms if term.symbols & whole.u.symbols)
            if whole.u.symbols & self.tied:
                rules.append(Rule(whole, None))
            elif formula := templates.quadratic(cost, whole):
                rules.append(Rule(whole, formula))
            elif len(group) > 1:
                rules.append(Rule(whole, None))
            else:
                rules += self._curved(cost, whole, may_split)
        return rules

    def _curved(self, cost: Node, choice: Choice, may_split: bool) -> list[Rule]:
        u, split = choice.u, []
        if may_split and 1 < u.size <= MOST_COMPONENTS:
            each = [self.show.standing_for(self.show(u[i])) for i in range(u.size)]
            choices = [Choice(v, choice.lower[i], choice.upper[i]) for i, v in enumerate(each)]
            split = self._rules(by_component(cost, u, each), choices, False)
            if all(rule.formula for rule in split):
                return split
        formula = templates.curved(cost, choice)
        return split if not formula and any(r.formula for r in split) else [Rule(choice, formula)]

    def _groups(self, cost: Node, choices: list[Choice]) -> list[list[Choice]]:
        """Those that the cost does not separate."""
        symbols = frozenset(choice.u for choice in choices)
        groups = {u: frozenset([u]) for u in symbols}
        for u in symbols if len(symbols) > 1 else ():
            joined = groups[u].union(*(groups[v] for v in self._partners(cost, u, symbols)))
            groups |= dict.fromkeys(joined, joined)
        distinct = dict.fromkeys(groups[choice.u] for choice in choices)
        return [[choice for choice in choices if choice.u in group] for group in distinct]

    def _partners(self, cost: Node, u: Node, others: frozenset[Node]) -> frozenset[Node]:
        """The controls that the best value of this one may depend on."""
        if _is_stepped(cost, u):
            return others
        slope = gradient(cost, u)
        held = self.hamiltonian.symbols_of(slope) & others
        found = frozenset(v for v in held if v in self.tied or depends(slope, v))
        return found | (others & self.tied) if u in self.tied else found

    def entries(self) -> Iterator[Entry]:
        for rule in self.rules:
            yield from (
                self._explicit(rule.choice, rule.formula)
                if rule.formula
                else self._implicit(rule.choice)
            )
        for control in self.finite:
            yield from self._comparison(control)

    def _explicit(self, choice: Choice, formula: Formula) -> Iterator[Entry]:
        show, name = self.show, self.hamiltonian.name
        u = show(choice.u)
        if formula.switching is not None:
            if algebra.is_zero(switch := show(show.signed(formula.switching))):
                yield say(name, " does not depend on ", u, ", so any allowed value will do.")
                return
            if choice.is_free:
                yield say(name, " is linear in ", u, ", which has no bounds, so an optimum needs")
                yield Equation(switch, algebra.ZERO)
                return
            yield say(
                name,
                " is linear in ",
                u,
                ", so the control is bang-bang. It is singular",
                " (not fixed by ",
                name,
                " alone) where ",
                op("eq", switch, algebra.ZERO),
                ".",
            )
        yield Equation(op("star", u), show(formula.feedback))
        provisos = dict.fromkeys(proviso(node, show) for node in formula.positive)
        if stated := [words for words in provisos if words]:
            words = [word for words in stated for word in (" and ", *words)]
            yield say(
                "This holds where ",
                *words[1:],
                ".",
            )
        if formula.branch is not None:
            yield say(
                "It is the best control among those with ",
                op("gt", show(formula.branch), algebra.ZERO),
                ".",
            )

    def _implicit(self, choice: Choice) -> Iterator[Entry]:
        u = self.show(choice.u)
        yield say(
            *("No formula gives ", u, ". It is the best allowed solution of the first-order"),
            " conditions, or lies where ",
            self.hamiltonian.name,
            " has no derivative:",
        )
        yield Equation(op("star", u), op(f"arg{self.show.best}_over", u, self.hamiltonian.name))

    def _comparison(self, control: Control) -> Iterator[Entry]:
        show, u, name = self.show, control.symbol, self.hamiltonian.name
        assert control.choices is not None
        others = self.hamiltonian.problem.u.symbols - {u}
        coupled = self._partners(self.objective, u, others)
        coupled |= {other for other in others if _is_stepped(self.objective, other)}
        if not coupled and u not in self.tied and degree(self.objective, u) <= 1:
            choice = Choice(u, control.lower, control.upper)
            if formula := templates.quadratic(show.signed(self.objective), choice):
                yield from self._explicit(choice, formula)
                return
        best = op(f"arg{show.best}_over", op("in", show(u), allowed(control, show)), name)
        remark = say("with the other controls at their best for each choice") if coupled else None
        yield Equation(op("star", show(u)), best, remark=remark)
        if u.size == 1 and u not in self.tied and len(control.choices) <= MOST_CHOICES:
            yield say("The terms of ", name, " to compare are")
            for value in control.choices.tolist():
                (terms,) = substitute([self.objective], {u: value})
                yield Equation(
                    op("at", name, op("eq", show(u), algebra.number(value))), show(terms), "like"
                )

    def eliminated(self) -> tuple[list[Node], frozenset[Node]]:
        """The terms of H with each free quadratic control at its best, and those controls."""
        terms, gone = list(self.hamiltonian.terms), frozenset[Node]()
        declared = self.hamiltonian.problem.u.symbols
        for rule in self.rules:
            if rule.formula and rule.formula.gain is not None and rule.choice.u.symbols <= declared:
                u = rule.choice.u
                terms = [at_zero(polynomial(term, u), u) for term in terms]
                terms.append(self.show.signed(rule.formula.gain))
                gone |= {symbol for symbol, _ in parts(rule.choice.u)}
        return terms, gone


def _is_stepped(cost: Node, u: Node) -> bool:
    """Whether the cost depends on the control in steps, which no derivative shows."""
    walk = nodes.walk([cost], lambda node: u not in node.symbols)
    return any(node.op in _STEPS and u in node.symbols for node in walk)


def proviso(node: Node, show: Notation) -> tuple[str | Expr, ...]:
    """That the node is positive, without the factors whose sign is known; nothing if it all is."""
    if node.value is not None:
        return ()
    sign, unknown = 1.0, []
    for factor in sympy.Mul.make_args(show(node)):
        if (known := _sign(factor)) is not None:
            sign *= known
        else:
            unknown.append(factor.base if factor.is_Pow and factor.exp.is_odd else factor)
    if not unknown and sign > 0:
        return ()
    rest = sympy.Mul(*unknown)
    if node.shape[1] > 1:
        return rest, f" is {'positive' if sign > 0 else 'negative'} definite"
    return (op("gt" if sign > 0 else "lt", rest, algebra.ZERO),)


def _sign(factor: Expr) -> float | None:
    """Of a scalar factor, wherever it is not zero."""
    if algebra.shape_of(factor) != SCALAR:
        return None
    if (factor.is_Pow and factor.exp.is_even) or isinstance(factor, sympy.exp):
        return 1.0
    if kind_of(factor) == "indicator":
        return 1.0
    names = factor.free_symbols
    if any(name.value is None or name.value.size > 1 for name in names):
        return None
    value = factor.xreplace({name: sympy.Float(name.value.item()) for name in names})
    return float(np.sign(float(value))) if value.is_Number and value.is_finite else None
