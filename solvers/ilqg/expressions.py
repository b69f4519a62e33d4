"""The CasADi functions behind `kernels`, which describes their arguments."""

from __future__ import annotations

import functools
import math
from typing import Any

import casadi as ca
import numpy as np

from dslc.dsl.nodes import walk
from dslc.solvers.ilqg.matrices import padded
from dslc.solvers.ilqg.plant import Plant
from dslc.solvers.ilqg.scheme import NEWTON, STRIDE, TOTALS, WIDTHS, Scheme, Step

_FEW_STATES = 16
# In instructions: a dense derivative grows as n^3, so past these it is made a column at a time.
_MOST_TRIED, _MOST_WRITTEN_OUT = 600_000, 30_000


def symbols(*sizes: int) -> list[Any]:
    return [ca.SX.sym("input", size) for size in sizes]


def _with_entries(matrix: Any, entries: list[Any]) -> Any:
    return ca.SX(matrix.sparsity(), ca.vertcat(ca.SX(0, 1), *entries))


def finite(matrix: Any, keep_infinite_from: float = math.inf) -> Any:
    """Zero for an undefined slope. From some column on, that of the controls, infinity is kept."""
    entries = matrix.nonzeros()
    for k, column in enumerate(matrix.sparsity().get_col()):
        size = ca.fabs(entries[k])
        defined = size >= 0 if column >= keep_infinite_from else size < math.inf
        entries[k] = ca.if_else(defined, entries[k], 0)
    return _with_entries(matrix, entries)


def _nearly_convex(hessian: Any) -> Any:
    """Positive on the diagonal, and no larger off it than a convex matrix can be, in any units."""
    diagonal = [ca.fabs(hessian[i, i]) for i in range(hessian.size1())]
    roots, entries = [ca.sqrt(entry) for entry in diagonal], hessian.nonzeros()
    for k, (i, j) in enumerate(zip(*hessian.sparsity().get_triplet(), strict=True)):
        most = roots[i] * roots[j]
        entries[k] = diagonal[i] if i == j else ca.fmin(ca.fmax(entries[k], -most), most)
    return _with_entries(hessian, entries)


