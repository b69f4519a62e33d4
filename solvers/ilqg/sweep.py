"""The backward pass, as native code for one shape of problem.

With z = (x, u), F = dx+/dz, and S, s the curvature and slope of the next step's value:

    Q = F'S F + cost curvature + h sum_j G_j'S G_j + caution h R'R
    q = F's   + cost slope     + h sum_j G_j'S c_j + caution h R'C's

The columns c_j of C are the noises, G_j = dc_j/dz, and row j of R is c_j'S F + s'G_j. With H and G
the rows of Q for u, `box` gives the step d and the gains L; then S = Q_xx + G'L and s = q_x + G'd.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum

from dslc.compiler.native.ir import POINTER, REAL, Value
from dslc.solvers.ilqg.box import BoxProgramme
from dslc.solvers.ilqg.frame import Nonzeros, StepWriter, riccati_rooms
from dslc.solvers.ilqg.matrices import Matrix, combine, each, increase, multiply
from dslc.solvers.ilqg.matrices import Sparse as SparseMatrix
from dslc.solvers.ilqg.scheme import Scheme, Step


class Tally(IntEnum):
    """The numbers that Python and the sweep exchange."""

    SLOPE = 0  # of the cost along the step: the sum of g'd
    CURVATURE = 1  # the sum of d'H d
    FAILED = 2
    REACHED = 3  # the start of the last step that was worked on
    DAMPING = 4
    CAUTION = 5


@dataclass(frozen=True)
class Sweep:
    states: int
    controls: int
    scheme: Scheme
    bounded: bool
    cautious: bool
    noises: int
    varying_noises: int  # these come first
    fields: tuple[tuple[str, Nonzeros], ...]

    def rooms(self) -> dict[str, tuple[int, int]]:
        n, m, k = self.states, self.controls, self.noises
        z = n + m
        return {
            **riccati_rooms(n, m),
            "curvature": (z, z),
            "gradient": (1, z),
            "noise": (n, k),
            "noise_slope": (self.varying_noises * n, z),
            "exposure": (k, n),
            "pull": (1, k),
            "risk": (k, z),
        }

    def given(self) -> list[str]:
        sparse = [f"{name} {part}" for name, _ in self.fields for part in ("values", "places")]
        return ["tally", "schedule", "points", "values", "gains", "limits", *sparse]

    @property
    def work(self) -> int:
        return (self.states + self.controls + 8) ** 3 * (6 + 2 * self.varying_noises)

    def write(self, frame: Value, last: Value, count: Value) -> None:
        with frame.code.loop(count) as done:
            failed = frame.load(POINTER).offset(Tally.FAILED)
            with frame.code.when(failed.load(REAL).equals(0.0)):
                _StepWriter(self, frame, last - done).write()


class _StepWriter(StepWriter):
    def __init__(self, layout: Sweep, frame: Value, index: Value) -> None:
        super().__init__(layout, frame, index, layout.states, layout.controls)
        self.layout, self.scheme, self.next_value = layout, layout.scheme, self.value(index + 1)
        self.length = self._scheduled(Step.LENGTH)

    def write(self) -> None:
        self._tally(Tally.REACHED).store(self._scheduled(Step.START))
        with self.code.when(self._scheduled(Step.FRESH) > 0):
            self._differentiate_step()
        self._pull_back()
        for j in each(self.code, self.layout.varying_noises):
            self._add_noise(self.code.constant(0) + j)
        if self.layout.cautious:
            self._add_risk()
        self._minimise()

    def _scheduled(self, entry: Step) -> Value:
        return self.array("schedule").offset(self.index * len(Step) + entry).load(REAL)

    def _tally(self, entry: Tally) -> Value:
        return self.array("tally").offset(entry)

    def _field(self, name: str, point: int = 0, points: int = 1) -> SparseMatrix:
        nonzeros, values = dict(self.layout.fields)[name], self.array(f"{name} values")
        if not nonzeros.constant:
            values = values.offset((self.index * points + point) * nonzeros.count)
        places = nonzeros.places or self.array(f"{name} places")
        return SparseMatrix(values, places, nonzeros.count, self.room(name))

    def _differentiate_step(self) -> None:
        """F, by the chain rule through the Runge-Kutta stages. Its rows for u stay [0 I]."""
        identity, rate, stage = self.room("identity"), self.room("rate"), self.room("stage")
        transition, stages = self.room("transition").part(0, self.n), self.scheme.stages
        for i, (offset, weight) in enumerate(stages):
            slope = self._field("slope", i, len(stages))
            if i == 0:
                combine(transition, identity, (self.length * weight, previous := slope.expand()))
                continue
            combine(stage.part(0, self.n), identity, (self.length * offset, previous))
            combine(previous := rate)
            slope.add_product(rate, stage, self.length.like(1.0))
            combine(transition, transition, (self.length * weight, rate))

    def _pull_back(self) -> None:
        """Q and q, without the noise."""
        n, z, ends = self.n, self.n + self.m, self.scheme.ends
        transition, half, model = self.room("transition"), self.room("half"), self.room("model")
        slope, curvature = model.part(0, 1), model.part(1, z)
        combine(model)
        self._field("gradient", 0, ends).add_to(slope, self._scheduled(Step.WEIGHT))
        self._field("curvature", 0, ends).add_to(curvature, self._scheduled(Step.WEIGHT))
        multiply(half.part(0, 1 + n), self.next_value, transition)
        if ends == 2:
            weight = self._scheduled(Step.END_WEIGHT)
            combine(half.part(1 + n, self.m))
            self._field("gradient", 1, ends).add_product(half.part(0, 1), transition, weight)
            self._field("curvature", 1, ends).add_product(half.part(1, z), transition, weight)
        reach = z if ends == 2 else n
        combine(slope, slope, half)
        multiply(curvature, transition.part(0, reach).T, half.part(1, reach), curvature, lower=True)
        if self.layout.varying_noises or self.layout.cautious:
            self._field("noise").expand()
            self._field("noise_slope").expand()

    def _add_square(self, offsets: Matrix, left: Matrix, right: Matrix, factor: Value) -> None:
        model = self.room("model")
        slope, curvature = model.part(0, 1), model.part(1, model.columns)
        multiply(slope, offsets, right, slope, factor)
        multiply(curvature, left.T, right, curvature, factor, lower=True)

    def _add_noise(self, j: Value) -> None:
        n, half = self.n, self.room("half")
        slope = self.room("noise_slope").part(j * n, n)
        multiply(half.part(0, 1 + n), self.next_value, slope)
        self._add_square(self.room("noise").T.part(j, 1), slope, half.part(1, n), self.length)
        if self.layout.cautious:
            combine(self.room("risk").part(j, 1), half)

    def _add_risk(self) -> None:
        noise, exposure, pull, risk = map(self.room, ("noise", "exposure", "pull", "risk"))
        varying = self.layout.varying_noises
        combine(risk.part(varying, risk.rows - varying))
        multiply(exposure, noise.T, self.next_value.part(1, self.n))
        multiply(risk, exposure, self.room("transition"), risk)
        multiply(pull, self.next_value.part(0, 1), noise)
        self._add_square(pull, risk, risk, self._tally(Tally.CAUTION).load(REAL) * self.length)

    def _minimise(self) -> None:
        n, m, box = self.n, self.m, self.programme(self._tally(Tally.FAILED))
        limits = Matrix(self.array("limits"), m, 4, 1, m)
        self._damp(box, limits)
        if self.layout.bounded:
            first = self.index * (self.scheme.points * (1 + n + m)) + (1 + n)
            control = Matrix(self.array("points").offset(first), m, 1, 1)
            box.solve_within(control, limits, limits.part(0, m, 1))
        else:
            box.solve_free()
        for i in each(self.code, m):
            step, slope = box.step.get(i), box.gradient.get(i)
            increase(self._tally(Tally.SLOPE), step * slope)
            increase(self._tally(Tally.CURVATURE), step * (box.residual.get(i) - slope))
        self.store_value(box)
        self._flatten(self.value(self.index).part(1, n))

    def _damp(self, box: BoxProgramme, limits: Matrix) -> None:
        """Levenberg-Marquardt, in proportion to quantities that have the units of H."""
        damping, curvature = self._tally(Tally.DAMPING).load(REAL), box.rows.part(0, self.m, self.n)
        with self.code.when(damping > 0):
            for i in each(self.code, self.m):
                size = abs(curvature.get(i, i)) + abs(box.gradient.get(i)) / limits.get(i, 2)
                floor = limits.get(i, 3) * self._scheduled(Step.WEIGHT)
                increase(curvature.at(i, i), (size + floor) * damping)

    def _flatten(self, curvature: Matrix) -> None:
        """Damping of the states in which the value is concave, which that of u cannot hold back."""
        damping = self._tally(Tally.DAMPING).load(REAL)
        with self.code.when(damping > 0):
            for i in each(self.code, self.n):
                increase(
                    curvature.at(i, i), -curvature.get(i, i).at_most(0.0) * damping.at_most(1.0)
                )
