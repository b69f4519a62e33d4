"""Finds the best control at every node, starting from the last one.

Each combination of the finite controls is a track with continuous controls of its own, which
the scheme's kernel improves. A control that moves a jump's landing needs the whole quadrature
for each value tried, so it is searched for out here, by parabolas through three trials.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from dslc.compiler.minimiser import probes
from dslc.dsl.arrays import Array
from dslc.solvers.grid.kernels import bind
from dslc.solvers.grid.scheme import Scheme

STEPS = 3  # of the search, in one call of the kernel
COLD_CALLS, WARM_CALLS = 16, 3  # for the first choice, without and with a guess


class Chooser:
    """Writes into `control`. `price_jumps` fills the last of `inputs` for that control."""

    def __init__(
        self,
        scheme: Scheme,
        inputs: Sequence[Array],
        control: Array,
        price_jumps: Callable[[], None],
    ) -> None:
        assert scheme.choose is not None
        self.scheme, self.control, self.price_jumps = scheme, control, price_jumps
        self.time, _, self.states, *_, self.sudden = inputs
        size, count = control.shape
        self.tracks = np.repeat(scheme.controls.combinations()[:, None, :, None], count, 3)
        self.costs = np.empty((len(self.tracks), 1, 1, count))
        self.radii, self.reach = np.ones_like(self.tracks), np.ones_like(self.tracks)
        steered = any(leap.steered for leap in scheme.leaps)
        self.by_track = np.empty((len(self.tracks), 1, *self.sudden.shape)) if steered else None
        self.probes = np.zeros((STEPS if scheme.searches else 1, 1, size))
        self.drawn, self.calls, self.has_looked = 0, COLD_CALLS, False
        self.sequence = (
            probes(1024, size) if scheme.searches or scheme.steering else np.zeros((1, size))
        )
        sudden = self.sudden if self.by_track is None else self.by_track
        self._kernel = bind(
            scheme.choose,
            (len(self.tracks), len(self.probes), count),
            [*inputs[:-1], sudden, self.tracks, self.radii, self.probes],
            [self.tracks, self.costs, self.radii],
            shared=(0, 1, len(inputs) + 2),
        )

    def start_from(self, control: Array) -> None:
        searched = [*self.scheme.controls.continuous, *self.scheme.steering]
        self.tracks[:, 0, searched] = control[searched]
        self.radii[:] = self.reach[:] = 0.05 * np.abs(control) + 1e-3 * np.abs(control).mean()
        self.calls = WARM_CALLS

    def look_again(self) -> bool:
        """Makes the next search a thorough one, once. False if that could find nothing new."""
        is_due = (self.scheme.searches or bool(self.scheme.steering)) and not self.has_looked
        self.calls, self.has_looked = COLD_CALLS // 2 if is_due else 1, True
        return is_due

    def choose(self) -> None:
        scheme = self.scheme
        calls, self.calls = self.calls if scheme.searches or scheme.steering else 1, 1
        if self.by_track is None:
            self.price_jumps()
        for _ in range(calls):
            for j in scheme.steering:
                self._steer(j)
            if not scheme.steering:
                self._improve()
        if len(self.tracks) == 1:
            self.control[:] = self.tracks[0, 0]
        else:
            best = self.costs.argmin(0)[None]
            self.control[:] = np.take_along_axis(self.tracks, best, 0)[0, 0]

    def _draw(self, count: int) -> Array:
        self.drawn += count
        return self.sequence[np.arange(self.drawn - count, self.drawn) % len(self.sequence)]

    def _improve(self) -> None:
        if self.by_track is not None:
            for track, sudden in zip(self.tracks, self.by_track, strict=True):
                self.control[:] = track[0]
                self.price_jumps()
                sudden[0] = self.sudden
        if self.scheme.searches:
            self.probes[:, 0] = self._draw(STEPS)
        self._kernel()

    def _steer(self, j: int) -> None:
        controls = self.scheme.controls
        ends = [controls.lower[j], controls.upper[j]]
        lower, upper = self.scheme.payoffs.at(ends, self.time[0], self.states)
        best, least = self.tracks.copy(), np.full_like(self.costs, np.inf)

        def attempt(place: Array) -> tuple[Array, Array]:
            self.tracks[:] = best
            self.tracks[:, 0, j] = place = np.clip(place, lower, upper)
            self._improve()
            np.copyto(best, self.tracks, where=self.costs < least)
            np.minimum(least, self.costs, out=least)
            return place, self.costs[:, 0, 0].copy()

        reach = self.reach[:, 0, j]
        centre, middle = attempt(self.tracks[:, 0, j])
        (left, low), (right, high) = attempt(centre - reach), attempt(centre + reach)
        falls, rises = (middle - low) / (centre - left), (high - middle) / (right - centre)
        vertex = (left + centre) / 2 - falls * (right - left) / (2 * (rises - falls))
        attempt(np.where(rises > falls, np.nan_to_num(vertex), centre + reach * self._wild() / 10))
        share = self._draw(1)[0, j]
        bounded = controls.bounded[j].all()
        attempt(lower + share * (upper - lower) + 0 * centre if bounded else centre + self._wild())
        moved = np.abs(best[:, 0, j] - centre)
        reach[:] = np.maximum(np.maximum(1.5 * moved, reach / 4), 1e-4 * np.abs(centre) + 1e-12)
        self.tracks[:], self.costs[:] = best, least

    def _wild(self) -> float:
        """A step of either sign, and of any size from 1e-5 to 1e5."""
        share = self._draw(1)[0, 0] - 0.5
        return float(np.sign(share) * 10 ** (20 * abs(share) - 5))
