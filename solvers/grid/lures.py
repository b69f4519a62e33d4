"""Far places that matter, though paths have not been seen there: hidden rewards and rare landings.

A grid around the paths cannot feel a far well or a step in a payoff, and widening it once or twice
shows nothing. So each payoff is scanned along each axis. From the edge of the core, the chord that
falls most steeply ends at a lure, unless the payoff is convex on that side.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from dslc.compiler.laws import outcomes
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
BOTTOMLESS = 1e60
NARROWEST = 0.02  # a lure's width, as a share of its distance


def with_lures(problem: Problem, lands: Sequence[Terrain], cores: Sequence[Core]) -> list[Core]:
    """A core that gains none is returned itself."""
    found = list(cores)
    payoffs = problem.remember("grid lures", lambda: _all(problem)) if problem.u.size else []
    if not payoffs and not problem.jumps:
        return found
    for a, terrain in enumerate(lands):
        for side in () if terrain.periodic else (-1, 1):
            lures = [*_landings(problem, terrain, cores[a], side)]
            lures += _on_side(problem, payoffs, lands, terrain, cores[a], side) if payoffs else []
            for lure in lures:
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
    return [cost for cost in _idle(problem, costs) if degree(cost, problem.x) > 2]


def _idle(problem: Problem, roots: list[Node]) -> list[Node]:
    idle = nodes.clip(nodes.zeros(problem.u.size), problem.lower, problem.upper)
    return substitute(roots, {problem.u: idle})


def _landings(problem: Problem, terrain: Terrain, core: Core, side: int) -> Iterator[Lure]:
    """Where a jump from the start lands, if it is too rare for the core to have gone near."""

    def shifts() -> list[Node]:
        sized = [(j, size) for j in problem.jumps for _, size in outcomes(j.size, 8)]
        return _idle(problem, [substitute([j.shift], size)[0] for j, size in sized])

    inputs = {TIME: np.full((1, 1), problem.start_time), problem.x: problem.start[:, None]}
    moves = [s[terrain.index, 0] for s in evaluate(problem.remember("grid leaps", shifts), inputs)]
    places = problem.start[terrain.index] + np.array(moves)
    places = places[(terrain.walls[0].place < places) & (places < terrain.walls[1].place)]
    far = (side * (terrain.warp(places) - core.centre)).max(initial=0)
    if far > 1.5 * (core.high - core.low):
        yield Lure(core.centre + side * far, max(core.width, far / 8))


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
        far = distances[best + 1]
        # A payoff that falls ever further, steadily or in waves, has no place to aim for.
        beyond = chords[distances[1:] > 10 * far]
        is_alone = beyond.min() > chords[best] / 2 if len(beyond) else far < scan[-1] / 10
        is_alone &= gain < BOTTOMLESS  # it ends only where the arithmetic does
        if is_hidden and is_alone and (best < len(chords) - 1 or wall.kind in ("exit", "porous")):
            halfway = distances[np.flatnonzero(profile[: best + 1] > profile[0] - gain / 2)[-1]]
            yield Lure(float(edge + side * far), float(max(far - halfway, NARROWEST * far)))


def _lines(problem: Problem, lands: Sequence[Terrain], along: Terrain) -> Array:
    """States by rows, with the other axes at the start or at places that the model names."""
    places = [[start] for start in problem.start]
    for terrain in lands:
        if terrain is not along:
            places[terrain.index] += list(terrain.landmarks[:3])
    return np.array(list(itertools.islice(itertools.product(*places), MOST_LINES)))
