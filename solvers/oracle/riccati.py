"""The oracle for linear-quadratic problems."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from dslc.compiler import laws
from dslc.compiler.failures import modes
from dslc.compiler.features import Feature, features
from dslc.compiler.problem import Problem
from dslc.compiler.quadratic import continuous_state, why_not_riccati
from dslc.compiler.timing import breakpoints, varies_in_time
from dslc.compiler.undefined import point, undefined
from dslc.dsl import nodes
from dslc.dsl.arrays import Array
from dslc.dsl.errors import ModelError
from dslc.dsl.evaluate import evaluate
from dslc.dsl.nodes import Node
from dslc.solvers.interface import Request, Result
from dslc.solvers.oracle import backward
from dslc.solvers.oracle.regimes import Regimes
from dslc.solvers.oracle.resting import resting
from dslc.solvers.oracle.riccati_equation import RiccatiEquation, entry_sizes
from dslc.solvers.oracle.stationary import stationary_root
from dslc.solvers.policy import Feedback, Policy, piecewise

NAME = "Riccati equation"
FEW_CHANGES, MOST_CHANGES = 100, 2_500
MOST_UNKNOWNS = 1_100_000
FINE_RULE, COARSE_RULE = (16_001, 24.0), (2_718, 18.0)
FINE_REACH, COARSE_REACH = 40.0, 28.0  # in discount times, where nothing is stationary


def refusal(problem: Problem) -> str | None:
    if reason := why_not_riccati(problem):
        return reason
    width = continuous_state(problem).size + 1
    if len(modes(problem)) * Regimes(problem).count * width**2 > MOST_UNKNOWNS:
        return f"its equations have more than {MOST_UNKNOWNS:,} unknowns"
    if problem.is_endless and varies_in_time(problem) and float(problem.discount) <= 0:
        return "the data vary in time for ever, with no discount"
    end = (
        _cut_off(problem, FINE_REACH)
        if problem.is_endless and varies_in_time(problem)
        else problem.end
    )
    if np.count_nonzero(breakpoints(problem) < end) > MOST_CHANGES:
        return f"the data jump or bend at more than {MOST_CHANGES:,} times"
    for jump in problem.jumps:
        if jump.size and jump.size.symbol.size > 1 and not _is_exact(problem):
            return f"the jump {jump.name} is not a polynomial in its several sizes"
    return None


def _is_exact(problem: Problem) -> bool:
    return all(laws.is_averaged_exactly(j.size, j.shift**2, j.cost) for j in problem.jumps)


def solve(problem: Problem, request: Request) -> Result:
    try:
        return _in_reachable_regimes(problem)
    except ModelError:
        if (still := resting(problem)) is None:
            raise
    result = _in_reachable_regimes(still.held())
    policy = result.policy
    assert policy is not None
    note = (
        f"The solution holds only with {still.names} exactly at the start, where nothing moves it;"
        " from elsewhere the value is unbounded, or overflows."
    )
    return replace(
        result,
        policy=lambda: still.only_there(policy()),
        notes=(note, *result.notes),
        region=still.region(),
    )


def _in_reachable_regimes(problem: Problem) -> Result:
    regimes = Regimes(problem)
    try:
        return _solve(problem, regimes)
    except ModelError:
        if regimes.count == 1 or (reachable := regimes.reachable(problem)).count == regimes.count:
            raise
    result = _solve(problem, reachable)
    note = "The solution covers only the regimes that the start leads to; another is unbounded."
    return replace(result, notes=(*result.notes, note))


def _solve(problem: Problem, regimes: Regimes) -> Result:
    varies = varies_in_time(problem)
    fine = RiccatiEquation(problem, regimes, FINE_RULE, varies)
    coarse = fine if _is_exact(problem) else RiccatiEquation(problem, regimes, COARSE_RULE, varies)
    last, error, notes = fine.terminal(), np.zeros(fine.shape), []
    is_stationary = problem.is_endless and not varies
    if is_stationary:
        root = stationary_root(fine)
        last, error, notes = root.P, root.error, [root.note] if root.note else []
    if is_stationary and not (Feature.RISK in features(problem) and float(problem.discount) > 0):
        first, knots = last, None
        other = last if coarse is fine else stationary_root(coarse).P
        tables = _outputs(fine, 0, first.ravel())
    else:
        curves, other = _integrate(problem, fine, coarse, last)
        first, knots, tables = curves.first.reshape(fine.shape), curves.knots, curves.coefficients
    z = np.append(problem.start[np.array(problem.state_kinds) != "integer"], 1)
    inputs = point(problem, problem.start_time, problem.start, np.zeros(problem.u.size))
    here = int(evaluate([fine.regimes.number(fine.regimes.symbol)], inputs)[0].item())
    P, value = first[-1, here], float(z @ first[-1, here] @ z)
    # The integrator's errors do not depend on the origin, though rounding does.
    rounding = np.abs(z) @ (error[-1, here] + 2e-14 * np.abs(P)) @ np.abs(z)
    doubt = abs(z @ (P - other[-1, here]) @ z) + 1e-11 * abs(value) + rounding
    is_cut_off = problem.is_endless and varies
    return Result(
        status="converged",
        value=value,
        error=float(doubt),
        control=_outputs(fine, problem.start_time, first.ravel())[-1][here].reshape(-1, len(z)) @ z,
        policy=lambda: _policy(fine, knots, tables),
        method=NAME,
        notes=tuple(notes),
        details={"accurate_until": _cut_off(problem, FINE_REACH / 2)} if is_cut_off else {},
    )


def _caution(problem: Problem, time: float) -> float:
    if nodes.vanishes(problem.risk):
        return 0.0
    return float(problem.risk) * math.exp(-float(problem.discount) * time)


def _outputs(equation: RiccatiEquation, time: float, y: Array) -> list[Array]:
    """P and then K of each mode, a row for each regime."""
    P = y.reshape(equation.shape)
    gains = equation.gains(equation.hamiltonians(time, P, _caution(equation.problem, time)))
    return [table.reshape(len(table), -1) for pair in zip(P, gains, strict=True) for table in pair]


def _equations(equation: RiccatiEquation) -> backward.Equations:
    def rate(time: float, y: Array) -> Array:
        caution = _caution(equation.problem, time)
        return equation.rate(time, y.reshape(equation.shape), caution).ravel()

    return backward.Equations(
        rate,
        lambda y: entry_sizes(y.reshape(equation.shape)).ravel(),
        lambda time, y: _outputs(equation, time, y),
    )


def _cut_off(problem: Problem, reach: float) -> float:
    """So many discount times after the last change in the data, if they ever stop changing."""
    changes = breakpoints(problem)
    last = changes[-1] if 0 < len(changes) <= FEW_CHANGES else problem.start_time
    return float(last + reach / float(problem.discount))


def _integrate(
    problem: Problem, fine: RiccatiEquation, coarse: RiccatiEquation, last: Array
) -> tuple[backward.Curves, Array]:
    def times(reach: float) -> Array:
        end = _cut_off(problem, reach) if problem.is_endless else problem.end
        between = breakpoints(problem)
        return np.array([problem.start_time, *between[between < end], end])

    try:
        if not np.isfinite(last).all():
            raise backward.Escape(problem.end)
        other = backward.solve_back(
            _equations(coarse), last.ravel(), times(COARSE_REACH), backward.COARSE
        )
        curves = backward.trace_back(_equations(fine), last.ravel(), times(FINE_REACH))
        if problem.is_endless and fine.varies:
            early = times(2 * COARSE_REACH - FINE_REACH)
            short = backward.solve_back(_equations(coarse), last.ravel(), early, backward.COARSE)
            noise = 1e-7 * entry_sizes(other.reshape(fine.shape)).ravel()
            if (np.abs(curves.first - other) > np.abs(other - short) + noise).any():
                raise backward.Stuck(times(FINE_REACH)[-1])  # what comes later counts for no less
    except backward.Escape as escape:
        raise _unbounded(problem, escape) from None
    return curves, other.reshape(fine.shape)


def _unbounded(problem: Problem, escape: backward.Escape) -> ModelError:
    lines, time, left = problem.model.lines, escape.time, problem.end - escape.late + escape.ago
    roots = [problem.running, problem.drift, problem.diffusion] + [problem.terminal] * (left == 0)
    for near in (time, time - 1e-6 * abs(time)):
        inputs = point(problem, near, problem.start, np.ones(problem.u.size))
        if fault := undefined(problem, roots, inputs):
            return ModelError(f"at t = {time:.6g}, {fault.message}", fault.span)
    if escape.overflows and not problem.is_endless:
        return ModelError(
            "the value is unbounded or too large to hold: the Riccati equation overflows",
            lines.get("horizon"),
            f"use a horizon under {left:.6g}",
        )
    if left <= 1e-9 * min(problem.end, 1e3) and not problem.is_endless:
        return ModelError(
            "the value is unbounded: the Hamiltonian has no best control",
            lines.get("running", lines.get("control")),
            "every control needs a cost that grows with its square, or bounds; check the signs",
        )
    hints = [] if problem.is_endless else [f"use a horizon under {left:.6g}"]
    hints += ["lower the risk aversion"] * (Feature.RISK in features(problem))
    return ModelError(
        f"the value is unbounded: the Riccati equation escapes to infinity at t = {time:.6g}",
        lines.get("horizon"),
        ", or ".join([*hints, "check the signs of the costs"]),
    )


def _policy(equation: RiccatiEquation, knots: Array | None, tables: list[Array]) -> Policy:
    problem, regimes, d = equation.problem, equation.regimes, equation.d
    z = nodes.stack([continuous_state(problem), 1.0])
    regime = regimes.number(regimes.symbol) if regimes.count > 1 else None
    # Where each state stands in z; an integer state takes the zero that follows it.
    is_integer = np.array(problem.state_kinds) == "integer"
    places = np.where(is_integer, d, np.cumsum(~is_integer) - 1)

    def matrix(name: str, table: Array) -> Node:
        if not table.size:
            return nodes.zeros(0, d)
        return nodes.reshape(piecewise(name, knots, table, regime), table.shape[-1] // d, d)

    feedbacks = {}
    for mode, P, K in zip(equation.modes, tables[::2], tables[1::2], strict=True):
        pulled = matrix("P", P) @ z
        slope = nodes.stack([2 * pulled, 0.0])[places]
        parts = matrix("K", K) @ z, nodes.dot(z, pulled), slope
        control, value, slope = map(regimes.only_kept, parts)
        feedbacks[mode] = Feedback(control, value, slope)
    return Policy(feedbacks, knots)
