"""Reads a derivation's SymPy expressions back into nodes, so that tests can evaluate them."""

import functools
import math

import numpy as np
import sympy

from dslc.compiler.derivation import Equation, derive
from dslc.compiler.derivation.algebra import Name, Op, rows_of
from dslc.compiler.derivation.printing import text
from dslc.compiler.laws import expectation
from dslc.compiler.problem import normalise
from dslc.compiler.reduction import reduce
from dslc.dsl import functions, nodes, operators
from dslc.dsl.calculus import gradient, jacobian
from dslc.dsl.evaluate import parts, substitute
from dslc.dsl.files import parse_model
from dslc.dsl.nodes import TIME, apply

SAME = {"times": "mul", "over": "div", "raised": "pow", "if": "where", "chain": "matmul"}
SAME |= {name: name for name in ("transpose", "not", "and", "or", "locate")}
SIGNS = {"lt": "<", "le": "<=", "eq": "==", "ne": "!=", "ge": ">=", "gt": ">"}


class Derived:
    def __init__(self, model, **settings):
        self.problem = normalise(parse_model(model, settings) if isinstance(model, str) else model)
        self.reduction = reduce(self.problem)
        self.sections = derive(self.problem, self.reduction)
        self.by_key = {section.key: section for section in self.sections}

    def equations(self, key):
        return self.by_key[key].equations if key in self.by_key else []

    def text(self, key):
        return "\n".join(entry.text for entry in self.by_key[key].entries)


class Reader:
    """`names` gives the meaning of names; any other is read from the equation that defines it."""

    def __init__(self, derived, problem, names=()):
        self.problem, self.names = problem, {"t": TIME}
        self.names |= {v.name: v.symbol for v in (*problem.states, *problem.controls)}
        self.names |= {
            jump.size.symbol.data: jump.size.symbol for jump in problem.jumps if jump.size
        }
        self.names |= dict(names)
        sections = [section for section in derived.sections if section.key != "principle"]
        entries = [entry for section in sections for entry in section.entries]
        self.definitions = {e.left: e.right for e in entries if isinstance(e, Equation)}

    def with_value(self, letter, value):
        """Gives V and each of its derivatives a meaning."""
        states = [state for state in self.problem.states if state.kind != "integer"]
        x = nodes.stack(state.symbol for state in states)
        self.names |= {letter: value, f"{letter}_t": gradient(value, TIME)}
        self.names |= {
            f"∇{letter}": gradient(value, x),
            f"∇²{letter}": jacobian(gradient(value, x), x),
        }
        for a in states:
            self.names[f"{letter}_{a.name}"] = slope = gradient(value, a.symbol)
            for b in states:
                for subscript in (a.name + b.name, f"{{{a.name},{b.name}}}"):
                    self.names[f"{letter}_{subscript}"] = jacobian(slope, b.symbol)
        return self

    def __call__(self, expr):
        if isinstance(expr, Name):
            if expr.name in self.names:
                return self.names[expr.name]
            if expr in self.definitions:
                return self(self.definitions[expr])
            assert expr.value is not None, f"{expr.name} is never defined"
            return nodes.number(expr.value)
        if isinstance(expr, Op):
            node = self.operation(expr)
            if expr.kind in (*SIGNS, "and", "or", "not"):
                return node
            assert node.shape == expr.shape or node.size == 1, text(expr)
            return nodes.spread(node, expr.shape)
        if expr.is_number:
            return nodes.number(float(expr))
        args = list(map(self, expr.args))
        for kind, name in ((sympy.Add, "add"), (sympy.Mul, "mul"), (sympy.Pow, "pow")):
            if isinstance(expr, kind):
                return functools.reduce(functools.partial(operators.elementwise, name), args)
        return apply(type(expr).__name__.lower(), *args)

    def operation(self, expr):
        kind, operands = expr.kind, expr.operands
        if text(expr) in self.names:
            return self.names[text(expr)]
        if kind == "blocks":
            rows = [nodes.beside(map(self, row)) for row in rows_of(expr)]
            return nodes.stack(rows)
        if kind == "index":
            return self.indexed(*operands)
        if kind == "at":
            return self.at(self(operands[0]), [self(operand) for operand in operands[1:]])
        if kind.endswith("_over"):
            return self(operands[1])
        args = list(map(self, operands))
        if kind in SIGNS:
            return math.prod(map(functools.partial(operators.compare, SIGNS[kind]), args, args[1:]))
        if kind in ("chain", "and", "or"):
            return functools.reduce(functools.partial(apply, SAME[kind]), args)
        if kind == "mean":
            laws = {jump.size for jump in self.problem.jumps}
            return functools.reduce(expectation, laws, args[0])
        fixed = {"zeros": 0, "ones": 1, "inf": np.inf, "eye": np.eye(expr.shape[0])}
        if kind in fixed:
            return nodes.number(fixed[kind])
        if kind in ("ordered", "indicator"):
            return nodes.total(args)
        if kind in SAME:
            return apply(SAME[kind], *args)
        return functions.call({"tr": "trace", "diagonal": "diag"}.get(kind, kind), args)

    def at(self, function, place):
        if len(place) > len(self.problem.states):
            place = place[1:]
        variables = [symbol for symbol, _ in parts(self.problem.x)]
        if len(place) < len(variables):  # P(z), in a regime
            variables = [state.symbol for state in self.problem.states if state.kind == "integer"]
        return substitute([function], dict(zip(variables, place, strict=True)))[0]

    def indexed(self, base, *subscripts):
        node = self(base)
        axes = operators.subscripted_axes(node.shape, list(subscripts), "")
        for axis, subscript in axes:
            rows, kind = node.T if axis else node, getattr(subscript, "kind", "")
            if kind == "range":
                rows = rows[int(subscript.operands[0]) - 1 : int(subscript.operands[1])]
            elif kind != "all" and (index := self(subscript)).value is not None:
                rows = rows[index.value.astype(int).ravel() - 1]
            elif kind != "all":
                rows = operators.pick([rows[i] for i in range(rows.shape[0])], index)
            node = rows.T if axis else rows
        return node
