"""The one training loop: take steps, and now and then follow the paths and weigh the result."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

import numpy as np
import torch
from numpy.typing import ArrayLike

from dslc.compiler.failures import modes
from dslc.compiler.problem import Problem
from dslc.dsl import nodes
from dslc.dsl.arrays import Array
from dslc.dsl.errors import ModelError
from dslc.solvers.dare.controls import idle
from dslc.solvers.dare.costing import policy_cost
from dslc.solvers.dare.domain import Domain, growth_rate, unexplored
from dslc.solvers.dare.equation import Equation, Equations, Weights, at_start, length
from dslc.solvers.dare.evidence import ASTRAY_SHARE, Evidence, weigh
from dslc.solvers.dare.fast import MOST_WEIGHTS, Fast
from dslc.solvers.dare.outcome import (
    Checkpoint,
    is_trained,
    judged,
    judged_throttled,
    unjudged,
    unless_untrained,
)
from dslc.solvers.dare.paths import Cloud, follow
from dslc.solvers.dare.published import Published, require_applicable
from dslc.solvers.dare.throttle import throttled
from dslc.solvers.dare.wealth import wealth_in
from dslc.solvers.interface import Request, Result
from dslc.solvers.policy import Feedback, Policy

TRAINING_SECONDS, SIMULATION_WORK = 30.0, 5.0
LEAST_GRACE, SLOW_STEP = 5.0, 0.5  # seconds: for the error bar, and of a step on a dear model
HISTORY_POINTS = 300
FIRST_REVIEW, LONGEST_ROUND = 7, 30  # in steps of the `fast` recipe
MOST_RESCALINGS = 4
PATIENCE = 56  # steps, after which a limit is blamed for a policy that is still poor
WIDE, QUICK_SECONDS = 24, 1.0  # states, and the time of an assessment, beyond which paths are few
AMPLE, ENOUGH = 0.03, 0.6  # of the tolerance: stop at once, and stop when progress is slow
SLOW, STALLED = 0.5, 0.9  # the error's ratio over a round
MOST_PRIOR_STATES = 16  # beyond which compiling iLQG takes longer than it saves


class _Overtime(Exception):
    """The error bar has used up its time."""


class Recipe(Protocol):
    method: str
    weights: Weights

    @property
    def equations(self) -> Equations: ...

    def step(self, cloud: Cloud) -> float:
        """Gives the loss before the step."""


@dataclass(frozen=True, eq=False)
class Snapshot:
    """What `callback` is given. It answers in the user's sign, for the states that were kept."""

    step: int
    seconds: float
    loss: float
    _equation: Equation

    def value(self, t: ArrayLike, x: ArrayLike) -> Array:
        return self._equation.problem.sign * self._at(t, x)[0][:, 0, 0]

    def policy(self, t: ArrayLike, x: ArrayLike) -> Array:
        return self._at(t, x)[1][..., 0]

    def _at(self, t: ArrayLike, x: ArrayLike) -> list[Array]:
        states = np.array(x, dtype=float).reshape(-1, self._equation.problem.x.size)
        return self._equation.answers.at(np.zeros(len(states)) + np.asarray(t), states)


def solve(problem: Problem, request: Request) -> Result:
    with np.errstate(all="ignore"), one_thread():
        return Training(problem, request).run()


