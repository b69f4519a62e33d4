"""`dslc derive`."""

from __future__ import annotations

from typing import Annotated

import dslc
from dslc.commands.common import (
    Json,
    ModelFile,
    Out,
    Sets,
    check_outputs,
    json_text,
    load,
    option,
    write,
)


def command(
    model: ModelFile,
    latex: Annotated[bool, option("--latex", "As a LaTeX document.")] = False,
    sets: Sets = None,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Show the Hamiltonian, the HJB and Riccati equations, and which solvers apply."""
    check_outputs(out, None, model)
    derivation = dslc.derive(load(model, sets))
    text = derivation.latex if latex else derivation.text
    text = json_text(derivation.to_dict()) if as_json else text.rstrip("\n")
    write(out, text + "\n")
    print(text)
