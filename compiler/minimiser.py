"""The minimiser of a Hamiltonian over the controls, written once as nodes for every back end.

    closed_form   where H is quadratic in the continuous controls
    search_step   otherwise: one safeguarded Newton step, and one from a fresh start
    by_bisection  for many controls that do not interact
    minimise      one of them, for every combination of the finite controls

A missing bound is replaced by FAR, so a control that comes out as FAR says that H has no minimum.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from dslc.compiler.problem import Problem
from dslc.dsl import nodes
from dslc.dsl.arrays import Array
from dslc.dsl.calculus import gradient, jacobian
from dslc.dsl.degree import ZERO, degree, degrees, depends
from dslc.dsl.evaluate import substitute
from dslc.dsl.nodes import Node, apply, where

FAR = 1e100
MOST_CREASES = 8
SEARCH_STEPS, HALVINGS = 32, 18
MOST_SEARCHED = 8  # controls, beyond which the search takes too long to write down
SMALLEST_CONTROL = 1e-12  # bisection resolves every power of ten above this


@dataclass(frozen=True, eq=False)
class ControlSet:
    u: Node
    lower: Node  # within FAR
    upper: Node
    bounded: Array  # a row for each component: whether it has a lower and an upper bound
    choices: tuple[Array | None, ...]  # None for a continuous component

    @property
    def continuous(self) -> list[int]:
        return [j for j, values in enumerate(self.choices) if values is None]

    @property
    def count(self) -> int:
        """Of the combinations."""
        return math.prod(len(values) for values in self.choices if values is not None)

    def combinations(self) -> Array:
        """A row for each setting of the finite controls, with 0 for the continuous ones."""
        each = [[0.0] if values is None else values for values in self.choices]
        return np.array(list(itertools.product(*each)), dtype=float)

    def confine(self, control: Node) -> Node:
        return nodes.clip(control, self.lower, self.upper)


@dataclass(frozen=True, eq=False)
class Trial:
    control: Node
    cost: Node  # infinite where the objective is undefined

    def or_better(self, other: Trial) -> Trial:
        wins = apply("lt", other.cost, self.cost)
        return Trial(where(wins, other.control, self.control), where(wins, other.cost, self.cost))


def control_set(problem: Problem) -> ControlSet:
    ends = [[end[j] for end in (problem.lower, problem.upper)] for j in range(problem.u.size)]
    bounded = [[end.value is None or math.isfinite(float(end)) for end in pair] for pair in ends]
    choices = tuple(
        None if control.choices is None else np.ravel(control.choices)
        for control in problem.controls
        for _ in range(control.symbol.size)
    )
    lower, upper = apply("max", problem.lower, -FAR), apply("min", problem.upper, FAR)
    return ControlSet(problem.u, lower, upper, np.array(bounded).reshape(-1, 2), choices)


def trial(objective: Node, controls: ControlSet, control: Node) -> Trial:
    (cost,) = substitute([objective], {controls.u: control})
    return Trial(control, where(apply("lt", cost, math.inf), cost, math.inf))


def minimise(objective: Node, controls: ControlSet, steps: int = SEARCH_STEPS) -> Node:
    """The best control as one expression. A kernel may prefer to loop over `search_step`."""
    exact, u = closed_form(objective, controls), controls.u
    if exact is None:
        slope = gradient(objective, u)
        if degree(slope, u) <= 1:  # each trial then costs little, however dear the coefficients
            slope, curvature = substitute([slope, jacobian(slope, u)], {u: 0})
            objective = nodes.dot(u, slope + curvature @ u / 2)
        elif len(controls.continuous) == u.size > MOST_SEARCHED and is_separable(slope, u):
            return by_bisection(slope, gradient(apply("sum", slope), u), controls)
    found = []
    for setting in controls.combinations():
        control, radius = controls.confine(nodes.number(setting)), nodes.number(setting * 0 + 1)
        if exact is not None:
            (control,) = substitute([exact], {controls.u: control})
        for probe in probes(steps * (exact is None), controls.u.size):
            best, radius = search_step(objective, controls, control, radius, nodes.number(probe))
            control = best.control
        found.append(trial(objective, controls, control))
    return _best(found).control


def closed_form(objective: Node, controls: ControlSet) -> Node | None:
    """The minimiser, in which the finite components of `u` still stand; None if there is none."""
    u, free = controls.u, controls.continuous
    if not free:
        return u
    if degrees([objective], {u: np.isin(np.arange(u.size), free) * 1.0})[0].max() > 2:
        return None
    slope = gradient(objective, u)
    origin = _with(u, dict.fromkeys(free, nodes.zeros()))
    slope, curvature = substitute([slope, jacobian(slope, u)], {u: origin})
    block = nodes.gather(curvature, np.add.outer(np.array(free) * u.size, free))
    if not (degrees([block], {})[0] > ZERO)[~np.eye(len(free), dtype=bool)].any():
        parabolas = {
            j: _parabola(slope[j], _entry(curvature, j), controls.lower[j], controls.upper[j])
            for j in free
        }
        return _with(u, parabolas)
    if controls.bounded[free].any() or block.value is None:
        return None
    if np.linalg.eigvalsh(block.value).min() <= 0:
        return None
    solved = -(apply("inv", block) @ slope[free])
    return _with(u, {j: solved[i] for i, j in enumerate(free)})


def _parabola(slope: Node, curvature: Node, lower: Node, upper: Node) -> Node:
    tilt = slope + curvature * (lower + upper) / 2
    falls = apply("or", apply("lt", tilt, 0), apply("lt", curvature, 0))
    end = where(apply("lt", 0, tilt), lower, where(falls, upper, 0))
    return nodes.clip(where(apply("lt", 0, curvature), -slope / curvature, end), lower, upper)


def is_separable(slope: Node, u: Node) -> bool:
    if u.size == 1:
        return True
    (curvature,) = degrees([jacobian(slope, u)], {})
    return not (curvature > ZERO)[~np.eye(u.size, dtype=bool)].any()


def by_bisection(slope: Node, bend: Node, controls: ControlSet) -> Node:
    """Where each entry of the slope turns positive: halving on a log scale, then Newton's step."""

    def control_at(place: Node) -> Node:
        return SMALLEST_CONTROL * apply("sinh", place)

    low, high = _place(controls.lower), _place(controls.upper)
    place, stride = (low + high) / 2, (high - low) / 2
    for _ in range(HALVINGS):
        stride = stride / 2
        (here,) = substitute([slope], {controls.u: control_at(place)})
        place = place + where(apply("lt", here, 0), stride, -stride)
    control = control_at(place)
    (step,) = substitute([-slope / bend], {controls.u: control})
    step = where(apply("lt", apply("abs", step), np.inf), step, 0)
    bracket = control_at(place - stride), control_at(place + stride)
    control = nodes.clip(control + step, *bracket)
    slopes = [
        substitute([slope], {controls.u: at})[0] for at in (nodes.number(0.5), nodes.number(1))
    ]
    return controls.confine(where(apply("or", *slopes), control, 0))  # 0 where it has no effect


