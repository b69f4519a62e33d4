"""The policy for any value of one number, interpolated between exact ones that are solved on use.

Rungs are evenly spaced near 0 and in proportion further out, where a gain or a price acts by ratio.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from dslc.dsl.arrays import Array
from dslc.dsl.errors import ModelError
from dslc.solvers.online.estimator import Estimator
from dslc.solvers.online.trial import Episode

SPACING = 0.1  # of the rungs, as a share of their value; the error is of second order in it

Law = Callable[[float, Array], Array]  # the controls at a time, for states by rows


@dataclass(frozen=True, eq=False)
class Ladder:
    """`solve` raises ModelError for a value that leaves no optimum.

    An estimate there gets the nearest policy towards `typical`. A truth there is an error.
    """

    solve: Callable[[float], Law]
    reading: Callable[[Episode], Array]
    typical: float
    unit: float  # the size below which rungs are even
    estimator: Estimator | None
    method: str
    most_runs: int
    _rungs: dict[int, Law | ModelError] = field(default_factory=dict)

    def act(self, episode: Episode) -> Array:
        values, state, now = self.reading(episode)[:, 0], episode.state, episode.runs.time
        below = self._rung(values)
        low, high = self._value(below), self._value(below + 1)
        shares = ((values - low) / (high - low))[:, None]
        controls = np.empty((episode.count, episode.arena.beliefs.written.u.size))
        for rung in np.unique(below).tolist():
            rows = np.flatnonzero(below == rung)
            first, second = (law(now, state[rows]) for law in self._pair(rung))
            controls[rows] = first + shares[rows] * (second - first)
        return controls

    def _rung(self, values: Array | float) -> Array:
        return np.asarray(np.floor(np.arcsinh(values / self.unit) / SPACING - 0.5), int)

    def _value(self, rung: Array | int) -> Array:
        """None is 0, at which a model's structure may change."""
        return np.asarray(self.unit * np.sinh((rung + 0.5) * SPACING))

    def _pair(self, rung: int) -> tuple[Law, Law]:
        home = int(self._rung(self.typical))
        while True:
            found = [self._law(rung), self._law(rung + 1)]
            if laws := [law for law in found if not isinstance(law, ModelError)]:
                return laws[0], laws[-1]
            if rung == home or not self.estimator:
                assert isinstance(found[0], ModelError)
                raise found[0]
            rung += 1 if rung < home else -1

    def _law(self, rung: int) -> Law | ModelError:
        if rung not in self._rungs:
            try:
                self._rungs[rung] = self.solve(float(self._value(rung)))
            except ModelError as error:
                self._rungs[rung] = error
        return self._rungs[rung]
