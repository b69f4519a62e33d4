"""Syntax highlighting: one list of patterns, for Pygments and for TextMate grammars.

Most keywords are also ordinary names, as in `stop at rate rate cost cost`. A name never follows an
operand directly, so a word that does is a keyword. A keyword takes the spaces after it with it,
which keeps the next word from seeming to follow an operand.

Pygments imports this module whenever it lists its lexers, so it must stay light.
"""

from __future__ import annotations

from typing import Any, ClassVar, NamedTuple

from pygments.lexer import RegexLexer
from pygments.token import Comment, Keyword, Name, Number, Operator, Punctuation, String, Text

from dslc.dsl.text import KEYWORDS

FUNCTIONS = (
    *("exp", "log", "sqrt", "abs", "sign", "floor", "erf", "sin", "cos", "tan", "asin", "acos"),
    *("atan", "atan2", "sinh", "cosh", "tanh", "min", "max", "clip", "sum", "prod", "dot", "norm"),
    *("cross", "trace", "diag", "eye", "zeros", "ones", "len", "inv", "chol", "sqrtm", "linspace"),
    *("interp", "if", "load", "normal", "uniform", "exponential", "choice", "gp", "ema", "switch"),
)
# Phrases are tried in order. An expression or a name follows each, but for those that are `_WHOLE`.
_OPENING = (
    *("(?:running|terminal) (?:cost|reward)", "terminal constraint", "horizon free in"),
    *("risk aversion", "stop when", "stop at rate", "expect control"),
)
_WHOLE = ("stop (?:optimally|adversarially)", "expect (?:value|v)")
_FOLLOWING = (
    *("at rate(?= (?!cost\\b|reward\\b)|\\()", "stuck at", "at", "rate", "size", "cost", "reward"),
    *("in", "periodic", "correlation", "by", "within"),
)

_GAP = r"[^\S\n]"
_LETTER = r"[^\W\d²³¹⁰-ⁿ]"
_NAME = _LETTER + "(?:[^\\W²³¹⁰-ⁿ]|[₀-₉\u0300-\u036f\u0900-\u0dff\u0e31-\u0e4e\u20d0-\u20ff])*"
_AFTER_OPERAND = rf"""(?<=[\w)\]}}'"′’∞⁰-⁹²³¹₀-₉.]){_GAP}*"""
# What follows a name that only starts a continued line: `discount * x`, but not `discount -1`.
_GOES_ON = rf"{_GAP}*(?:[*/^@=<>,)\]']|[-+]\s|\.[*/^])"


def _any(phrases: tuple[str, ...]) -> str:
    return "(?i:" + "|".join(phrases).replace(" ", _GAP + "+") + r")\b"


class Rule(NamedTuple):
    pattern: str
    token: Any  # of Pygments
    scope: str  # of TextMate


_KEYWORD = Keyword, "keyword.control"
_DIFFERENTIAL = Name.Variable.Magic, "variable.language.differential"
RULES = (
    Rule(r"#.*", Comment.Single, "comment.line.number-sign"),
    Rule(r'"[^"\n]*"', String, "string.quoted.double"),
    Rule(rf"^{_GAP}*{_any(_WHOLE)}", *_KEYWORD),
    Rule(rf"^{_GAP}*{_any((*_OPENING, *KEYWORDS))}(?!{_GOES_ON}){_GAP}*", *_KEYWORD),
    Rule(rf"^{_GAP}*{_any(_OPENING)}{_GAP}*", *_KEYWORD),
    Rule(rf"{_AFTER_OPERAND}{_any(('adversarially',))}", *_KEYWORD),
    Rule(rf"{_AFTER_OPERAND}{_any(_FOLLOWING)}{_GAP}*", *_KEYWORD),
    Rule(rf"{_any(('for',))}{_GAP}+(?={_NAME}{_GAP}+(?i:in)\b)", *_KEYWORD),
    Rule(rf"{_any(('and', 'or', 'not'))}{_GAP}*", Operator.Word, "keyword.operator.word"),
    Rule(rf"^{_GAP}*d{_NAME}(?=(?:\[.*?\])?{_GAP}*(?:/{_GAP}*dt{_GAP}*)?=(?!=))", *_DIFFERENTIAL),
    Rule(rf"{_AFTER_OPERAND}d{_NAME}|dt\b|d(?=[A-Z]){_NAME}", *_DIFFERENTIAL),
    Rule(rf"{_any(FUNCTIONS)}(?={_GAP}*\()", Name.Builtin, "support.function"),
    Rule(r"(?:pi|inf|t)\b|[π∞]", Name.Constant, "constant.language"),
    Rule(_NAME, Name, "variable.other"),
    Rule(
        r"(?:[0-9]+(?:\.(?![.*/^])[0-9]*)?|\.[0-9]+)(?:[eE][-+−]?[0-9]+)?|[⁺⁻]?[⁰¹²³⁴-⁹]+",
        Number,
        "constant.numeric",
    ),
    Rule(r"\.[.*/^]|[-+*/^@·×<>=!≤≥≠~'′’−∈]", Operator, "keyword.operator"),
    Rule(r"[()\[\]{},:;]", Punctuation, "punctuation"),
)


class ModelLexer(RegexLexer):  # type: ignore[misc]
    """For dslc's models."""

    name = "dslc"
    aliases: ClassVar = ["oc", "dslc"]
    filenames: ClassVar = ["*.oc"]
    mimetypes: ClassVar = ["text/x-dslc"]
    tokens: ClassVar = {"root": [*((rule.pattern, rule.token) for rule in RULES), (r"\n|.", Text)]}
