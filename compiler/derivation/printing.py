"""Prints expressions as plain text and as LaTeX, with one set of rules for order and brackets."""

from __future__ import annotations

from collections.abc import Iterable
from decimal import Decimal
from enum import IntEnum
from typing import NamedTuple

import sympy

from dslc.compiler.derivation import algebra
from dslc.compiler.derivation.algebra import Expr, Name, is_negative, kind_of, rank, shape_of
from dslc.dsl.nodes import SCALAR


class Tightness(IntEnum):
    CLAUSE = 0
    RELATION = 1
    SUM = 2
    PRODUCT = 3
    POWER = 4
    ATOM = 5


class Printed(NamedTuple):
    string: str
    tightness: Tightness = Tightness.ATOM


# How each operation is spelled in text and in LaTeX.
_INFIX = {
    **{"lt": (" < ", " < "), "le": (" ≤ ", r" \le "), "eq": (" = ", " = ")},
    **{"ne": (" ≠ ", r" \ne "), "ge": (" ≥ ", r" \ge "), "gt": (" > ", " > ")},
    **{"and": (" and ", r" \text{ and } "), "or": (" or ", r" \text{ or } ")},
    **{"in": (" in ", r" \in "), "range": ("..", r"\,..\,"), "list": (", ", r",\ ")},
    "like": (": ", r":\quad "),
    **{"times": (" .* ", r" \odot "), "over": (" ./ ", r" \oslash ")},
}
_MIRRORED = {"lt": "gt", "le": "ge"}
_VARIABLES = (algebra.CONSTANT, algebra.STATE, algebra.CONTROL)
_FORMS = {
    **{
        "zeros": ("0", "0"),
        "ones": ("ones({})", r"\mathbf{{1}}"),
        "eye": ("eye({})", r"\mathbf{{I}}"),
    },
    **{"inf": ("∞", r"\infty"), "undefined": ("undefined", r"\text{{undefined}}")},
    **{
        "all": (":", ":"),
        "abs": ("|{}|", r"\lvert {}\rvert"),
        "norm": ("‖{}‖", r"\lVert {}\rVert"),
    },
    **{"sqrt": ("sqrt({})", r"\sqrt{{{}}}"), "mean": ("E[{}]", r"\mathrm{{E}}\bigl[{}\bigr]")},
    **{"set": ("{{{}}}", r"\{{{}\}}"), "interval": ("[{}, {}]", r"[{},\ {}]")},
    "indicator": ("1{{{}}}", r"\mathbf{{1}}\{{{}\}}"),
    "partial": ("∂{}/∂{}", r"\frac{{\partial {}}}{{\partial {}}}"),
    "slope": ("d{}/d{}", r"\frac{{d{}}}{{d{}}}"),
    "pi": ("π", r"\pi"),
    "after": ("{}+", "{}+"),
    "star": ("{}*", "{{{}}}^{{*}}"),
    "each": ("Σ_{}({})", r"\sum_{{{}}}\bigl({}\bigr)"),
}


