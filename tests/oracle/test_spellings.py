"""The same model, spelled differently, has the same oracle and the same answer."""

import math
import random
import re

import numpy as np
import pytest
from helpers import model

import dslc

# Each is a cost, in a state x and a control u. Payments are in [[ ]], and rates in << >>.
MODELS = {
    "regulator": "horizon 2; control u; noise W; x = 1.5;"
    "dx = (0.3*x + u - 1) dt + (0.2*x + 0.4) dW;"
    "running [[x^2 + x*u + 2*u^2]]; terminal [[(x - 1)^2]]",
    "endless regulator": "horizon inf; discount <<0.1>>; control u; jump N rate <<0.7>>; x = 2;"
    "dx = (x + u) dt + 0.3*x dN; running [[x^2 + u^2 - x]]; stop at rate <<0.2>> [[3*x^2]]",
    "saver": "horizon 5; discount <<0.1>>; control u in [0, inf], p; noise W; x = 10;"
    "dx = x*(0.03 + 0.05*p - u) dt + 0.25*p*x dW; running [[-2*sqrt(u*x)]]; terminal [[-x^0.5]]",
    "log saver": "horizon inf; discount <<0.1>>; control u in [0, inf]; noise W; x = 3;"
    "dx = (0.03*x - u) dt + 0.2*x dW; constraint x >= 0; running [[-log(u)]]",
    "put": "horizon inf; discount <<0.06>>; noise W; x = 36; dx = 0.04*x dt + 0.2*x dW;"
    "stop optimally [[min(x - 40, 0)]]",
    "kink": "horizon 1; control u; noise W; x = 0.3; dx = (u - x) dt + 0.5 dW;"
    "running [[u^2]]; terminal [[abs(x - 1)]]",
    "trader": "horizon 1; control u; noise W; x = 2; state S = 10, X = 0; dx = u dt; dS = 0.3 dW;"
    "dX = -u*(S + 0.1*u) dt; running [[x^2]]; terminal [[x^2 - X - x*S]]",
    "American put": "horizon 1; discount <<0.06>>; noise W; x = 36; dx = 0.06*x dt + 0.2*x dW;"
    "stop optimally [[min(x - 40, 0)]]",
    "pendulum": "horizon 2; control u; state w = 0; x = 1; dx = w dt; dw = (u - sin(x)) dt;"
    "running [[x^2 + 0.1*u^2 + u^4]]; terminal [[5*x^2 + w^2]]",
}


def respelled(template, chance):
    """The text, and the factor by which its value differs. With no chance, as it stands."""
    pick = chance.choice if chance else lambda options: options[0]
    length, push, money = (pick([1.0, 1e-3, 0.3, 1e4]) for _ in range(3))
    clock, is_reward = pick([1.0, 365.0, 0.01]), pick([False, True])
    (y, y_size), (v, v_size) = (
        pick([(name, ""), (name, "[1]")]) for name in (pick(["y", "λ", "E"]), pick(["v", "rate"]))
    )
    lines = []
    for line in map(str.strip, template.split(";")):
        if start := re.fullmatch(r"x = (\S+)", line):
            line = f"state {y}{y_size} = {start[1]}*{length}"
        elif line.startswith("dx = "):
            line = f"d{y} = {length}*({line[5:]})"
        elif line.startswith("horizon") and "inf" not in line:
            line += f"*{clock}"
        line = line.replace("control u", f"control {v}{v_size}")
        line = line.replace(" dt", f"/{clock} dt").replace(" dW", f"/sqrt({clock}) dW")
        line = re.sub("<<(.*?)>>", rf"\1/{clock}", line)
        weight = money / clock if line.startswith("running") else money
        word = "reward -" if is_reward else "cost "
        lines.append(re.sub(r"\[\[(.*)\]\]", rf"{word}{weight}*(\1)", line))
    lines += [f"let x = {y}{y_size}/{length}"]
    lines += [f"let u = {v}{v_size}/{push}"] * ("control u" in template)
    lines += ["maximize"] * is_reward
    if chance:
        chance.shuffle(lines)
    return ";".join(lines), -money if is_reward else money


def oracle(text, check=False):
    return dslc.solve(model(text), "oracle", check=check)


@pytest.mark.parametrize("name", MODELS)
def test_names_order_shapes_sign_and_units_change_nothing(name):
    def solved(chance):
        text, factor = respelled(MODELS[name], chance)
        solution = dslc.solve(model(text), check=False)
        how = solution.status, solution.result.method, sorted(solution.dropped)
        return how, solution.value() / factor, solution.error / abs(factor)

    how, value, error = solved(None)
    assert how[0] != "failed"
    for seed in range(5):
        other = solved(random.Random(f"{name} {seed}"))
        assert other[:2] == (how, pytest.approx(value, abs=error + other[2]))


