"""The paper's recipe and its two baselines, trained by Adam on uniform samples of a box.

    paper       V = g + N(t, x),    u = iLQG's policy + M(t, x),    two layers of 20 units each
    dgm-mlp     V = N, u = M,       the same networks
    dgm-lstm    V = N, u = M,       two gated layers of 20 units (Sirignano and Spiliopoulos, 2018)

    loss = |F| + |dH/du| + |V(T) - g|,  each a root mean square

Where H is not convex in u, the second term is the mean of H with V held fixed. The paper names no
activation, batch, learning rate or scale of the inputs; those here are ours.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.optim.adam import adam

from dslc.compiler.features import Feature, features
from dslc.compiler.problem import Problem
from dslc.dsl import nodes
from dslc.dsl.arrays import Array
from dslc.dsl.calculus import gradient
from dslc.dsl.errors import ModelError
from dslc.dsl.evaluate import exchanged, substitute
from dslc.dsl.nodes import TIME, Node, apply
from dslc.solvers.dare.equation import Equation, Function, Weights, final_values
from dslc.solvers.dare.paths import Cloud
from dslc.solvers.dare.smoothing import is_smooth
from dslc.solvers.policy import Policy

WIDTH, BATCH = 20, 256
LEARNING_RATE, HALVING_STEPS = 3e-2, 300  # the rate falls as 1/(1 + step/HALVING_STEPS)
FEATURES = {
    *(Feature.NOISE, Feature.STATE_NOISE, Feature.CONTROLLED_NOISE),
    *(Feature.JUMPS, Feature.JUMP_PAYMENTS, Feature.STATE_RATES, Feature.CONTROLLED_RATES),
    *(Feature.DISCOUNT, Feature.RISK, Feature.BOUNDS, Feature.HAZARD_STOP),
}


def require_applicable(problem: Problem, name: str) -> None:
    hint = "use the default recipe"
    for feature, span in features(problem).items():
        if feature not in FEATURES:
            raise ModelError(f"the recipe `{name}` cannot honour {feature.value}", span, hint)
    if name == "paper" and not is_smooth(problem.terminal, problem.x):
        message = "the recipe `paper` needs a terminal payment without kinks"
        raise ModelError(message, problem.model.lines.get("terminal"), hint)


class _Adam:
    """Torch's own, without the optimiser object, whose bookkeeping takes a tenth of a step."""

    def __init__(self, tensors: list[Tensor]) -> None:
        self.tensors = tensors
        self.means, self.squares = ([torch.zeros_like(w) for w in tensors] for _ in range(2))
        self.counts = [w.new_zeros(()) for w in tensors]

    def step(self, loss: Tensor, rate: float) -> None:
        slopes = torch.autograd.grad(loss, self.tensors, materialize_grads=True)
        with torch.no_grad():
            adam(
                self.tensors,
                [slope.contiguous() for slope in slopes],
                self.means,
                self.squares,
                [],
                self.counts,
                fused=True,
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                lr=rate,
                weight_decay=0,
                eps=1e-8,
                maximize=False,
            )


