"""The policy that a simulation runs: a solution's, a written rule, or none."""

from __future__ import annotations

from dataclasses import dataclass

from dslc.compiler.problem import Problem
from dslc.compiler.timing import breakpoints
from dslc.dsl.build import read_policy
from dslc.dsl.degree import depends
from dslc.dsl.errors import ModelError, Span
from dslc.dsl.evaluate import substitute
from dslc.dsl.nodes import TIME
from dslc.solvers.policy import Feedback, Policy
from dslc.solvers.simulation import Terms, Trial
from dslc.solvers.solution import Solution


@dataclass(frozen=True, eq=False)
class Candidate:
    policy: Policy
    source: str
    may_exceed: bool  # the world's bounds
    switches: tuple[float, ...] = ()

    def trial(self, hold: float | None) -> Trial:
        terms = Terms(hold, self.may_exceed or bool(hold), lenient=True, switches=self.switches)
        return Trial(**vars(self.policy), terms=terms)


def choices(problem: Problem) -> list[Span]:
    """The rules under which somebody picks a time."""
    spans = [s.span for s in problem.stops if s.kind in ("optimally", "adversarially")]
    return spans + [failure.span for failure in problem.failures if failure.rate is None]


def passive(world: Problem) -> Candidate:
    return Candidate(Policy({world.mode: Feedback(world.u)}), "none", may_exceed=False)


def solved(world: Problem, solution: Solution) -> Candidate:
    is_foreign = solution.model is not world.model
    return Candidate(solution.policy_for(world), f"from {solution.solver}", is_foreign)


def written(world: Problem, believed: Problem, rule: str) -> Candidate:
    """The rule reads its params in the model as believed."""
    if spans := choices(world):
        hint = "write it as `stop when ...`, or simulate a solution"
        raise ModelError("a rule for the controls does not say when this happens", spans[0], hint)
    if (believed.state_names, believed.control_names) != (world.state_names, world.control_names):
        raise ModelError("the rule is for a model with other states or controls than the world's")

    def read() -> Candidate:
        (control,) = substitute([read_policy(believed.model, rule)], {believed.x: world.x})
        closed = world.rewritten({world.u: control}) if depends(control, TIME) else None
        switches = tuple(breakpoints(closed).tolist()) if closed else ()
        return Candidate(Policy({world.mode: Feedback(control)}), rule, True, switches)

    return world.remember(("policy", rule, believed.model), read)
