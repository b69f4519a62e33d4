"""From the equations `dx = ...` to the drift, the diffusion and each jump's shift."""

from __future__ import annotations

import numpy as np

from dslc.dsl import nodes, operators
from dslc.dsl.calculus import jacobian
from dslc.dsl.declarations import DT
from dslc.dsl.degree import degree, is_zero
from dslc.dsl.errors import ModelError, Span, closest
from dslc.dsl.evaluate import substitute
from dslc.dsl.expressions import AlreadyReported, Locals, located
from dslc.dsl.model import State
from dslc.dsl.nodes import SCALAR, Node
from dslc.dsl.parser import Syntax
from dslc.dsl.reader import AT_JUMP, UNKNOWNS, Reader

Piece = tuple[list[int], Node]  # some components of one state, and their increment


class Dynamics:
    def __init__(self, reader: Reader, states: tuple[State, ...]) -> None:
        self.reader, self.states = reader, {state.name: state for state in states}
        self.pieces: dict[str, list[Piece]] = {name: [] for name in self.states}
        self.written: dict[str, dict[int, Span]] = {name: {} for name in self.states}
        self.spans: dict[str, Span] = {}

    def read(self, equations: list[Syntax]) -> dict[str, Node]:
        """Each state's increment, in dt and the differentials of noises and jumps alone."""
        before = len(self.reader.errors)
        for equation in equations:
            with self.reader.reporting(equation.span):
                self._read_equation(equation)
        for state in self.states.values():
            with self.reader.reporting(state.span):
                if len(self.reader.errors) == before and (
                    not before or state.name not in self.spans
                ):
                    self._check_complete(state)
        if self.reader.errors:
            raise ModelError.joining(self.reader.errors)
        return self._resolve({name: _assemble(pieces) for name, pieces in self.pieces.items()})

    def _read_equation(self, equation: Syntax) -> None:
        token, _, _, right, loop = equation.children
        name, scope = token.text[1:], self.reader.scope
        if name not in self.states:
            if name in scope.broken or self.reader.roles.get(scope.names.get(name, DT)) == "state":
                raise AlreadyReported
            near = closest(token.text, ["d" + state for state in self.states])
            hint = f"declare `state {name} = ...`; or write `param` or `let` before a definition"
            raise ModelError(f"`{name}` is not a state", token.span, near or hint)
        self.spans.setdefault(name, equation.span)
        for local in scope.bindings((loop,) if loop else (), right, {}):
            self._add_piece(self.states[name], equation, local)

    def _add_piece(self, state: State, equation: Syntax, local: Locals) -> None:
        token, subscripts, per_dt, right, _ = equation.children
        scope = self.reader.scope
        left = token.span.to(subscripts.span if subscripts else token.span)
        with located(left):
            written = scope.subscripts(subscripts, local)
            rows = operators.positions(state.symbol.shape, written, state.name).ravel().tolist()
        for row in rows:
            if (earlier := self.written[state.name].get(row)) is not None:
                which = f"d{state.name}[{row + 1}]" if state.is_vector else token.text
                raise ModelError(f"`{which}` has an equation on line {earlier.line} already", left)
            self.written[state.name][row] = left
        for part in right.descendants() if per_dt else ():
            if scope.names.get(part.text) in scope.differentials and part.text not in local:
                hint = f"write `{left.text} = (...) dt + (...) dW`"
                raise ModelError(f"`{left.text}/dt` takes no differentials", part.span, hint)
        node = scope.build(right, local)
        self.reader.checked(node, right, "the dynamics", (*AT_JUMP, *UNKNOWNS, "differential"))
        if node.shape not in (SCALAR, (len(rows), 1)):
            sides = f"{operators.describe((len(rows), 1))}, and its right side is"
            raise ModelError(
                f"`{left.text}` is {sides} {operators.describe(node.shape)}", right.span
            )
        with located(right.span):
            increment = self._increment(node, left.text, right.span.text, bool(per_dt))
        self.pieces[state.name].append((rows, nodes.spread(increment, (len(rows), 1))))

    def _increment(self, node: Node, left: str, right: str, is_rate: bool) -> Node:
        differentials = node.symbols & self.reader.scope.differentials
        if is_rate:
            node, differentials = node * DT, differentials | {DT}
        if degree(node, *differentials) > 1:
            hint = "each term is a coefficient times one differential; write Itô terms out, with dt"
            raise ModelError(
                "differentials cannot multiply each other or enter a function", hint=hint
            )
        if not is_zero(substitute([node], dict.fromkeys(differentials, 0.0))[0]):
            hint = f"write `{left} = ({right}) dt`, or `{left}/dt = {right}`"
            message = "every term needs a differential, such as dt"
            raise ModelError(message, hint=None if differentials else hint)
        return node

    def _check_complete(self, state: State) -> None:
        missing = sorted(set(range(state.symbol.size)) - self.written[state.name].keys())
        if missing:
            which = f"{state.name}[{missing[0] + 1}]" if self.written[state.name] else state.name
            hint = f"add `d{which} = ...`, or `d{which} = 0` if it stays put"
            raise ModelError(f"the state `{which}` has no equation", hint=hint)

    def _resolve(self, increments: dict[str, Node]) -> dict[str, Node]:
        """Replace the differentials of states, as in `dX = q'*dS`, by what they equal."""
        own = {name: self.reader.scope.names["d" + name] for name in self.states}
        components = sum(symbol.size for symbol in own.values())
        # Each round doubles the length of the chains that are resolved.
        for _ in range(components.bit_length() + 1):
            if not any(node.symbols & set(own.values()) for node in increments.values()):
                return increments
            meanings = {own[name]: node for name, node in increments.items()}
            resolved = substitute(list(increments.values()), meanings)
            increments = dict(zip(increments, resolved, strict=True))
        for name, node in increments.items():
            if degree(node, *own.values()) > 0:
                hint = "solve the equations for the differentials first"
                raise ModelError(f"`d{name}` is defined by itself", self.spans[name], hint)
        cleared = substitute(list(increments.values()), dict.fromkeys(own.values(), 0.0))
        return dict(zip(increments, cleared, strict=True))


def _assemble(pieces: list[Piece]) -> Node:
    pieces = sorted(pieces, key=lambda piece: piece[0][:1])
    order = np.argsort([row for rows, _ in pieces for row in rows])
    return nodes.stack(node for _, node in pieces)[order]


def coefficient(increment: Node, differential: Node, differentials: set[Node]) -> Node:
    """The matrix that multiplies one differential in an increment that is linear in them all."""
    if differential not in increment.symbols:
        return nodes.zeros(increment.size, differential.size)
    others = dict.fromkeys(increment.symbols & differentials - {differential}, 0.0)
    if differential.size == 1:
        return substitute([increment], {**others, differential: 1.0})[0]
    slope = jacobian(substitute([increment], others)[0], differential)
    return substitute([slope], {differential: 0.0})[0]
