"""Tries many control sequences at once on the noise-free model, in SIMD lanes.

    e_k = keep e_(k-1) + fresh z_k,      v_k = clip(plan_k + spread e_k),      z standard normal

`tried` is [step, control, block, lane] and `costs` [block, lane]. Each block has its own spread and
its own memory in the perturbation. A jump counts with its mean.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from dslc.compiler.native import Call, Kernel, Role
from dslc.compiler.problem import Problem
from dslc.compiler.program import Program
from dslc.dsl import nodes
from dslc.dsl.arrays import Array
from dslc.dsl.evaluate import substitute
from dslc.dsl.nodes import TIME, Node, apply
from dslc.solvers.ilqg.plant import mean_rates
from dslc.solvers.ilqg.scheme import INTEGRATORS, discount_factors
from dslc.solvers.simulation.limits import wrapped

LANES = 512
_WORK_IN_ONE_CALL = 30_000_000  # variables, times steps, times paths
_INSET = 1e-8  # of a step: data are read on its side of a breakpoint


@dataclass(frozen=True)
class _Compiled:
    program: Program
    kernel: Kernel


def _compile(problem: Problem, integrator: str, device: str) -> tuple[_Compiled, _Compiled]:
    """The step and the ending. A path carries its state, its cost, e, and whether it has exited."""
    x, u, m = problem.x, problem.u, problem.u.size
    exits = [stop for stop in problem.stops if stop.trigger is not None]
    paid, before, gone = (
        nodes.symbol("paid"),
        nodes.symbol("e", m),
        nodes.symbol("gone", len(exits[:1])),
    )
    plan, spread, z = (nodes.symbol(name, m) for name in ("plan", "spread", "z"))
    length, weight, keep, fresh = map(nodes.symbol, ("h", "weight", "keep", "fresh"))
    path, clock = nodes.stack([x, paid, before, gone]), nodes.stack([TIME, length, weight])

    def unless_exited(payment: Node) -> tuple[Node, Node]:
        hit = nodes.zeros()
        for stop in reversed(exits):
            assert stop.trigger is not None
            payment, hit = (
                nodes.where(stop.trigger, stop.cost, payment),
                apply("or", hit, stop.trigger),
            )
        if not exits:
            return paid + weight * payment, gone
        return paid + nodes.where(gone, 0, weight * payment), apply("or", gone, hit)

    e = keep * before + fresh * z
    v = nodes.clip(plan + spread * e, problem.lower, problem.upper)
    drift, flow = mean_rates(problem)
    rate, moved = nodes.zeros(x.size), x
    for reach, share in INTEGRATORS[integrator]:
        inside = min(max(reach, _INSET), 1 - _INSET)
        at = {TIME: TIME + inside * length, x: x + reach * length * rate, u: v}
        (rate,) = substitute([drift], at)
        moved = moved + share * length * rate
    total, ended = unless_exited(
        length * substitute([flow], {TIME: TIME + _INSET * length, u: v})[0]
    )
    inputs = [path, clock, plan, spread, nodes.stack([keep, fresh]), z]
    step = Program(inputs, [nodes.stack([wrapped(problem, moved), total, e, ended]), v])
    ending = Program([path, clock], [unless_exited(problem.terminal)[0]])
    roles: list[Role] = ["varying", "shared", "shared", "shared", "shared", "normal"]
    return _Compiled(step, step.kernel(roles, device)), _Compiled(
        ending, ending.kernel(roles[:2], device)
    )


class Rollouts:
    """It owns its arrays, so it serves one thread at a time."""

    def __init__(
        self, problem: Problem, paths: int, steps: int, integrator: str, device: str
    ) -> None:
        step, ending = problem.remember(
            ("mppi", integrator, device), lambda: _compile(problem, integrator, device)
        )
        n, m = problem.x.size, problem.u.size
        self.blocks = blocks = math.ceil(paths / LANES)
        lanes = math.ceil(paths / blocks)
        self.discount = float(problem.discount)
        self.plan, self.spreads = np.zeros((steps, m)), np.zeros((blocks, m))
        self.mixing = np.tile([0.0, 1.0], (blocks, steps, 1))
        self.tried, self.costs = np.zeros((steps, m, blocks, lanes)), np.zeros((blocks, lanes))
        self._clock = np.ones((steps + 1, 3))
        self._first = np.zeros((step.program.inputs[0].size, 1))
        self._paths, self.start = np.zeros((blocks, len(self._first), lanes)), self._first[:n, 0]
        # On the cpu, a few blocks at a time, so that Ctrl-C is prompt.
        most = max(_WORK_IN_ONE_CALL // (steps * lanes * (n + m)), 1) if device == "cpu" else blocks
        self._advances = {
            first: self._bound(step, slice(first, first + most)) for first in range(0, blocks, most)
        }
        inputs = [self._paths.mT, self._clock[-1], *ending.program.extras()]
        self._finish = ending.kernel.bind(
            (blocks, lanes), inputs, [self.costs[..., None]], ending.program.table
        )

    def _bound(self, step: _Compiled, blocks: slice) -> Call:
        carried, tried = self._paths[blocks].mT[:, None], self.tried.transpose(2, 0, 3, 1)[blocks]
        shared = [
            self._clock[:-1, None],
            self.plan[:, None],
            self.spreads[blocks, None, None],
            self.mixing[blocks, :, None],
        ]
        inputs = [carried, *shared, *step.program.extras()]
        return step.kernel.bind(tried.shape[:3], inputs, [carried, tried], step.program.table)

    def remember(self, memories: Array) -> None:
        """Sets each block's correlation from one step to the next."""
        self.mixing[:, 1:] = np.transpose([memories, np.sqrt(1 - memories**2)])[:, None]

    @property
    def times(self) -> Array:
        return self._clock[:, 0]

    def retime(self, times: Array) -> None:
        self._clock[:, 0] = times
        np.subtract(times[1:], times[:-1], out=self._clock[:-1, 1])
        if self.discount:
            self._clock[:, 2] = discount_factors(times, self.discount)

    def run(self, seed: int, round_number: int) -> Array:
        """The cost of each sequence, flat; NaN where it meets something undefined."""
        self._paths[:] = self._first
        for first, advance in self._advances.items():
            advance.seek(seed, (round_number * self.blocks + first) * LANES)
            advance()
        self._finish()
        return self.costs.ravel()
