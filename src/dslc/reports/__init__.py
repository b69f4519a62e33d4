"""`report`: a model, its answer and the evidence, as one HTML page that needs no network."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dslc import api, outputs
from dslc.arguments import FilePath, given_accuracy
from dslc.dsl.errors import ModelError
from dslc.dsl.model import Model
from dslc.reports import page
from dslc.solvers.solution import Solution


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    solution: Solution
    content: str  # with its own styles, to stand inside any page
    path: Path | None  # where it was written

    @property
    def html(self) -> str:
        """A whole document."""
        return page.document(self.solution, self.content)

    def save(self, path: FilePath) -> None:
        outputs.write_together({Path(path): self.html.encode(errors="replace")})

    def to_dict(self) -> dict[str, Any]:
        return {**self.solution.to_dict(), "report": self.path and str(self.path)}

    def _repr_html_(self) -> str:
        return self.content

    def __repr__(self) -> str:
        return f"<Report of {self.solution!r}>"


def report(
    subject: Model | Solution | FilePath,
    solver: str | None = None,
    *,
    out: FilePath | None = None,
    seed: int = 0,
    **options: Any,
) -> Report:
    """The page for a model, which is solved first, or for a solution. `out` is a file for it.

    Other keywords are those of `solve`. A failed solve has a report too, which says why.
    """
    given_accuracy(1.0, None, seed, "cpu")
    if isinstance(subject, str | os.PathLike):
        subject = api.open_subject(subject)
    if not isinstance(subject, Solution):
        subject = solved(subject, solver, seed=seed, **options)
    elif solver or options:
        raise solved_already()
    made = Report(subject, page.content(subject, seed), None if out is None else Path(out))
    if made.path:
        made.save(made.path)
    return made


def solved(model: Model | FilePath, solver: str | None, **options: Any) -> Solution:
    solution = api.solve(model, solver, **options)
    if solution.result.details.get("interrupted"):  # DARE returns what it has on Ctrl-C
        raise KeyboardInterrupt
    return solution


def solved_already() -> ModelError:
    hint = "report on the model, to solve it in another way"
    return ModelError("a solution is reported as it was solved", hint=hint)