def _place(control: Node) -> Node:
    size = apply("abs", control) / SMALLEST_CONTROL
    return apply("sign", control) * apply("log", size + apply("sqrt", size**2 + 1))


def probes(count: int, size: int) -> Array:
    """Rows that fill the unit cube evenly, which `search_step` turns into fresh starts."""
    root = 2.0
    for _ in range(30):  # the golden ratio of this dimension
        root = (1 + root) ** (1 / (size + 1))
    strides = root ** -np.arange(1.0, size + 1)
    return np.asarray((0.5 + np.outer(np.arange(count), strides)) % 1, dtype=float)


def search_step(
    objective: Node, controls: ControlSet, control: Node, radius: Node, probe: Node
) -> tuple[Trial, Node]:
    """A control that is no worse, and the distances at which to look next time.

    It tries Newton's step, a downhill step of `radius`, the bounds, the creases of the objective
    and a fresh start. Finite components stay as they are.
    """
    search = _Search(objective, controls)
    best = trial(objective, controls, controls.confine(control))
    radii = {}
    for j in controls.continuous:
        best, radii[j] = search.along(j, best, radius[j])
    others = [*search.together(best.control), search.afresh(best.control, probe)]
    best = _best([best, *(trial(objective, controls, controls.confine(c)) for c in others)])
    return best, _with(radius, radii)


