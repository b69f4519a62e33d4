"""Sections of sentences and equations, and the forms in which they are written out."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from html import escape
from typing import Any

from dslc.compiler.derivation import printing
from dslc.compiler.derivation.algebra import Expr, op
from dslc.compiler.derivation.mathml import mathml
from dslc.compiler.derivation.typography import WIDTH, fold_formula, fold_prose, latex_prose
from dslc.dsl.display import PLAIN, text_html

INDENT = "    "
_TIE = "\N{NO-BREAK SPACE}"
_FORMULA_STYLE = "padding:.35em 0 .35em 3em;text-indent:-1.5em;line-height:2;overflow:auto hidden"
_PREAMBLE = r"""\documentclass{article}
\usepackage{amsmath}
\setlength{\oddsidemargin}{0pt}
\setlength{\textwidth}{6.5in}
\setlength{\parindent}{0pt}
\setlength{\parskip}{1ex}
\sloppy
% A character that the standard fonts lack. Under XeLaTeX or LuaLaTeX, redefine it as \symbol{"#1}.
\newcommand{\unicodechar}[1]{\mbox{\upshape\scriptsize[U+#1]}}
% A displayed formula that breaks across lines by itself.
\newenvironment{formula}{\begin{quote}\raggedright\hangindent2em\lineskiplimit3pt\lineskip4pt
  \relpenalty9999$\displaystyle}{$\end{quote}}
\begin{document}"""


@dataclass(frozen=True)
class Sentence:
    """Prose, with SymPy expressions among its `parts`."""

    parts: tuple[str | Expr, ...]

    @property
    def text(self) -> str:
        return "".join(p if isinstance(p, str) else printing.text(p) for p in self.parts)

    @property
    def latex(self) -> str:
        return "".join(
            latex_prose(p) if isinstance(p, str) else f"${printing.latex(p)}$" for p in self.parts
        )

    @property
    def html(self) -> str:
        return "".join(
            text_html(p) if isinstance(p, str) else mathml(printing.latex(p)) for p in self.parts
        )


@dataclass(frozen=True)
class Equation:
    """`left relation right`, and then a remark such as "for t < 1"."""

    left: Expr
    right: Expr
    relation: str = "eq"  # or le, ge, lt, gt, in
    remark: Sentence | None = None

    @property
    def parts(self) -> tuple[str | Expr, ...]:
        return (self.left, self.right, *(self.remark.parts if self.remark else ()))

    @property
    def text(self) -> str:
        formula = printing.text(op(self.relation, self.left, self.right))
        return f"{formula}   {self.remark.text}" if self.remark else formula

    @property
    def latex(self) -> str:
        formula = printing.latex(op(self.relation, self.left, self.right))
        return (
            rf"{formula}\allowbreak\qquad\text{{{self.remark.latex}}}" if self.remark else formula
        )


Entry = Sentence | Equation


def say(*parts: str | Expr) -> Sentence:
    return Sentence(parts)


@dataclass(frozen=True)
class Section:
    key: str
    title: str
    entries: tuple[Entry, ...]

    @classmethod
    def of_sentences(cls, key: str, title: str, sentences: Iterable[str]) -> Section:
        return cls(key, title, tuple(map(say, sentences)))

    @property
    def equations(self) -> list[Equation]:
        return [entry for entry in self.entries if isinstance(entry, Equation)]


def as_text(sections: Iterable[Section]) -> str:
    return "\n\n".join("\n".join(_text_lines(section)) for section in sections) + "\n"


def _text_lines(section: Section) -> Iterator[str]:
    yield from (section.title, "-" * len(section.title))
    for entry in section.entries:
        if isinstance(entry, Sentence):
            yield from _folded(entry, "")
        elif entry.remark and len(INDENT + entry.text) > WIDTH:
            yield from fold_formula(replace(entry, remark=None).text, INDENT)
            yield from _folded(entry.remark, 2 * INDENT)
        else:
            yield from fold_formula(entry.text, INDENT)


def _folded(sentence: Sentence, indent: str) -> list[str]:
    """A short formula stays on one line."""
    parts = (part if isinstance(part, str) else _unbroken(part) for part in sentence.parts)
    return [line.replace(_TIE, " ") for line in fold_prose("".join(parts), indent)]


def _unbroken(expr: Expr) -> str:
    text = printing.text(expr)
    return text.replace(" ", _TIE) if len(text) < WIDTH // 2 else text


def as_latex(sections: Iterable[Section]) -> str:
    """A whole document, which needs only pdflatex and amsmath."""
    lines = [_PREAMBLE]
    for section in sections:
        lines.append(f"\n\\section*{{{latex_prose(section.title)}}}")
        lines += [
            f"\\begin{{formula}}{entry.latex}\\end{{formula}}"
            if isinstance(entry, Equation)
            else f"\n{entry.latex}"
            for entry in section.entries
        ]
    return "\n".join([*lines, r"\end{document}", ""])


def as_html(sections: Iterable[Section]) -> str:
    """A fragment, with formulas in MathML."""
    parts = (
        f"<h3>{escape(section.title)}</h3>\n" + "\n".join(map(_entry_html, section.entries))
        for section in sections
    )
    return f"<div {PLAIN}>\n" + "\n".join(parts) + "\n</div>"


def _entry_html(entry: Entry) -> str:
    if isinstance(entry, Sentence):
        return f"<p>{entry.html}</p>"
    formula = mathml(replace(entry, remark=None).latex, display=True)
    remark = f"&emsp;&emsp; {entry.remark.html}" if entry.remark else ""
    return f'<div class="formula" style="{_FORMULA_STYLE}">{formula}{remark}</div>'


def as_dict(sections: Iterable[Section]) -> dict[str, Any]:
    """By key, in order."""
    return {
        section.key: {
            "title": section.title,
            "entries": [
                {"kind": type(entry).__name__.lower(), "text": entry.text, "latex": entry.latex}
                for entry in section.entries
            ],
        }
        for section in sections
    }
