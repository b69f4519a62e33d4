"""DARE online: at each tick, a few warm steps on what is left of the horizon, for new estimates.

The estimates are tensors beside the network's weights, so new ones compile nothing. A policy is a
pair of weights and estimates, and a new pair takes over only if it fits the HJB equation on points
that it was not trained on.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from dslc.compiler.beliefs import Estimates, Posterior, as_params
from dslc.compiler.problem import Problem
from dslc.dsl import nodes
from dslc.dsl.arrays import Array
from dslc.dsl.calculus import gradient
from dslc.dsl.evaluate import substitute
from dslc.dsl.model import UnknownFunction
from dslc.dsl.nodes import TIME, Node, apply
from dslc.solvers.dare.controls import Hint
from dslc.solvers.dare.domain import Domain
from dslc.solvers.dare.equation import Equation, Function
from dslc.solvers.dare.fast import Fast
from dslc.solvers.dare.paths import Cloud
from dslc.solvers.dare.published import Published
from dslc.solvers.dare.throttle import throttled
from dslc.solvers.dare.training import Training, one_thread
from dslc.solvers.dare.wealth import remember_wealth, wealth_in
from dslc.solvers.interface import Request
from dslc.solvers.online.territory import Territory
from dslc.solvers.policy import Feedback, Policy
from dslc.solvers.receding import NoPlan

PROBES = 63  # and the present state
# Misfits: the residual over the size of the equation's terms.
SETTLED, GOAL, FAIR, ROUGH, TRUSTED = 1e-6, 1e-3, 1e-2, 3e-2, 0.3
MOST_STEPS, PAPER_STEPS = 12, 10
SLOW, BRISK = 0.9, 0.6  # a step that leaves more of the misfit has stalled: far off, and close in
CHANCE = 1.5  # the ratio of two misfits that says nothing of which is better
PATIENCE = 8  # ticks without a sound fit, after which training starts afresh
WEIGHTS_A_STATE = 300  # at most, since the time of a step grows as their cube
RETRAINING_SECONDS = 2.0


@dataclass(frozen=True, eq=False)
class _Network:
    recipe: Fast | Published
    domain: Domain
    terms: Function  # the residual, the size of the equation's terms, and the control

    @property
    def equation(self) -> Equation:
        return self.recipe.equations[self.recipe.problem.mode]

    def believe(self, estimates: Estimates) -> None:
        weights = self.recipe.weights
        weights.tensors |= {symbol: weights.tensor(value) for symbol, value in estimates.items()}


@dataclass(frozen=True, eq=False)
class _Acting:
    """The policy in force."""

    network: _Network
    restore: Callable[[], None]  # its weights
    estimates: Estimates
    misfit: float


class Tracker:
    """`problem` holds the symbols of the estimates, among them those of the `posteriors`."""

    def __init__(
        self,
        problem: Problem,
        posteriors: Mapping[UnknownFunction, Posterior[Node]],
        estimates: Estimates,
        request: Request,
    ) -> None:
        self.problem, self.request, self.updates = problem, request, request.options.get("updates")
        self._posteriors = posteriors
        # A posterior has wells round the controls that it has samples of, so those are remembered.
        steered = {f: p for f, p in posteriors.items() if f.points.symbols & problem.u.symbols}
        self._recalled = max((function.window for function in steered), default=0)
        left_out = {s: 0.0 for p in steered.values() for s in (p.weights, p.whitening)}
        self._hint = Hint(nodes.symbol("hint", problem.u.size), left_out)
        with np.errstate(all="ignore"), one_thread():
            self._first = self._trained(problem, estimates, request)
            self.reset(request.seed)
            # One tick now, so that the first real one finds everything compiled.
            self._update(problem.start_time, problem.start, estimates)
        self._first = self.acting
        self.reset(request.seed)

    def reset(self, seed: int | list[int]) -> None:
        """Back to the offline policy."""
        self.acting = self._first
        self.territory: Territory | None = None
        self.random = self.acting.network.recipe.random = np.random.default_rng(seed)
        self.refusals, self._patience, self._waited = 0, PATIENCE, 0
        self._time, self._tried = 0.0, deque[Array](maxlen=self._recalled)

    def control(self, time: float, state: Array, estimates: Estimates) -> Array:
        if time < self._time:  # the network has forgotten those times
            self.acting, self.territory = self._first, None
        self._time = time
        with np.errstate(all="ignore"), one_thread():
            self._update(time, state, estimates)
            control: Array = self.controls(np.array([time]), state[None])[0]
        if not _is_sane(control):
            raise NoPlan("the policy has no finite control there")
        self._tried.append(control)
        return control

    def controls(self, times: Array, states: Array) -> Array:
        """Of the policy in force, by rows."""
        return self._resumed().terms.at(times, states)[2][..., 0]

    def policy(self) -> Policy:
        """The one in force, as it stands."""
        equation = (network := self._resumed()).equation
        frozen = as_params(network.recipe.weights.arrays())
        control, value = substitute([equation.choice.control, equation.value], frozen)
        return Policy(
            {self.problem.mode: Feedback(control, value, gradient(value, self.problem.x))}
        )

    def _resumed(self) -> _Network:
        self.acting.restore()
        self.acting.network.believe(self.acting.estimates)
        return self.acting.network

    def _trained(self, problem: Problem, estimates: Estimates, request: Request) -> _Acting:
        """Offline, from the problem's start, with the estimates as constants."""
        frozen = as_params(estimates)
        learned = [s for p in self._posteriors.values() for s in (p.weights, p.whitening)]
        unused = dict.fromkeys((s for s in learned if not estimates[s].any()), 0.0)
        training = Training(problem.rewritten({**frozen, **unused}), request)
        training.most_weights = min(training.most_weights, WEIGHTS_A_STATE * problem.x.size)
        training.train()
        recipe = training.recipe
        assert isinstance(recipe, Fast | Published)
        if isinstance(recipe, Published):
            recipe.rate = request.options.get("rate")
        if training.problem is not training.whole:
            problem = throttled(problem) or problem
        remember_wealth(problem, wealth_in(training.problem))
        if self._recalled:
            recipe.weights.hint = self._hint
            estimates = {**estimates, self._hint.control: np.zeros(problem.u.shape)}
        recipe.weights.tensors |= {s: recipe.weights.tensor(v) for s, v in estimates.items()}
        recipe.rebase(problem, {param: symbol for symbol, param in frozen.items()})
        network = _Network(recipe, training.domain, _terms(recipe.equations[problem.mode]))
        return _Acting(network, recipe.checkpoint(), estimates, 0.0)

    def _update(self, time: float, state: Array, estimates: Estimates) -> None:
        self.acting.restore()
        found = self._improved(self.acting.network, time, state, estimates)
        is_lost = found.misfit > ROUGH and self.territory and not self.territory.is_charted
        self._waited = 0 if self._is_trusted(found) and not is_lost else self._waited + 1
        if isinstance(found.network.recipe, Fast) and self._waited >= self._patience:
            found = min(found, self._afresh(time, state, estimates), key=lambda a: a.misfit)
        if self._is_trusted(found):
            self.acting = found
        else:
            self.refusals += 1

    def _is_trusted(self, found: _Acting) -> bool:
        if isinstance(found.network.recipe, Published):  # its residual says little of its control
            return math.isfinite(found.misfit)
        return found.misfit < max(TRUSTED, min(2 * self.acting.misfit, 0.9))

    def _afresh(self, time: float, state: Array, estimates: Estimates) -> _Acting:
        """A new network, scaled for where paths now go. A failure doubles the next wait."""
        warm = self.policy() if self._patience == PATIENCE else None
        request = replace(self.request, warm=warm, budget=RETRAINING_SECONDS)
        network = self._trained(self.problem.starting(time, state), estimates, request).network
        network.recipe.random, self.territory = self.random, None
        found = self._improved(network, time, state, estimates)
        self._patience = PATIENCE if self._is_trusted(found) else 2 * self._patience
        self._waited, self.territory = 0, None
        return found

    def _improved(
        self, network: _Network, time: float, state: Array, estimates: Estimates
    ) -> _Acting:
        recipe = network.recipe
        network.believe(estimates)
        if self._recalled:
            estimates = {**estimates, self._hint.control: self._best_tried(network, time, state)}
            network.believe(estimates)
        recipe.restart(time, state)
        if self.territory is None or not self.territory.serves(network.equation):
            self.territory = Territory.surveyed(network.equation, network.domain, self.random)
        before, found = self._stepped(network, self.territory.cloud, estimates)
        if self.updates is None and isinstance(recipe, Fast) and before > ROUGH:
            found.restore()  # the policy has changed much, and so may its paths have
            if math.isfinite(found.misfit) and not self.territory.serves(network.equation):
                self.territory = Territory.surveyed(network.equation, network.domain, self.random)
                _, found = self._stepped(network, self.territory.cloud, estimates)
        return found

    def _stepped(
        self, network: _Network, cloud: Cloud, estimates: Estimates
    ) -> tuple[float, _Acting]:
        """The misfit at first, and the best of the weights that the steps pass through."""
        recipe, problem = network.recipe, network.recipe.problem
        probes = cloud.sample(problem, PROBES, self.random)
        times, states = (
            np.append(problem.start_time, probes.t),
            np.vstack([problem.start, probes.x]),
        )

        def weighed() -> _Acting:
            misfit = _misfit(*network.terms.at(times, states))
            return _Acting(network, recipe.checkpoint(), estimates, misfit)

        if isinstance(recipe, Published):
            recipe.cover(cloud.visited(slice(cloud.own)))
            for _ in range(self.updates or PAPER_STEPS):
                recipe.step(cloud)
            return math.inf, weighed()
        first = best = weighed()
        if not len(probes.t) or (self.updates is None and best.misfit < SETTLED):
            return first.misfit, best
        stalls, last = 0, best
        for _ in range(self.updates or MOST_STEPS):
            recipe.step(cloud)
            last, enough = weighed(), SLOW if best.misfit > FAIR else BRISK
            stalls = 0 if last.misfit < enough * best.misfit else stalls + 1
            best = min(best, last, key=lambda acting: acting.misfit)
            # Far from the answer, policy iteration may make matters worse on its way.
            most_stalls = 4 if best.misfit > ROUGH else 2 if best.misfit > FAIR else 1
            if self.updates is None and (last.misfit < GOAL or stalls >= most_stalls):
                break
        # The probes are few, so a small difference is chance, and the steps saw many more points.
        return first.misfit, last if last.misfit < CHANCE * best.misfit else best

    def _best_tried(self, network: _Network, time: float, state: Array) -> Array:
        tried = np.array(self._tried or [np.zeros(self.problem.u.size)])
        places = np.full(len(tried), time), np.tile(state, (len(tried), 1))
        prices = network.equation.price.at(*places, tried)[0].ravel()
        return np.array(tried[np.nan_to_num(prices, nan=np.inf).argmin(), :, None])


def _terms(equation: Equation) -> Function:
    problem, value = equation.problem, equation.value
    parts = [gradient(value, TIME), problem.running, equation.hamiltonian - problem.running]
    size = nodes.total(apply("abs", part) for part in (*parts, problem.discount * value))
    return equation.closed_loop([equation.residual, size, problem.applied], wide=True)


def _misfit(residual: Array, size: Array, control: Array) -> float:
    """Infinite if the first point, the present, has no control or most have no residual."""
    is_defined = np.isfinite(residual + size)
    if not _is_sane(control[0]) or is_defined.mean() < 0.5:
        return math.inf
    residual, size = np.abs(residual[is_defined]), size[is_defined]
    # Far points have huge terms, and would otherwise have the only say.
    weights = 1 / (size + np.median(size) + 1e-300)
    return float(weights @ residual / (weights @ size + 1e-300))


def _is_sane(control: Array) -> bool:
    """A minimiser that finds no minimum runs off towards 1e100."""
    return bool((np.abs(control) < 1e50).all())
