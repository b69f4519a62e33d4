"""The LaTeX that `printing` writes, as MathML, which browsers typeset with no script or font file.

Browsers never break a formula, so it is cut into several before each sign that TeX could break at.
"""

from __future__ import annotations

import re
from collections import deque
from html import escape

from dslc.compiler.derivation.typography import GREEK_LETTERS, plain_prose

SHORT = 7  # symbols of a formula that is kept whole

_TOKEN = re.compile(r"\\[a-zA-Z]+\*?|\\.|[0-9]+(?:\.[0-9]+)?|.", re.DOTALL)
_BINARY = {
    **{"+": "+", "-": "−", "=": "=", "<": "<", ">": ">", r"\le": "≤", r"\ge": "≥", r"\ne": "≠"},
    **{r"\in": "∈", r"\odot": "⊙", r"\oslash": "⊘", r"\times": "×"},
}
_OPENING = {"(": "(", "[": "[", r"\{": "{", r"\lvert": "|", r"\lVert": "‖"}
_CLOSING = {")": ")", "]": "]", r"\}": "}", r"\rvert": "|", r"\rVert": "‖"}
_UPRIGHT = {r"\infty": "∞", r"\partial": "∂", r"\nabla": "∇", r"\top": "⊤", r"\circ": "∘", "*": "∗"}
_SPACES = {r"\,": 0.17, "\\ ": 0.25, r"\quad": 1}
_WORDS = {
    r"\text": "<mtext>{}</mtext>",
    r"\textit": '<mtext style="font-style:italic">{}</mtext>',
    r"\mathbf": '<mtext style="font-weight:bold">{}</mtext>',
    r"\mathrm": '<mi mathvariant="normal">{}</mi>',
    r"\operatorname": "<mi>{}</mi>",
    r"\operatorname*": '<mo movablelimits="false" lspace="0" rspace=".17em">{}</mo>',
}
_SIZES = {r"\bigl": 1.2, r"\bigr": 1.2, r"\Bigl": 1.8, r"\Bigr": 1.8}
_ENDS = ("}", r"\right", r"\end", "&", r"\\")
_INFIX = '<mo form="infix">'


def mathml(latex: str, display: bool = False) -> str:
    pieces, atoms = [""], _Reader(latex).atoms()
    for atom in atoms:
        if len(atoms) > SHORT and (atom.startswith(_INFIX) or pieces[-1].endswith(",</mo>")):
            pieces.append("")
        pieces[-1] += atom
    start = '<math displaystyle="true">' if display else "<math>"
    return "<wbr>".join(f"{start}{piece}</math>" for piece in pieces)


def _fence(token: str, size: float | None = None) -> str:
    """It grows with its content where it has no size."""
    sized = f' minsize="{size}em" maxsize="{size}em"' * (size is not None and size > 1)
    form, marks = ("prefix", _OPENING) if token in _OPENING else ("postfix", _CLOSING)
    stretchy = "false" if size == 1 else "true"
    return (
        f'<mo form="{form}" stretchy="{stretchy}"{sized} lspace="0" rspace="0">{marks[token]}</mo>'
    )


class _Reader:
    def __init__(self, latex: str) -> None:
        self.tokens = deque(_TOKEN.findall(latex))

    def atoms(self) -> list[str]:
        """Up to the end of the enclosing group."""
        found: list[str] = []
        while self.tokens and self.tokens[0] not in _ENDS:
            token = self.tokens.popleft()
            if token in ("_", "^"):
                base = found.pop()
                is_under = token == "_" and base.startswith("<mo movablelimits")
                tag = "munder" if is_under else "msub" if token == "_" else "msup"
                found.append(f"<{tag}>{base}{self._atom(self.tokens.popleft())}</{tag}>")
            elif token in _BINARY:
                last = next((atom for atom in reversed(found) if "<mspace" not in atom[:7]), "")
                is_operand = last and not last.startswith((_INFIX, '<mo form="prefix"', "<mo>"))
                opening = _INFIX if is_operand else '<mo form="prefix">'
                found.append(f"{opening}{escape(_BINARY[token])}</mo>")
            elif token != " ":
                found.append(self._atom(token))
        return found

    def _atom(self, token: str) -> str:
        take = self.tokens.popleft
        if token in _WORDS:
            return _WORDS[token].format(escape(plain_prose(self._raw())).replace(" ", "&nbsp;"))
        if token in _OPENING or token in _CLOSING or token in _SIZES:
            return _fence(take(), _SIZES[token]) if token in _SIZES else _fence(token, 1)
        if token in _SPACES:
            return f'<mspace width="{_SPACES[token]}em"></mspace>'
        match token:
            case "{":
                atoms, _ = self.atoms(), take()
                return atoms[0] if len(atoms) == 1 else f"<mrow>{''.join(atoms)}</mrow>"
            case r"\frac":
                return f"<mfrac>{self._atom(take())}{self._atom(take())}</mfrac>"
            case r"\sqrt":
                return f"<msqrt>{self._atom(take())}</msqrt>"
            case r"\left":
                left, atoms, _, right = take(), self.atoms(), take(), take()
                return f"<mrow>{_fence(left)}{''.join(atoms)}{_fence(right)}</mrow>"
            case r"\begin":
                return self._table()
        return _symbol(token)

    def _raw(self) -> str:
        """A group's own text."""
        words, depth = [self.tokens.popleft()], 1
        while depth:
            words.append(self.tokens.popleft())
            depth += (words[-1] == "{") - (words[-1] == "}")
        return "".join(words[1:-1])

    def _table(self) -> str:
        self._raw(), self._raw()
        cells = ""
        while True:
            cells += f"<mtd>{''.join(self.atoms())}</mtd>"
            if (mark := self.tokens.popleft()) == r"\end":
                self._raw()
                return f"<mtable><mtr>{cells}</mtr></mtable>"
            cells += "</mtr><mtr>" * (mark == r"\\")


def _symbol(token: str) -> str:
    if token == r"\sum":
        return '<mo movablelimits="false">∑</mo>'
    if token[0].isdigit():
        return f"<mn>{token}</mn>"
    letter = _UPRIGHT.get(token) or GREEK_LETTERS.get(token, token)
    if token in _UPRIGHT or token in ("/", ".") or token[1:2].isupper():
        return f'<mi mathvariant="normal">{escape(letter)}</mi>'
    return f"<mi>{letter}</mi>" if letter.isalpha() else f"<mo>{escape(letter)}</mo>"
