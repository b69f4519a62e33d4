"""Syntax trees to nodes: resolves names, writes out comprehensions and applies functions."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from dslc.dsl import budget, functions, nodes, operators
from dslc.dsl.arrays import CONDITIONS, Array
from dslc.dsl.errors import ModelError, Span
from dslc.dsl.evaluate import evaluate
from dslc.dsl.hints import not_in_language
from dslc.dsl.nodes import SCALAR, Node
from dslc.dsl.parser import Syntax
from dslc.dsl.suggestions import hint_for_undeclared, not_a_function

Locals = Mapping[str, Node]

_BRACKETED = ("brackets", "comprehension", "numbers")
# The operations that a call of a function counts as. One deep among others counts for more, so that
# functions that double at each level are refused early.
CALL_COST = 8


class AlreadyReported(Exception):
    """A name whose own declaration was wrong has been used; one message is enough."""


@contextlib.contextmanager
def located(span: Span) -> Iterator[None]:
    """Give this span to errors that have none."""
    try:
        yield
    except ModelError as error:
        raise _with_span(error, span) from None


def _with_span(error: ModelError, span: Span) -> ModelError:
    first = error.diagnostics[0]
    return error if first.span else type(error)(first.message, span, first.hint)


def _refuse_spaced_entries(brackets: Syntax) -> None:
    """`[1 -2]` would be one entry, where MATLAB reads two."""
    first, *others = brackets.children
    for sign in first.children[1::2] if first.kind == "sum" and not others else ():
        text, at = sign.span.source.text, sign.span.start
        if text[at - 1].isspace() and not text[at + 1].isspace():
            hint = "part entries with commas, or put a space on both sides of the sign"
            raise ModelError("this sign could start a new entry", sign.span, hint)


def _least_work(syntax: Syntax) -> int:
    """The operations that building it takes, whichever way its conditions and inner loops go."""
    parts = [child for child in syntax.children if child and child.children]
    if syntax.kind in ("reduction", "comprehension"):
        return 1 + _least_work(next(p for p in parts if p.kind == "loop").children[1])
    is_choice = syntax.kind == "call" and syntax.children[0].text.lower() == "if"
    is_lazy = is_choice or syntax.kind in ("all_of", "any_of")
    return (syntax.kind != "subscripts") + sum(map(_least_work, parts[:1] if is_lazy else parts))


@dataclass
class Scope:
    read_table: Callable[[str], Array]
    names: dict[str, Node] = field(default_factory=dict)
    definitions: dict[str, Syntax] = field(default_factory=dict)  # of `let f(z) = ...`
    # Functions that their statements define: the unknown ones, and `switch` in a truth.
    callables: dict[str, Callable[[list[Syntax], Locals], Node]] = field(default_factory=dict)
    broken: set[str] = field(default_factory=set)
    differentials: set[Node] = field(default_factory=set)
    integers: dict[Node, tuple[Array, Array]] = field(default_factory=dict)
    origins: dict[Node, Span] = field(default_factory=dict)
    _calls: dict[tuple[str | Node, ...], Node] = field(default_factory=dict)
    _budget: budget.Budget = field(default_factory=budget.Budget)
    _branches: int = 0
    _depth: int = 0  # of the calls that are open
    _rounds: int = 1  # of all the loops that are open

    def fresh(self) -> Scope:
        """The same names, with nothing yet counted against the limits."""
        return replace(self, origins={}, _calls=dict(self._calls), _budget=budget.Budget())

    def forget_calls(self) -> None:
        """For when names have changed their meaning. Tables stay read."""
        self._calls = {key: node for key, node in self._calls.items() if key[0] == "load"}

    def build(self, syntax: Syntax, local: Locals | None = None) -> Node:
        outer = budget.ACTIVE.set(self._budget)
        try:
            self._budget.spend(1)
            node: Node = getattr(self, "_" + syntax.kind)(syntax, local or {})
        except ModelError as error:
            raise _with_span(error, syntax.span) from None
        finally:
            budget.ACTIVE.reset(outer)
        if node.args:
            self.origins.setdefault(node, syntax.span)
        return node

    def bindings(self, loops: tuple[Syntax, ...], body: Syntax, local: Locals) -> Iterator[Locals]:
        """The local names for each round of nested `for` clauses."""
        if not loops:
            yield local
            return
        name, over = loops[0].children
        with located(over.span):
            values = operators.as_column(self.build(over, local))
            if values.value is None:
                raise ModelError("`for` runs over constants", hint="write `for i in 1..len(x)`")
            outer, self._rounds = self._rounds, self._rounds * values.size
            try:
                # Refused before the work, where the loops alone would take it past the limit.
                least = _least_work(loops[1].children[1] if loops[1:] else body)
                self._budget.foresee(values.size * least)
                budget.Budget().foresee(self._rounds)
                for value in values.value[:, 0]:
                    bound = {**local, name.text: nodes.number(value)}
                    yield from self.bindings(loops[1:], body, bound)
            finally:
                self._rounds = outer

    def subscripts(self, syntax: Syntax | None, local: Locals) -> list[Node | None]:
        """None stands for `:`, which is also what no subscripts mean."""
        if syntax is None:
            return [None]
        return [None if s.kind == "everything" else self.build(s, local) for s in syntax.children]

    def _number(self, syntax: Syntax, local: Locals) -> Node:
        value = float(syntax.children[0].text)
        if math.isinf(value):
            raise ModelError("this number is too large", hint="write `inf` for infinity")
        return nodes.number(value)

    def _numbers(self, syntax: Syntax, local: Locals) -> Node:
        return nodes.number([float(entry) for entry in syntax.children[0].text[1:-1].split(",")])

    def _string(self, syntax: Syntax, local: Locals) -> Node:
        raise ModelError(
            "text cannot stand here", hint=f"to read a table: load({syntax.span.text})"
        )

    def _keyword(self, syntax: Syntax, local: Locals) -> Node:
        raise ModelError("arguments are not named here", hint="compare with `==`")

    def _name(self, syntax: Syntax, local: Locals) -> Node:
        name = syntax.children[0].text
        for names in (local, self.names):
            if name in names:
                return names[name]
        if name in self.broken:
            raise AlreadyReported
        if name == "π" and ("pi" in self.names or "pi" in self.broken):
            raise ModelError("`π` could be the constant or your own `pi`", hint="use one spelling")
        if name.lower() in functions.CONSTANTS and (name.islower() or name.lower() != "pi"):
            return functions.CONSTANTS[name.lower()]
        if name in (*self.definitions, *self.callables, *functions.BUILT_IN):
            raise ModelError(f"`{name}` is a function", hint=f"write `{name}(...)`")
        hint = hint_for_undeclared(name, {**self.names, **local}, self.definitions)
        raise ModelError(f"`{name}` is not declared", hint=hint)

    def _differential(self, syntax: Syntax, local: Locals) -> Node:
        token, subscripts = syntax.children
        node = self._name(syntax, local)
        if not node.symbols & self.differentials:
            hint = f"write `*{token.text}`; only a differential such as dt may follow without `*`"
            raise ModelError(f"an operator is missing before `{token.text}`", hint=hint)
        return self._select(node, subscripts, token.text, local) if subscripts else node

    def _group(self, syntax: Syntax, local: Locals) -> Node:
        return self.build(syntax.children[0], local)

    def _signed(self, syntax: Syntax, local: Locals) -> Node:
        sign, operand = syntax.children
        return -self.build(operand, local) if sign.text == "-" else self.build(operand, local)

    def _sum(self, syntax: Syntax, local: Locals) -> Node:
        terms = [self.build(term, local) for term in syntax.children[::2]]
        if any(term.symbols & self.differentials for term in terms):
            self._check_differentials(syntax, terms)
        result = terms[0]
        for sign, term in zip(syntax.children[1::2], terms[1:], strict=True):
            with located(sign.span):
                result = operators.elementwise("add" if sign.text == "+" else "sub", result, term)
        return result

    def _check_differentials(self, syntax: Syntax, terms: list[Node]) -> None:
        for i, term in enumerate(terms):
            if not term.symbols & self.differentials and not nodes.is_literal(term, 0):
                written = syntax.children[2 * i].span
                later = (s.span for s in syntax.children[2 * i :: 2] if s.span.text.endswith("dt"))
                drift = re.sub(r"\s*\*?\s*dt$", "", written.to(next(later, written)).text)
                message = f"the term `{written.text}` has no differential"
                raise ModelError(message, written, f"a drift needs dt: `({drift}) dt`")

    def _product(self, syntax: Syntax, local: Locals) -> Node:
        first, *rest = syntax.children
        result, sign = self.build(first, local), "*"
        for child in rest:
            if child.kind == "TIMES":
                sign = child.text
                continue
            factor = self.build(child, local)
            with located(span := syntax.span.to(child.span)):
                result, sign = operators.multiply(sign, result, factor), "*"
            self.origins.setdefault(result, span)
        return result

    def _power(self, syntax: Syntax, local: Locals) -> Node:
        written_base, sign, written_exponent = syntax.children
        base = self.build(written_base, local)
        is_t = sign.text == "^" and written_exponent.span.text in ("T", "⊤")
        if is_t and (base.shape != SCALAR or "T" not in {*self.names, *self.broken, *local}):
            hint = f"write `{written_base.span.text}'`; for powers by element, `.^T`"
            raise ModelError("`^T` is not the transpose", hint=hint)
        exponent = self.build(written_exponent, local)
        if sign.text == ".^":
            return operators.elementwise("pow", base, exponent)
        return operators.power(base, exponent)

    def _superscript(self, syntax: Syntax, local: Locals) -> Node:
        base, digits = syntax.children
        if base.kind == "superscript":
            raise ModelError("a raised exponent is one whole number", hint="write `x^(a + b)`")
        exponent = float(unicodedata.normalize("NFKC", digits.text).replace("−", "-"))
        return operators.power(self.build(base, local), nodes.number(exponent))

    def _transposed(self, syntax: Syntax, local: Locals) -> Node:
        return self.build(syntax.children[0], local).T

    def _range(self, syntax: Syntax, local: Locals) -> Node:
        first, last = (
            operators.whole_number(self.build(end, local), "the end of a range")
            for end in syntax.children
        )
        operators.check_size(last - first + 1)
        return nodes.number(np.arange(first, last + 1))

    def _comparison(self, syntax: Syntax, local: Locals) -> Node:
        sides = [self.build(side, local) for side in syntax.children[::2]]
        links = [
            operators.compare(sign.text, *pair)
            for sign, pair in zip(syntax.children[1::2], itertools.pairwise(sides), strict=True)
        ]
        return functools.reduce(functools.partial(operators.elementwise, "and"), links)

    def _negation(self, syntax: Syntax, local: Locals) -> Node:
        return nodes.apply("not", self.build(syntax.children[0], local))

    def _all_of(self, syntax: Syntax, local: Locals) -> Node:
        return self._connect("and", syntax, local)

    def _any_of(self, syntax: Syntax, local: Locals) -> Node:
        return self._connect("or", syntax, local)

    def _connect(self, op: str, syntax: Syntax, local: Locals) -> Node:
        result = self.build(syntax.children[0], local)
        for child in syntax.children[1:]:
            if result.literal and result.shape == SCALAR and bool(float(result)) == (op == "or"):
                return nodes.number(op == "or")  # so that `i > 1 and x[i - 1] > 0` is safe
            result = operators.elementwise(op, result, self.build(child, local))
        return result

    def _brackets(self, syntax: Syntax, local: Locals) -> Node:
        items = list(self._items(syntax, local))
        is_row = [item.kind in _BRACKETED for item, _ in items]
        if any(is_row) and not all(is_row):
            raise ModelError(
                "these brackets mix rows of a matrix with entries of a vector",
                hint="put every row in brackets; to concatenate, name the inner vector with `let`",
            )
        if not any(is_row):
            return operators.vector([self.build(*item) for item in items])
        return operators.matrix([self._row(*item) for item in items])

    _comprehension = _brackets

    def _items(self, syntax: Syntax, local: Locals) -> Iterator[tuple[Syntax, Locals]]:
        if syntax.kind == "brackets":
            _refuse_spaced_entries(syntax)
            return ((item, local) for item in syntax.children)
        item, *loops = syntax.children
        return ((item, bound) for bound in self.bindings(tuple(loops), item, local))

    def _row(self, syntax: Syntax, local: Locals) -> list[Node]:
        if syntax.kind == "numbers":
            return [self.build(syntax)]
        items = list(self._items(syntax, local))
        if any(item.kind in _BRACKETED for item, _ in items):
            raise ModelError("arrays have at most two dimensions", syntax.span)
        return [self.build(*item) for item in items]

    def _index(self, syntax: Syntax, local: Locals) -> Node:
        target, subscripts = syntax.children
        if target.span.text == "E" and "E" not in self.names:
            raise not_in_language("an expectation inside a model (a mean-field term)", syntax.span)
        return self._select(self.build(target, local), subscripts, target.span.text, local)

    def _select(self, node: Node, written: Syntax, name: str, local: Locals) -> Node:
        axes = operators.subscripted_axes(node.shape, self.subscripts(written, local), name)
        fixed: list[Node | None] = [None, None]
        for axis, subscript in axes:
            if subscript is None or subscript.value is not None:
                fixed[axis] = subscript
                continue
            self._check_varying_index(subscript, node.shape[axis], name)
            rows = node.T if axis else node
            picked = operators.pick_row(rows, subscript)
            node = picked.T if axis else picked
        return nodes.gather(node, operators.positions(node.shape, fixed, name))

    def _check_varying_index(self, index: Node, length: int, name: str) -> None:
        if index.shape != SCALAR or not index.symbols <= self.integers.keys():
            hint = "to read between the entries of a table, use `interp(x, xs, ys)`"
            raise ModelError("an index is a constant, or comes from an integer state", hint=hint)
        if not self._branches:  # inside an `if`, the condition may rule the other values out
            ends = {s: np.stack(self.integers[s])[..., None] for s in index.symbols}
            reached = nodes.number(evaluate([index], ends)[0].ravel())
            operators.check_range(operators.whole_numbers(reached, "an index"), length, name)

    def _reduction(self, syntax: Syntax, local: Locals) -> Node:
        name, term, *loops = syntax.children
        if name.text.lower() not in functions.BUILT_IN or name.text in self.definitions:
            raise ModelError("`for` stands in brackets, or in sum, prod, min or max")
        terms = [self.build(term, bound) for bound in self.bindings(tuple(loops), term, local)]
        return functions.reduce_over(name.text.lower(), terms)

    def _call(self, syntax: Syntax, local: Locals) -> Node:
        token, *written = syntax.children
        name = token.text
        if name in self.definitions:
            return self._apply_definition(name, [self.build(arg, local) for arg in written])
        if name in self.callables:
            return self.callables[name](written, local)
        if name in self.broken:
            raise AlreadyReported
        if name.lower() in ("if", "load"):
            return self._if(written, local) if name.lower() == "if" else self._load(written)
        if name.lower() in functions.BUILT_IN:
            return functions.call(name.lower(), [self.build(arg, local) for arg in written])
        raise not_a_function(syntax, {**self.names, **local}, [*self.definitions, *self.callables])

    def _apply_definition(self, name: str, args: list[Node]) -> Node:
        _, parameters, body = self.definitions[name].children
        names = [parameter.text for parameter in parameters.children]
        if len(names) != len(args):
            message = f"`{name}` takes {len(names)} argument{'s' * (len(names) != 1)}"
            raise ModelError(message, hint=f"write `{name}({', '.join(names)})`")
        key: tuple[str | Node, ...] = (name, *args)
        if key not in self._calls:
            self._budget.spend(max(CALL_COST, 2 * self._depth))
            self._depth += 1
            try:
                self._calls[key] = self.build(body, dict(zip(names, args, strict=True)))
            finally:
                self._depth -= 1
        return self._calls[key]

    def _if(self, written: list[Syntax], local: Locals) -> Node:
        if len(written) != 3:
            raise ModelError("`if` takes three arguments", hint="write `if(condition, a, b)`")
        condition = self.build(written[0], local)
        if condition.value is not None and condition.shape == SCALAR:
            return self.build(written[1 if float(condition) else 2], local)
        if condition.value is None and nodes.unnamed(condition).op not in CONDITIONS:
            condition = nodes.apply("ne", condition, 0)
        self._branches += 1
        try:
            branches = [self.build(branch, local) for branch in written[1:]]
        finally:
            self._branches -= 1
        return operators.elementwise("where", condition, *branches)

    def _load(self, written: list[Syntax]) -> Node:
        if [arg.kind for arg in written] != ["string"]:
            raise ModelError("`load` takes a file name", hint='write `load("table.csv")`')
        span = written[0].span
        name = span.source.text[span.start + 1 : span.end - 1]
        if (key := ("load", name)) not in self._calls:
            self._calls[key] = nodes.param(name, self.read_table(name))
        return self._calls[key]
