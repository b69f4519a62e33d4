"""The statements that introduce names: param, let, state, control, noise, jump and unknown."""

from __future__ import annotations

import graphlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from dslc.dsl import limits, nodes, operators
from dslc.dsl.arrays import ROUNDING, Array
from dslc.dsl.errors import ModelError, Span, closest
from dslc.dsl.expressions import located
from dslc.dsl.laws import law_kind, read_law
from dslc.dsl.model import Control, Law, Noise, State
from dslc.dsl.nodes import SCALAR, TIME, Node
from dslc.dsl.parser import Syntax
from dslc.dsl.reader import AT_JUMP, CONSTANT, OF_CONTROL, OF_STATE, Reader, finite, fitted
from dslc.dsl.unknowns import Unknowns

KINDS = ("param", "let", "state", "control", "noise", "jump", "unknown")
RESERVED = ("t", "dt", "and", "or", "not")
DT = nodes.symbol("dt")


@dataclass(frozen=True)
class Counter:
    """A `jump` statement, before the dynamics say what it moves."""

    name: str
    differential: Node
    is_vector: bool
    rate: Node
    size: Law | None
    cost: Node
    span: Span


@dataclass
class Declarations:
    """Reads in two rounds: first every name and shape, then what may mention any of them."""

    reader: Reader
    settings: Mapping[str, Syntax | Array]
    unknowns: Unknowns
    applied: dict[str, Array] = field(default_factory=dict)
    params: dict[str, Node] = field(default_factory=dict)
    states: list[State] = field(default_factory=list)
    controls: list[Control] = field(default_factory=list)
    noises: list[Noise] = field(default_factory=list)
    mixing: dict[Node, Node] = field(default_factory=dict)  # dW = mixing[dW] @ independent ones
    counters: list[Counter] = field(default_factory=list)

    def read(self, statements: list[Syntax]) -> None:
        scope = self.reader.scope
        scope.names["t"] = TIME
        self._add_symbol(DT, "differential")
        owners = self._owners([s for s in statements if s.kind in KINDS])
        declared = list(dict.fromkeys(owners.values()))
        self._check_settings(declared)
        scope.broken.update(owners)
        sound = set()
        for statement in self._in_order(declared, owners):
            with self.reader.reporting(statement.span):
                self._introduce(statement)
                scope.broken.difference_update(token for token, _ in _names_of(statement))
                sound.add(statement)
        for statement in declared:
            if statement in sound and statement.kind not in ("param", "let", "unknown"):
                with self.reader.reporting(statement.span):
                    getattr(self, "_" + statement.kind)(statement, *statement.children)

    def _owners(self, declared: list[Syntax]) -> dict[str, Syntax]:
        owners: dict[str, Syntax] = {}
        for statement in declared:
            for name, span in _names_of(statement):
                with self.reader.reporting(span):
                    if name in RESERVED or name.lower() in RESERVED[2:]:
                        raise ModelError(f"`{name}` is reserved", hint="choose another name")
                    if name in owners:
                        raise _clash(name, span, owners[name])
                    owners[name] = statement
        return owners

    def _check_settings(self, declared: list[Syntax]) -> None:
        settable = [s.children[0].text for s in declared if s.kind in ("param", "state")]
        settable += [
            s.children[0].text for s in declared if s.kind == "unknown" and not s.children[2]
        ]
        for name in self.settings.keys() - set(settable):
            hint = closest(name, settable) or f"these can be set: {', '.join(settable)}"
            self.reader.errors.append(ModelError(f"`{name}` is not a param or a state", hint=hint))

    def _in_order(self, declared: list[Syntax], owners: Mapping[str, Syntax]) -> list[Syntax]:
        """Statement order means nothing, so each comes after those that its first round needs."""
        needs = {
            statement: [owners[name] for name in self._needed(statement) if name in owners]
            for statement in declared
        }
        try:
            return list(graphlib.TopologicalSorter(needs).static_order())
        except graphlib.CycleError as cycle:
            names = [statement.children[0] for statement in reversed(cycle.args[1])]
            path = " -> ".join(name.text for name in names)
            error = ModelError(f"`{names[0].text}` is defined by itself: {path}", names[0].span)
            raise ModelError.joining([*self.reader.errors, error]) from None

    def _needed(self, statement: Syntax) -> set[str]:
        name, size, *rest = statement.children
        match statement.kind:
            case "let":
                bound = {p.text for p in size.children} if size else set()
                return _free_names(rest[0]) - bound
            case "param" | "state" if isinstance(setting := self.settings.get(name.text), Syntax):
                rest = [setting, *rest[1:]]
            case "unknown":
                bound = {p.text for p in rest[0].children} if rest[0] else set()
                parts = (size, rest[1], self.settings.get(name.text))
                return (
                    set().union(*(_free_names(p) for p in parts if isinstance(p, Syntax))) - bound
                )
            case "control" | "noise":
                rest = []
            case "jump":
                # A size's shape is that of its law's arguments.
                rest = list(rest[1].children[1:]) if rest[1] else []
        return set().union(*(_free_names(part) for part in (size, *rest) if part))

    def _introduce(self, statement: Syntax) -> None:
        token, size, *rest = statement.children
        name, scope = token.text, self.reader.scope
        if statement.kind == "let" and size:
            scope.definitions[name] = statement
        elif statement.kind == "let":
            scope.names[name] = nodes.named(name, scope.build(rest[0]))
        elif statement.kind == "param":
            value = self._given(token, size, rest[0], "a param")
            scope.names[name] = self.params[name] = nodes.param(name, value.array)
        elif statement.kind == "unknown" and rest[0]:
            self.unknowns.introduce_function(statement)
        elif statement.kind == "unknown":
            self.params[name] = self.unknowns.introduce_parameter(statement, self._given)
        else:
            self._introduce_variable(statement)

    def _introduce_variable(self, statement: Syntax) -> None:
        token, written_size, *rest = statement.children
        size = self.reader.size(written_size)
        if statement.kind == "state" and not written_size:
            size = self._given(token, None, rest[0], "a start").size
        if statement.kind in ("state", "control"):
            self._add_symbol(nodes.symbol(token.text, size), statement.kind)
        if statement.kind != "control":
            self._add_symbol(nodes.symbol("d" + token.text, size), "differential")
        if statement.kind == "state" and rest[1] and rest[1].kind == "integers":
            symbol = self.reader.scope.names[token.text]
            self.reader.scope.integers[symbol] = self._integer_range(token, rest[1], size)
        if statement.kind == "jump" and rest[1]:
            self._add_symbol(self._size_symbol(rest[1]), "jump size")

    def _add_symbol(self, symbol: Node, role: str) -> None:
        self.reader.scope.names[symbol.data] = symbol
        self.reader.roles[symbol] = role
        if role == "differential":
            self.reader.scope.differentials.add(symbol)

    def _given(self, token: Syntax, size: Syntax | None, written: Syntax, what: str) -> Node:
        """The value in the text, or the one set in its place."""
        setting = self.settings.get(token.text, written)
        if isinstance(setting, Syntax):
            node = self.reader.expression(setting, what, CONSTANT)
        else:
            node = nodes.number(setting)
        if token.text in self.settings:
            self.applied[token.text] = node.array
        if not node.size:
            raise ModelError(f"`{token.text}` is empty", written.span)
        if size is None:
            return node
        return fitted(node, self.reader.size(size), f"`{token.text}`", token.span.to(written.span))

    def _integer_range(self, token: Syntax, syntax: Syntax, size: int) -> tuple[Array, Array]:
        (written,) = syntax.children
        if written.kind != "range":
            name = token.text
            raise ModelError(
                "a state takes no bounds",
                syntax.span,
                f"write `region {name} in {written.span.text}` for where the answer must be"
                f" accurate, `constraint {name} >= ...` for a hard limit, or `in 0..2` if integer",
            )
        with located(written.span):
            ends = [self.reader.column(end, size, "a range", CONSTANT) for end in written.children]
            first, last = (operators.whole_numbers(end, "an end")[:, 0] for end in ends)
            if not ((first <= last) & (last - first < limits.INTEGER_VALUES)).all():
                raise ModelError(f"a range holds from 1 to {limits.INTEGER_VALUES:,} values")
        return first.astype(float), last.astype(float)

    def _size_symbol(self, syntax: Syntax) -> Node:
        token, size, law, *arguments = syntax.children
        if law_kind(law, arguments) == "choice" or size:
            return nodes.symbol(token.text, self.reader.size(size))
        entries = max(self.reader.scope.build(argument).size for argument in arguments)
        if not 1 <= entries <= limits.DIMENSION:
            raise ModelError(f"a size has from 1 to the limit of {limits.DIMENSION:,} entries")
        return nodes.symbol(token.text, entries)

    def _state(
        self, _: Syntax, token: Syntax, size: Syntax | None, written: Syntax, extra: Syntax | None
    ) -> None:
        symbol = self.reader.scope.names[token.text]
        given = fitted(self._given(token, size, written, "a start"), symbol.size, "a start", None)
        start = finite(given, "a start", written.span)
        common = (token.text, symbol, start, token.span, bool(size) or symbol.size > 1)
        if extra is None:
            self.states.append(State(*common))
        elif extra.kind == "period":
            ends = self.reader.bounds(extra.children[0], symbol.size, "a period", CONSTANT)
            lower, upper = (finite(end, "a period", extra.span) for end in ends)
            if (lower == upper).any():
                raise ModelError("a period needs some length", extra.span)
            self.states.append(State(*common, "periodic", (lower, upper)))
        else:
            first, last = self.reader.scope.integers[symbol]
            if ((start % 1 != 0) | (start < first) | (start > last)).any():
                raise ModelError("an integer state starts at a whole number in its range")
            self.states.append(State(*common, "integer", (first, last)))

    def _control(
        self, _: Syntax, token: Syntax, size: Syntax | None, within: Syntax | None
    ) -> None:
        symbol = self.reader.scope.names[token.text]
        choices = None
        lower, upper = (nodes.number(np.full(symbol.size, end)) for end in (-np.inf, np.inf))
        if within and within.kind in ("choices", "range"):
            written = within.children if within.kind == "choices" else (within,)
            values = [self.reader.expression(w, "a choice", CONSTANT) for w in written]
            if len(values) > 1 and any(value.shape != SCALAR for value in values):
                raise ModelError("each choice is a scalar, open to every component", within.span)
            choices = np.unique(finite(operators.vector(values), "a choice", within.span))
            if not choices.size:
                raise ModelError("there is nothing to choose from", within.span)
            lower, upper = (nodes.number(np.full(symbol.size, end)) for end in choices[[0, -1]])
        elif within:
            lower, upper = self.reader.bounds(within, symbol.size, "a control's range", OF_STATE)
        self.controls.append(
            Control(token.text, symbol, token.span, bool(size), lower, upper, choices)
        )

    def _noise(self, _: Syntax, token: Syntax, __: Syntax | None, written: Syntax | None) -> None:
        differential = self.reader.scope.names["d" + token.text]
        mixing = nodes.number(np.eye(differential.size))
        if written:
            with located(written.span):
                given = self.reader.expression(written, "a correlation", CONSTANT)
                mixing = nodes.apply("chol", _correlation(given, differential.size))
        self.noises.append(Noise(token.text, differential.size, token.span))
        self.mixing[differential] = mixing

    def _jump(
        self,
        statement: Syntax,
        token: Syntax,
        size: Syntax | None,
        written_rate: Syntax,
        written_law: Syntax | None,
        payment: Syntax | None,
    ) -> None:
        differential = self.reader.scope.names["d" + token.text]
        rate = self.reader.column(written_rate, differential.size, "a jump's rate", OF_CONTROL)
        if rate.value is not None and (finite(rate, "a rate", written_rate.span) < 0).any():
            raise ModelError("a jump's rate cannot be negative", written_rate.span)
        law = self._law(written_law) if written_law else None
        cost = nodes.zeros(differential.size)
        if payment:
            word, amount = payment.children
            cost = self.reader.column(amount, differential.size, "a jump's payment", AT_JUMP)
            cost = cost if word.text.lower() == "cost" else -cost
        self.counters.append(
            Counter(token.text, differential, bool(size), rate, law, cost, statement.span)
        )

    def _law(self, syntax: Syntax) -> Law:
        token, _, law, *written = syntax.children
        symbol = self.reader.scope.names[token.text]
        return read_law(self.reader, symbol, law, written, "the law of a size", OF_CONTROL)


