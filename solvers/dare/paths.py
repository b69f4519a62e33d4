"""Rough closed-loop paths, which say where to train and where the residual matters.

The first paths are the policy's own, from the start. The others are scouts. Half of those wait at
scattered places, in the `region` if there is one, and set off at random times. The other half push
the control off its best value, by about as much as the whole value could pay for.

states (steps + 1, paths, d);  modes (steps + 1, paths), each an index into the equations, or ENDED
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from dslc.compiler.problem import Problem
from dslc.dsl import nodes
from dslc.dsl.arrays import Array, Indices
from dslc.dsl.evaluate import evaluate
from dslc.dsl.nodes import TIME, Node
from dslc.solvers.dare.domain import Domain, last_time, times_at
from dslc.solvers.dare.equation import Equation, Equations, at_start, exited, length
from dslc.solvers.dare.wealth import wealth_in

Flags = NDArray[np.bool_]

ENDED = -1
LONGEST_MOVE, REACH = 2.5, 16.0  # in spreads: of one step, and from the centre
REGION_SHARE, OUTER_SHARE = 0.5, 0.15  # of the training points
REGION_PAD = 0.15  # of its width, since a value is least certain at the edge of its points
STEP_RANGE = 12  # the longest step over the shortest
OFFSETS = np.geomspace(1e-9, 1e9, 61)


@dataclass(frozen=True, eq=False)
class Points:
    t: Array
    x: Array
    mode: Indices
    path: Indices

    def __getitem__(self, chosen: Flags | Indices | slice) -> Points:
        return Points(self.t[chosen], self.x[chosen], self.mode[chosen], self.path[chosen])


@dataclass(frozen=True, eq=False)
class Cloud:
    times: Array
    states: Array
    modes: Indices
    own: int  # how many of the paths are the policy's own
    exits: Points  # just past the edge, where paths crossed it
    astray: Flags  # for each path: whether it was held back, broke a limit or became undefined

    def at(self, t: Array, path: Indices) -> Points:
        step = np.clip(np.searchsorted(self.times, t, side="right") - 1, 0, len(self.times) - 1)
        return Points(t, self.states[step, path], self.modes[step, path], path)

    def sample(self, problem: Problem, count: int, random: Generator) -> Points:
        """Up to `count` places where paths are running, and in the region."""
        tries = int(count / max((self.modes != ENDED).mean(), 0.05))
        shares = (np.arange(tries) + random.random(tries)) / tries
        # Without a horizon, paths soon spread so far that few would be near the start.
        t, _ = times_at(problem, shares**3 if problem.is_endless else shares)
        points = self.at(t, random.integers(len(self.astray), size=tries))
        points = points[points.mode != ENDED]
        kind, x = random.random((len(points.t), 1)), points.x
        # Rare paths can carry much of the error, so some points are pushed out beyond the others.
        away = (x - self.at(points.t, random.permutation(points.path)).x) * random.uniform(
            0, min(1, 2 / x.shape[1]), kind.shape
        )
        moved = x + away * (kind > 1 - OUTER_SHARE) * (
            np.array(problem.state_kinds) == "continuous"
        )
        if not np.isnan(problem.region).all():
            moved = np.where(kind < REGION_SHARE, _over_region(problem, x, random), moved)
        return replace(points, x=np.where(is_open(problem, points.t, moved)[:, None], moved, x))

    def visited(self, paths: slice = slice(None)) -> Array:
        """States at evenly spaced times, or the starts where all paths end at once."""
        steps = np.searchsorted(self.times, np.linspace(self.times[0], self.times[-1], 13)[:-1])
        steps = np.append(steps, len(self.times) - 1)
        found: Array = self.states[steps, paths][self.modes[steps, paths] != ENDED]
        return found if len(found) else self.states[0, paths]


def _holds(problem: Problem, condition: Node, t: float | Array, x: Array) -> Flags:
    if condition.value is not None:
        return np.full(len(x), bool(condition.value.any()))
    inputs = {TIME: np.reshape(t, (-1, 1, 1)), problem.x: x[..., None]}
    return np.asarray(evaluate([condition], inputs)[0].any((1, 2)))


def _breach(problem: Problem) -> Node:
    return nodes.apply("lt", nodes.stack([0.0, *(c.margin for c in problem.constraints)]), 0)


def is_open(problem: Problem, t: float | Array, x: Array) -> Flags:
    """Whether a path may be running there."""
    return ~(_holds(problem, exited(problem), t, x) | _holds(problem, _breach(problem), t, x))


def _over_region(problem: Problem, x: Array, random: Generator) -> Array:
    """With each state that has a region, a period or an integer range drawn evenly from it."""
    low, high = np.where(np.isnan(problem.region), problem.state_limits, problem.region).T
    is_whole = np.array(problem.state_kinds) == "integer"
    is_padded = np.isinf(problem.state_limits[:, 0])
    pad = REGION_PAD * is_padded * (high - low)
    # A region on one side of zero may be that of a state which cannot change its sign.
    low, high = (
        np.maximum(low - pad, np.where(low >= 0, low * (1 - is_padded / 2), -np.inf)),
        high + pad,
    )
    evenly = low + (high - low + is_whole) * random.uniform(1e-3, 1, x.shape)
    return np.where(np.isfinite(evenly), np.where(is_whole, np.floor(evenly), evenly), x)


def follow(
    equations: Equations,
    domain: Domain,
    counts: tuple[int, int],
    steps: int,
    random: Generator,
    end: float = np.inf,
    watch: Callable[[], None] = lambda: None,
) -> Cloud:
    """`counts` are of the policy's own paths and of scouts. Fast dynamics get more than `steps`."""
    walk = _Walk(list(equations.values()), domain, counts, random)
    end = min(end, last_time(walk.problem))
    longest = (end - walk.t) / steps
    while walk.t < end:
        watch()
        walk.advance(longest, end, walk.draw())
    return walk.cloud()


