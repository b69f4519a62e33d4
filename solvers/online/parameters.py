"""Estimates the unknown parameters from the state's increments and from direct samples.

    increment = predicted(parameters) + error,      error of covariance  noise noise' step

Kalman-Bucy conditions the parameters' joint normal law on each increment, which is exact where the
drift is linear in them. A moving average moves by a fixed share towards the least-squares sample.
Jumps count as drift and noise of the same mean and covariance. A move that a reflecting barrier may
have pushed is passed over.

The filter's state is one column for each run: the means, then the covariance, then the information
that each moving average has had lately, and the total weight that it has given to it.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from dslc.compiler.beliefs import Beliefs, Estimates
from dslc.compiler.laws import expectation
from dslc.compiler.native_function import NativeFunction
from dslc.compiler.problem import Problem
from dslc.dsl import nodes
from dslc.dsl.arrays import Array, Indices
from dslc.dsl.calculus import jacobian
from dslc.dsl.degree import ZERO, degree, degrees
from dslc.dsl.evaluate import substitute
from dslc.dsl.nodes import TIME, Node, apply, where

FLOOR = 1e-5  # of the prior's std: the least noise of a sample, so that exact ones are averaged
REDUNDANT = 1e-13  # of its first variance: an observation with less left says nothing new
RELINEARISATIONS = 4
CLEARANCE = 3.0  # from a barrier, in standard deviations of a move


class ParameterFilter:
    def __init__(self, beliefs: Beliefs) -> None:
        self.problem, self.means, size = beliefs.problem, beliefs.means, beliefs.means.size
        parameters = beliefs.uncertainty.parameters
        each = [p for p in parameters for _ in range(p.symbol.size)]
        self.std = np.concatenate([p.std.array[:, 0] for p in parameters])
        self.memory = np.array([np.nan if p.memory is None else p.memory for p in each])
        self.noise = np.maximum([p.noise for p in each], FLOOR * self.std)
        self.averaged = np.flatnonzero(~np.isnan(self.memory))
        self.filtered = np.flatnonzero(np.isnan(self.memory))
        means = np.concatenate([p.mean.array[:, 0] for p in parameters])
        count = len(self.averaged)
        self.first = np.concatenate(
            [means, np.diag(self.std**2).ravel(), np.zeros(count**2 + count)]
        )

        self.rest = nodes.symbol("filter", len(self.first) - size)
        self.step, self.arrival = nodes.symbol("step"), nodes.symbol("arrival", self.problem.x.size)
        self.samples = nodes.symbol("samples", size)  # NaN where there is none
        self.is_sampled = apply("lt", apply("abs", self.samples), np.inf)
        self.predicted, self.covariance, self.seen = self._increment()
        (updated,) = substitute([self._updated()], {self.step: self._free_step()})
        self.shared = [s for p in beliefs.posteriors.values() for s in p if s in updated.symbols]
        problem = self.problem
        varying = [nodes.stack([self.means, self.rest]), problem.x, problem.u, self.arrival]
        self._function = NativeFunction(
            [*varying, self.samples], [TIME, self.step, *self.shared], [updated]
        )

    def after(
        self,
        state: Array,
        times: tuple[float, float],
        move: tuple[Array, Array, Array],
        samples: ArrayLike,
        functions: Estimates,
    ) -> Array:
        """`move` is the state, the control held and the next state, a row for each run.

        No time between them means no increment. A run whose update is undefined stays as it is.
        """
        shared: list[ArrayLike] = [
            times[0],
            times[1] - times[0],
            *(functions[s] for s in self.shared),
        ]
        new = self._function(len(state), state, *move, samples, *shared)[0][..., 0]
        return (
            new
            if np.isfinite(new.sum())
            else np.where(np.isfinite(new.sum(1))[:, None], new, state)
        )

    def variances(self, state: Array) -> Array:
        size = self.means.size
        return state[:, size : size + size**2 : size + 1]

    def _increment(self) -> tuple[Node, Node, Node]:
        """Its mean by Heun's rule, its covariance, and its value, in the rows that are of use."""
        problem, step = self.problem, self.step
        drift, spread = mean_motion(problem)
        (later,) = substitute([drift], {problem.x: problem.x + step * drift, TIME: TIME + step})
        later = where(apply("lt", apply("abs", later), np.inf), later, drift)
        seen = self.arrival - problem.x
        if (wraps := np.array(problem.state_kinds)[:, None] == "periodic").any():
            period = np.where(wraps, np.diff(problem.state_limits), 1)
            seen -= wraps * period * apply("floor", (seen - step * drift) / period + 0.5)
        rows = informative_rows(drift, spread, self.means)
        predicted = step * (drift + later)[rows] / 2
        # What the rule may miss counts as noise, lest a noise-free row be trusted wholly.
        slip = (step * (later - drift)[rows] / 2) ** 2
        slip += (FLOOR * jacobian(predicted, self.means)) ** 2 @ nodes.param("prior", self.std**2)
        return predicted, step * _block(spread, rows, rows) + apply("diag", slip), seen[rows]

    def _free_step(self) -> Node:
        """The step; or 0, which means no increment, where a barrier is within the move's reach.

        Reach is judged from the start, since a choice of moves by their ends would bias them.
        """
        problem, step = self.problem, self.step
        drift, spread = mean_motion(problem)
        rows, free = informative_rows(drift, spread, self.means), step
        for margin in (limit.margin for limit in problem.constraints if limit.kind == "reflect"):
            normals = jacobian(margin, problem.x)
            pushes = (degrees([normals], {})[0][:, rows] > ZERO).any(1)
            room = margin + step * apply("min", normals @ drift, 0)
            room -= CLEARANCE * apply("sqrt", step * _diagonal(normals @ spread @ normals.T))
            (left,) = substitute([margin], {problem.x: self.arrival, TIME: TIME + step})
            for i in np.flatnonzero(pushes).tolist():
                free = where(apply("lt", 0, apply("min", room[i], left[i])), free, 0)
        return free

    def _updated(self) -> Node:
        size, count = self.means.size, len(self.averaged)
        covariance = nodes.reshape(self.rest[: size**2], size, size)
        information = nodes.reshape(self.rest[size**2 : size**2 + count**2], count, count)
        weight, means = self.rest[size**2 + count**2 :], self.means
        if len(own := self.filtered):
            found, spread = self._kalman(_block(covariance, own, own))
            means, covariance = _placed(means, covariance, own, found, spread)
        if len(own := self.averaged):
            spread = _block(covariance, own, own)
            found, spread, information, weight = self._average(spread, information, weight)
            means, covariance = _placed(means, covariance, own, found, spread)
        return nodes.stack(
            nodes.reshape(n, n.size) for n in (means, covariance, information, weight)
        )

    def _linearised(self, own: Indices, at: Node) -> tuple[Node, Node]:
        """The slopes and the misses of the increment, with these parameters moved to `at`.

        A direct sample may have been made from the increment, so it takes the increment's place.
        """
        place = np.eye(self.means.size)[:, own]
        moved = self.means + place @ (at - self.means[own])
        slopes = jacobian(self.predicted, self.means) @ place
        slopes, predicted = substitute([slopes, self.predicted], {self.means: moved})
        return slopes @ apply("diag", 1 - self.is_sampled[own]), self.seen - predicted

    def _kalman(self, covariance: Node) -> tuple[Node, Node]:
        own, size = self.filtered, len(self.filtered)
        prior = mean = self.means[own]
        sampled = self.is_sampled[own]
        noise = _diagonal_blocks(self.covariance, apply("diag", sampled * self.noise[own] ** 2))
        is_linear = degree(self.predicted, self.means) <= 1 or not self.predicted.size
        for _ in range(1 if is_linear else RELINEARISATIONS):
            slopes, misses = self._linearised(own, mean)
            gaps = [
                misses + slopes @ (mean - prior),
                where(sampled, self.samples[own] - prior, 0),
            ]
            slopes = nodes.stack([slopes, apply("diag", sampled)], size)
            cross = covariance @ slopes.T
            given = nodes.beside([nodes.stack(gaps), cross.T], slopes.shape[0])
            gained = cross @ _solved(slopes @ cross + noise, given)
            mean = prior + gained.T[0].T
        left = covariance - gained.T[1:].T
        return mean, (left + left.T) / 2

    def _average(self, covariance: Node, information: Node, weight: Node) -> tuple[Node, ...]:
        """A sample counts by how strongly the parameter acted in it, against how it has lately.

        So one from a moment when it hardly acted, which could be anything, does no harm.
        """
        own = self.averaged
        mean, sampled = self.means[own], self.is_sampled[own]
        memory = nodes.param("memory", self.memory[own])
        share, has_moved = 1 - memory, apply("lt", 0, self.step)
        move, spread = nodes.zeros(len(own)), nodes.zeros(len(own), len(own))
        if self.predicted.size:
            slopes, misses = (n / self.step for n in self._linearised(own, mean))
            variances = _diagonal(self.covariance) / self.step
            pull = slopes.T @ apply("diag", where(apply("lt", 0, variances), 1 / variances, 0))
            fresh, kept = apply("sqrt", share), apply("sqrt", memory)
            gathered = (kept @ kept.T) * information + (fresh @ fresh.T) * (pull @ slopes)
            information = where(has_moved, gathered, information)
            weight = where(has_moved, memory * weight + share, weight)
            gain = apply("diag", share * weight) @ _solved(information, pull)
            move = where(has_moved, gain @ misses, 0)
            spread = where(has_moved, gain @ self.covariance @ gain.T / self.step**2, 0)
        move = where(sampled, share * (self.samples[own] - mean), move)
        spread += apply("diag", sampled * (share * self.noise[own]) ** 2)
        fading = where(apply("or", sampled, apply("lt", 0, _diagonal(spread))), memory, 1)
        return mean + move, (fading @ fading.T) * covariance + spread, information, weight


