"""The interior-point method in a loop: each call starts from the central path of the last.

The first steps of a plan are ticks of the user's clock, so that the constraints hold where the
state will next be measured, under a control that is held until then.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from dslc.compiler.problem import Problem
from dslc.dsl import nodes
from dslc.dsl.arrays import Array
from dslc.dsl.errors import ModelError
from dslc.dsl.evaluate import evaluate
from dslc.solvers.ilqg.constrained.feedback import control_at, times_of
from dslc.solvers.ilqg.constrained.noise import is_additive
from dslc.solvers.ilqg.constrained.optimum import WARM, Optimum
from dslc.solvers.ilqg.constrained.refinement import Refiner, by_refiner, first_place, moved
from dslc.solvers.ilqg.constrained.search import best_start, why_infeasible
from dslc.solvers.ilqg.constrained.transcription import Window
from dslc.solvers.ilqg.failure import Unsolved
from dslc.solvers.ilqg.structure import is_convex
from dslc.solvers.interface import Request
from dslc.solvers.receding import Clock, NoPlan, landed

_STEPS, _FEWEST_STEPS = 64, 4
_TOLERANCE = 1e-2
# Of a row's unit: what a disturbance may leave beyond repair, and the plan go on as best it can.
_PARDONED = 0.05


class ConstrainedPlanner:
    refiner: Refiner  # these are set by the first plan of an episode
    sizes: Array  # of the rows

    def __init__(self, problem: Problem, options: Mapping[str, Any], marks: Array) -> None:
        """`marks` are the times at which the data jump."""
        if not is_additive(problem):
            hint = "give the limits as the control's bounds, or use the policy of `dslc.solve`"
            message = "under constraints, an Agent plans for additive noise and no risk aversion"
            raise ModelError(message, problem.constraints[0].span, hint)
        self.problem, self.marks, self.steps = problem, marks, options.get("steps")
        self.request = Request(lambda cost: _TOLERANCE * abs(cost) or math.inf, options)
        self.clock = Clock(problem.end)
        self.plan: Optimum | None = None
        self.times, self.end = np.zeros(1), 0.0  # of the plan, and of its window

    def control(self, time: float, end: float, state: Array) -> Array:
        problem, tick = self.problem.starting(time, state), time - float(self.times[0])
        last, self.plan = self.plan, None  # so that a failure leaves nothing stale behind
        # A clock that goes back starts a new episode, to which the last plan would be a bad guide.
        follows = (
            last is not None and 0 <= tick <= 1.001 * float(np.ptp(self.times)) and end >= self.end
        )
        if follows:
            self.clock.note(tick)
        else:
            self.clock.reset()
        tick = self.clock.tick
        window, self.end = self._window(time, end, tick), end
        with np.errstate(all="ignore"):
            plan = self._follow(problem, window, tick, last) if follows and last else None
            try:
                self.plan = plan = plan or self._start(problem, window, follows)
            except Unsolved as failure:
                raise NoPlan(str(failure)) from None
        path, form = plan.path, self.refiner.form
        self.times, places = times_of(path, form, window), path.z[:-1, form.x.size :]
        if self.steps:
            return control_at(problem, places[0])
        place = self.clock.held(self.times, places) if tick else first_place(path, form)
        return control_at(problem, place)

    def _window(self, time: float, end: float, tick: float) -> Window:
        """A free horizon is never nearer than the next ticks, so the plan then holds its target."""
        longest, (earliest, _) = end - time, self.problem.horizon_range or (math.inf, 0)
        shortest = earliest - (time if end == self.problem.end else 0.0)
        return Window(time, min(max(shortest, 2 * tick, 0.0), 0.999 * longest), longest)

    def _start(self, problem: Problem, window: Window, follows: bool) -> Optimum:
        """An episode that is under way keeps its idea of which misses are slight."""

        def solved(refiner: Refiner) -> Optimum:
            refiner.window = window
            if self.steps:
                shares = np.linspace(0, 1, self.steps + 1)
                best = best_start(problem, refiner.workspace(shares), refiner.optimiser, None)
            else:
                best = refiner.coarse(self._landed(_graded(0.2 / _STEPS, _STEPS), refiner)).optimum
            sizes = self.sizes if follows and refiner.form is self.refiner.form else None
            is_slight = (best.misses <= _PARDONED / 5 * best.units.rows).all()
            if not (is_slight if sizes is None else self._pardons(best, window)):
                raise Unsolved(why_infeasible(refiner.form, best, is_convex(problem)))
            refiner.require_tight(best)
            self.refiner, self.sizes = refiner, best.units.rows if sizes is None else sizes
            self.most_steps = len(best.path.shares) - 1
            self.longest_step = np.diff(times_of(best.path, refiner.form, window)).max()
            return best

        return by_refiner(problem, self.request, solved)

    def _landed(self, shares: Array, refiner: Refiner) -> Array:
        origin, _, length = refiner.window
        return shares if refiner.form.is_free else landed(shares, (self.marks - origin) / length)

    def _follow(
        self, problem: Problem, window: Window, tick: float, last: Optimum
    ) -> Optimum | None:
        refiner, length = self.refiner, window.longest
        refiner.window, form = window, refiner.form
        if form.is_free:
            room = 0.01 * min(window.longest - window.shortest, np.ptp(self.times))
            length = min(max(self.times[-1] - window.origin, window.shortest + room), length - room)
        shares = self._landed(self._shares(tick / length, self.longest_step / length), refiner)
        work = refiner.workspace(shares)
        path = moved(last.central, shares, form, (self.times - window.origin) / length)
        path.z[:, problem.x.size : form.x.size], path.z[0, : problem.x.size] = length, problem.start
        try:
            centre = refiner.optimiser.centred(work, path, last.units, WARM, raises=0)
            found = refiner.optimiser.finished(work, centre, raises=0)
            refiner.require_tight(found)
        except Unsolved:
            return None
        return found if self._pardons(found, window) else None

    def _pardons(self, plan: Optimum, window: Window) -> bool:
        """A state that has strayed past a limit is brought back, unless it must stray far more."""
        excess, form = plan.misses - _PARDONED * self.sizes, self.refiner.form
        if (excess <= 0).all():
            return True
        x, v = np.split(plan.path.z[0], [form.x.size])
        given = np.zeros(1), x, v, np.zeros(form.kinks), np.array(window)
        inputs = dict(zip(form.program.inputs, map(nodes.as_matrix, given), strict=True))
        (margins,) = evaluate([nodes.stack(row.margin for row in form.rows)], inputs)
        strayed = np.where([row.kind == "state" for row in form.rows], -margins[:, 0], 0.0)
        return bool((excess <= 2 * np.maximum(strayed, 0)).all())

    def _shares(self, tick: float, longest_step: float) -> Array:
        """Both are shares of the window."""
        if self.steps:
            return np.linspace(0, 1, self.steps + 1)
        if not tick:
            return _graded(0.2 / self.most_steps, self.most_steps)
        first = tick / math.ceil(tick / longest_step - 1e-6)
        if first * self.most_steps >= 1:
            return np.linspace(0, 1, max(round(1 / first), _FEWEST_STEPS) + 1)
        return _graded(first, self.most_steps)


def _graded(first: float, steps: int) -> Array:
    """Shares whose steps grow from the first, slowly at the start."""
    counts = np.arange(steps + 1)
    shares: Array = first * counts + (1 - first * steps) * (counts / steps) ** 3
    return shares
