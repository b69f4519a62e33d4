"""The backward pass of the reflected BSDE.

    Y = target + carried r+     C = the least-squares fit of Y     r = (Y - C) where nobody acts

r+ is what the fit missed further along the same path. Carrying it makes Y the path's realised cost
less the fit's martingale (Longstaff and Schwartz, 2001), so errors of the fit do not pile up.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dslc.compiler.failures import modes
from dslc.compiler.problem import Mode, Problem
from dslc.dsl import nodes
from dslc.dsl.arrays import Array
from dslc.dsl.evaluate import substitute
from dslc.dsl.nodes import TIME, Node, where
from dslc.solvers.path_integral.basis import Basis
from dslc.solvers.path_integral.cloud import Cloud, new_seed, weights
from dslc.solvers.path_integral.smoothing import Smoother
from dslc.solvers.path_integral.stage import Stage, rows
from dslc.solvers.path_integral.steps import Dynamics, held_control
from dslc.solvers.path_integral.strategy import fitted_values, has_decisions, is_steered, settle
from dslc.solvers.simulation.symbols import ARRIVAL, is_finite

FORGETTING = 10.0  # times in the whole run
FRAME_PATHS = 2048
CHUNK_DOUBLES = 2**18  # of features at a time, which stay in the cache


class Backward:
    """The compiled steps of one mode. Fits come as one for each of `modes`, this mode's last."""

    def __init__(self, dynamics: Dynamics, basis: Basis) -> None:
        self.dynamics, self.basis, problem = dynamics, basis, dynamics.problem
        problems = modes(problem)
        self.modes = list(problems)
        self.fits = [nodes.symbol("fit", basis.size) for _ in problems]
        waiting = {mode: basis.value(fit) for mode, fit in zip(problems, self.fits, strict=True)}
        settled = settle(problems, waiting)
        ahead = fitted_values(problems, basis, dict(zip(problems, self.fits, strict=True)))
        roots = [ahead[problem.mode].gradient, *(part.value for part in settled.values())]
        self.slope, *values = substitute([root for root in roots if root], {TIME: ARRIVAL})
        self.later = dict(zip(settled, values, strict=True))
        total, weight, x = nodes.symbol("total"), nodes.symbol("weight"), problem.x
        missed = (total - waiting[problem.mode]) * settled[problem.mode].goes_on
        row = nodes.stack([basis.features(self.fits[-1]), total])
        sound = is_finite(row**2) * (1 - _has_left(problem))
        self.scalars = Stage([basis.scalars], [x])
        self.design = Stage([where(sound, weight * row, 0)], [x, total, weight], self.fits[-1:])
        self.misses = Stage([where(is_finite(missed), missed, 0)], [x, total], self.fits)

    @cached_property
    def targets(self) -> Stage:
        dynamics, problem, missed = self.dynamics, self.dynamics.problem, nodes.symbol("missed")
        control, stiffness = held_control(problem, self.later[problem.mode], self.slope)
        backup = dynamics.backup(self.later, control)
        outputs = [backup.target + backup.carried * missed, stiffness, self.later[problem.mode]]
        return Stage(outputs, [problem.x, missed], self.fits, dynamics.normals, dynamics.uniforms)

    def totals(self, mesh: Array, seed: int) -> Callable[..., Sequence[Array]]:
        """From a step, its states, r+ and the next fits, to Y, the feedback's rate and V+."""
        table = self.targets.timetable(mesh)
        return lambda k, states, missed, fits: self.targets(
            table[k], [states, missed], fits, (seed, 0, k)
        )

    def fitted(
        self, row: Array, states: Array, totals: Array, weight: Array, smoother: Smoother
    ) -> Array:
        basis, paths = self.basis, states.shape[1]
        fit = np.zeros(basis.size)
        (scalars,) = self.scalars(np.empty(0), [states[:, :FRAME_PATHS]])
        fit[: basis.frame_size] = basis.frame(scalars)
        centre = _bulk(totals)[1]
        totals = totals - centre  # so that its square does not swamp the noise
        chunk = min(max(CHUNK_DOUBLES // basis.count // 64, 8) * 64, paths)
        design, gram = rows(basis.count + 1, chunk), np.zeros((basis.count + 1,) * 2)
        for first in range(0, paths, chunk):
            arrays = [array[:, first : first + chunk] for array in (states, totals, weight)]
            (block,) = self.design(row, arrays, [fit], into=[design[:, : arrays[0].shape[1]]])
            gram += block @ block.T
        fit[basis.frame_size :] = smoother.coefficients(np.nan_to_num(gram), paths)
        fit[basis.frame_size] += centre
        return np.nan_to_num(fit, posinf=0, neginf=0)


def _bulk(values: Array) -> Array:
    """A low, a middle and a high value."""
    ordered = np.sort(np.nan_to_num(values[0, :FRAME_PATHS]))
    return np.array([ordered[int(share * len(ordered))] for share in (0.05, 0.5, 0.95)])


def _restraint(later: Array) -> Array:
    """Weights that stop outlying values from bending the fit, which the control would chase."""
    low, middle, high = _bulk(later)
    excess = np.abs(later - middle) / (high - low) if high > low else np.zeros(later.shape)
    restraint: Array = 1 / np.fmax(excess, 1)
    return restraint


def _memory(problem: Problem, mesh: Array) -> Array:
    """The share of r+ that each step keeps. Its noise would spoil the gradient for a control."""
    forgetting = FORGETTING if problem.u.size or not has_decisions(problem) else 0
    kept: Array = np.exp(-forgetting * np.diff(mesh) / (mesh[-1] - mesh[0]))
    return kept


def _has_left(problem: Problem) -> Node:
    triggers = [s.trigger for s in problem.stops if s.kind == "when" and s.trigger is not None]
    return nodes.apply("min", nodes.total(triggers), 1)


@dataclass(frozen=True, eq=False)
class Sweep:
    table: Array  # a fit for each time
    stiffness: Array  # the typical rate of the feedback at each step
    misfit: float  # the typical mean square of r


def sweep(
    backward: Backward,
    cloud: Cloud,
    mesh: Array,
    solved: Mapping[Mode, Array],
    random: np.random.Generator,
    report: Callable[[], None],
) -> Sweep:
    """`solved` has the tables of the modes that this one fails into."""
    steps, paths, seed = len(mesh) - 1, cloud.states.shape[-1], new_seed(random)
    table = np.tile(backward.basis.terminal_fit(), (steps + 1, 1))
    tables = [*(solved[mode] for mode in backward.modes[:-1]), table]
    design, misses = backward.design.timetable(mesh), backward.misses.timetable(mesh)
    totals_at, memory = backward.totals(mesh, seed), _memory(backward.dynamics.problem, mesh)
    missed, weight, stiffness = np.zeros((1, paths)), weights(paths), np.zeros(steps)
    smoother, misfits = Smoother(backward.basis.fine_groups), []
    for k in reversed(range(steps)):
        states, later = cloud.states[k], [t[k + 1] for t in tables]
        totals, rates, ahead = totals_at(k, states, memory[k] * missed * cloud.links[k], later)
        pull = weight * _restraint(ahead) if is_steered(backward.dynamics.problem) else weight
        table[k] = backward.fitted(design[k], states, totals, pull, smoother)
        (missed,) = backward.misses(misses[k], [states, totals], [t[k] for t in tables])
        misfits.append(smoother.noise)
        stiffness[k] = _bulk(rates)[1]
        report()
    return Sweep(table, stiffness, float(np.mean(np.sqrt(misfits)) ** 2))
