"""The model's own scale of costs, from which the default absolute tolerance comes."""

from __future__ import annotations

import math

import numpy as np

from dslc.compiler.problem import Problem
from dslc.compiler.soundness import start_bounds
from dslc.compiler.undefined import point
from dslc.dsl.evaluate import evaluate, substitute

POINTS = 32


def cost_scale(problem: Problem) -> float:
    """The smallest typical payment, so that one stiff penalty cannot excuse a large error."""
    discount, random = abs(float(problem.discount)), np.random.default_rng(0)
    length = min(problem.end - problem.start_time, 1 / discount if discount else math.inf)
    length = length if math.isfinite(length) else 1.0
    bounds = start_bounds(problem)
    idle = np.clip(0, *bounds)
    inputs = point(problem, problem.start_time + length / 2, problem.start, idle)
    drift, noise = map(np.nan_to_num, evaluate([problem.drift, problem.diffusion], inputs))
    with np.errstate(all="ignore"):
        reach = np.abs(drift[:, 0]) * length + np.linalg.norm(noise, axis=1) * math.sqrt(length)
        reach = np.where(problem.start != 0, np.abs(problem.start), reach)
        moves = (reach if reach.any() else 1) * random.uniform(-1, 1, (POINTS, len(reach)))
    controls = np.clip(random.uniform(-1, 1, (POINTS, len(idle))), *bounds)
    inputs |= {problem.x: (problem.start + moves)[..., None], problem.u: controls[..., None]}
    (resting,) = substitute([problem.running], {problem.u: idle})
    flows = [problem.running, resting, problem.running - resting]
    payments = [*(flow * length for flow in flows), problem.terminal]
    payments += [stop.cost for stop in problem.stops]
    payments += [jump.cost for jump in problem.jumps if jump.size is None]
    sizes = [np.abs(paid[np.isfinite(paid) & (paid != 0)]) for paid in evaluate(payments, inputs)]
    return min((float(np.median(size)) for size in sizes if size.size), default=1.0)
