"""What the simulator is asked for: a value, a distribution, a difference and a few paths."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np

from dslc.compiler.features import Feature
from dslc.compiler.problem import Problem
from dslc.dsl.arrays import Array
from dslc.solvers.blas import one_blas_thread
from dslc.solvers.interface import Progress, silent
from dslc.solvers.policy import Policy
from dslc.solvers.simulation import pairs
from dslc.solvers.simulation.distribution import distribution
from dslc.solvers.simulation.loop import Forced
from dslc.solvers.simulation.refine import SURVEY_WORK, Goal, converge
from dslc.solvers.simulation.results import Estimate, Simulation
from dslc.solvers.simulation.runner import Workers
from dslc.solvers.simulation.trace import Paths, recorded, region
from dslc.solvers.simulation.trial import staged, terms_of

FEATURES = frozenset(Feature)

DEFAULT_WORK, PATIENT_WORK = 2.0, 60.0
BLAS_SIZE = 32  # variables, below which BLAS has no part worth the time of limiting it
# At least, since spread and quantiles gain nothing from extrapolation or a control variate.
DISTRIBUTION_STEPS, DISTRIBUTION_PATHS = 128, 2**15


def estimate(
    problem: Problem,
    policy: Policy,
    *,
    tolerance: float,
    seed: int = 0,
    work: float = 1.0,
    progress: Progress = silent,
    device: str = "cpu",
) -> Estimate:
    """The policy's cost to an absolute error, or as well as `work` (about core-seconds) allows."""
    goal = Goal(tolerance, work, seed, progress, cautious=True, device=device)
    with _arithmetic(problem):
        found = converge(staged(problem, policy), policy, (), goal)
        value, error = (None, None) if found.fault else (found.verdict.value, found.verdict.error)

    def visited() -> Array:
        with _arithmetic(problem):
            return region(found.course)

    steps = found.course.steps
    return Estimate(value, error, found.paths, steps, found.fault, visited, found.inconclusive)


def simulate(
    problem: Problem,
    policy: Policy,
    *,
    paths: int | None = None,
    steps: int | None = None,
    seed: int = 0,
    forced: Forced = (),
    tolerance: float | None = None,
    workers: Workers | None = None,
    progress: Progress = silent,
    device: str = "cpu",
) -> Simulation:
    """The distribution of the policy's cost. `steps` asks for just so many plain Euler steps.

    `tolerance` is absolute; without it, a thousandth of the mean or the spread is tried for.
    Each of `forced` is a failure, and the time at which it hits every running path.
    """
    goal = Goal(
        tolerance,
        DEFAULT_WORK if tolerance is None and paths is None else PATIENT_WORK,
        seed,
        progress,
        cautious=False,
        paths=paths,
        workers=workers or Workers(),
        least_steps=DISTRIBUTION_STEPS,
        least_paths=DISTRIBUTION_PATHS * terms_of(policy).lenient,
        device=device,
    )
    with _arithmetic(problem):
        return distribution(staged(problem, policy), policy, forced, goal, steps)


def difference(first: Simulation, second: Simulation) -> pairs.Difference | None:
    """Of two sound simulations of trials, which were asked for alike."""
    with _arithmetic(first.course.problem):
        return pairs.difference(first, second)


def sample_paths(
    problem: Problem, policy: Policy, count: int, seed: int = 0, forced: Forced = ()
) -> Paths:
    """For plots. A path that meets a fault is not finite from there on."""
    goal = Goal(None, SURVEY_WORK, seed, silent, False, 256, least_steps=512)
    with _arithmetic(problem):
        found = converge(staged(problem, policy), policy, forced, goal)
        return recorded(found.course, range(count))


def paths_of(simulation: Simulation, numbers: range) -> Paths:
    """Some of the very paths that the simulation's figures come from."""
    with _arithmetic(simulation.course.problem):
        return recorded(simulation.course, numbers)


@contextmanager
def _arithmetic(problem: Problem) -> Iterator[None]:
    """Faults show in the results, not as warnings. BLAS's threads would fight with the paths'."""
    with np.errstate(all="ignore"), ExitStack() as stack:
        if problem.x.size + problem.u.size + problem.diffusion.shape[1] > BLAS_SIZE:
            stack.enter_context(one_blas_thread())
        yield
