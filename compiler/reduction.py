"""State reduction: write V = G + w, and drop the states that the equation of w does not hold.

G is the part of the terminal cost that depends on the dropped states, discounted to time t. It
must be a polynomial in the continuous states, so that Itô's formula holds with no term for a kink.
The problem of w has

    running   + drift'G_x + tr(diffusion diffusion' G_xx)/2 + caution |diffusion'G_x|^2/2
    drift     + caution diffusion diffusion'G_x        (the change of measure under risk aversion)
    a jump's cost + G(x + shift) - G(x),    a stop's cost - G,    terminal - G
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from dslc.compiler.bounds import with_bounds
from dslc.compiler.dependence import (
    additive_terms,
    possible_dependence,
    probed_dependence,
    probed_moves,
)
from dslc.compiler.growth import wildly_shaken
from dslc.compiler.hamiltonian import local_terms
from dslc.compiler.problem import Problem
from dslc.compiler.quadratic import continuous_state, why_not_riccati
from dslc.compiler.utility import Utility, exponential_utility, final_discount, with_risk_aversion
from dslc.dsl import nodes
from dslc.dsl.arrays import Array, Indices
from dslc.dsl.calculus import gradient, jacobian
from dslc.dsl.degree import ZERO, degree, degrees, is_zero
from dslc.dsl.evaluate import parts, substitute
from dslc.dsl.model import State
from dslc.dsl.nodes import Node


@dataclass(frozen=True, eq=False)
class Reduction:
    written: Problem
    problem: Problem  # what solvers get; in the same variables unless `changed`
    kept: Indices  # where each entry of `problem.x` stands in `written.x`
    dropped: tuple[str, ...] = ()
    shift: Node = nodes.zeros()  # noqa: RUF009 (nodes are immutable)
    utility: Utility | None = None

    @property
    def changed(self) -> bool:
        return bool(self.dropped) or self.utility is not None

    def restored(self, value: Node) -> Node:
        """The cost to go as written, from that of `problem` expressed in `written.x`."""
        shifted = self.shift + value
        return self.utility.restored(self.written, shifted) if self.utility else shifted

    def starting(self, time: float, state: Array) -> Reduction:
        written = self.written.starting(time, state)
        problem = self.problem.starting(time, state[self.kept])
        return replace(self, written=written, problem=problem)


def reduce(problem: Problem) -> Reduction:
    return replace(_reduced(with_bounds(problem)), written=problem)


def _reduced(problem: Problem) -> Reduction:
    # A written-out utility hides the structure, so it is unwrapped first, if that helps.
    if problem.horizon_range is None and (utility := exponential_utility(problem)):
        reduction = _drop_states(with_risk_aversion(problem, utility))
        if reduction.dropped or why_not_riccati(reduction.problem) is None:
            return replace(reduction, written=problem, utility=utility)
    return _drop_states(problem)


def _drop_states(problem: Problem) -> Reduction:
    """From all continuous states, keep whichever something still depends on, until none is."""
    dropped = {i for i, kind in enumerate(problem.state_kinds) if kind == "continuous"}
    terms = [factor * term for factor, term in additive_terms(problem.terminal, problem.x)]
    rough = [term for term in terms if degree(term, continuous_state(problem)) == np.inf]
    if problem.horizon_range is not None:
        dropped = set()
    dropped -= possible_dependence([*rough, *_rules(problem)], problem.x)
    if dropped and problem.terminal.symbols:  # the noise of G must average out
        dropped -= wildly_shaken(problem)
    while dropped:
        mask = np.isin(np.arange(problem.x.size), list(dropped))
        holds = [found.max() > 0 for found in degrees(terms, {problem.x: mask})]
        final = nodes.total(term for term, held in zip(terms, holds, strict=True) if held)
        rest = nodes.total(term for term, held in zip(terms, holds, strict=True) if not held)
        shifted = _shifted(problem, final_discount(problem) * final, rest)
        remaining = _remaining(shifted, np.flatnonzero(~mask))
        needed = probed_dependence(remaining, problem.x) & dropped
        needed = (
            needed or possible_dependence(_holding(remaining, problem, mask), problem.x) & dropped
        )
        if not needed and _pushes_change(problem, final):
            break
        if not needed:
            return _without(problem, shifted, mask, final_discount(problem) * final)
        dropped -= _with_their_causes(problem, needed)
    return Reduction(problem, problem, np.arange(problem.x.size))


def _with_their_causes(problem: Problem, needed: set[int]) -> set[int]:
    """And all that their drifts hold, so that a long chain takes one round and not one a link."""
    (moves,) = problem.remember("causes", lambda: probed_moves([problem.drift], problem.x))
    found, latest = set(needed), needed
    while latest := set(np.flatnonzero(moves[:, list(latest)].any(1)).tolist()) - found:
        found |= latest
    return found


def _rules(problem: Problem) -> Iterator[Node]:
    """The expressions that a shift leaves as they are; no state that they hold can be dropped."""
    yield from (problem.lower, problem.upper)
    for jump in problem.jumps:
        yield from (jump.rate, *(jump.size.arguments if jump.size else ()))
    yield from (stop.trigger for stop in problem.stops if stop.trigger is not None)
    for failure in problem.failures:
        yield from (failure.stuck, failure.cost)
        yield from [] if failure.rate is None else [failure.rate]
    for limit in problem.constraints:
        yield from (limit.margin, limit.cost)


def _pushes_change(problem: Problem, final: Node) -> bool:
    """Whether a barrier or a period moves a state that G holds, which no term of w pays for."""
    barriers = [limit.margin for limit in problem.constraints if limit.kind == "reflect"]
    moved = possible_dependence(barriers, problem.x)
    moved |= {i for i, kind in enumerate(problem.state_kinds) if kind == "periodic"}
    return bool(moved and moved & possible_dependence([final], problem.x))


def _shifted(problem: Problem, shift: Node, terminal: Node) -> Problem:
    """The problem of w, still in all the states."""
    x, noise = problem.x, problem.diffusion
    slope = gradient(shift, x)
    curvature = nodes.zeros(x.size, x.size) if is_zero(noise) else jacobian(slope, x)
    if is_zero((curvature @ noise) * noise):
        curvature = nodes.zeros(x.size, x.size)
    tilt = 0 if nodes.vanishes(problem.risk) else problem.caution * (noise @ (noise.T @ slope))
    jumps = [
        replace(jump, cost=jump.cost + substitute([shift], {x: x + jump.shift})[0] - shift)
        for jump in problem.jumps
    ]
    return replace(
        problem,
        running=local_terms(problem, slope, curvature),
        drift=problem.drift + tilt,
        jumps=tuple(jumps),
        stops=tuple(replace(stop, cost=stop.cost - shift) for stop in problem.stops),
        terminal=terminal,
    )


def _remaining(shifted: Problem, kept: Indices) -> list[Node]:
    remaining = [shifted.running, shifted.drift[kept], shifted.diffusion[kept]]
    remaining += [part for jump in shifted.jumps for part in (jump.shift[kept], jump.cost)]
    return [node for node in (*remaining, *(stop.cost for stop in shifted.stops)) if node.size]


def _holding(roots: list[Node], problem: Problem, mask: np.ndarray) -> list[Node]:
    found = degrees(roots, {problem.x: mask})
    return [root for root, entries in zip(roots, found, strict=True) if entries.max() > 0]


def _without(written: Problem, shifted: Problem, mask: np.ndarray, shift: Node) -> Reduction:
    # Solvers need some state, so where all are dropped the first stays on, at rest.
    kept = np.flatnonzero(~mask) if not mask.all() else np.array([0])
    # Any value will do for a dropped state; 0 leaves the least behind, but S/S needs another.
    remaining = degrees(_remaining(shifted, kept), {written.x: mask})
    stand_in = float(any(np.isposinf(found).any() for found in remaining))
    states, embedded = [], []
    for state, (_, rows) in zip(written.states, parts(written.x), strict=True):
        own = kept[(kept >= rows.start) & (kept < rows.stop)] - rows.start
        states += [part := _part_of(state, own)] * bool(len(own))
        places = np.where(mask[rows], len(own), np.cumsum(~mask[rows]) - 1)
        embedded.append(
            nodes.stack([part.symbol, stand_in])[places] if mask[rows].any() else part.symbol
        )

    def rows_of(node: Node) -> Node:
        return nodes.zeros(1, node.shape[1]) if mask.all() else _kept_rows(node, kept)

    noise = rows_of(shifted.diffusion)
    felt = np.flatnonzero((degrees([noise], {})[0] > ZERO).any(0))
    problem = shifted.rewritten(
        {written.x: nodes.stack(embedded)},
        drift=rows_of(shifted.drift),
        diffusion=noise.T[felt].T,
        jumps=tuple(replace(jump, shift=rows_of(jump.shift)) for jump in shifted.jumps),
        start=written.start[kept],
        region=written.region[kept],
        state_names=tuple(written.state_names[i] for i in kept),
        states=(),
    )
    names = tuple(name for name, gone in zip(written.state_names, mask, strict=True) if gone)
    return Reduction(written, replace(problem, states=tuple(states)), kept, names, shift)


def _kept_rows(node: Node, kept: Indices) -> Node:
    """Taken through sums and stacks, so that the dropped states' equations are left behind."""
    if node.op == "add" and node.args[0].shape == node.args[1].shape:
        taken = [_kept_rows(arg, kept) for arg in node.args]
        return nodes.total([term for term in taken if not is_zero(term)] or taken)
    if node.op != "stack":
        return node[kept]
    ends = np.cumsum([block.shape[0] for block in node.args])
    blocks = zip(node.args, ends - [block.shape[0] for block in node.args], ends, strict=True)
    return nodes.stack((b[kept[(kept >= i) & (kept < j)] - i] for b, i, j in blocks), node.shape[1])


def _part_of(state: State, own: Indices) -> State:
    if len(own) == state.symbol.size:
        return state
    return replace(state, symbol=nodes.symbol(state.name, len(own)), start=state.start[own])
