"""Euler simulation of two closed loops in JAX and in NumPy, each at its fastest known setting.

The figure is the mean, over paths, of the running cost summed by left rectangles.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

PATHS, STEPS = 100_000, 200
NUMPY_BLOCKS = (2_000, 5_000, 10_000, 25_000)
JAX_BLOCKS = (1_000, 4_000, 20_000, 100_000)
JAX_GENERATORS = ("threefry2x32", "rbg")

Run = Callable[[], float]


@dataclass(frozen=True)
class Loop:
    """`rates` gives each state's drift and then the running cost, in an array namespace."""

    start: tuple[float, ...]
    noise: tuple[float, ...]
    step: float
    rates: Callable[[Any, Sequence[Any]], tuple[Any, ...]]

    @property
    def noises(self) -> int:
        return sum(map(bool, self.noise))

    def advanced(self, xp: Any, carried: Sequence[Any], normals: Any) -> tuple[Any, ...]:
        """The states and then the cost so far, one step later."""
        rates, draws = self.rates(xp, carried), iter(normals)
        moved = (value + self.step * rate for value, rate in zip(carried, rates, strict=True))
        return tuple(
            value + sigma * self.step**0.5 * next(draws) if sigma else value
            for value, sigma in zip(moved, (*self.noise, 0), strict=True)
        )


def _linear(xp: Any, state: Sequence[Any]) -> tuple[Any, ...]:
    x = state[0]
    u = -1.5 * x
    return 0.5 * x + u, x * x + 0.1 * u * u


def _cartpole(xp: Any, state: Sequence[Any]) -> tuple[Any, ...]:
    p, v, theta, omega = state[:4]
    u = xp.clip(p + 2.3 * v + 32.0 * theta + 7.0 * omega, -20.0, 20.0)
    sin, cos = xp.sin(theta), xp.cos(theta)
    a = (u + 0.1 * sin * (0.5 * omega * omega - 9.81 * cos)) / (1.0 + 0.1 * sin * sin)
    cost = p * p + 0.1 * v * v + 10.0 * (1.0 - cos) + 0.1 * omega * omega + 0.01 * u * u
    return v, a, omega, 2.0 * (9.81 * sin - cos * a), cost


LOOPS = {
    "linear": Loop((1.0,), (0.3,), 0.005, _linear),
    "cartpole": Loop((0.0, 0.0, 0.3, 0.0), (0.0, 0.1, 0.0, 0.3), 0.01, _cartpole),
}


def in_numpy(loop: Loop, block: int) -> Run:
    def run() -> float:
        generator, total = np.random.Generator(np.random.SFC64(0)), 0.0
        for _ in range(PATHS // block):
            carried = tuple(np.full(block, value) for value in (*loop.start, 0.0))
            for _ in range(STEPS):
                normals = generator.standard_normal((loop.noises, block))
                carried = loop.advanced(np, carried, normals)
            total += carried[-1].sum()
        return total / PATHS

    return run


def in_jax(loop: Loop, block: int, generator: str) -> Run:
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)

    def step(carried: Any, key: Any) -> tuple[Any, None]:
        normals = jax.random.normal(key, (loop.noises, block), jnp.float64)
        return loop.advanced(jnp, carried, normals), None

    def costs(key: Any) -> Any:
        start = tuple(jnp.full(block, value, jnp.float64) for value in (*loop.start, 0.0))
        return jax.lax.scan(step, start, jax.random.split(key, STEPS))[0][-1]

    mean = jax.jit(lambda key: jax.lax.map(costs, jax.random.split(key, PATHS // block)).mean())
    key = jax.random.key(0, impl=generator)
    return lambda: float(mean(key))


def peers(loop: Loop) -> Iterator[tuple[str, Run]]:
    for block in NUMPY_BLOCKS:
        yield f"NumPy, blocks of {block}", in_numpy(loop, block)
    for block in JAX_BLOCKS:
        for generator in JAX_GENERATORS:
            yield f"JAX, blocks of {block}, {generator}", in_jax(loop, block, generator)
