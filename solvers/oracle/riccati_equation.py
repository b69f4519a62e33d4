"""The coupled Riccati equations of a linear-quadratic problem, in homogeneous coordinates.

With z = (x, 1) and w = (z, u), the value in each failure mode and regime is z'Pz, and

    w'Hw = w'Cw + 2 z'P F w - decay z'Pz + sum over events of (M w)' P_target (M w)
           + tr(S P) + 2 caution z'P S P z
    -dP/dt = H_zz + H_zu K,      u = K z,      K = -H_uu^-1 H_uz

F is the drift, S the covariance of additive noise, and C the running cost with the payments at
their rates. An event is a jump, a failure or a column of multiplicative noise, its rate folded into
M. P has the shape [mode, regime, d, d], with d = len(z).
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from dslc.compiler import laws
from dslc.compiler.failures import mode_after, modes
from dslc.compiler.problem import Mode, Problem
from dslc.compiler.program import Program
from dslc.compiler.quadratic import affine_parts, continuous_state, quadratic_parts
from dslc.dsl import nodes
from dslc.dsl.arrays import Array, Indices
from dslc.dsl.degree import degree, degrees
from dslc.dsl.errors import ModelError
from dslc.dsl.evaluate import evaluate, substitute
from dslc.dsl.model import Jump
from dslc.dsl.nodes import TIME, Node
from dslc.solvers.oracle.regimes import Regimes

MOST_COMPILED_ENTRIES = 3_000
SOURCE = nodes.symbol("source")  # of a jump's size, where it is averaged point by point


@dataclass(frozen=True)
class _Chance:
    """An event as nodes in time and the regime. Without a mode, it ends the problem."""

    rate: Node
    cost: Node
    landing: Node
    mode: Mode | None
    regime: Node
    weights: Array  # of the points of SOURCE
    sources: Array


@dataclass(frozen=True)
class Event:
    factors: Array  # [factor, regime, d, len(w)]
    mode: int
    regimes: Indices


@dataclass(frozen=True)
class Coefficients:
    """Of one mode at one time, each with a leading axis of regimes."""

    cost: Array
    drift: Array
    covariance: Array
    decay: Array
    events: list[Event]


def quadratic_form(scalar: Node, problem: Problem) -> Node:
    """C with scalar = w'Cw."""
    parts = quadratic_parts(scalar, problem)
    rows = [
        [parts.Q, parts.q / 2, parts.N],
        [parts.q.T / 2, parts.c, parts.r.T / 2],
        [parts.N.T, parts.r / 2, parts.R],
    ]
    return nodes.stack(nodes.beside(row, row[1].shape[0]) for row in rows if row[1].size)


def _linear_form(vector: Node, problem: Problem) -> Node:
    """M with (vector, 0) = M w."""
    parts = affine_parts(vector, problem)
    width = parts.state.shape[1] + 1 + problem.u.size
    rows = nodes.beside([parts.state, parts.offset, parts.control], vector.size)
    return nodes.stack([rows, nodes.zeros(1, width)])