class Text:
    dialect = 0
    space = " "

    def __call__(self, expr: Expr) -> str:
        return self.printed(expr).string

    def at_least(self, expr: Expr, tightness: int) -> str:
        return self.enclosed(self.printed(expr), tightness)

    def printed(self, expr: Expr) -> Printed:
        if isinstance(expr, Name):
            return Printed(expr.latex if self.dialect else expr.name)
        if expr.is_Add:
            return self.sum(_in_order(expr.args))
        if expr.is_Mul or expr.is_Number or _is_divisor(expr):
            return self.term(expr)
        if expr.is_Pow:
            return self.raised(*expr.args)
        if expr is sympy.E:
            return self.call("exp", [algebra.ONE])
        if isinstance(expr, algebra.Op):
            return self.operation(expr.kind, expr.operands, expr)
        return self.operation(type(expr).__name__.lower(), expr.args, expr)

    def sum(self, terms: Iterable[Expr]) -> Printed:
        parts = [self.at_least(term, Tightness.SUM) for term in terms]
        signed = (f" - {part[1:]}" if part[0] == "-" else f" + {part}" for part in parts[1:])
        return Printed(parts[0] + "".join(signed), Tightness.SUM)

    def term(self, expr: Expr) -> Printed:
        coefficient, factors = expr.as_coeff_mul(rational=False)
        top, bottom = self.digits(abs(coefficient))
        factors = sorted(factors, key=lambda f: (shape_of(f) != SCALAR, _factor_order(f)))
        below = [f for f in factors if _is_divisor(f)]
        above = [f for f in factors if f not in below]
        result = self.factors(top, above)
        if below or bottom != "1":
            inverted = [sympy.Pow(f.base, -f.exp) for f in below]
            result = self.fraction(result, self.factors(bottom, inverted))
        if coefficient < 0:
            return Printed("-" + self.enclosed(result, Tightness.PRODUCT), Tightness.SUM)
        return result

    def factors(self, digits: str, factors: list[Expr]) -> Printed:
        if not factors:
            return Printed(digits, Tightness.ATOM if digits[-1].isdigit() else Tightness.PRODUCT)
        if digits == "1" and len(factors) == 1:
            return self.printed(factors[0])
        # In (a'x) b the brackets show that a'x is a number.
        products = sum(kind_of(f) == "chain" or shape_of(f) != SCALAR for f in factors)
        parts = [
            self.at_least(f, Tightness.PRODUCT + (products > 1 and shape_of(f) == SCALAR))
            for f in factors
        ]
        return Printed(self.space.join([digits] * (digits != "1") + parts), Tightness.PRODUCT)

    def digits(self, size: Expr) -> tuple[str, str]:
        """A numerator and a denominator: halves, quarters and thirds, but 0.3 and 9.81."""
        if size.is_Float and 1e-3 < size < 1e3:
            exact = algebra.number(float(size))
            size = exact if exact.is_Rational and 10**20 % exact.q else size
        if size.is_Rational and max(size.p, size.q) < 10**6:
            terminates = 10**20 % size.q == 0
            if size.q == 1 or not terminates or (size.q in (2, 4, 8) and size.p < 16):
                return str(size.p), str(size.q)
        mantissa, _, exponent = f"{Decimal(str(sympy.Float(size, 17))):.10g}".partition("e")
        mantissa = mantissa.rstrip("0").rstrip(".") if "." in mantissa else mantissa
        return self.scientific(mantissa, int(exponent)) if exponent else mantissa, "1"

    def operation(self, kind: str, operands: tuple[Expr, ...], whole: Expr) -> Printed:
        if kind in _INFIX:
            return self.infix(kind, operands)
        if kind in ("ones", "eye"):
            height, width = shape_of(whole)
            size = f"{height}, {width}" if kind == "ones" and width > 1 else height
            return Printed(_FORMS[kind][self.dialect].format(size))
        if kind in _FORMS:
            string = _FORMS[kind][self.dialect].format(*map(self, operands))
            return Printed(string, Tightness.SUM if kind == "partial" else Tightness.ATOM)
        if kind.endswith("_over"):
            return Printed(self.optimum(kind.removesuffix("_over"), *operands), Tightness.SUM)
        match kind:
            case "ordered":
                return self.sum(operands)
            case "juxtaposed":
                return self.juxtaposed(*operands)
            case "chain":
                *first, last = (self.at_least(factor, Tightness.POWER) for factor in operands)
                spaced = (part if part[-1] == "'" else part + self.space for part in first)
                return Printed("".join(spaced) + last, Tightness.PRODUCT)
            case "transpose":
                return Printed(
                    self.prime(self.at_least(operands[0], Tightness.ATOM)), Tightness.POWER
                )
            case "inv":
                return self.raised(operands[0], -algebra.ONE)
            case "raised":
                return self.raised(operands[0], operands[1], shape_of(whole) != SCALAR)
            case "padding":
                return Printed(r"\mathbf{0}") if self.dialect else self.call("zeros", operands)
            case "index":
                return self.indexed(self.at_least(operands[0], Tightness.ATOM), operands[1:])
            case "blocks":
                if shape_of(whole)[0] == 1 and not self.dialect:
                    return Printed(self.prime(self(algebra.transpose(whole))), Tightness.POWER)
                return self.table([list(map(_cell, row)) for row in algebra.rows_of(whole)])
            case "at":
                return Printed(self(operands[0]) + self.brackets(self.listed(operands[1:])))
        return self.call(kind, operands)

    def juxtaposed(self, coefficient: Expr, differential: Expr) -> Printed:
        sign = "-" * is_negative(coefficient)
        size = self.at_least(-coefficient if sign else coefficient, Tightness.PRODUCT)
        if (
            "/" in size
            and self.printed(coefficient).tightness < Tightness.POWER
            and not coefficient.is_Add
        ):
            size = self.brackets(size)
        return Printed(sign + size + self.space + self(differential), Tightness.SUM)

    def infix(self, kind: str, operands: tuple[Expr, ...]) -> Printed:
        if len(operands) == 1:
            return self.printed(operands[0])
        own, inner = Tightness.RELATION, Tightness.SUM
        if kind in _MIRRORED and len(operands) == 2 and rank(operands[0]) < rank(operands[1]):
            kind, operands = _MIRRORED[kind], operands[::-1]
        if kind == kind_of(operands[0]) == "eq":
            operands = (*operands[0].operands, *operands[1:])
        if kind in ("and", "or", "list"):
            own, inner = Tightness.CLAUSE, Tightness.RELATION
        elif kind in ("times", "over"):
            inner = Tightness.POWER
        parts = (self.at_least(operand, inner) for operand in operands)
        return Printed(_INFIX[kind][self.dialect].join(parts), own)

    def raised(self, base: Expr, exponent: Expr, by_element: bool = False) -> Printed:
        if exponent is sympy.S.Half:
            return self.operation("sqrt", (base,), base)
        string = self.superscript(self.at_least(base, Tightness.ATOM), exponent, by_element)
        return Printed(string, Tightness.POWER)

    def optimum(self, name: str, over: Expr, body: Expr) -> str:
        inner = self(body) if isinstance(body, Name) else f"{{{self(body)}}}"
        return f"{name}_{self.at_least(over, Tightness.ATOM)} {inner}"

    def enclosed(self, found: Printed, tightness: int) -> str:
        return found.string if found.tightness >= tightness else self.brackets(found.string)

    def listed(self, items: Iterable[Expr]) -> str:
        return ", ".join(map(self, items))

    def brackets(self, string: str) -> str:
        return f"({string})"

    def scientific(self, mantissa: str, exponent: int) -> str:
        return f"{mantissa}e{exponent}"

    def fraction(self, top: Printed, bottom: Printed) -> Printed:
        sides = self.enclosed(top, Tightness.PRODUCT), self.enclosed(bottom, Tightness.POWER)
        return Printed("/".join(sides), Tightness.PRODUCT)

    def prime(self, string: str) -> str:
        return string + "'"

    def superscript(self, base: str, exponent: Expr, by_element: bool) -> str:
        raised = self(exponent) if exponent.is_Integer else self.at_least(exponent, Tightness.ATOM)
        return f"{base}{'.' * by_element}^{raised}"

    def indexed(self, base: str, subscripts: tuple[Expr, ...]) -> Printed:
        return Printed(f"{base}[{self.listed(subscripts)}]")

    def table(self, rows: list[list[Expr]]) -> Printed:
        if len(rows[0]) == 1 and shape_of(rows[0][0])[1] == 1:
            return Printed(f"[{self.listed(row[0] for row in rows)}]")
        return Printed("[" + ", ".join(f"[{self.listed(row)}]" for row in rows) + "]")

    def call(self, name: str, operands: Iterable[Expr]) -> Printed:
        return Printed(f"{name}({self.listed(operands)})")


