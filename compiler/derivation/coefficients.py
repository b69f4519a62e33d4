"""Matches powers of the state in the HJB equation of a linear-quadratic mode.

With V = x'P x + p'x + r, the Hamiltonian less the discount is a quadratic form in x and u,

    x'Q x + 2 x'N u + u'R u + q'x + r'u + c,

and each piece of the model adds a share to its six coefficients, in the user's sign.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dslc.compiler.derivation import algebra
from dslc.compiler.derivation.algebra import Name, op
from dslc.compiler.derivation.document import Entry, say
from dslc.compiler.derivation.hamiltonian import plain_rate
from dslc.compiler.derivation.notation import Notation
from dslc.compiler.derivation.rewriting import at_zero, column, polynomial
from dslc.compiler.failures import mode_after
from dslc.compiler.laws import expectation, outcomes
from dslc.compiler.problem import Mode, Problem
from dslc.compiler.quadratic import (
    Affine,
    Quadratic,
    affine_parts,
    continuous_state,
    quadratic_parts,
)
from dslc.dsl import nodes
from dslc.dsl.calculus import gradient
from dslc.dsl.degree import degree, degrees, depends
from dslc.dsl.evaluate import parts, substitute
from dslc.dsl.model import Jump, Law
from dslc.dsl.nodes import TIME, Node, apply

MOST_WRITTEN = 6  # noises, outcomes or entries of a size that get terms of their own


class Unknowns(NamedTuple):
    P: Node
    p: Node
    r: Node


class Family:
    """The symbols P, p and r of every mode, in any regime."""

    def __init__(self, problem: Problem, show: Notation) -> None:
        self.show, self.first = show, problem.mode
        self.size = continuous_state(problem).size
        self.regimes = [state.symbol for state in problem.states if state.kind == "integer"]
        self.letters = [show.letter(letters) for letters in ("PKM", "psg", "rcv")]
        self.names: dict[Mode, list[Name]] = {}
        self.found: dict[tuple[Mode, tuple[Node, ...]], Unknowns] = {}

    def of(self, mode: Mode, regime: list[Node] | None = None) -> Unknowns:
        show, n, place = self.show, self.size, tuple(regime or self.regimes)
        if mode not in self.names:
            texts = self.letters if mode == self.first else map(show.numbered, self.letters)
            shapes = ((n, n), (n, 1), (1, 1))
            self.names[mode] = [
                show.name(t, s, algebra.UNKNOWN) for t, s in zip(texts, shapes, strict=True)
            ]
            self.names[mode][0].symmetric = True
        if (mode, place) not in self.found:
            shown = [
                op("at", name, *map(show, place), shape=name.shape) if place else name
                for name in self.names[mode]
            ]
            self.found[mode, place] = Unknowns(*map(show.standing_for, shown))
        return self.found[mode, place]


@dataclass(frozen=True)
class Standard:
    """-dP/dt = Q + A'P + P A - P K P, for a mode with nothing else in that equation."""

    Q: Node
    A: Node
    K: Node


def _scaled(weight: Node, form: Quadratic) -> Quadratic:
    return Quadratic(*(weight * part for part in vars(form).values()))


def _plus(a: Quadratic, b: Quadratic) -> Quadratic:
    return Quadratic(*(s + t for s, t in zip(vars(a).values(), vars(b).values(), strict=True)))


def _value_after(landing: Affine, value: Unknowns) -> Quadratic:
    """V(F x + G u + h)."""
    (F, G, h), (P, p, r) = vars(landing).values(), value
    slope = 2 * (P @ h) + p
    return Quadratic(
        F.T @ P @ F, F.T @ P @ G, G.T @ P @ G, F.T @ slope, G.T @ slope, h.T @ P @ h + h.T @ p + r
    )


