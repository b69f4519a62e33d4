"""A policy as a stress test runs it: sampled and held, confined to bounds, free to break limits."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from dslc.compiler.problem import Problem
from dslc.compiler.widening import state_of, with_states
from dslc.dsl import nodes
from dslc.dsl.arrays import Array
from dslc.dsl.errors import Span
from dslc.dsl.evaluate import evaluate, parts
from dslc.dsl.nodes import TIME, Node, as_matrix
from dslc.solvers.policy import Policy

MOST_SAMPLES = 2**18


@dataclass(frozen=True)
class Terms:
    """The defaults are those of a solver's check."""

    hold: float | None = None  # the time between two looks at the state
    confined: bool = False  # the policy may ask for more than the bounds allow
    lenient: bool = False  # a broken constraint is counted, and is no fault
    released: frozenset[Span] = frozenset()  # constraints that are known to be no walls
    switches: tuple[float, ...] = ()  # times at which the policy jumps

    def samples(self, start: float, end: float) -> float:
        return (end - start) / self.hold if self.hold else 0.0

    def dates(self, start: float, end: float) -> Array:
        """Those that no step may straddle."""
        ticks = (self.hold or 0) * np.arange(math.ceil(self.samples(start, end)))
        return np.append(start + ticks, self.switches)


@dataclass(frozen=True, eq=False, kw_only=True)
class Trial(Policy):
    terms: Terms
    guide: Policy | None = None  # lends its value, as the control variate


def terms_of(policy: Policy) -> Terms:
    return policy.terms if isinstance(policy, Trial) else Terms()


def guide_of(policy: Policy) -> Policy:
    return policy.guide if isinstance(policy, Trial) and policy.guide else policy


def staged(problem: Problem, policy: Policy) -> Problem:
    """With its horizon fixed and, under a hold, the controls last asked for as a last state."""
    problem = policy.settled(problem)
    if not holds_controls(problem, policy):
        return problem
    point = {TIME: as_matrix(problem.start_time), problem.x: as_matrix(problem.start)}
    (first,) = evaluate([policy.modes[problem.mode].control], point)
    held = [state_of(nodes.symbol("held", problem.u.size), problem)]
    wider = problem.remember("with held controls", lambda: with_states(problem, held))
    return wider.starting(problem.start_time, np.append(problem.start, first))


def holds_controls(problem: Problem, policy: Policy) -> bool:
    return bool(terms_of(policy).hold and problem.controls)


def admissible(problem: Problem, wanted: Node) -> Node:
    """Within the controls' bounds, and the nearest of a finite set."""
    allowed = []
    for own, (_, rows) in zip(problem.controls, parts(problem.u), strict=True):
        if own.choices is None:
            allowed.append(nodes.clip(wanted[rows], own.lower, own.upper))
        else:
            middles = (own.choices[1:] + own.choices[:-1]) / 2
            rises = zip(middles, np.diff(own.choices), strict=True)
            above = (rise * nodes.apply("lt", middle, wanted[rows]) for middle, rise in rises)
            allowed.append(own.lower + nodes.total(above))
    return nodes.stack(allowed)
