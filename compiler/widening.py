"""Adds states to a model or a problem: controls that are held, a truth, an estimate."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from dslc.dsl import nodes
from dslc.dsl.model import State, System
from dslc.dsl.nodes import Node

Widened = TypeVar("Widened", bound=System)


def with_states(system: Widened, states: Sequence[State]) -> Widened:
    """They come last, and nothing moves them. A problem's `start` is left to the caller."""
    states = [state for state in states if state.symbol.size]
    size = sum(state.symbol.size for state in states)

    def padded(node: Node) -> Node:
        if not node.size:
            return nodes.zeros(node.shape[0] + size, 0)
        return nodes.stack([node, nodes.zeros(size, node.shape[1])])

    return replace(
        system,
        states=(*system.states, *states),
        drift=padded(system.drift),
        diffusion=padded(system.diffusion),
        jumps=tuple(replace(jump, shift=padded(jump.shift)) for jump in system.jumps),
        region=np.vstack([system.region, np.full((size, 2), np.nan)]),
    )


def state_of(symbol: Node, system: System, start: float | np.ndarray = 0.0) -> State:
    """A symbol as a continuous state of the system."""
    return State(symbol.data, symbol, np.zeros(symbol.size) + start, system.states[0].span, True)
