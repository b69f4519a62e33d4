"""Turns a parser failure into a message about what the person probably meant."""

from __future__ import annotations

import re
from collections.abc import Iterator

import lark

from dslc.dsl.errors import ModelError, Span, closest
from dslc.dsl.text import BEGINS_STATEMENT, KEYWORDS, Statement

_NOT_YET = {
    "impulse control": r"impulse|intervene|intervention",
    "singular control": r"singular",
    "long-run average cost": r"average|ergodic|long[- ]?run|(?:running|horizon)\s+average",
    "a chance constraint": r"chance|probability|prob",
    "noisy measurement of states": r"observe|observation|measure|measurement|sensor",
    "a delay": r"delay|lag",
    "a mean-field game": r"mean[- _]?field|population",
}

# Each row: a pattern for the whole statement, the message, and the hint, which may quote groups.
# The caret goes under the group `at` where there is one.
_MISTAKES = [
    (
        r"^(?P<at>(\w+)\s*(?:'|\u0307|_dot\b))\s*=\s*(.*)",
        "a derivative is written with differentials",
        r"write `d\2/dt = \3`",
    ),
    (
        r"^(?P<at>d(\w+)\s*/\s*(?!dt\b)(\w+))\s*=\s*(.*)",
        "the left side of an equation is one differential",
        r"multiply through: `d\2 = \3*(\4)`",
    ),
    (
        r"^(?P<at>d\s+(\w+)|d\s*\(\s*(\w+)\s*\))",
        "a differential is one word",
        r"write `d\2\3`",
    ),
    (
        r"^(?P<at>(d\w+)\s*\(\s*t\s*\))",
        "states are written without `(t)`",
        r"write `\2`",
    ),
    (
        r"^(minimi[sz]e|min)\b\s*(?P<at>\S.*)",
        "`minimize` stands alone on its line",
        r"put the objective on lines of its own: `running cost \2` or `terminal cost \2`",
    ),
    (
        r"^(maximi[sz]e|max)\b\s*(?P<at>\S.*)",
        "`maximize` stands alone on its line",
        r"put the objective on lines of its own: `running reward \2` or `terminal reward \2`",
    ),
    (
        r"^(?P<at>cost|reward)\b\s*=?\s*(.*)",
        r"say when this \1 falls due",
        r"write `running \1 \2` or `terminal \1 \2`",
    ),
    (
        r"^(horizon|discount|risk\s+aversion|(?:running|terminal)\s+\w+)\s*(?P<at>[=:])\s*(.*)",
        r"`\1` takes no `\2`",
        r"write `\1 \3`",
    ),
    (
        r"^(?:param|let|horizon|discount|state|risk)\b[^][()]*?(?P<at>(?<![\w.])(\d+),(\d+))",
        "a comma parts the items of a list, so it cannot stand inside a number",
        r"use a decimal point: `\2.\3`; thousands take no separator",
    ),
    (
        r"^state\s+(?P<at>\w+(?:\[[^]]*\])?)\s*(?:$|,|in\b)",
        r"the state `\1` needs a start value",
        r"write `state \1 = 0`, with the value that it has at t = 0",
    ),
    (
        r"^control\s+(\w+(?:\[[^]]*\])?)\s*(?P<at>=)",
        "a control has no start value",
        r"write `control \1`; to start a local solver somewhere, add `guess \1 = ...`",
    ),
    (
        r"^control\b.*?(?P<at>[<>≤≥]=?|\bin\s*\()",
        "bounds are written `in [lower, upper]`",
        "for example `control u in [0, inf]`",
    ),
    (
        r"^(?P<at>stop)\b(?!.*\b(?:cost|reward)\b)",
        "a `stop` ends with what is paid at that moment",
        "add `cost 0`, or `cost e`, or `reward e`",
    ),
    (
        r"(\w+)(?P<at>\^(?-i:T|\{T\}|\\top))\s*[\w(]",
        "`^T` is not the transpose",
        r"write `\1'*...`",
    ),
    (
        r"load\(\s*(?P<at>'?([^\"')]+)'?)\s*\)",
        "a file name stands in double quotes",
        r'write `load("\2")`',
    ),
    (r"(?P<at>[ⁿⁱʰ-ʸˡ-ˣᴬ-ᵡ]+)", "only digits may be raised", "write the power with `^`"),
    (
        r"\b(sin|cos|tan|log)(?P<at>\^\d|[²³])",
        "a power goes after the argument",
        r"write `\1(x)^2`",
    ),
    (r"(?P<at>//|/\*)", "comments start with `#`", "write `# ...`"),
    (
        r"(?P<at>(?<![\w.])(\d{1,3})(?:[ _'](\d{3}))+)(?![\w.])(?![^[]*\])",
        "thousands take no separator",
        "write the digits together, or use an exponent such as 1e6",
    ),
    (
        r"\[[^];]*(?P<at>;)",
        "`;` does not part the rows of a matrix",
        "write each row in brackets, with commas: `[[1, 2], [3, 4]]`",
    ),
]

