"""A model compiled for solving, and the way back from a solver's terms to the model's own."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dslc.compiler.problem import Problem, normalise
from dslc.compiler.reduction import Reduction, reduce
from dslc.compiler.soundness import check_start, check_structure
from dslc.compiler.undefined import point
from dslc.compiler.utility import final_discount
from dslc.dsl import nodes
from dslc.dsl.calculus import gradient
from dslc.dsl.evaluate import evaluate, substitute
from dslc.dsl.model import Model
from dslc.solvers.cost_scale import cost_scale
from dslc.solvers.interface import Result
from dslc.solvers.policy import Feedback, Policy


def written_problem(model: Model) -> Problem:
    """Kept with the model, so that all that is compiled for it lives exactly as long."""
    if "problem" not in vars(model):
        problem = normalise(model)
        check_start(problem)
        vars(model)["problem"] = problem
    kept: Problem = vars(model)["problem"]
    return kept


def prepare(model: Model) -> Reduction:
    written = written_problem(model)

    def checked() -> Reduction:
        reduction = reduce(written)
        check_structure(reduction.problem)
        return reduction

    return written.remember("reduction", checked)


@dataclass(frozen=True)
class Tolerance:
    """Judges a solver's value by what it means in the model as written."""

    reduction: Reduction
    relative: float
    absolute: float | None

    def allowed(self, written_value: float) -> float:
        written, absolute = self.reduction.written, self.absolute
        if absolute is None:
            absolute = 1e-6 * written.remember("cost scale", lambda: cost_scale(written))
        return max(self.relative * abs(written_value), absolute)

    def allowed_reduced(self, value: float) -> float:
        written, slope = self.restored(value)
        allowed = self.allowed(written) / slope if 0 < slope < math.inf else self.relative
        return math.log1p(allowed) if self.reduction.utility else allowed

    def restored(self, value: float) -> tuple[float, float]:
        """The cost to go as written, and its slope in the solver's value."""
        if (utility := self.reduction.utility) is None:
            return value + self._start_terms[0], 1.0
        shift, discount = self._start_terms
        with np.errstate(over="ignore"):
            expected = discount * float(utility.scale * np.exp(utility.caution * (shift + value)))
        return expected + discount * float(utility.offset), abs(expected)

    def restored_result(self, result: Result) -> Result:
        reduction = self.reduction
        if not reduction.changed:
            return result
        value, error, policy, region = result.value, result.error, result.policy, result.region
        if value is not None:
            value, slope = self.restored(value)
            if error is not None and reduction.utility:
                error = slope * (math.expm1(min(error, 700)) + 1e-14)
            if not math.isfinite(value):
                reason = "The expected utility overflows; use `risk aversion` in place of exp."
                return Result("failed", None, None, None, None, result.method, notes=(reason,))
            error = error and error + 1e-15 * abs(value)
        if region is not None:
            whole = np.tile([-np.inf, np.inf], (reduction.written.x.size, 1))
            whole[reduction.kept] = region
            whole[np.isin(reduction.written.state_names, reduction.dropped)] = -np.inf, np.inf
            region = whole
        restored = policy and (lambda: restored_policy(reduction, policy()))
        return replace(result, value=value, error=error, policy=restored, region=region)

    @cached_property
    def _start_terms(self) -> tuple[float, float]:
        written = self.reduction.written
        if not self.reduction.changed:
            return 0.0, 1.0
        inputs = point(written, written.start_time, written.start, np.zeros(written.u.size))
        shift, discount = evaluate([self.reduction.shift, final_discount(written)], inputs)
        return shift.item(), discount.item()


def restored_policy(reduction: Reduction, policy: Policy) -> Policy:
    x, inner = reduction.written.x, nodes.symbol("w")
    moved = policy.seen_through(reduction.problem.x, x[reduction.kept], x)
    outer = reduction.restored(inner)

    def restored(feedback: Feedback) -> Feedback:
        if feedback.value is None:
            return replace(feedback, gradient=None)
        slope = (
            feedback.gradient and gradient(outer, x) + gradient(outer, inner) * feedback.gradient
        )
        value, *slopes = substitute([outer, *filter(None, [slope])], {inner: feedback.value})
        return replace(feedback, value=value, gradient=next(iter(slopes), None))

    return replace(moved, modes={mode: restored(f) for mode, f in moved.modes.items()})


def reduced_policy(reduction: Reduction, policy: Policy) -> Policy:
    """The controls alone, with the dropped states at their starts, to warm-start a solver."""
    if not reduction.changed:
        return policy
    written, own = reduction.written, reduction.problem.x
    places = own.size + np.arange(written.x.size)
    places[reduction.kept] = np.arange(own.size)
    embedded = {written.x: nodes.stack([own, nodes.param("start", written.start)])[places]}
    controls = {mode: substitute([f.control], embedded)[0] for mode, f in policy.modes.items()}
    return replace(policy, modes={mode: Feedback(control) for mode, control in controls.items()})
