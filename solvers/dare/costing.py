"""What the policy costs: V(start) + E[integral of its residual], which has far less noise than
the payments themselves. Twin paths at twice the step, under the same noise, show the step's bias.
"""

from __future__ import annotations

import math
import time
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator, default_rng

from dslc.compiler.features import Feature, features
from dslc.dsl.arrays import Array
from dslc.solvers.dare.domain import Domain
from dslc.solvers.dare.equation import Equations, at_start
from dslc.solvers.dare.evidence import integrals
from dslc.solvers.dare.paths import follow, twins
from dslc.solvers.interface import CONFIDENCE

PATHS, STEPS, VISITS = 1024, 48, 12
LEAST_ROUNDS = 2
HOPELESS = 2.0  # times the tolerance, for the sampling error that all the time would leave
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
    equation, began = list(equations.values())[-1], time.perf_counter()
    used = features(equation.problem)
    if Feature.NOISE not in used or any(feature in used for feature in _UNSUITED):
        return None
    steps, costs, changes = STEPS, np.empty(0), np.empty(0)
    while (spent := time.perf_counter() - began) < seconds:
        # A twin costs about twice as much, so it is taken only where it narrows the bar more.
        if len(costs) and _sampling(changes) / len(changes) < 2 * _sampling(costs) / len(costs):
            clouds = [follow(equations, domain, (PATHS, 0), steps, random)]
        else:
            clouds = list(twins(equations, domain, PATHS, steps, random))
        if clouds[0].astray.mean() > ASTRAY_SHARE:
            return None
        seed = random.integers(2**63)  # twins are visited at the same times
        fine, *coarse = (integrals(equations, c, VISITS, default_rng(seed)) for c in clouds)
        costs, changes = np.append(costs, fine), np.append(changes, [fine - c for c in coarse])
        bias, sampling = abs(changes.mean()), math.hypot(_sampling(costs), _sampling(changes))
        if len(costs) < LEAST_ROUNDS * PATHS:
            continue
        if bias + sampling <= tolerance:
            value = equation.answers.at(*at_start(equation.problem))[0].item() + costs.mean()
            return Cost(float(value), float(bias + sampling))
        if not sampling * math.sqrt(spent / seconds) < HOPELESS * tolerance:
            return None
        if bias - _sampling(changes) / 2 > tolerance / 2:
            steps, costs, changes = 2 * (len(clouds[0].times) - 1), np.empty(0), np.empty(0)
    return None


def _sampling(samples: Array) -> float:
    return float(CONFIDENCE * samples.std() / math.sqrt(len(samples)))
