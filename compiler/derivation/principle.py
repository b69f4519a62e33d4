"""Pontryagin's conditions, for a noise-free model with constraints or a free horizon.

There the value has kinks and may be infinite, and these say more than the HJB equation does.
"""

from __future__ import annotations

from collections.abc import Iterator

from dslc.compiler.derivation.algebra import op
from dslc.compiler.derivation.conditions import priced, slackness
from dslc.compiler.derivation.document import Entry, Equation, say
from dslc.compiler.derivation.hamiltonian import Hamiltonian
from dslc.compiler.derivation.rewriting import restacked
from dslc.compiler.features import is_random
from dslc.compiler.problem import Problem
from dslc.dsl.calculus import gradient
from dslc.dsl.nodes import TIME, Node

MOST_STATES = 24  # variables, each with an equation of its own


def _applies(problem: Problem) -> bool:
    bounds = problem.lower.symbols | problem.upper.symbols
    return bool(
        (problem.constraints or problem.horizon_range)
        and not (is_random(problem) or problem.is_endless or problem.stops or problem.failures)
        and all(limit.kind != "reflect" for limit in problem.constraints)
        and bounds.isdisjoint(problem.x.symbols)
        and len(problem.states) <= MOST_STATES
    )


def principle_entries(hamiltonian: Hamiltonian) -> Iterator[Entry]:
    if _applies(hamiltonian.problem):
        yield from _costates(hamiltonian)
        yield from _at_the_end(hamiltonian)


def _costates(hamiltonian: Hamiltonian) -> Iterator[Entry]:
    problem, show = hamiltonian.problem, hamiltonian.show
    limits = [limit for limit in problem.constraints if limit.kind == "path"]
    terms = [*hamiltonian.terms, *(priced(hamiltonian, limit) for limit in limits)]
    yield say("Along an optimal path the gradient of ", show(hamiltonian.value), " is the costate:")
    for block in hamiltonian.blocks:
        slopes = [-restacked(gradient(term, block.symbol)) for term in terms]
        rate = show.sum_of([problem.discount * block.slope, *slopes], block.symbol.shape)
        yield Equation(op("slope", show(block.slope), show(TIME)), rate)
    on_states = [c for c in limits if c.margin.symbols.isdisjoint(problem.u.symbols)]
    yield from slackness(hamiltonian, on_states)
    if on_states:
        yield say("The costate may jump where the path meets or leaves a limit on the state.")


def _at_the_end(hamiltonian: Hamiltonian) -> Iterator[Entry]:
    problem, show = hamiltonian.problem, hamiltonian.show
    limits = [limit for limit in problem.constraints if limit.kind == "terminal"]
    payoff = show.signed(problem.terminal)
    terms: list[Node] = [payoff, *(priced(hamiltonian, limit) for limit in limits)]
    prices = ", with a multiplier for each terminal constraint" * bool(limits)
    yield say(f"At the end{prices},")
    for block in hamiltonian.blocks:
        slope = show.sum_of((gradient(term, block.symbol) for term in terms), block.symbol.shape)
        yield Equation(show(block.slope), slope)
    yield from slackness(hamiltonian, limits)
    if problem.horizon_range:
        yield say("A horizon that is chosen strictly inside its range also has")
        ageing = [problem.discount * payoff, *(-gradient(term, TIME) for term in terms)]
        yield Equation(hamiltonian.name, show.sum_of(ageing), remark=say("at the end"))
