"""Builds the expression in one slot of a statement, and checks what that slot allows."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from dslc.dsl import limits, nodes, operators
from dslc.dsl.arrays import Array, Indices
from dslc.dsl.budget import PastLimit
from dslc.dsl.errors import ModelError, Span, closest
from dslc.dsl.evaluate import culprit
from dslc.dsl.expressions import AlreadyReported, Scope, located
from dslc.dsl.model import Control, State
from dslc.dsl.nodes import SCALAR, TIME, Node
from dslc.dsl.parser import Syntax

# What a slot may depend on. Each symbol has one role.
CONSTANT: tuple[str, ...] = ()
OF_STATE = ("time", "state")
OF_CONTROL = (*OF_STATE, "control")
AT_JUMP = (*OF_CONTROL, "jump size")
UNKNOWNS = ("unknown", "unknown function")

_UNDEFINED = {
    "div": "it divides by zero",
    "log": "log needs a positive argument",
    "sqrt": "sqrt needs an argument that is not negative",
    "pow": "the power overflows, divides by zero, or takes a root of a negative number",
    "exp": "exp overflows",
    "asin": "asin needs an argument in [-1, 1]",
    "acos": "acos needs an argument in [-1, 1]",
    "inv": "the matrix is singular",
    "chol": "chol needs a symmetric matrix with no negative eigenvalue",
    "sqrtm": "sqrtm needs a symmetric matrix with no negative eigenvalue",
    "where": "an index is out of range",
    "number": "it is infinite, or an index is out of range",
}


def why_undefined(node: Node) -> str:
    """The reason that an operation found by `culprit` gives NaN or infinity."""
    if node.op == "param":
        return f"`{node.data}` is infinite"
    return _UNDEFINED.get(node.op, "it overflows")


@dataclass
class Reader:
    scope: Scope
    roles: dict[Node, str] = field(default_factory=lambda: {TIME: "time"})
    errors: list[ModelError] = field(default_factory=list)

    @contextlib.contextmanager
    def reporting(self, span: Span) -> Iterator[None]:
        """Note an error in one statement, and carry on with the next."""
        try:
            with located(span):
                yield
        except AlreadyReported:
            pass
        except RecursionError:
            self.errors.append(ModelError("functions are nested past the limit here", span))
        except ModelError as error:
            self.errors.append(error)
            if isinstance(error, PastLimit) or len(self.errors) >= limits.ERRORS_SHOWN:
                raise ModelError.joining(self.errors) from None

    def expression(self, syntax: Syntax, what: str, allowed: tuple[str, ...]) -> Node:
        return self.checked(self.scope.build(syntax), syntax, what, allowed)

    def checked(self, node: Node, syntax: Syntax, what: str, allowed: tuple[str, ...]) -> Node:
        if wrong := {s.data: self.roles[s] for s in node.symbols if self.roles[s] not in allowed}:
            name = min(wrong)
            uses = (s.span for s in syntax.descendants() if s.text == name)
            hint = "unknowns stand in the drift and the costs" if wrong[name] in UNKNOWNS else None
            raise ModelError(
                f"{what} cannot depend on the {wrong[name]} `{name}`",
                next(uses, syntax.span),
                "use `let` for what varies" if what == "a param" else hint,
            )
        self._check_constants(node, syntax.span)
        return node

    def _check_constants(self, root: Node, span: Span) -> None:
        for node in nodes.walk([root], lambda node: node.value is not None or node.op == "where"):
            if node.value is None or np.isfinite(node.value).all():
                continue
            cause = culprit(node, {})
            assert cause is not None
            if cause.args or np.isnan(node.value).any():  # plain `inf` is a fine bound
                origin = self.scope.origins.get(cause if cause.args else node, span)
                raise ModelError(f"`{origin.text}` has no value: {why_undefined(cause)}", origin)

    def scalar(self, syntax: Syntax, what: str, allowed: tuple[str, ...]) -> Node:
        node = self.expression(syntax, what, allowed)
        if node.shape != SCALAR:
            message = f"{what} must be a scalar, and this is {operators.describe(node.shape)}"
            raise ModelError(message, syntax.span, "add the entries with `sum(...)`, or use `x'*x`")
        return node

    def column(self, syntax: Syntax, size: int, what: str, allowed: tuple[str, ...]) -> Node:
        return fitted(self.expression(syntax, what, allowed), size, what, syntax.span)

    def size(self, syntax: Syntax | None) -> int:
        if syntax is None:
            return 1
        with located(syntax.span):
            size = operators.whole_number(self.scope.build(syntax.children[0]), "a size")
            if not 1 <= size <= limits.DIMENSION:
                raise ModelError(f"a size is from 1 to the limit of {limits.DIMENSION:,}")
        return size

    def bounds(
        self, syntax: Syntax, size: int, what: str, allowed: tuple[str, ...]
    ) -> tuple[Node, Node]:
        if syntax.kind != "brackets" or len(syntax.children) != 2:
            # A named pair, as in `param box = [-1, 1]`.
            pair = self.expression(syntax, what, allowed)
            if pair.size != 2 or syntax.kind == "range":
                raise ModelError(f"{what} is written `[lower, upper]`", syntax.span)
            ends = [fitted(operators.as_column(pair)[i], size, what, syntax.span) for i in (0, 1)]
        else:
            ends = [self.column(end, size, what, allowed) for end in syntax.children]
        lower, upper = ends
        low = -np.inf if lower.value is None else lower.value
        high = np.inf if upper.value is None else upper.value
        if np.any((low > high) | (low == np.inf) | (high == -np.inf)):
            hint = "write `[lower, upper]`; for vectors, `[[lower1, lower2], [upper1, upper2]]`"
            raise ModelError(f"{what} is empty: the lower end is too high", syntax.span, hint)
        return lower, upper

    def payment(self, syntax: Syntax | None, what: str, allowed: tuple[str, ...]) -> Node:
        """As a cost."""
        if syntax is None:
            return nodes.zeros()
        word, amount = syntax.children
        node = self.scalar(amount, f"{what} {word.text.lower()}", allowed)
        return node if word.text.lower() == "cost" else -node

    def components(
        self, target: Syntax, variables: tuple[State, ...] | tuple[Control, ...], role: str
    ) -> Indices:
        """The positions that `name` or `name[...]` stands for among all these variables."""
        token, subscripts = target.children
        first = 0
        for variable in variables:
            if variable.name == token.text:
                written = self.scope.subscripts(subscripts, {})
                with located(target.span):
                    chosen = operators.positions(variable.symbol.shape, written, token.text)
                return first + chosen.ravel()
            first += variable.symbol.size
        if token.text in self.scope.broken:
            raise AlreadyReported
        hint = closest(token.text, [variable.name for variable in variables])
        raise ModelError(f"`{token.text}` is not a {role}", token.span, hint)


def fitted(node: Node, size: int, what: str, span: Span | None) -> Node:
    """As a column of this size; a scalar is repeated."""
    if node.shape not in (SCALAR, (size, 1), (1, size)):
        wanted, found = operators.describe((size, 1)), operators.describe(node.shape)
        raise ModelError(f"{what} must be {wanted}, and this is {found}", span)
    return nodes.spread(operators.as_column(node), (size, 1))


def finite(node: Node, what: str, span: Span | None) -> Array:
    if not np.isfinite(node.array).all():
        raise ModelError(f"{what} must be finite", span)
    return node.array[:, 0]
