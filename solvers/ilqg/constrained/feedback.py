"""A constrained optimum as a policy: the plan, feedback about it, and then the constraints.

At the optimum the gains are useless: zero on a bound, and without limit on a constraint. So they
come from the central path, where the barrier is still high, with the rows softened.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from dslc.compiler.problem import Problem
from dslc.compiler.soundness import start_bounds
from dslc.compiler.undefined import point
from dslc.dsl.arrays import Array
from dslc.dsl.evaluate import evaluate
from dslc.solvers.ilqg.constrained.optimum import WARM, Optimum
from dslc.solvers.ilqg.constrained.projection import control_rows, projected
from dslc.solvers.ilqg.constrained.records import Setting
from dslc.solvers.ilqg.constrained.transcription import Transcription, Window
from dslc.solvers.ilqg.constrained.workspace import Path, Workspace
from dslc.solvers.ilqg.discrete import Plan
from dslc.solvers.ilqg.feedback import policy_of, start_control
from dslc.solvers.ilqg.level import Expansion
from dslc.solvers.ilqg.plant import plant_of
from dslc.solvers.ilqg.scheme import discount_factors
from dslc.solvers.policy import Policy, piecewise

_COMPLIANCE = 1e-5


def times_of(path: Path, form: Transcription, window: Window) -> Array:
    length = path.z[0, form.x.size - 1] if form.is_free else window.longest
    times: Array = window.origin + length * path.shares
    return times


def control_at(problem: Problem, place: Array) -> Array:
    """At the problem's start, within every bound and constraint."""
    if not problem.u.size:
        return np.zeros(0)
    control = start_control(problem, place[: problem.u.size])
    if not (control_rows(problem) or plant_of(problem).has_moving_bounds):
        return control.clip(*problem.remember("start bounds", lambda: start_bounds(problem)))
    inputs = point(problem, problem.start_time, problem.start, control)
    root = problem.remember("projection", lambda: projected(problem, problem.u))
    return evaluate([root], inputs)[0][:, 0].copy()


def constrained_policy(
    problem: Problem, work: Workspace, optimum: Optimum, value: float, place: Array | None
) -> Policy:
    """With no `place`, the control is held over each step."""
    n, m, form, path = problem.x.size, problem.u.size, work.form, optimum.path
    times = times_of(path, form, work.window)
    work.widths[:] = 0.0
    values = np.cumsum(work.survey(path.z).costs[::-1])[::-1]
    gains, curvatures = _softened(work, optimum)
    plan = Plan(times, path.z[:, :n], path.z[:-1, work.n :][:, :m], gains[:-1, :m, :n])
    factors = discount_factors(times, float(problem.discount))
    worth = ((a.T / factors).T for a in (values, path.costates[:, :n], curvatures[:, :n, :n]))
    place = None if place is None else place[:m]
    policy = policy_of(problem, Expansion(plan, *worth), value, place, is_exact=True)
    feedback = policy.modes[problem.mode]
    if control_rows(problem):
        central = piecewise(
            "inside", times, optimum.central.z[:-1, None, work.n : work.n + m, None]
        )
        control = projected(problem, feedback.control, form.origin + form.unit * central)
        feedback = replace(feedback, control=control)
    end = None if problem.horizon_range is None else float(times[-1])
    return Policy({problem.mode: feedback}, times, end)


def _softened(work: Workspace, optimum: Optimum) -> tuple[Array, Array]:
    """The gains and the value's curvature, for the length that was chosen."""
    with np.errstate(all="ignore"):
        work.load(optimum.central, optimum.units, WARM)
    work.setting[Setting.COMPLIANCE] = _COMPLIANCE
    work.differentiate()
    if optimum.was_concave or not work.sweep_back(1e-12):
        # Where the model is only just convex, as along a family of optima, gains have no bound.
        least = next(filter(work.sweep_back, np.geomspace(1e-3, 1e12, 31)), 0.0)
        work.sweep_back(5 * least)
    if work.setting[Setting.FAILED]:
        work.gains.fill(0.0)
        work.values.fill(0.0)
    return -work.gains[:, 1:], work.values[:, 1:].copy()
