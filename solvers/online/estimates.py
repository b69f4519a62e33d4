"""What an Agent has learned, as its user reads it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dslc.dsl.errors import ModelError
from dslc.dsl.evaluate import evaluate, parts
from dslc.solvers.online.estimator import Estimator, Knowledge
from dslc.solvers.online.gaussian_process import GaussianProcess


@dataclass(frozen=True)
class ParameterEstimate:
    """Numbers, or arrays for a vector."""

    mean: Any
    std: Any


@dataclass(frozen=True, repr=False)
class FunctionEstimate:
    """Its methods take a point, of all the arguments in order, or a batch of them by rows."""

    _process: GaussianProcess

    def mean(self, z: ArrayLike) -> Any:
        (points, shape), unknown = self._points(z), self._process.unknown
        (prior,) = evaluate([unknown.prior], {unknown.argument: points[..., None]})
        return (prior[:, 0, 0] + self._process.at(points)[0]).reshape(shape)[()]

    def std(self, z: ArrayLike) -> Any:
        points, shape = self._points(z)
        return np.sqrt(self._process.at(points)[1]).reshape(shape)[()]

    def _points(self, z: ArrayLike) -> tuple[Any, tuple[int, ...]]:
        size, name = len(self._process.lengths), self._process.unknown.name
        wrong = ModelError(f"a point of `{name}` is {size} number{'s' * (size > 1)}")
        try:
            given = np.asarray(z, dtype=float)
        except (TypeError, ValueError):
            raise wrong from None
        if size > 1 and given.shape[-1:] != (size,):
            raise wrong
        return given.reshape(-1, size), given.shape if size == 1 else given.shape[:-1]

    def __repr__(self) -> str:
        return f"<{self._process.unknown.name}, from {len(self._process.excess)} samples>"


def described(estimator: Estimator, known: Knowledge) -> dict[str, Any]:
    found: dict[str, Any] = {p.unknown.name: FunctionEstimate(p) for p in known.processes}
    if estimator.filter:
        variances = np.maximum(estimator.filter.variances(known.filtered)[0], 0)
        for symbol, rows in parts(estimator.beliefs.means):
            figures = estimator.means(known)[0, rows].copy(), np.sqrt(variances[rows])
            found[symbol.data] = ParameterEstimate(
                *(a if a.size > 1 else a.item() for a in figures)
            )
    return found
