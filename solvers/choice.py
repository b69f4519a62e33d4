"""Which solvers apply, why the others do not, and which one `auto` takes."""

from __future__ import annotations

import functools
import importlib
import math
from collections.abc import Iterator, Mapping, Set
from typing import Any

from dslc.compiler.cole_hopf import why_not_cole_hopf
from dslc.compiler.features import Feature, features, is_random
from dslc.compiler.problem import Problem
from dslc.dsl.degree import ZERO, degrees
from dslc.dsl.errors import Diagnostic, ModelError, closest
from dslc.solvers.interface import Option, Solver

NAMES = ("oracle", "ilqg", "grid", "path-integral", "dare", "mppi")
MOST_STATES = 1_000  # beyond which even setting a method up takes minutes and gigabytes


@functools.cache
def solver_named(name: str) -> Solver:
    if name not in NAMES:
        hint = closest(str(name), ("auto", *NAMES)) or f"the solvers are auto, {', '.join(NAMES)}"
        raise ModelError(f"there is no solver `{name}`", hint=hint)
    solver: Solver = importlib.import_module(f"dslc.solvers.{name.replace('-', '_')}").SOLVER
    return solver


def refusal(solver: Solver, problem: Problem) -> Diagnostic | None:
    for feature, span in features(problem).items():
        if feature not in solver.features:
            return Diagnostic(f"it cannot honour {feature.value}", span)
    if solver.name != "oracle" and problem.x.size > MOST_STATES:
        return Diagnostic(f"it takes up to {MOST_STATES:,} states, after reduction")
    reason = solver.refusal(problem)
    return None if reason is None else Diagnostic(reason)


def refusals(problem: Problem) -> dict[str, Diagnostic | None]:
    return {name: refusal(solver_named(name), problem) for name in NAMES}


def required(name: str, problem: Problem) -> Solver:
    """The named solver, if it can honour the whole problem."""
    solver = solver_named(name)
    if reason := refusal(solver, problem):
        others = [other for other, why in refusals(problem).items() if why is None]
        hint = f"use --solver {' or '.join(others)}" if others else "no other solver applies either"
        raise ModelError(f"`{name}` does not apply: {reason.message}", reason.span, hint)
    return solver


def checked_device(device: str) -> str:
    if device != "cpu":
        from dslc.compiler.to_torch import check_device

        check_device(device)
    return device


def require_device(solver: Solver, device: str) -> None:
    if device != "cpu" and not solver.uses_devices:
        raise ModelError(f"`{solver.name}` runs on the cpu only", hint="leave out the device")


def preferred(problem: Problem) -> Iterator[tuple[Solver, str]]:
    """The solvers that apply, the most reliable first, each with the reason to take it."""
    seen: set[str] = set()
    for name, reason in _preferences(problem):
        if name not in seen:
            seen.add(name)
            if refusal(solver := solver_named(name), problem) is None:
                yield solver, reason


def _preferences(problem: Problem) -> Iterator[tuple[str, str]]:
    yield "oracle", "the model has an exact solution"
    if problem.x.size > MOST_STATES:
        return
    if not is_random(problem):
        yield "ilqg", "the model has no noise and a finite horizon"
    yield "grid", "the model has few enough states for a grid"
    if not problem.controls:
        yield "path-integral", "the model has many states and no control"
    elif why_not_cole_hopf(problem) is None:
        yield "path-integral", "the model has many states and meets Cole-Hopf's conditions"
    elif problem.stops or problem.failures:
        yield "path-integral", "the model has many states, and stops or failures"
    elif (degrees([problem.diffusion], {})[0] == ZERO).all(1).any():
        yield "ilqg", "the model has many states, and noise in only some, so paths stay near one"
    if not is_random(problem):
        yield "mppi", "the model has many states, no noise, and features that iLQG lacks"
    for name in ("dare", "path-integral", "ilqg", "mppi"):
        yield name, "it is the most reliable solver that honours a model with this many states"


def require_features(owner: str, honoured: Set[Feature], problem: Problem) -> None:
    if missing := {f: span for f, span in features(problem).items() if f not in honoured}:
        raise ModelError.joining(
            ModelError(f"{owner} does not support {feature.value} yet", span)
            for feature, span in missing.items()
        )


def unsolvable(problem: Problem) -> ModelError:
    require_features("dslc", set().union(*(solver_named(n).features for n in NAMES)), problem)
    reasons = {name: why for name, why in refusals(problem).items() if why}
    lines = "".join(f"\n  {name}: {why.message}" for name, why in reasons.items())
    span = next((why.span for why in reasons.values() if why.span), None)
    return ModelError(f"no solver can honour this model in full{lines}", span)


def checked_options(
    owner: str, known: Mapping[str, Option], given: Mapping[str, Any]
) -> dict[str, Any]:
    """Values may be text, as they come from the command line."""
    for name in given.keys() - known.keys():
        listed = f"its options are {', '.join(known)}" if known else "it takes no options"
        raise ModelError(f"`{owner}` has no option `{name}`", hint=closest(name, known) or listed)
    return {name: checked(name, known[name], v) for name, v in given.items() if v is not None}


def checked(name: str, option: Option, value: Any) -> Any:
    if option.kind == "function":
        if not callable(value):
            raise ModelError(f"`{name}` is a function, so it can be given only from Python")
        return value
    if isinstance(option.kind, tuple):
        if str(value).lower() not in option.kind:
            raise ModelError(f"`{name}` is one of {', '.join(option.kind)}, not `{value}`")
        return str(value).lower()
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = math.nan
    if not 0 < number < math.inf or (option.kind is int and number % 1):
        kind = "whole number" if option.kind is int else "number"
        raise ModelError(f"`{name}` must be a positive {kind}, not `{value}`")
    if number > option.most:
        raise ModelError(f"`{name}` is past its limit of {option.most:,.0f}")
    return option.kind(number)
