"""What the form of a problem proves about iLQG's answer."""

from __future__ import annotations

import numpy as np

from dslc.compiler.features import is_random
from dslc.compiler.margins import sides, smooth_margins
from dslc.compiler.problem import Problem
from dslc.compiler.quadratic import quadratic_parts, why_not_riccati
from dslc.compiler.soundness import start_bounds
from dslc.compiler.timing import breakpoints
from dslc.compiler.undefined import point
from dslc.dsl import nodes
from dslc.dsl.arrays import Array
from dslc.dsl.calculus import jacobian
from dslc.dsl.degree import degree, depends
from dslc.dsl.evaluate import evaluate
from dslc.dsl.model import Jump
from dslc.dsl.nodes import TIME, Node

_TIMES = 129  # at which a curvature that varies is read
_ROUGH = ("abs", "sign", "min", "max", "where", "norm", "sqrt", "log", "smallest", "largest")


def is_linear_quadratic(problem: Problem) -> bool:
    """Whether the quadratic value model is exact."""
    return problem.remember(
        "ilqg exact",
        lambda: why_not_riccati(problem) is None and all(map(_has_exact_moments, problem.jumps)),
    )


def _has_exact_moments(jump: Jump) -> bool:
    """Whether quadrature gives the moments of a jump; it does not across a kink in the size."""
    law, amounts = jump.size, [jump.shift, jump.cost]
    if law is None or law.kind == "choice" or max(degree(a, law.symbol) for a in amounts) <= 1:
        return True
    rough = (node.op in _ROUGH and law.symbol in node.symbols for node in nodes.walk(amounts))
    return law.symbol.size == 1 and not any(rough)


def fastest_rates(problem: Problem) -> tuple[float, float]:
    """Of the modes of the drift at the start, under an idle control; and of those that grow."""
    slope = problem.remember("drift slope", lambda: jacobian(problem.drift, problem.x))

    def found() -> tuple[float, float]:
        control = np.clip(0.0, *start_bounds(problem))
        (slopes,) = evaluate([slope], point(problem, problem.start_time, problem.start, control))
        modes = np.linalg.eigvals(np.where(np.isfinite(slopes), slopes, 0))
        return float(np.abs(modes).max()), float(modes.real.max(initial=0.0))

    remember = problem.remember_from_start if slope.value is None else problem.remember
    return remember("fastest rates", found)


def is_convex(problem: Problem) -> bool:
    """Linear without noise, with convex quadratic costs and limits, and a fixed horizon."""
    return problem.remember("ilqg convex", lambda: _is_convex_problem(problem))


def _is_convex_problem(problem: Problem) -> bool:
    x = problem.x
    if is_random(problem) or depends(problem.lower, x) or depends(problem.upper, x):
        return False
    linear, convex = [problem.drift], [problem.running]
    for limit in problem.constraints:
        if limit.equality:
            linear.append(limit.margin)
        else:
            convex += [-margin for pair in sides(limit) for margin in smooth_margins(*pair)]
    if problem.horizon_range is not None or any(degree(n, x, problem.u) > 1 for n in linear):
        return False
    times = np.union1d(
        np.linspace(0, problem.end, _TIMES), breakpoints(problem.starting(0, problem.start))
    )
    times = np.union1d(times, (times[1:] + times[:-1]) / 2)
    return _is_convex(problem, problem.terminal, times[-1:]) and all(
        _is_convex(problem, cost, times) for cost in convex
    )


def _is_convex(problem: Problem, cost: Node, times: Array) -> bool:
    if (highest := degree(cost, problem.x, problem.u)) != 2:
        return highest < 2
    parts = quadratic_parts(cost, problem)
    form = nodes.stack([nodes.beside([parts.Q, parts.N]), nodes.beside([parts.N.T, parts.R])])
    (forms,) = evaluate([form], {TIME: (times if form.value is None else times[:1])[:, None, None]})
    sizes = np.sqrt(np.abs(np.diagonal(forms, axis1=1, axis2=2)))
    units = sizes[:, None] * sizes[..., None]
    if not np.isfinite(forms).all() or forms[units == 0].any():
        return False
    return bool(np.linalg.eigvalsh(forms / np.where(units > 0, units, 1.0)).min() > -1e-12)