class _Search:
    def __init__(self, objective: Node, controls: ControlSet) -> None:
        self.objective, self.controls = objective, controls
        self.slope = gradient(objective, controls.u)
        self.curvature = nodes.stack(
            gradient(self.slope[j], controls.u).T for j in range(controls.u.size)
        )

    def newton(self, j: int, control: Node) -> tuple[Node, Node]:
        """The slope in one component, and where Newton's step ends, short of the bounds."""
        derivatives = [self.slope[j], _entry(self.curvature, j)]
        slope, curvature = substitute(derivatives, {self.controls.u: control})
        room = [0.9 * (end[j] - control[j]) for end in (self.controls.lower, self.controls.upper)]
        return slope, control[j] + nodes.clip(-slope / apply("abs", curvature), *room)

    def along(self, j: int, best: Trial, radius: Node) -> tuple[Trial, Node]:
        control, lower, upper = best.control, self.controls.lower[j], self.controls.upper[j]
        slope, landing = self.newton(j, control)
        down = where(apply("lt", 0, slope), -radius, radius)
        places = [landing, nodes.clip(control[j] + down, lower, upper)]
        places += itertools.compress((lower, upper), self.controls.bounded[j])
        tried = (trial(self.objective, self.controls, _with(control, {j: p})) for p in places)
        best = _best([best, *tried])
        moved = apply("abs", best.control[j] - control[j])
        least = 1e-7 * apply("abs", best.control[j]) + 1e-14
        return best, apply("max", where(apply("lt", 0, moved), 3 * moved, radius / 4), least)

    def together(self, control: Node) -> Iterator[Node]:
        """Newton's step in all components, and the same step held to each crease."""
        u, several = self.controls.u, len(self.controls.continuous) > 1
        inverse, step = self._metric(control) if several else self._line()
        if several:
            yield control + step
        for crease in itertools.islice(_creases(self.objective, u), MOST_CREASES):
            gap, normal = substitute([crease, gradient(crease, u)], {u: control})
            across = inverse @ normal
            excess = (gap + nodes.dot(normal, step)) / nodes.dot(normal, across)
            yield control + step - across * excess

    def _line(self) -> tuple[Node, Node]:
        moves = np.array([values is None for values in self.controls.choices], dtype=float)
        return nodes.number(np.diag(moves)), nodes.zeros(len(moves))

    def _metric(self, control: Node) -> tuple[Node, Node]:
        """The inverse Hessian in the components that no bound holds, and Newton's step."""
        controls = self.controls
        slope, curvature = substitute([self.slope, self.curvature], {controls.u: control})
        bound = where(apply("lt", 0, slope), controls.lower, controls.upper)
        moves = self._line()[0] @ apply("ne", control, bound)
        sizes = nodes.stack(apply("abs", _entry(curvature, j)) for j in range(control.size))
        unit = where(moves, 1 / apply("sqrt", sizes + 1e-100), 0)
        scales = unit @ unit.T
        off_diagonal = where(scales, curvature * scales, 0) * (1 - np.eye(control.size))
        inverse = apply("inv", off_diagonal + (1 + 1e-9) * np.eye(control.size)) * scales
        return inverse, -(inverse @ where(moves, slope, 0))

    def afresh(self, control: Node, probe: Node) -> Node:
        free = self.controls.continuous
        start = _with(control, {j: self._start(j, probe[j]) for j in free})
        return _with(control, {j: _or_else(self.newton(j, start)[1], start[j]) for j in free})

    def _start(self, j: int, share: Node) -> Node:
        """Evenly between two bounds, and otherwise over fourteen powers of ten."""
        lower, upper = self.controls.lower[j], self.controls.upper[j]
        below, above = self.controls.bounded[j]
        if below and above:
            return lower + share * (upper - lower)
        if below or above:
            distance = apply("exp", 32 * share - 16)
            return lower + distance if below else upper - distance
        return apply("sign", share - 0.5) * apply("exp", 64 * apply("abs", share - 0.5) - 16)


def _creases(objective: Node, u: Node) -> Iterator[Node]:
    """Scalars at whose zeros the objective bends or breaks, or has a well however narrow."""

    def under(roots: list[Node], ops: tuple[str, ...]) -> list[Node]:
        held = nodes.walk(roots, lambda node: u.symbols.isdisjoint(node.symbols))
        return [node for node in held if node.op in ops and depends(node, u)]

    bends = under([objective], ("abs", "sign", "min", "max", "lt", "le", "eq", "ne"))
    gaps = [n.args[0] - n.args[1] if len(n.args) == 2 else n.args[0] for n in bends]
    bells = under([node.args[-1] for node in under([objective], ("exp", "div"))], ("pow",))
    gaps += [n.args[0] for n in bells if n.args[0].symbols <= u.symbols and n.args[0].args]
    for gap in gaps:
        entries = (nodes.reshape(gap, gap.size)[i] for i in range(gap.size))
        yield from (entry for entry in entries if depends(entry, u))


def _best(trials: Iterable[Trial]) -> Trial:
    best, *others = trials
    for other in others:
        best = best.or_better(other)
    return best


def _or_else(node: Node, fallback: Node) -> Node:
    return where(apply("lt", apply("abs", node), math.inf), node, fallback)


def _entry(matrix: Node, j: int) -> Node:
    return nodes.gather(matrix, np.array([[j * (matrix.shape[1] + 1)]]))


def _with(vector: Node, entries: dict[int, Node]) -> Node:
    return nodes.stack(entries[j] if j in entries else vector[j] for j in range(vector.size))
