"""The Cole-Hopf value, by importance sampling under the fitted value.

    V = log E[exp(k S)]/k = log E~[exp(k (S + M))]/k
    dx gains k s s'V_x dt,        dM = -(s'V_x)'dW - k |s'V_x|^2 dt/2

M is the logarithm of Girsanov's weight, over k. It joins the problem as a state, so the simulator
does the rest in constant memory: sums in log space, exits, and the bias of the step.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from dslc.compiler.problem import Problem
from dslc.dsl import nodes
from dslc.dsl.model import State
from dslc.dsl.nodes import Node
from dslc.solvers.policy import Feedback, Policy


def tilted(passive: Problem, policy: Policy) -> tuple[Problem, Policy]:
    """A problem with the same certainty equivalent, and no variance if the gradient is exact."""
    fitted, noise = policy.modes[passive.mode], passive.diffusion
    value, slope = fitted.value, fitted.gradient
    assert value is not None and slope is not None
    exposure, weight = noise.T @ slope, nodes.symbol("weight")
    tilt: Node = passive.risk * exposure
    problem = replace(
        passive,
        states=(
            *passive.states,
            State("weight", weight, np.zeros(1), passive.states[0].span, False),
        ),
        drift=nodes.stack([passive.drift + noise @ tilt, 0.0]),
        diffusion=nodes.stack([noise, -exposure.T]),
        running=passive.running - nodes.dot(tilt, exposure) / 2,
        terminal=passive.terminal + weight,
        stops=tuple(replace(stop, cost=stop.cost + weight) for stop in passive.stops),
        start=np.append(passive.start, 0.0),
        region=np.vstack([passive.region, [np.nan, np.nan]]),
        state_names=(*passive.state_names, "weight"),
    )
    feedback = Feedback(passive.u, value + weight, nodes.stack([slope, 1.0]))
    return problem, Policy({passive.mode: feedback}, policy.mesh)
