"""What a model's structure says about each continuous state: its walls and its landmarks."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from dslc.compiler.failures import modes
from dslc.compiler.laws import outcomes
from dslc.compiler.problem import Problem
from dslc.compiler.timing import breaks_in
from dslc.dsl import nodes
from dslc.dsl.arrays import COMPARISONS, Array
from dslc.dsl.degree import degrees, depends, is_zero
from dslc.dsl.evaluate import evaluate, substitute
from dslc.dsl.model import Jump
from dslc.dsl.nodes import TIME, Node
from dslc.solvers.grid.exits import aligned_margins, has_exited

SAMPLES = 64
MOST_LANDMARKS, MOST_CROSSINGS = 12, 6
_BENDS = (*COMPARISONS, "min", "max", "abs", "sign")

# pole: paths come ever closer, so the axis is logarithmic.  natural: the dynamics turn back.
# porous: an exit beside which the value may jump, so the last node stands just inside.
WallKind = Literal["none", "pole", "natural", "exit", "porous", "reflect", "constraint"]


@dataclass(frozen=True, eq=False)
class Wall:
    place: float
    kind: WallKind
    price: Node | None = None  # of pushing the state by one unit, at a reflecting barrier


@dataclass(frozen=True, eq=False)
class Terrain:
    index: int  # in the state
    walls: tuple[Wall, Wall]
    landmarks: Array  # where an expression bends or changes sign, the bends first
    noisy: bool
    periodic: bool
    erupts: bool = False  # whether its noise grows faster than it does, far out

    @property
    def is_logarithmic(self) -> bool:
        return any(wall.kind == "pole" for wall in self.walls)

    def warp(self, x: Array) -> Array:
        """The coordinate in which the poles are infinitely far."""
        low, high = self.walls
        if not self.is_logarithmic:
            return x
        z = np.log(np.maximum(x - low.place, 1e-300)) if low.kind == "pole" else 0 * x
        return z - np.log(np.maximum(high.place - x, 1e-300)) if high.kind == "pole" else z

    def unwarp(self, z: Array) -> Array:
        low, high = self.walls
        if low.kind == high.kind == "pole":
            return np.asarray(low.place + (high.place - low.place) / (1 + np.exp(-z)))
        if low.kind == "pole":
            return low.place + np.exp(z)
        return high.place - np.exp(-z) if high.kind == "pole" else z


@dataclass(frozen=True)
class Threshold:
    """An expression that is slope * (x[index] - place)."""

    index: int
    place: float
    slope: float


def continuous_indices(problem: Problem) -> list[int]:
    return [k for k, kind in enumerate(problem.state_kinds) if kind != "integer"]


def entries(node: Node) -> list[Node]:
    return [nodes.gather(node, np.array([[i]])) for i in range(node.size)]


def threshold(problem: Problem, scalar: Node) -> Threshold | None:
    x = problem.x
    if not scalar.symbols or not scalar.symbols <= x.symbols:
        return None
    by_state = [degrees([scalar], {x: unit})[0].item() for unit in np.eye(x.size)]
    index = int(np.argmax(by_state))
    if by_state[index] != 1 or sum(order > 0 for order in by_state) > 1:
        return None

    def at(place: float) -> float:
        return float(evaluate([scalar], {x: np.full((x.size, 1), place)})[0].item())

    step = 2.0**200  # so long that the constant term cannot blur the slope
    slope = (at(step) - at(0)) / step
    if not (math.isfinite(slope) and slope):
        return None
    return Threshold(index, float(f"{-at(0) / slope:.15g}") + 0.0, slope)


def terrains(problem: Problem) -> list[Terrain]:
    """For the continuous states, in order. Which walls count depends on the start."""
    kept: dict[bytes, list[Terrain]] = problem.remember("grid terrains", dict)
    key = problem.start.tobytes()
    if (found := kept.get(key)) is None:
        found = [_terrain(problem, k) for k in continuous_indices(problem)]
        kept.clear()
        kept[key] = found
    return found


def _terrain(problem: Problem, k: int) -> Terrain:
    marks = _marks(problem)
    landmarks = np.array([*dict.fromkeys(m.place for m in marks if m.index == k)][:MOST_LANDMARKS])
    noisy = not is_zero(problem.diffusion[k])
    low, high = problem.state_limits[k]
    if problem.state_kinds[k] == "periodic":
        return Terrain(k, (Wall(low, "none"), Wall(high, "none")), landmarks, noisy, True)
    walls = _wall(problem, k, 1, landmarks), _wall(problem, k, -1, landmarks)
    if walls[0].place == walls[1].place:  # the state is stuck where it starts
        walls = Wall(low, "none"), Wall(high, "none")
    return Terrain(k, walls, landmarks, noisy, False, _erupts(problem, k))


def _erupts(problem: Problem, k: int) -> bool:
    """Such a state is no martingale even with no drift: it comes back from any height at once."""
    if not depends(problem.diffusion[k], problem.x):
        return False
    states = np.tile(problem.start[:, None], (2, 1, 1))
    states[:, k, 0] = (problem.start[k] or 1) * np.array([1e4, 1e6])
    inputs = {TIME: np.full((1, 1), problem.start_time), problem.x: states}
    inputs[problem.u] = np.ones((problem.u.size, 1))
    near, far = np.abs(evaluate([problem.diffusion[k]], inputs)[0]).max((1, 2))
    return bool(far > 110 * near)


def _marks(problem: Problem) -> list[Threshold]:
    return problem.remember("grid landmarks", lambda: _landmarks(problem))


def _landmarks(problem: Problem) -> list[Threshold]:
    x = problem.x
    order = [n for n in nodes.walk(problem.expressions()) if n.symbols and n.symbols <= x.symbols]
    gaps = [n.args[0] - n.args[1] if n.args[1:] else n.args[0] for n in order if n.op in _BENDS]
    sharp = [n.args[0] - n.args[1] for n in order if n.op in COMPARISONS]
    gaps += [n.args[1] - knot for n in order if n.op == "locate" for knot in n.args[0].array.flat]
    gaps += [n for n in order if n.op in ("add", "sub")]
    scalars = [entry for gap in gaps[:64] if gap.size <= x.size for entry in entries(gap)]
    found = {scalar: threshold(problem, scalar) for scalar in dict.fromkeys(scalars)}
    straight = [mark for mark in found.values() if mark]
    curved = [gap for gap in sharp[:MOST_LANDMARKS] if gap.size == 1 and not found.get(gap)]
    return [*(mark for gap in curved for mark in _crossings(problem, gap, straight)), *straight]


def _crossings(problem: Problem, gap: Node, known: list[Threshold]) -> list[Threshold]:
    """Where a curved function of one state changes sign, however briefly."""
    x = problem.x
    held = [k for k in range(x.size) if degrees([gap], {x: np.eye(x.size)[k]})[0].item() > 0]
    if len(held) != 1 or not gap.symbols <= x.symbols or held[0] not in continuous_indices(problem):
        return []
    k, along = held[0], nodes.symbol("along")
    (gap,) = substitute([gap], {x: along * np.ones((x.size, 1))})
    places = [problem.start[k], *(mark.place for mark in known if mark.index == k)]
    reach = 4 * (np.ptp(places) or abs(places[0]) or 2.5)
    ends = breaks_in([nodes.apply("le", gap, 0)], along, min(places) - reach, max(places) + reach)
    signs = np.sign(
        evaluate([gap], {along: ((ends[1:] + ends[:-1]) / 2)[:, None, None]})[0].ravel()
    )
    found = zip(ends[1:-1], signs[:-1], signs[1:], strict=True)
    marks = [Threshold(k, float(at), after) for at, before, after in found if before * after < 0]
    return marks if len(marks) <= MOST_CROSSINGS else []


def _wall(problem: Problem, k: int, inward: int, landmarks: Array) -> Wall:
    """The nearest one below the start (inward is 1) or above it (-1)."""
    start = problem.start[k]
    found = [*_written_walls(problem, k, inward), Wall(-inward * math.inf, "none")]
    wall = max(
        (w for w in found if inward * (start - w.place) >= 0), key=lambda w: inward * w.place
    )
    for place in sorted({0.0, 1.0, *landmarks}, key=lambda place: -inward * place):
        between = inward * wall.place <= inward * place <= inward * start
        kind = _natural_kind(problem, k, place, inward) if between else None
        if kind and (place != wall.place or kind == "pole"):
            return Wall(place, kind)
    if wall.kind == "constraint" and wall.place != start and _traps(problem, k, wall.place, inward):
        return replace(wall, kind="pole")
    return wall


def _written_walls(problem: Problem, k: int, inward: int) -> Iterator[Wall]:
    jumps = any(not is_zero(jump.shift[k]) for jump in problem.jumps)
    noise = problem.diffusion[k]
    porous = is_zero(noise) or (jumps and depends(noise, problem.u))
    porous = porous and not has_exited(problem)
    for margin in aligned_margins(problem):
        found = threshold(problem, margin)
        # A jump may pass over an exit that has a far side.
        edges = [found] if found else [] if jumps else _crossings(problem, margin, _marks(problem))
        for edge in edges:
            if edge.index == k and edge.slope * inward < 0:
                yield Wall(edge.place, "porous" if porous else "exit")
    for limit in problem.constraints:
        for found in filter(None, (threshold(problem, entry) for entry in entries(limit.margin))):
            if found.index == k and found.slope * inward > 0:
                reflects = limit.kind == "reflect"
                yield Wall(found.place, "reflect" if reflects else "constraint", limit.cost)


def _natural_kind(problem: Problem, k: int, place: float, inward: int) -> WallKind | None:
    """The noise must vanish there by its form; sampling can only show that paths do cross."""
    stays = True
    for mode in modes(problem).values():
        there = nodes.stack(place if i == k else mode.x[i] for i in range(mode.x.size))
        noise, drift = substitute([mode.diffusion[k], mode.drift[k]], {mode.x: there})
        if not is_zero(noise):
            return None
        shifts = [substitute([j.shift[k]], size)[0] for j in mode.jumps for _, size in _sizes(j)]
        landings = [inward * (mode.x[k] + shift - place) for shift in shifts]
        inputs = _samples(mode, k, place)
        if (evaluate([inward * drift], inputs)[0] < 0).any():
            return None
        nearby = _samples(mode, k, place + (problem.start[k] - place) / 8)
        if any((a < 0).any() for at in (inputs, nearby) for a in evaluate(landings, at)):
            return None
        stays &= is_zero(drift) and not any(a.any() for a in evaluate(landings, inputs))
    causes = [problem.diffusion, problem.drift, *(jump.shift for jump in problem.jumps)]
    moves = not all(is_zero(cause[k]) for cause in causes)
    if stays and moves and place != problem.start[k]:
        return "pole"
    # A drift that merely points inward is no wall: the domain would end there for no reason.
    return "natural" if not is_zero(problem.diffusion[k]) or (place == 0 and moves) else None


def _sizes(jump: Jump) -> list[tuple[Node, dict[Node, Node]]]:
    return outcomes(jump.size, 8)


def _traps(problem: Problem, k: int, place: float, inward: int) -> bool:
    """Whether no control seems to lead away from a limit, as at zero wealth with no income."""
    inputs = _samples(problem, k, place)
    drift, noise = evaluate([problem.drift[k], problem.diffusion[k]], inputs)
    leaves = (inward * drift > 0).any((1, 2)) & ~noise.any((1, 2))
    shifts = [substitute([j.shift[k]], size)[0] for j in problem.jumps for _, size in _sizes(j)]
    return not leaves.any() and not any((inward * a > 0).all() for a in evaluate(shifts, inputs))


def _samples(problem: Problem, k: int, place: float) -> dict[Node, Array]:
    """Times, states with one entry fixed, and controls, over many scales."""
    random = np.random.default_rng(0)

    def scattered(size: int) -> Array:
        shape = (SAMPLES, size, 1)
        return np.asarray(random.choice([-1, 0, 1], shape) * 10 ** random.uniform(-6, 8, shape))

    start = problem.start[:, None]
    states = start + scattered(problem.x.size)
    for i, kind in enumerate(problem.state_kinds):
        if kind == "integer":
            first, last = problem.state_limits[i].astype(int)
            states[:, i, 0] = random.integers(first, last + 1, SAMPLES)
        elif i != k and _keeps_its_sign(problem, i):
            states[:, i] = np.copysign(states[:, i], start[i])
    states[:, k] = place
    times = random.uniform(0, min(problem.end, 1e3), (SAMPLES, 1, 1))
    inputs = {TIME: times, problem.x: states}
    lower, upper = evaluate([problem.lower, problem.upper], inputs)
    return inputs | {problem.u: np.clip(scattered(problem.u.size), lower, upper)}


def _keeps_its_sign(problem: Problem, i: int) -> bool:
    there = nodes.stack(0.0 if j == i else problem.x[j] for j in range(problem.x.size))
    at_zero = substitute([problem.diffusion[i], problem.drift[i]], {problem.x: there})
    return all(map(is_zero, at_zero))
