"""Tests whether exp(k V) solves a linear equation, and gives the problem that it then solves.

With dx = (a + G u) dt + s dW and a running cost u'R u/2 + r'u + q, this needs

    G R^-1 G' = c s s'    for one constant c.

The value is then the certainty equivalent, at k = risk aversion - c, of the paths under the
cheapest control -R^-1 r. Exits, obstacles and reflection survive the transform.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dslc.compiler.features import Feature, features
from dslc.compiler.problem import Problem
from dslc.dsl import nodes
from dslc.dsl.arrays import NUMPY, Array
from dslc.dsl.calculus import gradient, jacobian
from dslc.dsl.degree import degree
from dslc.dsl.evaluate import lower, substitute
from dslc.dsl.nodes import Node

FEATURES = frozenset(
    {
        *(Feature.NOISE, Feature.STATE_NOISE, Feature.RISK, Feature.ENDLESS, Feature.REFLECTION),
        *(Feature.EXIT, Feature.OPTIMAL_STOP, Feature.ADVERSARIAL_STOP, Feature.PERIODIC_STATES),
    }
)
_RATIONAL = frozenset(
    {"add", "sub", "neg", "mul", "div", "matmul", "sum", "prod", "inv"}
    | {"named", "transpose", "gather", "stack", "diag"}
)
_TRIALS = 8


@dataclass(frozen=True, eq=False)
class Transform:
    passive: Problem  # no control, and k as its risk aversion; it has the same value
    coupling: float  # c, which is 1/temperature


def why_not_cole_hopf(problem: Problem) -> str | None:
    found = problem.remember("cole-hopf transform", lambda: _transformed(problem))
    return found if isinstance(found, str) else None


def transform(problem: Problem) -> Transform:
    """Of a problem for which `why_not_cole_hopf` gives no reason."""
    found = problem.remember("cole-hopf transform", lambda: _transformed(problem))
    assert isinstance(found, Transform), found
    return Transform(found.passive.starting(problem.start_time, problem.start), found.coupling)


def coupling(reach: Array, spread: Array) -> float | None:
    """The one c with reach = c spread, for covariances or batches of them, if there is one."""
    reaches, spreads = (np.diagonal(m, axis1=-2, axis2=-1) for m in (reach, spread))
    ratio = float(reaches.sum() / spreads.sum()) if spread.any() else 0.0
    size = np.sqrt(np.abs(reaches + ratio * spreads))
    slack = 1e-12 * size[..., :, None] * size[..., None, :]
    return ratio if (np.abs(reach - ratio * spread) <= slack).all() else None


def _transformed(problem: Problem) -> Transform | str:
    if reason := next(_obstacles(problem), None):
        return reason
    u = problem.u
    if not u.size:
        return Transform(problem, 0.0)
    slope = gradient(problem.running, u)
    G, R, r = substitute([jacobian(problem.drift, u), jacobian(slope, u), slope], {u: 0})
    if R.value is None and u.size > 1:
        return "the cost of several controls varies with time or the state"
    if R.value is not None and np.linalg.eigvalsh(R.value).min() <= 0:
        return "some control is free"
    inverse = nodes.apply("inv", R) if u.size > 1 else 1 / R
    (noise,) = substitute([problem.diffusion], {u: 0})
    found = coupling(*_as_rational([G @ inverse @ G.T, noise @ noise.T]))
    if found is None or found < 0:
        return "the noise is not in proportion to the control's reach"
    risk = nodes.param("sharpness", float(problem.risk) - found)
    passive = problem.rewritten({u: -(inverse @ r)}, controls=(), guess=None, risk=risk)
    return Transform(passive, found)


def _obstacles(problem: Problem) -> Iterator[str]:
    used = features(problem)
    yield from (f"the model has {f.value}" for f in used if f not in FEATURES)
    if Feature.NOISE not in used:
        yield "the model has no noise"
    if degree(problem.drift, problem.u) > 1:
        yield "the drift is not linear in the control"
    if degree(problem.running, problem.u) > 2:
        yield "the running term is not quadratic in the control"


def _as_rational(roots: list[Node]) -> list[Array]:
    """Values with each symbol and each function of one taken as a free random variable.

    What is left is rational, so an identity that holds here holds everywhere (Schwartz, 1980).
    """

    def is_free(node: Node) -> bool:
        whole_power = node.op == "pow" and node.args[1].value is not None
        whole_power = whole_power and not (node.args[1].array % 1).any()
        return node.value is None and node.op not in _RATIONAL and not whole_power

    random = np.random.default_rng(0)
    free = filter(is_free, nodes.walk(roots, is_free))
    known = {node: random.uniform(0.5, 1.5, (_TRIALS, *node.shape)) for node in free}
    with np.errstate(all="ignore"):
        values = lower(roots, NUMPY, known)
    return list(np.broadcast_arrays(*(values[root] for root in roots)))
