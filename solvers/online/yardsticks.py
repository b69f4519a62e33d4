"""The agents that a learner is measured against, each derived from the model and solved offline.

    misspecified   the offline policy, which never learns
    oracle         knows the truth, and the rate at which it switches
    filtering      the best policy for the Kalman-Bucy posterior, whose mean is a further state
    resolving      the exact policy for the learner's own estimates, as if they were true

Where one solve covers every value of what is known, that joins the state and runs go side by side.
So they do where one number is known and each of its values has an oracle.
Otherwise the problem is solved again whenever that value changes.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from dslc.compiler.beliefs import Beliefs, as_params
from dslc.compiler.features import is_random
from dslc.compiler.native_function import NativeFunction
from dslc.compiler.problem import Problem
from dslc.dsl import nodes
from dslc.dsl.arrays import Array
from dslc.dsl.errors import ModelError
from dslc.dsl.evaluate import parts, substitute
from dslc.dsl.model import Model
from dslc.dsl.nodes import TIME, Node
from dslc.solvers import choice, driver
from dslc.solvers.online import families
from dslc.solvers.online.estimator import Estimator
from dslc.solvers.online.ladder import Ladder, Law
from dslc.solvers.online.planning import Planning
from dslc.solvers.online.trial import Arena, Controller, Episode
from dslc.solvers.online.truth import Truth
from dslc.solvers.prepared import prepare
from dslc.solvers.receding import NoPlan
from dslc.solvers.solution import Solution

SIDE_BY_SIDE = 2048
GRID_STATES = 2  # up to which a grid is quick, and holds wherever the runs stray
MOST_STATES = 120  # of a family that is worth looking at
TOLERANCE = 3e-3  # on the value; what a policy loses is of second order in it
PILOT_RUNS, PILOTS, MARGIN = 256, 3, 0.25
WIDE_MARGIN = 0.6  # round the runs of one policy, to hold those of others
FAMILY_SECONDS = 10.0  # for a solve that other methods can stand in for
_PILOT = 2**60  # the number of the first pilot run, which no trial reaches

Reading = Callable[[Episode], Array]  # the further states, a row for each run


def misspecified(arena: Arena) -> Controller:
    found = _piloted(arena, families.plain_model(arena.beliefs.written), _nothing, None, True)
    assert found
    if found.solution.solver == "ilqg":  # its feedback holds only near a path that runs will leave
        return _Replanned(arena.beliefs)
    return found.named("the offline policy")


def oracle(arena: Arena) -> Controller:
    truth, sources = arena.truth, nodes.stack(arena.truth.sources)
    model = families.over_truths(truth)
    is_smooth = not (truth.uniforms or truth.switches)
    if is_smooth and (
        ladder := _ladder(arena, model, truth.problem, sources, lambda e: e.chance, None)
    ):
        return ladder
    if found := _piloted(arena, model, lambda episode: episode.chance, None, not sources.size):
        return found.named("the policy for the truth")

    def drawn(episode: Episode) -> Model:
        frozen = as_params({s: episode.chance[0, rows, None] for s, rows in parts(sources)})
        return families.with_regimes(families.plain_model(truth.problem.rewritten(frozen)), truth)

    return _Resolved(drawn, lambda episode: episode.chance[:, sources.size :], None, once=True)


def resolving(arena: Arena, beliefs: Beliefs | None = None) -> Controller:
    beliefs = beliefs or arena.beliefs
    estimator, problem, model = (
        Estimator(beliefs),
        beliefs.problem,
        families.over_estimates(beliefs),
    )
    if model and (ladder := _ladder(arena, model, problem, beliefs.means, _means, estimator)):
        return ladder
    if model and (found := _piloted(arena, model, _means, estimator)):
        return found.named("the policy for the estimates, as if they were true")

    def believed(episode: Episode) -> Model:
        assert episode.known
        return families.plain_model(
            problem.rewritten(as_params(estimator.estimates(episode.known)))
        )

    return _Resolved(believed, _nothing, estimator, once=False)


def filtering(arena: Arena) -> Controller:
    """Where the posterior's variance is not known in advance, its mean is taken as true."""
    beliefs = _all_by_kalman(arena.beliefs)
    model = families.over_posteriors(beliefs)
    if model and (found := _piloted(arena, model, _means, Estimator(beliefs))):
        return found.named("the best policy for the Kalman-Bucy posterior")
    if goes_side_by_side("filtering", beliefs):
        return resolving(arena, beliefs)
    from dslc.solvers.online.learner import Learner

    return Learner(beliefs, {}, arena.seed, "cpu")


