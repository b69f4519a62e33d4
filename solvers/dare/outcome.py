"""Turns trained weights and the evidence about them into a policy, a status and an error bar."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from dslc.compiler.features import Feature, features
from dslc.compiler.problem import Problem
from dslc.dsl import nodes
from dslc.dsl.arrays import Array
from dslc.dsl.calculus import gradient
from dslc.dsl.evaluate import evaluate, substitute
from dslc.dsl.nodes import TIME, Node, apply, where
from dslc.solvers.dare.costing import Cost
from dslc.solvers.dare.equation import Equations, with_exits
from dslc.solvers.dare.evidence import Evidence
from dslc.solvers.dare.paths import Cloud
from dslc.solvers.interface import Request, Result
from dslc.solvers.policy import Feedback, Policy

_GAMES = (Feature.ADVERSARIAL_STOP, Feature.ADVERSARIAL_FAILURE)
ROUNDING = 1e-9
# A policy's loss is of second order in the residual, which may so be far above the tolerance.
TRAINED_SHARE, TRAINED_TOLERANCES = 0.15, 150.0
_WITHIN = 0.005  # the share of the paths beyond each end of the region


@dataclass(frozen=True, eq=False)
class Checkpoint:
    equations: Equations
    weights: Mapping[Node, Array]
    cloud: Cloud
    evidence: Evidence

    def policy(self) -> Policy:
        params = {s: nodes.param(s.data, array) for s, array in self.weights.items()}
        margin = nodes.param("margin", self.evidence.margin)
        feedbacks = {}
        for mode, equation in self.equations.items():
            value = with_exits(equation.problem, equation.value)
            decisions = [o.side * (equation.value - o.payoff) + margin for o in equation.obstacles]
            if _pays_only_to_stop(equation.problem):  # then a worthless stop is the network's noise
                decisions = [where(apply("lt", equation.obstacles[0].payoff, 0), decisions[0], -1)]
            for obstacle in equation.obstacles:
                value = apply("min" if obstacle.side > 0 else "max", value, obstacle.payoff)
            slope = gradient(value, equation.problem.x)
            control, value, slope, *decisions = substitute(
                [equation.choice.control, value, slope, *decisions], params
            )
            spans = [obstacle.span for obstacle in equation.obstacles]
            feedbacks[mode] = Feedback(
                control, value, slope, dict(zip(spans, decisions, strict=True))
            )
        return Policy(feedbacks)


def _pays_only_to_stop(problem: Problem) -> bool:
    """Whether it is an option, which costs nothing if it is never taken."""
    payments = [problem.running, problem.terminal, *(jump.cost for jump in problem.jumps)]
    return (
        [stop.kind for stop in problem.stops] == ["optimally"]
        and not (problem.failures or problem.constraints)
        and all(map(nodes.vanishes, payments))
    )


def unjudged(problem: Problem, best: Checkpoint, method: str) -> Result:
    """A failed result that holds all that is known."""
    policy, evidence = best.policy(), best.evidence
    inputs = {TIME: np.full((1, 1), problem.start_time), problem.x: problem.start[:, None]}
    control = evaluate([policy.modes[problem.mode].control], inputs)[0].ravel()
    visited = np.quantile(best.cloud.visited(slice(best.cloud.own)), [_WITHIN, 1 - _WITHIN], axis=0)
    return Result(
        "failed",
        evidence.value if math.isfinite(evidence.value) else None,
        evidence.bound + ROUNDING * abs(evidence.value) if math.isfinite(evidence.bound) else None,
        control if np.isfinite(control).all() else None,
        lambda: policy,
        method,
        region=np.where(np.isnan(problem.region), visited.T, problem.region),
    )


def judged(
    problem: Problem,
    result: Result,
    request: Request,
    work: float,
    quickly: Callable[[float], Cost | None],
) -> Result:
    """Converged if the residual bounds the error. Otherwise the policy's cost is found:
    `quickly`, to a tolerance, or else by the simulator.
    """
    if result.value is None or result.control is None:
        return replace(
            result,
            notes=("Training found no finite value and control at the start.",),
            gave_up=True,
        )
    allowed = request.allowed(result.value)
    if result.error is not None and result.error <= allowed:
        return replace(result, status="converged")
    if result.error is None:
        doubt = "The policy's paths reach a limit, or leave the domain in which it was trained."
    else:
        doubt = f"The residual along paths bounds the error to {result.error:.2g} only,"
        doubt += f" where the tolerance is {allowed:.2g}."
    # A game's simulated cost bounds nothing.
    if not work or any(game in features(problem) for game in _GAMES):
        return replace(result, notes=(doubt,), gave_up=True)
    result = replace(result, notes=(doubt,))
    if result.error is not None and (cost := quickly(0.95 * allowed)):
        return _as_its_cost(problem, result, cost)
    return _by_simulation(problem, result, request, work)


def judged_throttled(problem: Problem, result: Result, request: Request, work: float) -> Result:
    """The residual is that of a narrower problem, so only the simulated cost can be claimed."""
    if result.value is None or result.control is None or result.error is None:
        note = "The policy's paths reach a limit, and no policy was found that keeps within it."
        return replace(result, error=None, notes=(note,), gave_up=True)
    note = "Paths reach a limit, so the policy is made to slow down just before it."
    return _by_simulation(problem, replace(result, error=None, notes=(note,)), request, work)


def is_trained(evidence: Evidence, request: Request) -> bool:
    """Whether the residual along paths is small enough to call the policy nearly optimal."""
    share = TRAINED_SHARE * abs(evidence.value)
    most = max(share, TRAINED_TOLERANCES * request.allowed(evidence.value))
    return max(evidence.own, evidence.scouted) <= most


def unless_untrained(result: Result, evidence: Evidence, request: Request) -> Result:
    """To know what a poor policy costs is not to have solved the problem."""
    if result.status != "local" or is_trained(evidence, request):
        return result
    note = "Training ended with a large residual, so the policy may be far from the best."
    return replace(result, status="failed", notes=(note, *result.notes), gave_up=True)


def _by_simulation(problem: Problem, result: Result, request: Request, work: float) -> Result:
    from dslc.solvers.simulation import estimate

    assert result.value is not None and result.policy is not None
    tolerance = 0.9 * request.allowed(result.value)
    found = estimate(
        problem,
        result.policy(),
        tolerance=tolerance,
        seed=request.seed,
        work=work,
        progress=request.progress,
    )
    if found.value is None or found.error is None:
        notes = (found.fault or "The policy cannot be simulated.", *result.notes)
        return replace(result, notes=notes, gave_up=found.inconclusive or bool(problem.constraints))
    if found.error > request.allowed(found.value):
        cost = f"The policy's simulated cost is known only to {found.error:.2g}."
        if result.error is not None and result.error <= found.error:
            return replace(result, notes=(*result.notes, cost))
        return replace(result, value=found.value, error=found.error, notes=(*result.notes, cost))
    return _as_its_cost(problem, result, Cost(found.value, found.error))


def _as_its_cost(problem: Problem, result: Result, found: Cost) -> Result:
    has_choices = problem.u.size or Feature.OPTIMAL_STOP in features(problem)
    notes = (*result.notes, "The value and its error bar are those of the policy, by simulation.")
    status = "local" if has_choices else "converged"
    return replace(result, status=status, value=found.value, error=found.error, notes=notes)  # type: ignore[arg-type]
