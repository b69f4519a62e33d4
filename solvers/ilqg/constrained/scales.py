"""Finds a problem's own units about a path, so that those it was written in do not matter."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np

from dslc.dsl.arrays import Array
from dslc.solvers.ilqg.constrained.workspace import Units, Workspace

_FAR, _FOLDS, _RUNAWAY = 1e8, 3.0, 10.0
_PROBE = 0.2  # of each unit


@lru_cache(maxsize=32)
def _scatter(rows: int, columns: int) -> Array:
    random = np.random.default_rng(0)
    sizes = _PROBE * random.uniform(0.5, 1, (rows, columns))
    return np.where(random.random(sizes.shape) < 0.5, -sizes, sizes)


def _largest(values: Array) -> Array:
    """In each column, of those that are finite."""
    sizes = np.abs(values)
    largest: Array = np.maximum.reduce(sizes, 0, initial=0.0)
    if not math.isfinite(sum(largest.tolist())):
        largest = sizes.max(axis=0, initial=0.0, where=sizes < np.inf)
    return largest


def control_units(work: Workspace, z: Array, growth: Callable[[], float]) -> Array:
    """Half a control's range; or else its size in z; or else the size at which it has an effect."""
    n, halves = work.n, (work.form.upper - work.form.lower) / 2
    sizes = _largest(z[:-1, n:])
    units = np.where(halves < np.inf, halves, np.where(sizes > 0, sizes, 1.0))
    unknown = np.flatnonzero((halves == np.inf) & (sizes == 0)).tolist()
    own = work.form.origin.size  # the others are lifts
    if pending := [i for i in unknown if i < own]:
        effect = _Effect(
            work, z, growth() * (z[0, n - 1] if work.form.is_free else work.window.longest)
        )
        found = {i: _effective_size(partial(effect, i)) for i in pending}
        units[pending] = [size or 1.0 for size in found.values()]
        known = [i for i in range(own) if found.get(i, 1.0)]
        # A control that moves nothing of known size is given the cost of the others.
        if len(known) < own and (
            price := max((effect.price(i, units[i]) for i in known), default=0)
        ):
            for i in set(pending) - set(known):
                units[i] = _effective_size(lambda size, i=i: effect.price(i, size) / price) or 1.0  # type: ignore[misc]
    units[[i for i in unknown if i >= own]] = units[:own].max(initial=0.0) or 1.0
    return units


class _Effect:
    """Of a steady push on one control: on the states and the constraints, beside their sizes."""

    def __init__(self, work: Workspace, z: Array, growth: float) -> None:
        """The push is read before an unstable mode, of this `growth` over the window, tells."""
        self.work, self.z = work, z
        self.seen = max(np.count_nonzero(growth * work.shares <= _FOLDS), 2)
        self.rows = [i for i, row in enumerate(work.form.rows) if row.limit is not None]
        self.unpushed = self._outcome(z)
        sizes = np.append(_largest(z[:, : work.n]), _largest(self.unpushed[:, work.n :]))
        self.weights = 1 / np.where(sizes > 0, sizes, np.inf)

    def __call__(self, control: int, size: float) -> float:
        changes = self._outcome(self._pushed(control, size)) - self.unpushed
        return float((_largest(changes) * self.weights).max())

    def price(self, control: int, size: float) -> float:
        pushed, unpushed = (
            self.work.survey(z).costs for z in (self._pushed(control, size), self.z)
        )
        return float(_largest((pushed - unpushed)[:, None])[0])

    def _pushed(self, control: int, size: float) -> Array:
        z = self.z.copy()
        z[:, self.work.n + control] += -size if self.work.form.upper[control] < np.inf else size
        return z

    def _outcome(self, z: Array) -> Array:
        rolled = self.work.rolled(z)
        margins = self.work.survey(rolled).margins[:, self.rows]
        return np.concatenate([rolled[:, : self.work.n], margins], axis=1)[: self.seen]


def _effective_size(effect: Callable[[float], float]) -> float:
    """Where the effect is about 1. That of an angle never grows, and it keeps the size 1.

    Zero if there is no effect at all.
    """
    size, found = 1.0, effect(1.0)
    if not found:  # it may have been lost in rounding
        size, found = _FAR, effect(_FAR)
    if not found:
        return 0.0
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
    if (units[:n] <= sizes[:n] / 3).any():
        reach = _reach(work, z, units, sizes[:n])
        units[:n] = np.maximum(units[:n], np.minimum(sizes[:n], reach))
        units[:n] = np.where(units[:n] <= 1e-6 * reach, reach, units[:n])
    units = np.where(units > 0, np.maximum(units, 1e-6 * sizes), np.where(sizes > 0, sizes, 1.0))
    here, near = work.survey(z), work.survey(_probe(work, z, units))
    changes = np.abs(near.costs - here.costs)
    cost = changes.sum(where=changes < np.inf) / _PROBE or abs(here.costs.sum())
    rows = np.maximum(_largest(here.margins), _largest(near.margins - here.margins) / _PROBE)
    kinks = np.maximum(_largest(here.kinks), _largest(near.kinks))
    cost = float(cost) if 0 < cost < np.inf else 1.0
    return Units(units, np.where(rows > 0, rows, 1.0), np.where(kinks > 0, kinks, 1.0), cost)


def _reach(work: Workspace, z: Array, units: Array, sizes: Array) -> Array:
    """How far a push moves each state, until those of known size have run away."""
    n, pushed = work.n, z.copy()
    weights = _scatter(2, work.m) * units[n:] / _PROBE / 2
    pushed[:, n:] += weights[0] + weights[1] * work.shares[:, None] / 2
    pushed[:, n:] = pushed[:, n:].clip(work.form.lower, work.form.upper)
    moves = np.abs(work.rolled(pushed)[:, :n] - z[0, :n])
    is_tame = (moves <= np.where(sizes > 0, _RUNAWAY * sizes, 1e100)).all(axis=1)
    return _largest(moves[: max(np.append(is_tame, False).argmin(), 3)])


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
