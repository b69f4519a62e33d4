"""The network of the `fast` recipe, as nodes, and a linear operator on it with its Jacobian.

    N(z) = v1'h + v2'g + chebyshev(z_0)'C q(z),      h = tanh(W1 z + b1),      g = tanh(W2 h + b2)

z_0 is the time, and q holds 1, the other inputs and products of the states, so that N grows as
values do where the layers saturate. The operator, at each of n points, is

    own N(z) + drift'N_z + sum_k noise_k'N_zz noise_k / 2 + sum_j rate_j N(landing_j)

It takes one forward pass that carries derivatives, and its Jacobian one backward pass.

z, drift (n, m);  own (n,);  noise (n, k, m);  rates (n, j);  landings (n, j, m)
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from dslc.dsl import nodes
from dslc.dsl.arrays import Array, Indices
from dslc.dsl.nodes import Node, apply

Part = TypeVar("Part")

HEAD_GAIN = 2.0
ALL_PRODUCTS, ALL_STATES = 12, 24  # the most states whose products, and that themselves, are in q


class Layers(NamedTuple, Generic[Part]):
    W1: Part
    b1: Part
    W2: Part
    b2: Part
    v1: Part
    v2: Part
    C: Part


@dataclass(frozen=True, eq=False)
class Network:
    inputs: int
    states: int  # how many of the inputs, after the time, are states
    width: int
    powers: int

    @cached_property
    def pairs(self) -> Indices:
        """Two rows of places in (1, z), whose products are q."""
        states = range(2, 2 + self.states)
        single = [
            0,
            *states[: self.states * (self.states <= ALL_STATES)],
            *range(states.stop, self.inputs + 1),
        ]
        products = [
            (i, j)
            for i in states
            for j in states
            if i == j or (i < j and self.states <= ALL_PRODUCTS)
        ]
        return np.array([(0, i) for i in single] + products * (self.states <= ALL_STATES)).T

    @cached_property
    def shapes(self) -> Layers[tuple[int, int]]:
        wide, column = self.width, (self.width, 1)
        head = (self.powers, self.pairs.shape[1])
        return Layers((wide, self.inputs), column, (wide, wide), column, column, column, head)

    @cached_property
    def polynomials(self) -> Array:
        """Chebyshev's, from the powers. Large, so that damping favours them over the layers."""
        rows = [np.polynomial.chebyshev.cheb2poly(unit) for unit in np.eye(self.powers)]
        return np.array([np.pad(HEAD_GAIN * row, (0, self.powers - len(row))) for row in rows])

    @cached_property
    def size(self) -> int:
        return sum(map(math.prod, self.shapes))

    @cached_property
    def symbols(self) -> Layers[Node]:
        return Layers(
            *(nodes.symbol(name, *shape) for name, shape in self.shapes._asdict().items())
        )

    def split(self, flat: Tensor) -> Layers[Tensor]:
        parts = flat.split([rows * columns for rows, columns in self.shapes])
        return Layers(*(part.view(shape) for part, shape in zip(parts, self.shapes, strict=True)))

    def first_weights(self, random: Generator, old: Layers[Array] | None = None) -> Array:
        """For N = 0, or for the function of a narrower network with the weights `old`."""
        new = Layers(*(np.zeros(shape) for shape in self.shapes))
        new.W1[:] = random.normal(0, 1, new.W1.shape)
        new.W1[:, 1 : 1 + self.states] *= (
            self.states <= ALL_STATES or self.inputs == self.states + 1
        )
        new.W2[:] = random.normal(0, 1 / math.sqrt(self.width), new.W2.shape)
        new.b1[:], new.b2[:] = random.uniform(-1, 1, (2, self.width, 1))
        if old is not None:
            new.W2[: len(old.W2)] = 0
            for whole, part in zip(new, old, strict=True):
                whole[: part.shape[0], : part.shape[1]] = part
        return np.concatenate([part.ravel() for part in new])

    def wider(self) -> Network:
        return replace(self, width=self.width * 3 // 2, powers=self.powers + (self.powers > 1))

    def output(self, z: Node) -> Node:
        w = self.symbols
        h = apply("tanh", w.W1 @ z + w.b1)
        g = apply("tanh", w.W2 @ h + w.b2)
        picks = np.eye(self.inputs + 1)[self.pairs]
        left, right = (pick[:, 1:] @ z + pick[:, :1] for pick in picks)
        powers = [nodes.number(1)]
        for _ in range(1, self.powers):
            powers.append(powers[-1] * z[0])
        head = nodes.dot(self.polynomials @ nodes.stack(powers), w.C @ (left * right))
        return nodes.dot(w.v1, h) + nodes.dot(w.v2, g) + head


class _Pass(NamedTuple):
    """One layer: its argument's drift and noise, half the squared noise, and tanh's derivatives."""

    drift: Tensor
    noise: Tensor
    shake: Tensor
    value: Tensor
    slope: Tensor
    bend: Tensor

    @classmethod
    def through(cls, W: Tensor, b: Tensor, value: Tensor, drift: Tensor, noise: Tensor) -> _Pass:
        noise, value = noise @ W.T, torch.addmm(b.T, value, W.T).tanh_()
        slope = 1 - value * value
        return cls(drift @ W.T, noise, (noise * noise).sum(1) / 2, value, slope, -2 * value * slope)

    def new_drift(self) -> Tensor:
        return torch.addcmul(self.slope * self.drift, self.bend, self.shake)

    def new_noise(self) -> Tensor:
        return self.slope[:, None] * self.noise

    def drift_slope(self) -> Tensor:
        """Of `new_drift` in the layer's argument."""
        twist = self.slope * (4 - 6 * self.slope)
        return torch.addcmul(self.bend * self.drift, twist, self.shake)


@dataclass(frozen=True, eq=False)
class Operator:
    network: Network
    z: Tensor
    own: Tensor
    drift: Tensor
    noise: Tensor
    rates: Tensor | None = None
    landings: Tensor | None = None

    def __call__(self, flat: Tensor) -> Tensor:
        w = self.network.split(flat)
        first = _Pass.through(w.W1, w.b1, self.z, self.drift, self.noise)
        drift = first.new_drift()
        second = _Pass.through(w.W2, w.b2, first.value, drift, first.new_noise())
        own = self.own[:, None]
        h, g = (
            torch.addcmul(drift, own, first.value),
            torch.addcmul(second.new_drift(), own, second.value),
        )
        if self.rates is not None:
            far_h, far_g = self._landed(w)
            h, g = (
                h + (self.rates[..., None] * far_h).sum(1),
                g + (self.rates[..., None] * far_g).sum(1),
            )
        return (h @ w.v1 + g @ w.v2)[:, 0] + self._head @ w.C.ravel()

    def jacobian(self, flat: Tensor) -> Tensor:
        """(n, weights). Names that start with `by_` are derivatives of the operator."""
        w, own = self.network.split(flat), self.own[:, None]
        first = _Pass.through(w.W1, w.b1, self.z, self.drift, self.noise)
        drift, noise = first.new_drift(), first.new_noise()
        second = _Pass.through(w.W2, w.b2, first.value, drift, noise)
        by_b2 = w.v2.T * torch.addcmul(second.drift_slope(), own, second.slope)
        by_drift, by_noise = w.v2.T * second.slope, (w.v2.T * second.bend)[:, None] * second.noise
        by_W2 = _outer((by_b2, by_drift, by_noise), (first.value, drift, noise))
        by_drift, by_noise = by_drift @ w.W2 + w.v1.T, by_noise @ w.W2
        by_b1 = (by_b2 @ w.W2 + own * w.v1.T) * first.slope + by_drift * first.drift_slope()
        by_b1 += first.bend * (by_noise * first.noise).sum(1)
        by_noise = by_noise * first.slope[:, None] + (by_drift * first.bend)[:, None] * first.noise
        by_W1 = _outer((by_b1, by_drift * first.slope, by_noise), (self.z, self.drift, self.noise))
        by_v1, by_v2 = drift + own * first.value, second.new_drift() + own * second.value
        if self.rates is not None and self.landings is not None:
            (h, g), rates = self._landed(w), self.rates[..., None]
            far_b2 = rates * w.v2.T * (1 - g * g)
            far_b1 = (far_b2 @ w.W2 + rates * w.v1.T) * (1 - h * h)
            by_W1, by_W2 = by_W1 + far_b1.mT @ self.landings, by_W2 + far_b2.mT @ h
            by_b1, by_b2 = by_b1 + far_b1.sum(1), by_b2 + far_b2.sum(1)
            by_v1, by_v2 = by_v1 + (rates * h).sum(1), by_v2 + (rates * g).sum(1)
        return torch.cat(
            [by_W1.flatten(1), by_b1, by_W2.flatten(1), by_b2, by_v1, by_v2, self._head], 1
        )

    def _landed(self, w: Layers[Tensor]) -> tuple[Tensor, Tensor]:
        assert self.landings is not None
        h = (self.landings @ w.W1.T + w.b1.T).tanh_()
        return h, (h @ w.W2.T + w.b2.T).tanh_()

    @cached_property
    def _head(self) -> Tensor:
        """The operator on each function that C multiplies."""
        left, right = torch.as_tensor(self.network.pairs, device=self.z.device)

        def factors(z: Tensor, constant: float) -> tuple[Tensor, Tensor]:
            whole = torch.nn.functional.pad(z, (1, 0), value=constant)
            return whole[..., left], whole[..., right]

        (a, b), (a_drift, b_drift) = factors(self.z, 1), factors(self.drift, 0)
        q = a * b
        moved = self.own[:, None] * q + a * b_drift + b * a_drift
        if self.network.states <= ALL_STATES:
            covariance = torch.nn.functional.pad(self.noise.mT @ self.noise, (1, 0, 1, 0))
            moved += covariance[:, left, right]
        if self.rates is not None and self.landings is not None:
            moved += (self.rates[..., None] * torch.mul(*factors(self.landings, 1))).sum(1)
        clock, columns = self.z[:, :1], [moved]
        ageing = self.drift[:, :1] * q
        for _ in range(1, self.network.powers):
            columns.append(torch.addcmul(ageing, clock, columns[-1]))
            ageing = ageing * clock
        return (moved.new_tensor(self.network.polynomials) @ torch.stack(columns, 1)).flatten(1)


def _outer(left: Sequence[Tensor], right: Sequence[Tensor]) -> Tensor:
    """At each point, the sum of outer products over a value, its drift and its noises."""
    return torch.baddbmm(
        torch.stack([*left[:2]], 2) @ torch.stack([*right[:2]], 1), left[2].mT, right[2]
    )