@pytest.mark.parametrize("seed", range(5))
def test_a_regulator_is_the_same_in_other_coordinates_and_in_scalars(seed):
    chance = np.random.default_rng(seed)
    A, B, T, start = (chance.normal(size=shape) for shape in ((3, 3), (3, 2), (3, 3), 3))
    T *= 10.0 ** chance.integers(-2, 3, (3, 1))
    common = f"horizon {'inf' if seed % 2 else 2}; discount 0.2; param A = 0, B = 0, T = 0, s = 0;"
    vectors = "state x[3] = s; control u[2]; dx/dt = A*x + B*u; running cost x'*x + u'*u"
    scalars = (
        "state c = (T*s)[3], a = (T*s)[1], b = (T*s)[2]; control q, p; let x = inv(T)*[a, b, c];"
        "let v = T*(A*x + B[:, 1]*p + B[:, 2]*q); da/dt = v[1]; db/dt = v[2]; dc/dt = v[3];"
        "running cost sum(x[i]^2 for i in 1..3); running cost norm([p, q])^2"
    )
    first, second = (
        dslc.solve(model(common + text, A=A, B=B, T=T, s=start), "oracle", check=False)
        for text in (vectors, scalars)
    )
    assert second.value() == pytest.approx(first.value(), rel=1e-7)
    assert [second.control["p"], second.control["q"]] == pytest.approx(first.control["u"], rel=1e-6)


WEALTH = "horizon inf; discount 0.1; state X = 10; noise W;"
SHARES = WEALTH + "control p, c in [0, inf]; dX = X*(0.03 + 0.05*p - c) dt + 0.25*p*X dW;"
AMOUNTS = WEALTH + "control p, c in [0, inf]; dX = X*(0.03 + (0.05*p - c)/X) dt + 0.25*p dW;"


@pytest.mark.parametrize(
    ("text", "value"),
    [
        (SHARES + "running reward log(c*X)", -5),
        (SHARES + "running reward log(c) + log(X)", -5),
        (SHARES + "running reward sum(log([c, X]))", -5),
        (SHARES + "running reward -2*log(1/sqrt(c*X))", -5),
        (AMOUNTS + "constraint 0 <= 2*X; running reward log(c/X) + log(X)", -5),
        (AMOUNTS + "running reward log(c/X) + log(X)", -5),
        (SHARES + "running reward -1/c/X", -0.1 / 0.07**2),
        (SHARES + "running reward sqrt(c)*X^0.5", math.sqrt(10 / 0.13)),
        (AMOUNTS + "stop when X <= 0 reward 0; running reward sqrt(c)", math.sqrt(10 / 0.13)),
    ],
)
def test_utilities(text, value):
    solution = oracle(text, check="stop" in text)
    assert (solution.result.method, solution.value()) == ("Merton's solution", pytest.approx(value))
    assert solution.status != "failed"


STOCK = "horizon inf; discount 0.06; state S = 36; noise W; dS = 0.06*S dt + 0.2*S dW;"


@pytest.mark.parametrize(
    "payoff",
    [
        *("if(S < 40, 40 - S, 0)", "(40 - S)*(S < 40)", "40 - min(S, 40)", "max([40 - S, 0])"),
        *("(abs(40 - S) + 40 - S)/2", "clip(40 - S, 0, 40)", "interp(S, [0, 40, 99], [40, 0, 0])"),
        "if(S < 35, 40 - S, -7)",  # it differs only where nobody stops
    ],
)
def test_payoffs(payoff):
    solution = oracle(STOCK + f"stop optimally reward {payoff}")
    assert solution.value() == pytest.approx(10 * (30 / 36) ** 3)


@pytest.mark.parametrize(
    "text",
    [
        STOCK + "stop optimally reward if(S < 20, 40 - S, 0)",
        STOCK + "stop optimally reward max(40 - S, 0) + 5*(abs(S - 50) < 1e-6)",
        STOCK + "stop optimally reward max(40 - S, 0.001)",
        STOCK + "stop optimally reward min(40 - S, 35)",
        SHARES + "running reward c^0.9*(1 - p)^0.9*X^0.5",
        SHARES + "running reward -1/(X*(0.7 - c))",
        SHARES + "running reward sqrt(c*X); constraint X*(1 - t) >= 0",
        AMOUNTS + "stop when X <= 0 reward 1; running reward sqrt(c)",
    ],
)
def test_a_near_miss_is_not_taken_for_the_oracles_model(text):
    with pytest.raises(dslc.ModelError, match="does not apply"):
        oracle(text)
