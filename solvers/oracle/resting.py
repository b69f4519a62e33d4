"""States that never leave their start, since nothing moves them while they are there.

Such a state may be unstable, so that the value is infinite everywhere but where it rests.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from dslc.compiler.failures import modes
from dslc.compiler.problem import Problem
from dslc.dsl import nodes
from dslc.dsl.arrays import Array
from dslc.dsl.degree import ZERO, degrees
from dslc.dsl.evaluate import substitute
from dslc.dsl.nodes import Node, apply
from dslc.solvers.policy import Feedback, Policy


@dataclass(frozen=True, eq=False)
class Resting:
    problem: Problem
    mask: np.ndarray

    @property
    def names(self) -> str:
        return ", ".join(np.array(self.problem.state_names)[self.mask])

    def state(self) -> Node:
        """The whole state, with the start in place of the entries that rest."""
        x = self.problem.x
        return nodes.stack([x, self.problem.start])[np.arange(x.size) + x.size * self.mask]

    def held(self) -> Problem:
        problem = self.problem
        held = problem.rewritten({problem.x: self.state()}, states=())
        return replace(held, states=problem.states)

    def region(self) -> Array:
        return np.where(self.mask[:, None], self.problem.start[:, None], [-np.inf, np.inf])

    def only_there(self, policy: Policy) -> Policy:
        """With no value elsewhere, and so no gradient."""
        gaps = self.problem.x - self.state()
        is_away = apply("lt", 0, apply("largest", apply("abs", gaps)))
        feedbacks = {
            mode: Feedback(f.control, f.value and nodes.where(is_away, np.nan, f.value))
            for mode, f in policy.modes.items()
        }
        return replace(policy, modes=feedbacks)


def resting(problem: Problem) -> Resting | None:
    """The most that there are: from all continuous states, those that move are taken away."""
    moves = [
        move
        for mode in modes(problem).values()
        for move in (mode.drift, mode.diffusion, *(jump.shift for jump in mode.jumps))
    ]
    found = Resting(problem, np.array(problem.state_kinds) != "integer")
    while found.mask.any():
        orders = degrees(substitute(moves, {problem.x: found.state()}), {})
        is_still = (np.hstack(orders) == ZERO).all(1)
        if is_still[found.mask].all():
            return found
        found = Resting(problem, found.mask & is_still)
    return None
