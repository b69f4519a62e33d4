"""`--solver oracle`: exact solutions, recognised from a problem's structure."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from dslc.compiler.failures import modes
from dslc.compiler.features import Feature
from dslc.compiler.problem import Problem
from dslc.dsl.arrays import Array
from dslc.dsl.evaluate import evaluate
from dslc.dsl.nodes import Node
from dslc.solvers.interface import Check, Request, Result, Solver
from dslc.solvers.oracle import cole_hopf, merton, perpetual, riccati
from dslc.solvers.oracle.backward import Stuck
from dslc.solvers.policy import Policy
from dslc.solvers.residual import hjb_equation, scattered

RESIDUAL_TOLERANCE = 1e-4  # relative to the equation's terms; V_t is the slope of a fitted curve


@dataclass(frozen=True)
class Oracle:
    name: str
    refusal: Callable[[Problem], str | None]
    solve: Callable[[Problem, Request], Result]
    has_formula: bool = True  # its policy is the exact solution, not a table


ORACLES = (
    Oracle("riccati", riccati.refusal, riccati.solve),
    Oracle("merton", merton.refusal, merton.solve),
    Oracle("perpetual stopping", perpetual.refusal, perpetual.solve),
    Oracle("cole-hopf", cole_hopf.refusal, cole_hopf.solve, has_formula=False),
)


def find_oracle(problem: Problem) -> Oracle | None:
    return next((oracle for oracle in ORACLES if oracle.refusal(problem) is None), None)


def _refusal(problem: Problem) -> str | None:
    if find_oracle(problem):
        return None
    return "; ".join(f"{oracle.name}: {oracle.refusal(problem)}" for oracle in ORACLES)


def _run(problem: Problem, request: Request) -> Result:
    oracle = find_oracle(problem)
    assert oracle is not None
    request.progress(f"{oracle.name} oracle", None)
    try:
        result = oracle.solve(problem, request)
    except Stuck as reason:
        return Result("failed", None, None, None, None, oracle.name, notes=(str(reason),))
    if not (request.check and oracle.has_formula and result.policy):
        return result
    return replace(result, checks=(_residual(problem, result.policy(), result.region),))


def _residual(problem: Problem, policy: Policy, region: Array | None) -> Check:
    """Of the equation and of the first-order condition, in every failure mode."""
    values = {mode: f.value for mode, f in policy.modes.items() if f.value is not None}
    inputs, worst = _covered_points(problem, values[problem.mode], region), 0.0
    for mode, part in modes(problem).items():
        feedback = policy.modes[mode]
        roots = [feedback.control, part.lower, part.upper, *feedback.decisions.values()]
        control, lower, upper, *decisions = evaluate(roots, inputs)
        residual, size, slope = hjb_equation(part, values).at(inputs | {part.u: control})
        is_free = ((control > lower) & (control < upper))[..., 0]
        miss = np.abs(residual) + np.abs(slope * control[..., 0] * is_free).sum(1)
        waits = np.all([np.ones(len(miss), bool), *(d[:, 0, 0] < 0 for d in decisions)], axis=0)
        (value,) = evaluate([values[mode]], inputs)
        floor = 1e-6 * np.abs(value).max() / (part.end - part.start_time) + 1e-3 * size.max()
        shares = miss[waits] / (size[waits] + floor + 1e-300)
        worst = max(worst, float(np.nan_to_num(shares, nan=1.0).max(initial=0)))
    return Check("HJB residual", worst, RESIDUAL_TOLERANCE, "relative to the equation's terms")


def _covered_points(problem: Problem, value: Node, region: Array | None) -> dict[Node, Array]:
    """Points in a regime that was left out, as unreachable, move to the regime of the start."""
    inputs = scattered(problem)
    if region is not None:
        inputs[problem.x] = inputs[problem.x].clip(region[:, :1], region[:, 1:])
    is_integer = np.array(problem.state_kinds)[:, None] == "integer"
    moves = np.isnan(evaluate([value], inputs)[0]) & is_integer
    return inputs | {problem.x: np.where(moves, problem.start[:, None], inputs[problem.x])}


_NEVER = {Feature.FREE_HORIZON, Feature.CONTROL_CONSTRAINT, Feature.TERMINAL_CONSTRAINT}
SOLVER = Solver("oracle", frozenset(Feature) - _NEVER, {}, _refusal, _run)
