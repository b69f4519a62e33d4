"""The policy that the first paths follow. A fit is stable only near where its own control leads."""

from __future__ import annotations

from dataclasses import replace

from dslc.compiler.features import features
from dslc.compiler.problem import Problem
from dslc.dsl import nodes
from dslc.dsl.degree import depends
from dslc.dsl.errors import ModelError
from dslc.dsl.evaluate import substitute
from dslc.solvers import ilqg
from dslc.solvers.interface import Request
from dslc.solvers.path_integral.strategy import Problems, idle_control
from dslc.solvers.policy import Feedback, Policy

PLANNED_STEPS = 64
MOST_STATES = 16  # beyond which the plan takes longer to compile than the fit to run


def first_policy(problems: Problems, request: Request) -> Policy:
    warm = request.warm.modes if request.warm else {}
    return Policy(
        {mode: warm.get(mode) or _planned(p, request) or _idle(p) for mode, p in problems.items()}
    )


def _idle(problem: Problem) -> Feedback:
    if problem.guess is None:
        return Feedback(idle_control(problem))
    (guess,) = substitute([problem.guess], {problem.u: 0})
    return Feedback(nodes.clip(guess, problem.lower, problem.upper))


def _planned(problem: Problem, request: Request) -> Feedback | None:
    """iLQG's, with nothing random, where states drive each other and idle paths would stray."""
    is_coupled = 1 < problem.x.size <= MOST_STATES and depends(problem.drift, problem.x)
    if not problem.u.size or not is_coupled:
        return None
    still = nodes.zeros(*problem.diffusion.shape)
    calm = replace(problem, diffusion=still, jumps=(), stops=(), failures=(), constraints=())
    if not features(calm).keys() <= ilqg.SOLVER.features:
        return None
    try:
        result = ilqg.SOLVER.run(
            calm, Request(request.allowed, {"steps": PLANNED_STEPS}, request.seed, check=False)
        )
    except ModelError:  # the stops may be all that bounds the cost
        return None
    if result.status == "failed" or result.policy is None:
        return None
    return Feedback(result.policy().modes[problem.mode].control)
