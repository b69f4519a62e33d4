"""The C back end of the tree walker. Matrices stay loops, so the code is short for any size.

A value that is used once is not stored: its formula joins that of its user, so that a polynomial
of table rows is one loop. Selections and transposes only change which entries a formula reads.
"""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from dslc.compiler.program import fixed_exponent
from dslc.dsl.arrays import FUNCTIONS, Array, Indices
from dslc.dsl.evaluate import lower, parts
from dslc.dsl.nodes import Node
from dslc.exports.c_data import Statics, literal
from dslc.exports.passes import prepared, varying

DEEPEST = 24  # operations in one formula; C99 promises 63 levels of brackets
LONGEST = 300  # characters of one formula

_FORMS = {
    **{name: name + "({0})" for name in FUNCTIONS},
    **{name: f"({{0}} {sign} {{1}})" for name, sign in (("add", "+"), ("sub", "-"))},
    **{name: f"({{0}} {sign} {{1}})" for name, sign in (("mul", "*"), ("div", "/"))},
    **{name: f"(double)({{0}} {sign} {{1}})" for name, sign in (("lt", "<"), ("le", "<="))},
    **{name: f"(double)({{0}} {sign} {{1}})" for name, sign in (("eq", "=="), ("ne", "!="))},
    "and": "(double)({0} != 0 && {1} != 0)",
    "or": "(double)({0} != 0 || {1} != 0)",
    "not": "(double)({0} == 0)",
    "where": "({0} != 0 ? {1} : {2})",
    "neg": "(-{0})",
    "abs": "fabs({0})",
    "sign": "signum({0})",
    "min": "lesser({0}, {1})",
    "max": "greater({0}, {1})",
    "pow": "pow({0}, {1})",
    "atan2": "atan2({0}, {1})",
}
# The first value of a reduction, and the operation that takes in each entry.
_FOLDS = {
    "sum": ("0.0", "add"),
    "prod": ("1.0", "mul"),
    "smallest": ("HUGE_VAL", "min"),
    "largest": ("-HUGE_VAL", "max"),
}
_SCRATCH = re.compile(r"@\d+")


@dataclass(frozen=True)
class Term:
    """A formula for each entry of a matrix. Each `#` is a read: of an array, at these positions."""

    formula: str
    reads: tuple[tuple[str | Array, Indices], ...] = ()
    depth: int = 0

    def moved(self, move: Callable[[Indices], Indices]) -> Term:
        reads = tuple((array, move(at) if at.size > 1 else at) for array, at in self.reads)
        return Term(self.formula, reads, self.depth)


def _view(array: str | Array, shape: tuple[int, ...], first: int = 0) -> Term:
    return Term("#", ((array, first + np.arange(math.prod(shape), dtype=np.intp).reshape(shape)),))


def _joined(form: str, terms: Sequence[Term]) -> Term:
    formula = form.format(*(term.formula for term in terms))
    reads = tuple(read for term in terms for read in term.reads)
    return Term(formula, reads, 1 + max(term.depth for term in terms))


@dataclass(frozen=True)
class Body:
    lines: list[str]
    stack: int  # bytes of local arrays


def body(inputs: Mapping[str, Node], outputs: Mapping[str, Node], statics: Statics) -> Body:
    """Statements that fill each output array. An input is an array if its name ends in `[]`."""
    roots = prepared(list(outputs.values()), native=["inv"])
    writer = _Writer(roots, statics)
    known = {
        part: _view(name[:-2], part.shape, rows.start) if name.endswith("[]") else Term(name)
        for name, variable in inputs.items()
        for part, rows in parts(variable)
    }
    terms = lower(roots, writer, known)
    for name, root in zip(outputs, roots, strict=True):
        writer.assign(_view(name, root.shape), terms[root], root.shape)
    used = frozenset().union(*(root.symbols for root in roots))
    unused = [name.removesuffix("[]") for name, v in inputs.items() if used.isdisjoint(v.symbols)]
    return _allocated([*(f"(void){name};" for name in unused), *writer.statements], writer.scratch)


