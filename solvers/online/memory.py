"""What an Agent carries from one step to the next, and the checks on what it is told."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from dslc.dsl.arrays import Array
from dslc.dsl.errors import ModelError, closest
from dslc.solvers.online.estimator import Estimator, Knowledge, Observation


@dataclass(frozen=True, eq=False)
class Moment:
    time: float
    state: Array
    control: Array


@dataclass(frozen=True, eq=False)
class Memory:
    known: Knowledge
    last: Moment | None

    def learned(
        self, estimator: Estimator, time: float, state: Array, observed: Any, applied: Any
    ) -> Knowledge:
        """With no step before, samples are taken to be from this state and the applied control."""
        samples, u = _samples(estimator, observed), estimator.beliefs.written.u
        last = self.last or Moment(time, state, np.zeros(u.size))
        control = last.control if applied is None else _numbers("`applied`", applied, u.size)
        for function in estimator.uncertainty.functions:
            is_placed = self.last or applied is not None or not u.symbols & function.points.symbols
            if function.name in samples and not is_placed:
                message = f"`{function.name}` depends on a control, and none has acted yet"
                raise ModelError(message, hint="say which control the sample is from: `applied=`")
        # A clock that goes back starts a new episode, so the state's move says nothing.
        later = max(time, last.time)
        if later == last.time and not samples:
            return self.known
        seen = Observation(last.time, last.state[None], control[None], later, state[None], samples)
        return estimator.after(self.known, seen)


def _samples(estimator: Estimator, observed: Any) -> dict[str, Array]:
    if observed is not None and not isinstance(observed, Mapping):
        raise ModelError('`observed` holds samples by name, as in `observed={"f": 1.5}`')
    sizes = {p.name: p.symbol.size for p in estimator.uncertainty.parameters}
    sizes |= {f.name: f.points.shape[0] for f in estimator.uncertainty.functions}
    samples = {}
    for name, given in (observed or {}).items():
        if name not in sizes:
            hint = closest(str(name), sizes) or f"its unknowns are: {', '.join(sizes) or 'none'}"
            raise ModelError(f"`{name}` is not an unknown of the model", hint=hint)
        if given is not None:
            samples[name] = _numbers(f"the sample of `{name}`", given, sizes[name], gaps=True)[None]
    return samples


def _numbers(what: str, given: Any, size: int, gaps: bool = False) -> Array:
    """With `gaps`, None stands for a missing entry, and comes out as NaN."""
    try:
        entries = np.array(given, dtype=object).reshape(size)
        is_missing = np.array([gaps and entry is None for entry in entries])
        numbers = np.where(is_missing, np.nan, entries).astype(float)
    except (TypeError, ValueError):
        raise ModelError(f"{what} is {size} number{'s' * (size != 1)}") from None
    if not (is_missing | (np.abs(numbers) < 1e100)).all():
        hint = "leave a missing sample out, or give None" if gaps else None
        raise ModelError(f"{what} is NaN or infinite; nothing was changed", hint=hint)
    return numbers
