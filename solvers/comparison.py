"""`dslc check`: every solver that applies, against the oracle, each other and the claims."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dslc.compiler.undefined import point
from dslc.dsl.evaluate import evaluate
from dslc.dsl.model import Claim, Model
from dslc.solvers import choice
from dslc.solvers.checks import fell_short
from dslc.solvers.driver import Job, solve
from dslc.solvers.formula import formula_checks
from dslc.solvers.interface import Check
from dslc.solvers.prepared import Tolerance, prepare
from dslc.solvers.solution import Solution

BUDGET_SECONDS = 5.0  # for each solver but the one that `auto` prefers


@dataclass(frozen=True)
class Comparison:
    name: str
    solutions: tuple[Solution, ...]
    skipped: Mapping[str, str]  # the reason, by solver
    checks: tuple[Check, ...]

    @property
    def passed(self) -> bool:
        solved = bool(self.solutions) and all(s.status != "failed" for s in self.solutions)
        return solved and all(check.passed for check in self.checks)

    def to_dict(self) -> dict[str, Any]:
        return {
            "model": self.name,
            "passed": self.passed,
            "solutions": [solution.to_dict() for solution in self.solutions],
            "skipped": dict(self.skipped),
            "checks": [check.to_dict() for check in self.checks],
        }

    def _repr_html_(self) -> str:
        from dslc.dsl.display import rows_html
        from dslc.solvers import summary

        return rows_html([("model", [summary.verdict(self)]), *summary.comparison_rows(self)])


def compare(model: Model, job: Job) -> Comparison:
    reduction = prepare(model)
    tolerance = Tolerance(reduction, job.tol, job.atol)
    solutions, skipped = _solutions(model, job)
    sound = [solution for solution in solutions if solution.status != "failed"]
    if sound:  # then a solver that only ran out of room says nothing against the model
        for solution in [s for s in solutions if _says_nothing(s)]:
            skipped[solution.solver] = solution.notes[0]
            solutions.remove(solution)
    checks = [_agreement(a, b, tolerance) for a, b in itertools.combinations(sound, 2)]
    # A local policy may fall short of a claim about the optimum, unless it is all that there is.
    claimants = [solution for solution in sound if solution.status != "local"] or sound
    for claim in model.claims:
        if claim.kind == "V":
            checks += formula_checks(reduction.written, claim)
        # For a formula, this is its value at the start, which also tests the boundary conditions.
        checks += (_claimed(claim, solution, tolerance) for solution in claimants)
    return Comparison(model.source.name, tuple(solutions), skipped, tuple(checks))


def _solutions(model: Model, job: Job) -> tuple[list[Solution], dict[str, str]]:
    problem = prepare(model).problem
    if job.solver not in (None, "auto"):
        return [solve(model, job)], {}
    refusals = choice.refusals(problem)
    skipped = {name: why.message for name, why in refusals.items() if why}
    solvers = [solver for solver, _ in choice.preferred(problem)]
    if not solvers:
        raise choice.unsolvable(problem)
    known = {name: option for solver in solvers for name, option in solver.options.items()}
    choice.checked_options("check", known, job.options)
    solutions: list[Solution] = []
    for solver in solvers:
        options = {name: value for name, value in job.options.items() if name in solver.options}
        budget = BUDGET_SECONDS if solutions else None
        device = job.device if solver.uses_devices else "cpu"
        own = replace(job, solver=solver.name, options=options, budget=budget, device=device)
        solutions.append(solve(model, own))
        if solutions[-1].result.details.get("interrupted"):
            raise KeyboardInterrupt
    return solutions, skipped


def _says_nothing(solution: Solution) -> bool:
    result = solution.result
    return result.gave_up or fell_short(result) or result.value is None


def _agreement(a: Solution, b: Solution, tolerance: Tolerance) -> Check:
    assert a.result.value is not None and b.result.value is not None
    worse, better = sorted((a, b), key=lambda s: -(s.result.value or 0))
    gap = abs(a.result.value - b.result.value)
    slack = tolerance.allowed(a.result.value) + (a.error or 0) + (b.error or 0)
    if worse.status == "local" and gap > slack:
        detail = f"its local policy is {gap:.3g} worse"
        return Check(f"{worse.solver} does not beat {better.solver}", 0.0, slack, detail)
    return Check(f"{a.solver} against {b.solver}", gap, slack)


def _claimed(claim: Claim, solution: Solution, tolerance: Tolerance) -> Check:
    problem, result = solution.problem, solution.result
    assert result.control is not None and solution.start_value is not None
    inputs = point(problem, problem.start_time, problem.start, result.control)
    expected = evaluate([claim.expected], inputs)[0][:, 0]
    if claim.kind == "control":
        found = result.control[list(claim.components)]
        # A value is flat in the control at its optimum, so the control is known less well.
        default = np.sqrt(tolerance.relative) * max(
            np.abs(expected).max(), np.abs(result.control).max()
        )
    else:
        found = np.array([solution.start_value])
        default = tolerance.allowed(solution.start_value) + (solution.error or 0)
    error = float(np.nan_to_num(np.abs(found - expected), nan=1e300, posinf=1e300).max())
    name = f"{solution.solver} against line {claim.span.line}"
    return Check(
        name, error, default if claim.tolerance is None else claim.tolerance, claim.span.text
    )
