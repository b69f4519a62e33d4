"""Online control of the user's own system, which learns the model's unknowns as it goes."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from dslc.compiler.beliefs import Beliefs, Estimates
from dslc.dsl.arrays import Array
from dslc.dsl.errors import ModelError
from dslc.dsl.model import Model
from dslc.solvers import choice
from dslc.solvers.interface import Option
from dslc.solvers.online import regulator
from dslc.solvers.online.estimator import Estimator
from dslc.solvers.online.memory import Memory, Moment
from dslc.solvers.online.planning import Planning, with_window
from dslc.solvers.prepared import written_problem
from dslc.solvers.receding import NoPlan
from dslc.solvers.solution import read_points

if TYPE_CHECKING:
    from dslc.solvers.online.estimates import FunctionEstimate, ParameterEstimate

_LOOKAHEAD = Option(float, "how far ahead each plan reaches")
SETTLING_TICKS = 3  # at the last state, for a network that has been loaded


class Agent:
    """Plans afresh at every `step`, starting from its last plan. It serves one thread at a time.

    Each plan runs to the model's horizon, as the optimal policy does. From that time on, or always
    if `lookahead` is given, it covers a window that moves with t and ends with the terminal term.
    `solver` is dare, ilqg or mppi: by default ilqg, or dare where it applies to a model with
    unknowns.
    Other keywords are the solver's options.
    """

    def __init__(
        self,
        model: Model,
        solver: str | None = None,
        *,
        lookahead: float | None = None,
        seed: int = 0,
        device: str = "cpu",
        **options: Any,
    ) -> None:
        if not isinstance(model, Model):
            raise ModelError("a model comes from `dslc.load` or `dslc.parse`")
        solver = solver or _default_solver(model)
        if solver not in ("dare", "ilqg", "mppi"):
            raise ModelError(f"an Agent cannot run `{solver}`", hint="use dare, ilqg or mppi")
        if not isinstance(seed, int | np.integer) or not 0 <= seed < 2**62:
            raise ModelError(f"a seed is a whole number from 0 to 2^62, not `{seed}`")
        written, method = written_problem(model), choice.solver_named(solver)
        if lookahead is not None:
            lookahead = choice.checked("lookahead", _LOOKAHEAD, lookahead)
        elif written.is_endless and solver != "dare":
            hint = "say how far to plan: `Agent(model, lookahead=5)`"
            raise ModelError("a plan needs an end, and the model has none", hint=hint)
        choice.require_device(method, choice.checked_device(device))
        stated = model.solver.options if model.solver and model.solver.name == solver else {}
        known = regulator.OPTIONS if solver == "dare" else method.options
        options = choice.checked_options(solver, known, {**stated, **options})
        self.model, self._size = model, written.x.size
        self._has_integers = "integer" in written.state_kinds
        self._horizon, self._window = (
            -math.inf if lookahead else written.end,
            lookahead or written.end,
        )
        self._arguments = {"solver": solver, "lookahead": lookahead, "seed": int(seed), **options}
        beliefs = Beliefs(written)
        self._estimator = estimator = Estimator(beliefs)
        self._memory = Memory(estimator.prior(), None)
        self._estimates = estimator.estimates(self._memory.known)
        self._planner: regulator.Regulator | Planning
        if solver == "dare":
            regulator.require_plain_controls(written, "an Agent")
            self._planner = regulator.Regulator(
                beliefs, self._estimates, self._window, options, seed, device
            )
        else:
            self._planner = Planning(
                beliefs, self._estimates, self._window, solver, options, seed, device
            )

    def step(
        self,
        t: float,
        x: ArrayLike,
        observed: Mapping[str, ArrayLike | None] | None = None,
        applied: ArrayLike | None = None,
    ) -> Array:
        """The controls to apply now, in declaration order.

        Parameters in the drift are learned from the move since the last step. `observed` holds
        samples by name: of a parameter, or of a function where the last step's state and control
        read it. `applied` is the control that acted since then, if it was not the one returned.

        Raises ModelError, and changes nothing, if an argument is wrong or not finite. It also does
        if no plan has a finite cost from here; nothing is learned then, and the next plan is new.
        """
        try:
            time, state = float(t), np.array(x, dtype=float).reshape(self._size)
        except (TypeError, ValueError):
            raise ModelError(f"a step takes a time, and a state of {self._size} numbers") from None
        if not (time >= 0 and math.isfinite(time + sum(state.tolist()))):
            raise ModelError("the time and the state must be finite, and the time not negative")
        if self._has_integers:
            read_points(written_problem(self.model), 0, state)  # refuses one that is out of range
        if self.model.uncertainty is None and observed is None:
            return self._control(time, state, self._estimates)
        known = self._memory.learned(self._estimator, time, state, observed, applied)
        estimates = self._estimator.estimates(known)
        control = self._control(time, state, estimates)
        self._memory = Memory(known, Moment(time, state, control.copy()))
        self._estimates = estimates
        return control

    def _control(self, time: float, state: Array, estimates: Estimates) -> Array:
        end = self._horizon if time < self._horizon * (1 - 1e-9) else time + self._window
        try:
            return self._planner.control(time, end, state, estimates)
        except NoPlan as reason:
            raise ModelError(f"there is no plan from t = {time:g}: {reason}") from None

    def policy(self, t: ArrayLike, x: ArrayLike) -> Array:
        """The feedback law of a `dare` agent, at one point or a batch by rows. It learns nothing.

        It holds from the last step's time to the end of that step's plan.
        """
        if not isinstance(self._planner, regulator.Regulator):
            raise ModelError("only a `dare` agent keeps a policy between steps")
        times, states, is_batch = read_points(
            with_window(written_problem(self.model), math.inf), t, x
        )
        controls = self._planner.controls(np.broadcast_to(times, len(states)), states)
        return controls if is_batch else controls[0]

    @property
    def estimates(self) -> dict[str, ParameterEstimate | FunctionEstimate]:
        """By name. A parameter's has `mean` and `std`; a function's has them as methods."""
        from dslc.solvers.online.estimates import described

        return described(self._estimator, self._memory.known)

    @property
    def refused_updates(self) -> int:
        """How many steps kept the policy from before, since the updated one was not sound."""
        return self._planner.refusals

    def save(self, path: str | os.PathLike[str]) -> None:
        """The model, the options, all that has been learned, and the last step."""
        from dslc.solvers.online import saving

        saving.save(saving.Saved(self.model, self._arguments, self._memory), path)

    @classmethod
    def load(cls, path: str | os.PathLike[str], device: str = "cpu") -> Agent:
        """Goes on where `save` left off. The plan or the network is worked out again."""
        from dslc.solvers.online import saving

        saved = saving.load(path)
        return _resumed(saved.model, {**saved.arguments, "device": device}, saved.memory)


def _default_solver(model: Model) -> str:
    if model.uncertainty is None:
        return "ilqg"
    written = written_problem(model)
    dare, ilqg = (choice.refusal(choice.solver_named(name), written) for name in ("dare", "ilqg"))
    return "ilqg" if dare and not ilqg else "dare"


def _resumed(model: Model, arguments: Mapping[str, Any], memory: Memory) -> Agent:
    agent = Agent(model, **arguments)
    agent._memory, agent._estimates = memory, agent._estimator.estimates(memory.known)
    for _ in range(SETTLING_TICKS if arguments["solver"] == "dare" else 0):
        if memory.last:
            agent._control(memory.last.time, memory.last.state, agent._estimates)
    return agent
