"""Finds a problem's own units about a path, so that those it was written in do not matter."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np

from dslc.dsl.arrays import Array
from dslc.solvers.ilqg.constrained.workspace import Units, Workspace

_PROBE = 0.2  # of each unit


@lru_cache(maxsize=32)
def _scatter(rows: int, columns: int) -> Array:
    random = np.random.default_rng(0)
    sizes = _PROBE * random.uniform(0.5, 1, (rows, columns))
    return np.where(random.random(sizes.shape) < 0.5, -sizes, sizes)


def _largest(values: Array) -> Array:
    """In each column, of those that are finite."""
    sizes = np.abs(values)
    largest: Array = sizes.max(axis=0, initial=0.0, where=sizes < np.inf)
    return largest


def control_units(work: Workspace, z: Array) -> Array:
    """Half a control's range; or else its size in z; or else the size at which it has an effect."""
    n, halves = work.n, (work.form.upper - work.form.lower) / 2
    sizes = _largest(z[:-1, n:])
    units = np.where(halves < np.inf, halves, np.where(sizes > 0, sizes, 1.0))
    unknown = np.flatnonzero((halves == np.inf) & (sizes == 0))
    if len(unknown):
        effect = _Effect(work, z)
        for i in unknown[unknown < work.form.origin.size]:
            units[i] = _effective_size(partial(effect, n + i))
        units[unknown[unknown >= work.form.origin.size]] = (
            units[: work.form.origin.size].max(initial=0) or 1
        )
    return units


class _Effect:
    """Of a steady push on one control: on the states, and on the rows that hold controls."""

    def __init__(self, work: Workspace, z: Array) -> None:
        self.work, self.z, self.rows = work, z, work.form.of_kind("control")
        self.rows = [i for i in self.rows if work.form.rows[i].limit is not None]
        self.unpushed = self._outcome(z)
        sizes = np.append(_largest(z[:, : work.n]), _largest(self.unpushed[:, work.n :]))
        self.weights = 1 / np.where(sizes > 0, sizes, np.inf)

    def _outcome(self, z: Array) -> Array:
        states = self.work.rolled(z)[:, : self.work.n]
        return (
            np.hstack([states, self.work.survey(z).margins[:, self.rows]]) if self.rows else states
        )

    def __call__(self, column: int, size: float) -> float:
        z = self.z.copy()
        z[:, column] += -size if self.work.form.upper[column - self.work.n] < np.inf else size
        return float((_largest(self._outcome(z) - self.unpushed) * self.weights).max())


def _effective_size(effect: Callable[[float], float]) -> float:
    """Where the effect is about 1. That of an angle never grows, and it keeps the size 1."""
    size, found = 1.0, effect(1.0)
    for _ in range(12):
        if 0.2 < found < 5 or not found:
            break
        other = size / min(max(found**0.5 if found > 1 else found, 1e-3), 1e3)
        before, found = found, effect(other)
        if found < 5 and found / before < (other / size) ** 0.8 > 1:
            break
        size = other
    return size


def measured(work: Workspace, z: Array, controls: Array) -> Units:
    """A state's unit is how far it moves or, if it stays still, how far it could be moved."""
    form, n = work.form, work.n
    work.widths[:] = 0.0
    sizes, units = _largest(z), z.max(axis=0) - z.min(axis=0)
    units[n:], sizes[n:] = controls, 0.0
    if form.is_free:
        units[n - 1] = sizes[n - 1]
    for _ in range(n):
        reach = _largest(work.survey(_probe(work, z, units)).rates[:-1])
        units[:n] = np.maximum(units[:n], np.minimum(sizes[:n], reach))
        is_new = (units[:n] <= 1e-6 * reach) & (reach > 0)
        units[:n][is_new] = reach[is_new]
        if not is_new.any():
            break
    units = np.where(units > 0, np.maximum(units, 1e-6 * sizes), np.where(sizes > 0, sizes, 1.0))
    here, near = work.survey(z), work.survey(_probe(work, z, units))
    changes = np.abs(near.costs - here.costs)
    cost = changes.sum(where=changes < np.inf) / _PROBE or abs(here.costs.sum())
    rows = np.maximum(_largest(here.margins), _largest(near.margins - here.margins) / _PROBE)
    kinks = np.maximum(_largest(here.kinks), _largest(near.kinks))
    cost = float(cost) if 0 < cost < np.inf else 1.0
    return Units(units, np.where(rows > 0, rows, 1.0), np.where(kinks > 0, kinks, 1.0), cost)


def remeasured(work: Workspace, z: Array, old: Units) -> Units:
    """About a solved path. A control that it leaves idle shrinks only with the rest."""
    n, halves = work.n, (work.form.upper - work.form.lower) / 2
    sizes = _largest(z[:-1, n:])
    sizes = np.where(halves < np.inf, np.minimum(halves, 10 * sizes), sizes)
    change = float((sizes / old.z[n:]).max()) or 1.0
    return measured(work, z, np.maximum(sizes, min(change, 1.0) / 100 * old.z[n:]))


def _probe(work: Workspace, z: Array, units: Array) -> Array:
    probe: Array = z + units * _scatter(*z.shape)
    controls = probe[:, work.n :]
    np.minimum(np.maximum(controls, work.form.lower), work.form.upper, out=controls)
    return probe
