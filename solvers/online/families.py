"""Models in which what an agent knows is a further state, so that one solve covers all of it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from dslc.compiler.beliefs import Beliefs
from dslc.compiler.problem import Problem
from dslc.compiler.widening import state_of, with_states
from dslc.dsl import nodes
from dslc.dsl.calculus import jacobian
from dslc.dsl.degree import depends
from dslc.dsl.model import Jump, Model
from dslc.dsl.nodes import TIME, Node, apply
from dslc.solvers.online.parameters import informative_rows
from dslc.solvers.online.truth import Truth


def plain_model(problem: Problem) -> Model:
    """With the problem's own drift and costs, and nothing unknown."""
    terms = {name: getattr(problem, name) for name in ("drift", "running", "terminal")}
    return replace(problem.model, **terms, uncertainty=None, solver=None, claims=())


def over_truths(truth: Truth) -> Model:
    """The sources of chance, from a typical draw, and then the regimes."""
    model = plain_model(truth.problem)
    return with_regimes(with_states(model, [state_of(s, model, 0.5) for s in truth.sources]), truth)


def with_regimes(model: Model, truth: Truth) -> Model:
    for switch in truth.switches:
        state, last = state_of(switch.symbol, model), np.array([switch.count - 1.0])
        model = with_states(model, [replace(state, kind="integer", limits=(0 * last, last))])
        onward = nodes.where(apply("lt", switch.symbol, last), 1, -last)
        shift = nodes.stack([nodes.zeros(model.drift.size - 1), onward])
        jump = Jump("switch", nodes.number(switch.rate), None, shift, nodes.zeros(), state.span)
        model = replace(model, jumps=(*model.jumps, jump))
    return model


def over_estimates(beliefs: Beliefs) -> Model | None:
    """The parameters, which stay as they are. None if a function is unknown too."""
    if beliefs.posteriors:
        return None
    model, parameters = plain_model(beliefs.problem), beliefs.uncertainty.parameters
    return with_states(model, [state_of(p.symbol, model, p.mean.array[:, 0]) for p in parameters])


def over_posteriors(beliefs: Beliefs) -> Model | None:
    """The Kalman-Bucy means, where the noise is fixed and the drift has fixed slopes H in them:

    d mean = P(t) H'S^-1 noise dW,    S = noise noise',    P(t) = (P(0)^-1 + t H'S^-1 H)^-1
    """
    problem, means, model = beliefs.problem, beliefs.means, over_estimates(beliefs)
    parameters = beliefs.uncertainty.parameters
    is_sampled = any(p.noise or not depends(problem.drift, p.symbol) for p in parameters)
    in_costs = depends(problem.running, means) or depends(problem.terminal, means)
    if is_sampled or in_costs or problem.jumps or problem.is_endless:
        return None
    if model is None or not problem.diffusion.size:
        return None
    rows = informative_rows(problem.drift, problem.diffusion @ problem.diffusion.T, means)
    slopes, noise = jacobian(problem.drift[rows], means).value, problem.diffusion[rows].value
    if slopes is None or noise is None or np.linalg.matrix_rank(noise) < len(rows):
        return None
    std = np.concatenate([p.std.array for p in parameters])
    scaled = np.linalg.pinv(noise) @ slopes * std.T
    strengths, directions = np.linalg.eigh(scaled.T @ scaled)
    shrinking = apply("diag", 1 / (1 + TIME * nodes.param("information", strengths)))
    pull: Node = nodes.param("prior", std * directions) @ shrinking
    pull @= nodes.param("gain", (scaled @ directions).T)
    return replace(model, diffusion=nodes.stack([problem.diffusion, pull]))