class _ModeTerms:
    def __init__(self, problem: Problem, regimes: Regimes, rule: tuple[int, float]) -> None:
        self.problem, self.regimes, self.rule = problem, regimes, rule
        self.rows = np.flatnonzero(np.array(problem.state_kinds) != "integer")
        d = len(self.rows) + 1
        self.stay = nodes.number(np.eye(d, d + problem.u.size))
        noise = problem.diffusion[self.rows]
        weights = {continuous_state(problem): 1.0, problem.u: 1.0}
        varies = (degrees([noise], weights)[0] > 0).any(0)
        additive = nodes.stack([noise, nodes.zeros(1, noise.shape[1])]).T[np.flatnonzero(~varies)]
        (additive,) = substitute([additive], dict.fromkeys(weights, 0.0))
        self.fixed = [
            quadratic_form(problem.running, problem),
            _linear_form(problem.drift[self.rows], problem),
            nodes.spread(additive.T @ additive, (d, d)),
            *(_linear_form(noise.T[j].T, problem) for j in np.flatnonzero(varies).tolist()),
        ]
        self.chances = list(self._chances())
        self._inputs = {TIME: np.zeros((regimes.count, 1, 1)), regimes.symbol: regimes.values()}
        self._fixed_now: Callable[[], list[Array]] = partial(evaluate, self.fixed, self._inputs)
        is_timed = any(TIME in node.symbols for node in self.fixed)
        if is_timed and sum(node.size for node in self.fixed) <= MOST_COMPILED_ENTRIES:
            self._fixed_now = self._compiled()

    def _compiled(self) -> Callable[[], list[Array]]:
        """Coefficients that vary in time are read thousands of times."""
        program, count = Program(list(self._inputs), self.fixed), self.regimes.count
        found = [np.zeros((count, *node.shape)) for node in self.fixed]
        inputs = [*(array[..., 0] for array in self._inputs.values()), *program.extras()]
        outputs = [array.reshape(count, -1) for array in found]
        call = program.kernel().bind((count,), inputs, outputs, program.table)

        def fixed_now() -> list[Array]:
            call()
            return found

        return fixed_now

    def _chances(self) -> Iterator[_Chance]:
        problem = self.problem
        once = (self.regimes.number(self.regimes.symbol), np.ones(1), np.zeros(1))
        for jump in problem.jumps:
            yield from self._jump(jump)
        for stop in problem.stops:
            assert stop.trigger is not None
            yield _Chance(stop.trigger, quadratic_form(stop.cost, problem), self.stay, None, *once)
        for failure in problem.failures:
            assert failure.rate is not None
            cost, after = quadratic_form(failure.cost, problem), mode_after(problem, failure)
            yield _Chance(failure.rate, cost, self.stay, after, *once)

    def _jump(self, jump: Jump) -> Iterator[_Chance]:
        problem, law = self.problem, jump.size
        rule = np.ones(1), np.zeros(1)
        if law and not laws.is_averaged_exactly(law, jump.shift**2, jump.cost):
            rule = laws.dense_rule(law, *self.rule, [jump.shift, jump.cost])
            outcomes = [(nodes.number(1), {law.symbol: laws.draw(law, SOURCE)})]
        else:
            order = max(degree(n, law.symbol) for n in (jump.shift**2, jump.cost)) if law else 0
            outcomes = laws.outcomes(law, order)
        at_rest = {continuous_state(problem): 0.0, problem.u: 0.0}
        for weight, size in outcomes:
            shift, cost = substitute([jump.shift, jump.cost], size)
            regime = self.regimes.number(self.regimes.symbol + shift[self.regimes.rows])
            rate, regime = substitute([jump.rate * weight, regime], at_rest)
            landing = self.stay + _linear_form(shift[self.rows], problem)
            yield _Chance(rate, quadratic_form(cost, problem), landing, problem.mode, regime, *rule)

    def at(self, time: float, order: list[Mode]) -> Coefficients:
        count = self.regimes.count
        self._inputs[TIME][:] = time
        inputs, (cost, drift, covariance, *noises) = self._inputs, self._fixed_now()
        decay = np.full((count, 1, 1), float(self.problem.discount))
        own = order.index(self.problem.mode)
        events = [Event(np.array(noises), own, np.arange(count))] if noises else []
        for chance in self.chances:
            roots = [chance.rate, chance.cost, chance.landing, chance.regime]
            points = chance.sources[:, None, None, None]
            rate, paid, landing, regime = evaluate(roots, inputs | {SOURCE: points})
            self._check_jump(rate, regime, time)
            rate = rate * chance.weights[:, None, None, None]
            cost = cost + np.where(rate > 0, rate * paid, 0).sum(0)
            decay = decay + rate.sum(0)
            if chance.mode is not None:
                factors = _few(np.where(rate > 0, np.sqrt(rate) * landing, 0))
                target = np.clip(np.nan_to_num(regime[0, :, 0, 0]), 0, count - 1).round()
                events.append(Event(factors, order.index(chance.mode), target.astype(np.intp)))
        return Coefficients(cost, drift, covariance, decay, events)

    def _check_jump(self, rate: Array, regime: Array, time: float) -> None:
        line = self.problem.model.lines.get("jump")
        if (rate < 0).any():
            raise ModelError(f"a rate is negative at t = {time:g}", line)
        if (np.abs(regime - regime.round())[rate > 0] > 1e-9).any():
            raise ModelError("a jump moves an integer state by a fraction", line)


def _few(factors: Array) -> Array:
    """Fewer factors with the same sum of outer products."""
    count, regimes, *shape = factors.shape
    if count == 1 or not np.isfinite(factors).all():
        return factors
    flat = factors.reshape(count, regimes, -1).swapaxes(0, 1)
    _, sizes, directions = np.linalg.svd(flat, full_matrices=False)
    rank = max(1, int((sizes > 1e-14 * sizes[:, :1]).sum(1).max()))
    kept: Array = (sizes[..., None] * directions)[:, :rank]
    return kept.swapaxes(0, 1).reshape(rank, regimes, *shape)


