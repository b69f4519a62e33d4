"""Policy iteration, with the safeguards that a scheme of second order needs.

The monotone scheme improves with every iteration. The accurate one can overshoot at a kink, and a
control that is chosen from the overshoot can trap the chain or sink the value. So an iteration
that breaks the maximum principle is redone at first order, and a steady state is approached from
the monotone one, within a trust region and with all weights made positive.
"""

from __future__ import annotations

import math

import numpy as np

from dslc.compiler.problem import Problem
from dslc.dsl.arrays import Array
from dslc.solvers.grid import sweeps
from dslc.solvers.grid.equation import Equation
from dslc.solvers.grid.lattice import Lattice
from dslc.solvers.grid.plan import Deadline, Plan, Sheet
from dslc.solvers.grid.scheme import WILD

NATIVE_WORK = 30_000_000  # links visited in one native call, so that Ctrl-C acts soon
MOST_SWEEPS = 600  # for one linear system
MOST_TURNS = 60  # towards a steady state
NEWTON_TURNS = 20
VANISHING = 1e-6  # the discount that stands for none, per patience
CALM = 0.03  # a relative change that is small enough where paths seldom go
DIP = 3e-4  # how far a time step may break the maximum principle, relatively
DAMPING = 0.2  # of a change that rests on lagged weights
TRUST = (0.5, 0.15)  # how far the value may fall and rise in one iteration, relatively


class Diverged(Exception):
    """The value is no longer finite."""


