"""The rows of one least-squares step: the residual at points, and its linear part in the network.

A row is the equation F = 0 with the control frozen or, where the value is given (on an obstacle, at
an exit, at the horizon), pull (K - V) = 0.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from dslc.dsl import nodes
from dslc.dsl.calculus import gradient, jacobian
from dslc.dsl.evaluate import substitute
from dslc.dsl.nodes import TIME, Node, apply, where
from dslc.solvers.dare.chart import Chart
from dslc.solvers.dare.equation import Equation, exited
from dslc.solvers.dare.network import Network, Operator

if TYPE_CHECKING:
    from dslc.solvers.dare.native_operator import Kernels, NativeOperator

# Times the median, beyond which a row counts less: for its coefficients, residual and value.
STRENGTH, OUTLIER, HEIGHT = 4, 30, 8


class Terms(NamedTuple):
    """At n points, before the envelope multiplies the derivatives."""

    residual: Tensor
    is_free: Tensor  # 0 where an obstacle binds
    own: Tensor
    envelope: Tensor
    value: Tensor
    variance: Tensor
    z: Tensor
    drift: Tensor
    noise: Tensor
    rates: Tensor | None = None
    landings: Tensor | None = None


@dataclass(frozen=True, eq=False)
class Rows:
    operator: Operator | NativeOperator
    residual: Tensor


class Linearisation:
    def __init__(self, equation: Equation, chart: Chart, network: Network) -> None:
        self.network, self.pull = network, equation.pull
        problem, envelope = equation.problem, chart.envelope
        # By Itô's product rule, an envelope that holds the state adds a drift and a rate.
        lean, spread = gradient(chart.size, problem.x), problem.diffusion
        pull = spread @ (spread.T @ lean) / chart.size
        growth = nodes.dot(lean, equation.drift)
        growth += apply("sum", (jacobian(lean, problem.x) @ spread) * spread) / 2
        drift, noise = chart.moved(equation.drift + pull, spread)
        moving = [
            c for c in equation.chances if c.mode != problem.mode or not nodes.vanishes(c.shift)
        ]
        decay = problem.discount + nodes.total(chance.rate for chance in moving)
        own = gradient(envelope, TIME) - (decay - growth / chart.size) * envelope
        is_free = apply("eq", equation.residual, equation.flow)
        sized = [node / chart.size for node in (equation.residual, own, envelope, equation.value)]
        outputs = [sized[0], is_free, *sized[1:]]
        outputs += [apply("sum", noise**2), chart.inputs, drift, noise.T, *_jumps(equation, chart)]
        self._function = equation.closed_loop(outputs, wide=True)
        self._kernels: list[Kernels | None] = [] if equation.weights.native else [None]

    def terms(self, t: Tensor, x: Tensor) -> Terms:
        found = self._function(t, x)
        scalars = [column[:, 0, 0].clone() for column in found[:6]]
        z, drift, noise, *jumps = found[6:]
        jumps = [jumps[0][..., 0], jumps[1]] if jumps else []
        return Terms(*[*scalars, z[..., 0], drift[..., 0], noise, *jumps])

    def rows(self, terms: Terms, missed: Tensor, inertia: float, scale: float) -> Rows | None:
        """The value is given at the first points, and `missed` by so much. None if none is finite.

        `inertia` makes the step one of 1/inertia back in time, in place of a full policy iteration.
        """
        residual, is_free, envelope = terms.residual, terms.is_free, terms.envelope
        residual[: len(missed)], is_free[: len(missed)] = self.pull * missed, 0
        own = torch.where(is_free != 0, terms.own - inertia * envelope, -self.pull * envelope)
        flow = is_free * envelope
        drift = terms.drift.nan_to_num() * flow[:, None]
        strength = own.abs() + drift.abs().sum(1) + flow * terms.variance
        kept = (residual + strength + terms.z.sum(1)).isfinite()
        if not kept.any():
            return None
        height = (terms.value - terms.value[kept].median()).abs()[kept]
        weight = _tempered(strength[kept], STRENGTH) * _tempered(height, HEIGHT) / scale
        weight = weight * _tempered(residual[kept].abs(), OUTLIER)
        flow = (weight * flow[kept])[:, None]
        noise = terms.noise[kept].mul_(flow.sqrt()[..., None])
        drift = weight[:, None] * drift[kept]
        operator = Operator(self.network, terms.z[kept], weight * own[kept], drift, noise)
        if terms.rates is not None and terms.landings is not None:
            rates, landings = flow * terms.rates[kept], terms.landings[kept]
            operator = replace(operator, rates=rates, landings=landings)
        return Rows(self._quickest(operator), weight * residual[kept])

    def _quickest(self, operator: Operator) -> Operator | NativeOperator:
        if self._kernels == [None]:
            return operator
        from dslc.solvers.dare.native_operator import NativeOperator, kernels_for

        self._kernels = self._kernels or [kernels_for(operator)]
        return NativeOperator(operator, self._kernels[0]) if self._kernels[0] else operator


def _jumps(equation: Equation, chart: Chart) -> list[Node]:
    """Their rates, and the network's inputs where they land. One that exits reads no network."""
    problem, rates, landings = equation.problem, [], []
    for jump in equation.chances:
        if not nodes.vanishes(jump.shift):
            after = {problem.x: problem.x + jump.shift}
            z, is_out, size = substitute([chart.inputs, exited(problem), chart.size], after)
            rates.append(jump.rate * (1 - is_out) * size / chart.size)
            landings.append(where(is_out, 0, z).T)
    return [nodes.stack(rates), nodes.stack(landings)] if rates else []


def _tempered(sizes: Tensor, allowance: float) -> Tensor:
    """Weights that stop rows of many times the median size from drowning the others."""
    usual = allowance * sizes.median()
    return (1 + (sizes / usual) ** 2).rsqrt() if usual > 0 else torch.ones_like(sizes)
