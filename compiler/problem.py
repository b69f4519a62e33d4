"""The one normal form that every solver gets: a minimisation.

    V(t, x) = min over u of E[ integral of e^(-rho (s - t)) running ds + payments + terminal ]

With risk aversion, E becomes the certainty equivalent at `caution`. All expressions are nodes in
TIME, `x` and `u`; a jump's shift and cost may also hold the symbol of its size.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from dslc.compiler.conditions import plain_condition
from dslc.dsl import nodes
from dslc.dsl.arrays import Array, Indices
from dslc.dsl.evaluate import substitute
from dslc.dsl.model import Jump, Model, Stop, System, component_names
from dslc.dsl.nodes import TIME, Node, Operand

Kept = TypeVar("Kept")

# For each of the model's control components: the position in `Model.failures` of the failure that
# holds it stuck, or WORKING.
Mode = tuple[int, ...]
WORKING = -1


@dataclass(frozen=True, eq=False, repr=False)
class Problem(System):
    model: Model
    start: Array
    start_time: float
    mode: Mode
    applied: Node  # the model's whole control vector, stuck components included
    state_names: tuple[str, ...]
    _memo: dict[Hashable, Any] = field(default_factory=dict, init=False)

    @cached_property
    def x(self) -> Node:
        return nodes.stack(state.symbol for state in self.states)

    @cached_property
    def u(self) -> Node:
        return nodes.stack(control.symbol for control in self.controls)

    @cached_property
    def lower(self) -> Node:
        return nodes.stack(control.lower for control in self.controls)

    @cached_property
    def upper(self) -> Node:
        return nodes.stack(control.upper for control in self.controls)

    @cached_property
    def working(self) -> Indices:
        """Where the entries of `u` stand in the model's whole control vector."""
        return np.flatnonzero(np.array(self.mode) == WORKING)

    @cached_property
    def control_names(self) -> list[str]:
        names = component_names(self.model.controls)
        return [names[i] for i in self.working]

    @cached_property
    def state_kinds(self) -> list[str]:
        """For each entry of `x`: continuous, periodic or integer."""
        return [state.kind for state in self.states for _ in range(state.symbol.size)]

    @cached_property
    def state_limits(self) -> Array:
        """For each entry of `x`: its period or integer range, or else -inf and inf."""
        free = (np.array([-np.inf]), np.array([np.inf]))
        return np.concatenate(
            [np.transpose(s.limits or free) + np.zeros((s.symbol.size, 2)) for s in self.states]
        )

    @cached_property
    def end(self) -> float:
        return float(self.horizon)

    @property
    def is_endless(self) -> bool:
        return math.isinf(self.end)

    @cached_property
    def caution(self) -> Node:
        """The risk aversion towards money of time t."""
        if nodes.vanishes(self.discount) or nodes.vanishes(self.risk):
            return self.risk
        return self.risk * nodes.apply("exp", -self.discount * TIME)

    @property
    def sign(self) -> float:
        """Turns a cost into the value that the user asked for."""
        return -1.0 if self.model.maximize else 1.0

    def remember(self, key: Hashable, make: Callable[[], Kept]) -> Kept:
        """Work that does not depend on the start, such as kernels, is done once for a problem."""
        if key not in self._memo:
            self._memo[key] = make()
        kept: Kept = self._memo[key]
        return kept

    def remember_from_start(self, key: Hashable, make: Callable[[], Kept]) -> Kept:
        """Work that does depend on the start is kept for the latest one."""
        start, entry = (self.start_time, self.start.tobytes()), self._memo.get(key)
        if entry is None or entry[0] != start:
            entry = self._memo[key] = start, make()
        kept: Kept = entry[1]
        return kept

    def starting(self, time: float, state: Array) -> Problem:
        """The same problem, and all that it remembers, from another start."""
        moved = copy.copy(self)
        vars(moved).update(start_time=time, start=state)
        return moved

    def ending(self, time: float) -> Problem:
        """The same problem with a fixed horizon."""
        return replace(self, horizon=nodes.param("horizon", time), horizon_range=None)

    def rewritten(self, replacements: Mapping[Node, Operand], **changes: Any) -> Problem:
        """With `changes` to its fields, and then symbols replaced in every expression."""
        changed = replace(self, **changes)
        own = [f.name for f in fields(self) if f.init and f.name != "model"]
        return replace(changed, **{n: _rewritten(getattr(changed, n), replacements) for n in own})

    def expressions(self) -> list[Node]:
        """Every expression that the problem holds."""
        return [node for f in fields(System) for node in _nodes_in(getattr(self, f.name))]


def _rewritten(part: Any, replacements: Mapping[Node, Operand]) -> Any:
    if isinstance(part, Node):
        return substitute([part], replacements)[0]
    if isinstance(part, tuple):
        return tuple(_rewritten(item, replacements) for item in part)
    if _nodes_in(part):
        return replace(part, **{k: _rewritten(v, replacements) for k, v in vars(part).items()})
    return part


def _nodes_in(part: Any) -> list[Node]:
    if isinstance(part, Node):
        return [part]
    if hasattr(part, "__dataclass_fields__"):
        part = tuple(vars(part).values())
    return [node for item in part for node in _nodes_in(item)] if isinstance(part, tuple) else []


def normalise(model: Model) -> Problem:
    """The model as written, with nothing reduced. Rules that cannot act are left out."""
    system = {f.name: getattr(model, f.name) for f in fields(System)}
    controls = nodes.stack(control.symbol for control in model.controls)
    system["stops"] = tuple(_watched(stop) for stop in model.stops if not _never(stop.trigger))
    system["failures"] = tuple(f for f in model.failures if not _never(f.rate))
    system["jumps"] = tuple(_confined(jump, model) for jump in model.jumps if not _never(jump.rate))
    return Problem(
        **system,
        model=model,
        start=np.concatenate([state.start for state in model.states]),
        start_time=0.0,
        mode=(WORKING,) * controls.size,
        applied=controls,
        state_names=tuple(component_names(model.states)),
    )


def _never(trigger: Node | None) -> bool:
    return trigger is not None and nodes.vanishes(trigger)


def _watched(stop: Stop) -> Stop:
    if stop.kind != "when" or stop.trigger is None:
        return stop
    return replace(stop, trigger=plain_condition(stop.trigger, stop.span))


def _confined(jump: Jump, model: Model) -> Jump:
    """A jump that would take an integer state out of its range does not happen at all."""
    inside, first = [], 0
    for state in model.states:
        shift = jump.shift[first : first + state.symbol.size]
        first += state.symbol.size
        if state.kind == "integer" and state.limits and not nodes.vanishes(shift):
            landing = state.symbol + shift
            inside += [nodes.apply("le", state.limits[0], landing)]
            inside += [nodes.apply("le", landing, state.limits[1])]
    if not inside:
        return jump
    allowed = nodes.named(
        f"{jump.name} stays in range", nodes.apply("smallest", nodes.stack(inside))
    )
    if jump.size and jump.size.symbol in allowed.symbols:
        shift, cost = (nodes.where(allowed, node, 0) for node in (jump.shift, jump.cost))
        return replace(jump, shift=shift, cost=cost)
    return replace(jump, rate=nodes.where(allowed, jump.rate, 0))
