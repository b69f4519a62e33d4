"""Bounds a lone stopper's value from the other side, by letting it see each path whole.

    V >= E[min over t of (payments up to t + the payoff at t - M(t))]      (Rogers, 2002)

for any martingale M; here the fit's. The adversary's bound has max. The minimum is taken at the
times of a mesh, so the bound is that of the stepped problem, and does not enter the error bar.
"""

from __future__ import annotations

import numpy as np

from dslc.compiler.features import Feature, features
from dslc.compiler.problem import Problem
from dslc.dsl import nodes
from dslc.dsl.arrays import Array
from dslc.dsl.evaluate import substitute
from dslc.dsl.nodes import TIME, Node, apply, where
from dslc.solvers.interface import CONFIDENCE
from dslc.solvers.path_integral.stage import Stage
from dslc.solvers.path_integral.steps import Dynamics, fading
from dslc.solvers.path_integral.strategy import is_due
from dslc.solvers.simulation.symbols import ARRIVAL, STEP

PATHS = 2**12
_OTHERS = {Feature.NOISE, Feature.STATE_NOISE, Feature.DISCOUNT, Feature.PERIODIC_STATES}
_OTHERS |= {Feature.JUMPS, Feature.STATE_RATES, Feature.JUMP_PAYMENTS, Feature.INTEGER_STATES}
_SENSES = {Feature.OPTIMAL_STOP: 1, Feature.ADVERSARIAL_STOP: -1}


def dual_bound(problem: Problem, value: Node, mesh: Array, seed: int) -> float | None:
    """A cost that the stopper cannot better, at 99%; None unless it alone has a choice."""
    special = features(problem).keys() - _OTHERS
    if problem.u.size or len(special) != 1 or not (sense := _SENSES.get(special.pop())):
        return None
    stage, record = _stage(problem, value, sense), np.zeros((3, PATHS))
    states = np.repeat(problem.start[:, None], PATHS, 1)
    record[1], record[2] = 1, np.inf
    for k, row in enumerate(stage.timetable(mesh)):
        stage(row, [states, record], (), (seed, 0, k), [states, record])
    bound = record[2].mean() - CONFIDENCE * record[2].std() / np.sqrt(PATHS)
    return float(sense * bound) if np.isfinite(bound) else None


def _stage(problem: Problem, value: Node, sense: int) -> Stage:
    """A record is the payments less the martingale, the discount, and the best stop so far."""
    dynamics, record = Dynamics(problem), nodes.symbol("record", 3)
    paid, weight, best = record[0], record[1], record[2]
    endings = [(is_due(stop), stop.cost) for stop in problem.stops]
    for due, payoff in [*endings, (apply("eq", STEP, 0), problem.terminal)]:
        best = where(due, apply("min", best, sense * (paid + weight * payoff)), best)

    def ahead(draws: Node) -> tuple[Node, Node, Node]:
        move = dynamics.sampled(problem.u, apply("sqrt", STEP) * draws[: dynamics.noises])
        (later,) = substitute([value], {problem.x: move.x, TIME: ARRIVAL + STEP * 1e-6})
        return move.x, move.paid, move.paid + fading(problem) * later

    landing, spent, outcome = ahead(dynamics.normals)
    # The same step with other draws has the same mean, so the difference is a martingale's.
    normals, uniforms = (
        nodes.symbol("other", d.size) for d in (dynamics.normals, dynamics.uniforms)
    )
    others = [
        substitute([outcome], {dynamics.normals: side * normals, dynamics.uniforms: uniforms})[0]
        for side in (1, -1)
    ]
    paid += weight * (spent - outcome + nodes.total(others) / 2)
    after = nodes.stack([paid, weight * fading(problem), best])
    draws = nodes.stack([dynamics.normals, normals]), nodes.stack([dynamics.uniforms, uniforms])
    return Stage([landing, after], [problem.x, record], (), *draws)
