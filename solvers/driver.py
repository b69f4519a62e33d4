"""Solves a model: compile, choose a solver, run it, and check what it gives."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from dslc.compiler.problem import Problem
from dslc.compiler.reduction import Reduction
from dslc.compiler.soundness import check_start
from dslc.dsl.arrays import Array
from dslc.dsl.errors import ModelError
from dslc.dsl.model import Model
from dslc.solvers import checks, choice
from dslc.solvers.interface import Progress, Request, Result, Solver, silent
from dslc.solvers.prepared import Tolerance, prepare, reduced_policy
from dslc.solvers.solution import Solution

SECOND_OPINION_SECONDS = 1.0
MOST_RESCUES = 2


@dataclass(frozen=True)
class Job:
    solver: str | None = None  # None takes the model's `solver` line, or else auto
    options: Mapping[str, Any] = field(default_factory=dict)
    tol: float = 1e-3
    atol: float | None = None
    seed: int = 0
    check: bool = True
    start: tuple[float, Array] | None = None
    warm: Solution | None = None
    budget: float | None = None
    progress: Progress = silent
    device: str = "cpu"


def solve(model: Model, job: Job) -> Solution:
    reduction = prepare(model)
    if job.start is not None:
        reduction = reduction.starting(*job.start)
        check_start(reduction.written)
    run = _Run(reduction, job, Tolerance(reduction, job.tol, job.atol))
    name = job.solver or (model.solver.name if model.solver else "auto")
    if name == "auto":
        return run.automatically()
    return run.by(choice.required(name, reduction.problem), "it was asked for")


@dataclass(frozen=True)
class _Run:
    reduction: Reduction
    job: Job
    tolerance: Tolerance

    @property
    def problem(self) -> Problem:
        return self.reduction.problem

    def automatically(self) -> Solution:
        candidates = self._candidates()
        best = latest = self._with_second_opinion(self.by(*next(candidates)))
        for _ in range(MOST_RESCUES):
            if best.status != "failed" or not self._leaves_hope(latest):
                break
            if (other := next(candidates, None)) is None:
                break
            rescue = self.by(other[0], f"{latest.solver} did not succeed")
            latest = self._with_second_opinion(rescue)
            best = latest if self._rescues(latest, best) else best
        return best

    def _leaves_hope(self, solution: Solution) -> bool:
        """Not after a fault of the model, which the next solver might fail to notice."""
        result = solution.result
        if result.details.get("interrupted"):
            return False
        # With nothing to steer, sampling is sound wherever the grid's domain or values overflow.
        is_passive = solution.solver == "grid" and not self.problem.controls
        is_own_fault = result.gave_up or result.error is not None or solution.solver == "oracle"
        return is_own_fault or is_passive

    def _candidates(self) -> Iterator[tuple[Solver, str]]:
        """An option or a device that only some solvers take, such as `steps`, asks for those."""
        options, found = self._options("auto"), False
        errors: list[tuple[bool, int, ModelError]] = []  # first those of solvers with these options
        for solver, reason in choice.preferred(self.problem):
            try:
                choice.checked_options(solver.name, solver.options, options)
                choice.require_device(solver, self.job.device)
            except ModelError as error:
                errors.append((not options.keys() <= solver.options.keys(), len(errors), error))
                continue
            found = True
            yield solver, reason
        if not found:
            raise min(errors)[-1] if errors else choice.unsolvable(self.problem)

    def _rescues(self, solution: Solution, failed: Solution) -> bool:
        """A sound result takes the place of one that missed its tolerance, unless it is worse."""
        new, old = solution.result, failed.result
        if new.details.get("interrupted"):  # the user should see that Ctrl-C was heard
            return old.value is None
        if new.value is None:
            return False
        if solution.status == "failed":  # then the narrower of two honest bars is worth more
            is_honest = checks.fell_short(new)
            return is_honest and (old.error is None or (new.error or 0) < old.error)
        if old.value is None or old.error is None or solution.status != "local":
            return True
        return new.value <= old.value + old.error + self.tolerance.allowed(old.value)

    def by(self, solver: Solver, reason: str) -> Solution:
        options = choice.checked_options(solver.name, solver.options, self._options(solver.name))
        choice.require_device(solver, self.job.device)
        # First, so that an unbounded problem is refused whichever solver was asked for.
        reference = self._oracle() if self.job.check and solver.name != "oracle" else None
        began = time.perf_counter()
        result = self._result(solver, options, self.job.budget)
        seconds = time.perf_counter() - began
        if self.job.check and result.status != "failed" and result.value is not None:
            result = self._checked(result, solver, reference)
        return Solution(
            self.reduction.written, result, solver.name, reason, seconds, self.reduction.dropped
        )

    def _options(self, name: str) -> dict[str, Any]:
        stated = self.problem.model.solver
        return {**(stated.options if stated and stated.name == name else {}), **self.job.options}

    def _result(self, solver: Solver, options: Mapping[str, Any], budget: float | None) -> Result:
        job, tolerance = self.job, self.tolerance
        earlier = job.warm.policy_for(self.reduction.written) if job.warm else None
        warm = reduced_policy(self.reduction, earlier) if earlier else None
        request = Request(
            tolerance.allowed_reduced,
            options,
            job.seed,
            job.check,
            warm,
            budget,
            job.progress,
            job.device,
        )
        with np.errstate(all="ignore"):  # what overflows shows in the result
            result = tolerance.restored_result(solver.run(self.problem, request))
        if not math.isfinite((result.value or 0) + (result.error or 0)):
            reason = "The value overflows; give the model in larger units."
            return Result("failed", None, None, None, None, result.method, notes=(reason,))
        is_judged = result.value is not None and result.error is not None
        return checks.judged(result, tolerance.allowed(result.value or 0) if is_judged else None)

    def _oracle(self) -> tuple[str, Result] | None:
        from dslc.solvers.oracle import SOLVER, find_oracle

        if choice.refusal(SOLVER, self.problem) or not (oracle := find_oracle(self.problem)):
            return None
        return f"{oracle.name} oracle", self._result(SOLVER, {}, None)

    def _checked(
        self, result: Result, solver: Solver, reference: tuple[str, Result] | None
    ) -> Result:
        assert result.value is not None and result.policy is not None
        written, job = self.reduction.written, self.job
        allowed = self.tolerance.allowed(result.value)
        try:
            policy = result.policy()
        except ModelError as error:  # an oracle's policy may have to be tabulated first
            return replace(
                result, status="failed", policy=None, notes=(error.diagnostics[0].message,)
            )
        result = checks.with_simulation(result, written, policy, allowed, job.seed, job.progress)
        if reference:
            result = checks.with_reference(result, *reference, allowed, written.sign)
        elif solver.name == "oracle" and result.status == "converged":
            result = replace(result, status="verified")
        return checks.judged(result, None)

    def _with_second_opinion(self, solution: Solution) -> Solution:
        """With one state a grid takes a moment, and shows whether a local optimum is the best."""
        has_failed = solution.status == "failed" and not solution.result.details.get("infeasible")
        is_open = has_failed or (solution.status == "local" and self.problem.x.size == 1)
        if solution.solver != "ilqg" or not is_open or not self.job.check or self._options("auto"):
            return solution
        job = replace(self.job, budget=None if has_failed else SECOND_OPINION_SECONDS)
        try:
            grid = choice.required("grid", self.problem)
            other = replace(self, job=job).by(grid, "it does better than iLQG here")
        except ModelError:
            return solution
        own, found = solution.result, other.result
        if found.status == "failed" or found.value is None:
            return solution
        if (
            has_failed
            or own.value is None
            or found.value + (found.error or 0) < own.value - (own.error or 0)
        ):
            return other
        allowed = self.tolerance.allowed(found.value)
        compared = checks.with_reference(own, "grid", found, allowed, self.problem.sign)
        return replace(solution, result=compared) if compared.status == "verified" else solution