def effort(equation: Equation) -> int:
    """The sweeps that one native call may take."""
    links = equation.chain.weights.size + 8 * equation.lattice.size
    return min(max(NATIVE_WORK // links, 8), MOST_SWEEPS)


class Iteration:
    def __init__(self, problem: Problem, plan: Plan, lattice: Lattice, deadline: Deadline) -> None:
        self.plan, self.lattice, self.deadline = plan, lattice, deadline
        self.core = lattice.inside(plan.box)
        self.is_undiscounted = problem.is_endless and not float(problem.discount)
        vanishing = VANISHING / (plan.patience * plan.severity)
        self.discount = vanishing if self.is_undiscounted else float(problem.discount)

    def slack(self, steps: int, enough: float) -> Array:
        """For `sweeps.settle`, in each of this many steps."""
        absolute = self.plan.slack / steps
        return np.array([absolute, absolute / self.plan.scale, enough])

    def step(
        self, equation: Equation, carried: Array, shift: float, steps: int, turns: int
    ) -> None:
        extra = max(self.lattice.shape)  # good news may spread by only a cell in each iteration
        slack, size = self.slack(steps, 0.01), abs(carried[self.lattice.start]) / shift
        left = self._iterate(equation, carried, shift, slack, turns, extra=extra)
        if left > CALM * (size + self.plan.scale):  # it has lost its way
            equation.value[:] = carried / shift
            equation.confine()
            with equation.first_order():
                self._iterate(equation, carried, shift, slack, turns, extra=extra)
        if equation.chooser:  # a dip below all that can be paid would be collected ever after
            low = _paid(equation, equation.source + carried, shift + self.discount).min()
            np.fmax(equation.value, low - DIP * (abs(low) + self.plan.scale), out=equation.value)
            equation.confine()

    def steady(self, equation: Equation, coarser: Sheet | None) -> float:
        """Returns how far the value at the start may still be from its limit."""
        slack = self.slack(1, 0.02)
        if equation.scheme.is_linear:
            return self._iterate(equation, 0.0, 0.0, slack, MOST_TURNS)
        if coarser is None:
            with equation.first_order():
                # Ever longer steps in time lead to the stabilising solution.
                for power in range(-5, 4 if self.is_undiscounted else 1):
                    shift = 1 / (self.plan.patience * 4.0**power)
                    self._iterate(equation, shift * equation.value, shift, slack, 3)
                # Good news may spread by only a cell in each iteration.
                self._iterate(equation, 0.0, 0.0, slack, MOST_TURNS + 2 * sum(self.lattice.shape))
        is_rough = coarser is not None and len(self.lattice.axes) > 1 and coarser.unsettled > 0
        if not is_rough and self._newton(equation, slack):
            return 0.0
        slack = self.slack(1, 0.1)  # these iterations converge slowly however well each is solved
        return self._iterate(equation, 0.0, 0.0, slack, MOST_TURNS, is_wary=not self.plan.monotone)

    def _newton(self, equation: Equation, slack: Array) -> bool:
        """Plain policy iteration, which is the quickest. At any sign of trouble it is undone."""
        value, first = equation.value, equation.value.copy()
        for turn in range(NEWTON_TURNS):
            self.deadline.check()
            before, wildness = value.copy(), equation.wildness[self.core]
            equation.linearise(renewal=1.0 if turn < 2 else 0.5)
            load, sweeps_left = equation.source, min(effort(equation) * 3, 100)
            misfit = sweeps.settle(equation.chain, value, load, self.discount, slack, sweeps_left)
            change = np.abs(value - before) / (np.abs(before) + self.plan.scale)
            if not (misfit <= 1 and change[self.core].max() < 1):
                break
            if change.max() > CALM and _strays(equation, load, self.discount, self.plan.scale):
                break
            is_close = change[self.core].max() <= 3 * slack[1] and change.max() <= CALM
            is_close = is_close and not self._is_returning(equation, wildness)
            if is_close and not (equation.chooser and equation.chooser.look_again()):
                self._calm_far_controls(equation, slack)
                return True
        value[:] = first
        return False

    def _calm_far_controls(self, equation: Equation, slack: Array) -> None:
        """A wild control where paths seldom go leaves the value alone, but ruins the policy."""
        arrays = equation.value, equation.control, equation.chain.held, equation.wildness
        fewest, kept = (equation.wildness > WILD).sum(), [array.copy() for array in arrays]
        for _ in range(2 * NEWTON_TURNS if fewest and len(self.lattice.axes) == 1 else 0):
            equation.linearise(renewal=0.5)
            misfit = self._settle(equation, equation.chain, equation.source, self.discount, slack)
            change = np.abs(equation.value - kept[0]) / (np.abs(kept[0]) + self.plan.scale)
            if not (misfit <= 1 and change[self.core].max() <= 10 * slack[1]):
                break
            if (count := (equation.wildness > WILD).sum()) < fewest:
                fewest, kept = count, [array.copy() for array in arrays]
        for array, best in zip(arrays, kept, strict=True):
            array[:] = best

    def _is_returning(self, equation: Equation, before: Array) -> bool:
        """The value hardly moves while a control is on its way back from too far."""
        now = equation.wildness[self.core]
        return bool(equation.chooser and (abs(now - before) > 0.25 * now + WILD / 20).any())

    def _iterate(
        self,
        equation: Equation,
        carried: Array | float,
        shift: float,
        slack: Array,
        turns: int,
        is_wary: bool = False,
        extra: int = 0,
    ) -> float:
        """The `extra` turns are taken only while the value changes much where paths go."""
        value, start, core, moves = equation.value, self.lattice.start, self.core, []
        close = slack[1] * (1 if is_wary else 10)  # only Newton's method can stop early
        for turn in range(turns + extra):
            before, wildness = value.copy(), equation.wildness[core]
            misfit, change = self._improve(equation, carried, shift, slack, turn, before, is_wary)
            moves.append(abs(value[start] - before[start]))
            inner = change[core]
            if extra and turn >= turns - 1 and inner.max() <= CALM / 10:
                break
            if self._is_returning(equation, wildness):
                continue
            if misfit <= 1 and inner.max() <= close and change.max() <= CALM:
                if is_wary and equation.chooser and equation.chooser.look_again():
                    continue
                return float(2 * moves[-1] * is_wary)
            is_still = (
                max(moves[-4:]) <= 2 * slack[0] and inner.max() <= CALM and change.max() < 0.3
            )
            if turn > 6 and is_still and inner.mean() <= 10 * slack[1]:
                break
        size = abs(value[start]) + self.plan.scale
        return float(2 * max(moves[-4:]) + size * inner.mean() * (inner.max() > CALM))

    def _improve(
        self,
        equation: Equation,
        carried: Array | float,
        shift: float,
        slack: Array,
        turn: int,
        before: Array,
        is_wary: bool,
    ) -> tuple[float, Array]:
        """One iteration. Returns what the linear solver left, and the relative change."""
        value, rate, sizes = equation.value, shift + self.discount, np.abs(before) + self.plan.scale
        # Weights that followed the value at once would go round in circles at a kink.
        equation.linearise(renewal=1.0 if turn < 2 else 0.5)
        lagging = equation.make_positive() if is_wary else 0
        chain, load = equation.chain, equation.source + carried
        if is_wary:
            lowest, highest = before - TRUST[0] * sizes, before + TRUST[1] * sizes
            if self.is_undiscounted and load.min() >= 0 and chain.ceiling.min() >= 0:
                lowest = np.maximum(lowest, 0)  # any dip below it would grow without limit
            floor, ceiling = np.clip([lowest, highest], chain.floor, chain.ceiling)
            chain = chain._replace(floor=floor, ceiling=ceiling)
        misfit = self._settle(equation, chain, load, rate, slack)
        change = np.abs(value - before) / sizes
        if is_wary:
            damping = max(DAMPING, 1 - 15 / (turn + 1))  # a mean over the cycles that remain
            value -= damping * lagging * (chain.held == 0) * (value - before)
        if not (is_wary or change.max() <= CALM) and _strays(equation, load, rate, self.plan.scale):
            value[:] = before
            with equation.first_order():
                equation.linearise()
            misfit = self._settle(equation, chain, equation.source + carried, rate, slack)
        if not math.isfinite(misfit):
            raise Diverged
        return misfit, change

    def _settle(
        self, equation: Equation, chain: sweeps.Chain, load: Array, rate: float, slack: Array
    ) -> float:
        for _ in range(MOST_SWEEPS // effort(equation)):
            self.deadline.check()
            misfit = sweeps.settle(chain, equation.value, load, rate, slack, effort(equation))
            if not 1 < misfit < math.inf:
                break
        return misfit


def _paid(equation: Equation, load: Array, rate: float) -> Array:
    """At each node, to a chain that never left it."""
    return np.where(equation.chain.held, equation.value, load / (rate + equation.chain.kill))


def _strays(equation: Equation, load: Array, rate: float, scale: float) -> bool:
    """Whether the value is far from any mean of what the chain could be paid."""
    if equation.scheme.is_linear:
        return False
    value, paid = equation.value, _paid(equation, load, rate)
    low, high = paid.min(), paid.max()
    return not (
        value.min() >= low - 0.1 * (abs(low) + scale)
        and value.max() <= high + 0.1 * (abs(high) + scale)
    )
