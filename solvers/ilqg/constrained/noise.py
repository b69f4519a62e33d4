"""What noise adds to the cost of a plan under constraints on its controls.

    premium = tr(C'S C)/2 + caution |C's|^2/2,    s and S the value's slope and curvature

With the value of the last plan frozen, this is one more running cost, and a few rounds settle it.
Additive noise without risk aversion adds the same to every plan, and needs none.
"""

from __future__ import annotations

from dataclasses import replace

from dslc.compiler.features import Feature, features, is_random
from dslc.compiler.problem import Problem
from dslc.dsl import nodes
from dslc.dsl.calculus import jacobian
from dslc.dsl.degree import depends
from dslc.dsl.evaluate import substitute
from dslc.dsl.nodes import apply
from dslc.solvers.ilqg.plant import noise_columns
from dslc.solvers.policy import Policy


def is_additive(problem: Problem) -> bool:
    if not is_random(problem):
        return True
    is_varying = depends(noise_columns(problem), problem.x, problem.u)
    return not is_varying and Feature.RISK not in features(problem)


def with_premium(problem: Problem, policy: Policy) -> Problem:
    noise, slope = noise_columns(problem), policy.modes[problem.mode].gradient
    assert slope is not None
    (curvature,) = substitute([jacobian(slope, problem.x)], {problem.x: nodes.zeros()})
    premium = apply("sum", noise * (curvature @ noise))
    if Feature.RISK in features(problem):
        premium += problem.caution * apply("sum", (noise.T @ slope) ** 2)
    return replace(problem, running=problem.running + premium / 2)
