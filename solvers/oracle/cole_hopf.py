"""The oracle for problems that the Cole-Hopf transform makes linear, by quadrature.

With dx = (A x + a + G u) dt + s dW, a running cost u'R u + r'u + c, and a terminal cost g that sees
only y = L(T) x, in at most three directions:

    V = C(t) - log E[exp(-k g(Y))]/k,      Y ~ normal(L(t) x + m(t), S(t))

This needs G R^-1 G'/2 = k0 s s' in those directions; then k = k0 - risk aversion. Going back from
the horizon, L gains L A, m gains L (a + G u0), S gains L s s' L', and C the cost of the cheapest
control u0. With no control, k = -risk aversion, and k = 0 is the plain expectation.

The value at the start comes from the quadrature. The policy everywhere comes from the grid solver,
on the same problem in y alone.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from dslc.compiler.cole_hopf import coupling
from dslc.compiler.features import Feature, features
from dslc.compiler.problem import Problem
from dslc.compiler.quadratic import affine_parts, quadratic_parts
from dslc.compiler.timing import breakpoints
from dslc.dsl import nodes
from dslc.dsl.arrays import Array
from dslc.dsl.calculus import jacobian
from dslc.dsl.degree import degree, depends, is_zero
from dslc.dsl.errors import ModelError
from dslc.dsl.evaluate import evaluate, substitute
from dslc.dsl.model import State
from dslc.dsl.nodes import TIME, Node
from dslc.solvers.interface import Request, Result
from dslc.solvers.oracle import backward
from dslc.solvers.oracle.gaussian import Unbounded, tilted_gaussian
from dslc.solvers.policy import Policy, piecewise

NAME = "Cole-Hopf quadrature"
MOST_DIRECTIONS = 3
_FEATURES = {Feature.NOISE, Feature.RISK, Feature.DISCOUNT}


@dataclass(frozen=True)
class _Linearised:
    seen: Array  # L(T), with orthonormal rows
    sharpness: float  # k
    growth: Node  # A
    push: Node  # a + G u0
    least_cost: Node  # of u0
    cheapest: Node  # u0
    steering: Node  # u = u0 + steering V_x


def refusal(problem: Problem) -> str | None:
    found = problem.remember("cole-hopf", lambda: _linearised(problem))
    return found if isinstance(found, str) else None


def _linearised(problem: Problem) -> _Linearised | str:
    x, u, used = problem.x, problem.u, features(problem)
    if extra := [f for f in used if f not in _FEATURES]:
        return f"the model has {extra[0].value}"
    if Feature.DISCOUNT in used and (u.size or Feature.RISK in used):
        return "a discount meets a control or risk aversion"
    if Feature.NOISE not in used or degree(problem.drift, x, u) > 1:
        return "the state is not Gaussian without control"
    if depends(problem.running, x) or degree(problem.running, u) > 2:
        return "the running term is not just a quadratic cost of the control"
    seen = _directions(problem)
    if not 0 < len(seen) <= MOST_DIRECTIONS:
        return f"the terminal term does not depend on 1 to {MOST_DIRECTIONS} directions"
    drift, cost = affine_parts(problem.drift, problem), quadratic_parts(problem.running, problem)
    steering, sharpness = nodes.zeros(0, x.size), 0.0
    if u.size:
        (noise,) = substitute([problem.diffusion], {x: 0, u: 0})
        if any(node.value is None for node in (drift.control, cost.R, noise)):
            return "the control's effect, its cost or the noise varies in time"
        if np.linalg.eigvalsh(cost.R.array).min() <= 0:
            return "some control is free"
        steering = -nodes.apply("inv", cost.R) @ drift.control.T / 2
        view = seen if is_zero(drift.state) else np.eye(x.size)
        reach, spread = (
            (view @ m @ view.T).array for m in (-drift.control @ steering, noise @ noise.T)
        )
        if (ratio := coupling(reach, spread)) is None:
            return "the noise is not in proportion to the control's reach"
        sharpness = ratio
    cheapest = -nodes.apply("inv", cost.R) @ cost.r / 2 if u.size else u
    push, least = substitute([problem.drift, problem.running], {x: 0, u: cheapest})
    return _Linearised(
        seen, sharpness - float(problem.risk), drift.state, push, least, cheapest, steering
    )


def _directions(problem: Problem) -> Array:
    """An orthonormal basis for the linear parts through which the terminal term sees the state."""
    x, (terminal,) = problem.x, substitute([problem.terminal], {TIME: problem.horizon})
    linear = {node for node in nodes.walk([terminal]) if degree(node, x) <= 1}
    rows = [
        substitute([jacobian(nodes.reshape(node, node.size), x)], {x: 0})[0].array
        for node in nodes.walk([terminal], linear.__contains__)
        if node in linear and node.symbols
    ]
    stacked = np.vstack([np.zeros(x.size), *rows])
    stacked = stacked[stacked.any(1)]
    _, sizes, basis = np.linalg.svd(
        stacked / np.abs(stacked).max(1, keepdims=True), full_matrices=False
    )
    return np.eye(x.size) if (sizes > 1e-13).sum() == x.size else basis[sizes > 1e-13]


def _moments(problem: Problem, form: _Linearised) -> backward.Equations:
    """For the rows (L, m, S, C), the last column the same in each."""
    (k, n), discount = form.seen.shape, float(problem.discount)
    roots = substitute(
        [form.growth, form.push, problem.diffusion, form.least_cost], {problem.x: 0, problem.u: 0}
    )

    def rate(time: float, flat: Array) -> Array:
        rows = flat.reshape(k, -1)
        A, push, noise, cost = evaluate(roots, {TIME: np.full((1, 1), time)})
        L = rows[:, :n]
        return np.hstack(
            [L @ A, L @ push, L @ noise @ (L @ noise).T, cost - discount * rows[:, -1:]]
        ).ravel()

    def size(flat: Array) -> Array:
        blocks = np.split(np.abs(flat.reshape(k, -1)), [n, n + 1, n + 1 + k], axis=1)
        return np.hstack([block + block.max() for block in blocks]).ravel()

    return backward.Equations(rate, size, lambda _, flat: [flat.reshape(k, -1)[:, :n]])


def solve(problem: Problem, request: Request) -> Result:
    form = problem.remember("cole-hopf", lambda: _linearised(problem))
    assert isinstance(form, _Linearised)
    k, n = form.seen.shape
    times = np.array([problem.start_time, *breakpoints(problem), problem.end])
    last = np.hstack([form.seen, np.zeros((k, k + 2))])
    curves = backward.trace_back(_moments(problem, form), last.ravel(), times)
    L, offset, covariance, paid = np.split(
        curves.first.reshape(k, -1), [n, n + 1, n + 1 + k], axis=1
    )
    y = nodes.symbol("y", k)
    (terminal,) = substitute(
        [problem.terminal], {TIME: problem.horizon, problem.x: form.seen.T @ y}
    )
    weight = np.exp(-float(problem.discount) * (problem.end - problem.start_time))
    try:
        found = tilted_gaussian(
            terminal,
            y,
            L @ problem.start + offset[:, 0],
            covariance,
            form.sharpness,
            lambda value: request.allowed(paid.flat[0] + weight * value),
        )
    except Unbounded:
        against = "the control's cost" if form.sharpness > 0 else "risk aversion and Gaussian noise"
        raise ModelError(
            f"the value is unbounded: far out, the terminal term grows too fast for {against}",
            problem.model.lines.get("terminal"),
            "cap it, as with `min` or `max`, or bound the control",
        ) from None
    if found is None:
        reason = "The terminal term is undefined, too steep or too large where the state may end."
        return Result("failed", None, None, None, None, NAME, notes=(reason,))
    slope = weight * L.T @ found.gradient
    inputs = {TIME: np.full((1, 1), problem.start_time)}
    control = evaluate([form.cheapest + form.steering @ slope], inputs)[0][:, 0]
    return Result(
        status="converged",
        value=float(paid.flat[0] + weight * found.value),
        error=float(weight * found.error + 1e-11 * abs(paid.flat[0])),
        control=control,
        policy=lambda: _policy(problem, request, curves, y, terminal),
        method=NAME,
    )


def _policy(
    problem: Problem, request: Request, curves: backward.Curves, y: Node, terminal: Node
) -> Policy:
    from dslc.solvers import grid

    projected, L = problem, nodes.number(np.eye(problem.x.size))
    if y.size < problem.x.size:
        drift = affine_parts(problem.drift, problem)
        first = curves.first.reshape(y.size, -1)[:, : problem.x.size]
        L = piecewise(
            "L", *((None, first) if is_zero(drift.state) else (curves.knots, *curves.coefficients))
        )
        start = first @ problem.start
        projected = problem.rewritten(
            {problem.x: 0},
            states=(),
            drift=L @ problem.drift,
            diffusion=L @ problem.diffusion,
            terminal=terminal,
            start=start,
            region=np.full((y.size, 2), np.nan),
            state_names=tuple(f"y[{i + 1}]" for i in range(y.size)),
        )
        projected = replace(projected, states=(State("y", y, start, problem.states[0].span, True),))
    result = grid.SOLVER.run(projected, replace(request, options={}, budget=request.budget or 10.0))
    if result.policy is None:
        raise ModelError(f"the policy cannot be tabulated: {result.notes[0]}")
    policy = result.policy()
    return (
        policy
        if projected is problem
        else policy.seen_through(projected.x, L @ problem.x, problem.x)
    )
