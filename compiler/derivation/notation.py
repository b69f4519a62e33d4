"""The names of one derivation: the user's, and new ones that clash with none of them."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Iterable, Iterator

import numpy as np

from dslc.compiler.derivation import algebra, printing
from dslc.compiler.derivation.algebra import Expr, Name, op
from dslc.compiler.derivation.conversion import Converter, is_symmetric
from dslc.compiler.derivation.document import Entry, Equation, Section, say
from dslc.compiler.derivation.typography import latex_name
from dslc.compiler.problem import Problem
from dslc.dsl import nodes
from dslc.dsl.nodes import SCALAR, TIME, Node, Shape

MOST_DEFINITIONS = 30  # listed after one section
LONGEST_DEFINITIONS = 5000  # characters after one section
INLINE_SIZE = 8  # operations in a coefficient that is written out instead of being named


class Notation(Converter):
    def __init__(self, problem: Problem) -> None:
        super().__init__()
        model = problem.model
        self.sign = problem.sign
        self.best = "max" if model.maximize else "min"
        self.worst = "min" if model.maximize else "max"
        self._params = set(model.params.values())
        self._letters: dict[str, str] = {}
        self._defined: dict[Node, Node] = {}
        self._undefined: dict[Name, Node] = {}
        self._taken = {"t", *model.params, *(noise.name for noise in model.noises)}
        self._taken |= {jump.name.partition("[")[0] for jump in model.jumps}
        self._taken |= {state.name for state in model.states} | {c.name for c in model.controls}
        for node in nodes.walk(problem.expressions()):
            if isinstance(node.data, str):
                self._taken.add(node.data)
        self.shown[TIME] = self.name("t", rank=algebra.TIME_RANK)
        for param in model.params.values():
            self.shown[param] = self._name_of(param, param.data, algebra.CONSTANT)
        self.declare(problem)

    def declare(self, problem: Problem) -> None:
        """A vector of which one component is left goes by that component's name."""
        written = {s.symbol for s in problem.model.states} | {
            c.symbol for c in problem.model.controls
        }
        for variables, components, rank in (
            (problem.states, problem.state_names, algebra.STATE),
            (problem.controls, problem.control_names, algebra.CONTROL),
        ):
            first = 0
            for variable in variables:
                symbol, place = variable.symbol, components[first].partition("[")[2][:-1]
                first += symbol.size
                if symbol not in self.shown:
                    name = self.name(variable.name, symbol.shape, rank)
                    alone = symbol.size == 1 and symbol not in written
                    self.shown[symbol] = (
                        op("index", name, algebra.number(int(place))) if alone else name
                    )

    def name(self, text: str, shape: Shape = SCALAR, rank: int = algebra.CONSTANT) -> Name:
        return Name(text, latex_name(text), shape, rank)

    def fresh(self, letters: str) -> str:
        """The first of these letters that is free, or else the first with a number."""
        numbered = (f"{letters[0]}{i}" for i in itertools.count(1))
        used = {text.partition("_")[0] for text in self._taken}
        # To a reader of the LaTeX, sigma and σ are the same letter.
        spelled = {latex_name(text) for text in used if len(text) > 1 or not text.isascii()}
        text = next(
            text
            for text in itertools.chain(letters, numbered)
            if text not in used and latex_name(text) not in spelled
        )
        self._taken.add(text)
        return text

    def letter(self, letters: str) -> str:
        """As `fresh`, but the same each time."""
        if letters not in self._letters:
            self._letters[letters] = self.fresh(letters)
        return self._letters[letters]

    def standing_for(self, expr: Expr) -> Node:
        """A new symbol that prints as this expression."""
        symbol = nodes.symbol("", *algebra.shape_of(expr))
        if symbol.size:
            self.shown[symbol] = expr
        return symbol

    def defined(self, letters: str, node: Node, symmetric: bool = False) -> Node:
        """The node under a new name, whose definition is listed where it is first used."""
        if node not in self._defined:
            self._defined[node] = named = nodes.named(self.fresh(letters), node)
            self.shown[named] = name = self._name_of(named, named.data, self.rank(node), symmetric)
            self._undefined[name] = node
        return self._defined[node]

    def coefficient(self, letters: str, node: Node, symmetric: bool = False) -> Node:
        """The node itself if it is short, and otherwise under a name."""
        if not node.size or algebra.is_zero(expr := self(node)):
            return nodes.zeros(*node.shape)
        size = len(list(itertools.islice(algebra.parts(expr), 4 * INLINE_SIZE)))
        short = size <= INLINE_SIZE * (2 if node.shape == SCALAR else 1)
        written_out = any(algebra.kind_of(part) == "blocks" for part in algebra.parts(expr))
        return node if short and not written_out else self.defined(letters, node, symmetric)

    def spellings(self, expr: Expr) -> tuple[str, str]:
        return printing.text(expr), printing.latex(expr)

    def sum_of(self, terms: Iterable[Node], shape: Shape = SCALAR) -> Expr:
        return algebra.ordered(map(self, terms), shape)

    def signed(self, cost: Node) -> Node:
        """In the user's sign."""
        return cost if self.sign > 0 else -cost

    def abbreviation(self, node: Node) -> Name:
        if node.op == "symbol":
            return self.name(node.data, node.shape, algebra.CONTROL)
        is_let = node.op == "named"
        text = node.data if is_let else self.numbered("z" if node.shape[1] == 1 else "M")
        name = self._name_of(node, text, self.rank(node))
        if not (is_let and text == "pi" and node.args[0] is nodes.number(np.pi)):
            self._undefined[name] = node.args[0] if is_let else node
        return name

    def numbered(self, letter: str) -> str:
        text = next(t for i in itertools.count(1) if (t := f"{letter}{i}") not in self._taken)
        self._taken.add(text)
        return text

    def _name_of(self, node: Node, text: str, rank: int, symmetric: bool = False) -> Name:
        symmetric = symmetric or is_symmetric(node)
        return Name(text, latex_name(text), node.shape, rank, symmetric, node.value)

    def rank(self, node: Node) -> int:
        return max((algebra.rank(self(symbol))[0] for symbol in node.symbols), default=0)

    def section(self, key: str, title: str, entries: Iterable[Entry]) -> Section:
        """The entries, and then what each name that they use for the first time stands for."""
        listed = list(entries)
        definitions = list(self._definitions(listed))
        return Section(key, title, (*listed, *[say("Here")] * bool(definitions), *definitions))

    def _definitions(self, entries: list[Entry]) -> Iterator[Entry]:
        pending, length = deque(self._new_names(entries)), 0
        for _ in range(MOST_DEFINITIONS):
            if not pending:
                return
            if length > LONGEST_DEFINITIONS:
                break
            name, node = pending.popleft()
            yield (definition := self.definition(name, node))
            pending += self._new_names([definition])
            length += len(definition.text)
        if pending:
            yield say("The other abbreviations, from ", pending[0][0], " on, are too many to list.")

    def definition(self, name: Name, node: Node) -> Entry:
        known = self.shown.get(node)
        body = self.written_out(node) if known is None or known is name else known
        if body is not None:
            return Equation(name, body)
        rows, columns = node.shape
        if node.op == "stack" and node.symbols and columns == 1:
            ends = (" expressions, from ", self(node[0]), " to ", self(node[rows - 1]), ".")
            return say(name, f" is a vector of {rows}", *ends)
        what = f"a vector of {rows}" if columns == 1 else f"a {rows}×{columns} matrix of"
        origin = f", from `{node.data}`" if node.op == "param" and node not in self._params else ""
        return say(name, f" is {what} {'expressions' if node.symbols else 'numbers'}{origin}.")

    def _new_names(self, entries: list[Entry]) -> list[tuple[Name, Node]]:
        expressions = (p for entry in entries for p in entry.parts if not isinstance(p, str))
        used = {part for expr in expressions for part in algebra.parts(expr)}
        new = sorted(used & self._undefined.keys(), key=lambda name: name.serial)
        return [(name, self._undefined.pop(name)) for name in new]