def goes_side_by_side(agent: str, beliefs: Beliefs) -> bool:
    """Whether one solve is likely to serve all of this agent's runs."""
    if agent == "oracle":
        truth = Truth(beliefs)
        return not truth.sources or bool(_exact_solvers(families.over_truths(truth)))
    model = families.over_estimates(beliefs)
    if agent == "misspecified":
        return is_random(beliefs.written) or bool(_exact_solvers(beliefs.written.model))
    return agent != "dare" and bool(model and _exact_solvers(model))


def _all_by_kalman(beliefs: Beliefs) -> Beliefs:
    parameters = tuple(replace(p, memory=None) for p in beliefs.uncertainty.parameters)
    uncertainty, written = replace(beliefs.uncertainty, parameters=parameters), beliefs.written
    return Beliefs(replace(written, model=replace(written.model, uncertainty=uncertainty)))


def _means(episode: Episode) -> Array:
    assert episode.estimator and episode.known
    return episode.estimator.means(episode.known)


def _nothing(episode: Episode) -> Array:
    return np.empty((episode.count, 0))


def _exact_solvers(model: Model) -> list[str]:
    """An oracle or a small grid, whose policies hold far from the start too."""
    if sum(state.symbol.size for state in model.states) > MOST_STATES:
        return []
    problem = prepare(model).problem
    is_small = problem.x.size - problem.state_kinds.count("integer") <= GRID_STATES
    is_trajectory = problem.x.size > 1 and not is_random(problem) and _applies("ilqg", problem)
    names = ["oracle", *["grid"] * (is_small and not is_trajectory)]
    return [name for name in names if _applies(name, problem)]


def _ladder(
    arena: Arena,
    family: Model,
    problem: Problem,
    known: Node,
    reading: Reading,
    estimator: Estimator | None,
) -> Ladder | None:
    """In place of a grid over the family, which is slow and rough where the noise is small."""
    if known.size != 1 or _exact_solvers(family) != ["grid"]:
        return None

    def fixed(value: float) -> Model:
        frozen = as_params({symbol: np.full((1, 1), value) for symbol, _ in parts(known)})
        return families.plain_model(problem.rewritten(frozen))

    def solve(value: float) -> Law:
        model = replace(fixed(value), region=region)
        solution = driver.solve(model, driver.Job(solvers[0], tol=TOLERANCE, check=False))
        if not solution.result.policy:
            raise ModelError(f"an agent's problem could not be solved: {solution.notes[0]}")
        function = _Solved.of(solution, _nothing, None).function
        return lambda now, states: function(len(states), states, now)[0][..., 0].copy()

    typical, unit, words = 0.0, 0.5, "the policy for the truth"
    if estimator:
        (parameter,) = estimator.uncertainty.parameters
        typical, std = float(parameter.mean), float(parameter.std)
        unit = min(abs(typical) or std or 1, std or np.inf) / 8
        words = "the policy for the estimates, as if they were true"
    if not (solvers := _exact_solvers(sample := fixed(typical + unit / 3))):
        return None
    region = sample.region
    if solvers[0] == "grid":  # which must hold wherever runs go, and is dearer than an oracle
        pilot = _piloted(arena, sample, _nothing, None, True)
        assert pilot
        region, unit = (
            _widened(pilot, _visited(arena, pilot), WIDE_MARGIN),
            unit * (4 if estimator else 1),
        )
    method = f"{words}: interpolated between exact solutions"
    return Ladder(solve, reading, typical, unit, estimator, method, SIDE_BY_SIDE)


def _applies(solver: str, problem: Problem) -> bool:
    return choice.refusal(choice.solver_named(solver), problem) is None


def _solved(
    model: Model, any_way: bool, start: tuple[float, Array] | None = None
) -> Solution | None:
    """By an exact solver; or else, `any_way`, by whichever applies."""
    solution = None
    for name in [*_exact_solvers(model), *["auto"] * any_way]:
        budget = None if any_way else FAMILY_SECONDS
        job = driver.Job(name, tol=TOLERANCE, check=False, start=start, budget=budget)
        solution = driver.solve(model, job)
        if solution.status != "failed":
            return solution
    if any_way and solution and not solution.result.policy:
        raise ModelError(f"an agent's problem could not be solved: {solution.notes[0]}")
    return solution if any_way else None


