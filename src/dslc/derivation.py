"""What `derive` returns: the compiler's mathematics, and which solvers apply."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from dslc.compiler.derivation import Section, as_dict, as_html, as_latex, as_text, derive
from dslc.dsl.model import Model
from dslc.solvers import choice
from dslc.solvers.oracle import find_oracle
from dslc.solvers.prepared import prepare


@dataclass(frozen=True, repr=False)
class Derivation:
    sections: tuple[Section, ...]
    solvers: Mapping[str, str | None]  # why each does not apply; None where it does

    @property
    def text(self) -> str:
        return as_text(self.sections)

    @property
    def latex(self) -> str:
        """A whole document."""
        return as_latex(self.sections)

    def to_dict(self) -> dict[str, Any]:
        solvers = {name: {"applies": not why, "reason": why} for name, why in self.solvers.items()}
        return {**as_dict(self.sections), "solvers": solvers}

    def __repr__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        return as_html(self.sections)


def derivation(model: Model) -> Derivation:
    reduction = prepare(model)
    problem = reduction.problem
    refusals = {
        name: why.message if why else None for name, why in choice.refusals(problem).items()
    }
    sentences = [
        f"{name} does not apply: {why}." if why else f"{name} applies."
        for name, why in refusals.items()
    ]
    if not refusals["oracle"] and (oracle := find_oracle(problem)):
        sentences[0] = f"oracle applies: {oracle.name}."
    for solver, reason in choice.preferred(problem):
        sentences.append(f"auto takes {solver.name}, because {reason}.")
        break
    solvers = Section.of_sentences("applicability", "Solvers", sentences)
    return Derivation((*derive(reduction.written, reduction), solvers), refusals)
