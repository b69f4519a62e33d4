"""The highlighter reads a model as the parser does."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from pygments.token import Keyword, Name, Number, Operator

import dslc
from dslc import terminal
from dslc.dsl import functions, highlighting, parser, text
from dslc.dsl.highlighting import ModelLexer
from dslc.examples import shipped

ROOT = Path(__file__).parents[2]
AWKWARD = """PARAM rate = 1, cost = 2, size = 3, state = 4, at = 5, discount = 6, by = 1e-3
Horizon free in [1, 2]
horizon at
state k = 0 in -5..5, a = 0 periodic [-pi, pi], θ₁ = 1., running = 2
control u[2] in {0, 1}, reward in [0, inf]
noise W[2] correlation [[1, 0], [0, 1]]
jump N rate rate size size ~ normal(0, 1)cost cost
dk = dN # stop when
da/dt = a² + 2.*rate +
  discount * state
dq[i] = (cost)dt + rate dW[i] for i in 1..2
let f(z) = sum(z[i]
  for i in 1..2)
Minimise
running cost cost + if(k > 0 and not a < 1 or rate == 1, 1, .5)
terminal reward reward
terminal constraint k == 0
constraint size >= 0
discount -0.1
risk aversion rate
region a in [0, 1]
reflect a >= 0 cost rate
stop at rate rate cost cost
stop when cost <= 0 reward rate
stop optimally at [1, 2] reward size
stop adversarially cost at
fail u[1] at rate rate stuck at at cost cost
fail u adversarially reward 1
unknown b ~ normal(5, 1)
learn b by ema(0.9)
explore -0.005
truth b = switch([1, 2], rate = 1.5, at = [0.3])
solver path-integral(steps = 2)
guess u = load("rate # 1.csv")
expect value = 1 within by
expect control u = 1
expect V = state
"""
TEXTS = {"awkward": AWKWARD} | {name: path.read_text("utf-8") for name, path in shipped().items()}


def parsed_tokens(source):
    for statement in text.statements(text.make_source("", source)):
        for token in parser._parser("start").parse_interactive(statement.text).iter_parse():
            yield statement.span.start + token.start_pos, token


def is_keyword(token):
    return token.isalpha() and token.type not in ("NAME", "DIFFERENTIAL", "SOLVER_NAME")


@pytest.mark.parametrize("name", TEXTS)
def test_keywords_names_and_numbers_are_the_parsers(name):
    words = list(ModelLexer().get_tokens_unprocessed(TEXTS[name]))
    assert "".join(word for _, _, word in words) == TEXTS[name]
    kinds = [kind for _, kind, word in words for _ in word]
    for start, token in parsed_tokens(TEXTS[name]):
        (kind, *others), where = set(kinds[start : start + len(token)]), (token, start)
        assert (kind in (Keyword, Operator.Word)) == is_keyword(token), where
        wanted = {"NAME": Name, "NUMBER": Number, "DIFFERENTIAL": Name.Variable.Magic}
        assert token.type not in wanted or (kind in wanted[token.type] and not others), where


def test_every_keyword_and_function_is_covered():
    grammar = (ROOT / "dsl" / "grammar.lark").read_text("utf-8")
    keywords = set(re.findall(r"(?m)^(\w+)(?:\.2)?: /.*/i$", grammar))
    assert len(keywords) > 30 and keywords <= {token.type for _, token in parsed_tokens(AWKWARD)}
    assert set(functions.BUILT_IN) <= set(highlighting.FUNCTIONS)


def test_the_textmate_grammar_is_up_to_date():
    script = runpy.run_path(ROOT / "editors" / "write_grammar.py")
    assert script["GRAMMAR"].read_text("utf-8") == script["grammar"]()


def test_the_lexer_loads_nothing_heavy():
    code = "import sys, dslc.dsl.highlighting; sys.exit(bool({'sympy', 'numpy'} & {*sys.modules}))"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_an_error_quotes_its_line_in_colour(capsys, monkeypatch):
    with pytest.raises(dslc.ModelError) as raised:
        dslc.parse("horizon 1\nstate x = 1\ndx/dt = 0\nrunning cost y")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    terminal.show_error(raised.value)
    assert "\x1b[1;35mrunning cost \x1b[0my" in capsys.readouterr().err