@dataclass(frozen=True, eq=False)
class _Solved:
    solution: Solution
    function: NativeFunction
    reading: Reading
    estimator: Estimator | None
    most_runs: int = SIDE_BY_SIDE
    method: str = ""

    def named(self, words: str) -> _Solved:
        return replace(self, method=f"{words}: {self.how}")

    @property
    def how(self) -> str:
        return f"{self.solution.result.method}, {self.solution.status}"

    @classmethod
    def of(cls, solution: Solution, reading: Reading, estimator: Estimator | None) -> _Solved:
        assert solution.result.policy
        problem = solution.problem
        control = solution.result.policy().modes[problem.mode].control
        (applied,) = substitute([problem.applied], {problem.u: control})
        return cls(solution, NativeFunction([problem.x], [TIME], [applied]), reading, estimator)

    def whole_state(self, episode: Episode) -> Array:
        return np.hstack([episode.state, self.reading(episode)])

    def act(self, episode: Episode) -> Array:
        return self.function(episode.count, self.whole_state(episode), episode.runs.time)[0][..., 0]


def _piloted(
    arena: Arena, model: Model, reading: Reading, estimator: Estimator | None, any_way: bool = False
) -> _Solved | None:
    """Solved again over a wider region, for as long as pilot runs leave the one where it holds."""
    controller = None
    for _ in range(PILOTS):
        if not (solution := _solved(model, any_way)):
            break
        controller = _Solved.of(solution, reading, estimator)
        if solution.solver in ("oracle", "ilqg", "mppi"):  # a region changes nothing for these
            break
        visited, held = _visited(arena, controller), solution.region
        is_plain = np.array(solution.problem.state_kinds) == "continuous"
        if not (is_plain & ((visited[:, 0] < held[:, 0]) | (visited[:, 1] > held[:, 1]))).any():
            break
        model = replace(model, region=_widened(controller, visited, MARGIN))
    return controller


def _widened(controller: _Solved, visited: Array, share: float) -> Array:
    """The model's region, and these ranges with a margin, in the continuous states that moved."""
    (low, high), problem = visited.T, controller.solution.problem
    margin, stated = share * (high - low), problem.region
    low = np.where(low > 0, np.maximum(low - margin, low / 2), low - margin)
    wider = np.transpose([np.fmin(low, stated[:, 0]), np.fmax(high + margin, stated[:, 1])])
    has_moved = (np.array(problem.state_kinds) == "continuous") & (margin > 0)
    return np.where(has_moved[:, None], wider, stated)


def _visited(arena: Arena, controller: _Solved) -> Array:
    episode, seen = Episode(arena, controller.estimator, _PILOT, PILOT_RUNS), []
    while not episode.runs.is_over:
        states = controller.whole_state(episode)[episode.runs.running]
        seen += [states.min(0), states.max(0)]
        episode.advance(controller.act(episode))
    seen = seen or [controller.solution.problem.start]
    return np.transpose([np.nanmin(seen, 0), np.nanmax(seen, 0)])


class _Resolved:
    """Solves the model of the moment: at the start of each run, or at every observation."""

    most_runs = 1

    def __init__(
        self,
        model: Callable[[Episode], Model],
        reading: Reading,
        estimator: Estimator | None,
        once: bool,
    ) -> None:
        self.model, self.reading, self.estimator, self.once = model, reading, estimator, once
        self.latest: _Solved | None = None

    @property
    def method(self) -> str:
        when = "for each run's truth" if self.once else "for the estimates at each observation"
        return f"solved {when}: {self.latest and self.latest.how}"

    def act(self, episode: Episode) -> Array:
        if not (self.once and episode.runs.step):
            start = episode.runs.time, np.append(episode.state, self.reading(episode))
            try:
                solution = _solved(self.model(episode), True, start)
                assert solution
                self.latest = _Solved.of(solution, self.reading, self.estimator)
            except ModelError:  # an estimate may make the problem unbounded for a while
                if not episode.runs.step:
                    raise
        assert self.latest
        return self.latest.act(episode)


class _Replanned:
    """Model predictive control, for the priors' means."""

    most_runs, estimator, method = 1, None, "the offline problem, planned again by iLQG"

    def __init__(self, beliefs: Beliefs) -> None:
        estimator, self.problem = Estimator(beliefs), beliefs.written
        self.estimates = estimator.estimates(estimator.prior())
        self.planning = Planning(beliefs, self.estimates, self.problem.end, "ilqg", {}, 0, "cpu")

    def act(self, episode: Episode) -> Array:
        now, state = episode.runs.time, episode.state[0]
        try:
            return self.planning.control(now, self.problem.end, state, self.estimates)[None]
        except NoPlan:
            return np.full((1, self.problem.u.size), np.nan)
