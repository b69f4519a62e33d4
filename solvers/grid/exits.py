"""Turns the conditions of `stop when` into margins, which are at least 0 where they hold."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dslc.compiler.problem import Problem
from dslc.dsl import nodes
from dslc.dsl.arrays import COMPARISONS, CONDITIONS
from dslc.dsl.degree import degrees
from dslc.dsl.evaluate import evaluate
from dslc.dsl.model import Stop
from dslc.dsl.nodes import TIME, Node, apply, where

SURE = 1e100  # the margin of a condition that no small move of the state changes


@dataclass(frozen=True, eq=False)
class Exit:
    """All of a problem's exits as one. Outside them, the cost is that of the nearest."""

    margin: Node
    cost: Node
    which: Node


def exit_stops(problem: Problem) -> list[Stop]:
    return [stop for stop in problem.stops if stop.kind == "when"]


def combined_exit(problem: Problem) -> Exit:
    margin, cost, which = nodes.number(-SURE), nodes.zeros(), nodes.number(-1)
    for i, stop in enumerate(exit_stops(problem)):
        assert stop.trigger is not None
        own = _margin(problem, stop.trigger)
        wins = apply("and", apply("lt", margin, 0), apply("le", margin, own))
        margin, cost, which = (
            apply("max", margin, own),
            where(wins, stop.cost, cost),
            where(wins, i, which),
        )
    return Exit(margin, cost, which)


def exit_condition(problem: Problem) -> Node:
    triggers = [stop.trigger for stop in exit_stops(problem) if stop.trigger is not None]
    return apply("largest", nodes.stack([0.0, *triggers]))


def has_exited(problem: Problem) -> bool:
    start = {TIME: nodes.as_matrix(problem.start_time), problem.x: problem.start[:, None]}
    return bool(evaluate([exit_condition(problem)], start)[0].item())


def aligned_margins(problem: Problem) -> Iterator[Node]:
    """Margins of which any one is enough to end the process."""
    pending = [_margin(problem, s.trigger) for s in exit_stops(problem) if s.trigger is not None]
    while pending:
        margin = nodes.unnamed(pending.pop())
        yield margin
        if margin.op == "max":
            pending += margin.args
        elif margin.op == "sub" and margin.args[1].value is not None:
            inner = nodes.unnamed(margin.args[0])
            if inner.op == "abs":
                pending += [sign * inner.args[0] - margin.args[1] for sign in (1, -1)]


def equalities(problem: Problem) -> list[Node]:
    """The comparisons in exits that ask a continuous state to equal something, or not to."""
    parts = nodes.walk([exit_condition(problem)])
    return [n for n in parts if n.op in ("eq", "ne") and _is_fluid(problem, n)]


def _is_fluid(problem: Problem, node: Node) -> bool:
    weights = [float(kind != "integer") for kind in problem.state_kinds]
    return bool(degrees([node], {problem.x: weights})[0].max() > 0)


def _margin(problem: Problem, condition: Node) -> Node:
    condition = nodes.unnamed(condition)
    if condition.op not in CONDITIONS or not _is_fluid(problem, condition):
        return where(condition, SURE, -SURE)
    if condition.op == "eq":
        # A continuous path first meets a level when it first reaches the other side of it.
        gap = condition.args[0] - condition.args[1]
        starts = [state.start for state in problem.states]
        start = {TIME: nodes.as_matrix(0.0), problem.x: np.concatenate(starts)[:, None]}
        return -gap if np.all(evaluate([gap], start)[0] > 0) else gap
    if condition.op in COMPARISONS:
        return condition.args[1] - condition.args[0]
    inner = [_margin(problem, part) for part in condition.args]
    if condition.op == "not":
        return -inner[0]
    return functools.reduce(
        functools.partial(apply, "min" if condition.op == "and" else "max"), inner
    )
