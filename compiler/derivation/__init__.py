"""The mathematics of a model, for people: what `dslc derive` prints."""

from dslc.compiler.derivation.document import (
    Equation,
    Section,
    Sentence,
    as_dict,
    as_html,
    as_latex,
    as_text,
)
from dslc.compiler.derivation.sections import derive

__all__ = ["Equation", "Section", "Sentence", "as_dict", "as_html", "as_latex", "as_text", "derive"]
