"""Finds the scalars through which a model's payments see the state: where the value will bend."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from dslc.compiler.features import rates
from dslc.compiler.problem import Problem
from dslc.dsl import nodes
from dslc.dsl.arrays import Array
from dslc.dsl.calculus import gradient
from dslc.dsl.degree import degree, depends
from dslc.dsl.evaluate import evaluate, substitute
from dslc.dsl.nodes import TIME, Node, apply
from dslc.solvers.simulation.exits import compared

MOST_CURVED, MOST_RIDGES, MOST_CONTESTS = 8, 24, 2
SOFTNESS = (0.1, 0.3, 1.0)  # of the spread between rivals
MOST_EXAMINED = 64  # candidates of each kind
SKEWED = 6.0  # times as long as the other tail
SAME = 0.9995  # a correlation of ranks above which two coordinates say the same
_PASSING = ("add", "sub", "neg", "mul", "div", "named", "transpose", "gather", "stack", "sum")


@dataclass(frozen=True)
class Coordinates:
    """Scalar nodes in the state."""

    keys: tuple[Node, ...]  # the model's own subexpressions
    axes: tuple[Node, ...]  # the states, with a periodic one as its sine and cosine
    payoffs: tuple[Node, ...]  # the terminal term first
    own: tuple[int | None, ...]  # for each axis, the key that says the same

    @property
    def has_spare_axes(self) -> bool:
        return bool(self.keys) and None in self.own

    def keys_alone(self) -> Coordinates:
        return replace(self, axes=self.keys, own=tuple(range(len(self.keys))))


def find_coordinates(problem: Problem, sample: Array, end: float) -> Coordinates:
    """`sample` holds typical states by columns. It only serves to drop what would be redundant."""
    x = problem.x
    lumps = [problem.terminal, *(stop.cost for stop in problem.stops)]
    lumps += [failure.cost for failure in problem.failures]
    sides = [
        side
        for stop in problem.stops
        if stop.kind == "when" and stop.trigger is not None
        for side in compared(stop.trigger)
    ]
    flows = [problem.running, *(rate for rate, _ in rates(problem))]
    frozen = {TIME: nodes.param("end", end), problem.u: nodes.zeros()}
    lumps, sides, flows = (substitute(roots, frozen) for roots in (lumps, sides, flows))
    roots = [root for root in (*sides, *lumps, *flows) if depends(root, x)]
    judge = _Judge(x, sample)
    curved = [c for c in _first(_curved(roots, sides, x)) if not judge.is_ridge(c)]
    ridges = judge.distinct(_first(_ridges(roots, x)))
    contests = _first(_contests(roots, x))[:MOST_CONTESTS]
    races = [part for rivals in contests for part in _softened(rivals, judge.spread(rivals))]
    if len(ridges) > MOST_RIDGES or races:  # then only those that mix states earn a spline
        ridges = [ridge for ridge in ridges if judge.mixes(ridge)][:MOST_RIDGES]
    keys = judge.distinct([*races, *curved[:MOST_CURVED], *ridges])
    axes = list(_axes(problem))
    payoffs = [lumps[0], *(c for c in (*lumps[1:], flows[0]) if degree(c, x) > 1)]
    tamed = judge.tamed([*keys, *axes])
    payoffs += [scalar for scalar, warped in tamed.items() if warped is not scalar]
    return Coordinates(
        tuple(tamed[key] for key in keys),
        tuple(tamed[axis] for axis in axes),
        tuple(dict.fromkeys(payoffs)),
        judge.matches(axes, keys),
    )


def _first(candidates: Iterator[Node]) -> list[Node]:
    return list(dict.fromkeys(candidates))[:MOST_EXAMINED]


def _entries(node: Node) -> list[Node]:
    flat = nodes.reshape(node, node.size)
    return [flat[i] for i in range(node.size)]


def _axes(problem: Problem) -> Iterator[Node]:
    for entry, kind, (low, high) in zip(
        _entries(problem.x), problem.state_kinds, problem.state_limits, strict=True
    ):
        if kind == "periodic":
            angle = entry * nodes.param("turn", 2 * np.pi / (high - low))
            yield from (apply("sin", angle), apply("cos", angle))
        else:
            yield entry


def _ridges(roots: list[Node], x: Node) -> Iterator[Node]:
    """The entries of the largest subexpressions that are linear in the state."""
    linear = {node for node in nodes.walk(roots) if degree(node, x) <= 1}
    for node in nodes.walk(roots, linear.__contains__):
        if node in linear and node.value is None:
            yield from _entries(node)[:MOST_EXAMINED]


def _curved(roots: list[Node], sides: list[Node], x: Node) -> Iterator[Node]:
    """The curved scalars that a function or a comparison acts on, outermost first."""
    inner = [
        arg
        for node in reversed(list(nodes.walk(roots)))
        if node.op not in (*_PASSING, "matmul") and not _is_contest(node, x)
        for arg in node.args
    ]
    smooth = (c for c in inner if not any(_is_contest(part, x) for part in nodes.walk([c])))
    return (c for c in (*sides, *smooth) if c.size == 1 and degree(c, x) > 1)


def _is_contest(node: Node, x: Node) -> bool:
    if node.op in ("largest", "smallest"):
        return depends(node, x)
    return node.op in ("max", "min") and node.size == 1 and all(depends(a, x) for a in node.args)


def _contests(roots: list[Node], x: Node) -> Iterator[Node]:
    """The rivals in each maximum, as a column; those of a minimum change sign."""
    taken: set[Node] = set()
    for node in reversed(list(nodes.walk(roots))):
        if node in taken or not _is_contest(node, x):
            continue
        kind = "max" if node.op in ("max", "largest") else "min"
        rivals, pending = [], list(node.args)
        while pending:
            if (part := nodes.unnamed(pending.pop())).op == kind and part.size == 1:
                taken.add(part)
                pending += part.args
            else:
                rivals += [entry for entry in _entries(part) if depends(entry, x)]
        yield nodes.stack(rivals) * (1 if kind == "max" else -1)


def _softened(rivals: Node, spread: float) -> list[Node]:
    """A smooth maximum, and how it grows with its softness, which tells how close the race is."""
    top = apply("largest", rivals)
    sharp, middle, soft = (
        width * apply("log", apply("sum", apply("exp", (rivals - top) / width)))
        for width in (nodes.param("softness", share * spread) for share in SOFTNESS)
    )
    return [top + middle, soft - middle, middle - sharp]


def _asinh(y: Node) -> Node:
    root = apply("sqrt", 1 + y**2)
    return nodes.where(apply("lt", y, 0), -apply("log", root - y), apply("log", root + y))


class _Judge:
    def __init__(self, x: Node, sample: Array) -> None:
        self.x, self.point = x, {x: sample.T[..., None]}

    def _orders(self, scalars: list[Node]) -> Array:
        """A row of centred ranks, of length 1, for each scalar; zeros for a constant."""
        (values,) = evaluate([nodes.stack(scalars)], self.point)
        values = np.nan_to_num(values[..., 0].T)
        ranks = np.array([np.searchsorted(np.sort(row), row) for row in values], dtype=float)
        ranks = ranks.reshape(values.shape)
        ranks -= ranks.mean(1, keepdims=True)
        ranks /= np.maximum(np.linalg.norm(ranks, axis=1, keepdims=True), 1e-300)
        return ranks

    def distinct(self, scalars: list[Node]) -> list[Node]:
        orders, kept = self._orders(scalars), list[int]()
        for i, order in enumerate(orders):
            if order.any() and not (np.abs(orders[kept] @ order) > SAME).any():
                kept.append(i)
        return [scalars[i] for i in kept]

    def matches(self, scalars: list[Node], others: list[Node]) -> tuple[int | None, ...]:
        alike = np.abs(self._orders(scalars) @ self._orders(others).T) > SAME
        return tuple(int(row.argmax()) if row.any() else None for row in alike)

    def tamed(self, scalars: list[Node]) -> dict[Node, Node]:
        """Each scalar itself, or one that is like its logarithm where it has a long tail."""
        values = np.nan_to_num(evaluate([nodes.stack(scalars)], self.point)[0][..., 0])
        found = {}
        for scalar, column in zip(scalars, values.T, strict=True):
            lowest, low, middle, high, highest = np.quantile(column, [0.02, 0.25, 0.5, 0.75, 0.98])
            short, long = sorted([middle - lowest, highest - middle])
            found[scalar] = scalar
            if long > SKEWED * short and high > low:
                y = (scalar - nodes.param("middle", middle)) / nodes.param(
                    "width", (high - low) / 4
                )
                found[scalar] = _asinh(y)
        return found

    def spread(self, column: Node) -> float:
        values = np.nan_to_num(evaluate([column], self.point)[0][..., 0])
        return float(np.median(values.std(1))) or 1.0

    def _slopes(self, scalar: Node) -> Array:
        slopes = evaluate([gradient(scalar, self.x)], self.point)[0][..., 0]
        slopes = np.nan_to_num(slopes, posinf=0, neginf=0)
        slopes /= np.maximum(np.abs(slopes).max(0), 1e-300)
        return slopes

    def is_ridge(self, scalar: Node) -> bool:
        """Whether it changes in one direction only."""
        sizes = np.linalg.svd(self._slopes(scalar), compute_uv=False)
        return bool((sizes[1:] <= 1e-9 * sizes[0]).all())

    def mixes(self, scalar: Node) -> bool:
        return bool(self._slopes(scalar).any(0).sum() > 1)
