"""Spells names and prose for pdflatex, which knows little beyond ASCII, and folds plain text."""

from __future__ import annotations

import functools
import re
import textwrap
import unicodedata

WIDTH = 100
_GREEK = (
    *("alpha", "beta", "gamma", "delta", "epsilon", "zeta", "eta", "theta", "iota", "kappa"),
    *("lambda", "mu", "nu", "xi", "pi", "rho", "sigma", "tau", "upsilon", "phi", "chi", "psi"),
    *("omega", "Gamma", "Delta", "Theta", "Lambda", "Xi", "Pi", "Sigma", "Phi", "Psi", "Omega"),
)
GREEK_LETTERS = {
    "\\" + word: unicodedata.lookup(
        f"GREEK {'SMALL' if word.islower() else 'CAPITAL'} LETTER {word.upper().replace('MB', 'M')}"
    )
    for word in _GREEK
}
_SIGNS = {
    **{"∇": r"\nabla", "∞": r"\infty", "≤": r"\le", "≥": r"\ge", "×": r"\times", "−": "-"},
    **{"·": r"\cdot", "<": "<", ">": ">", "|": "|", "\\": r"\backslash", "~": r"\sim"},
    **{"{": r"\{", "}": r"\}", "²": "{}^2"},
}
_ESCAPES = {**{c: "\\" + c for c in "#$%&_"}, "^": r"\^{}", '"': "''", "[": "{[}", "]": "{]}"}
_ESCAPES |= {"ß": r"\ss{}", "ø": r"\o{}", "æ": r"\ae{}", "å": r"\aa{}", "ł": r"\l{}"}
_ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0307\u0308\u030c\u0327", "`'^~=.\"vc", strict=True)
)


def _greek(word: str) -> str | None:
    """The command for a Greek letter, spelled out or written as such."""
    if len(word) == 1:
        found = re.fullmatch(r"GREEK (SMALL|CAPITAL) LETTER (\w+)", unicodedata.name(word, ""))
        word = found[2].lower().replace("lamda", "lambda") if found else ""
        word = word.capitalize() if found and found[1] == "CAPITAL" else word
    return "\\" + word if word in _GREEK else None


def _character(character: str) -> str:
    if sign := _SIGNS.get(character) or _greek(character):
        return rf"\ensuremath{{{sign}}}"
    if character.isascii() or character in _ESCAPES:
        return _ESCAPES.get(character, character if character.isprintable() else " ")
    letter, *marks = list(unicodedata.normalize("NFD", character))
    if letter.isascii() and letter.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{letter}}}"
    return rf"\unicodechar{{{ord(character):04X}}}"


def latex_prose(text: str) -> str:
    """Whatever the text holds stays text. Words between backquotes are set as code."""
    pieces = ["".join(map(_character, piece)) for piece in re.split(r"`([^`]*)`", text)]
    return "".join(rf"\texttt{{{p}}}" if i % 2 else p for i, p in enumerate(pieces))


def plain_prose(latex: str) -> str:
    """The text back from `latex_prose`."""
    latex = re.sub(r"\\unicodechar\{(\w+)\}", lambda found: chr(int(found[1], 16)), latex)
    spelled = _spelled_characters() if "\\" in latex else {}
    for command in spelled.keys() & re.findall(r"\\_|\\(?:\w+|.)\{.*?\}", latex):
        latex = latex.replace(command, spelled[command])
    return latex


@functools.cache
def _spelled_characters() -> dict[str, str]:
    codes = (*range(0x20, 0x3CA), *range(0x1E00, 0x1F00), *map(ord, _SIGNS))
    return {_character(chr(code)): chr(code) for code in codes}


def latex_name(name: str) -> str:
    """One group, so that a subscript or a power may follow."""
    if found := re.fullmatch(r"([^\W\d_]+)(\d+)", name):
        return f"{{{latex_name(found[1])}_{{{found[2]}}}}}"
    if len(name) == 1 and name.isascii() and name.isalpha():
        return name
    return f"{{{greek}}}" if (greek := _greek(name)) else rf"\textit{{{latex_prose(name)}}}"


def fold_prose(text: str, indent: str) -> list[str]:
    return textwrap.wrap(
        text, WIDTH, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False
    )


def fold_formula(text: str, indent: str) -> list[str]:
    """Breaks at the spaces that lie in the fewest brackets, before a sign if it can."""
    lines, depth, margin = [], 0, indent
    while len(margin) + len(text) > WIDTH:
        room = WIDTH - len(margin)
        options = [(1_000, -room, depth)]
        for i, character in enumerate(text[: room + 1]):
            depth += (character in "([{") - (character in ")]}")
            if character == " " and i > room // 3:
                natural = text[i + 1 : i + 3] in ("+ ", "- ", "= ") or text[i - 1] == ","
                options.append((depth + 5 * (not natural), -i, depth))
        _, cut, depth = min(options)
        lines.append(margin + text[:-cut])
        text, margin = text[-cut:].lstrip(), indent + "    "
    return [*lines, margin + text]
