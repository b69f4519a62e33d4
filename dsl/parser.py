"""Statements to syntax trees, with Lark."""

from __future__ import annotations

import functools
import io
import itertools
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import resources
from typing import Any, Literal

import lark

from dslc.dsl import limits
from dslc.dsl.budget import Budget
from dslc.dsl.cache import cached
from dslc.dsl.errors import ModelError, Source, Span
from dslc.dsl.hints import check_commas, explain
from dslc.dsl.text import BEGINS_STATEMENT, Statement, plain, statements

MOST_LEVELS = 3 * limits.NESTING  # of operations inside one another
MOST_OPEN = 8 * MOST_LEVELS  # pieces that the parser holds, of which a level has only a few
_PLAIN_ROW = re.compile(r"\[[-\d\s.,eE+]*\]")
_OPERAND = re.compile(r"[\w.]+|'")


@dataclass(frozen=True, eq=False, slots=True)
class Syntax:
    """A token, or a rule of the grammar with its children (None for an absent optional part)."""

    kind: str
    children: tuple[Any, ...]
    span: Span
    text: str = ""

    def descendants(self) -> Iterator[Syntax]:
        pending = [self]
        while pending:
            yield (syntax := pending.pop())
            pending.extend(child for child in syntax.children if child is not None)


@functools.cache
def _parser(start: str) -> lark.Lark:
    def tables() -> bytes:
        grammar = (resources.files(__package__) / "grammar.lark").read_text(encoding="utf-8")
        file = io.BytesIO()
        lark.Lark(grammar, parser="lalr", start=start, propagate_positions=True).save(file)
        return file.getvalue()

    # Building the tables would take a fifth of a whole small solve.
    key = f"lark {lark.__version__} {sys.version} {start}"
    return lark.Lark.load(io.BytesIO(cached(key, tables)))


@functools.lru_cache(maxsize=4)  # a sweep builds one source at every point
def parse_statements(source: Source) -> list[Syntax]:
    """Every statement, with comma lists taken apart. Raises all the syntax errors together."""
    _check_length(source)
    parsed: list[Syntax] = []
    errors = list(itertools.islice(_parse_into(parsed, source), limits.ERRORS_SHOWN))
    if errors:
        raise ModelError.joining(errors)
    return parsed


def _parse_into(parsed: list[Syntax], source: Source) -> Iterator[ModelError]:
    for statement in statements(source):
        if isinstance(statement, ModelError):
            yield statement
            continue
        try:
            syntax = _parse(statement, "start")
            parsed.extend(syntax.children if syntax.kind == "list" else [syntax])
        except ModelError as error:
            yield error


def parse_argument(source: Source, start: Literal["setting", "policy"]) -> tuple[Syntax, ...]:
    """The parts of what is given outside a file: one expression, or `u = ..., v = ...`."""
    _check_length(source)
    return _parse(Statement(plain(source.text), Span(source, 0, len(source.text))), start).children


def _parse(statement: Statement, start: str) -> Syntax:
    try:
        parser = _parser(start).parse_interactive(statement.text)
        token = None
        for token in parser.iter_parse():
            if len(parser.parser_state.state_stack) > MOST_OPEN:
                raise _too_deep(_convert(token, statement.span, 0).span)
        tree = parser.feed_eof(token)  # type: ignore[no-untyped-call]
    except lark.UnexpectedInput as error:
        raise explain(statement, error, start == "start") from None
    check_commas(statement)
    return _convert(tree, statement.span, 0)


def _convert(tree: Any, whole: Span, depth: int) -> Syntax:
    if isinstance(tree, lark.Token):
        start = whole.start + (tree.start_pos or 0)
        return Syntax(tree.type, (), Span(whole.source, start, start + len(tree)), str(tree))
    span = Span(whole.source, whole.start + tree.meta.start_pos, whole.start + tree.meta.end_pos)
    if depth > MOST_LEVELS:
        raise _too_deep(span)
    children = [None if c is None else _convert(c, whole, depth + 1) for c in tree.children]
    return Syntax(str(tree.data), tuple(children), span)


def _too_deep(span: Span) -> ModelError:
    message = f"this expression is nested too deeply, past the limit of {MOST_LEVELS} levels"
    return ModelError(message, span, "name the parts with `let`")


def _check_length(source: Source) -> None:
    """Each name and number is an operation at least, and counting is far quicker than parsing."""
    if source.text.count("\n") >= limits.STATEMENTS:
        count = len(BEGINS_STATEMENT.findall(plain(source.text)))
        if count > limits.STATEMENTS:
            message = f"{count:,} statements are past the limit of {limits.STATEMENTS:,}"
            raise ModelError(message, hint="use vectors, `for` and `load` in place of many lines")
    if len(source.text) > limits.EVALUATIONS:
        text = _PLAIN_ROW.sub("0", plain(source.text))
        Budget().foresee(_OPERAND.subn("", text)[1])