class Published:
    def __init__(
        self,
        problem: Problem,
        name: str,
        cloud: Cloud,
        guide: Policy | None,
        device: str,
        random: Generator,
    ) -> None:
        # The weights of a Gaussian process's posterior cancel to many digits.
        has_posterior = problem.model.uncertainty and problem.model.uncertainty.functions
        self.weights = Weights(device, torch.float64 if has_posterior else torch.float32)
        self.problem, self.random = problem, random
        self.method, self.steps = f"neural HJB solver, recipe {name}", 0
        visited = np.transpose([cloud.visited().min(0), cloud.visited().max(0)])
        box = np.where(np.isnan(problem.region), visited, problem.region)
        self.box = np.vstack([[problem.start_time, problem.end], box])
        network, z = self._gated if name == "dgm-lstm" else self._plain, self._inputs()
        final = final_values(problem)[problem.mode]
        own = network(z, 1)
        value = own + (final if name == "paper" else 0)
        control = problem.u
        if control.size:
            control = network(z, control.size) + (guide.modes[problem.mode].control if guide else 0)
            control = nodes.clip(control, problem.lower, problem.upper)
        self.missed = substitute([own + (0 if name == "paper" else -final)], {TIME: problem.end})[0]
        self._compile(value, control)
        self.optimiser = _Adam(list(self.weights.tensors.values()))
        self.rate: float | None = None  # in place of the falling one

    def _compile(self, value: Node, control: Node) -> None:
        problem = self.problem
        equation = Equation(problem, {problem.mode: value}, self.weights, control)
        self.equations = {problem.mode: equation}
        slope = gradient(equation.objective, problem.u)
        self.is_convex = self._seems_convex(slope)
        if self.is_convex and Feature.BOUNDS in features(problem):
            slope = problem.u - nodes.clip(problem.u - slope, problem.lower, problem.upper)
        self.terms = equation.closed_loop([equation.residual, self.missed, slope, problem.u])

    def rebase(self, problem: Problem, thawed: Mapping[Node, Node]) -> None:
        """Goes on with a problem that has symbols of `weights` in place of these params."""
        equation, self.problem = self.equations[problem.mode], problem
        self.missed = exchanged(self.missed, thawed)
        self._compile(exchanged(equation.value, thawed), equation.choice.control)

    def restart(self, time: float, state: Array) -> None:
        """Later steps train on what is left of the horizon."""
        self.problem = self.equations[self.problem.mode].problem = self.problem.starting(
            time, state
        )
        self.box = np.vstack([[time, self.problem.end], self.box[1:]])

    def cover(self, states: Array) -> None:
        """Widens the box to hold these, in each state that the model gives no region for."""
        held = np.vstack([self.box[1:].T, states])
        wider = np.transpose([held.min(0), held.max(0)])
        self.box = np.vstack(
            [self.box[:1], np.where(np.isnan(self.problem.region), wider, self.box[1:])]
        )

    def checkpoint(self) -> Callable[[], None]:
        """A function that takes training back to this moment."""
        own, box, steps = self.optimiser, self.box, self.steps
        tensors = [*own.tensors, *own.means, *own.squares, *own.counts]
        saved = [tensor.detach().clone() for tensor in tensors]

        def restore() -> None:
            self.box, self.steps = box, steps
            for tensor, earlier in zip(tensors, saved, strict=True):
                tensor.detach().copy_(earlier)

        return restore

    def step(self, cloud: Cloud) -> float:
        residual, missed, slope, control = self.terms(*self._batch())
        loss = descent = residual.norm() + missed.norm() + slope.norm()
        if not self.is_convex:
            descent = loss - slope.norm() + (slope.detach() * control).sum() / math.sqrt(BATCH)
        if math.isfinite(found := loss.item() / math.sqrt(BATCH)):
            rate = self.rate or LEARNING_RATE / (1 + self.steps / HALVING_STEPS)
            self.optimiser.step(descent / math.sqrt(BATCH), rate)
        self.steps += 1
        return float(found)

    def _inputs(self) -> Node:
        """Time and the states, with the box mapped to [-1, 1]."""
        centre, half = self.box.mean(1), np.diff(self.box)[:, 0] / 2
        unit = nodes.param("unit", 1 / np.where(half > 1e-6 * np.abs(centre), half, np.inf))
        return (nodes.stack([TIME, self.problem.x]) - nodes.param("centre", centre)) * unit

    def _batch(self) -> tuple[Tensor, Tensor]:
        low, high = self.box.T
        points = self.weights.tensor(low + (high - low) * self.random.random((BATCH, len(low))))
        return points[:, 0], points[:, 1:]

    def _seems_convex(self, slope: Node) -> bool:
        """Along each control, at the sampled states and at controls of many sizes."""
        problem, u = self.problem, self.problem.u
        if not u.size:
            return True
        bends = nodes.stack(gradient(slope[j], u)[j] for j in range(u.size))
        (bends,) = substitute([bends], {u: nodes.clip(u, problem.lower, problem.upper)})
        tried = self.random.normal(size=(BATCH, u.size)) * np.geomspace(1e-2, 1e2, BATCH)[:, None]
        (found,) = Function(self.weights, [problem.x, u], [bends])(
            *self._batch(), self.weights.tensor(tried)
        )
        return not bool((found < 0).any())

    def _layer(self, inputs: Node, rows: int) -> Node:
        """Affine, from Xavier's uniform start."""
        reach = math.sqrt(6 / (rows + inputs.size))
        arrays = self.random.uniform(-reach, reach, (rows, inputs.size)), np.zeros((rows, 1))
        matrix, bias = (nodes.symbol("weights", *array.shape) for array in arrays)
        for symbol, array in zip((matrix, bias), arrays, strict=True):
            self.weights.tensors[symbol] = self.weights.tensor(array).requires_grad_()
        return matrix @ inputs + bias

    def _plain(self, z: Node, outputs: int) -> Node:
        for _ in range(2):
            z = self._layer(z, WIDTH)
            z = z * (1 + apply("tanh", z))  # SiLU of twice the argument
        return self._layer(z, outputs)

    def _gated(self, z: Node, outputs: int) -> Node:
        def gate(memory: Node) -> Node:
            return apply("tanh", self._layer(nodes.stack([z, memory]), WIDTH))

        memory = apply("tanh", self._layer(z, WIDTH))
        for _ in range(2):
            keep, forget, read = gate(memory), gate(memory), gate(memory)
            memory = (1 - forget) * gate(memory * read) + keep * memory
        return self._layer(memory, outputs)
