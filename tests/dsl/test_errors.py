"""Mistakes get a message that names the cause, the place and a way out."""

import random
from pathlib import Path

import pytest

import dslc
from dslc.examples import shipped
from dslc.solvers.prepared import prepare

SCALAR = "horizon 1\nstate x = 1\ncontrol u\nnoise W\n"
MOVING = SCALAR + "dx = u dt + dW\n"
VECTOR = "horizon 1\nstate x[2] = [1, 2]\ncontrol u[2]\nnoise W[2]\ndx = u dt\n"


def test_the_whole_message_and_several_at_a_time():
    with pytest.raises(dslc.ModelError) as caught:
        dslc.parse(SCALAR + "param sigma = 1\ndx = u dt + Sigma dW\nterminal cost u^2")
    assert str(caught.value).splitlines() == [
        "<text>:6:13: error: `Sigma` is not declared",
        "    6 | dx = u dt + Sigma dW",
        "      |             ^^^^^",
        "      = hint: did you mean `sigma`?",
        "",
        "<text>:7:15: error: a terminal cost cannot depend on the control `u`",
        "    7 | terminal cost u^2",
        "      |               ^",
    ]


def test_syntax_errors_come_together_even_after_an_unclosed_bracket():
    with pytest.raises(dslc.ModelError) as caught:
        dslc.parse(SCALAR + "dx = (u dt\nrunning cost 2x\nminimize x")
    assert [d.span.line for d in caught.value.diagnostics] == [5, 6, 7]


@pytest.mark.parametrize(
    ("text", "marked", "words"),
    [
        (MOVING + "running cost 2x", "x", "`2*x`"),
        (VECTOR + "running cost x^T*x", "x^T", "`x'`"),
        (VECTOR + "param T = 1\nrunning cost x^T x", "^T", "not the transpose"),
        (SCALAR + "x' = u", "x'", "`dx/dt = u`"),
        (SCALAR + "dx/x = u dt + dW", "dx/x", "`dx = x*(u dt + dW)`"),
        (MOVING + "param A = [1 2; 3 4]", ";", "[[1, 2], [3, 4]]"),
        (MOVING + "param v = [1 -2]", "-", "could start a new entry"),
        (MOVING + "running cost 2ⁿ", "ⁿ", "with `^`"),
        (MOVING + "param pi = 3\nrunning cost π", "π", "your own `pi`"),
        (MOVING + "noise Y, Z correlation 0.5", "0.5", "`noise W[2] correlation 0.5`"),
        (MOVING + "minimize x^2", "x^2", "`running cost x^2`"),
        (MOVING + "state y = 1 in [0, 2]", "in [0, 2]", "`region y in [0, 2]`"),
        (SCALAR + "dx = u dt +\nrunning cost x", "+", "runs on into the next line"),
        (SCALAR + "dx/dt = u + dW", "dW", "takes no differentials"),
        (SCALAR + "dx = u", "u", "`dx = (u) dt`"),
        (SCALAR + "dx = dW*dW", "dW*dW", "cannot multiply each other"),
        (SCALAR, "x", "has no equation"),
        (MOVING + "dx = 0", "dx", "line 5 already"),
        (MOVING + "runing cost x", "runing", "`running`"),
        (MOVING + "sigma = 2", "sigma", "`param sigma = ...`"),
        (MOVING + "running cost ln(x)", "ln(x)", "`log(x)`"),
        (MOVING + "running cost x/(1 - 1) + 1/0", "1/0", "divides by zero"),
        (MOVING + "param a = b, b = a", "a", "defined by itself"),
        (MOVING + "param dx = 1", "dx", "the differential of `x`"),
        (MOVING + "param t = 1", "t", "reserved"),
        (MOVING + "param a = x", "x", "use `let`"),
        (MOVING + "control v in [1, -1]", "[1, -1]", "is empty"),
        (VECTOR + "running cost x*x", "x*x", "`a'*b`"),
        (VECTOR + "running cost x", "x", "must be a scalar"),
        (VECTOR + "running cost x[3]", "x[3]", "past the end"),
        (MOVING + "jump N rate 1 size J ~ normal(0, 1)\nrunning cost J", "J", "jump size"),
        (SCALAR + "dx = x(t - 1) dt", "x(t - 1)", "a delay is not in the language"),
        (MOVING + "impulse control v", "impulse", "not in the language"),
        (MOVING + "unknown b ~ normal(0, 1)", "unknown b ~ normal(0, 1)", "in neither the drift"),
        (MOVING + "param a = 9^9^9", "9^9^9", "overflows"),
        (MOVING + "state y[10^9] = 0", "[10^9]", "limit"),
        (MOVING + "param a = sum(sum(1 for i in 1..9999) for j in 1..9999)", "1..9999", "limit"),
        (MOVING + "running cost " + "(" * 200 + "x" + ")" * 200, "(", "nested past the limit"),
    ],
    ids=lambda part: part.splitlines()[-1][:40],
)
def test_a_mistake_is_marked_and_explained(text, marked, words):
    with pytest.raises(dslc.ModelError) as caught:
        dslc.parse(text)
    first = caught.value.diagnostics[0]
    assert first.span.text == marked
    assert words in str(first)


@pytest.mark.parametrize("doubling", ["let a{j} = [a{i}, a{i}]", "let f{j}(z) = f{i}(f{i}(z))"])
def test_what_doubles_a_hundred_times_is_refused(doubling):
    lines = [doubling.format(i=i, j=i + 1) for i in range(100)]
    lines += ["let a0 = x", "let f0(z) = sin(z)", "running cost f100(x)" * ("f{j}" in doubling)]
    with pytest.raises(dslc.ModelError, match="past the limit"):
        dslc.parse(MOVING + "\n".join(lines))


def mangled(text, rng):
    pieces = [
        *"()[]{},'^*/+-=~.:;\n",
        " in ",
        "..",
        " dt",
        "0",
        "inf",
        " for ",
        "x",
        "u",
        "t",
        "-1",
    ]
    for _ in range(rng.randint(1, 3)):
        at, other = rng.randrange(len(text)), rng.randrange(len(text))
        insert = rng.choice([rng.choice(pieces), "", text[other : other + rng.randint(1, 12)]])
        text = text[:at] + insert + text[at + rng.randint(0, 4) :]
    return text


def test_mangled_models_compile_or_are_refused_but_never_crash(monkeypatch):
    rng, refused = random.Random(0), 0
    monkeypatch.chdir(Path(shipped()["lqg"]).parent)
    texts = [path.read_text(encoding="utf-8") for path in shipped().values()]
    for _ in range(600):
        try:
            prepare(dslc.parse(mangled(rng.choice(texts), rng)))
        except dslc.ModelError as error:
            refused += bool(str(error))
    assert 200 < refused < 600
