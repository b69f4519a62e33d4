"""The agents that a learner is measured against, each derived from the model and solved offline.

    misspecified   the offline policy, which never learns
    oracle         knows the truth, and the rate at which it switches
    filtering      the best policy for the Kalman-Bucy posterior, whose mean is a further state
    resolving      the exact policy for the learner's own estimates, as if they were true

Where one solve covers every value of what is known, that joins the state and runs go side by side.
Otherwise the problem is solved again whenever that value changes.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from dslc.compiler.beliefs import Beliefs, as_params
from dslc.compiler.native_function import NativeFunction
from dslc.compiler.problem import Problem
from dslc.compiler.widening import state_of, with_states
from dslc.dsl import nodes
from dslc.dsl.arrays import Array
from dslc.dsl.calculus import jacobian
from dslc.dsl.degree import depends
from dslc.dsl.errors import ModelError
from dslc.dsl.evaluate import parts, substitute
from dslc.dsl.model import Jump, Model
from dslc.dsl.nodes import TIME, Node, apply
from dslc.solvers import choice, driver
from dslc.solvers.online.estimator import Estimator
from dslc.solvers.online.parameters import informative_rows
from dslc.solvers.online.trial import Arena, Controller, Episode
from dslc.solvers.online.truth import Truth
from dslc.solvers.prepared import prepare
from dslc.solvers.solution import Solution

SIDE_BY_SIDE = 2048
GRID_STATES = 2  # up to which a grid is quick, and holds wherever the runs stray
PILOT_RUNS, PILOTS, MARGIN = 256, 3, 0.25
_PILOT = 2**60  # the number of the first pilot run, which no trial reaches

Reading = Callable[[Episode], Array]  # the further states, a row for each run


def misspecified(arena: Arena) -> Controller:
    model = replace(arena.beliefs.written.model, uncertainty=None)
    return _piloted(arena, model, lambda episode: np.empty((episode.count, 0)), None, any_way=True)  # type: ignore[return-value]


def oracle(arena: Arena) -> Controller:
    truth = arena.truth
    model = _with_regimes(_as_model(truth.problem, truth.sources), truth)
    if found := _piloted(arena, model, lambda episode: episode.chance, None, not truth.sources):
        return found
    sources = nodes.stack(truth.sources)

    def drawn(episode: Episode) -> Model:
        frozen = as_params({s: episode.chance[0, rows, None] for s, rows in parts(sources)})
        return _with_regimes(_as_model(truth.problem.rewritten(frozen), []), truth)

    return _Resolved(drawn, lambda episode: episode.chance[:, sources.size :], None, once=True)


def resolving(arena: Arena, beliefs: Beliefs | None = None) -> Controller:
    beliefs = beliefs or arena.beliefs
    estimator, problem = Estimator(beliefs), beliefs.problem
    if not beliefs.posteriors:
        model = _as_model(problem, [p.symbol for p in beliefs.uncertainty.parameters], beliefs)
        if found := _piloted(arena, model, _means, estimator):
            return found

    def believed(episode: Episode) -> Model:
        assert episode.known
        return _as_model(problem.rewritten(as_params(estimator.estimates(episode.known))), [])

    return _Resolved(believed, lambda episode: np.empty((1, 0)), estimator, once=False)


def filtering(arena: Arena) -> Controller:
    """Where the posterior's variance is not known in advance, the mean is taken as true."""
    beliefs = _all_by_kalman(arena.beliefs)
    if (pull := innovation(beliefs)) is not None:
        model = _as_model(
            beliefs.problem, [p.symbol for p in beliefs.uncertainty.parameters], beliefs
        )
        model = replace(model, diffusion=nodes.stack([beliefs.problem.diffusion, pull]))
        if found := _piloted(arena, model, _means, Estimator(beliefs)):
            return found
    return resolving(arena, beliefs)


