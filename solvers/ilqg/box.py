"""The control of one step, as LLVM IR: a quadratic programme over a box.

    minimise g'd + d'H d/2 + d'G dx    over    lower <= d <= upper

A primal active-set method from d = 0. Each round eliminates the free controls from the rows
[G H | g + H d], which gives their Newton step, their gains, and the multipliers of the others. It
ends only when the KKT conditions hold. H need be positive definite only on the free controls.
"""

from __future__ import annotations

from dataclasses import dataclass

from dslc.compiler.native.ir import REAL, Value
from dslc.solvers.ilqg.matrices import Index, Matrix, all_of, combine, each, increase

SCRATCH_ROWS = 4


@dataclass(frozen=True)
class BoxProgramme:
    rows: Matrix  # [G H], m x (n + m)
    gradient: Matrix  # g; this and the other vectors are columns of m
    reduced: Matrix  # room like `rows`; its first n columns end as minus the gains
    step: Matrix  # d, the result
    scratch: Matrix  # SCRATCH_ROWS x (m + 3)
    failed: Value  # the address of a number that is set to 1 on failure

    @property
    def residual(self) -> Matrix:
        """g + H d."""
        return self.scratch.part(0, 1).T

    @property
    def _target(self) -> Matrix:
        """Minus the Newton step of a free control; the residual after it for a held one."""
        return self.scratch.part(1, 1).T

    @property
    def _side(self) -> Matrix:
        """-1 for a control that is held at its lower bound, 1 at its upper, and 0 if free."""
        return self.scratch.part(2, 1).T

    def solve_free(self) -> None:
        self._begin()
        self._eliminate(bounded=False)
        for i in each(self.failed.code, self.rows.rows):
            self.step.at(i).store(-self._target.get(i))
            self.residual.at(i).store(self._number(0))

    def solve_within(self, control: Matrix, lower: Matrix, upper: Matrix) -> None:
        code, count = self.failed.code, self.rows.rows
        self._begin()
        for i in each(code, count):
            slope, here = self.gradient.get(i), control.get(i)
            side = self._number(0).unless((here <= lower.get(i)) & ~(slope < 0), -1.0)
            self._side.at(i).store(side.unless((upper.get(i) <= here) & (slope < 0), 1.0))
        unsettled = self.scratch.at(3, 0)
        unsettled.store(self._number(1))
        # A loop cannot be left early, so the rounds that are seldom needed sit behind one test.
        with code.loop(code.constant(4)), code.when(unsettled.load(REAL) > 0):  # noqa: SIM117
            with code.loop(code.constant(count + 2)), code.when(unsettled.load(REAL) > 0):
                unsettled.store(self._number(0))
                self._eliminate(bounded=True)
                self._advance(control, lower, upper, unsettled)
                with code.when(unsettled.load(REAL).equals(0.0)):
                    self._release(unsettled)
        increase(self.failed, unsettled.load(REAL))
        for i in each(code, count):
            with code.when(self._side.get(i).differs(0.0)):
                combine(self.reduced.part(i, 1))

    def _number(self, number: float) -> Value:
        return self.failed.code.constant(number, REAL)

    def _begin(self) -> None:
        for i in each(self.failed.code, self.rows.rows):
            self.step.at(i).store(self._number(0))
            self.residual.at(i).store(self.gradient.get(i))

    def _eliminate(self, bounded: bool) -> None:
        code = self.failed.code
        combine(self.reduced, self.rows)
        for i in each(code, self.rows.rows):
            self._target.at(i).store(self.residual.get(i))
        for i in each(code, self.rows.rows):
            if bounded:
                with code.when(self._side.get(i).equals(0.0)):
                    self._pivot(i)
            else:
                self._pivot(i)

    def _pivot(self, i: Index) -> None:
        code, reduced, target = self.failed.code, self.reduced, self._target
        column = reduced.part(0, reduced.rows, reduced.columns - reduced.rows).T.part(i, 1).T
        pivot, row = column.get(i), reduced.part(i, 1)
        with code.when(~(pivot > 0), rarely=True):
            self.failed.store(self._number(1))
        inverse = self._number(1) / pivot
        combine(row, (inverse, row))
        scaled = target.get(i) * inverse
        target.at(i).store(scaled)
        for j in each(code, reduced.rows):
            with code.when((code.constant(0) + j).differs(i)):
                other, factor = reduced.part(j, 1), -column.get(j)
                combine(other, other, (factor, row))
                increase(target.at(j), factor * scaled)

    def _advance(self, control: Matrix, lower: Matrix, upper: Matrix, unsettled: Value) -> None:
        """Along the Newton step, as far as the first bound in the way, which then holds."""
        code, shortest, shares = self.failed.code, self.scratch.at(3, 1), self.scratch.part(3, 1, 2)
        shortest.store(self._number(1))
        for i in each(code, self.rows.rows):
            move = -self._target.get(i)
            room = lower.get(i).unless(move > 0, upper.get(i)) - control.get(i) - self.step.get(i)
            moving = self._side.get(i).equals(0.0) & move.differs(0.0)
            share = self._number(2).unless(moving, (room / move).at_least(0.0))
            shares.at(0, i).store(share)
            shortest.store(shortest.load(REAL).at_most(share))
        length = shortest.load(REAL)
        for i in each(code, self.rows.rows):
            free, target = self._side.get(i).equals(0.0), self._target.get(i)
            increase(self.step.at(i), self._number(0).unless(free, -target * length))
            change = target.unless(free, 0.0) - self.residual.get(i)
            increase(self.residual.at(i), change * length)
            with code.when(all_of(length < 1, shares.get(0, i) <= length)):
                self._side.at(i).store(self._number(1).unless(target > 0, -1.0))
                unsettled.store(self._number(1))

    def _release(self, unsettled: Value) -> None:
        """Frees the first held control whose multiplier has the wrong sign beyond rounding."""
        code = self.failed.code
        for i in each(code, self.rows.rows):
            pull = self._side.get(i) * self.residual.get(i)
            wrong = pull > abs(self.gradient.get(i)) * 1e-12
            with code.when(wrong & unsettled.load(REAL).equals(0.0)):
                self._side.at(i).store(self._number(0))
                unsettled.store(self._number(1))
