"""Rewards that lie beyond where paths have been seen to go, and that no slope leads them to.

A grid around the paths cannot feel a far well or a step in a payoff, and widening it once or twice
shows nothing. So each payoff is scanned along each axis. From the edge of the core, the chord that
falls most steeply ends at a lure, unless the payoff is convex on that side.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from dslc.compiler.problem import Problem
from dslc.dsl import nodes
from dslc.dsl.arrays import Array
from dslc.dsl.degree import degree
from dslc.dsl.evaluate import evaluate, substitute
from dslc.dsl.nodes import TIME, Node
from dslc.solvers.grid.axes import Core, Lure
from dslc.solvers.grid.terrain import Terrain

DISTANCES = np.geomspace(1e-3, 1e5, 4000)  # from the core's edge, in its extents
MOST_LINES = 16
MOST_LURES = 4
NARROWEST = 0.02  # a lure's width, as a share of its distance


def with_lures(problem: Problem, lands: Sequence[Terrain], cores: Sequence[Core]) -> list[Core]:
    """A core that gains none is returned itself."""
    found = list(cores)
    if not problem.u.size or not (payoffs := problem.remember("grid lures", lambda: _all(problem))):
        return found
    for a, terrain in enumerate(lands):
        for side in () if terrain.periodic else (-1, 1):
            for lure in _on_side(problem, payoffs, lands, terrain, cores[a], side):
                known = found[a].lures
                is_new = all(abs(lure.place - k.place) > 2 * (k.width + lure.width) for k in known)
                if is_new and len(known) < MOST_LURES:
                    found[a] = replace(found[a], lures=(*known, lure))
    return found


def _all(problem: Problem) -> list[Node]:
    """The payoffs that may hide one, under a control that does little."""
    costs = [problem.terminal, problem.running]
    costs += [s.cost for s in problem.stops if s.kind != "when"]
    for stop in problem.stops:
        if stop.kind == "when" and stop.trigger is not None:
            costs.append(nodes.where(stop.trigger, stop.cost, problem.terminal))
    idle = nodes.clip(nodes.zeros(problem.u.size), problem.lower, problem.upper)
    return [c for c in substitute(costs, {problem.u: idle}) if degree(c, problem.x) > 2]


def _on_side(
    problem: Problem,
    payoffs: list[Node],
    lands: Sequence[Terrain],
    terrain: Terrain,
    core: Core,
    side: int,
) -> Iterator[Lure]:
    edge, wall = core.high if side > 0 else core.low, terrain.walls[side > 0]
    marks = side * (terrain.warp(np.append(terrain.landmarks, wall.place)) - edge)
    scan = (core.high - core.low) * DISTANCES
    room = min(marks[-1] * (1 + 1e-9), 30.0 if terrain.is_logarithmic else scan[-1])
    distances = np.union1d(scan, marks * (1 + 1e-9))
    distances = np.append(0, distances[(scan[0] <= distances) & (distances <= room)])
    if len(distances) < 3:
        return
    states = np.repeat(_lines(problem, lands, terrain)[:, None], len(distances), 1)
    states[..., terrain.index] = terrain.unwarp(edge + side * distances)
    late = problem.start_time if problem.is_endless else problem.end
    for costs in evaluate(payoffs, {TIME: np.full((1, 1), late), problem.x: states[..., None]}):
        profile = np.where(np.isfinite(costs), costs, np.inf)[..., 0, 0].min(0)
        spans = np.abs(states[0, :, terrain.index] - states[0, 0, terrain.index])
        chords = np.nan_to_num((profile[1:] - profile[0]) / spans[1:], nan=0, neginf=0)
        best = int(chords.argmin())
        gain = profile[0] - profile[best + 1]
        is_hidden = chords[best] < 1.5 * min(chords[0], 0) and gain > 1e-9 * abs(profile[0])
        if is_hidden and (best < len(chords) - 1 or wall.kind in ("exit", "porous")):
            far = distances[best + 1]
            halfway = distances[np.flatnonzero(profile[: best + 1] > profile[0] - gain / 2)[-1]]
            yield Lure(float(edge + side * far), float(max(far - halfway, NARROWEST * far)))


def _lines(problem: Problem, lands: Sequence[Terrain], along: Terrain) -> Array:
    """States by rows, with the other axes at the start or at places that the model names."""
    places = [[start] for start in problem.start]
    for terrain in lands:
        if terrain is not along:
            places[terrain.index] += list(terrain.landmarks[:3])
    return np.array(list(itertools.islice(itertools.product(*places), MOST_LINES)))
