"""The oracle for power and logarithmic utility of one wealth.

    V = a(t) f(x/x0) + b(t),      f(r) = r^p or log r,      amounts = (x/x0) v(t),  shares = v(t)

v minimises the Hamiltonian at the starting wealth x0, which is convex. The Hamiltonian has the form
of V, and so gives the rates of a and b. The unknown is y = |a|^(1/(1 - p)), which stays smooth
even where there is no bequest.
"""

from __future__ import annotations

from functools import partial

import numpy as np

from dslc.compiler import laws
from dslc.compiler.hamiltonian import hamiltonian
from dslc.compiler.homogeneous import Scaling, wealth_scaling
from dslc.compiler.powers import powers
from dslc.compiler.problem import Problem
from dslc.compiler.program import Program
from dslc.compiler.soundness import start_bounds
from dslc.compiler.timing import breakpoints, varies_in_time
from dslc.compiler.undefined import point
from dslc.dsl import nodes
from dslc.dsl.arrays import Array
from dslc.dsl.calculus import gradient, jacobian
from dslc.dsl.degree import depends
from dslc.dsl.errors import ModelError
from dslc.dsl.evaluate import evaluate, substitute
from dslc.dsl.model import Jump
from dslc.dsl.nodes import TIME, Node, apply
from dslc.solvers.interface import Request, Result
from dslc.solvers.oracle import backward
from dslc.solvers.policy import Feedback, Policy, piecewise

NAME = "Merton's solution"
FINE_POINTS, COARSE_POINTS = 60, 20  # for the size of a jump
POSITIVE = np.array([[0, np.inf]])
_KINKS = ("abs", "sign", "floor", "min", "max", "where", "locate")


def refusal(problem: Problem) -> str | None:
    scaling = wealth_scaling(problem)
    if isinstance(scaling, str):
        return scaling
    if problem.start[0] <= 0:
        return "wealth does not start positive"
    if problem.is_endless and (varies_in_time(problem) or float(problem.discount) <= 0):
        return "the horizon is infinite, and the data vary in time or nothing discounts them"
    times = np.linspace(problem.start_time, min(problem.end, problem.start_time + 1e3), 65)
    inputs = {TIME: times[:, None, None], problem.x: problem.start[:, None]}
    inputs[problem.u] = _inside(problem, scaling)[:, None]
    for jump in problem.jumps:
        if jump.size and jump.size.kind != "choice" and _may_ruin(problem, jump, inputs):
            return f"the bounds allow the jump {jump.name} to take all wealth"
    if not all(
        _is_convex(f * term, problem.u, inputs) for f, term in scaling.utilities
    ) or not _is_convex(problem.terminal, problem.x, inputs):
        return "the utility is not concave"
    for _, term in scaling.utilities:
        for power in powers(term, problem.u) or ():
            if not power.is_guarded and not (_least(power.base, problem, inputs) >= 0).all():
                return "consumption may be negative, where this utility means nothing"
    return None


def _is_convex(cost: Node, variable: Node, inputs: dict[Node, Array]) -> bool:
    """Of a term that is known to bend the same way everywhere."""
    (curvature,) = evaluate([jacobian(gradient(cost, variable), variable)], inputs)
    return bool((np.trace(curvature, axis1=-2, axis2=-1) >= 0).all())


def _least(linear: Node, problem: Problem, inputs: dict[Node, Array]) -> Array:
    """Over all the controls within the bounds."""
    roots = [linear, gradient(linear, problem.u), problem.lower, problem.upper]
    base, slope, low, high = evaluate(roots, inputs | {problem.u: 0 * inputs[problem.u]})
    with np.errstate(invalid="ignore"):
        worst = np.where(slope == 0, 0, np.minimum(slope * low, slope * high)).sum(-2)
    return np.asarray(base[..., 0] + worst)


def _may_ruin(problem: Problem, jump: Jump, inputs: dict[Node, Array]) -> bool:
    """A Gauss rule misses the far sizes that forbid leverage, so the bounds must forbid it."""
    assert jump.size is not None
    if jump.size.symbol.size > 1 or any(node.op in _KINKS for node in nodes.walk([jump.shift])):
        return True
    source = nodes.symbol("source")
    (shift,) = substitute([jump.shift], {jump.size.symbol: laws.draw(jump.size, source)})
    sizes = laws.dense_rule(jump.size, 101, 30)[1].reshape(-1, 1, 1, 1)
    least = _least(shift, problem, inputs | {source: sizes})
    return not (least >= -problem.start[0] * (1 + 1e-12)).all()