class _Writer:
    def __init__(self, roots: Sequence[Node], statics: Statics) -> None:
        self.statics, self.names = statics, 0
        self.uses = Counter([*roots, *(arg for node in varying(roots) for arg in node.args)])
        self.statements: list[str] = []
        self.scratch: dict[str, int] = {}  # the sizes of arrays that are yet to be given a place

    def constant(self, node: Node) -> Term:
        if node.size and (node.array == node.array.flat[0]).all():
            text = literal(float(node.array.flat[0]))
            return Term(f"({text})" if text.startswith("-") else text)
        return _view(node.array, node.shape)

    def apply(self, node: Node, args: Sequence[Term]) -> Term:
        term = getattr(self, "_" + node.op, self._by_entry)(node, *args)
        is_long = term.depth > DEEPEST or len(term.formula) > LONGEST
        return self.stored(term, node.shape) if self.uses[node] > 1 or is_long else term

    def stored(self, term: Term, shape: tuple[int, ...]) -> Term:
        """A term that costs nothing to read again."""
        if not term.depth:
            return term
        if shape == (1, 1):
            return Term(self._declared("const double ", self._text(term)))
        target = self._array(shape)
        self.assign(target, term, shape)
        return target

    def assign(self, target: Term, term: Term, shape: tuple[int, ...]) -> None:
        if 0 not in shape:
            self._loop(shape, f"{self._text(target)} = {self._text(term)};")

    def _by_entry(self, node: Node, *args: Term) -> Term:
        if node.op in _FOLDS:
            return self._folded(node.op, args[0], node.args[0].shape)
        if fixed_exponent(node) == 2:
            return _joined("square({0})", args[:1])
        pairs = zip(args, node.args, strict=True)
        terms = [term if a.size == node.size else self.stored(term, a.shape) for term, a in pairs]
        return _joined(_FORMS[node.op], terms)

    def _norm(self, node: Node, term: Term) -> Term:
        squares = _joined("square({0})", [term])
        return _joined("sqrt({0})", [self._folded("sum", squares, node.args[0].shape)])

    def _folded(self, op: str, term: Term, shape: tuple[int, ...]) -> Term:
        first, step = _FOLDS[op]
        name = self._declared("double ", first)
        self.assign(Term(name), _joined(_FORMS[step], [Term(name), term]), shape)
        return Term(name)

    def _transpose(self, node: Node, term: Term) -> Term:
        return term.moved(np.transpose)

    def _gather(self, node: Node, term: Term) -> Term:
        if node.size > node.args[0].size:
            term = self.stored(term, node.args[0].shape)
        return term.moved(lambda at: at.ravel()[node.data])

    def _stack(self, node: Node, *terms: Term) -> Term:
        target, first = self._array(node.shape), 0
        for term, block in zip(terms, node.args, strict=True):
            self.assign(_view(target.reads[0][0], block.shape, first), term, block.shape)
            first += block.size
        return target

    def _diag(self, node: Node, term: Term) -> Term:
        target = self._array(node.shape)
        self.assign(target, Term("0.0"), node.shape)
        self.assign(target.moved(lambda at: np.diag(at)[:, None]), term, node.args[0].shape)
        return target

    def _matmul(self, node: Node, left: Term, right: Term) -> Term:
        (rows, columns), inner = node.shape, node.args[0].shape[1]
        left = self.stored(left, (rows, inner)) if columns > 1 else left
        right = self.stored(right, (inner, columns)) if rows > 1 else right
        factors = [left.moved(lambda at: at[:, None, :]), right.moved(lambda at: at.T[None])]
        product = self._text(_joined(_FORMS["mul"], factors))
        target = self._array(node.shape)
        steps = ["double sum = 0.0;", _nested((1, 1, inner), f"sum += {product};")]
        steps.append(f"{self._text(target)} = sum;")
        self._loop(node.shape, "{\n" + _indented("\n".join(steps)) + "\n}")
        return target

    def _inv(self, node: Node, term: Term) -> Term:
        spent, target = self._array(node.shape), self._array(node.shape)
        self.assign(spent, term, node.shape)
        arrays = f"{spent.reads[0][0]}, {target.reads[0][0]}"
        self.statements.append(f"invert({node.shape[0]}, {arrays});")
        return target

    def _lookup(self, node: Node, _: Term, row: Term) -> Term:
        table = node.args[0].array
        place = f"{table.shape[1]} * row_at({self._text(row)}, {len(table) - 1})"
        start = self._declared("const double *const ", f"{self.statics.name(table)} + {place}")
        return _view(start, node.shape)

    def _locate(self, node: Node, _: Term, position: Term) -> Term:
        knots = node.args[0].array
        return _joined(f"interval({self.statics.name(knots)}, {knots.size - 1}, {{0}})", [position])

    def _declared(self, kind: str, value: str) -> str:
        self.names += 1
        self.statements.append(f"{kind}v{self.names} = {value};")
        return f"v{self.names}"

    def _array(self, shape: tuple[int, ...]) -> Term:
        name = f"@{len(self.scratch)}"
        self.scratch[name] = math.prod(shape)
        return _view(name, shape)

    def _loop(self, shape: tuple[int, ...], statement: str) -> None:
        self.statements.append(_nested(shape, statement))

    def _text(self, term: Term) -> str:
        """The formula inside the loops over its entries."""
        reads = (
            f"{array if isinstance(array, str) else self.statics.name(array)}"
            f"[{self._index(at) if at.size > 1 else at.item()}]"
            for array, at in term.reads
        )
        return re.sub("#", lambda _: next(reads), term.formula)

    def _index(self, at: Indices) -> str:
        """Arithmetic on the loop counters where the positions are evenly spaced, else a table."""
        first, counters = int(at.flat[0]), np.indices(at.shape)
        steps = [int(np.diff(at, axis=a).flat[0]) if n > 1 else 0 for a, n in enumerate(at.shape)]
        if np.array_equal(at, first + np.tensordot(steps, counters, 1)):
            return _affine(first, steps)
        table = self.statics.name(at.astype(np.int16 if at.max() < 2**15 else np.int64))
        strides = [math.prod(at.shape[a + 1 :]) * (n > 1) for a, n in enumerate(at.shape)]
        return f"{table}[{_affine(0, strides)}]"