class Latex(Text):
    dialect = 1
    space = r"\,"
    UNBROKEN = 260  # characters of source beyond which a group must let the line break inside it

    def brackets(self, string: str) -> str:
        tall = r"\frac" in string or r"\begin" in string
        if tall and len(string) < self.UNBROKEN:
            return rf"\left({string}\right)"
        return rf"\Bigl({string}\Bigr)" if tall else f"({string})"

    def scientific(self, mantissa: str, exponent: int) -> str:
        return rf"{mantissa}\times 10^{{{exponent}}}"

    def fraction(self, top: Printed, bottom: Printed) -> Printed:
        if max(len(top.string), len(bottom.string)) > self.UNBROKEN:
            return super().fraction(top, bottom)
        return Printed(rf"\frac{{{top.string}}}{{{bottom.string}}}", Tightness.PRODUCT)

    def optimum(self, name: str, over: Expr, body: Expr) -> str:
        inner = self(body) if isinstance(body, Name) else rf"\bigl\{{{self(body)}\bigr\}}"
        return rf"\operatorname*{{{name}}}_{{{self(over)}}}{inner}"

    def prime(self, string: str) -> str:
        return string + r"^{\top}"

    def superscript(self, base: str, exponent: Expr, by_element: bool) -> str:
        circle = r"\circ " * by_element
        return f"{base}^{{{circle}{self(exponent)}}}"

    def indexed(self, base: str, subscripts: tuple[Expr, ...]) -> Printed:
        return Printed(f"{{{base}}}_{{{self.listed(subscripts)}}}")

    def table(self, rows: list[list[Expr]]) -> Printed:
        body = r" \\ ".join(" & ".join(f"{{{self(cell)}}}" for cell in row) for row in rows)
        return Printed(rf"\left[\begin{{array}}{{{'c' * len(rows[0])}}}{body}\end{{array}}\right]")

    def call(self, name: str, operands: Iterable[Expr]) -> Printed:
        return Printed(rf"\operatorname{{{name}}}{self.brackets(self.listed(operands))}")


