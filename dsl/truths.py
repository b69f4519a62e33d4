"""What is said about the unknowns once they are declared: `learn`, `explore` and `truth`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from dslc.dsl import budget, nodes, operators
from dslc.dsl.errors import ModelError, Span, closest
from dslc.dsl.expressions import AlreadyReported, Locals, located
from dslc.dsl.laws import read_law
from dslc.dsl.model import Law, Switch, Uncertainty
from dslc.dsl.nodes import TIME, Node
from dslc.dsl.parser import Syntax
from dslc.dsl.reader import CONSTANT, finite, fitted
from dslc.dsl.unknowns import Unknowns, read_amount, split_call

_OF_TRUTH = ("time", "switch")
_SWITCH = "switch([a, b], rate = 1.5)"


def read_uncertainty(
    unknowns: Unknowns, statements: list[Syntax], fields: Mapping[str, Any]
) -> Uncertainty | None:
    """`fields` hold the drift and the running and terminal costs. None if nothing is unknown."""
    reader, claims = unknowns.reader, _Claims(unknowns)
    for statement in statements:
        if statement.kind in ("learn", "explore", "truth", "drawn_truth"):
            with reader.reporting(statement.span):
                getattr(claims, statement.kind)(statement.span, *statement.children)
    if not unknowns.parameters and not unknowns.functions:
        return None
    terms = [fields[name] for name in ("drift", "running", "terminal")]
    parameters, functions = tuple(unknowns.parameters.values()), unknowns.used_functions(terms)
    unused = [(p.name, p.span) for p in parameters if all(p.symbol not in t.symbols for t in terms)]
    unused += [(f.name, f.span) for f in functions if not f.sites]
    for name, span in [] if reader.errors else unused:
        message = f"the unknown `{name}` is in neither the drift nor the costs"
        reader.errors.append(ModelError(message, span, "use it, or remove this line"))
    if reader.errors:
        raise ModelError.joining(reader.errors)
    drift, running, terminal = terms
    return Uncertainty(
        parameters,
        functions,
        drift,
        running,
        terminal,
        claims.bonus,
        claims.truths,
        tuple(claims.draws),
        tuple(claims.switches.values()),
    )


class _Claims:
    def __init__(self, unknowns: Unknowns) -> None:
        self.unknowns, self.reader = unknowns, unknowns.reader
        self.bonus = nodes.zeros()
        self.truths: dict[Node, Node] = {}
        self.draws: list[Law] = []
        self.switches: dict[Syntax, Switch] = {}
        self.said: dict[tuple[str, str], Span] = {}

    def explore(self, span: Span, written: Syntax) -> None:
        self.bonus = self.reader.scalar(written, "`explore`", CONSTANT)
        finite(self.bonus, "`explore`", written.span)
        if not (self.unknowns.parameters or self.unknowns.functions or self.reader.errors):
            raise ModelError("there is no unknown to explore", hint="declare one with `unknown`")

    def learn(self, span: Span, token: Syntax, call: Syntax) -> None:
        name = self._subject("learn", token, span)
        if name in self.unknowns.functions:
            hint = "choose its `window`, `noise` and `kernel` in `gp(...)`"
            raise ModelError("a function is learned by its Gaussian process", span, hint)
        method, plain, named = split_call(call, "ema(0.95)", ("noise",))
        if (method.text.lower(), len(plain)) not in (("ema", 1), ("kalman", 0)):
            raise ModelError("a parameter is learned by `ema(0.95)` or `kalman`", call.span)
        memory = read_amount(self.reader, plain[0], "the weight on the past") if plain else None
        if memory is not None and memory > 1:
            raise ModelError("the weight on the past lies between 0 and 1", plain[0].span)
        noise = read_amount(self.reader, named["noise"], "`noise`") if named else 0.0
        parameters = self.unknowns.parameters
        parameters[name] = replace(parameters[name], memory=memory, noise=noise)

    def truth(self, span: Span, token: Syntax, arguments: Syntax | None, written: Syntax) -> None:
        name, scope = self._subject("truth", token, span), self.reader.scope
        wanted = self.unknowns.argument_names.get(name, [])
        names = [argument.text for argument in arguments.children] if arguments else []
        if len(names) != len(wanted):
            left = f"{name}({', '.join(wanted)})" if wanted else name
            raise ModelError(f"write `truth {left} = ...`", token.span)
        scope.callables.setdefault("switch", self._switch)
        try:
            if not wanted:
                symbol = self.unknowns.parameters[name].symbol
                self.truths[symbol] = self.reader.column(written, symbol.size, "a truth", _OF_TRUTH)
            for at, site in self.unknowns.sites.get(name, {}).items():
                found = self.unknowns.applied(written, names, at, "a truth", _OF_TRUTH)
                self.truths[site.symbol] = fitted(found, site.symbol.size, "a truth", written.span)
        finally:
            if scope.callables["switch"] == self._switch:
                del scope.callables["switch"]

    def drawn_truth(self, span: Span, token: Syntax, _: Syntax | None, call: Syntax) -> None:
        name = self._subject("truth", token, span)
        if name in self.unknowns.functions:
            hint = f"write `truth {name}(...) = ...`, or no truth, to draw it from the prior"
            raise ModelError("a true function is a formula", span, hint)
        law, written = split_call(call, "normal(mean, std)", ())[:2]
        symbol = self.unknowns.parameters[name].symbol
        drawn = nodes.symbol(name, symbol.size)
        self.draws.append(read_law(self.reader, drawn, law, written, "a truth", ("time",)))
        self.truths[symbol] = drawn

    def _subject(self, kind: str, token: Syntax, span: Span) -> str:
        name, known = token.text, [*self.unknowns.parameters, *self.unknowns.functions]
        if name in self.reader.scope.broken:
            raise AlreadyReported
        if name not in known:
            hint = closest(name, known) or f"declare `unknown {name} ~ ...`"
            raise ModelError(f"`{name}` is not an unknown", token.span, hint)
        if (earlier := self.said.setdefault((kind, name), span)) is not span:
            raise ModelError(f"line {earlier.line} says this already", span, "keep one")
        return name

    def _switch(self, written: list[Syntax], local: Locals) -> Node:
        """Cycles through the alternatives, from the first."""
        timing = written[-1].children if len(written) == 2 and written[1].kind == "keyword" else ()
        if not timing or timing[0].text.lower() not in ("rate", "at"):
            raise ModelError(f"write `{_SWITCH}`, or `at = [0.3, 0.7]` in place of the rate")
        alternatives = self._alternatives(written[0], local)
        if timing[0].text.lower() == "at":
            dates = operators.as_column(self.reader.expression(timing[1], "a date", CONSTANT))
            if (np.diff(finite(dates, "a date", timing[1].span)) <= 0).any():
                raise ModelError("the dates must increase", timing[1].span)
            budget.foresee(operations=20 * dates.size)
            chosen = alternatives[0]
            for i in range(dates.size):
                later = alternatives[(i + 1) % len(alternatives)]
                chosen = operators.elementwise(
                    "where", nodes.apply("le", dates[i], TIME), later, chosen
                )
            return chosen
        if (key := written[1]) not in self.switches:
            rate = read_amount(self.reader, timing[1], "a rate")
            self.switches[key] = Switch(nodes.symbol("regime"), len(alternatives), rate)
            self.reader.roles[self.switches[key].symbol] = "switch"
        return operators.pick(alternatives, self.switches[key].symbol + 1)

    def _alternatives(self, written: Syntax, local: Locals) -> list[Node]:
        scope = self.reader.scope
        if written.kind == "brackets":
            found = [operators.as_column(scope.build(item, local)) for item in written.children]
        else:
            rows = scope.build(written, local)
            budget.foresee(operations=20 * rows.shape[0])
            found = [rows[i].T for i in range(rows.shape[0])]
        if len(found) < 2:
            raise ModelError("`switch` needs two or more alternatives", written.span)
        size = max(alternative.size for alternative in found)
        with located(written.span):
            return [fitted(alternative, size, "an alternative", None) for alternative in found]