def _correlation(given: Node, size: int) -> Node:
    """A scalar is the correlation of every pair."""
    if size == 1 and not (given.array == 1).all():
        hint = "correlated noises are one vector: `noise W[2] correlation 0.5`"
        raise ModelError("a correlation needs several noises", hint=hint)
    if given.shape == SCALAR:
        given = given * (1 - np.eye(size)) + np.eye(size)
    if given.shape != (size, size):
        found = operators.describe(given.shape)
        raise ModelError(f"the correlation must be a scalar or {size}x{size}, not {found}")
    matrix = given.array
    if not np.isfinite(matrix).all() or np.abs(matrix - matrix.T).max() > ROUNDING:
        raise ModelError("a correlation matrix must be symmetric")
    if np.abs(np.diag(matrix) - 1).max() > ROUNDING:
        hint = "for a covariance C, declare independent noises and write `chol(C)*dW`"
        raise ModelError("a correlation matrix has ones on its diagonal", hint=hint)
    if not np.isfinite(nodes.apply("chol", given).array).all():
        lowest = np.linalg.eigvalsh(matrix)[0]
        raise ModelError(
            f"no noises have this correlation: it has the eigenvalue {lowest:.3g}",
            hint="no eigenvalue may be negative; weaken the entries that conflict",
        )
    return given


def _names_of(statement: Syntax) -> Iterator[tuple[str, Span]]:
    token = statement.children[0]
    yield token.text, token.span
    if statement.kind in ("state", "noise", "jump") and token.text not in RESERVED:
        yield "d" + token.text, token.span
    if statement.kind == "jump" and (law := statement.children[3]):
        yield law.children[0].text, law.children[0].span


def _clash(name: str, span: Span, earlier: Syntax) -> ModelError:
    token = earlier.children[0]
    if token.text == name[1:] or span.text != name:
        message = f"`{name}` is the differential of `{name[1:]}`, so it cannot name anything else"
        return ModelError(
            message, span, f"rename one of them (the other is on line {token.span.line})"
        )
    return ModelError(f"`{name}` is already declared on line {token.span.line}", span)


def _free_names(syntax: Syntax) -> set[str]:
    if not syntax.children:
        return {syntax.text} if syntax.kind in ("NAME", "DIFFERENTIAL") else set()
    parts = [child for child in syntax.children if child]
    bound = {part.children[0].text for part in parts if part.kind == "loop"}
    return set().union(*map(_free_names, parts)) - bound
