"""The solution on one mesh, from the first start that works, or the reason why there is none."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dslc.compiler.problem import Problem
from dslc.compiler.undefined import point, undefined
from dslc.dsl.arrays import Array
from dslc.dsl.evaluate import evaluate
from dslc.dsl.nodes import TIME
from dslc.solvers.ilqg.descent import MOST_ITERATIONS, Descent
from dslc.solvers.ilqg.discrete import Discrete, Plan
from dslc.solvers.ilqg.failure import Unsolved
from dslc.solvers.ilqg.starts import Minimiser, escape, first_paths
from dslc.solvers.ilqg.structure import is_linear_quadratic
from dslc.solvers.policy import Policy

_NEGLIGIBLE = 0.2  # of the tolerance: an iteration that stops this near its goal has arrived
_REASONS = {
    "stalled": "no step lowers the cost, although its slope is not zero; the model may not be "
    "smooth along the path, or the best path may lie where the model ceases to have a value",
    "exhausted": f"the iteration has not converged in {MOST_ITERATIONS} steps; the problem may be "
    "unbounded, or may need a better `guess`",
    "unbounded": "the problem is unbounded: the objective improves without limit",
    "undefined": "the value's slope or curvature is infinite along the path; the problem may be "
    "unbounded, or may need a better `guess`",
}


@dataclass(frozen=True, eq=False)
class Expansion:
    """A plan, and its quadratic value model at each time of the mesh in the money of that time."""

    plan: Plan
    values: Array
    slopes: Array
    curvatures: Array


@dataclass(frozen=True, eq=False)
class Level(Expansion):
    descent: Descent
    step_costs: Array  # with the noise's premium, in the money of the start


def level_of(discrete: Discrete, descent: Descent) -> Level:
    costs = discrete.step_costs() + (discrete.premiums() if discrete.plant.is_noisy else 0.0)
    values = np.cumsum(np.r_[discrete.final_cost, costs[::-1]])[::-1]
    worth = (array.T / discrete.factors for array in (values, discrete.slopes, discrete.curvatures))
    values, slopes, curvatures = (array.T for array in worth)
    return Level(discrete.plan(), values, slopes, curvatures, descent, costs)


def has_arrived(descent: Descent, allowed: Callable[[float], float]) -> bool:
    if descent.ending in ("stalled", "exhausted"):
        return descent.gap <= _NEGLIGIBLE * allowed(descent.cost)
    return descent.ending == "settled" and math.isfinite(descent.cost)


def solve_afresh(
    discrete: Discrete,
    problem: Problem,
    guess: Plan,
    warm: Policy | None,
    minimiser: Minimiser,
    allowed: Callable[[float], float],
) -> Descent:
    """Leaves the solution in `discrete`, or raises Unsolved."""
    first = None
    for is_finite in first_paths(discrete, problem, guess, warm):
        if not is_finite:
            continue
        found = minimiser(discrete)
        if found.ending not in ("undefined", "unbounded") and not is_linear_quadratic(problem):
            found = escape(discrete, found, guess, minimiser)
        if has_arrived(found, allowed):
            return found
        if found.ending == "unbounded":
            raise Unsolved(_REASONS[found.ending], found.ending)
        first = first or found
    if first is None:
        raise Unsolved(_why_no_path(discrete, problem, guess))
    raise Unsolved(_REASONS.get(first.ending, _REASONS["undefined"]), first.ending)


def _why_no_path(discrete: Discrete, problem: Problem, guess: Plan) -> str:
    discrete.load(guess)
    discrete.roll(0.0)
    plant, inputs = discrete.plant, discrete.trial_inputs()
    (controls,) = evaluate([plant.origin + plant.unit * plant.v], inputs)
    times, states = inputs[TIME].ravel(), inputs[plant.x]
    roots = [problem.drift, problem.running]
    values = evaluate(roots, {**inputs, problem.u: controls})
    broken = ~np.isfinite(np.concatenate([*values, states], axis=1)).all(axis=(1, 2))
    k = int(broken.argmax()) if broken.any() else -1
    where = point(problem, times[k], states[k], controls[k])
    cause = undefined(problem, roots if k >= 0 else [problem.terminal], where)
    line = f" on line {cause.span.line}" if cause and cause.span else ""
    what = cause.message if cause else "the cost overflows"
    return (
        f"no first path has a finite cost: along the guess, at t = {times[k]:.4g}{line}, {what}; "
        "a better `guess` may help"
    )
