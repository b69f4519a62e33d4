"""What the user may have meant by a name that is not declared."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

from dslc.dsl import functions
from dslc.dsl.errors import ModelError, closest
from dslc.dsl.hints import not_in_language
from dslc.dsl.nodes import Node
from dslc.dsl.parser import Syntax

# What other languages call things.
SPELLINGS = {
    **{"ln": "log(x)", "arcsin": "asin(x)", "arccos": "acos(x)", "arctan": "atan(x)"},
    **{"arctan2": "atan2(y, x)", "transpose": "A'", "pow": "x^p", "power": "x^p"},
    **{"e": "exp(1)", "log10": "log(x)/log(10)", "length": "len(v)", "sgn": "sign(x)"},
    **{"maximum": "max(a, b)", "minimum": "min(a, b)", "tr": "trace(A)", "infinity": "inf"},
    **{"where": "if(condition, a, b)", "relu": "max(x, 0)", "cholesky": "chol(A)"},
}


def hint_for_undeclared(name: str, names: Mapping[str, Node], definitions: Iterable[str]) -> str:
    known = [*names, *definitions]
    if name.casefold() in map(str.casefold, known) and name != "T":
        return closest(name, known) or ""
    if name in SPELLINGS:
        return f"write `{SPELLINGS[name]}`, or declare `param {name} = ...`"
    if (found := re.fullmatch(r"(\w+?)_?(\d+)", name)) and found[1] in names:
        return f"a component is written `{found[1]}[{found[2]}]`"
    if name.endswith("_t") and name[:-2] in names:
        return f"write `{name[:-2]}`, without the time"
    if re.fullmatch(r"d[A-Z]\w?|d[wz]\d?", name):
        return f"declare `noise {name[1:]}`, or `jump {name[1:]} rate ...`"
    if name[-2:-1] == "d" and name[-2:] in known and name[:-2] in known:
        return f"write `{name[:-2]} {name[-2:]}`"
    return closest(name, known) or f"declare it, for example `param {name} = 1`"


def not_a_function(
    syntax: Syntax, names: Mapping[str, Node], definitions: Iterable[str]
) -> ModelError:
    name, inside = syntax.children[0].text, ", ".join(a.span.text for a in syntax.children[1:])
    if (node := names.get(name)) is not None:
        if node.op == "symbol" and re.match(r"t ?-", inside):
            return not_in_language("a delay", syntax.span)
        hint = f"write `{name}*({inside})` to multiply"
        if inside in ("t", "T") or node.size > 1:
            hint = f"write `{name}`" if inside in ("t", "T") else f"write `{name}[{inside}]`"
        return ModelError(f"`{name}` is not a function", hint=hint)
    if name in ("P", "Pr", "prob", "probability"):
        return not_in_language("a chance constraint", syntax.span)
    if name in ("E", "mean"):
        mean = "the mean of a vector is `sum(v)/len(v)`"
        return ModelError("a mean-field term is not in the language yet", hint=mean)
    spelled = f"write `{SPELLINGS[name]}`" if name in SPELLINGS else None
    near = closest(name, [*functions.BUILT_IN, *definitions])
    define = f"define it: `let {name}(z) = ...`"
    return ModelError(f"there is no function `{name}`", hint=spelled or near or define)