def twins(
    equations: Equations, domain: Domain, count: int, steps: int, random: Generator
) -> tuple[Cloud, Cloud]:
    """The policy's paths, and paths under the same noise that take two of their steps at once."""
    fine, coarse = (_Walk(list(equations.values()), domain, (count, 0), random) for _ in range(2))
    end = last_time(fine.problem)
    longest = (end - fine.t) / steps
    while fine.t < end:
        noise: list[Array] = []
        while len(noise) < 2 and fine.t < end:
            began, draws = fine.t, fine.draw()
            fine.advance(longest, end, draws)
            noise.append(draws * np.sqrt(fine.t - began))
        coarse.advance(np.inf, fine.t, np.sum(noise, 0) / np.sqrt(fine.t - coarse.t))
    return fine.cloud(), coarse.cloud()


class _Walk:
    def __init__(
        self, equations: list[Equation], domain: Domain, counts: tuple[int, int], random: Generator
    ) -> None:
        self.equations, self.domain, self.random = equations, domain, random
        self.problem = problem = equations[-1].problem
        self.own, total = counts[0], sum(counts)
        self.t, self.x = problem.start_time, np.tile(problem.start.astype(float), (total, 1))
        self.mode = np.full(total, len(equations) - 1)
        self.astray, self.birth = np.zeros(total, bool), np.full(total, self.t)
        self.offset = np.zeros((total, len(problem.mode)))
        self.exit, self.breach = exited(problem), _breach(problem)
        self.kinds = np.array(problem.state_kinds)
        self.has_floor = ~np.isnan(domain.floor)
        self.crossings: list[tuple[Points, Points]] = []
        self.before: tuple[Array, Array] | None = None
        pushed = counts[1] // 2 * bool(problem.u.size and np.isfinite(domain.spread).all())
        self._scatter(slice(self.own + pushed, total))
        if pushed:
            self.offset[self.own : self.own + pushed, problem.working] = self._offsets(pushed)
        self.moments = [(self.t, self.x, self.mode)]

    def cloud(self) -> Cloud:
        times, states, modes = map(np.array, zip(*self.moments, strict=True))
        return Cloud(times, states, modes, self.own, self._exits(), self.astray)

    def draw(self) -> Array:
        return self.random.standard_normal((len(self.x), self.problem.diffusion.shape[1]))

    def _scatter(self, chosen: slice) -> None:
        problem, domain, random, shape = (
            self.problem,
            self.domain,
            self.random,
            self.x[chosen].shape,
        )
        widths = domain.travel * random.uniform(0.5, 2, (shape[0], 1))
        x = domain.states(domain.coordinates(self.x[chosen]) + widths * random.normal(size=shape))
        x = _over_region(problem, x, random)
        is_allowed = is_open(problem, self.t, x) & ~(x <= domain.floor).any(1)
        self.x[chosen] = np.where(is_allowed[:, None], x, self.x[chosen])
        self.birth[chosen] = times_at(problem, np.maximum(random.uniform(-1, 1, shape[0]), 0))[0]

    def _offsets(self, count: int) -> Array:
        """For each control, the longest shifts up and down that cost less than the value."""
        equation, (t, x) = self.equations[-1], at_start(self.problem)
        _, best, lower, upper = (found[0, :, 0] for found in equation.control.at(t, x))
        size, worth = len(best), abs(equation.answers.at(t, x)[0].item())
        directions = np.concatenate([np.eye(size), -np.eye(size)])
        tried = np.clip(best + OFFSETS[:, None, None] * directions, lower, upper)
        controls = np.concatenate([best[None], tried.reshape(-1, size)])
        places = np.repeat(t, len(controls)), np.repeat(x, len(controls), 0)
        prices = equation.price.at(*places, controls)[0].ravel()
        extra = (prices[1:] - prices[0]).reshape(len(OFFSETS), -1) * length(self.problem)
        is_affordable = np.logical_and.accumulate(extra <= worth)
        shifts = np.where(is_affordable, np.abs(tried - best).sum(2), 0).max(0).reshape(2, size)
        turn = self.random.normal(size=(count, size))
        turn *= self.random.uniform(0, 1.4, (count, 1)) / np.linalg.norm(
            turn, axis=1, keepdims=True
        )
        offsets: Array = np.nan_to_num(turn * np.where(turn > 0, *shifts))
        return offsets

    def advance(self, longest: float, end: float, draws: Array) -> None:
        domain, y = self.domain, self.domain.coordinates(self.x)
        drift, shock, variance, events = self._motion(draws)
        if self.has_floor.any():
            height = np.where(self.has_floor, self.x - domain.floor, 1)
            shock, variance = shock / height, variance / height**2
            drift = drift / height - self.has_floor * variance / 2
        step = max(min(longest, self._natural_step(y, drift, events)), longest / STEP_RANGE)
        later = end if self.t + 1.01 * step >= end else self.t + step
        step = later - self.t
        size = (np.maximum(np.abs(drift) * step, np.sqrt(variance * step) / 2) / domain.spread).max(
            1
        )
        moves = (self.mode != ENDED) & (self.birth < later)
        move = (drift * step + shock * np.sqrt(step)) / np.maximum(size / LONGEST_MOVE, 1)[:, None]
        free, reach = y + move, REACH * domain.spread
        x = domain.states(np.clip(free, domain.centre - reach, domain.centre + reach))
        is_held = (size > LONGEST_MOVE) | (np.abs(free - domain.centre) > reach).any(1)
        mode, has_jumped = self._happen(x, events, step, moves)
        is_lost = moves & (
            ~np.isfinite(x).all(1)
            | (x <= domain.floor).any(1)
            | _holds(self.problem, self.breach, later, x)
        )
        self.astray |= is_lost | (moves & is_held)
        has_left = moves & ~is_lost & _holds(self.problem, self.exit, later, x)
        if (crossed := np.flatnonzero(has_left & ~has_jumped)).size:
            ends = ((self.t, self.x), (later, x))
            inside, outside = (
                Points(np.full(len(crossed), t), z[crossed], mode[crossed], crossed)
                for t, z in ends
            )
            self.crossings.append((inside, outside))
        self.t, self.mode = later, np.where(is_lost | has_left, ENDED, mode)
        self.x = self._wrapped(np.where((moves & ~is_lost)[:, None], x, self.x))
        self.moments.append((self.t, self.x, self.mode))

    def _motion(
        self, draws: Array
    ) -> tuple[Array, Array, Array, list[tuple[Equation, Indices, Array, Array]]]:
        """The drift, the noise for unit `draws`, its variance, and each mode's rates and shifts."""
        drift, shock, variance = np.zeros((3, *self.x.shape))
        events = []
        for i, equation in enumerate(self.equations):
            if not (rows := np.flatnonzero(self.mode == i)).size:
                continue
            offset = self.offset[rows][:, equation.problem.working]
            if wealth := wealth_in(self.problem):  # an amount is pushed by a share of wealth
                k = wealth.index
                offset = (
                    offset * (self.x[rows, k, None] / self.problem.start[k]) ** wealth.amounts.T
                )
            pull, noise, *chances = equation.motion.at(
                np.full(len(rows), self.t), self.x[rows], offset
            )
            drift[rows] = pull[..., 0]
            if noise.strides[0]:
                shock[rows], variance[rows] = (
                    np.einsum("nij,nj->ni", noise, draws[rows]),
                    (noise**2).sum(2),
                )
            else:
                shock[rows], variance[rows] = draws[rows] @ noise[0].T, (noise[0] ** 2).sum(1)
            if chances:
                events.append((equation, rows, chances[0][..., 0], chances[1]))
        return drift, shock, variance, events

    def _natural_step(
        self, y: Array, drift: Array, events: list[tuple[Equation, Indices, Array, Array]]
    ) -> float:
        """Short against the closed loop's stiffness and its rates, on the policy's paths."""
        own, rates = slice(self.own), [1e-300]
        scale = np.where(
            np.isfinite(self.domain.spread), self.domain.spread, np.abs(y).max(0) + 1e-300
        )
        now = y[own] / scale, drift[own] / scale
        if self.before is not None:
            moved, turned = (
                np.linalg.norm(a - b, axis=1) for a, b in zip(now, self.before, strict=True)
            )
            rates.append(2 * turned.sum() / moved.sum())
        if np.isfinite(self.domain.spread).all():
            rates.append(4 * np.abs(now[1]).max(1).mean())
        rates += [4 * float(np.median(rate.sum(1))) for _, _, rate, _ in events]
        self.before = now
        return float(1 / np.nanmax(rates))

    def _happen(
        self,
        x: Array,
        events: list[tuple[Equation, Indices, Array, Array]],
        step: float,
        moves: Flags,
    ) -> tuple[Indices, Flags]:
        """At most one event a path; its shift is added to `x`. Gives the modes and who had one."""
        mode, has_jumped = self.mode.copy(), np.zeros(len(x), bool)
        order = [equation.problem.mode for equation in self.equations]
        for equation, rows, rates, shifts in events:
            reached = np.cumsum(rates * step, 1)
            self.astray[rows] |= reached[:, -1] > 1
            which = (
                reached < self.random.random((len(rows), 1)) * np.maximum(reached[:, -1:], 1)
            ).sum(1)
            hit = np.flatnonzero((which < rates.shape[1]) & moves[rows])
            after = np.array(
                [order.index(e.mode) if e.mode is not None else ENDED for e in equation.events]
            )
            x[rows[hit]] += shifts[hit, which[hit]]
            mode[rows[hit]], has_jumped[rows[hit]] = after[which[hit]], True
        return mode, has_jumped

    def _wrapped(self, x: Array) -> Array:
        if (wraps := self.kinds == "periodic").any():
            low, high = self.problem.state_limits[wraps].T
            x[:, wraps] = low + (x[:, wraps] - low) % (high - low)
        return x

    def _exits(self) -> Points:
        """Bisects each step that crossed an edge."""
        if not self.crossings:
            return Points(self.birth, self.x, self.mode, self.mode)[:0]
        inside, outside = (
            np.concatenate([np.column_stack([points.t, points.x]) for points in side])
            for side in zip(*self.crossings, strict=True)
        )
        for _ in range(32):
            middle = (inside + outside) / 2
            is_out = _holds(self.problem, self.exit, middle[:, 0], middle[:, 1:])[:, None]
            inside, outside = np.where(is_out, inside, middle), np.where(is_out, middle, outside)
        mode, path = np.concatenate([[p.mode, p.path] for p, _ in self.crossings], axis=1)
        return Points(outside[:, 0], outside[:, 1:], mode, path)
