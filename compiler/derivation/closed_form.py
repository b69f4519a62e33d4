"""Solves Riccati equations whose coefficients are constant.

In the time left, τ, a scalar mode reads

    dP/dτ = q + 2aP - kP²,     dp/dτ = (a + ε - kP) p + e + fP,
    dr/dτ = -βr + c + sP + bp - kp²/4.

P = Y/X makes the first linear: X' = -aX + kY and Y' = qX + aY, from X = 1 and Y = P(0). With
δ² = a² + kq both are sums of C = cosh(δτ) and S = sinh(δτ)/δ, and X p solves a linear equation.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from dslc.compiler.derivation import algebra, exponentials
from dslc.compiler.derivation.algebra import op
from dslc.compiler.derivation.coefficients import Standard
from dslc.compiler.derivation.document import Entry, Equation, say
from dslc.compiler.derivation.exponentials import cancels
from dslc.compiler.derivation.hamiltonian import Values
from dslc.compiler.derivation.notation import Notation
from dslc.compiler.derivation.rewriting import monomial
from dslc.compiler.derivation.riccati import Riccati, value_and_feedback
from dslc.dsl import nodes
from dslc.dsl.evaluate import substitute
from dslc.dsl.nodes import TIME, Node, apply


def closed_form_entries(system: list[Riccati], values: Values) -> Iterator[Entry]:
    """For each mode that has one; a mode comes before those that it fails into."""
    known: dict[Node, Node] = {}
    for mode in reversed(system):
        if entries := list(_solved(mode, values, known)):
            if len(system) > 1:
                yield say("For ", values.show(values[mode.coefficients.problem.mode]), ":")
            yield from entries


def _solved(mode: Riccati, values: Values, known: dict[Node, Node]) -> Iterator[Entry]:
    show, found = values.show, mode.coefficients
    if not any(unknown.symbols for unknown in mode.unknowns):
        return
    if found.family.regimes or (found.problem.is_endless and not values.stationary):
        return
    if found.x.size > 1:
        standard = found.standard()
        if (
            standard
            and mode.unknowns.P.symbols
            and all(n.value is not None for n in vars(standard).values())
        ):
            yield from _matrix_exponential(mode, standard, values)
        return
    own, rates = found.own, substitute(mode.rates, known)
    if any(rate.symbols - set(own) for rate in rates) or mode.weight.symbols:
        return
    scalar = _Scalar(mode, rates, show)
    if scalar.overflows():
        return
    if values.stationary:
        solution = scalar.at_rest()
        known |= {s: _pinned(show, s, node) for s, node in zip(own, solution, strict=False)}
    else:
        solution = scalar.linear() if scalar.is_linear else scalar.quadratic()
    for unknown, node in zip(mode.unknowns, solution, strict=False):
        if unknown.symbols:
            yield Equation(show(unknown), show(node))
    yield from scalar.remarks
    if solution:
        yield say("The value and the feedback are" if found.u.size else "The value is")
        yield from value_and_feedback(mode, values)


def _pinned(show: Notation, symbol: Node, node: Node) -> Node:
    """A constant that prints as the unknown that it solves for."""
    constant = nodes.param("", node.array)
    show.shown[constant] = show(symbol)
    return constant


def _time_left(mode: Riccati, show: Notation) -> Node:
    return show.defined("τs", mode.coefficients.problem.horizon - TIME)


@dataclass(frozen=True)
class _Waves:
    """C and S, with C' = square S and S' = C, from C = 1 and S = 0."""

    square: Node
    C: Node
    S: Node
    ratio: Node  # S/C


class _Scalar:
    def __init__(self, mode: Riccati, rates: list[Node], show: Notation) -> None:
        self.mode, self.rates, self.show = mode, rates, show
        self.remarks: list[Entry] = []
        P, p, r = self.own = mode.coefficients.own
        self.q, self.a = self._term("q", 0), self._term("a", 0, P, times=0.5)
        self.k = self._term("k", 0, P, P, times=-1)
        self.e, self.f, self.pull = self._term("e", 1), self._term("f", 1, P), self._term("α", 1, p)
        self.c, self.s, self.b = self._term("c", 2), self._term("s", 2, P), self._term("b", 2, p)
        self.beta = self._term("β", 2, r, times=-1)
        self.is_linear = nodes.vanishes(self.k)
        self.has_slope = bool(mode.unknowns.p.symbols)

    def _term(self, letters: str, equation: int, *factors: Node, times: float = 1) -> Node:
        found = times * monomial(self.rates[equation], self.own, *factors)
        return nodes.zeros() if nodes.vanishes(found) else self.show.coefficient(letters, found)

    def overflows(self) -> bool:
        sizes = (self.a**2, self.k * self.q, self.k * self.mode.terminal.P)
        return not all(math.isfinite(float(size)) for size in sizes)

    def _square(self) -> Node:
        a, kq = self.a**2, self.k * self.q
        return nodes.zeros() if cancels(a, kq) else a + kq

    def _root(self, letters: str, square: Node) -> Node:
        root = apply("sqrt", square)
        if nodes.is_literal(self.k * self.q, 0):
            root = self.a if float(self.a) > 0 else -self.a
        return root if self.show(root).is_Atom else self.show.defined(letters, root)

    def at_rest(self) -> list[Node]:
        """The stabilising root, and as many of the other unknowns as it determines."""
        square, show, (P, p, r) = self._square(), self.show, self.own
        if self.is_linear and (float(self.a) < 0 or nodes.vanishes(self.q)):
            root = nodes.zeros() if nodes.vanishes(self.q) else -self.q / (2 * self.a)
        elif not self.is_linear and float(square) > 0:
            root = (self.a + self._root("δ", square)) / self.k
        else:
            self.remarks.append(say("The equation has no stabilising root."))
            return []
        if nodes.vanishes(self.q) and not nodes.vanishes(root):
            other = op("eq", show(P), algebra.ZERO)
            self.remarks.append(say("The other root, ", other, ", lets the state grow unchecked."))
        level = _pinned(show, P, root)
        drive, decay = self.e + self.f * level, self.k * level - self.pull
        if self.has_slope and float(decay) <= 0:
            return [root]
        slope = drive / decay if self.has_slope else nodes.zeros()
        tilt = _pinned(show, p, slope) if self.has_slope else slope
        earned, saved = self.c + self.s * level + self.b * tilt, self.k * tilt**2 / 4
        if float(self.beta) > 0:
            return [root, slope, (earned - saved) / self.beta]
        if not cancels(earned, -saved):
            self.remarks.append(say("No finite ", show(r), " solves its equation."))
            return [root, slope]
        return [root, slope] if nodes.vanishes(root) else [root, slope, tilt**2 / (4 * level)]

    def linear(self) -> list[Node]:
        """With k = 0, each unknown is a sum of powers of τ times exponentials."""
        p = self.own.p
        start, one = self.mode.terminal, exponentials.ONE
        first = exponentials.solved(2 * self.a, start.P, [(self.q, one)])
        second = exponentials.solved(self.pull, start.p, [(self.e, one), (self.f, first)])
        squared = (self._term("κ", 2, p, p), exponentials.product(second, second))
        third = exponentials.solved(
            -self.beta, start.r, [(self.c, one), (self.s, first), (self.b, second), squared]
        )
        left = _time_left(self.mode, self.show)
        return [exponentials.at(series, left) for series in (first, second, third)]

    def quadratic(self) -> list[Node]:
        left, G = _time_left(self.mode, self.show), self.mode.terminal.P
        waves = self._waves(left)
        bend, rise = self.k * G - self.a, self.q + self.a * G
        self._note_escape(float(waves.square), float(bend))
        X = self.show.defined("XZ", waves.C + bend * waves.S)
        P = (G + rise * waves.ratio) / (1 + bend * waves.ratio)
        forcing = (self.e + self.f * G, self.e * bend + self.f * rise)
        p = self._weighted_slope(waves, *forcing, left) / X
        r = self._constant(waves, X, left)
        if r is None and self.mode.unknowns.r.symbols:
            self.remarks.append(
                say(self.show(self.own.r), " follows from its linear equation by one integral.")
            )
        return [P, p] if r is None else [P, p, r]

    def _waves(self, left: Node) -> _Waves:
        square = self._square()
        if nodes.vanishes(square):
            return _Waves(square, nodes.number(1), left, left)
        real = float(square) > 0
        rate = self._root("δ" if real else "ω", square if real else -square)
        C, S, ratio = (apply(name + "h" * real, rate * left) for name in ("cos", "sin", "tan"))
        return _Waves(rate**2 if real else -(rate**2), C, S / rate, ratio / rate)

    def _note_escape(self, square: float, bend: float) -> None:
        """X = C + bend S first reaches 0 at the escape."""
        rate, problem = math.sqrt(abs(square)), self.mode.coefficients.problem
        if square < 0:
            left = math.atan2(rate, -bend) / rate
        elif bend >= -rate:
            return
        else:
            left = math.atanh(-rate / bend) / rate if rate else -1 / bend
        if left <= problem.end - problem.start_time:
            time = op("eq", self.show(TIME), algebra.number(problem.end - left))
            self.remarks.append(
                say(
                    self.show(self.own.P),
                    " escapes to infinity at ",
                    time,
                    ". The formulas hold after that time; before it the value is infinite.",
                )
            )

    def _excess(self) -> Node:
        return (
            nodes.zeros()
            if cancels(self.pull, -self.a)
            else self.show.coefficient("ε", self.pull - self.a)
        )

    def _weighted_slope(self, waves: _Waves, even: Node, odd: Node, left: Node) -> Node:
        """y = X p, from y' = εy + even C + odd S."""
        excess, start = self._excess(), self.mode.terminal.p
        growth = nodes.number(1) if nodes.vanishes(excess) else apply("exp", excess * left)
        if not cancels(waves.square, -(excess**2)):
            steady = self.show.coefficient("n", (odd + excess * even) / (waves.square - excess**2))
            return (start - steady) * growth + steady * waves.C + (even + excess * steady) * waves.S
        if nodes.vanishes(excess):
            return start + even * left + odd * left**2 / 2
        return (start + (even + odd / excess) * left / 2) * growth + (
            even - odd / excess
        ) * waves.S / 2

    def _constant(self, waves: _Waves, X: Node, left: Node) -> Node | None:
        """None where it is an integral with no elementary form."""
        if not nodes.vanishes(self.beta):
            if self.has_slope or not nodes.vanishes(self.s):
                return None
            series = exponentials.solved(
                -self.beta, self.mode.terminal.r, [(self.c, exponentials.ONE)]
            )
            return exponentials.at(series, left)
        plain = (
            self.mode.terminal.r
            + self.c * left
            + self.s * (apply("log", X) + self.a * left) / self.k
        )
        if not self.has_slope:
            return plain
        if not (nodes.vanishes(self._excess()) and cancels(self.f, -2 * self.b)):
            return None
        q, a, k, e, b = self.q, self.a, self.k, self.e, self.b
        G, g, _ = self.mode.terminal
        if nodes.vanishes(waves.square):
            if not all(map(nodes.vanishes, (a, e))):
                return None
            return plain + (G * b**2 * left + g * b - k * g**2 / 4) * left / X
        # p = μ + νP + w/X, whose square has an integral.
        nu = self.show.coefficient("ν", (2 * a * b + k * e) / waves.square)
        mu = self.show.coefficient("μ", (2 * q * b - a * e) / waves.square)
        w = self.show.coefficient("η", g - mu - nu * G)
        steady = b * mu - (k * mu**2 + q * nu**2) / 4
        return (
            plain
            + steady * left
            + nu**2 * (self.own.P - G) / 4
            + nu * w * (1 / X - 1) / 2
            - k * w**2 * waves.S / (4 * X)
        )


