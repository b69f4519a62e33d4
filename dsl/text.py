"""From a file's text to its statements. Offsets are kept, so carets point at the original."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass

from dslc.dsl import limits
from dslc.dsl.errors import ModelError, Source, Span

KEYWORDS = (
    *("param", "let", "horizon", "state", "control", "noise", "jump", "running", "terminal"),
    *("minimize", "maximize", "minimise", "maximise", "discount", "risk", "region", "constraint"),
    *("reflect", "stop", "fail", "unknown", "learn", "explore", "truth", "solver", "guess"),
    "expect",
)
_LOOKALIKES = {
    **dict.fromkeys("−–—‐‑‒", "-"),
    **dict.fromkeys("′’‘´ʹᵀ", "'"),
    **dict.fromkeys("“”„", '"'),
    **dict.fromkeys("⋅∙•", "·"),
    **dict.fromkeys("÷⁄∕", "/"),
    **dict.fromkeys("\u200b\u200c\u200d\u200e\u200f\u2060\ufeff\xad", " "),
    **{"∗": "*", "∼": "~", "⩽": "≤", "⩾": "≥", "≦": "≤", "≧": "≥", "ˆ": "^"},
}
_OPERATOR = r"[-+*/^@·×<>=≤≥≠~,]|\.[*/^.]|!="
_ENDS_OPEN = re.compile(rf"(?:{_OPERATOR}|\b(?:and|or))\Z", re.IGNORECASE)
_BEGINS_OPEN = re.compile(rf"\s*(?:{_OPERATOR}|(?:and|or)\b)", re.IGNORECASE)
BEGINS_STATEMENT = re.compile(
    rf"^[^\S\n]*(?:(?:{'|'.join(KEYWORDS)})(?:\s*$|[^\S\n]+\w)|d\w[^\n=<>!]*=(?!=))",
    re.IGNORECASE | re.MULTILINE,
)
_ACCENTED = re.compile(r"[\x00-\x7f]?[^\x00-\x7f]{1,200}")
_SOFT_HYPHEN = re.compile(r"(?<=[^\W\d])\xad(?=[^\W\d])")
_CLOSER = {"(": ")", "[": "]", "{": "}"}


@dataclass(frozen=True)
class Statement:
    text: str
    span: Span


def make_source(name: str, text: str) -> Source:
    if len(text) > limits.MODEL_CHARACTERS:
        raise ModelError(
            f"{name} is over the limit of {limits.MODEL_CHARACTERS:,} characters for a model",
            hint='keep large matrices in a file of their own, and read them with load("A.csv")',
        )
    # In short runs, since composing a long run of accents takes quadratic time.
    text = _ACCENTED.sub(lambda run: unicodedata.normalize("NFC", run[0]), text.lstrip("\ufeff"))
    text = _SOFT_HYPHEN.sub("", text)
    text = re.sub("[\ufb00-\ufb06]", lambda joined: unicodedata.normalize("NFKC", joined[0]), text)
    return Source(name, re.sub("\r\n?|[\u2028\u2029]", "\n", text))


def plain(text: str) -> str:
    """Blank out comments, and spell pasted characters as the grammar does."""
    if not text.isascii():
        text = text.translate({ord(c): _plain_character(c) for c in set(text)})
    return re.sub(r'("[^"\n]*")|#[^\n]*', lambda found: found[1] or " " * len(found[0]), text)


def _plain_character(character: str) -> str:
    is_raised = unicodedata.decomposition(character).startswith("<super>")
    plainer = character if is_raised else unicodedata.normalize("NFKC", character)
    folded = _LOOKALIKES.get(character, plainer)
    return folded if len(folded) == 1 else character


def statements(source: Source) -> Iterator[Statement | ModelError]:
    """Join continued lines. After a bracket error, go on from the next line that starts afresh."""
    text, position = plain(source.text), 0
    while found := re.compile(r"\S").search(text, position):
        start = found.start()
        try:
            position = _statement_end(source, text, start)
            yield Statement(text[start:position], Span(source, start, position))
        except ModelError as error:
            yield error
            resumed = BEGINS_STATEMENT.search(text, _line_end(text, start))
            position = resumed.start() if resumed else len(text)


def _line_end(text: str, position: int) -> int:
    end = text.find("\n", position)
    return len(text) if end < 0 else end


def _statement_end(source: Source, text: str, position: int) -> int:
    opened: list[int] = []
    while True:
        line = text[position : _line_end(text, position)].rstrip()
        _track_brackets(source, text, position, line, opened)
        end = position + len(line)
        following = re.compile(r"\S").search(text, end)
        if opened and not following:
            raise _unclosed(source, text, opened[-1])
        continued = opened or _ENDS_OPEN.search(line[-4:]) or _BEGINS_OPEN.match(text, end)
        if not following or not continued:
            return end
        position = following.start()


def _track_brackets(source: Source, text: str, offset: int, line: str, opened: list[int]) -> None:
    for found in re.finditer(r'"[^"]*"|[][(){}]', line):
        mark, at = found[0], offset + found.start()
        if mark in _CLOSER:
            opened.append(at)
            if len(opened) > limits.NESTING:
                message = f"brackets are nested past the limit of {limits.NESTING}"
                raise ModelError(message, Span(source, at, at + 1), "name the parts with `let`")
        elif mark in _CLOSER.values():
            if not opened:
                message = f"this `{mark}` closes nothing"
                raise ModelError(message, Span(source, at, at + 1), "remove it, or open it earlier")
            if _CLOSER[text[opened[-1]]] != mark:
                raise _unclosed(source, text, opened[-1])
            opened.pop()


def _unclosed(source: Source, text: str, at: int) -> ModelError:
    hint = f"add the `{_CLOSER[text[at]]}` that matches it"
    return ModelError(f"this `{text[at]}` is never closed", Span(source, at, at + 1), hint)
