"""Keeps a step inside the limits that the continuous process keeps: walls, barriers and periods.

A wall is a `constraint`, or the zero of a root's argument that no noise crosses, as in
`sqrt(v) dW`. A path that overshoots one keeps its deficit, and the model reads the nearest state
inside (full truncation: Lord, Koekkoek and van Dijk, 2010). So an overshoot gains nothing, and its
depth shrinks with the step, whereas the depth of a real breach converges.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np

from dslc.compiler.problem import Problem
from dslc.compiler.undefined import origin
from dslc.dsl import nodes
from dslc.dsl.calculus import gradient, jacobian
from dslc.dsl.degree import ZERO, degree, degrees, depends
from dslc.dsl.errors import Diagnostic, Span
from dslc.dsl.evaluate import substitute
from dslc.dsl.nodes import Node, apply, where
from dslc.dsl.reader import why_undefined
from dslc.solvers.simulation.symbols import STEP, Path, ratio

ROUNDING = 1e-4  # of the size of a limit's two sides, the least that counts as its room
BREACH = 2e-3  # of a limit's room, the depth that counts as breaking it


class Watch(Enum):
    """How a limit's margin moves, which decides how to count its breaches."""

    SMOOTH = auto()
    ROUGH = auto()  # noise may cross the limit and return within a step
    PLAIN = auto()  # it counts as it is seen


@dataclass(frozen=True, eq=False)
class Limit:
    """A scalar margin that must not be negative."""

    margin: Node
    breach: Diagnostic
    is_wall: bool = False
    is_terminal: bool = False
    rule: Span | None = None  # the constraint or the control; None for a root
    watch: Watch | None = None  # where breaking it is counted, and is no fault
    is_bound: bool = False
    slack: float = BREACH  # of its room, the depth that is not counted


def find_limits(problem: Problem, system: Problem) -> tuple[Limit, ...]:
    """`system` is the problem with its loop closed."""
    limits = list(_roots(problem))
    for written, closed in zip(problem.constraints, system.constraints, strict=True):
        if written.kind == "reflect":
            continue
        breach = Diagnostic(f"the policy breaks `{written.span.text}`", written.span)
        is_terminal = written.kind == "terminal"
        is_wall = not (is_terminal or written.equality or depends(written.margin, problem.u))
        for margin in _entries(closed.margin):
            sides = [margin, -margin] if written.equality else [margin]
            limits += [Limit(side, breach, is_wall, is_terminal, written.span) for side in sides]
    return tuple(limits)


def _entries(node: Node) -> list[Node]:
    column = nodes.reshape(node, node.size)
    return [column[i] for i in range(node.size)]


def _roots(problem: Problem) -> Iterator[Limit]:
    x, seen = problem.x, set()
    in_noise = set(nodes.walk([problem.diffusion]))
    # A root under an `if`, or in a payment, limits the state only when it is read.
    always_read = [problem.diffusion, problem.drift, problem.running]
    for root in nodes.walk(always_read, lambda node: node.op == "where"):
        inner = root.args[0] if _is_root(root) else None
        if inner is None or inner in seen or not inner.symbols or inner.symbols - x.symbols:
            continue
        if nodes.unnamed(inner).op == "abs" or (root not in in_noise and degree(inner, x) > 1):
            continue
        across = jacobian(nodes.reshape(inner, inner.size), x) @ problem.diffusion
        if (degrees([across], {root: ZERO})[0] == ZERO).all():
            seen.add(inner)
            span = origin(problem, root)
            what = span.text if span else root.op
            breach = Diagnostic(f"`{what}` has no value: {why_undefined(root)}", span)
            yield from (Limit(margin, breach, is_wall=True) for margin in _entries(inner))


def _is_root(node: Node) -> bool:
    power = node.args[1].value if node.op == "pow" else None
    return node.op == "sqrt" or (power is not None and bool(((power > 0) & (power % 1 > 0)).all()))


def inside(system: Problem, limits: tuple[Limit, ...]) -> Node:
    """The state that the model reads, by Newton's method on each wall in turn."""
    x = state = system.x
    for wall in (limit.margin for limit in limits if limit.is_wall):
        normal = gradient(wall, x) * _is_continuous(system)
        # The last pass overshoots, so that rounding leaves nothing outside.
        for reach in (1, 2) if degree(wall, x) <= 1 else (1, 1, 1, 2):
            margin, towards = substitute([wall, normal], {x: state})
            push = ratio(-reach * margin, nodes.dot(towards, towards)) * towards
            state = where(apply("lt", margin, 0), state + push, state)
    return state


def _is_continuous(system: Problem) -> Node:
    return nodes.number([kind != "integer" for kind in system.state_kinds])


def measured(path: Path, limits: tuple[Limit, ...], margins: list[Node], at_end: bool) -> Path:
    """Records how far the margins, one for each limit, have been from zero on either side."""
    counted = [
        nodes.zeros() if (limit.is_bound if at_end else limit.is_terminal) else -margin
        for limit, margin in zip(limits, margins, strict=True)
    ]
    sizes = [
        nodes.zeros()
        if limit.is_bound
        else apply("abs", margin) + ROUNDING * _size_of_sides(margin)
        for limit, margin in zip(limits, margins, strict=True)
    ]
    return replace(
        path,
        depth=apply("max", path.depth, nodes.stack(counted)),
        room=apply("max", path.room, nodes.stack(sizes)),
    )


def _size_of_sides(margin: Node) -> Node:
    while margin.op in ("neg", "gather"):
        margin = margin.args[0]
    return apply("largest", apply("abs", margin.args[0])) if margin.op == "sub" else nodes.zeros()


def barriers(system: Problem) -> list[tuple[Node, Node]]:
    """The scalar margin and the price of each reflecting barrier."""
    reflecting = [limit for limit in system.constraints if limit.kind == "reflect"]
    return [(margin, limit.cost) for limit in reflecting for margin in _entries(limit.margin)]


def reflected(system: Problem, start: Node, path: Path, noise: Node, uniforms: Node) -> Path:
    """Pushes by the lowest point of the Brownian bridge over the step (Lépingle, 1995)."""
    x = system.x
    for i, (margin, price) in enumerate(barriers(system)):
        (before,) = substitute([margin], {x: start})
        after, normal = substitute([margin, gradient(margin, x)], {x: path.x})
        variance = STEP * apply("sum", (normal.T @ noise) ** 2)
        reach = apply("sqrt", (after - before) ** 2 - 2 * variance * apply("log", uniforms[i]))
        length = apply("norm", normal)
        push = ratio(apply("max", (reach - before - after) / 2, 0), length)
        (cost,) = substitute([price], {x: path.x - ratio(after, length**2) * normal})
        path = replace(path, x=path.x + ratio(push, length) * normal)
        path = path.paying(where(apply("lt", 0, push), cost * push, 0))
    return path


def wrapped(system: Problem, state: Node) -> Node:
    if "periodic" not in system.state_kinds:
        return state
    entries = _entries(state)
    for i in np.flatnonzero(np.array(system.state_kinds) == "periodic"):
        first, last = (nodes.param("period", end) for end in system.state_limits[i])
        entries[i] -= (last - first) * apply("floor", (entries[i] - first) / (last - first))
    return nodes.stack(entries)
