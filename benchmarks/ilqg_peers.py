"""The peers of benchmarks/ilqg.py: Crocoddyl, and Fatrop on CasADi code compiled by gcc.

    minimise  sum over k < N of (q.(x - goal)^2 + r.(u - rest)^2)/2  +  final.(x - goal)^2/2

from the guess u = rest. Crocoddyl's own C++ models serve the unicycle and the linear system. Its
other models call back into Python, where CasADi evaluates into buffers.
"""

import functools
import hashlib
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import casadi as ca
import crocoddyl
import numpy as np

Run = Callable[[], float]


@dataclass(frozen=True)
class Task:
    step: Callable[[ca.SX, ca.SX], ca.SX]
    steps: int
    start: np.ndarray
    controls: int
    q: float | list[float]
    r: float
    final: float
    goal: float | np.ndarray = 0.0
    rest: float = 0.0
    bounds: tuple[float, float] = (-np.inf, np.inf)
    built_in: Callable[[], object] | None = None  # the same model among Crocoddyl's own

    def symbolic(self):
        """x, u, the next state, the cost of a step, and the final cost."""
        x, u = ca.SX.sym("x", len(self.start)), ca.SX.sym("u", self.controls)
        miss, effort = (x - self.goal) ** 2, ca.sumsqr(u - self.rest)
        stage = (ca.sum1(ca.DM(self.q) * miss) + self.r * effort) / 2
        return x, u, self.step(x, u), stage, self.final / 2 * ca.sum1(miss)


def _rk4(rate, length):
    def step(x, u):
        first = rate(x, u)
        second = rate(x + length / 2 * first, u)
        third = rate(x + length / 2 * second, u)
        return x + length / 6 * (first + 2 * second + 2 * third + rate(x + length * third, u))

    return step


def unicycle() -> Task:
    def step(x, u):
        return x + 0.1 * ca.vertcat(u[0] * ca.cos(x[2]), u[0] * ca.sin(x[2]), u[1])

    start = np.array([-1.0, -1.0, 1.0])
    return Task(step, 100, start, 2, 100, 1, 100, built_in=crocoddyl.ActionModelUnicycle)


def cartpole(limit: float) -> Task:
    def rate(x, u):
        sine, cosine = ca.sin(x[1]), ca.cos(x[1])
        push = (u[0] + 0.3 * sine * (0.5 * x[3] ** 2 + 9.81 * cosine)) / (1 + 0.3 * sine**2)
        return ca.vertcat(x[2:], push, -2 * (push * cosine + 9.81 * sine))

    upright, bounds = np.array([0, np.pi, 0, 0]), (-limit, limit)
    return Task(_rk4(rate, 0.01), 200, np.zeros(4), 1, 0.01, 0.001, 100, upright, bounds=bounds)


def quadrotor(least: float, most: float) -> Task:
    def rate(x, u):
        s, c, w = ca.sin(x[3:6]), ca.cos(x[3:6]), x[9:]
        yaw = (w[1] * s[0] + w[2] * c[0]) / c[1]
        lean = c[0] * s[1]
        up = ca.vertcat(lean * c[2] + s[0] * s[2], lean * s[2] - s[0] * c[2], c[0] * c[1])
        return ca.vertcat(
            x[6:9],
            *(w[0] + yaw * s[1], w[1] * c[0] - w[2] * s[0], yaw),
            ca.sum1(u) * up - ca.DM([0, 0, 9.81]),
            *(20 * (u[1] - u[3]) - w[1] * w[2], 20 * (u[2] - u[0]) + w[0] * w[2]),
            u[0] - u[1] + u[2] - u[3],
        )

    start, q = np.r_[2, -1.5, -1, 0.2, -0.2, 0.5, np.zeros(6)], [0.3] * 6 + [0.03] * 6
    return Task(_rk4(rate, 0.03), 100, start, 4, q, 0.03, 100, rest=9.81 / 4, bounds=(least, most))


def chain() -> Task:
    pushed = ca.sparsify(ca.DM(np.eye(25)[:, np.linspace(0, 24, 10).round().astype(int)]))

    def rate(x, u):
        stretch = ca.diff(ca.vertcat(0, x[:25], 0))
        return ca.vertcat(x[25:], ca.diff(stretch + stretch**3) - 0.1 * x[25:] + pushed @ u)

    start = np.r_[np.sin(np.arange(1, 26)), np.zeros(25)]
    return Task(_rk4(rate, 0.05), 100, start, 10, 0.05, 0.005, 10)


def dense_system(n: int = 50, m: int = 10) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.RandomState(0)
    return 0.95 * np.eye(n) + 0.05 * random.randn(n, n) / np.sqrt(n), 0.1 * random.randn(n, m)


def lqr() -> Task:
    A, B = dense_system()
    n, m = B.shape
    linear_terms = np.zeros((n, m)), np.zeros(n), np.zeros(n), np.zeros(m)
    model = functools.partial(crocoddyl.ActionModelLQR, A, B, np.eye(n), np.eye(m), *linear_terms)
    return Task(lambda x, u: A @ x + B @ u, 100, np.ones(n), m, 1, 1, 1, built_in=model)


class _Buffered:
    """A CasADi function that converts no argument when it is called."""

    def __init__(self, function: ca.Function) -> None:
        self._buffer, self.run = function.buffer()
        self.inputs = [np.zeros(function.nnz_in(i)) for i in range(function.n_in())]
        self.outputs = [np.zeros(function.nnz_out(i)) for i in range(function.n_out())]
        for i, array in enumerate(self.inputs):
            self._buffer.set_arg(i, memoryview(array))
        for i, array in enumerate(self.outputs):
            self._buffer.set_res(i, memoryview(array))


