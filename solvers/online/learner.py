"""The `dare` agent of a trial: the model's own estimators, and the network that tracks them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from dslc.compiler.beliefs import Beliefs
from dslc.dsl.arrays import Array
from dslc.solvers.online.estimator import Estimator
from dslc.solvers.online.regulator import Regulator
from dslc.solvers.online.trial import Episode
from dslc.solvers.receding import NoPlan


class Learner:
    most_runs = 1

    def __init__(
        self, beliefs: Beliefs, options: Mapping[str, Any], seed: int, device: str
    ) -> None:
        self.estimator, self.seed, self.problem = Estimator(beliefs), seed, beliefs.written
        estimates = self.estimator.estimates(self.estimator.prior())
        self.regulator = Regulator(beliefs, estimates, self.problem.end, options, seed, device)
        self.method = f"DARE's {options.get('recipe', 'fast')} recipe, online"

    def act(self, episode: Episode) -> Array:
        assert episode.known
        if not episode.runs.step:
            self.regulator.tracker.reset([self.seed, episode.first])
        now, estimates = episode.runs.time, self.estimator.estimates(episode.known)
        try:
            return self.regulator.control(now, self.problem.end, episode.state[0], estimates)[None]
        except NoPlan:  # the run then counts as one that met a fault
            return np.full((1, self.problem.u.size), np.nan)