def _inside(problem: Problem, scaling: Scaling) -> Array:
    """Small positive controls, within the bounds."""
    return np.clip(0.01 * float(problem.start[0]) ** scaling.amounts, *start_bounds(problem))


class _Merton:
    def __init__(self, problem: Problem, scaling: Scaling, points: int) -> None:
        self.problem, self.scaling, self.power = problem, scaling, scaling.power
        self.sign = 1.0 if self.power < 0 else -1.0  # of a, for a cost that is convex and falls
        wealth = nodes.param("wealth", problem.start)
        self.ratio = problem.x / wealth
        self.shape = (
            self.ratio ** nodes.param("p", self.power) if self.power else apply("log", self.ratio)
        )
        x, u, a = problem.x, problem.u, nodes.symbol("a")
        solvent = nodes.where(apply("lt", 0, x), a * self.shape, np.nan)
        H = hamiltonian(
            scaling.scaled, {problem.mode: solvent}, partial(laws.expectation, smooth=points)
        )
        slope = gradient(H, u)
        parts = self.split(H, scaling.running_offset)
        roots = [H, parts, slope, jacobian(slope, u), problem.lower, problem.upper]
        program = Program([TIME, a, u], substitute(roots, {x: wealth}))
        self.time, self.a, self.v = np.zeros(1), np.zeros(1), _inside(problem, scaling)
        self.found = [np.zeros(root.size) for root in roots]
        given = [self.time, self.a, self.v, *program.extras()]
        self.evaluate = program.kernel().bind((1,), given, self.found, program.table)

    def split(self, node: Node, offset: Node) -> Node:
        """(a, b) with node + offset = a f(r) + b, where r = 1 at the node's own wealth."""
        if self.power:
            return nodes.stack([node, offset])
        x, u = self.problem.x, self.problem.u
        (doubled,) = substitute([node], {x: 2 * x, u: u * 2**self.scaling.amounts})
        return nodes.stack([(doubled - node) / np.log(2), node + offset])

    def best(self, time: float, y: float) -> Array:
        """Projected Newton steps from the last answer. Gives the (a, b) of the Hamiltonian."""
        self.time[0], self.a[0] = time, self.sign * np.float64(y) ** (1 - self.power)
        _, parts, slope, curvature, low, high = self.found
        resolution = 1e-15 * self.problem.start[0] ** self.scaling.amounts
        self.evaluate()
        self.v[:] = np.clip(self.v, low, high)
        self.evaluate()
        for _ in range(300):
            free = ~(((self.v <= low) & (slope > 0)) | ((self.v >= high) & (slope < 0)))
            matrix = curvature.reshape(len(free), len(free))[np.ix_(free, free)]
            if not (np.isfinite(matrix).all() and np.isfinite(slope[free]).all()):
                break
            size, step = np.sqrt(np.abs(np.diag(matrix))) + 1e-100, np.zeros(len(free))
            scaled = matrix / size / size[:, None] + 1e-14 * np.eye(len(size))
            step[free] = np.linalg.solve(scaled, -slope[free] / size) / size
            if (np.abs(step) <= 1e-11 * np.abs(self.v) + resolution).all():
                return parts.copy()
            self._search(step)
        self.v[:] = _inside(self.problem, self.scaling)
        return np.full(2, np.nan)

    def _search(self, step: Array) -> None:
        H, _, slope, _, low, high = self.found
        start = self.v.copy()
        ceiling = H[0] + 1e-12 * (abs(H[0]) + np.abs(slope) @ np.abs(start))
        for halvings in range(80):
            self.v[:] = np.clip(start + step / 2**halvings, low, high)
            self.evaluate()
            if H[0] <= ceiling and np.isfinite(slope).all():
                return

    def rate(self, time: float, state: Array) -> Array:
        (y, b), discount = state, float(self.problem.discount)
        a_rate, b_rate = self.best(time, y) if y > 0 else (np.nan, np.nan)
        growth = (a_rate / self.a[0] - discount) / (1 - self.power)
        return np.array([y * growth, b_rate - discount * b])

    def outputs(self, time: float, state: Array) -> list[Array]:
        """y, b, and the controls times y, which stay finite where there is no bequest."""
        self.best(time, state[0])
        return list(np.concatenate([state, self.v * state[0]]).reshape(-1, 1, 1))

    def sizes(self, state: Array) -> Array:
        return np.array([state[0], abs(state[1]) + 10 * state[0] ** (1 - self.power)])

    def value(self, state: Array) -> float:
        return float(state[1] + (self.sign * state[0] ** (1 - self.power) if self.power else 0))

    def last(self) -> Array:
        problem = self.problem
        final = self.split(self.scaling.scaled.terminal, self.scaling.terminal_offset)
        a, b = evaluate([final], point(problem, problem.end, problem.start, self.v))[0].ravel()
        if a:
            return np.array([abs(a) ** (1 / (1 - self.power)), b])
        # With no bequest, start a moment early, with the y of spending everything in that moment.
        moment, y = 1e-11 * problem.end, problem.start[0] ** (self.power / (1 - self.power))
        for _ in range(20):
            rate = self.rate(problem.end - moment, np.array([y, b]))[0]
            y = np.sqrt(y * moment * np.fmax(rate, 0)) or y
        if not rate > 0:
            raise backward.Escape(problem.end)
        return np.array([y, b])

    def stationary(self) -> Array:
        from scipy.optimize import brentq

        def growth(log_y: float) -> float:
            return float(self.rate(0, np.array([np.exp(log_y), 0]))[0])

        near = np.log(self.problem.start[0]) * self.power / (1 - self.power)
        for width in (2, 5, 10, 20, 35):
            if growth(near - width) > 0 > growth(near + width):
                y = np.exp(brentq(growth, near - width, near + width, xtol=1e-14))
                return np.array([y, self.best(0, y)[1] / float(self.problem.discount)])
        raise backward.Escape(0)


