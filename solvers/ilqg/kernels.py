"""The model's part of iLQG as native kernels: one step forwards, and derivatives along a path.

A point is (t, x, v). Every kernel ends with the same input, `settings`: the stride along the search
direction, the share of Newton's curvature, the widths of the kinks, the bounds, and the program's
constants. CasADi is imported only when a kernel is not cached.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dslc.compiler import native
from dslc.compiler.native import Kernel
from dslc.dsl.arrays import Array
from dslc.dsl.nodes import walk
from dslc.solvers.ilqg.matrices import padded
from dslc.solvers.ilqg.plant import Plant
from dslc.solvers.ilqg.scheme import Scheme, Step
from dslc.solvers.ilqg.sweep import Nonzeros

STRIDE, NEWTON, WIDTHS = 0, 1, 2  # where these start in `settings`
_FEW_NONZEROS, _FEW_STATES = 24, 16
TOTALS = 2  # a path carries its cost so far, and the sum of the sizes of its terms, after x


@dataclass(frozen=True, eq=False)
class Field:
    """A sparse matrix at each point: (point, costate, growth, settings) -> its nonzeros."""

    kernel: Kernel
    nonzeros: Nonzeros
    places: NDArray[np.int64]


def settings(plant: Plant) -> Array:
    leading = np.zeros(WIDTHS + plant.widths.size)
    return np.concatenate([leading, plant.lower, plant.upper, plant.program.constants])


def field(plant: Plant, name: str) -> Field:
    kernel = _kernel(plant, name, lambda m: m.field(name), ["varying"] * 3 + ["shared"])
    places = np.array(kernel.metadata["places"], dtype=np.int64).reshape(2, -1).T.copy()
    known = tuple((i, j) for i, j in places.tolist()) if len(places) <= _FEW_NONZEROS else ()
    return Field(kernel, Nonzeros(len(places), kernel.metadata["constant"], known), places)


def forward_step(plant: Plant, scheme: Scheme) -> Kernel:
    """From x and the totals, to the next x, totals and costate, and the points on the way.

    It also reads the nominal point, the gains, the schedule, and the next nominal x and its value.
    """
    bounded = np.isfinite([plant.lower, plant.upper]).tolist()
    return _kernel(plant, f"step {scheme} {bounded} {padded(1)}", lambda m: m.step(scheme))


def final_cost(plant: Plant) -> Kernel:
    """(x and totals, (horizon, discount factor), settings) -> totals."""
    return _kernel(plant, "final cost", _Model.final_cost)


def final_value(plant: Plant) -> Kernel:
    """(x, (horizon, discount factor), settings) -> the slope and curvature, in padded rows."""
    return _kernel(plant, f"final value {padded(1)}", _Model.final_value)


def _kernel(plant: Plant, name: str, build: Callable[[_Model], Any], lanes: Any = None) -> Kernel:
    key = f"ilqg {name} {plant.varying_noises} {plant.is_quadratic} {plant.program.key}"
    return native.kernel(key, lambda: build(_Model(plant)), lanes)


class _Model:
    """The plant's expressions in CasADi."""

    def __init__(self, plant: Plant) -> None:
        import casadi

        self.ca, self.plant, self.function = casadi, plant, _function(plant)
        self.n, self.m = plant.x.size, plant.v.size
        self.branches = any(node.op == "where" for node in walk(plant.program.outputs))
        self.settings = casadi.SX.sym("settings", len(settings(plant)))
        cuts = np.cumsum([0, WIDTHS, plant.widths.size, self.m, self.m]).tolist()
        _, self.widths, self.lower, self.upper, self.constants = casadi.vertsplit(
            self.settings, [*cuts, self.settings.numel()]
        )

    def _at(self, t: Any, x: Any, v: Any) -> Any:
        return self.function(t, x, v, self.widths, self.constants, self.ca.SX(0, 1))

    def _symbols(self, *sizes: int) -> list[Any]:
        return [self.ca.SX.sym("input", size) for size in sizes]

    def _compiled(self, inputs: list[Any], *outputs: Any) -> Any:
        dense = [self.ca.densify(output) for output in outputs]
        return self.ca.Function("ilqg", [*inputs, self.settings], dense)

    def _jacobian(self, matrix: Any, variable: Any) -> Any:
        """In reverse mode, an undefined slope would leak out of a branch that is not taken."""
        return self.ca.jacobian(matrix, variable, {"allow_reverse": not self.branches})

    def _finite(self, matrix: Any, keep_infinite_from: float = math.inf) -> Any:
        """Zero for an undefined slope. In the columns of the controls infinity is kept."""
        ca, entries = self.ca, matrix.nonzeros()
        for k, column in enumerate(matrix.sparsity().get_col()):
            size = ca.fabs(entries[k])
            defined = size >= 0 if column >= keep_infinite_from else size < math.inf
            entries[k] = ca.if_else(defined, entries[k], 0)
        return ca.SX(matrix.sparsity(), ca.vertcat(ca.SX(0, 1), *entries))

    def _hessian(self, scalar: Any, variable: Any) -> Any:
        return self._jacobian(self._jacobian(scalar, variable).T, variable)

    def _curvature(self, cost: Any, dynamics: Any, variable: Any) -> Any:
        """From that of the cost, made nearly convex, to that of both terms, as NEWTON goes to 1."""
        ca, own, rest = self.ca, self._hessian(cost, variable), self._hessian(dynamics, variable)
        if self.plant.is_quadratic:
            return own
        # Positive on the diagonal and no larger off it than a convex matrix can be, in any units.
        diagonal = [ca.fabs(own[i, i]) for i in range(own.size1())]
        roots, entries = [ca.sqrt(entry) for entry in diagonal], own.nonzeros()
        for k, (i, j) in enumerate(zip(*own.sparsity().get_triplet(), strict=True)):
            most = roots[i] * roots[j]
            entries[k] = diagonal[i] if i == j else ca.fmin(ca.fmax(entries[k], -most), most)
        convex = ca.SX(own.sparsity(), ca.vertcat(ca.SX(0, 1), *entries))
        share = self.settings[NEWTON]
        return convex + ca.if_else(share, share * (own + rest - convex), 0)

    def field(self, name: str) -> tuple[Any, dict[str, Any]]:
        ca, n = self.ca, self.n
        inputs = point, costate, growth = self._symbols(
            1 + n + self.m, *(n, 1) if name == "curvature" else (0, 0)
        )
        z, varying = point[1:], self.plant.varying_noises
        drift, running, _, noise = self._at(point[0], z[:n], z[n:])
        build = {
            "slope": lambda: self._jacobian(drift, z),
            "gradient": lambda: self._jacobian(running, z),
            "curvature": lambda: self._curvature(running, ca.dot(costate * growth, drift), z),
            "noise": lambda: noise,
            "noise_slope": lambda: self._jacobian(noise[:, :varying], z),
        }
        matrix = ca.sparsify(build[name]())
        constant = not ca.depends_on(
            matrix, ca.vertcat(*inputs, self.settings[:WIDTHS], self.widths)
        )
        if not constant and name != "noise":
            matrix = self._finite(matrix, n if name in ("slope", "gradient") else math.inf)
        values = ca.sparsity_cast(matrix, ca.Sparsity.dense(matrix.nnz(), 1))
        metadata = {"places": matrix.sparsity().get_triplet(), "constant": constant}
        return self._compiled(list(inputs), values), metadata

    def step(self, scheme: Scheme) -> Any:
        ca, n, m, pitch = self.ca, self.n, self.m, padded(max(self.n, self.m))
        sizes = n + TOTALS, 1 + n + m, (1 + m) * pitch, len(Step), n, (1 + n) * padded(n)
        inputs = carried, nominal, gains, row, aim, value = self._symbols(*sizes)
        x, gains = carried[:n], ca.reshape(gains, pitch, 1 + m)
        planned = nominal[1 + n :] + self.settings[STRIDE] * gains[:m, 0]
        v = self._clipped(planned - gains[:n, 1:].T @ (x - nominal[1 : 1 + n]))
        start, end, length = row[Step.START], row[Step.END], row[Step.LENGTH]
        points, rate, following = [], ca.SX(n, 1), x
        for offset, weight in scheme.stages:
            t, staged = start + offset * (end - start), x + (offset * length) * rate
            rate = self._at(t, staged, v)[0]
            following = following + (weight * length) * rate
            points += [t, staged, v]
        costs = [row[Step.WEIGHT] * self._at(start, x, v)[1]]
        if scheme.ends == 2:
            costs.append(row[Step.END_WEIGHT] * self._at(end, following, v)[1])
            points += [end, following, v]
        totals = carried[n:] + sum(ca.vertcat(cost, ca.fabs(cost)) for cost in costs)
        costate = self._costate(value, following - aim)
        return self._compiled(inputs, ca.vertcat(following, totals, costate), ca.vertcat(*points))

    def _costate(self, value: Any, offset: Any) -> Any:
        """The value's slope at the new state; at the old one where the product would be slow."""
        model = self.ca.reshape(value, padded(self.n), 1 + self.n)[: self.n, :]
        return model[:, 0] + (model[:, 1:] @ offset if self.n <= _FEW_STATES else 0)

    def _clipped(self, v: Any) -> Any:
        for i in np.flatnonzero(np.isfinite(self.plant.lower)).tolist():
            v[i] = self.ca.fmax(v[i], self.lower[i])
        for i in np.flatnonzero(np.isfinite(self.plant.upper)).tolist():
            v[i] = self.ca.fmin(v[i], self.upper[i])
        return v

    def _terminal(self, x: Any, ending: Any) -> Any:
        return ending[1] * self._at(ending[0], x, self.ca.SX(self.m, 1))[2]

    def final_cost(self) -> Any:
        ca, (carried, ending) = self.ca, self._symbols(self.n + TOTALS, 2)
        cost = self._terminal(carried[: self.n], ending)
        # A state that has overflowed spoils the cost even if the cost does not read it.
        spoilt = ca.if_else(ca.norm_1(carried[: self.n]) < math.inf, 0, math.nan)
        totals = carried[self.n :] + ca.vertcat(cost + spoilt, ca.fabs(cost))
        return self._compiled([carried, ending], totals)

    def final_value(self) -> Any:
        ca, (x, ending) = self.ca, self._symbols(self.n, 2)
        slope = self._jacobian(self._terminal(x, ending), x).T
        curvature = self._curvature(self._terminal(x, ending), ca.SX(1, 1), x)
        if not self.plant.is_quadratic:
            curvature, slope = self._finite(curvature), self._finite(slope)
        padding = ca.SX(padded(self.n) - self.n, 1 + self.n)
        return self._compiled(
            [x, ending], ca.vec(ca.vertcat(ca.horzcat(slope, curvature), padding))
        )


_function = functools.lru_cache(maxsize=1)(lambda plant: plant.program.function())