@contextmanager
def one_thread() -> Iterator[None]:
    """The tensors are small, and on a busy machine torch's threads mostly wait for each other."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        if before > 1:  # or else it may be the setting of a solve in another thread
            torch.set_num_threads(before)


class Training:
    def __init__(self, problem: Problem, request: Request) -> None:
        self.problem, self.request = problem, request
        self.whole = problem  # `problem` may come to be throttled
        self.random = np.random.default_rng(request.seed)
        budgets = [b for b in (request.options.get("budget"), request.budget) if b is not None]
        self.budget: float = min(budgets, default=TRAINING_SECONDS)
        # Without a budget, a busy machine gives the answers of an idle one.
        self.clock = time.perf_counter if budgets or request.device != "cpu" else time.thread_time
        self.began = self.clock()
        self.work = min(SIMULATION_WORK, self.budget / 3)
        self.history: list[tuple[int, float, float]] = []
        self.most_weights = MOST_WEIGHTS
        self.best: Checkpoint | None = None
        self.merits: list[float] = []  # since the network last changed
        self.rescalings, self.limit, self.step_seconds = 0, math.inf, 0.0
        self.assessed = 0, 0.0  # the step of the last assessment, and the seconds that it took
        self.recipe, self.domain, self.cloud = self._first_recipe()

    @property
    def seconds(self) -> float:
        return self.clock() - self.began

    def run(self) -> Result:
        try:
            self.train()
            final = self._final()
            result = unjudged(self.problem, final, self.recipe.method)
            if not is_trained(final.evidence, self.request) and self.step_seconds > SLOW_STEP:
                self.work = (
                    0.0  # it would take long to learn the cost of a policy that fails anyway
                )
            quickly = partial(
                policy_cost, final.equations, self.domain, seconds=4 * self.work, random=self.random
            )
            if self.problem is self.whole:
                result = judged(self.problem, result, self.request, self.work, quickly)
            else:
                result = judged_throttled(self.whole, result, self.request, self.work)
            result = unless_untrained(result, final.evidence, self.request)
            return replace(result, details=self._details())
        except KeyboardInterrupt:
            return self._cut_short("Training was interrupted.", interrupted=True)
        except _Overtime:
            note = "The budget ran out before the error bar was found; give a larger `budget`."
            return replace(self._cut_short(note), gave_up=True)

    def _cut_short(self, note: str, **details: bool) -> Result:
        """With the best policy so far, and no further work."""
        equations, weights = self.recipe.equations, self.recipe.weights
        value = equations[self.problem.mode].answers.at(*at_start(self.problem))[0].item()
        unweighed = Evidence(value, math.inf, math.inf, 0.0, False, False)
        best = self.best or Checkpoint(equations, weights.arrays(), self.cloud, unweighed)
        result = unjudged(self.problem, best, self.recipe.method)
        return replace(result, notes=(note,), details=self._details() | details)

    def _watch(self) -> None:
        """Past the budget, the error bar may take as long again, in this thread's own time."""
        if self.seconds >= self.budget:
            self.limit = min(self.limit, time.thread_time() + max(self.budget, LEAST_GRACE))
        if time.thread_time() > self.limit:
            raise _Overtime

    def _paths(self, usual: int) -> int:
        return usual // 4 if self.step_seconds > SLOW_STEP else usual

    def train(self) -> None:
        is_fast = isinstance(self.recipe, Fast)
        review, callback = FIRST_REVIEW if is_fast else 500, self.request.options.get("callback")
        first = 0
        while True:
            began = time.thread_time()
            loss = self.recipe.step(self.cloud)
            self.step_seconds = time.thread_time() - began
            self.history.append((step := len(self.history) + 1, self.seconds, loss))
            self.request.progress(f"training, step {step}", min(self.seconds / self.budget, 1))
            if (callback and self._is_stopped_by(callback)) or self.seconds >= self.budget:
                return
            if step == review:
                review += min(step - first, LONGEST_ROUND) if is_fast else step // 2
                is_over = self._review()
                if (is_over or step >= PATIENCE) and self._throttle():
                    first, review = step, step + FIRST_REVIEW
                elif is_over:
                    return

    def _throttle(self) -> bool:
        """Starts afresh with throttled controls, if a limit seems to keep the policy poor."""
        if self.problem is not self.whole or self.best is None:
            return False
        is_covered = self.cloud.astray[: self.cloud.own].mean() <= ASTRAY_SHARE
        if is_covered and is_trained(self.best.evidence, self.request):
            return False
        if (narrowed := throttled(self.problem)) is None:
            return False
        self.problem, self.merits, self.rescalings = narrowed, [], 0
        self.recipe, self.domain, self.cloud = self._first_recipe()
        self.best = None
        return True

    def _is_stopped_by(self, callback: Callable[[Snapshot], object]) -> bool:
        paused = self.clock()
        answer = callback(Snapshot(*self.history[-1], self.recipe.equations[self.problem.mode]))
        self.began += self.clock() - paused
        return bool(answer)

    def _first_recipe(self) -> tuple[Recipe, Domain, Cloud]:
        problem, request = self.problem, self.request
        name = request.options.get("recipe", "fast")
        if name != "fast":
            require_applicable(problem, name)
        is_wanted = name == "paper" or (name == "fast" and problem.x.size <= MOST_PRIOR_STATES)
        prior, warm = request.options.get("prior", "ilqg" if is_wanted else "none"), request.warm
        guide = warm if warm and modes(problem).keys() <= warm.modes.keys() else None
        if guide is None and prior == "ilqg":
            guide = _ilqg_policy(problem, request)
        domain, cloud = _survey(problem, guide, request.device, self.random)
        if name == "fast":
            return Fast(problem, domain, cloud, guide, request.device, self.random), domain, cloud
        return Published(problem, name, cloud, guide, request.device, self.random), domain, cloud

    def _assess(self) -> Checkpoint:
        began, equations, is_wide = self.seconds, self.recipe.equations, self.problem.x.size > WIDE
        paths = self._paths(128) if len(self.history) < 20 or is_wide else 256
        steps = 48 if self.problem.is_endless else 12 if len(self.history) < 20 else 24
        cloud = follow(
            equations, self.domain, (paths, 2 * paths), steps, self.random, watch=self._watch
        )
        evidence = weigh(equations, cloud, 2 if is_wide else 6, self.random)
        self.assessed = len(self.history), self.seconds - began
        return Checkpoint(equations, self.recipe.weights.arrays(), cloud, evidence)

    def _review(self) -> bool:
        """Moves the domain to the paths, and says whether training is over."""
        latest = self._assess()
        evidence, self.cloud = latest.evidence, latest.cloud
        if self.best is None or not evidence.merit > self.best.evidence.merit:
            self.best = latest
        self.domain = self.domain.around(
            self.cloud.visited(slice(self.cloud.own)), self.cloud.visited()
        )
        self.merits.append(min([evidence.merit, *self.merits]))
        progress = (
            self.merits[-1] / self.merits[-2] if len(self.merits) > 1 and self.merits[-2] else 0
        )
        error = evidence.bound / self.request.allowed(evidence.value)
        if error < AMPLE or (error < ENOUGH and progress > SLOW):
            return True
        return isinstance(self.recipe, Fast) and not self._adapt(self.recipe, latest, progress)

    def _adapt(self, recipe: Fast, latest: Checkpoint, progress: float) -> bool:
        """Changes the network if it holds training back. False if nothing more can be done."""
        if latest.evidence.is_beaten:
            recipe.search_thoroughly()
        wealth = wealth_in(self.problem)
        unseen = [wealth.index] if wealth and wealth.scales else []
        if not self.domain.resembles(recipe.domain, unseen) and self.rescalings < MOST_RESCALINGS:
            self.rescalings, self.merits = self.rescalings + 1, []
            device, guide = self.request.device, latest.policy()
            self.recipe = Fast(self.problem, self.domain, self.cloud, guide, device, self.random)
        elif progress > SLOW and recipe.steps > 20 and recipe.grow(self.most_weights):
            self.merits = []
        return len(self.merits) < 7 or not self.merits[-1] > STALLED * self.merits[-7]

    def _final(self) -> Checkpoint:
        """The better of the last weights and the best, weighed on paths that chose neither."""
        latest = (
            self.best if self.best and self.assessed[0] == len(self.history) else self._assess()
        )
        if self.best is not None and not latest.evidence.merit <= self.best.evidence.merit:
            latest = self.best
        weights = latest.equations[self.problem.mode].weights
        weights.tensors |= {s: weights.tensor(array) for s, array in latest.weights.items()}
        self.best, own = latest, latest.cloud.visited(slice(latest.cloud.own))
        domain = self.domain.around(own, latest.cloud.visited())
        is_quick = self.assessed[1] < QUICK_SECONDS and self.problem.x.size <= WIDE
        paths = 1024 if is_quick else self._paths(256)
        steps, visits = 96 if self.problem.is_endless else 48, 16 if paths > 256 else 6
        cloud = follow(
            latest.equations, domain, (paths, paths // 2), steps, self.random, watch=self._watch
        )
        return replace(
            latest, cloud=cloud, evidence=weigh(latest.equations, cloud, visits, self.random)
        )

    def _details(self) -> dict[str, object]:
        rows = [row for row in self.history if math.isfinite(row[2])]
        kept = np.unique(np.linspace(0, len(rows) - 1, min(len(rows), HISTORY_POINTS)).round())
        history = {
            name: [rows[int(i)][j] for i in kept]
            for j, name in enumerate(("step", "seconds", "loss"))
        }
        return {
            "recipe": self.request.options.get("recipe", "fast"),
            "steps": len(self.history),
            "history": history,
        }


def _ilqg_policy(problem: Problem, request: Request) -> Policy | None:
    """Its control alone, affine about one path. None where iLQG does not apply or fails."""
    from dslc.solvers.choice import refusal
    from dslc.solvers.ilqg import SOLVER

    if refusal(SOLVER, problem):
        return None
    try:
        result = SOLVER.run(problem, Request(request.allowed, {"steps": 50}, check=False))
    except ModelError:
        return None
    if result.status == "failed" or result.policy is None:
        return None
    return Policy({problem.mode: Feedback(result.policy().modes[problem.mode].control)})


def _survey(
    problem: Problem, guide: Policy | None, device: str, random: np.random.Generator
) -> tuple[Domain, Cloud]:
    """The first domain: where paths go under the guide, or with the controls idle."""
    own, weights = modes(problem), Weights(device)
    values = dict.fromkeys(own, nodes.zeros())
    equations = {
        mode: Equation(p, values, weights, guide.modes[mode].control if guide else idle(p))
        for mode, p in own.items()
    }
    domain, span = unexplored(problem), length(problem)
    if guide is None and (growth := growth_rate(problem)):  # idle paths would run away
        span = min(span, 1 / growth)
    steps, end = 24 if problem.is_endless else 8, problem.start_time + span
    cloud = follow(equations, domain, (64, 0), steps, random, end)
    domain = domain.around(cloud.visited(), cloud.visited())
    domain = replace(domain, spread=domain.spread + np.inf)
    cloud = follow(equations, domain, (64, 256), steps, random, end)
    return domain.around(cloud.visited(slice(cloud.own)), cloud.visited()), cloud
