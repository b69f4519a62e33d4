"""DARE's tracker in the terms of the model as written: its states, its clock and its windows."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from dslc.compiler.beliefs import Beliefs, Estimates, as_params
from dslc.compiler.features import Feature, features
from dslc.compiler.problem import Problem
from dslc.compiler.reduction import reduce
from dslc.compiler.soundness import check_structure
from dslc.dsl import nodes
from dslc.dsl.arrays import Array
from dslc.dsl.errors import ModelError
from dslc.dsl.nodes import TIME
from dslc.solvers import choice
from dslc.solvers.cost_scale import cost_scale
from dslc.solvers.dare import SOLVER
from dslc.solvers.interface import Option, Request
from dslc.solvers.online.planning import with_window

OPTIONS = {
    **{name: option for name, option in SOLVER.options.items() if name != "callback"},
    "rate": Option(float, "of Adam after the offline training, for the published recipes"),
    "updates": Option(int, "training steps after each observation; by default, as needed", 10_000),
}
ORIGIN = nodes.symbol("origin")  # the real time at which a sliding window starts
TOLERANCE = 3e-3  # on the offline value's bar, which is many times the policy's error
OFFLINE_SECONDS = 20.0
_DECISIONS = (
    *(Feature.OPTIMAL_STOP, Feature.ADVERSARIAL_STOP),
    *(Feature.HAZARD_FAILURE, Feature.ADVERSARIAL_FAILURE),
)


def require_plain_controls(problem: Problem, who: str) -> None:
    if not problem.u.size:
        raise ModelError(f"{who} needs a control, and the model has none")
    for feature, span in features(problem).items():
        if feature in _DECISIONS:
            hint = "`dslc solve` takes it, with the unknowns at their means"
            raise ModelError(f"{who} cannot honour {feature.value}", span, hint)


class Regulator:
    """Each plan covers at most `window`. `estimates` are those to train on offline."""

    def __init__(
        self,
        beliefs: Beliefs,
        estimates: Estimates,
        window: float,
        options: Mapping[str, Any],
        seed: int,
        device: str,
    ) -> None:
        from dslc.solvers.online.tracking import Tracker

        problem = with_window(beliefs.problem, window)
        self.reduction = reduce(problem.rewritten({TIME: TIME + ORIGIN}))
        estimates = {**estimates, ORIGIN: np.zeros((1, 1))}
        offline = self.reduction.problem.rewritten(as_params(estimates))
        check_structure(offline)
        choice.required("dare", offline)
        least = 1e-3 * cost_scale(offline)
        request = Request(
            lambda value: max(TOLERANCE * abs(value), least),
            {"budget": OFFLINE_SECONDS, **options},
            seed,
            device=device,
        )
        self.tracker = Tracker(self.reduction.problem, beliefs.posteriors, estimates, request)

    def control(self, time: float, end: float, state: Array, estimates: Estimates) -> Array:
        """For a plan that runs up to `end`."""
        problem = self.reduction.problem
        origin = 0.0 if problem.is_endless else end - problem.end
        estimates = {**estimates, ORIGIN: np.full((1, 1), origin)}
        return self.tracker.control(max(time - origin, 0), state[self.reduction.kept], estimates)

    def controls(self, times: Array, states: Array) -> Array:
        """Of the policy in force, by rows."""
        local = times - self.tracker.acting.estimates[ORIGIN].item()
        local = np.clip(local, 0, self.reduction.problem.end)
        return self.tracker.controls(local, states[:, self.reduction.kept])

    @property
    def refusals(self) -> int:
        return self.tracker.refusals
