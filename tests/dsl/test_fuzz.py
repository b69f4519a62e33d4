"""Whatever the text, the outcome is a checked model or a ModelError."""

import random
import re
import warnings

import pytest

import dslc
from dslc.dsl.functions import BUILT_IN
from dslc.dsl.tables import parse_table
from dslc.dsl.text import KEYWORDS
from dslc.examples import shipped
from dslc.solvers.prepared import prepare

ROUNDS, SEED = 120, 0
TOKEN = re.compile(r"\w+(?:\.\d+)?|\n|\S")
WORDS = [
    *KEYWORDS,
    *BUILT_IN,
    *"()[]{},'=~^*/+-<>:²·×\"\n",
    *("in", "for", "if", "and", "or", "not", "at", "rate", "cost", "reward", "dt", "t", ".."),
    *("0", "1", "-1", "0.5", "inf", "-inf", "1e308", "1e-320", "[1, 2]", "eye(2)", "(1..0)"),
]
DECLARED = """
param A = [[2, 1], [1, 3]], b = [1, 2], c = 0.5
state x = 1, y[2] = b, k = 1 in 1..2
control u, v[2] in [-1, 1]
noise W
jump N rate 1 size J ~ normal(0, 1)
dk = dN
"""
LEAVES = re.split(
    " ", "x t c 1 2 k u 0 -1 y[1] v[2] A b y v inf 1e308 1..2 1..0 y' x>0 p q J dW dt"
)
CONSTANTS = re.split(" ", "1 2 c 0.5 0 -1 2 A b inf 1e308 1e-320 1..2 1..0 ones(2,0) b'")
FORMS = [
    *(f"(# {op} #)" for op in re.split(" ", "+ - * / ^ .* ./ .^ < == and or .. · ×")),
    *("-#", "(#)'", "[#, #]", "[[#, #], [#, #]]", "(#)[#]", "(#)[#, :]", "if(#, #, #)"),
    *("sum(# for i in #)", "max(# for i in #)", "[# for i in #]", "(not #)"),
    *(f"{name}({', '.join('#' * count)})" for name in BUILT_IN for count in (1, 2)),
    *("clip(#, #, #)", "interp(#, #, #)", "linspace(#, #, #)"),
]
# `#` is any expression and `$` a constant one.
STATEMENTS = """
running cost #; terminal cost #; discount $; risk aversion $; param p = $; let q = #; let f(z) = #
state s = $ periodic [$, $] | ds = dt; state s[$] = $ in $..$ | ds = 0; state s = $ | ds/dt = #
state s = 0 | ds = # dt + # dW + # dN; control w in [#, #]; control w[$] in {$, $}; control w in $
noise Z[$] correlation $; jump M[$] rate # size H ~ choice(#, #) cost #; region y in [$, $]
jump M rate # size H ~ uniform(#, #) cost H*#; jump M rate 1 size H ~ exponential(#) cost #
constraint # <= #; terminal constraint # == #; reflect # >= # cost #; stop when # < # cost #
stop optimally at $ cost #; stop adversarially cost #; stop at rate # cost #; guess v[$] = #
fail v[$] at rate # stuck at # cost #; fail u adversarially cost #; solver ilqg(steps = $)
expect V = #; expect control v = $ within $; expect value = $; explore $
unknown p ~ normal($, $) | running cost p'*#; unknown p[$] ~ normal($, $) | learn p by ema($)
unknown f(u) ~ gp(prior = #, window = $, noise = $) | running cost f(#)
unknown f(x, u) ~ gp(length = $, scale = $) | truth f(x, u) = # | running cost f(x, u)
unknown p ~ normal(0, 1) | truth p = switch([#, #], rate = $) | running cost p*x
unknown p ~ normal(0, 1) | truth p = switch($, at = $) | explore $ | running cost #
unknown p ~ normal(b, 1) | truth p ~ uniform(#, #) | running cost #
"""


def expression(chance, leaves, depth):
    if depth == 0 or chance.random() < 0.45:
        return f"({chance.choice(leaves)})"
    form = chance.choice(FORMS[:26] if chance.random() < 0.6 else FORMS)
    return re.sub("#", lambda _: expression(chance, leaves, depth - 1), form)


def generated(chance):
    forms = re.split("[;\n]", STATEMENTS.strip())
    lines = "\n".join(chance.sample(forms, chance.choice([1, 1, 2]))).replace("|", "\n")
    lines += "\nhorizon " + chance.choice(["1", "1", "1", "inf", "$", "free in [$, $]"])
    depth = chance.choice([0, 1, 2, 3])
    slots = {
        "#": LEAVES[: chance.choice([6, 11, 19, 99])],
        "$": CONSTANTS[: chance.choice([4, 7, 99])],
    }
    lines = re.sub("[#$]", lambda slot: expression(chance, slots[slot[0]], depth), lines)
    return f"{DECLARED}dx = u dt + x dW + J dN\ndy/dt = A*y + v\nrunning cost u^2\n{lines}"


def mutated(chance):
    path = chance.choice([p for p in shipped().values() if "load(" not in p.read_text("utf-8")])
    tokens = TOKEN.findall(re.sub("#.*", "", path.read_text("utf-8")))
    for _ in range(chance.choice([1, 1, 2, 4])):
        at = chance.randrange(len(tokens))
        new = chance.choice([[], [chance.choice(WORDS)], [chance.choice(tokens)]])
        tokens[at : at + chance.choice([0, 1, 1])] = new
    return re.sub(r"(?<=[.<>=]) (?=[.*=/^])", "", " ".join(tokens))


def outcome(work, text):
    try:
        with warnings.catch_warnings(action="error"):
            work(text)
    except dslc.ModelError as error:
        assert "error: " in str(error)
        return "refused"
    except Exception as error:
        raise AssertionError(text) from error
    return "accepted"


@pytest.mark.parametrize("make", [generated, mutated])
def test_models(make):
    texts = (make(random.Random(f"{SEED} {i}")) for i in range(ROUNDS))
    outcomes = {outcome(lambda text: prepare(dslc.parse(text)), text) for text in texts}
    assert outcomes == {"accepted", "refused"}


def test_tables():
    chance = random.Random(SEED)
    pieces = [
        *',,;;\t \n\n\n"#%$.-()e²٣\0',
        *re.split(" ", "1 2 1.5 2,5 1.234 NA a Total inf 1e999"),
    ]
    texts = ("".join(chance.choices(pieces, k=chance.randrange(14))) for _ in range(20 * ROUNDS))
    outcomes = {outcome(lambda text: parse_table(text, "t.csv"), text) for text in texts}
    assert outcomes == {"accepted", "refused"}