class Coefficients:
    def __init__(self, problem: Problem, family: Family) -> None:
        self.problem, self.family, self.show = problem, family, family.show
        self.own = family.of(problem.mode)
        self.x, self.u = continuous_state(problem), problem.u
        self.variables = nodes.stack(s for s, _ in (*parts(self.x), *parts(self.u)))
        self.rows = np.flatnonzero(np.array(problem.state_kinds) != "integer")
        self.notes: list[Entry] = []
        self.nothing = quadratic_parts(nodes.zeros(), problem)
        self.payments = self._quadratic(self._payments(), "QNRqec")
        self.drift = self._affine(problem.drift[self.rows], "ABa")
        additive, self.multiplied = self._split_noise()
        self.covariance = self.show.coefficient("ΣC", additive @ additive.T, symmetric=True)
        self.shares = [self.payments, self._motion(), *self._noise()]
        self.shares += [share for jump in problem.jumps for share in self._jump(jump)]
        self.shares += self._leaving()
        final = substitute([problem.terminal], {TIME: problem.horizon})[0]
        self.terminal = self._quadratic(final, "GNRgeh")

    def terms(self, field: str) -> list[Node]:
        return [getattr(share, field) for share in self.shares]

    def _payments(self) -> Node:
        problem = self.problem
        paid = [
            problem.running,
            *(s.trigger * s.cost for s in problem.stops if s.trigger is not None),
        ]
        return nodes.total(
            [*paid, *(f.rate * f.cost for f in problem.failures if f.rate is not None)]
        )

    def _quadratic(self, cost: Node, letters: str | None) -> Quadratic:
        form = quadratic_parts(polynomial(self.show.signed(cost), self.variables), self.problem)
        if letters is None:
            return form
        named = zip(letters, vars(form).items(), strict=True)
        return Quadratic(
            *(self.show.coefficient(c, part, field in "QR") for c, (field, part) in named)
        )

    def _affine(self, vector: Node, letters: str | None) -> Affine:
        form = affine_parts(polynomial(vector, self.variables), self.problem)
        return (
            Affine(*map(self.show.coefficient, letters, vars(form).values())) if letters else form
        )

    def _of_value(self, value: Unknowns) -> Quadratic:
        return replace(self.nothing, Q=value.P, q=value.p, c=value.r)

    def _motion(self) -> Quadratic:
        (A, B, a), (P, p, _) = vars(self.drift).values(), self.own
        return Quadratic(
            A.T @ P + P @ A, P @ B, self.nothing.R, A.T @ p + 2 * (P @ a), B.T @ p, a.T @ p
        )

    def _split_noise(self) -> tuple[Node, list[Node]]:
        """The additive columns, and each of those that a state or a control multiplies."""
        noise = self.problem.diffusion[self.rows]
        if not noise.size:
            return noise, []
        varies = (degrees([noise], {self.variables: 1.0})[0] > 0).any(0)
        additive = polynomial(noise.T[np.flatnonzero(~varies)].T, self.variables)
        return at_zero(additive, self.variables), [
            column(noise, int(i)) for i in np.flatnonzero(varies)
        ]

    def _spread(self, loading: Affine, P: Node) -> Quadratic:
        return _value_after(loading, Unknowns(P, self.nothing.q, self.nothing.c))

    def _noise(self) -> Iterator[Quadratic]:
        (P, p, _), covariance = self.own, self.covariance
        yield replace(self.nothing, c=apply("sum", covariance * P))
        if len(self.multiplied) > MOST_WRITTEN:
            yield self._many_noises()
        else:
            yield from (self._spread(self._affine(noise, "DCd"), P) for noise in self.multiplied)
        if not nodes.vanishes(self.problem.risk):
            caution = self.show.signed(self.problem.caution)
            Q, q = (2 * caution * (P @ covariance @ right) for right in (P, p))
            yield replace(self.nothing, Q=Q, q=q, c=caution * (p.T @ covariance @ p) / 2)

    def _many_noises(self) -> Quadratic:
        show, columns = self.show, nodes.beside(self.multiplied)
        i, n = show.name(show.letter("ijk")), self.x.size
        present = (
            depends(columns, self.x),
            depends(columns, self.u),
            degree(at_zero(columns, self.variables)) == 0,
        )
        loading = Affine(
            *(
                show.standing_for(op("index", show.name(show.fresh(letter)), i, shape=(n, width)))
                if used
                else nodes.zeros(n, width)
                for letter, width, used in zip("DCd", (n, self.u.size, 1), present, strict=True)
            )
        )
        written = show(loading.state @ self.x + loading.control @ self.u + loading.offset)
        self.notes.append(
            say(
                f"The sums run over the {len(self.multiplied)} multiplicative noises. Number  ",
                i,
                " has the coefficient ",
                written,
                ".",
            )
        )
        return self._inside("each", self._spread(loading, self.own.P), i)

    def _inside(self, kind: str, form: Quadratic, *before: Name) -> Quadratic:
        return Quadratic(
            *(
                part
                if not part.size or algebra.is_zero(self.show(part))
                else self.show.standing_for(op(kind, *before, self.show(part), shape=part.shape))
                for part in vars(form).values()
            )
        )

    def _leaving(self) -> Iterator[Quadratic]:
        problem, own = self.problem, self._of_value(self.own)
        for failure in problem.failures:
            assert failure.rate is not None
            after = self._of_value(self.family.of(mode_after(problem, failure)))
            yield _scaled(failure.rate, _plus(after, _scaled(nodes.number(-1), own)))
        yield _scaled(-self._decay(), own)

    def _decay(self) -> Node:
        hazards = (stop.trigger for stop in self.problem.stops if stop.trigger is not None)
        return nodes.total([self.problem.discount, *hazards])

    def _jump(self, jump: Jump) -> Iterator[Quadratic]:
        rate, law, shift, cost = plain_rate(jump, self.problem), jump.size, jump.shift, jump.cost
        if law is None or law.symbol not in shift.symbols | cost.symbols:
            yield _scaled(rate, self._change(shift, cost, "FGh"))
        elif (
            law.kind != "choice"
            and law.symbol.size <= MOST_WRITTEN
            and max(degree(shift, law.symbol), degree(cost, law.symbol)) <= 1
        ):
            # Only the mean and the variance of the size count.
            yield _scaled(
                rate, self._change(expectation(shift, law), expectation(cost, law), "FGh")
            )
            yield from (_scaled(rate, share) for share in self._variances(shift[self.rows], law))
        elif depends(nodes.stack(law.arguments), self.variables) or _is_short(law):
            for weight, size in outcomes(
                law, max(2 * degree(shift, law.symbol), degree(cost, law.symbol))
            ):
                moved, paid = substitute([shift, cost], size)
                yield _scaled(rate * weight, self._change(moved, paid, "FGh"))
        else:
            yield _scaled(rate, self._averaged(self._change(shift, cost, None), law))

    def _change(self, shift: Node, cost: Node, letters: str | None) -> Quadratic:
        states = zip(self.problem.states, parts(self.problem.x), strict=True)
        regime = [z + shift[rows] for state, (z, rows) in states if state.kind == "integer"]
        landing = self._affine(self.x + shift[self.rows], letters)
        after = _value_after(landing, self.family.of(self.problem.mode, regime))
        before = _scaled(nodes.number(-1), self._of_value(self.own))
        return _plus(_plus(after, before), self._quadratic(cost, letters and "QNRqec"))

    def _variances(self, shift: Node, law: Law) -> Iterator[Quadratic]:
        first, last = law.arguments[0], law.arguments[-1]
        width, share = (last - first, 1 / 12) if law.kind == "uniform" else (last, 1.0)
        for i, unit in enumerate(np.eye(law.symbol.size)):
            step = substitute([shift], {law.symbol: unit})[0] - at_zero(shift, law.symbol)
            loading = self._affine(width[i] * step, "DCd")
            yield _scaled(nodes.number(share), self._spread(loading, self.own.P))

    def _averaged(self, form: Quadratic, law: Law) -> Quadratic:
        """For a scalar, the unknowns come out of E[...], which leaves plain constants."""
        if self.x.size > 1 or self.u.size > 1 or self.family.regimes:
            return self._inside("mean", form)

        def mean(node: Node) -> Node:
            if law.symbol not in node.symbols:
                return node
            value = expectation(node, law)
            held = (
                nodes.param("", value.array) if value.value is not None else nodes.named("", value)
            )
            self.show.shown[held] = op("mean", self.show(node))
            return held

        def averaged(part: Node) -> Node:
            known = mean(at_zero(part, *self.own))
            return nodes.total([known, *(mean(gradient(part, s)) * s for s in self.own if s.size)])

        return Quadratic(*(averaged(part) if part.size else part for part in vars(form).values()))

    def standard(self) -> Standard | None:
        """None where jumps, failures, regimes or multiplicative noise add other terms."""
        problem, (A, B, _), paid = self.problem, vars(self.drift).values(), self.payments
        moved = [
            node
            for jump in problem.jumps
            for node in (jump.shift, *(jump.size.arguments if jump.size else ()))
        ]
        if (
            self.multiplied
            or problem.failures
            or self.family.regimes
            or any(
                depends(node, self.variables) for node in (*moved, *(j.cost for j in problem.jumps))
            )
        ):
            return None
        Q, A = paid.Q, A - self._decay() / 2 * np.eye(self.x.size)
        K = -2 * self.show.signed(problem.caution) * self.covariance
        if self.u.size:
            inverse = apply("inv", paid.R)
            Q, A, K = (
                Q - paid.N @ inverse @ paid.N.T,
                A - B @ inverse @ paid.N.T,
                B @ inverse @ B.T + K,
            )
        return Standard(Q, A, K)


def _is_short(law: Law) -> bool:
    return law.kind == "choice" and law.arguments[0].size ** law.symbol.size <= MOST_WRITTEN
