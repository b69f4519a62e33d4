"""The grid solver from start to result: survey, refine, and say what was found."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from dslc.compiler.failures import modes
from dslc.compiler.minimiser import FAR
from dslc.compiler.problem import Problem
from dslc.compiler.undefined import point, undefined
from dslc.dsl.errors import ModelError
from dslc.dsl.nodes import Node
from dslc.solvers.grid.iteration import Diverged
from dslc.solvers.grid.plan import Deadline, OutOfTime, Sheet
from dslc.solvers.grid.refine import Refinement
from dslc.solvers.grid.scheme import schemes
from dslc.solvers.grid.survey import Survey, Trouble, survey
from dslc.solvers.grid.tables import grid_policy
from dslc.solvers.interface import Request, Result

METHOD = "finite differences with policy iteration"
UNBOUNDED = "the optimum is unbounded, or the model is too steep far from the start for a grid"
SURE_TROUBLE = 0.01  # a share of the paths that the coarse grid's own blur cannot explain


def run(problem: Problem, request: Request) -> Result:
    with np.errstate(all="ignore"):
        try:
            return _run(problem, request)
        except OutOfTime:
            reason = "The time allowed ran out before the first grid was solved."
            return replace(_failure(reason), gave_up=True)
        except Diverged:
            return _failure(f"The value overflows on the grid: {UNBOUNDED}.")


def _run(problem: Problem, request: Request) -> Result:
    request.progress("finding where paths go", None)
    # The survey is quick, but it is the first to need each kernel, which may have to be compiled.
    found = survey(problem, Deadline())
    deadline = Deadline(request.budget)
    may_stop = any(scheme.payoffs.obstacles for scheme in schemes(problem).values())
    if found.trouble and found.trouble.share > SURE_TROUBLE and not may_stop:
        return _failure(_undefined(problem, found.trouble))
    refinement = Refinement(problem, request, deadline)
    try:
        refinement.run(found.plan, found.sheet)
    except Diverged:
        refinement = Refinement(problem, request, deadline)
        refinement.run(replace(found.plan, monotone=True), found.sheet)
    return _result(refinement, found)


def _result(refinement: Refinement, found: Survey) -> Result:
    problem, sheets = refinement.problem, refinement.sheets or [found.sheet]
    last = sheets[-1]
    value, error, gain = float(last.value[last.lattice.start]), None, 0.0
    control = last.control[:, last.lattice.start]
    if len(sheets) >= 3:
        estimate = refinement.value()
        value, error, gain = float(estimate.value), float(estimate.error), float(estimate.gain)
        control = _best_control(refinement)
    reason = None if refinement.appraisal else _shortfall(refinement, found, value, error)
    if last.is_unbounded or np.abs(control).max(initial=0) >= FAR / 2:
        name = problem.control_names[np.abs(control).argmax()]
        return _failure(
            f"The Hamiltonian is unbounded below in `{name}`; bound it or charge for it."
        )
    result = Result(
        status="failed" if reason else "converged",
        value=value,
        error=None if refinement.cutoff > refinement.request.allowed(value) else error,
        control=control,
        policy=lambda: grid_policy(problem, sheets, gain),
        method=METHOD,
        notes=(*filter(None, [reason]), *_remarks(refinement, last)),
        details={"nodes": list(last.lattice.shape), "steps": last.steps, "grids": len(sheets)},
        region=refinement.region() if refinement.sheets else None,
        gave_up=bool(reason and refinement.limit and not _runs_away(refinement)),
    )
    return _appraised(result, refinement) if refinement.appraisal else result


def _appraised(result: Result, refinement: Refinement) -> Result:
    """With the policy's own cost in place of the grid's estimate of the optimum."""
    problem, found, optimum = refinement.problem, refinement.appraisal, refinement.value()
    assert found is not None
    gap = found.value - float(optimum.value)
    has_choices = problem.u.size > 0 or any(stop.kind == "optimally" for stop in problem.stops)
    note = (
        f"The grid converges slowly here, so the value is {'that of its policy, ' * has_choices}"
        f"found by simulation. The grid's own estimate is {abs(gap):.2g}"
        f" {'better' if gap > 0 else 'worse'}, give or take {float(optimum.error):.2g}."
    )
    return replace(
        result,
        status="local" if has_choices else "converged",
        value=found.value,
        error=found.error,
        notes=(note, *_remarks(refinement, refinement.sheets[-1])),
        details={**result.details, "paths": found.paths},
    )


def _best_control(refinement: Refinement) -> np.ndarray:
    problem, last = refinement.problem, refinement.sheets[-1]
    scheme, control = schemes(problem)[problem.mode], last.control[:, last.lattice.start].copy()
    smooth = [*scheme.controls.continuous, *scheme.steering]
    control[smooth] = refinement.control().value[smooth]
    ends = [end[j] for end in (problem.lower, problem.upper) for j in range(problem.u.size)]
    bounds = scheme.payoffs.at(ends, problem.start_time, problem.start) if ends else []
    return np.clip(control, *np.reshape(bounds, (2, -1)))


def _shortfall(
    refinement: Refinement, found: Survey, value: float, error: float | None
) -> str | None:
    problem, allowed = refinement.problem, refinement.request.allowed(value)
    if error is not None and error <= allowed:
        return None
    if refinement.limit:
        return f"The tolerance was not reached within {refinement.limit}."
    if found.trouble:
        return _undefined(problem, found.trouble)
    if any(limit.kind == "path" for limit in problem.constraints):
        return "The value does not settle: it is unbounded, or a constraint cannot be kept."
    if problem.is_endless and not float(problem.discount) and _runs_away(refinement):
        message = "the total grows without limit over an infinite horizon"
        raise ModelError(message, problem.model.lines.get("horizon"), "add a `discount`")
    return f"The value does not settle as the domain widens: {UNBOUNDED}."


def _runs_away(refinement: Refinement) -> bool:
    moves = refinement.moves
    return len(moves) > 3 and moves[-1] > 10 * moves[-4]


def _remarks(refinement: Refinement, last: Sheet) -> Iterator[str]:
    problem, start = refinement.problem, last.lattice.start
    payoffs, names = (
        schemes(problem)[problem.mode].payoffs,
        {f.span: f.name for f in problem.failures},
    )
    for obstacle in payoffs.obstacles:
        if obstacle.after is not None and last.modes[problem.mode].held[0, start] <= 0:
            (cost,) = payoffs.at([obstacle.cost], problem.start_time, problem.start)
            gap = last.value[start] - cost - last.modes[obstacle.after].value[0, start]
            if gap <= last.plan.slack:
                yield f"The adversary fails `{names[obstacle.span]}` at once."
    is_asked = len(refinement.sheets) >= 3 and np.isfinite(problem.region).any()
    if is_asked and (worst := refinement.region_errors().max(initial=0)) > 3:
        yield f"In parts of the region the error may be {worst:.0f} times the tolerance."


def _undefined(problem: Problem, trouble: Trouble) -> str:
    mode = modes(problem)[trouble.mode]
    inputs = point(mode, trouble.time, trouble.state, trouble.control)
    roots = [mode.running, mode.drift, mode.diffusion, mode.terminal]
    roots += [n for stop in mode.stops for n in (stop.cost, stop.trigger) if n is not None]
    roots += [n for jump in mode.jumps for n in (jump.rate, jump.cost, jump.shift)]
    known = frozenset[Node]().union(*(variable.symbols for variable in inputs))
    fault = undefined(mode, [root for root in roots if root.symbols <= known], inputs)
    what = fault.message if fault else "the model has no value"
    line = f" (line {fault.span.line})" if fault and fault.span else ""
    names = zip(mode.state_names, trouble.state, strict=True)
    place = ", ".join(f"{name} = {x:.3g}" for name, x in names)
    paths = f"By t = {trouble.time:.3g}, about {100 * trouble.share:.2g}% of paths"
    return f"{paths} reach places such as {place}, where {what}{line}."


def _failure(reason: str) -> Result:
    return Result("failed", None, None, None, None, METHOD, notes=(reason,))