def innovation(beliefs: Beliefs) -> Node | None:
    """The noise of the posterior mean, if the drift is linear in the unknowns with fixed slopes H:

    d mean = P(t) H'S^-1 noise dW,    S = noise noise',    P(t) = (P(0)^-1 + t H'S^-1 H)^-1
    """
    problem, means = beliefs.problem, beliefs.means
    parameters = beliefs.uncertainty.parameters
    is_sampled = any(p.noise or not depends(problem.drift, p.symbol) for p in parameters)
    in_costs = depends(problem.running, means) or depends(problem.terminal, means)
    if is_sampled or in_costs or problem.jumps or problem.is_endless or not problem.diffusion.size:
        return None
    rows = informative_rows(problem.drift, problem.diffusion @ problem.diffusion.T, means)
    slopes, noise = jacobian(problem.drift[rows], means), problem.diffusion[rows]
    if (
        slopes.value is None
        or noise.value is None
        or np.linalg.matrix_rank(noise.value) < len(rows)
    ):
        return None
    std = np.concatenate([p.std.array for p in parameters])
    scaled = np.linalg.pinv(noise.value) @ slopes.value * std.T
    strengths, directions = np.linalg.eigh(scaled.T @ scaled)
    shrinking = apply("diag", 1 / (1 + TIME * nodes.param("information", strengths)))
    return (
        nodes.param("prior", std * directions)
        @ shrinking
        @ nodes.param("gain", (scaled @ directions).T)
    )


def _all_by_kalman(beliefs: Beliefs) -> Beliefs:
    parameters = tuple(replace(p, memory=None) for p in beliefs.uncertainty.parameters)
    uncertainty = replace(beliefs.uncertainty, parameters=parameters)
    written = beliefs.written
    return Beliefs(replace(written, model=replace(written.model, uncertainty=uncertainty)))


def _means(episode: Episode) -> Array:
    assert episode.estimator and episode.known
    return episode.estimator.means(episode.known)


def _as_model(problem: Problem, further: list[Node], beliefs: Beliefs | None = None) -> Model:
    """With these symbols as states. They start at the prior means, or else at a typical draw."""
    terms = {name: getattr(problem, name) for name in ("drift", "running", "terminal")}
    model = replace(problem.model, **terms, uncertainty=None, solver=None, claims=())
    means = (
        {p.symbol: p.mean.array[:, 0] for p in beliefs.uncertainty.parameters} if beliefs else {}
    )
    return with_states(model, [state_of(s, model, means.get(s, 0.5)) for s in further])


def _with_regimes(model: Model, truth: Truth) -> Model:
    for switch in truth.switches:
        state = state_of(switch.symbol, model)
        last = np.array([switch.count - 1.0])
        model = with_states(model, [replace(state, kind="integer", limits=(0 * last, last))])
        onward = nodes.where(apply("lt", switch.symbol, last), 1, -last)
        shift = nodes.stack([nodes.zeros(model.drift.size - 1), onward])
        jump = Jump("switch", nodes.number(switch.rate), None, shift, nodes.zeros(), state.span)
        model = replace(model, jumps=(*model.jumps, jump))
    return model


def _solved(
    model: Model, any_way: bool, start: tuple[float, Array] | None = None
) -> Solution | None:
    """By an oracle or a small grid, which hold far from the start; else, `any_way`, by auto."""
    problem = prepare(model).problem
    is_small = problem.x.size - problem.state_kinds.count("integer") <= GRID_STATES
    names = [
        n
        for n in ["oracle", *["grid"] * is_small]
        if not choice.refusal(choice.solver_named(n), problem)
    ]
    solution = None
    for name in [*names, *["auto"] * any_way]:
        solution = driver.solve(model, driver.Job(name, check=False, start=start))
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
        (low, high), held = _visited(arena, controller).T, solution.region
        is_plain = np.array(solution.problem.state_kinds) == "continuous"
        if not (is_plain & ((low < held[:, 0]) | (high > held[:, 1]))).any():
            break
        margin = MARGIN * (high - low)
        low = np.where(low > 0, np.maximum(low - margin, low / 2), low - margin)
        wider = np.transpose(
            [np.fmin(low, model.region[:, 0]), np.fmax(high + margin, model.region[:, 1])]
        )
        model = replace(
            model, region=np.where((is_plain & (margin > 0))[:, None], wider, model.region)
        )
    return controller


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
