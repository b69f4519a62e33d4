"""The best optimum on a coarse mesh from several starts, or the reason why there is none."""

from __future__ import annotations

import numpy as np

from dslc.compiler.problem import Problem
from dslc.dsl.errors import Span
from dslc.solvers.ilqg.constrained.optimum import COLD, MOST_ITERATIONS, Optimiser, Optimum
from dslc.solvers.ilqg.constrained.starts import Starts
from dslc.solvers.ilqg.constrained.transcription import Transcription
from dslc.solvers.ilqg.constrained.workspace import Path, Units, Workspace
from dslc.solvers.ilqg.failure import Unsolved
from dslc.solvers.ilqg.structure import is_convex
from dslc.solvers.policy import Policy

_WITNESSES, _RIVALS, _MOST_FAILURES, _HOPS = 2, 10, 8, 6
_PATIENCE = 80  # iterations that a rival may always take
_NO_PATH = "no first path has a finite cost; a better `guess` may help"
_NOTABLE = 0.05  # of the largest miss


def best_start(
    problem: Problem, work: Workspace, optimiser: Optimiser, warm: Policy | None
) -> Optimum:
    """If none meets the constraints, the one that comes nearest."""
    search, starts = _Search(work, optimiser), Starts(problem, work, warm)
    is_told = warm is not None or problem.guess is not None
    for path, units in starts:
        search.attempt(path, units)
        if starts.has_other_side and not is_told:
            continue
        if (search.found and is_convex(problem)) or search.is_over(is_told):
            break
    for hop in range(_HOPS):
        if search.found and (best := search.ranked()[0]).is_saddle and not best.miss:
            search.attempt(starts.near(best.path, best.units, hop), best.units)
    return search.finished()


class _Search:
    def __init__(self, work: Workspace, optimiser: Optimiser) -> None:
        self.work, self.optimiser, self.slowest = work, optimiser, 0
        self.found: list[Optimum] = []
        self.failures: list[Unsolved] = []

    def attempt(self, path: Path, units: Units) -> None:
        """A rival that takes far longer than those that arrived is seldom better."""
        optimiser, before = self.optimiser, self.optimiser.iterations
        patience = max(2 * self.slowest, _PATIENCE) if self.slowest else MOST_ITERATIONS
        try:
            self.found.append(optimiser.centred(self.work, path, units, COLD, patience=patience))
        except Unsolved as failure:
            self.failures.append(failure)
        else:
            spent = 0 if self.found[-1].miss else optimiser.iterations - before
            self.slowest = max(self.slowest, spent)

    def is_over(self, is_told: bool) -> bool:
        """One optimum will do if the way to it was convex. Once two differ, there may be many."""
        met = [one for one in self.found if not one.miss]
        setbacks = len(self.found) + len(self.failures) - len(met)
        if not met or is_told:
            return bool(met) or setbacks >= _MOST_FAILURES
        obstacles = sum(row.is_curved and row.kind == "state" for row in self.work.form.rows)
        is_plain = not (met[0].was_concave or obstacles > 1 or setbacks)
        is_hard = setbacks > 0 or obstacles > 1 or self.slowest > _PATIENCE / 3
        differ = max(one.cost for one in met) - min(one.cost for one in met) > met[0].gap
        wanted = _RIVALS if differ else _WITNESSES + 2 * is_hard
        return is_plain or len(met) >= wanted or setbacks >= _MOST_FAILURES

    def ranked(self) -> list[Optimum]:
        return sorted(
            self.found, key=lambda one: ((one.misses / self.found[0].units.rows).sum(), one.cost)
        )

    def finished(self) -> Optimum:
        ranked = self.ranked()
        if ranked and ranked[0].miss:
            return ranked[0]
        for best in (one for one in ranked if not one.miss):
            try:
                return self.optimiser.settled(self.work, best)
            except Unsolved as failure:
                self.failures.insert(0, failure)
        raise self.failures[0] if self.failures else Unsolved(_NO_PATH)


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
