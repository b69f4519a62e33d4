"""What `adapt` returns: each agent's score in the model's own sign, and its paired regret."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from dslc.compiler.problem import Problem
from dslc.dsl.arrays import Array
from dslc.dsl.display import columns_html
from dslc.dsl.errors import ModelError
from dslc.solvers.online.trial import Outcome, Trace
from dslc.solvers.summary import with_bar


@dataclass(frozen=True, eq=False)
class Score:
    """A figure is None where it is undefined: with one run, or if any run met a fault."""

    totals: Array  # of each run, discounted; NaN where it met a fault
    mean: float | None
    std: float | None
    stderr: float | None
    certainty_equivalent: float | None  # under risk aversion
    regret: float | None  # how much worse than the reference on the same runs
    regret_stderr: float | None
    update_seconds: float  # of learning and deciding, for one observation of one run
    breaches: int  # runs that broke a constraint
    trace: Trace
    method: str

    @property
    def faults(self) -> int:
        return int(np.isnan(self.totals).sum())

    def to_dict(self) -> dict[str, Any]:
        figures = {k: v for k, v in vars(self).items() if k not in ("totals", "trace")}
        if self.certainty_equivalent is None:
            del figures["certainty_equivalent"]
        return {**figures, "faults": self.faults}


@dataclass(frozen=True, eq=False, repr=False)
class Adaptation:
    problem: Problem
    agents: dict[str, Score]
    reference: str  # the agent that regrets are measured from: the oracle, or else the first
    observations: int
    seconds: float

    @property
    def runs(self) -> int:
        return len(self.agents[self.reference].totals)

    @property
    def fault(self) -> str | None:
        counts = [f"{s.faults} of `{name}`" for name, s in self.agents.items() if s.faults]
        return (
            f"runs met an undefined expression or control: {', '.join(counts)}" if counts else None
        )

    def regret(self, agent: str, reference: str) -> tuple[float | None, float | None]:
        """How much worse the agent did than the other on the same runs, and its standard error."""
        for name in (agent, reference):
            if name not in self.agents:
                raise ModelError(
                    f"`{name}` did not run", hint=f"these did: {', '.join(self.agents)}"
                )
        costs = (self.problem.sign * self.agents[name].totals for name in (agent, reference))
        return _paired(self.problem, *costs)

    def to_dict(self) -> dict[str, Any]:
        return {
            "agents": {name: score.to_dict() for name, score in self.agents.items()},
            "reference": self.reference,
            "runs": self.runs,
            "observations": self.observations,
            "seconds": self.seconds,
        }

    def table(self) -> tuple[list[str], list[list[str]]]:
        """The titles and the rows, as text. After each ± stands one standard error."""
        is_cautious = any(s.certainty_equivalent is not None for s in self.agents.values())
        has_limits = any(score.breaches for score in self.agents.values())
        titles = ["agent", "mean", "std", *["certainty equivalent"] * is_cautious]
        titles += [f"regret to {self.reference}", *["broke a limit"] * has_limits, "update"]
        rows = [
            [
                name,
                with_bar(s.mean, s.stderr),
                "" if s.std is None else f"{s.std:.4g}",
                *["" if s.certainty_equivalent is None else f"{s.certainty_equivalent:.6g}"]
                * is_cautious,
                "" if name == self.reference else with_bar(s.regret, s.regret_stderr),
                *[f"{s.breaches:,} runs"] * has_limits,
                _duration(s.update_seconds),
            ]
            for name, s in self.agents.items()
        ]
        return titles, rows

    def __repr__(self) -> str:
        means = ", ".join(f"{n} {with_bar(s.mean, s.stderr)}" for n, s in self.agents.items())
        return f"<Adaptation over {self.runs:,} runs: {means}>"

    def _repr_html_(self) -> str:
        return columns_html(*self.table())


def scored(
    problem: Problem, outcomes: Mapping[str, Outcome], observations: int, seconds: float
) -> Adaptation:
    reference = "oracle" if "oracle" in outcomes else next(iter(outcomes))
    scores = {}
    for name, outcome in outcomes.items():
        costs = np.where(np.isfinite(outcome.costs), outcome.costs, np.nan)
        totals, is_cautious = problem.sign * costs, bool(float(problem.risk))
        std = _figure(totals.std(ddof=1)) if len(totals) > 1 else None
        scores[name] = Score(
            totals,
            _figure(totals.mean()),
            std,
            std and std / math.sqrt(len(totals)),
            _figure(problem.sign * _felt(problem, costs)[0]) if is_cautious else None,
            *_paired(problem, costs, outcomes[reference].costs),
            outcome.seconds / max(outcome.decisions, 1),
            outcome.breaches,
            outcome.trace,
            outcome.method,
        )
    return Adaptation(problem, scores, reference, observations, seconds)


def _felt(problem: Problem, costs: Array) -> tuple[float, Array]:
    """The mean or the certainty equivalent, and each run's influence on it."""
    if not (risk := float(problem.risk)):
        return float(costs.mean()), costs
    worst = float((risk * costs).max())
    weights = np.exp(risk * costs - worst)
    return (worst + float(np.log(weights.mean()))) / risk, weights / weights.mean() / risk


def _paired(problem: Problem, costs: Array, others: Array) -> tuple[float | None, float | None]:
    with np.errstate(all="ignore"):
        (own, influence), (other, rival) = _felt(problem, costs), _felt(problem, others)
        spread = (
            (influence - rival).std(ddof=1) / math.sqrt(len(costs)) if len(costs) > 1 else math.nan
        )
    return _figure(own - other), _figure(spread)


def _duration(seconds: float) -> str:
    unit, scale = ("ms", 1e3) if seconds > 1e-4 else ("µs", 1e6)
    return f"{float(f'{scale * seconds:.2g}'):g} {unit}"


def _figure(number: float) -> float | None:
    return float(number) + 0.0 if math.isfinite(number) else None
