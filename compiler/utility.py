"""Recognises an exponential utility of the final state, which is risk aversion by another name."""

from __future__ import annotations

from dataclasses import dataclass, replace

from dslc.compiler.problem import Problem
from dslc.dsl import nodes
from dslc.dsl.degree import is_zero
from dslc.dsl.nodes import TIME, Node, apply


@dataclass(frozen=True)
class Utility:
    """The terminal cost is scale*exp(exponent) + offset, with constant scale and offset."""

    scale: Node
    exponent: Node
    offset: Node

    @property
    def caution(self) -> float:
        """With a negative scale, a large exponent is good, and the controller seeks risk in it."""
        return 1.0 if float(self.scale) > 0 else -1.0

    def restored(self, problem: Problem, equivalent: Node) -> Node:
        """The cost to go in the problem as written, from the certainty equivalent."""
        expected = self.scale * apply("exp", self.caution * equivalent) + self.offset
        return final_discount(problem) * expected


def final_discount(problem: Problem) -> Node:
    """What a payment at the horizon is worth at time t."""
    if nodes.vanishes(problem.discount) or problem.is_endless:
        return nodes.number(1)
    return apply("exp", -problem.discount * (problem.horizon - TIME))


def exponential_utility(problem: Problem) -> Utility | None:
    """Only where the terminal term is the one payment."""
    others = [problem.running, problem.risk, *(jump.cost for jump in problem.jumps)]
    others += [f.cost for f in problem.failures] + [limit.cost for limit in problem.constraints]
    if problem.stops or not all(map(is_zero, others)):
        return None
    utility = _exponential(problem.terminal, 0)
    return None if utility is None or nodes.vanishes(utility.scale) else utility


def with_risk_aversion(problem: Problem, utility: Utility) -> Problem:
    """The discount multiplies the result, so it stays out of the risk aversion."""
    terminal = utility.exponent if utility.caution > 0 else -utility.exponent
    risk = nodes.number(utility.caution)
    return replace(problem, terminal=terminal, risk=risk, discount=nodes.zeros())


def _exponential(node: Node, depth: int) -> Utility | None:
    node = nodes.unnamed(node)
    if node.value is not None or not node.args or depth > 12:
        return None
    a, b = node.args[0], node.args[-1]
    if node.op == "exp":
        return Utility(nodes.number(1), a, nodes.zeros())
    if node.op == "pow" and a.value is not None and float(a) > 0:
        return Utility(nodes.number(1), apply("log", a) * b, nodes.zeros())
    if node.op not in ("neg", "add", "sub", "mul", "div"):
        return None
    left, right = (_exponential(arg, depth + 1) for arg in (a, b))
    if node.op == "neg":
        return left and Utility(-left.scale, left.exponent, -left.offset)
    if left and right:
        if node.op in ("add", "sub") or not nodes.vanishes(left.offset**2 + right.offset**2):
            return None
        exponent = apply("add" if node.op == "mul" else "sub", left.exponent, right.exponent)
        return Utility(apply(node.op, left.scale, right.scale), exponent, nodes.zeros())
    if left and b.value is not None:
        scale = left.scale if node.op in ("add", "sub") else apply(node.op, left.scale, b)
        return Utility(scale, left.exponent, apply(node.op, left.offset, b))
    if right and a.value is not None and node.op != "div":
        scale = {"add": right.scale, "sub": -right.scale, "mul": a * right.scale}[node.op]
        return Utility(scale, right.exponent, apply(node.op, a, right.offset))
    return None
