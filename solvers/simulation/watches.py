"""Counts the paths on which a policy under test breaks a constraint or asks beyond its bounds.

Paths are looked at once a step. Where noise moves a margin, that misses a share of the crossings
in proportion to the root of the step, so the count at 4h extrapolates the count at h. Where none
does, the depth is extrapolated instead, so that Euler's error on a limit is not counted.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from dslc.compiler.problem import Problem
from dslc.compiler.undefined import point
from dslc.dsl.arrays import Array
from dslc.dsl.calculus import gradient
from dslc.dsl.degree import depends, is_zero
from dslc.dsl.errors import Diagnostic, Span
from dslc.dsl.evaluate import evaluate
from dslc.dsl.nodes import Node
from dslc.solvers.simulation.limits import Limit, Watch, find_limits
from dslc.solvers.simulation.loop import Loop

PRECISE_BREACH = 2e-4  # of a limit's room; twice what constrained solvers allow themselves
GRAZE = 1e-9  # of a limit's room, which rounding explains
FADED = 1e-4  # of its strength at the start, noise that counts as gone at a boundary


def limits_of(problem: Problem, loop: Loop, is_precise: bool) -> tuple[Limit, ...]:
    """`is_precise` says that one path is integrated to a high order."""
    limits = find_limits(problem, loop.system)
    if not loop.terms.lenient:
        return limits
    # A rule may jump, so what it asks for is not extrapolated.
    watch = Watch.PLAIN if is_zero(loop.system.diffusion) or loop.terms.hold else Watch.ROUGH
    bounds = (
        Limit(-excess, Diagnostic("", span), rule=span, watch=watch, is_bound=True)
        for span, excess in loop.excesses.items()
    )
    if is_precise:
        limits = tuple(replace(x, slack=PRECISE_BREACH) if x.rule else x for x in limits)
    return (*(_lenient(limit, problem, loop) for limit in limits), *bounds)


def _lenient(limit: Limit, problem: Problem, loop: Loop) -> Limit:
    """A wall stays one until paths show that the policy does not keep to it."""
    if limit.rule is None:
        return limit
    is_released = limit.rule in loop.terms.released
    if limit.is_wall and not (is_released or _is_always_crossed(problem, limit.margin)):
        return limit
    holds_control = any(
        depends(written.margin, problem.u)
        for written in problem.constraints
        if written.span == limit.rule
    )
    # A policy may ride a limit on its controls, to the solver's tolerance.
    if holds_control or is_zero(gradient(limit.margin, problem.x).T @ loop.system.diffusion):
        return replace(limit, is_wall=False, watch=Watch.SMOOTH)
    watch = Watch.PLAIN if limit.is_terminal else Watch.ROUGH
    return replace(limit, is_wall=False, watch=watch, slack=GRAZE)


def _is_always_crossed(problem: Problem, margin: Node) -> bool:
    """Whether noise that no control can switch off crosses the boundary nearest to the start."""
    normal = gradient(margin, problem.x)
    roots, state, strengths = [margin, normal, normal.T @ problem.diffusion], problem.start, []
    for _ in range(8):  # Newton's method
        inputs = point(problem, problem.start_time, state, np.full(problem.u.size, np.nan))
        distance, towards, across = (found.ravel() for found in evaluate(roots, inputs))
        strengths.append(np.linalg.norm(across))
        state = state - distance * towards / (towards @ towards)
    return bool(strengths[-1] > FADED * strengths[0])


def watched_rules(limits: tuple[Limit, ...]) -> list[Span]:
    return list(dict.fromkeys(limit.rule for limit in limits if limit.watch and limit.rule))


def broken(limits: tuple[Limit, ...], depths: Array, rooms: Array) -> Array:
    """For each of `watched_rules` and each path, a figure whose mean is the share that broke it.

    `depths` are (levels, limits, paths), and `rooms` those of the finest level.
    """
    rules, refined = watched_rules(limits), len(depths) > 2
    fine, coarse = np.zeros((2, len(rules), depths.shape[-1]), bool)
    for i, limit in enumerate(limits):
        if limit.watch is None or limit.rule is None:
            continue
        row, slack = rules.index(limit.rule), limit.slack * rooms[i]
        seen = depths[-1, i] > slack
        if refined and limit.watch is Watch.SMOOTH:
            seen &= 2 * depths[-1, i] - depths[-2, i] > slack
        fine[row] |= seen
        coarse[row] |= depths[-3, i] > slack if refined and limit.watch is Watch.ROUGH else seen
    return 2.0 * fine - coarse