def _is_divisor(factor: Expr) -> bool:
    return bool(factor.is_Pow and factor.exp.is_Number and factor.exp < 0)


def _cell(block: Expr) -> Expr:
    """Among other blocks, a plain 0 would hide its size."""
    if kind_of(block) != "zeros":
        return decimal(block)
    height, width = map(sympy.Integer, block.shape)
    return algebra.op("padding", *([height, width] if width > 1 else [height]), shape=block.shape)


def decimal(cell: Expr) -> Expr:
    """Data reads better as 0.25 than as 1/4."""
    return sympy.Float(cell) if cell.is_Rational and cell.q in (2, 4, 8) else cell


def _factor_order(factor: Expr) -> tuple[bool, int, bool, tuple[int, int]]:
    """Constants, then variables, then the value's derivatives; names before longer things."""
    level, _ = place = rank(factor)
    group = (level > algebra.CONSTANT) + (level >= algebra.SLOPE)
    base = factor.base if factor.is_Pow else factor
    plain = isinstance(base, Name) or base.is_number or kind_of(base) in ("index", "at")
    return kind_of(factor) != "indicator", group, not plain, place


def _in_order(terms: Iterable[Expr]) -> list[Expr]:
    """By what they hold, with a positive term first. A bare number comes last among variables."""
    ordered = sorted(terms, key=_term_order)
    if ordered[-1].is_Number and rank(ordered[-2])[0] not in _VARIABLES:
        ordered.insert(0, ordered.pop())
    first = next((i for i, term in enumerate(ordered) if not is_negative(term)), 0)
    return [ordered.pop(first), *ordered]


def _term_order(term: Expr) -> tuple[bool, tuple[int, int], float, bool, list[tuple[int, int]]]:
    factors = sympy.Mul.make_args(term)
    powers = sum(float(f.exp) for f in factors if f.is_Pow and f.exp.is_Number)
    chained = [rank(part) for f in factors if kind_of(f) == "chain" for part in f.operands]
    return term.is_Number, rank(term), powers, is_negative(term), chained


text, latex = Text(), Latex()
