"""What the model does not know, and how the equations stand in for it."""

from __future__ import annotations

from collections.abc import Iterator

from dslc.compiler.derivation.algebra import op
from dslc.compiler.derivation.document import Entry, say
from dslc.compiler.derivation.notation import Notation
from dslc.dsl import nodes
from dslc.dsl.model import Uncertainty


def unknown_entries(uncertainty: Uncertainty | None, show: Notation) -> Iterator[Entry]:
    if uncertainty is None:
        return
    for p in uncertainty.parameters:
        method = "a Kalman-Bucy filter"
        if p.memory is not None:
            method = f"a moving average with the weight {p.memory:g} on the past"
        prior = op("normal", show.compact(nodes.number(p.mean.array)), show.compact(p.std))
        yield say(show(p.mean), " is unknown, with the prior ", prior, f", and {method} learns it.")
    for f in uncertainty.functions:
        yield say(
            f"`{f.name}` is an unknown function with the prior mean ",
            show(f.sites[0].prior),
            f", and a Gaussian process learns it from the last {f.window} samples.",
        )
    yield say("Below, each unknown stands at its mean; online, that is the latest estimate.")
    if not nodes.is_literal(uncertainty.explore, 0):
        yield say(
            "The running term holds the exploration term: a reward of ",
            show(uncertainty.explore),
            " times the unknowns' variances, which are those of the prior until there are samples.",
        )
