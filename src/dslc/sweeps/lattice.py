"""The points of a sweep, and which of them lends each a warm start."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from dslc.dsl.errors import ModelError, Source, closest
from dslc.dsl.model import Model
from dslc.dsl.parser import parse_argument
from dslc.dsl.reader import CONSTANT, Reader

MOST_POINTS = 100_000
NEIGHBOURS = {1: 15, 2: 5}  # along each axis, by the number of axes, that share a warm start
_ENTRY = re.compile(r"(.+)\[(\d+)\]")

Value = float | list[Any]
Place = tuple[int, ...]


@dataclass(frozen=True)
class Lattice:
    axes: Mapping[str, list[Value]]  # by a param, a state or one entry of either

    @staticmethod
    def of(model: Model, over: Mapping[str, Any]) -> Lattice:
        if not isinstance(over, Mapping) or not over:
            raise ModelError("a sweep needs values to go over", hint="such as --over b=1,2,5")
        names = [_checked_name(model, str(name).replace(" ", "")) for name in over]
        for name in names:
            if ((whole := _ENTRY.fullmatch(name)) and whole[1] in names) or names.count(name) > 1:
                raise ModelError(f"`{name}` is swept twice")
        axes = {n: _values(model, n, given) for n, given in zip(names, over.values(), strict=True)}
        if (lattice := Lattice(axes)).size > MOST_POINTS:
            raise ModelError(f"{lattice.size:,} points are past the limit of {MOST_POINTS:,}")
        return lattice

    @property
    def size(self) -> int:
        return math.prod(map(len, self.axes.values()))

    def places(self) -> Iterator[Place]:
        """The last axis runs fastest."""
        return itertools.product(*(range(len(values)) for values in self.axes.values()))

    def point(self, place: Place) -> dict[str, Value]:
        return {name: values[i] for (name, values), i in zip(self.axes.items(), place, strict=True)}

    def hub(self, place: Place) -> Place:
        """The middle of the place's block. It depends on the lattice alone, never on the jobs."""
        lengths = [len(values) for values in self.axes.values()]
        most = NEIGHBOURS.get(sum(length > 1 for length in lengths), 3)
        blocks = [(length, -(-length // most)) for length in lengths]
        return tuple(
            (2 * ((2 * i + 1) * count // (2 * length)) + 1) * length // (2 * count)
            for i, (length, count) in zip(place, blocks, strict=True)
        )


def settings_at(model: Model, point: Mapping[str, Value]) -> dict[str, Any]:
    """An entry is set by setting its whole vector."""
    settings: dict[str, Any] = {}
    for name, value in point.items():
        if entry := _ENTRY.fullmatch(name):
            whole = settings.setdefault(entry[1], _settable(model)[entry[1]].ravel().copy())
            whole[int(entry[2]) - 1] = value
        else:
            settings[name] = value
    return settings


def _settable(model: Model) -> dict[str, Any]:
    params = {name: node.array for name, node in model.params.items()}
    return params | {state.name: state.start for state in model.states}


def _checked_name(model: Model, name: str) -> str:
    known, entry = _settable(model), _ENTRY.fullmatch(name)
    whole = entry[1] if entry else name
    if whole not in known:
        hint = closest(whole, known) or f"these can be swept: {', '.join(known)}"
        raise ModelError(f"`{whole}` is not a param or a state", hint=hint)
    if entry and not (known[whole].size == len(known[whole]) >= int(entry[2]) >= 1):
        raise ModelError(f"`{name}` is not an entry of a vector")
    return name


def _values(model: Model, name: str, given: Any) -> list[Value]:
    if isinstance(given, str):
        given = _range(model, name, given) if _parted(given, ":")[1:] else _parted(given, ",")
    if (
        isinstance(given, Mapping)
        or not isinstance(given, Iterable)
        or getattr(given, "ndim", 1) < 1
    ):
        raise ModelError(f"`{name}` needs a list of values to go over")
    found = [_value(model, name, value) for value in itertools.islice(given, MOST_POINTS + 1)]
    if not found:
        raise ModelError(f"`{name}` has no values to go over")
    return list({repr(value): value for value in found}.values())


def _parted(text: str, mark: str) -> list[str]:
    """At the marks that no bracket holds."""
    depths = itertools.accumulate((c in "([") - (c in ")]") for c in text)
    cuts = [i for i, depth in enumerate(depths) if text[i] == mark and not depth]
    return [text[a + 1 : b].strip() for a, b in itertools.pairwise([-1, *cuts, len(text)])]


def _range(model: Model, name: str, text: str) -> list[float]:
    ends = [_value(model, name, part) for part in _parted(text, ":")]
    numbers = [end for end in ends if isinstance(end, float) and math.isfinite(end)]
    if len(numbers) != 3 or len(ends) != 3 or numbers[2] % 1 or not 1 <= numbers[2] <= MOST_POINTS:
        message = f"`{text}` is not FIRST:LAST:COUNT, with a count from 1 to {MOST_POINTS:,}"
        raise ModelError(message)
    first, last, count = numbers
    ticks = np.linspace(first, last, int(count))
    ticks[1:-1][np.abs(ticks[1:-1]) < 1e-14 * abs(last - first)] = 0
    return [float(f"{tick:.14g}") for tick in ticks]  # the decimals that the user means


def _value(model: Model, name: str, given: Any) -> Value:
    try:
        array = np.asarray(given, dtype=float)
    except (TypeError, ValueError):
        array = _evaluated(model, name, given) if isinstance(given, str) else np.asarray(np.nan)
    if np.isnan(array).any() or array.ndim > 2 or (array.size != 1 and _ENTRY.fullmatch(name)):
        raise ModelError(f"`{name}` cannot take the value `{given}`")
    array = array.ravel() if array.shape[1:] == (1,) else array
    value: Value = array.item() + 0.0 if array.size == 1 else array.tolist()
    return value


def _evaluated(model: Model, name: str, text: str) -> Any:
    if not text:
        raise ModelError(f"a value of `{name}` is missing", hint="write them as 1,2,5")
    reader = Reader(model.reader.scope.fresh(), model.reader.roles)
    syntax = parse_argument(Source(f"the values of {name}", text), "setting")[0]
    return reader.expression(syntax, "a swept value", CONSTANT).array