class _Action(crocoddyl.ActionModelAbstract):
    def __init__(self, task: Task) -> None:
        n = len(task.start)
        super().__init__(crocoddyl.StateVector(n), task.controls)
        x, u, step, stage, _ = task.symbolic()
        slopes = [ca.jacobian(f, v) for f in (step, stage) for v in (x, u)]
        self.values, self.slopes = (
            _Buffered(ca.Function("f", [x, u], list(map(ca.densify, outputs)), {"cse": True}))
            for outputs in ([step, stage], slopes)
        )
        self.task, self.final = task, task.final * np.eye(n)
        self.jacobians = [flat.reshape(-1, n).T for flat in self.slopes.outputs[:2]]
        if np.isfinite(task.bounds[0]):
            self.u_lb, self.u_ub = (np.full(task.controls, bound) for bound in task.bounds)

    def createData(self):
        data, task = crocoddyl.ActionDataAbstract(self), self.task
        data.Lxx, data.Luu = np.eye(len(task.start)) * task.q, np.eye(task.controls) * task.r
        return data

    def calc(self, data, x, u=None):
        if u is None:
            data.cost = self.task.final / 2 * np.sum((x - self.task.goal) ** 2)
            return
        values = self.values
        values.inputs[0][:], values.inputs[1][:] = x, u
        values.run()
        data.xnext, data.cost = values.outputs[0], values.outputs[1][0]

    def calcDiff(self, data, x, u=None):
        if u is None:
            data.Lx, data.Lxx = self.task.final * (x - self.task.goal), self.final
            return
        slopes = self.slopes
        slopes.inputs[0][:], slopes.inputs[1][:] = x, u
        slopes.run()
        data.Fx, data.Fu = self.jacobians
        data.Lx, data.Lu = slopes.outputs[2:]


def by_crocoddyl(task: Task, iterations: int) -> Run:
    model = task.built_in() if task.built_in else _Action(task)
    problem = crocoddyl.ShootingProblem(task.start, [model] * task.steps, model)
    if task.built_in:
        problem.nthreads = 1  # on one core, a second thread would slow it a hundredfold
    is_bounded = np.isfinite(task.bounds[0])
    solver = (crocoddyl.SolverBoxDDP if is_bounded else crocoddyl.SolverDDP)(problem)
    controls = crocoddyl.StdVec_VectorXs()
    controls.extend([np.full(task.controls, task.rest)] * task.steps)
    states = problem.rollout(controls)

    def run(_kept_alive=model) -> float:
        solver.solve(states, controls, iterations, True, 1e-9)
        return solver.cost

    return run


def _library(solver: ca.Function) -> str:
    generator = ca.CodeGenerator("nlp.c")
    for function in (solver.oracle(), *map(solver.get_function, solver.get_function())):
        generator.add(function)
    source = generator.dump()
    path = Path(tempfile.gettempdir(), f"fatrop-{hashlib.sha256(source.encode()).hexdigest()}.so")
    if not path.exists():
        flags = ["-O3", "-march=native", "-fPIC", "-shared", "-xc", "-", "-lm"]
        subprocess.run(["gcc", *flags, "-o", path], input=source, text=True, check=True)
    return str(path)


def by_fatrop(task: Task, tolerance: float) -> Run:
    """Multiple shooting. Stages stay function calls, so the C does not grow with the steps."""
    x, u, step, stage, final = task.symbolic()
    n, z, steps = len(task.start), ca.vertcat(x, u), task.steps
    advance = ca.Function("f", [z], [step], {"cse": True, "der_options": {"cse": True}})
    unknowns = ca.MX.sym("w", steps * z.numel() + n)
    stages, last = ca.reshape(unknowns[:-n], z.numel(), steps), unknowns[-n:]
    cost = ca.sum2(ca.Function("l", [z], [stage]).map(steps)(stages))
    cost += ca.Function("lf", [x], [final])(last)
    gaps = ca.horzcat(stages[:n, 1:], last) - advance.map(steps)(stages)
    zeros = ca.vertcat(gaps[:, 0], stages[:n, 0] - task.start, ca.vec(gaps[:, 1:]))
    options = {
        "print_time": False,
        "fatrop": {"print_level": 0, "tol": tolerance},
        "structure_detection": "auto",
        "equality": [True] * zeros.numel(),
    }
    interpreted = ca.nlpsol("s", "fatrop", {"x": unknowns, "f": cost, "g": zeros}, options)
    solver = ca.nlpsol("s", "fatrop", _library(interpreted), options)
    buffered, guess, rest = _Buffered(solver), [task.start], np.full(task.controls, task.rest)
    for _ in range(steps):
        guess += [rest, advance(np.r_[guess[-1], rest]).full().ravel()]
    buffered.inputs[solver.index_in("x0")][:] = np.concatenate(guess)
    for name, free, bound in zip(("lbx", "ubx"), (-np.inf, np.inf), task.bounds, strict=True):
        limits = np.r_[np.full(n, free), np.full(task.controls, bound)]
        buffered.inputs[solver.index_in(name)][:] = np.r_[np.tile(limits, steps), limits[:n]]
    value = buffered.outputs[solver.index_out("f")]

    def run() -> float:
        buffered.run()
        return value[0]

    return run
