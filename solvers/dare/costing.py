"""What the policy costs: V(start) + E[integral of its residual], which has far less noise than
the payments themselves. Paths at two step lengths show the bias of the step.
"""

from __future__ import annotations

import math
import time
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from dslc.compiler.features import Feature, features
from dslc.dsl.arrays import Array
from dslc.solvers.dare.domain import Domain
from dslc.solvers.dare.equation import Equations, at_start
from dslc.solvers.dare.evidence import integrals
from dslc.solvers.dare.paths import follow
from dslc.solvers.interface import CONFIDENCE

PATHS, STEPS, VISITS = 1024, 48, 16
LEAST_ROUNDS = 2
ASTRAY_SHARE = 1e-3  # of paths that may have been held back
# With any of these, the mean along rough paths is not the policy's cost, and the simulator is used.
_UNSUITED = (
    *(Feature.RISK, Feature.ENDLESS, Feature.JUMPS, Feature.EXIT, Feature.STATE_CONSTRAINT),
    *(Feature.OPTIMAL_STOP, Feature.ADVERSARIAL_STOP, Feature.ADVERSARIAL_FAILURE),
)


@dataclass(frozen=True)
class Cost:
    value: float
    error: float


def policy_cost(
    equations: Equations, domain: Domain, tolerance: float, seconds: float, random: Generator
) -> Cost | None:
    """None unless it is found to the tolerance in time."""
    equation, end = list(equations.values())[-1], time.perf_counter() + seconds
    used = features(equation.problem)
    if Feature.NOISE not in used or any(feature in used for feature in _UNSUITED):
        return None
    samples: dict[int, list[Array]] = {STEPS: [], 2 * STEPS: []}
    while time.perf_counter() < end:
        steps = STEPS
        for found in samples.values():
            cloud = follow(equations, domain, (PATHS, 0), steps, random)
            if cloud.astray.mean() > ASTRAY_SHARE:
                return None
            found.append(integrals(equations, cloud, VISITS, random))
            steps = 2 * (len(cloud.times) - 1)
        coarse, fine = map(np.concatenate, samples.values())
        error = CONFIDENCE * fine.std() / math.sqrt(len(fine)) + abs(fine.mean() - coarse.mean())
        if len(fine) >= LEAST_ROUNDS * PATHS and error <= tolerance:
            value = equation.answers.at(*at_start(equation.problem))[0].item() + fine.mean()
            return Cost(float(value), float(error))
    return None
