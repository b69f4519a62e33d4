"""The best optimum on a coarse mesh from several starts, or the reason why there is none."""

from __future__ import annotations

import numpy as np

from dslc.compiler.problem import Problem
from dslc.dsl.errors import Span
from dslc.solvers.ilqg.constrained.optimum import COLD, Optimiser, Optimum
from dslc.solvers.ilqg.constrained.starts import Starts
from dslc.solvers.ilqg.constrained.transcription import Transcription
from dslc.solvers.ilqg.constrained.workspace import Workspace
from dslc.solvers.ilqg.failure import Unsolved
from dslc.solvers.ilqg.structure import is_convex
from dslc.solvers.policy import Policy

_WITNESSES, _RIVALS = 3, 10
_NO_PATH = "no first path has a finite cost; a better `guess` may help"
_MOST_FAILURES = 8
_NOTABLE = 0.05  # of the largest miss


def best_start(
    problem: Problem, work: Workspace, optimiser: Optimiser, warm: Policy | None
) -> Optimum:
    """If none meets the constraints, the one that comes nearest."""
    found: list[Optimum] = []
    failures: list[Unsolved] = []
    is_told = warm is not None or problem.guess is not None
    for path, units in Starts(problem, work, warm):
        try:
            found.append(optimiser.centred(work, path, units, COLD))
        except Unsolved as failure:
            failures.append(failure)
        sound = [one for one in found if not (one.miss or one.is_saddle)]
        if (sound and (is_told or _is_enough(sound))) or (found and is_convex(problem)):
            break
        if len(found) + len(failures) - len(sound) >= _MOST_FAILURES:
            break
    for best in sorted(found, key=lambda one: ((one.misses / found[0].units.rows).sum(), one.cost)):
        try:
            return best if best.miss else optimiser.finished(work, best)
        except Unsolved as failure:
            failures.insert(0, failure)
            if not any(one.miss == 0 and one.cost > best.cost for one in found):
                break
    raise failures[0] if failures else Unsolved(_NO_PATH)


def _is_enough(sound: list[Optimum]) -> bool:
    """If the way to the first was convex, or a few agree. Once two differ, there may be many."""
    spread = np.ptp([one.cost for one in sound])
    wanted = _RIVALS if spread > sum(one.gap for one in sound) / len(sound) else _WITNESSES
    return not sound[0].was_concave or len(sound) >= wanted


def why_infeasible(form: Transcription, nearest: Optimum, is_proved: bool) -> str:
    shares = nearest.misses / nearest.units.rows
    worst: dict[Span, float] = {}
    for i in np.argsort(-shares):
        if (limit := form.rows[i].limit) and shares[i] >= _NOTABLE * shares.max():
            worst.setdefault(limit.span, nearest.misses[i])
    named = ", and ".join(
        f"`{span.text}` (line {span.line}) by {miss:.3g}" for span, miss in worst.items()
    )
    if is_proved:
        return f"the problem is infeasible: the nearest path misses {named}"
    return (
        f"the problem appears infeasible: from every start, the nearest path misses {named}; "
        "if it can be met, a `guess` may find the way"
    )
