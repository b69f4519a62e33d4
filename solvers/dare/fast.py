"""The default recipe: damped policy iteration, by Levenberg-Marquardt on fresh points of the paths.

Each step freezes the minimising control, the stopping set and nature's tilt. That leaves an
equation which is linear in V, on which one step of least squares is taken. Each failure mode has a
network of its own.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from dslc.compiler.failures import modes
from dslc.compiler.problem import Mode, Problem
from dslc.dsl import nodes
from dslc.dsl.arrays import Array
from dslc.dsl.evaluate import exchanged, substitute
from dslc.dsl.nodes import TIME, Node
from dslc.solvers.dare.chart import Chart, chart_for
from dslc.solvers.dare.controls import idle
from dslc.solvers.dare.domain import Domain, growth_rate, times_at
from dslc.solvers.dare.equation import (
    Equation,
    Function,
    Weights,
    exited,
    final_values,
    length,
    numbers,
)
from dslc.solvers.dare.linearisation import Linearisation
from dslc.solvers.dare.marquardt import Marquardt
from dslc.solvers.dare.network import Layers, Network, Operator
from dslc.solvers.dare.paths import ENDED, Cloud
from dslc.solvers.policy import Policy

MOST_WEIGHTS = 1500  # and 8 for each input
POINTS_A_WEIGHT, LEAST_POINTS, MOST_POINTS = 2.5, 256, 2400
EDGE_SHARE = 0.2  # further points, on exits and at the horizon
HASTE = 4.0  # the value changes faster at the edge of the domain than is usual within it
LEAST_ONLINE_DAMPING = 1e-7  # every step is acted on, so none may overfit its points
ONLINE_POINTS_A_WEIGHT = 2.0  # a warm step has less to learn
GUIDED_STEPS, FITTING_STEPS = 4, 12
FIRST_INERTIA, INERTIA_DECAY = 30.0, 0.65  # the former in units of the discount


@dataclass(eq=False)
class _Learner:
    """The network of one mode."""

    chart: Chart
    network: Network
    flat: Tensor
    optimiser: Marquardt = field(default_factory=Marquardt)

    @property
    def value(self) -> Node:
        return self.chart.base + self.chart.envelope * self.network.output(self.chart.inputs)


class Fast:
    """`guide` is a policy to start from: its value is fitted, or else its control is evaluated."""

    method = "neural HJB solver"

    def __init__(
        self,
        problem: Problem,
        domain: Domain,
        cloud: Cloud,
        guide: Policy | None,
        device: str,
        random: Generator,
    ) -> None:
        self.problem, self.domain, self.random = problem, domain, random
        self.weights, self.steps, self.thorough = Weights(device), 0, False
        self.points_a_weight = POINTS_A_WEIGHT
        self.scale, self.pace = nodes.symbol("scale"), nodes.symbol("pace")
        self._set({self.scale: 1.0, self.pace: length(problem)})
        states = random.permutation(cloud.visited())[:1024]
        self.learners: dict[Mode, _Learner] = {}
        for mode, final in final_values(problem).items():
            chart = chart_for(modes(problem)[mode], final, domain, states, self.scale, self.pace)
            width = 12 if 1 < problem.x.size <= 6 else 8
            powers = 1 if chart.clock.literal else 6 if problem.x.size <= 3 else 4
            network = Network(chart.inputs.size, chart.state_inputs, width, powers)
            self.learners[mode] = _Learner(
                chart, network, self.weights.tensor(network.first_weights(random))
            )
        self._compile()
        self._calibrate(cloud)
        self.inertia = (
            FIRST_INERTIA / length(problem) + 5 * growth_rate(problem)
            if problem.is_endless
            else 0.0
        )
        self._guided: dict[Mode, Linearisation] = {}
        if guide is not None:
            self._follow(guide, cloud)

    def rebase(self, problem: Problem, thawed: Mapping[Node, Node]) -> None:
        """Goes on with a problem that has symbols of `weights` in place of these params."""
        self.problem, self.weights.native = problem, self.weights.device == "cpu"
        self.points_a_weight = ONLINE_POINTS_A_WEIGHT
        for learner in self.learners.values():
            learner.chart = replace(learner.chart, base=exchanged(learner.chart.base, thawed))
            learner.optimiser.least = LEAST_ONLINE_DAMPING
        self._compile()

    def restart(self, time: float, state: Array) -> None:
        """Later steps train on what is left of the horizon, for estimates that may have changed."""
        self.problem = self.problem.starting(time, state)
        for equation in self.equations.values():
            equation.problem = equation.problem.starting(time, state)
        for learner in self.learners.values():
            learner.optimiser.expected = math.inf

    def checkpoint(self) -> Callable[[], None]:
        """A function that takes training back to this moment."""
        saved = [(own, own.flat, own.optimiser.damping) for own in self.learners.values()]

        def restore() -> None:
            for learner, flat, damping in saved:
                learner.optimiser.damping = damping
                if learner.flat is not flat:
                    learner.flat = flat
                    self._store(learner)

        return restore

    def step(self, cloud: Cloud) -> float:
        """Gives the root mean square of the residual before the step, in units of `scale`."""
        self.steps += 1
        systems = self._guided if self._guided and self.steps <= GUIDED_STEPS else self._systems
        loss = max(self._improve(mode, system, cloud) for mode, system in systems.items())
        self.inertia *= INERTIA_DECAY
        return loss

    def grow(self, most_weights: int) -> bool:
        """Widens the networks and keeps their functions, unless they are as large as they get."""
        sizes = (
            old.network.wider().size - 8 * old.network.inputs for old in self.learners.values()
        )
        if max(sizes) > most_weights:
            return False
        for mode, old in self.learners.items():
            network, optimiser = old.network.wider(), Marquardt(old.optimiser.damping)
            layers = Layers(*map(numbers, old.network.split(old.flat)))
            flat = self.weights.tensor(network.first_weights(self.random, layers))
            self.learners[mode] = _Learner(old.chart, network, flat, optimiser)
        self._compile()
        return True

    def search_thoroughly(self) -> None:
        if not self.thorough:
            self.thorough = True
            self._compile()

    def _set(self, settings: Mapping[Node, float]) -> None:
        self.weights.tensors |= {
            s: self.weights.tensor(np.full((1, 1), v)) for s, v in settings.items()
        }

    def _store(self, learner: _Learner) -> None:
        self.weights.tensors.update(
            zip(learner.network.symbols, learner.network.split(learner.flat), strict=True)
        )

    def _compile(self) -> None:
        for learner in self.learners.values():
            self._store(learner)
        self.values = {mode: learner.value for mode, learner in self.learners.items()}
        self.equations = {
            mode: Equation(own, self.values, self.weights, thorough=self.thorough)
            for mode, own in modes(self.problem).items()
        }
        self._systems = {mode: self._linearised(e) for mode, e in self.equations.items()}
        self._guided = {}

    def _calibrate(self, cloud: Cloud) -> None:
        """Sets the size of the output and the pace of time, from the residual of the base alone."""
        mode, span = self.problem.mode, length(self.problem)
        points = cloud.sample(self.problem, LEAST_POINTS, self.random)
        terms = self._systems[mode].terms(*map(self.weights.tensor, (points.t, points.x)))
        residual, value = numbers(terms.residual), numbers(terms.value)
        if not self.learners[mode].chart.meets_horizon:
            value = self.equations[mode].mismatch.at(points.t, points.x)[1].ravel()
            residual = np.abs(residual) + np.abs(value) / span
        size, change = _typical(residual), _typical(value - np.nanmedian(value))
        # What is paid anyway only adds up; it is the response to the base that can be fast.
        (paid,) = substitute([self.problem.running], {self.problem.u: idle(self.problem)})
        (running,) = Function(self.weights, [self.problem.x], [paid]).at(points.t, points.x)
        spreads = [_typical(r - np.nanmedian(r)) for r in (residual, residual - running.ravel())]
        rate = min(filter(None, spreads), default=0) / change if change else 0
        pace = span / np.clip(HASTE * rate * span, 1, 1e4)
        self._set({self.scale: size or change / span or 1.0, self.pace: pace})

    def _follow(self, guide: Policy, cloud: Cloud) -> None:
        for mode, own in modes(self.problem).items():
            feedback, learner = guide.modes[mode], self.learners[mode]
            if feedback.value is None:
                guided = Equation(own, self.values, self.weights, feedback.control)
                self._guided[mode] = self._linearised(guided)
                continue
            outputs = [
                (feedback.value - self.values[mode]) / learner.chart.size,
                learner.chart.inputs,
                learner.chart.envelope / learner.chart.size,
            ]
            misfit = Function(self.weights, [own.x], outputs)
            for _ in range(FITTING_STEPS):
                points = cloud.sample(self.problem, self._count(learner), self.random)
                gap, z, envelope = (
                    a[..., 0] for a in misfit(*map(self.weights.tensor, (points.t, points.x)))
                )
                kept = (gap + z.sum(1, keepdim=True)).isfinite()[:, 0]
                z, unit = z[kept], float(self.weights.tensors[self.scale]) * length(own)
                operator = Operator(
                    learner.network, z, -envelope[kept, 0] / unit, 0 * z, 0 * z[:, None]
                )
                learner.flat = learner.optimiser.step(operator, learner.flat, gap[kept, 0] / unit)
                self._store(learner)
            learner.optimiser.expected, self.inertia = math.inf, self.inertia / FIRST_INERTIA

    def _linearised(self, equation: Equation) -> Linearisation:
        learner = self.learners[equation.problem.mode]
        return Linearisation(equation, learner.chart, learner.network)

    def _count(self, learner: _Learner) -> int:
        most = max(LEAST_POINTS, MOST_POINTS * min(1, 12 / self.problem.x.size))
        return int(np.clip(self.points_a_weight * learner.network.size, LEAST_POINTS, most))

    def _edges(self, mode: Mode, cloud: Cloud, count: int) -> tuple[Array, Array, Array]:
        """Times and states at which the value is given, and what it misses that by."""
        problem, random = self.problem, self.random
        t, x = np.empty(0), np.empty((0, problem.x.size))
        if len(cloud.exits.t):
            chosen = cloud.exits[random.integers(len(cloud.exits.t), size=count)]
            moves = TIME in exited(problem).symbols
            t, x = chosen.t if moves else times_at(problem, random.random(count))[0], chosen.x
        exits = len(t)
        if not self.learners[mode].chart.meets_horizon:
            last = cloud.at(
                np.full(count, problem.end), random.integers(len(cloud.astray), size=count)
            )
            last = last[last.mode != ENDED]
            t, x = np.concatenate([t, last.t]), np.concatenate([x, last.x])
        if not len(t):
            return t, x, t
        at_exit, at_horizon = self.equations[mode].mismatch.at(t, x)
        return t, x, np.concatenate([at_exit[:exits], at_horizon[exits:]]).ravel()

    @torch.inference_mode()
    def _improve(self, mode: Mode, system: Linearisation, cloud: Cloud) -> float:
        learner, tensor = self.learners[mode], self.weights.tensor
        count = self._count(learner)
        points = cloud.sample(self.problem, count, self.random)
        t, x, missed = self._edges(mode, cloud, int(EDGE_SHARE * count))
        t, x = np.concatenate([t, points.t]), np.concatenate([x, points.x])
        terms, scale = system.terms(tensor(t), tensor(x)), float(self.weights.tensors[self.scale])
        if (rows := system.rows(terms, tensor(missed), self.inertia, scale)) is None:
            return math.inf
        learner.flat = learner.optimiser.step(rows.operator, learner.flat, rows.residual)
        self._store(learner)
        return float(rows.residual.square().mean().sqrt())


def _typical(values: Array) -> float:
    """The mean size, without the largest tenth."""
    sizes = np.sort(np.abs(values[np.isfinite(values)]))
    return float(sizes[: len(sizes) * 9 // 10 + 1].mean()) if len(sizes) else 0.0
