"""What a worker does with some runs of one agent."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dslc.compiler.beliefs import Beliefs
from dslc.dsl.model import Model
from dslc.solvers.online import regulator, yardsticks
from dslc.solvers.online.options import GAME_OPTIONS
from dslc.solvers.online.trial import Arena, Controller, Outcome, play
from dslc.solvers.online.truth import Truth
from dslc.solvers.online.world import World, run_length
from dslc.solvers.prepared import written_problem

REINFORCED = ("a2c", "ppo")
AGENTS = ("dare", "oracle", "misspecified", "filtering", "resolving", *REINFORCED)

_worker = threading.local()  # its agents, which serve one thread, from one task to the next


@dataclass(frozen=True)
class Setup:
    name: str  # tells this trial from any other
    model: Model
    options: Mapping[str, Any]
    seed: int
    device: str


@dataclass(frozen=True)
class Task:
    setup: Setup
    agent: str
    first: int
    count: int


@dataclass(frozen=True)
class _Prepared:
    name: str
    arena: Arena
    controllers: dict[str, Controller] = field(default_factory=dict)


def perform(task: Task) -> Outcome:
    setup, prepared = task.setup, getattr(_worker, "prepared", None)
    with np.errstate(all="ignore"):  # a run that meets a fault goes on as NaN
        if prepared is None or prepared.name != setup.name:
            prepared = _worker.prepared = _Prepared(setup.name, _arena(setup))
        if task.agent not in prepared.controllers:
            prepared.controllers[task.agent] = _controller(task.agent, prepared.arena, setup)
        return play(prepared.arena, prepared.controllers[task.agent], task.first, task.count)


def _arena(setup: Setup) -> Arena:
    written, options = written_problem(setup.model), setup.options
    beliefs = Beliefs(written)
    truth = Truth(beliefs)
    times = np.linspace(
        0, run_length(written, options.get("duration")), options["observations"] + 1
    )
    world = World(truth.problem, [*truth.sources, *truth.regimes], times, options.get("steps"))
    return Arena(beliefs, truth, world, setup.seed)


def _controller(agent: str, arena: Arena, setup: Setup) -> Controller:
    options = setup.options
    if agent == "dare":
        from dslc.solvers.online.learner import Learner

        own = {name: value for name, value in options.items() if name in regulator.OPTIONS}
        return Learner(arena.beliefs, own, setup.seed, setup.device)
    if agent in REINFORCED:
        from dslc.solvers.online import reinforcement
        from dslc.solvers.online.game import Rules

        own = {name: value for name, value in options.items() if name in GAME_OPTIONS}
        rules = Rules(**{"hold": -(-options["observations"] // reinforcement.DECISIONS), **own})
        training = options.get("training", reinforcement.TRAINING)
        return reinforcement.Reinforced(agent, arena, rules, training, setup.device)
    controller: Controller = getattr(yardsticks, agent)(arena)
    return controller
