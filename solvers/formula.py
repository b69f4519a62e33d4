"""Tests an `expect V` formula against the HJB equation and the conditions that go with it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from dslc.compiler.problem import Problem
from dslc.dsl import nodes
from dslc.dsl.arrays import Array
from dslc.dsl.errors import ModelError
from dslc.dsl.evaluate import evaluate, parts
from dslc.dsl.model import Claim
from dslc.dsl.nodes import TIME, Node
from dslc.solvers.interface import Check
from dslc.solvers.residual import Equation, hjb_equation, scattered

TOLERANCE = 1e-5  # relative to the terms of each equation


def formula_checks(problem: Problem, claim: Claim) -> Iterator[Check]:
    if problem.failures:
        hint = "claim `expect value` instead"
        raise ModelError("one formula cannot give V in every failure mode", claim.span, hint)
    value = problem.sign * claim.expected
    inputs = _allowed_points(problem)
    equation = hjb_equation(problem, {problem.mode: value})
    residual, size = _least_residual(equation, inputs)
    share = residual / (size + 1e-3 * np.nanmax(size, initial=0) + 1e-300)
    anytime = [stop for stop in problem.stops if stop.dates is None]
    for kind, combine in (("adversarially", np.maximum), ("optimally", np.minimum)):
        for stop in (stop for stop in anytime if stop.kind == kind):
            share = combine(share, _gap(stop.cost, value, inputs))
    yield _worst("`expect V` in the HJB equation", share)
    if not problem.is_endless:
        final = problem.terminal
        for kind, op in (("adversarially", "max"), ("optimally", "min")):
            for stop in problem.stops:
                if stop.kind == kind and (stop.dates is None or problem.end in stop.dates):
                    final = nodes.apply(op, final, stop.cost)
        # A formula may divide by the time left.
        at_end = {**inputs, TIME: np.full((1, 1), problem.end * (1 - 1e-14))}
        scale = np.abs(evaluate([value], inputs)[0]).max()
        yield _worst("`expect V` at the horizon", _gap(final, value, at_end, scale))


def _worst(name: str, shares: Array) -> Check:
    worst = np.nan_to_num(np.abs(shares), nan=1.0, posinf=1.0).max()
    return Check(name, float(worst), TOLERANCE, f"relative, at {len(shares)} points")


def _gap(payment: Node, value: Node, inputs: Mapping[Node, Array], scale: float = 0) -> Array:
    paid, held = (found[:, 0, 0] for found in evaluate([payment, value], inputs))
    return np.asarray((paid - held) / (np.abs(paid) + np.abs(held) + scale + 1e-300))


def _allowed_points(problem: Problem) -> dict[Node, Array]:
    """Points beyond an exit or a limit are drawn towards the start until they are inside."""
    inputs = scattered(problem)
    exits = [s.trigger for s in problem.stops if s.kind == "when" and s.trigger is not None]
    margins = [
        c.margin for c in problem.constraints if problem.u.symbols.isdisjoint(c.margin.symbols)
    ]
    outside = nodes.apply(
        "largest", nodes.stack([0.0, *exits, *(nodes.apply("lt", m, 0) for m in margins)])
    )
    is_integer = (np.array(problem.state_kinds) == "integer")[:, None]
    for _ in range(40):
        nearer = (inputs[problem.x] + problem.start[:, None]) / 2
        nearer = np.where(is_integer, problem.start[:, None], nearer)
        inputs[problem.x] = np.where(evaluate([outside], inputs)[0], nearer, inputs[problem.x])
    return inputs


def _least_residual(equation: Equation, inputs: Mapping[Node, Array]) -> tuple[Array, Array]:
    """At each point, under the best control that a random search of shrinking width finds.

    This shares nothing with the solvers' minimiser, and needs no derivative or convexity.
    """
    problem, random = equation.problem, np.random.default_rng(0)
    lower, upper = evaluate([problem.lower, problem.upper], inputs)
    best = np.clip(np.zeros(lower.shape), lower, upper)
    least, size = np.full(len(best), np.inf), np.zeros(len(best))
    width, every = np.ones(best.shape), np.arange(len(best))
    for _ in range(60 + 40 * problem.u.size if problem.u.size else 1):
        shape = (24, *best.shape)
        steps = (
            width * random.normal(size=shape) * 10 ** random.uniform(-2, 2, (24, len(best), 1, 1))
        )
        steps *= random.uniform(size=shape) < 0.6
        trials = _on_choices(problem, np.clip(best + steps, lower, upper), random)
        residual, sizes, _ = equation.at({**inputs, problem.u: trials})
        winner = np.where(np.isnan(residual), np.inf, residual).argmin(0), every
        improved = residual[winner] < least
        moved = np.abs(trials[winner] - best).max(1, keepdims=True, initial=0)
        width = np.where(improved[:, None, None] & (moved > 0), np.sqrt(width * moved), width / 2)
        best = np.where(improved[:, None, None], trials[winner], best)
        least, size = (
            np.where(improved, residual[winner], least),
            np.where(improved, sizes[winner], size),
        )
    return least, size


def _on_choices(problem: Problem, trials: Array, random: np.random.Generator) -> Array:
    for control, (_, rows) in zip(problem.controls, parts(problem.u), strict=True):
        if control.choices is not None:
            trials[..., rows, :] = random.choice(control.choices, trials[..., rows, :].shape)
    return trials
