"""Derives the problem that goes on after a control fails."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from dslc.compiler.problem import WORKING, Mode, Problem
from dslc.dsl import nodes
from dslc.dsl.errors import ModelError
from dslc.dsl.evaluate import parts
from dslc.dsl.model import Control, Failure
from dslc.dsl.nodes import Node

MOST_MODES = 256


def mode_after(problem: Problem, failure: Failure) -> Mode:
    """A component that is stuck already stays where it is."""
    cause = [written.span for written in problem.model.failures].index(failure.span)
    return tuple(
        cause if held == WORKING and i in failure.components else held
        for i, held in enumerate(problem.mode)
    )


def failed(problem: Problem, failure: Failure) -> Problem:
    """The stuck components leave `u`, and failures with nothing left to break leave `failures`."""
    mode = mode_after(problem, failure)
    controls: list[Control] = []
    replacements: dict[Node, Node] = {}
    for control, (_, rows) in zip(problem.controls, parts(problem.u), strict=True):
        positions = problem.working[rows].tolist()
        kept = [row for row, i in enumerate(positions) if mode[i] == WORKING]
        if len(kept) == len(positions):
            controls.append(control)
            continue
        rest = nodes.symbol(control.name, len(kept))
        replacements[control.symbol] = nodes.stack(
            rest[kept.index(row)] if row in kept else failure.stuck[failure.components.index(i)]
            for row, i in enumerate(positions)
        )
        if kept:
            lower, upper = control.lower[kept], control.upper[kept]
            controls.append(replace(control, symbol=rest, lower=lower, upper=upper))
    still_working = np.flatnonzero([mode[i] == WORKING for i in problem.working])
    return problem.rewritten(
        replacements,
        controls=tuple(controls),
        mode=mode,
        failures=tuple(f for f in problem.failures if WORKING in (mode[i] for i in f.components)),
        guess=None if problem.guess is None else problem.guess[still_working],
    )


def modes(problem: Problem) -> dict[Mode, Problem]:
    """The problem in every mode that failures reach; each comes after those it fails into."""
    found = problem.remember("modes", lambda: _reachable(problem))
    return {mode: p.starting(problem.start_time, problem.start) for mode, p in found.items()}


def _reachable(problem: Problem) -> dict[Mode, Problem]:
    found, pending = {problem.mode: problem}, [problem]
    while pending:
        current = pending.pop()
        for failure in current.failures:
            if (mode := mode_after(current, failure)) not in found:
                found[mode] = failed(current, failure)
                pending.append(found[mode])
        if len(found) > MOST_MODES:
            message = f"these failures combine in more ways than the limit of {MOST_MODES}"
            raise ModelError(message, problem.failures[-1].span, "let fewer controls fail")
    return dict(sorted(found.items(), key=lambda item: item[0].count(WORKING)))
