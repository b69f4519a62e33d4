"""Prints expressions as plain text and as LaTeX, with one set of rules for order and brackets."""

from __future__ import annotations

from collections.abc import Iterable
from decimal import Decimal
from enum import IntEnum
from typing import NamedTuple

import sympy

from dslc.compiler.derivation import algebra
from dslc.compiler.derivation.algebra import Expr, Name, kind_of, rank, shape_of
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
_FORMS = {
    **{"zeros": ("0", "0"), "ones": ("𝟏", r"\mathbf{{1}}"), "eye": ("𝐈", r"\mathbf{{I}}")},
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
    "after": ("{}+", "{}+"),
    "star": ("{}*", "{{{}}}^{{*}}"),
    "each": ("Σ_{}({})", r"\sum_{{{}}}\bigl({}\bigr)"),
    "min_over": ("min_({}) {{{}}}", r"\min_{{{}}}\bigl\{{{}\bigr\}}"),
    "max_over": ("max_({}) {{{}}}", r"\max_{{{}}}\bigl\{{{}\bigr\}}"),
    "argmin_over": ("argmin_({}) {{{}}}", r"\operatorname*{{argmin}}_{{{}}}\bigl\{{{}\bigr\}}"),
    "argmax_over": ("argmax_({}) {{{}}}", r"\operatorname*{{argmax}}_{{{}}}\bigl\{{{}\bigr\}}"),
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
        if expr.is_Mul or expr.is_Number or (expr.is_Pow and _is_negative(expr.exp)):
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
        below = [f for f in factors if f.is_Pow and _is_negative(f.exp)]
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
        if kind in _FORMS:
            string = _FORMS[kind][self.dialect].format(*map(self, operands))
            loose = kind.endswith("_over") or kind in ("partial", "slope")
            return Printed(string, Tightness.PRODUCT if loose else Tightness.ATOM)
        match kind:
            case "ordered":
                return self.sum(operands)
            case "juxtaposed":
                return self.juxtaposed(*operands)
            case "chain":
                parts = (self.at_least(factor, Tightness.POWER) for factor in operands)
                return Printed(self.space.join(parts).replace("' ", "'"), Tightness.PRODUCT)
            case "transpose":
                return Printed(
                    self.prime(self.at_least(*operands, Tightness.ATOM)), Tightness.POWER
                )
            case "inv":
                return self.raised(operands[0], -algebra.ONE)
            case "raised":
                return self.raised(*operands, by_element=shape_of(whole) != SCALAR)
            case "index":
                return self.indexed(self.at_least(operands[0], Tightness.ATOM), operands[1:])
            case "blocks":
                return self.table(algebra.rows_of(whole))
            case "at":
                return Printed(self(operands[0]) + self.brackets(self.listed(operands[1:])))
        return self.call(kind, operands)

    def juxtaposed(self, coefficient: Expr, differential: Expr) -> Printed:
        sign = "-" * _is_negative(coefficient)
        size = self.at_least(-coefficient if sign else coefficient, Tightness.PRODUCT)
        return Printed(sign + size + self.space + self(differential), Tightness.SUM)

    def infix(self, kind: str, operands: tuple[Expr, ...]) -> Printed:
        own, inner = Tightness.RELATION, Tightness.SUM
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


def _is_negative(expr: Expr) -> bool:
    return bool(expr.as_coeff_Mul()[0] < 0)


def _factor_order(factor: Expr) -> tuple[bool, int, bool, int]:
    level, serial = rank(factor)
    plain = isinstance(factor.base if factor.is_Pow else factor, Name) or serial < 0
    late = level >= algebra.SLOPE
    return kind_of(factor) != "indicator", level, plain == late, serial


def _in_order(terms: Iterable[Expr]) -> list[Expr]:
    """By what they hold, a bare number after the other constants, and a positive term first."""
    ordered = sorted(terms, key=lambda t: (t.is_Number, rank(t), _powers(t)))
    if ordered[-1].is_Number and rank(ordered[-2])[0] >= algebra.SLOPE:
        ordered.insert(0, ordered.pop())
    first = next((i for i, term in enumerate(ordered) if not _is_negative(term)), 0)
    return [ordered.pop(first), *ordered]


def _powers(term: Expr) -> float:
    return sum(float(f.exp) for f in sympy.Mul.make_args(term) if f.is_Pow and f.exp.is_Number)


text, latex = Text(), Latex()