class Expressions:
    def __init__(self, plant: Plant) -> None:
        self.plant, self.function = plant, plant.program.function()
        self.n, self.m = plant.x.size, plant.v.size
        self.branches = any(node.op == "where" for node in walk(plant.program.outputs))
        sizes = [WIDTHS, plant.widths.size, self.m, self.m, len(plant.program.constants)]
        self.settings = ca.SX.sym("settings", sum(sizes))
        parts = ca.vertsplit(self.settings, np.cumsum([0, *sizes]).tolist())
        _, self.widths, self.lower, self.upper, self.constants = parts

    def _at(self, t: Any, x: Any, v: Any) -> Any:
        return self.function(t, x, v, self.widths, self.constants, ca.SX(0, 1))

    def _compiled(self, inputs: list[Any], *outputs: Any) -> Any:
        return ca.Function("ilqg", [*inputs, self.settings], list(map(ca.densify, outputs)))

    def _jacobian(self, matrix: Any, variable: Any) -> Any:
        """In reverse mode, an undefined slope would leak out of a branch that is not taken."""
        return ca.jacobian(matrix, variable, {"allow_reverse": not self.branches})

    def _is_bulky(self, vector: Any, variable: Any) -> bool:
        """Whether the Jacobian, written out, would be too long to compile quickly."""
        if self.plant.is_quadratic:
            return False
        pattern = ca.jacobian_sparsity(vector, variable)
        estimate = ca.n_nodes(vector) * int(np.diff(pattern.T.colind()).max())
        if _MOST_WRITTEN_OUT < estimate <= _MOST_TRIED:
            estimate = ca.n_nodes(self._jacobian(vector, variable)) - 3 * pattern.nnz()
        return bool(estimate > _MOST_WRITTEN_OUT)

    def _curvature(self, slope: Any, pull: Any, variable: Any) -> Any:
        """From the cost's own, made convex, to that with the dynamics', as NEWTON goes to 1."""
        own, share = self._jacobian(slope, variable), self.settings[NEWTON]
        if self.plant.is_quadratic:
            return own
        convex = _nearly_convex(own)
        return convex + ca.if_else(
            share, share * (own + self._jacobian(pull, variable) - convex), 0
        )

    def field(self, name: str) -> tuple[Any, dict[str, Any]]:
        n, share = self.n, self.settings[NEWTON]
        sizes = (n, 1) if name == "curvature" else (0, 0)
        inputs = point, costate, growth = symbols(1 + n + self.m, *sizes)
        z = point[1:]
        drift, running, _, noise = self._at(point[0], z[:n], z[n:])
        if name == "curvature":
            slope = self._jacobian(running, z).T
            pull = self._jacobian(ca.dot(ca.if_else(share, costate * growth, 0), drift), z).T
            if self._is_bulky(slope + pull, z):
                return self._by_columns(inputs, slope + share * pull, z)
            return self._whole(inputs, self._curvature(slope, pull, z), math.inf)
        if name == "slope" and self._is_bulky(drift, z):
            return self._by_columns(inputs, drift, z)
        if name == "noise":
            return self._whole(inputs, noise, 0)
        varying = noise[:, : self.plant.varying_noises]
        source = {"slope": drift, "gradient": running, "noise_slope": varying}[name]
        return self._whole(inputs, self._jacobian(source, z), n)

    def _whole(self, inputs: list[Any], matrix: Any, controls: float) -> tuple[Any, dict[str, Any]]:
        matrix = ca.sparsify(matrix)
        changing = ca.vertcat(*inputs, self.settings[:WIDTHS], self.widths)
        constant = not ca.depends_on(matrix, changing)
        matrix = matrix if constant else finite(matrix, controls)
        values = ca.sparsity_cast(matrix, ca.Sparsity.dense(matrix.nnz(), 1))
        metadata = {"places": matrix.sparsity().get_triplet(), "constant": constant}
        return self._compiled([*inputs, *symbols(0)], values), metadata

    def _by_columns(self, inputs: list[Any], vector: Any, z: Any) -> tuple[Any, dict[str, Any]]:
        (direction,) = symbols(z.numel())
        column = finite(ca.jtimes(vector, z, direction))
        places = ca.Sparsity.dense(vector.numel(), z.numel()).get_triplet()
        return self._compiled([*inputs, direction], column), {"places": places, "constant": False}

    def step(self, scheme: Scheme, bounded: list[list[bool]]) -> Any:
        n, m, pitch = self.n, self.m, padded(max(self.n, self.m))
        sizes = n + TOTALS, 1 + n + m, (1 + m) * pitch, len(Step), n, (1 + n) * padded(n)
        inputs = carried, nominal, gains, row, aim, value = symbols(*sizes)
        x, gains = carried[:n], ca.reshape(gains, pitch, 1 + m)
        planned = nominal[1 + n :] + self.settings[STRIDE] * gains[:m, 0]
        v = self._clipped(planned - gains[:n, 1:].T @ (x - nominal[1 : 1 + n]), bounded)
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
        model = ca.reshape(value, padded(self.n), 1 + self.n)[: self.n, :]
        return model[:, 0] + (model[:, 1:] @ offset if self.n <= _FEW_STATES else 0)

    def _clipped(self, v: Any, bounded: list[list[bool]]) -> Any:
        for i, (has_lower, has_upper) in enumerate(zip(*bounded, strict=True)):
            v[i] = ca.fmax(v[i], self.lower[i]) if has_lower else v[i]
            v[i] = ca.fmin(v[i], self.upper[i]) if has_upper else v[i]
        return v

    def _terminal(self, x: Any, ending: Any) -> Any:
        return ending[1] * self._at(ending[0], x, ca.SX(self.m, 1))[2]

    def final_cost(self) -> Any:
        carried, ending = symbols(self.n + TOTALS, 2)
        cost = self._terminal(carried[: self.n], ending)
        # A state that has overflowed spoils the cost even if the cost does not read it.
        spoilt = ca.if_else(ca.norm_1(carried[: self.n]) < math.inf, 0, math.nan)
        totals = carried[self.n :] + ca.vertcat(cost + spoilt, ca.fabs(cost))
        return self._compiled([carried, ending], totals)

    def final_value(self) -> Any:
        x, ending = symbols(self.n, 2)
        slope = self._jacobian(self._terminal(x, ending), x).T
        (direction,) = symbols((1 + self.n) * self._is_bulky(slope, x))
        if direction.numel():
            rows = ca.if_else(direction[0], slope, ca.jtimes(slope, x, direction[1:]))
        else:
            rows = ca.horzcat(slope, self._curvature(slope, ca.SX(self.n, 1), x))
        rows = rows if self.plant.is_quadratic else finite(rows)
        padding = ca.SX(padded(self.n) - self.n, rows.size2())
        return self._compiled([x, ending, direction], ca.vec(ca.vertcat(rows, padding)))


# A plant's kernels are built one after another, so the last is the one to keep.
expressions_of = functools.lru_cache(maxsize=1)(Expressions)
