"""Policy iteration, with the safeguards that a scheme of second order needs.

The monotone scheme improves with every iteration. The accurate one can overshoot at a kink, and a
control that is chosen from the overshoot can trap the chain or sink the value. So an iteration
that breaks the maximum principle is redone at first order, and a steady state is approached from
the monotone one, within a trust region.
"""

from __future__ import annotations

import math

import numpy as np

from dslc.compiler.problem import Problem
from dslc.dsl.arrays import Array
from dslc.solvers.grid import sweeps
from dslc.solvers.grid.equation import Equation
from dslc.solvers.grid.lattice import Lattice
from dslc.solvers.grid.plan import Deadline, Plan
from dslc.solvers.grid.scheme import WILD

NATIVE_WORK = 30_000_000  # links visited in one native call, so that Ctrl-C acts soon
MOST_SWEEPS = 600  # for one linear system
MOST_TURNS = 60  # towards a steady state
VANISHING = 1e-6  # the discount that stands for none, per patience
CALM = 0.03  # a relative change that is small enough where paths seldom go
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
        self._iterate(equation, carried, shift, self.slack(steps, 0.01), turns)

    def steady(self, equation: Equation, is_cold: bool) -> float:
        """Returns how far the value at the start may still be from its limit."""
        slack = self.slack(1, 0.02)
        if equation.scheme.is_linear:
            return self._iterate(equation, 0.0, 0.0, slack, MOST_TURNS)
        if is_cold:
            with equation.first_order():
                # Ever longer steps in time lead to the stabilising solution.
                for power in range(-5, 4 if self.is_undiscounted else 1):
                    shift = 1 / (self.plan.patience * 4.0**power)
                    self._iterate(equation, shift * equation.value, shift, slack, 3)
                # Good news may spread by only a cell in each iteration.
                self._iterate(equation, 0.0, 0.0, slack, MOST_TURNS + 2 * sum(self.lattice.shape))
        return self._iterate(equation, 0.0, 0.0, slack, MOST_TURNS, is_wary=not self.plan.monotone)

    def _iterate(
        self,
        equation: Equation,
        carried: Array | float,
        shift: float,
        slack: Array,
        turns: int,
        is_wary: bool = False,
    ) -> float:
        value, start, core, moves = equation.value, self.lattice.start, self.core, []
        close = 10 * slack[1]
        for turn in range(turns):
            before, wildness = value.copy(), equation.wildness[core]
            misfit, change = self._improve(equation, carried, shift, slack, turn, before, is_wary)
            moves.append(abs(value[start] - before[start]))
            inner, wilder = change[core], equation.wildness[core]
            if equation.chooser and (abs(wilder - wildness) > 0.25 * wilder + WILD / 20).any():
                continue  # the value hardly moves while a control is on its way back from too far
            if misfit <= 1 and inner.max() <= close and change.max() <= CALM:
                return 0.0
            is_still = max(moves[-4:]) <= 5 * slack[0] and inner.max() <= CALM
            if turn > 6 and is_still and inner.mean() <= close:
                break
        size = abs(value[start]) + self.plan.scale
        return float(max(moves[-4:]) + size * inner.mean() * (inner.max() > CALM))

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
        chain, load = equation.chain, equation.source + carried
        if is_wary:
            lowest, highest = before - TRUST[0] * sizes, before + TRUST[1] * sizes
            if self.is_undiscounted and load.min() >= 0 and chain.ceiling.min() >= 0:
                lowest = np.maximum(lowest, 0)  # any dip below it would grow without limit
            floor, ceiling = np.clip([lowest, highest], chain.floor, chain.ceiling)
            chain = chain._replace(floor=floor, ceiling=ceiling)
        misfit = self._settle(equation, chain, load, rate, slack)
        change = np.abs(value - before) / sizes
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


def _strays(equation: Equation, load: Array, rate: float, scale: float) -> bool:
    """Whether the value is far from any mean of what the chain could be paid."""
    if equation.scheme.is_linear:
        return False
    chain, value = equation.chain, equation.value
    paid = np.where(chain.held, value, load / (rate + chain.kill))
    low, high = paid.min(), paid.max()
    return not (
        value.min() >= low - 0.1 * (abs(low) + scale)
        and value.max() <= high + 0.1 * (abs(high) + scale)
    )