def _matrix_exponential(mode: Riccati, form: Standard, values: Values) -> Iterator[Entry]:
    show, shape = values.show, form.A.shape
    A, K, Q = (
        show(show.coefficient(c, node, c != "A"))
        for c, node in zip("AKQ", (form.A, form.K, form.Q), strict=True)
    )
    X, Y = (show.name(show.letter(letters), shape, algebra.SLOPE) for letters in ("XU", "YZ"))
    table = algebra.blocks([[algebra.scaled(-algebra.ONE, A), K], [Q, algebra.transpose(A)]])
    M = show.name(show.fresh("M"), algebra.shape_of(table))
    columns = algebra.blocks([[X], [Y]])
    yield Equation(show(mode.unknowns.P), algebra.product(Y, op("inv", X, shape=shape)))
    if values.stationary:
        yield say(
            "The columns of ",
            columns,
            " span the invariant subspace of ",
            M,
            " for its eigenvalues with a positive real part.",
        )
    else:
        flow = op("expm", show(_time_left(mode, show)) * M, shape=M.shape)
        start = algebra.blocks([[op("eye", shape=shape)], [show(mode.terminal.P)]])
        yield Equation(columns, algebra.product(flow, start))
    yield Equation(M, table)
    if any(unknown.symbols for unknown in mode.unknowns[1:]):
        yield say(
            "Once ",
            show(mode.unknowns.P),
            " is known, the other equations are solved in turn; each is linear in its unknown.",
        )