def mean_motion(problem: Problem) -> tuple[Node, Node]:
    """The state's mean change and its covariance, for a unit of time."""
    drift, spread = problem.drift, problem.diffusion @ problem.diffusion.T
    if not problem.diffusion.size:
        spread = nodes.zeros(problem.x.size, problem.x.size)
    for jump in problem.jumps:
        drift += jump.rate * expectation(jump.shift, jump.size)
        spread += jump.rate * expectation(jump.shift @ jump.shift.T, jump.size)
    return drift, spread


def informative_rows(drift: Node, spread: Node, parameters: Node) -> Indices:
    """The states that the parameters move, and those whose noise tells of theirs."""
    chosen = degrees([drift], {parameters: 1.0})[0][:, 0] > 0
    shares_noise = degrees([spread], {})[0] > ZERO
    for _ in range(len(chosen)):
        chosen |= shares_noise[chosen].any(0)
    return np.flatnonzero(chosen)


def _solved(matrix: Node, right: Node) -> Node:
    """By Gauss-Jordan elimination on a positive semidefinite matrix, past any redundant row."""
    size = matrix.shape[0]
    table = nodes.beside([matrix, right], size)
    for j, unit in enumerate(np.eye(size)):
        pivot = table[j].T[j]
        is_new = apply("lt", REDUNDANT * matrix[j].T[j], pivot)
        row = where(is_new, table[j] / pivot, 0)
        table = where(
            nodes.number(np.outer(unit, np.ones(table.shape[1]))), 0, table - table.T[j].T @ row
        )
        table += nodes.number(unit) @ row
    return table.T[size:].T


def _block(matrix: Node, rows: Indices, columns: Indices) -> Node:
    return nodes.gather(matrix, np.add.outer(np.multiply(rows, matrix.shape[1]), columns))


def _diagonal(matrix: Node) -> Node:
    return nodes.gather(matrix, np.arange(matrix.shape[0])[:, None] * (matrix.shape[0] + 1))


def _diagonal_blocks(first: Node, second: Node) -> Node:
    a, b = first.shape[0], second.shape[0]
    upper, lower = [first, nodes.zeros(a, b)], [nodes.zeros(b, a), second]
    return nodes.stack([nodes.beside(upper, a), nodes.beside(lower, b)], a + b)


def _placed(
    means: Node, covariance: Node, own: Indices, mean: Node, spread: Node
) -> tuple[Node, Node]:
    """With new values for some of the parameters."""
    place = nodes.number(np.eye(means.size)[:, own])
    is_own = nodes.number(place.array.sum(1))
    return (
        where(is_own, place @ mean, means),
        where(is_own @ is_own.T, place @ spread @ place.T, covariance),
    )