_DECIMAL_COMMA = re.compile(
    r"(?<![\w.])(?P<padded>(?:0|[1-9]\d*),0\d+)"
    r"|\{\s*(?:-?\d+, +)*(?P<paired>-?\d+,[1-9]\d*)(?:, +-?\d+(?:,\d+)?)+\s*\}"
)

_CHARACTERS = {
    ";": "write one statement a line, with no `;`",
    "%": "comments start with `#`, and 5% is written 0.05",
    "|": "write `abs(x)`, `norm(x)` or `or`",
    "‖": "write `norm(x)`",
    "&": "write `and`",
    "!": "write `not`, or `!=`",
    ":": "a range is written `1..n`",
    "=": "compare with `==`; and write one statement a line",
    "√": "write `sqrt(x)`",
    "½": "write `1/2`",
    "∑": "write `sum(x[i] for i in 1..n)`",
    "∫": "a `running cost` or `running reward` is integrated over time already",
    "\\": "a line goes on when it ends with an operator or a comma; names take no backslash",
    "{": "use round brackets to group: `x^(2*p)`",
    "⁺": "write `max(x, 0)`",
    ",": "decimals take a point, as in 0.5",
}
_EXPECTED = {"EQUAL": "=", "TILDE": "~", "PAYMENT": "cost` or `reward", "RPAR": ")", "RSQB": "]"}
_EXPECTED |= {"CHOOSER": "optimally` or `adversarially", "LPAR": "(", "_V": "V"}


def not_in_language(what: str, span: Span) -> ModelError:
    return ModelError(f"{what} is not in the language yet", span)


def check_commas(statement: Statement) -> None:
    """Of a statement that parses, but only because its decimal commas part a list."""
    text = re.sub('"[^"]*"', lambda quoted: " " * len(quoted[0]), statement.text)
    if found := _DECIMAL_COMMA.search(text):
        at, offset = "padded" if found["padded"] else "paired", statement.span.start
        span = Span(statement.span.source, offset + found.start(at), offset + found.end(at))
        hint = f"write `{found[at].replace(',', '.')}`, or a space after the comma for two numbers"
        raise ModelError("this comma may be a decimal comma, or part thousands", span, hint)


def with_commas_spaced(text: str) -> str:
    """Says that each comma which `check_commas` would doubt does part a list."""

    def spaced(found: re.Match[str]) -> str:
        return found[0] if found[0][0] in '"#' else re.sub(",(?! )", ", ", found[0])

    skipped = re.compile(rf'"[^"\n]*"|#.*|{_DECIMAL_COMMA.pattern}')
    while (clearer := skipped.sub(spaced, text)) != text:
        text = clearer
    return text


def explain(statement: Statement, error: lark.UnexpectedInput, in_model: bool) -> ModelError:
    return next(_explanations(statement, error, in_model))


