"""Compiles a closed loop's step, once for each scheme, and knows what a step costs."""

from __future__ import annotations

import threading
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dslc.compiler.native import Kernel, Role
from dslc.compiler.problem import Problem
from dslc.compiler.program import Program
from dslc.dsl import nodes
from dslc.dsl.arrays import ARITHMETIC, CONDITIONS, FUNCTIONS, Array
from dslc.dsl.evaluate import evaluate
from dslc.dsl.nodes import TIME, Node, as_matrix
from dslc.solvers.policy import Policy
from dslc.solvers.simulation.loop import Forced, close
from dslc.solvers.simulation.schedule import Schedule
from dslc.solvers.simulation.step import Scheme, Step
from dslc.solvers.simulation.symbols import MODE, ROUND, SCHEDULED
from dslc.solvers.simulation.trial import guide_of, terms_of
from dslc.solvers.simulation.watches import limits_of

MOST_REMEMBERED = 8  # engines for one problem
# Seconds, on a core of today. They only share out `work`, so they need not be exact.
OPERATION, SCALAR_OPERATION, DRAW, ROW = 3e-11, 4e-10, 7e-10, 2e-10
ARRAY_PENALTY = 3.0  # for a kernel that runs as array operations

_lock = threading.Lock()


@dataclass(frozen=True, eq=False)
class Compiled:
    program: Program
    kernel: Kernel


class Engine:
    """Holds no buffer and nothing that depends on the start, so that runs can share it."""

    def __init__(self, step: Step) -> None:
        self.step, self.loop, self.scheme = step, step.loop, step.scheme
        self.rows = step.path.rows()
        column = step.path.column()
        self.size = column.size
        self.draws_inside = not (self.scheme.coupled or step.chances)
        draws: list[Role] = ["normal", "uniform"] if self.draws_inside else ["varying"] * 2
        inputs = [column, ROUND, step.normals, step.uniforms]
        self.advance = self._compiled(
            inputs, step.advanced().column(), ["varying", "shared", *draws]
        )
        self.finish = self._compiled([column], step.finished().column(), ["varying"])
        self.schedule = Schedule(self.advance.program)

    def _compiled(self, inputs: list[Node], output: Node, roles: list[Role]) -> Compiled:
        program = Program(inputs, [output], SCHEDULED)
        return Compiled(
            program, program.kernel(None if self.scheme.runge_kutta else roles, self.scheme.device)
        )

    @cached_property
    def round_seconds(self) -> float:
        """What one round of one path costs."""
        program = self.advance.program
        order = nodes.walk(program.outputs, program.is_hoisted)
        operations = sum(_operations(node) for node in order if not program.is_hoisted(node))
        if self.scheme.runge_kutta:
            return SCALAR_OPERATION * operations
        seconds = ROW * self.size + OPERATION * operations + DRAW * self.step.normals.size
        return seconds if isinstance(self.advance.kernel, Kernel) else ARRAY_PENALTY * seconds

    def values(self, roots: list[Node], time: float, state: Array) -> list[Array]:
        """Expressions of the closed loop at one point, before any failure."""
        return evaluate(roots, self.point(time, state, 0.0))

    def point(self, time: float, state: Array, mode: float) -> dict[Node, Array]:
        x = self.loop.system.x
        return {TIME: as_matrix(time), x: as_matrix(state), MODE: as_matrix(mode)}

    def starting_rates(self, problem: Problem) -> Array:
        """Of the chances that can happen at the start."""
        rates = nodes.stack(chance.rate for chance in self.step.chances)
        found = self.values([rates], problem.start_time, problem.start)[0].ravel()
        return found[np.isfinite(found) & (found > 0)]


def _operations(node: Node) -> int:
    if node.op == "matmul":
        sparse = [np.count_nonzero(a.value) / a.size for a in node.args if a.value is not None]
        return int(node.size * node.args[0].shape[1] * min(sparse, default=1))
    if node.op in ("lookup", "locate"):
        return node.size * (25 if node.op == "lookup" else 200)
    if node.op in FUNCTIONS or node.op == "div":
        return node.size * (1 if node.op in ("abs", "sign", "floor") else 15)
    return node.size * 2 if node.op in (*ARITHMETIC, *CONDITIONS, "where", "min", "max") else 0


def engine_for(problem: Problem, policy: Policy, scheme: Scheme, forced: Forced = ()) -> Engine:
    """The hedge is left out of the scheme if the policy has no value."""
    forced = [(failure, max(time, problem.start_time)) for failure, time in forced]
    feedbacks = [
        (mode, f.control, f.value, f.gradient, *f.decisions.items())
        for owner in (policy, guide_of(policy))
        for mode, f in owner.modes.items()
    ]
    key = (
        scheme,
        terms_of(policy),
        problem.start_time if terms_of(policy).hold else 0,
        *feedbacks,
        *forced,
    )
    kept: dict[Hashable, Engine] = problem.remember("simulation engines", dict)
    with _lock:
        if key not in kept:
            loop = close(problem, policy, forced)
            if loop.value is None:
                scheme = replace(scheme, hedged=False)
            kept[key] = Engine(Step(loop, limits_of(problem, loop, scheme.runge_kutta), scheme))
            if len(kept) > MOST_REMEMBERED:
                del kept[next(iter(kept))]
        return kept[key]
