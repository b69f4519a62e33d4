"""Faults that show in a problem's text or at its start, before any solver runs."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from dslc.compiler.features import Feature, features, rates
from dslc.compiler.homogeneous import Scaling, wealth_scaling
from dslc.compiler.problem import Problem
from dslc.compiler.undefined import point, undefined
from dslc.dsl.arrays import Array
from dslc.dsl.calculus import jacobian
from dslc.dsl.degree import ZERO, degrees, depends
from dslc.dsl.errors import ModelError, Span
from dslc.dsl.evaluate import evaluate
from dslc.dsl.model import Constraint


def check_structure(problem: Problem) -> None:
    errors = [*_free_linear_controls(problem), *_crossed_limits(problem), *_free_debt(problem)]
    if errors:
        raise ModelError.joining(errors)


def check_start(problem: Problem) -> None:
    controls = _trial_controls(problem)
    inputs = point(problem, problem.start_time, problem.start, controls[0])
    exits = [s.trigger for s in problem.stops if s.kind == "when" and s.trigger is not None]
    if any(evaluate(exits, inputs)):
        return  # it stops at once, so nothing else is ever evaluated
    roots = [problem.drift, problem.diffusion, problem.running, *(r for r, _ in rates(problem))]
    faults = (undefined(problem, roots, inputs | {problem.u: u[:, None]}) for u in controls)
    if (first := next(faults)) and all(faults):
        raise ModelError(f"at the start, {first.message}", first.span)
    for rate, span in rates(problem):
        if not depends(rate, problem.u) and (value := evaluate([rate], inputs)[0].item()) < 0:
            raise ModelError(f"at the start this rate is {value:g}; it cannot be negative", span)
    for limit in problem.constraints:
        if limit.kind != "terminal" and not depends(limit.margin, problem.u):
            (margin,) = evaluate([limit.margin], inputs)
            slack = 1e-12 * np.abs(problem.start).max()
            if (margin < -slack).any() or (limit.equality and (margin > slack).any()):
                raise ModelError("the start is on the wrong side of this limit", limit.span)


def start_bounds(problem: Problem) -> tuple[Array, Array]:
    inputs = point(problem, problem.start_time, problem.start, np.zeros(problem.u.size))
    lower, upper = (end[:, 0] for end in evaluate([problem.lower, problem.upper], inputs))
    if len(empty := np.flatnonzero(~(lower <= upper))):
        i = int(empty[0])
        message = f"at the start, the range of `{problem.control_names[i]}` is empty"
        raise ModelError(f"{message}: [{lower[i]:g}, {upper[i]:g}]", _control_span(problem, i))
    return lower, upper


def _trial_controls(problem: Problem) -> list[Array]:
    """Some controls within the bounds, of which one at least should suit any sound model."""
    lower, upper = start_bounds(problem)
    random = np.random.default_rng(0)
    trials = []
    for size in (0.7, -0.7, 1e-4, -1e-4, 30.0, -30.0, 1e6, -1e6):
        away = size * random.uniform(0.8, 1, len(lower))
        low = np.where(np.isfinite(lower), lower, np.minimum(upper - abs(away), away))
        high = np.where(np.isfinite(upper), upper, np.maximum(lower + abs(away), away))
        trials.append(low + (high - low) * (abs(away) / (1 + abs(away))))
    return trials


def _control_span(problem: Problem, component: int) -> Span:
    return [c.span for c in problem.controls for _ in range(c.symbol.size)][component]


def _free_linear_controls(problem: Problem) -> Iterator[ModelError]:
    """A control that H is linear in, with no bound on either side, has no best value."""
    if problem.lower.value is None or problem.upper.value is None or problem.constraints:
        return
    u = problem.u
    others = [problem.diffusion, *(rate for rate, _ in rates(problem))]
    others += [node for jump in problem.jumps for node in (jump.shift, jump.cost)]
    others += [node for jump in problem.jumps if jump.size for node in jump.size.arguments]
    free = np.isinf(problem.lower.value[:, 0]) & np.isinf(problem.upper.value[:, 0])
    for i in np.flatnonzero(free & ~_has_curved_cost(problem)).tolist():
        found = degrees([problem.drift, problem.running, *others], {u: np.arange(u.size) == i})
        drift, running, *rest = (entries.max(initial=ZERO) for entries in found)
        name = problem.control_names[i]
        if max(drift, running) == 1 and max(rest) <= 0:
            yield ModelError(
                f"the best `{name}` is unbounded: the Hamiltonian is linear in it",
                _control_span(problem, i),
                f"bound it, as in `in [-1, 1]`, or give it a cost, as in `running cost {name}^2`",
            )


def _has_curved_cost(problem: Problem) -> NDArray[np.bool_]:
    """One probe of all the controls, which spares most of them a pass over the whole problem."""
    size = problem.u.size
    inputs = point(problem, problem.start_time, problem.start, np.zeros(size))
    inputs[problem.u] = 0.3 + np.multiply.outer([-1.0, 0.0, 1.0], np.eye(size))[..., None]
    below, middle, above = costs = evaluate([problem.running], inputs)[0][..., 0, 0]
    with np.errstate(invalid="ignore", over="ignore"):
        return np.asarray(np.abs(below + above - 2 * middle) > 1e-9 * np.abs(costs).sum(0))


def _crossed_limits(problem: Problem) -> Iterator[ModelError]:
    if Feature.NOISE not in features(problem):
        return
    for limit in problem.constraints:
        if limit.kind != "reflect" and _is_always_shaken(problem, limit):
            hint = (
                "use a `terminal cost` that grows with the miss"
                if limit.kind == "terminal"
                else "use `reflect`, `stop when ... cost`, or a `running cost` beyond the limit"
            )
            yield ModelError("noise crosses this limit whatever the control does", limit.span, hint)


def _is_always_shaken(problem: Problem, limit: Constraint) -> bool:
    """Whether some noise across the limit depends on neither the state nor the control."""
    if depends(limit.margin, problem.u):
        return False
    across = jacobian(limit.margin, problem.x) @ problem.diffusion
    (found,) = degrees([across], {problem.x: 1.0, problem.u: 1.0})
    return bool((found == 0).any())


def _free_debt(problem: Problem) -> Iterator[ModelError]:
    scaling = wealth_scaling(problem)
    if isinstance(scaling, Scaling) and scaling.lets_debt_be_free:
        wealth = problem.state_names[0]
        yield ModelError(
            f"debt is free in this model: nothing keeps `{wealth}` positive",
            problem.states[0].span,
            f"add `constraint {wealth} >= 0`",
        )