def _explanations(
    statement: Statement, error: lark.UnexpectedInput, in_model: bool
) -> Iterator[ModelError]:
    """Likeliest first."""
    text = statement.text.replace("\n", " ")
    ended = isinstance(error, lark.UnexpectedToken) and error.token.type == "$END"
    at = len(text) if ended else error.pos_in_stream or 0

    def span(start: int, end: int) -> Span:
        return Span(statement.span.source, statement.span.start + start, statement.span.start + end)

    for what, pattern in _NOT_YET.items():
        if found := re.match(rf"(?:control\s+)?(?:{pattern})\b(?!\s*=)", text, re.IGNORECASE):
            yield not_in_language(what, span(*found.span()))
    for pattern, message, hint in _MISTAKES:
        if len(text) < 2000 and (found := re.search(pattern, text, re.IGNORECASE)):
            yield ModelError(found.expand(message), span(*found.span("at")), found.expand(hint))
    word = re.match(r"[\w.]+|\S|", text[at:])[0]  # type: ignore[index]
    here, before = span(at, at + len(word)), text[:at].rstrip()
    first = re.match(r"\w+|", text)[0]  # type: ignore[index]
    if in_model and first and first.lower() not in KEYWORDS and at <= len(first) + 1:
        yield _unknown_statement(first, text, span(0, len(first)))
    if ended:
        yield ModelError("the statement ends too soon", here, _expectation(error))
    line = statement.text.rfind("\n", 0, at) + 1
    if line and BEGINS_STATEMENT.match(statement.text, line):
        before = text[:line].rstrip()
        message = "the statement runs on into the next line"
        hint = "finish it: it ends in an operator or a comma, or leaves a bracket open"
        yield ModelError(message, span(len(before) - 1, len(before)), hint)
    if re.match(r"[\w(]", word) and word not in _CHARACTERS and _wanted(error) & {"TIMES"}:
        yield _juxtaposed(before, word, here)
    if not word.isprintable():
        yield ModelError(f"the invisible character U+{ord(word[0]):04X} cannot stand here", here)
    yield ModelError(
        f"`{word}` cannot stand here", here, _CHARACTERS.get(word) or _expectation(error)
    )


def _unknown_statement(word: str, text: str, span: Span) -> ModelError:
    hint = f"a statement starts with a keyword ({', '.join(KEYWORDS[:9])}, ...) or a differential"
    if re.match(r"\w+\s*(\([\w, ]*\))?\s*=", text):
        hint = f"write `param {word} = ...` for a constant, or `let {word} = ...` for an expression"
    return ModelError(f"no statement starts with `{word}`", span, closest(word, KEYWORDS) or hint)


def _juxtaposed(before: str, word: str, span: Span) -> ModelError:
    left = re.search(r"[\w.]*\Z", before[-40:])[0] or before[-1]  # type: ignore[index]
    hint = f"write `{left}*{word}`; only a differential such as dt may follow without `*`"
    if before.count("[") > before.count("]"):
        hint = f"part the entries with commas, `{left}, {word}`, or multiply, `{left}*{word}`"
    elif word.lower() in KEYWORDS:
        hint = "write one statement a line"
    elif word == "if":
        hint = "write `if(condition, a, b)`"
    elif left in ("sin", "cos", "tan", "log", "exp", "sqrt", "abs"):
        hint = f"write `{left}({word})`"
    return ModelError(f"an operator is missing before `{word}`", span, hint)


def _wanted(error: lark.UnexpectedInput) -> set[str]:
    return set(getattr(error, "expected", None) or getattr(error, "allowed", None) or ())


def _expectation(error: lark.UnexpectedInput) -> str | None:
    wanted = _wanted(error)
    if "NAME" in wanted:
        return "expected an expression" if "NUMBER" in wanted else "expected a name"
    words = sorted(_EXPECTED.get(w, w[1:].lower()) for w in wanted if w in _EXPECTED or w[0] == "_")
    return "expected `" + "` or `".join(words) + "`" if 0 < len(words) < 5 else None
