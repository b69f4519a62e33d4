"""Source positions, and the error that a wrong model or call raises."""

from __future__ import annotations

import difflib
import importlib.util
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field

EXCERPT_WIDTH = 100


@dataclass(frozen=True, eq=False)
class Source:
    name: str
    text: str = field(repr=False)


@dataclass(frozen=True)
class Span:
    source: Source
    start: int
    end: int

    @property
    def text(self) -> str:
        return " ".join(self.source.text[self.start : self.end].split())

    @property
    def line(self) -> int:
        return self.source.text.count("\n", 0, self.start) + 1

    @property
    def column(self) -> int:
        return self.start - self.source.text.rfind("\n", 0, self.start)

    def to(self, other: Span) -> Span:
        return Span(self.source, self.start, other.end)

    def excerpt(self) -> tuple[str, str]:
        """The line, cut to a readable width around the span, and the carets that go under it."""
        line = self.source.text[self.start - self.column + 1 :].partition("\n")[0]
        line = "".join(c if c.isprintable() else " " for c in line)
        skipped = max(0, self.column - EXCERPT_WIDTH * 3 // 4) if line[EXCERPT_WIDTH:] else 0
        line, first = line[skipped : skipped + EXCERPT_WIDTH], self.column - 1 - skipped
        marked = line[first : first + self.end - self.start].rstrip()
        return line.rstrip(), " " * _width(line[:first]) + "^" * max(1, _width(marked))


def _width(text: str) -> int:
    wide = sum(unicodedata.east_asian_width(c) in "WF" for c in text)
    return len(text) + wide - sum(bool(unicodedata.combining(c)) for c in text)


@dataclass(frozen=True)
class Diagnostic:
    message: str
    span: Span | None = None
    hint: str | None = None

    def __str__(self) -> str:
        lines = [f"error: {self.message}"]
        if span := self.span:
            text, carets = span.excerpt()
            lines[0] = f"{span.source.name}:{span.line}:{span.column}: {lines[0]}"
            lines += [f"{span.line:>5} | {text}", f"      | {carets}"]
        if self.hint:
            lines.append(f"      = hint: {self.hint}")
        return "\n".join(map(_shortened, lines))


def _shortened(line: str) -> str:
    """What a message quotes from a file may be of any length, and hold terminal codes."""
    line = re.sub(r"`([^`]{100})[^`]{20,}`", r"`\1...`", line)
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", "?", line)


class ModelError(ValueError):
    """The model or the call is wrong, or the chosen solver cannot honour the model in full."""

    def __init__(self, message: str, span: Span | None = None, hint: str | None = None) -> None:
        super().__init__(message, span, hint)
        self.diagnostics = [Diagnostic(message, span, hint)]

    @classmethod
    def joining(cls, errors: Iterable[ModelError]) -> ModelError:
        found = dict.fromkeys(d for error in errors for d in error.diagnostics)
        joined = cls("")
        joined.diagnostics = sorted(found, key=lambda d: d.span.start if d.span else 1 << 60)
        return joined

    def __str__(self) -> str:
        return "\n\n".join(map(str, self.diagnostics))


def closest(word: str, known: Iterable[str]) -> str | None:
    """A "did you mean" hint, where some known word is near enough."""
    folded = {name[:200].casefold(): name for name in known}
    matches = difflib.get_close_matches(word[:200].casefold(), folded, n=1, cutoff=0.7)
    return f"did you mean `{folded[matches[0]]}`?" if matches else None


def require_extra(module: str, extra: str, user: str) -> None:
    """`user` needs a package that only one of dslc's optional extras installs."""
    if importlib.util.find_spec(module) is None:
        hint = f'install the extra `{extra}`: in a clone of dslc, `pip install ".[{extra}]"`'
        raise ModelError(f"{user} needs the package {module}", hint=hint)
