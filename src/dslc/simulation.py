"""What `simulate` does and returns, in the user's own names and sign."""

from __future__ import annotations

import math
import time
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from dslc.compiler.problem import Problem
from dslc.dsl import nodes
from dslc.dsl.build import build_model, read_policy
from dslc.dsl.errors import ModelError
from dslc.dsl.evaluate import parts
from dslc.dsl.model import Failure, Model
from dslc.dsl.tables import read_table
from dslc.solvers import choice, driver, simulation
from dslc.solvers.interface import Option
from dslc.solvers.policy import Feedback, Policy
from dslc.solvers.prepared import written_problem
from dslc.solvers.solution import Solution, failures_named

OPTIONS = {
    "paths": Option(int, "how many paths", most=2e9),
    "steps": Option(int, "just so many Euler steps, with no control of their bias", most=1e6),
}


@dataclass(frozen=True, eq=False)
class Statistics:
    """Of the discounted total that the model minimises or maximises. None after a `fault`."""

    problem: Problem
    policy: Policy
    source: str  # of the policy
    forced: Sequence[tuple[Failure, float]]
    costs: simulation.Simulation
    seconds: float

    @property
    def fault(self) -> str | None:
        return self.costs.fault

    @property
    def mean(self) -> float | None:
        return self._signed(self.costs.mean)

    @property
    def stderr(self) -> float | None:
        return self.costs.stderr

    @property
    def error(self) -> float | None:
        """A 99% bar on the mean, with the time step's bias; None where `steps` was fixed."""
        return self.costs.error

    @property
    def std(self) -> float | None:
        return self.costs.std

    @property
    def quantiles(self) -> dict[float, float]:
        levels, sign = self.costs.quantiles, self.problem.sign
        return dict(zip(levels, sorted(sign * cost + 0.0 for cost in levels.values()), strict=True))

    @property
    def certainty_equivalent(self) -> float | None:
        return self._signed(self.costs.certainty_equivalent)

    @property
    def paths(self) -> int:
        return self.costs.paths

    @property
    def steps(self) -> int:
        return self.costs.steps

    def _signed(self, cost: float | None) -> float | None:
        return None if cost is None else self.problem.sign * float(cost) + 0.0

    def to_dict(self) -> dict[str, Any]:
        facts = {name: getattr(self, name) for name in ("mean", "stderr", "error", "std")}
        if not nodes.vanishes(self.problem.risk):
            facts["certainty_equivalent"] = self.certainty_equivalent
            facts["certainty_equivalent_error"] = self.costs.certainty_error
        shares = {**self.costs.stopped, **self.costs.failed}
        return {
            "status": "failed" if self.fault else "ok",
            **{
                name: x if x is not None and math.isfinite(x) else None for name, x in facts.items()
            },
            "quantiles": {f"{level:g}": value for level, value in self.quantiles.items()},
            "paths": int(self.paths),
            "steps": int(self.steps),
            "seconds": self.seconds,
            "events": [{"rule": s.text, "line": s.line, "share": p} for s, p in shares.items()],
            "policy": self.source,
            "fault": self.fault,
        }

    def __repr__(self) -> str:
        return f"<Statistics: {self.fault or f'mean {self.mean}, stderr {self.stderr}'}>"


def statistics(
    subject: Model | Solution,
    rule: str | Solution | None,
    failures: Sequence[str],
    job: driver.Job,
    tolerance: tuple[float | None, float | None],
    **counts: int,
) -> Statistics:
    """`tolerance` is the relative and the absolute one, where the user gave them."""
    problem = subject.problem if isinstance(subject, Solution) else written_problem(subject)
    choice.require_features("simulate", simulation.FEATURES, problem)
    forced = [forced for text in failures for forced in _forced(problem, text)]
    policy, source = _policy(problem, subject if rule is None else rule, job)
    if problem.horizon_range and policy.end is None:
        hint = "fix the horizon, or simulate a solution"
        message = "a rule for the controls does not say which horizon to choose"
        raise ModelError(message, problem.model.lines["horizon"], hint)
    began = time.perf_counter()
    relative, absolute = tolerance
    if relative is not None and "steps" not in counts:
        pilot = simulation.simulate(problem, policy, paths=4096, seed=job.seed, forced=forced)
        absolute = max(absolute or 0, relative * (abs(pilot.mean or 0) or pilot.std or 1))
    costs = simulation.simulate(
        problem,
        policy,
        paths=counts.get("paths"),
        steps=counts.get("steps"),
        seed=job.seed,
        forced=forced,
        tolerance=absolute,
        progress=job.progress,
        device=job.device,
    )
    return Statistics(problem, policy, source, forced, costs, time.perf_counter() - began)


def changed_world(model: Model, settings: Mapping[str, Any]) -> Model:
    """The model with other params or starts, from its own text and tables."""

    def table(name: str) -> Any:
        return model.tables[name] if name in model.tables else read_table(Path(name))

    return build_model(model.source, table, {**model.settings, **settings})


def _policy(
    problem: Problem, source: Model | Solution | str, job: driver.Job
) -> tuple[Policy, str]:
    choices = [s.span for s in problem.stops if s.kind in ("optimally", "adversarially")]
    choices += [failure.span for failure in problem.failures if failure.rate is None]
    if isinstance(source, Model) and (
        problem.controls or choices or job.solver or problem.horizon_range
    ):
        source = driver.solve(source, replace(job, device="cpu"))
        if source.status == "failed":
            warnings.warn(f"the solve failed: {source.notes[0]}", stacklevel=4)
    else:
        choice.checked_options("simulate", OPTIONS, job.options)
    if isinstance(source, Solution):
        return source.policy_for(problem), f"from {source.solver}"
    if isinstance(source, Model):
        return problem.remember(
            "no policy", lambda: Policy({problem.mode: Feedback(problem.u)})
        ), "none"
    if not isinstance(source, str):
        raise ModelError('a policy is a rule such as "u = -x", or a Solution')
    if choices:
        hint = "write it as `stop when ...`, or simulate a solution"
        raise ModelError("a rule for the controls does not say when this happens", choices[0], hint)
    return problem.remember(("policy", source), lambda: _written(problem, source)), source


def _written(problem: Problem, rule: str) -> Policy:
    """A rule is held to the controls' bounds, and to the nearest of a finite set."""
    wanted, allowed = read_policy(problem.model, rule), []
    for own, (_, rows) in zip(problem.controls, parts(problem.u), strict=True):
        if own.choices is None:
            allowed.append(nodes.clip(wanted[rows], own.lower, own.upper))
        else:
            middles = (own.choices[1:] + own.choices[:-1]) / 2
            rises = zip(middles, np.diff(own.choices), strict=True)
            above = (rise * nodes.apply("lt", middle, wanted[rows]) for middle, rise in rises)
            allowed.append(own.lower + nodes.total(above))
    control = nodes.stack(allowed)
    return Policy({problem.mode: Feedback(control)})


def _forced(problem: Problem, text: str) -> list[tuple[Failure, float]]:
    name, at, when = text.partition("@")
    try:
        moment = float(when) if at else problem.start_time
    except ValueError:
        moment = math.nan
    if not problem.start_time <= moment <= problem.end or math.isinf(moment):
        hint = f'write it as "{name}@0.5", with a time from 0 to {problem.end:g}'
        raise ModelError(f"cannot fail `{text}`", hint=hint)
    return [(failure, moment) for failure in failures_named(problem, name)]