def solve(problem: Problem, request: Request) -> Result:
    scaling = wealth_scaling(problem)
    assert isinstance(scaling, Scaling)
    merton = coarse = _Merton(problem, scaling, FINE_POINTS)
    if any(jump.size and jump.size.kind != "choice" for jump in problem.jumps):
        coarse = _Merton(problem, scaling, COARSE_POINTS)
    try:
        with np.errstate(all="ignore"):
            first, other, knots, tables = _coefficients(merton, coarse)
            merton.best(problem.start_time, first[0])
    except backward.Escape as escape:
        if not _escape_proves_infinity(problem, scaling):
            raise backward.Stuck(escape.time) from None
        raise ModelError(
            "the value is unbounded: no saving and investment plan is best",
            problem.model.lines.get("discount", problem.model.lines.get("horizon")),
            "raise the `discount`, bound the controls, or look for a gain that carries no risk",
        ) from None
    value = merton.value(first)
    error = abs(value - merton.value(other)) + 1e-10 * merton.sizes(first)[1]
    policy = partial(_policy, merton, knots, tables)
    return Result("converged", value, error, merton.v.copy(), policy, NAME, region=POSITIVE)


def _escape_proves_infinity(problem: Problem, scaling: Scaling) -> bool:
    """The method also breaks down where a utility's weight vanishes, or wealth is a burden."""
    inputs = point(problem, problem.start_time, problem.start, _inside(problem, scaling))
    alone = nodes.total(f * term for f, term in scaling.utilities if not depends(term, problem.u))
    return not varies_in_time(problem) and _is_convex(alone, problem.x, inputs)


def _coefficients(
    merton: _Merton, coarse: _Merton
) -> tuple[Array, Array, Array | None, list[Array]]:
    problem = merton.problem
    if problem.is_endless:
        root = merton.stationary()
        return root, coarse.stationary(), None, merton.outputs(0, root)
    equations = backward.Equations(merton.rate, merton.sizes, merton.outputs)
    times = np.array([problem.start_time, *breakpoints(problem), problem.end])
    last = merton.last()
    curves = backward.trace_back(equations, last, times)
    rough = backward.Equations(coarse.rate, coarse.sizes, coarse.outputs)
    other = backward.solve_back(rough, last, times, backward.COARSE)
    return curves.first, other, curves.knots, curves.coefficients


def _policy(merton: _Merton, knots: Array | None, tables: list[Array]) -> Policy:
    problem = merton.problem
    y, b, *scaled = (piecewise("merton", knots, table) for table in tables)
    y = apply("max", y, 1e-300)
    value = merton.sign * y ** (1 - merton.power) * merton.shape + b
    controls = nodes.stack(scaled) / y * nodes.where(merton.scaling.amounts, merton.ratio, 1)
    control = nodes.clip(controls, problem.lower, problem.upper)
    return Policy({problem.mode: Feedback(control, value, gradient(value, problem.x))}, knots)