class RiccatiEquation:
    """`rule` gives the points and the reach for jump sizes that no Gauss rule averages exactly."""

    def __init__(
        self, problem: Problem, regimes: Regimes, rule: tuple[int, float], varies: bool
    ) -> None:
        self.problem, self.regimes, self.varies = problem, regimes, varies
        self.modes = list(modes(problem))
        self._terms = [_ModeTerms(mode, self.regimes, rule) for mode in modes(problem).values()]
        self.steady = None if varies else [terms.at(0, self.modes) for terms in self._terms]
        self.d = continuous_state(problem).size + 1

    @property
    def shape(self) -> tuple[int, int, int, int]:
        return len(self.modes), self.regimes.count, self.d, self.d

    def coefficients(self, time: float) -> list[Coefficients]:
        return self.steady or [terms.at(time, self.modes) for terms in self._terms]

    def terminal(self) -> Array:
        form = quadratic_form(self.problem.terminal, self.problem)
        end = np.full(
            (self.regimes.count, 1, 1), 0 if self.problem.is_endless else self.problem.end
        )
        (found,) = evaluate([form], {TIME: end, self.regimes.symbol: self.regimes.values()})
        return np.broadcast_to(found[:, : self.d, : self.d], self.shape).copy()

    def hamiltonians(self, time: float, P: Array, caution: float, paid: bool = True) -> list[Array]:
        """H for each mode. Without `caution` and what is `paid`, it is linear in P."""
        d, found = self.d, []
        for own, terms in zip(P, self.coefficients(time), strict=True):
            H = terms.cost.copy() if paid else np.zeros(terms.cost.shape)
            pushed = own @ terms.drift
            H[:, :d] += pushed
            H[:, :, :d] += pushed.mT
            H[:, :d, :d] -= terms.decay * own
            H[:, d - 1, d - 1] += (terms.covariance * own).sum((1, 2))
            if caution:
                H[:, :d, :d] += 2 * caution * own @ terms.covariance @ own
            for event in terms.events:
                H += (event.factors.mT @ P[event.mode, event.regimes] @ event.factors).sum(0)
            found.append(H)
        return found

    def gains(self, hamiltonians: list[Array]) -> list[Array]:
        """K for each mode; NaN where H has no minimum."""
        return [
            _minimiser(H[:, self.d :, self.d :], H[:, self.d :, : self.d]) for H in hamiltonians
        ]

    def rate(self, time: float, P: Array, caution: float) -> Array:
        """-dP/dt."""
        hamiltonians = self.hamiltonians(time, P, caution)
        return closed_loop(hamiltonians, self.gains(hamiltonians))


def closed_loop(hamiltonians: list[Array], gains: list[Array]) -> Array:
    """The matrices of w'Hw as a form in z, under u = K z."""
    forms = []
    for H, K in zip(hamiltonians, gains, strict=True):
        d = K.shape[-1]
        applied = H[..., :d] + H[..., d:] @ K
        form = applied[:, :d] + K.mT @ applied[:, d:]
        forms.append((form + form.mT) / 2)
    return np.array(forms)


def _minimiser(curvature: Array, slope: Array) -> Array:
    try:
        np.linalg.cholesky(curvature)
        return np.asarray(-np.linalg.solve(curvature, slope), dtype=float)
    except np.linalg.LinAlgError:
        if not np.isfinite(curvature).all():
            return slope * np.nan
    # A control that neither costs nor does anything just now may as well be 0.
    units = np.sqrt(np.abs(np.diagonal(curvature, 0, -2, -1)))[..., None]
    units = np.where(units > 0, units, 1.0)
    scaled = curvature / units / units.mT
    gain = -np.linalg.pinv(scaled, rcond=1e-13, hermitian=True) @ (slope / units) / units
    rounding = 1e-12 * (np.abs(curvature) @ np.abs(gain) + np.abs(slope)).max(-1, keepdims=True)
    is_solved = (np.abs(curvature @ gain + slope) <= rounding).all()
    return gain if is_solved and np.linalg.eigvalsh(scaled).min() >= -1e-13 else gain * np.nan


def entry_sizes(P: Array) -> Array:
    """What each entry's error is measured against, whatever the units of the states."""
    spread = np.sqrt(np.abs(np.diagonal(P, 0, -2, -1)))[..., None]
    return np.asarray(np.maximum(np.abs(P), spread * spread.mT))