def _affine(first: int, steps: Sequence[int]) -> str:
    terms = [c if s == 1 else f"{s} * {c}" for c, s in zip("ijk", steps, strict=False) if s]
    return " + ".join([*[str(first)] * (bool(first) or not terms), *terms])


def _indented(text: str) -> str:
    return "    " + text.replace("\n", "\n    ")


def _nested(shape: tuple[int, ...], statement: str) -> str:
    for counter, count in reversed(list(zip("ijk", shape, strict=False))):
        if count > 1:
            head = f"for (long {counter} = 0; {counter} < {count}; {counter}++)"
            is_block = statement.startswith("{")
            statement = f"{head} {statement}" if is_block else f"{head}\n{_indented(statement)}"
    return statement


def _allocated(statements: list[str], scratch: Mapping[str, int]) -> Body:
    """An array is used again once its value is dead, since a device's stack is small."""
    mentions = [dict.fromkeys(_SCRATCH.findall(statement)) for statement in statements]
    last = {name: i for i, names in enumerate(mentions) for name in names}
    sizes: list[int] = []
    homes: dict[str, int] = {}
    free: list[int] = []
    for i, names in enumerate(mentions):
        for name in (name for name in names if name not in homes):
            fitting = [home for home in free if scratch[name] <= sizes[home] <= 4 * scratch[name]]
            homes[name] = min(fitting, key=sizes.__getitem__, default=len(sizes))
            if fitting:
                free.remove(homes[name])
            else:
                sizes.append(scratch[name])
        free += [homes[name] for name in names if last[name] == i]
    text = _SCRATCH.sub(lambda match: f"w{homes[match[0]]}", "\n".join(statements))
    arrays = [f"double w{home}[{size}];" for home, size in enumerate(sizes)]
    return Body([*arrays, *text.splitlines()], 8 * sum(sizes))
