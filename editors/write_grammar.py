"""Writes the TextMate grammar from the patterns of the Pygments lexer.

python editors/write_grammar.py
"""

import json
from pathlib import Path

from dslc.dsl.highlighting import RULES

GRAMMAR = Path(__file__).parent / "vscode" / "syntaxes" / "oc.tmLanguage.json"


def grammar() -> str:
    patterns = [{"name": f"{rule.scope}.oc", "match": rule.pattern} for rule in RULES]
    whole = {"name": "dslc model", "scopeName": "source.oc", "fileTypes": ["oc"]}
    return json.dumps({**whole, "patterns": patterns}, indent=2) + "\n"


if __name__ == "__main__":
    GRAMMAR.write_text(grammar(), encoding="utf-8")
