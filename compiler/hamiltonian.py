"""The Hamiltonian, written once as nodes for every back end.

    H = running + drift'p + tr(diffusion diffusion' M)/2 + caution |diffusion'p|^2/2 + chances

Each chance (a jump, or a stop or failure at a rate) that changes the cost to go by D adds
rate E[D], or rate E[exp(caution D) - 1]/caution under risk aversion. The equation of V is
V_t + min_u H - discount V = 0.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping

from dslc.compiler.failures import mode_after
from dslc.compiler.laws import expectation
from dslc.compiler.problem import Mode, Problem
from dslc.dsl import nodes
from dslc.dsl.calculus import gradient, jacobian
from dslc.dsl.evaluate import substitute
from dslc.dsl.model import Law
from dslc.dsl.nodes import TIME, Node, apply

Average = Callable[[Node, Law | None], Node]  # over a jump's size


def local_terms(problem: Problem, slope: Node, curvature: Node) -> Node:
    """H without the chances, from the gradient p and the Hessian M of the value."""
    noise = problem.diffusion
    spread = apply("sum", (curvature @ noise) * noise) / 2
    return problem.running + nodes.dot(problem.drift, slope) + spread + risk_premium(problem, slope)


def risk_premium(problem: Problem, slope: Node) -> Node:
    if nodes.vanishes(problem.risk):
        return nodes.zeros()
    return problem.caution * apply("sum", (problem.diffusion.T @ slope) ** 2) / 2


def felt(problem: Problem, change: Node) -> Node:
    """What a sudden change in the cost to go adds to H, for each unit of its rate."""
    if nodes.vanishes(problem.risk):
        return change
    # 2 sinh(z/2) exp(z/2) is exp(z) - 1 without the cancellation as caution fades.
    half = problem.caution * change / 2
    return 2 * apply("sinh", half) * apply("exp", half) / problem.caution


def hamiltonian(
    problem: Problem, values: Mapping[Mode, Node], average: Average = expectation
) -> Node:
    """H for a value given as an expression in TIME and x, in this mode and those it fails into."""
    value, x = values[problem.mode], problem.x
    slope = gradient(value, x)
    terms = [local_terms(problem, slope, jacobian(slope, x))]
    for jump in problem.jumps:
        change = substitute([value], {x: x + jump.shift})[0] - value + jump.cost
        terms.append(jump.rate * average(felt(problem, change), jump.size))
    for stop in problem.stops:
        if stop.kind == "rate" and stop.trigger is not None:
            terms.append(stop.trigger * felt(problem, stop.cost - value))
    for failure in problem.failures:
        if failure.rate is not None:
            change = values[mode_after(problem, failure)] + failure.cost - value
            terms.append(failure.rate * felt(problem, change))
    return nodes.total(terms)


def residual(problem: Problem, values: Mapping[Mode, Node]) -> Node:
    """V_t + H - discount V, as a function of the control too."""
    value = values[problem.mode]
    return gradient(value, TIME) + hamiltonian(problem, values) - problem.discount * value
