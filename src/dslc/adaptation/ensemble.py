"""Shares the runs of each agent out over the workers, and gathers what they give."""

from __future__ import annotations

import secrets
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from dslc.adaptation.scores import Adaptation, scored
from dslc.adaptation.tasks import AGENTS, REINFORCED, Setup, Task, perform
from dslc.arguments import FilePath, given_accuracy, given_model
from dslc.compiler.beliefs import Beliefs
from dslc.dsl.errors import ModelError, closest, require_extra
from dslc.dsl.model import Model
from dslc.solvers import choice, pool
from dslc.solvers.interface import Option, Progress, silent
from dslc.solvers.online import regulator, yardsticks
from dslc.solvers.online.options import GAME_OPTIONS, TRAINING_OPTIONS
from dslc.solvers.online.trial import Outcome, joined
from dslc.solvers.online.world import run_length
from dslc.solvers.prepared import written_problem

OPTIONS = {**GAME_OPTIONS, **TRAINING_OPTIONS, **regulator.OPTIONS}
RUNS, OBSERVATIONS = 100, 1000
BLOCK = 8192  # runs in a task of an agent that steers many side by side
_RUNS = Option(int, "", 10**7)


def adapt(
    model: Model | FilePath,
    agents: str | Iterable[str] | None = None,
    *,
    runs: int = RUNS,
    seed: int = 0,
    jobs: int | None = None,
    cluster: str | None = None,
    device: str = "cpu",
    progress: Progress = silent,
    **options: Any,
) -> Adaptation:
    """Runs each agent in the system that the model's `truth` lines describe.

    The agents are dare, oracle, misspecified, filtering, resolving, a2c and ppo; by default the
    first four, without filtering if a function is unknown. Other keywords are options, such as
    `observations` and `updates`. Results do not depend on `jobs` or `cluster`.
    """
    began, model = time.perf_counter(), given_model(model)
    names, runs = _agents(model, agents), choice.checked("runs", _RUNS, runs)
    options = {"observations": OBSERVATIONS, **checked_options(options)}
    accuracy, written = given_accuracy(1e-3, None, seed, device), written_problem(model)
    regulator.require_plain_controls(written, "`adapt`")
    if written.horizon_range:
        hint = 'fix the horizon; or steer your own simulation with `dslc.Agent(model, "ilqg")`'
        raise ModelError("`adapt` cannot honour `horizon free`", model.lines["horizon"], hint)
    run_length(written, options.get("duration"))
    setup = Setup(secrets.token_hex(), model, options, accuracy["seed"], accuracy["device"])
    tasks = [task for name in names for task in _tasks(setup, name, runs)]
    if jobs is None and cluster is None and len(tasks) == len(names) and "dare" not in names:
        jobs = 1  # starting workers would take longer
    outcomes: dict[int, Outcome] = {}
    for index, outcome in pool.finished(perform, tasks, jobs=jobs, cluster=cluster):
        if isinstance(outcome, pool.WorkerLost):
            raise ModelError(f"the runs of `{tasks[index].agent}` were lost: {outcome}")
        if isinstance(outcome, Exception):
            raise outcome
        outcomes[index] = outcome
        progress(f"running {tasks[index].agent}", len(outcomes) / len(tasks))
    gathered = {
        name: joined([outcomes[i] for i, task in enumerate(tasks) if task.agent == name])
        for name in names
    }
    return scored(written, gathered, options["observations"], time.perf_counter() - began)


def checked_options(options: Mapping[str, Any]) -> dict[str, Any]:
    return choice.checked_options("adapt", OPTIONS, options)


def _agents(model: Model, given: str | Iterable[str] | None) -> list[str]:
    if model.uncertainty is None:
        hint = "declare one, as in `unknown b ~ normal(0, 1)`; or use `dslc simulate`"
        raise ModelError(f"{model.source.name} has no unknown to learn", hint=hint)
    functions = model.uncertainty.functions
    if given is None:
        return [name for name in AGENTS[:4] if not (functions and name == "filtering")]
    is_list = isinstance(given, Iterable) and not isinstance(given, str)
    names = given if is_list else str(given).split(",")
    names = list(dict.fromkeys(filter(None, (str(name).strip().lower() for name in names))))
    for name in names or [""]:
        if name not in AGENTS:
            hint = closest(name, AGENTS) or f"the agents are {', '.join(AGENTS)}"
            raise ModelError(f"there is no agent `{name}`", hint=hint)
        if name == "filtering" and functions:
            hint = "`resolving` solves exactly for the Gaussian process's mean"
            raise ModelError("`filtering` takes unknown parameters only", functions[0].span, hint)
        if name in REINFORCED:
            require_extra("stable_baselines3", "rl", f"`{name}`")
    return names


def _tasks(setup: Setup, agent: str, runs: int) -> Iterator[Task]:
    """Each worker would train a network of its own, so those agents have one task."""
    block = runs
    if agent not in REINFORCED:
        is_quick = yardsticks.goes_side_by_side(agent, Beliefs(written_problem(setup.model)))
        block = BLOCK if is_quick else max(1, runs // 512)
    for first in range(0, runs, block):
        yield Task(setup, agent, first, min(block, runs - first))
