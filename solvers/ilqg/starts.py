"""Where the iteration starts, and how it leaves a stationary point that is no minimum."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import compress

import numpy as np

from dslc.compiler.problem import Problem
from dslc.compiler.program import Program
from dslc.dsl import nodes
from dslc.dsl.arrays import Array
from dslc.dsl.evaluate import evaluate, substitute
from dslc.dsl.nodes import TIME, Node
from dslc.solvers.ilqg.descent import Descent
from dslc.solvers.ilqg.discrete import Discrete, Plan
from dslc.solvers.ilqg.plant import Plant, plant_of
from dslc.solvers.policy import Policy

Minimiser = Callable[[Discrete], Descent]

_SUBSTEPS = 8  # Euler steps, in each step of the mesh, for following a feedback law
_MAGNITUDES = 10.0 ** np.arange(-8, 8.1, 0.5)
_DIRECTIONS, _ESCAPES = 4, 3


def guessed(problem: Problem, times: Array) -> Plan:
    plant = plant_of(problem)
    guess = nodes.zeros(plant.v.size) if problem.guess is None else problem.guess
    return following(plant, guess, problem.start, times)


def following(plant: Plant, control: Node, start: Array, times: Array) -> Plan:
    """What a law in time and the state does. Only a law that reads the state gives all states."""
    law = nodes.clip(plant.place(control), plant.lower, plant.upper)
    if plant.x.symbols.isdisjoint(law.symbols):
        middles = (times[1:] + times[:-1]) / 2
        return Plan(times, start[None], evaluate([law], {TIME: middles[:, None, None]})[0][..., 0])
    length = nodes.symbol("length")
    (drift,) = substitute([plant.drift], {plant.v: law, plant.widths: 0})
    program = Program([TIME, length, plant.x], [plant.x + length * drift, law])
    count = (len(times) - 1) * _SUBSTEPS
    fine = np.interp(np.arange(count + 1) / _SUBSTEPS, np.arange(len(times)), times)[:, None]
    states, controls = np.tile(start, (count + 1, 1)), np.zeros((count, law.size))
    inputs = [fine[:-1], np.diff(fine, axis=0), states[:-1], *program.extras()]
    program.kernel().bind((count,), inputs, [states[1:], controls], program.table)()
    return Plan(times, states[::_SUBSTEPS], controls.reshape(-1, _SUBSTEPS, law.size).mean(axis=1))


def first_paths(
    discrete: Discrete, problem: Problem, guess: Plan, warm: Policy | None
) -> Iterator[bool]:
    """Makes one trial after another, the likeliest first, and says whether each is finite."""
    if warm is not None and problem.mode in warm.modes:
        law = warm.modes[problem.mode].control
        yield _steadied(discrete, following(discrete.plant, law, problem.start, discrete.times))
    yield _is_finite(discrete, guess)
    held = replace(guess, states=problem.start[None])
    yield _steadied(discrete, held)
    for sign in (0, 1, -1):
        yield _first_dip(discrete, _moved_inside(discrete.plant, held, sign))


def _is_finite(discrete: Discrete, plan: Plan) -> bool:
    discrete.load(plan)
    return math.isfinite(discrete.roll(0.0))


def _steadied(discrete: Discrete, plan: Plan) -> bool:
    """Tracks the plan's states with the gains that are best about them."""
    discrete.assume(plan)
    discrete.differentiate(newton=0.0)
    discrete.scale_damping(0.0)
    if not any(discrete.sweep(damping) for damping in (0.0, 1e-3, 1.0, 1e3)):
        return _is_finite(discrete, plan)
    strides = (0.0, 0.1, 1.0)
    costs = np.nan_to_num([discrete.roll(stride) for stride in strides], nan=np.inf)
    return math.isfinite(discrete.roll(strides[int(costs.argmin())]))


def _moved_inside(plant: Plant, guess: Plan, sign: int) -> Iterator[Plan]:
    """The guess, ever further from its bounds and pushed to one side."""
    for size in _MAGNITUDES:
        inset = np.minimum(size, (plant.upper - plant.lower) / 2)
        pushed = np.nan_to_num(guess.controls) + sign * size
        yield replace(guess, controls=np.clip(pushed, plant.lower + inset, plant.upper - inset))


def _first_dip(discrete: Discrete, plans: Iterable[Plan]) -> bool:
    """The first plan that is cheaper than the next. Later dips may be the integrator's faults."""
    best, least = None, math.inf
    for plan in plans:
        if _is_finite(discrete, plan) and discrete.trial_cost <= least:
            best, least = plan, discrete.trial_cost
        elif best is not None:
            break
    return best is not None and _is_finite(discrete, best)


def escape(discrete: Discrete, found: Descent, guess: Plan, minimiser: Minimiser) -> Descent:
    """Restarts nearby from a saddle, or where some control has not left its guess."""
    random = None
    for _ in range(_ESCAPES):
        if found.is_minimum and _all_moved(discrete.controls, guess.controls):
            break
        random = random or np.random.default_rng(0)
        best, plan, before = found, discrete.plan(), found.cost
        # The gains at a saddle would amplify a push.
        origin, ranges = discrete.plan(gains=found.is_minimum), discrete.ranges()
        for direction in _directions(random, discrete.times, len(ranges)):
            if _pushed(discrete, origin, direction * ranges, found):
                other = minimiser(discrete)
                if other.ending == "unbounded":
                    return other
                if other.ending != "undefined" and other.cost < best.cost - 1e-7 * best.size:
                    best, plan = other, discrete.plan()
        _is_finite(discrete, plan)
        found = minimiser(discrete)
        if found.cost > before - 1e-6 * found.size:
            break
    return found


def _all_moved(controls: Array, guess: Array) -> bool:
    # The first step nearly always tells, and lists compare faster than arrays.
    at_once = all(map(operator.ne, controls[0].tolist(), guess[0].tolist()))
    return at_once or bool((controls != guess).any(axis=0).all())


def _directions(random: np.random.Generator, times: Array, count: int) -> Iterator[Array]:
    """Steady pushes, then ones that swing; each both ways, and unequal so as to break symmetry."""
    phase = np.pi * (times[:-1, None] - times[0]) / (times[-1] - times[0])
    yield (steady := np.ones_like(phase) * random.uniform(0.5, 1, count))
    yield -steady
    for _ in range(_DIRECTIONS // 2 - 1):
        yield (swinging := np.cos(phase * np.arange(3)) @ random.normal(size=(3, count)))
        yield -swinging


def _pushed(discrete: Discrete, plan: Plan, push: Array, found: Descent) -> bool:
    """Makes a trial with a push that lowers the cost or, failing that, at most doubles it."""
    plans = [replace(plan, controls=plan.controls + size * push) for size in (0, *_MAGNITUDES)]
    costs = np.array([discrete.trial_cost if _is_finite(discrete, p) else np.inf for p in plans])
    # Small pushes may have no cost, where the integrator oversteps the edge of a root's domain.
    kept = np.r_[True, np.maximum.accumulate(costs[1:] < np.inf)]
    plans, rises = list(compress(plans, kept)), costs[kept] - costs[0]
    modest = rises[: np.argmax(np.r_[~(rises <= found.size), True])]
    if len(modest) < 2:
        return False
    # Beyond its first dip, a cost that is bounded says little about the distance.
    turned = (np.diff(modest) > 0) & (modest[:-1] < -1e-6 * found.size)
    return _is_finite(discrete, plans[int(np.argmax(np.r_[turned, True]))])
