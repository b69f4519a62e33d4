"""Textbook problems with closed forms, at random parameters and scales."""

from math import erfc, exp, factorial, log, sqrt, tanh

import numpy as np
from scipy.linalg import expm

from known_answers.case import Case, one_of, pick, unit


def normal(x):
    return erfc(-x / sqrt(2)) / 2


def call(S, K, r, drift, variance, T):
    d = (log(S / K) + drift * T + variance / 2) / sqrt(variance)
    return exp(-r * T) * (S * exp(drift * T) * normal(d) - K * normal(d - sqrt(variance)))


def market(rng):
    K = unit(rng)
    S, r, sigma, T = (
        K * pick(rng, 0.85, 1.2),
        pick(rng, 0.02, 0.1),
        pick(rng, 0.15, 0.5),
        pick(rng, 0.3, 3),
    )
    text = f"param K = {K}, r = {r}, sigma = {sigma}\ndiscount r\nstate S = {S}\nnoise W\n"
    return text, S, K, r, sigma, T


def jump_call(rng):
    text, S, K, r, sigma, T = market(rng)
    rate, m, s = pick(rng, 0.2, 3), pick(rng, -0.2, 0.1), pick(rng, 0.05, 0.25)
    drift = r - rate * (exp(m + s * s / 2) - 1)
    value = sum(
        exp(-rate * T)
        * (rate * T) ** k
        / factorial(k)
        * call(S, K, r, drift + k * (m + s * s / 2) / T, sigma**2 * T + k * s * s, T)
        for k in range(80)
    )
    text += f"""horizon {T}
        jump N rate {rate} size J ~ normal({m}, {s})
        dS = {drift}*S dt + sigma*S dW + (exp(J) - 1)*S dN
        terminal reward max(S - K, 0)"""
    return text, value


def digital(rng):
    text, S, K, r, sigma, T = market(rng)
    text += f"horizon {T}\ndS = r*S dt + sigma*S dW\nterminal reward if(S > K, K, 0)"
    return text, K * exp(-r * T) * normal((log(S / K) + (r - sigma**2 / 2) * T) / (sigma * sqrt(T)))


def barrier_call(rng):
    text, S, K, r, sigma, T = market(rng)
    B = K * pick(rng, 0.6, 0.8)
    mirrored = (B / S) ** (2 * r / sigma**2 - 1) * call(B * B / S, K, r, r, sigma**2 * T, T)
    text += f"""horizon {T}
        dS = r*S dt + sigma*S dW
        stop when S <= {B} reward 0
        terminal reward max(S - K, 0)"""
    return text, call(S, K, r, r, sigma**2 * T, T) - mirrored


def early_call(rng):
    """With no dividend, a call is never exercised early, on dates or at any time."""
    text, S, K, r, sigma, T = market(rng)
    dates = f"at linspace({T}/4, {T}, 4)" * int(rng.integers(2))
    text += f"horizon {T}\ndS = r*S dt + sigma*S dW\nstop optimally {dates} reward max(S - K, 0)"
    return text, call(S, K, r, r, sigma**2 * T, T)


def perpetual_put(rng):
    text, S, K, r, sigma, _ = market(rng)
    beta = 2 * r / sigma**2
    B = K * beta / (1 + beta)
    text += "horizon inf\ndS = r*S dt + sigma*S dW\nstop optimally reward max(K - S, 0)"
    return text, (K - B) * (B / S) ** beta if S > B else K - S


def exchange(rng):
    """Margrabe's option, on correlated assets."""
    text, S, K, _, sigma, T = market(rng)
    other, rho = pick(rng, 0.15, 0.4), pick(rng, -0.8, 0.8)
    text = text.replace("noise W", f"state P = K\nnoise W[2] correlation [[1, {rho}], [{rho}, 1]]")
    text += f"""horizon {T}
        dS = r*S dt + sigma*S dW[1]
        dP = r*P dt + {other}*P dW[2]
        terminal reward max(S - P, 0)"""
    return text, call(S, K, 0, 0, (sigma**2 + other**2 - 2 * rho * sigma * other) * T, T)


def merton(rng):
    X, R = unit(rng), float(rng.choice([0.5, 2, 3, 4.5]))
    r, excess, sigma, rho = (
        pick(rng, 0.01, 0.04),
        pick(rng, 0.02, 0.06),
        pick(rng, 0.2, 0.35),
        pick(rng, 0.1, 0.2),
    )
    T = np.inf if rng.random() < 0.3 else pick(rng, 0.5, 10)
    nu = (rho - (1 - R) * (r + (excess / sigma) ** 2 / (2 * R))) / R
    if nu < 0.02:
        return merton(rng)
    held = "X*p" if rng.random() < 0.5 else "p"
    text = (
        f"""let U(z) = z^(1 - {R})/(1 - {R})
        horizon {T}\ndiscount {rho}\nstate X = {X}\ncontrol p, c in [0, inf]\nnoise W
        dX = ({r}*X + {excess}*{held} - c) dt + {sigma}*{held} dW
        constraint X >= 0\nrunning reward U(c)\n"""
        + "terminal reward U(X)" * (np.inf > T)
    )
    return text, (1 / nu + (1 - 1 / nu) * exp(-nu * T)) ** R * X ** (1 - R) / (1 - R)


def exit_time(rng):
    """The mean time to leave an interval, with nothing to discount it."""
    L, x, mu, sigma = unit(rng), pick(rng, 0.2, 0.8), pick(rng, 0.2, 1), pick(rng, 0.4, 1)
    k = 2 * mu / sigma**2
    text = f"""param L = {L}\nhorizon inf\nstate x = {x}*L\nnoise W
        dx = {mu}*L dt + {sigma}*L dW\nrunning cost 1\nstop when x <= 0 or x >= L cost 0"""
    return text, ((1 - exp(-k * x)) / (1 - exp(-k)) - x) / mu


def execution(rng):
    """Almgren and Chriss, with cash and price written out."""
    Q, S, T, sigma = unit(rng), unit(rng), pick(rng, 0.5, 2), pick(rng, 0.1, 0.4)
    eta, gamma, final = (
        pick(rng, 0.02, 0.2) * S / Q,
        pick(rng, 0.5, 3) / (S * Q),
        pick(rng, 0.1, 2) * S / Q,
    )
    k = sqrt(gamma * (sigma * S) ** 2 / 2 * eta)
    P = k * (final + k * tanh(k / eta * T)) / (k + final * tanh(k / eta * T))
    wealth, equivalent = f"X + q*S - {final}*q^2", Q * S - P * Q * Q
    text = f"""horizon {T}\nstate q = {Q}, S = {S}, X = 0\ncontrol u\nnoise W
        dq = u dt\ndS = {sigma * S} dW\ndX = -u*(S + {eta}*u) dt\n"""
    if rng.random() < 0.5:
        return text + f"terminal reward -exp(-{gamma}*({wealth}))", -exp(-gamma * equivalent)
    return text + f"risk aversion {gamma}\nterminal reward {wealth}", equivalent


def market_maker(rng):
    """Guéant, Lehalle and Fernandez-Tapia: cash, price and exponential utility."""
    limit, A, k = int(rng.integers(2, 8)), pick(rng, 2, 20), pick(rng, 1, 3)
    gamma, sigma, T = pick(rng, 0.05, 0.5), pick(rng, 0.3, 1.5), pick(rng, 0.5, 2)
    q = np.arange(-limit, limit + 1)
    flow = A * (1 + gamma / k) ** -(1 + k / gamma) * (np.eye(len(q), k=1) + np.eye(len(q), k=-1))
    v = expm((flow - np.diag(k * gamma * sigma**2 * q**2 / 2)) * T).sum(1)
    text = f"""horizon {T}\nstate q = 0 in -{limit}..{limit}, S = 100, X = 0\ncontrol bid, ask
        noise W\njump Buy rate {A}*exp(-{k}*bid)\njump Sell rate {A}*exp(-{k}*ask)
        dq = dBuy - dSell\ndS = {sigma} dW\ndX = (S + ask) dSell - (S - bid) dBuy
        terminal reward -exp(-{gamma}*(X + q*S))"""
    return text, -(float(v[limit]) ** (-gamma / k))


def cake(rng):
    """Eating a stock that cannot go below zero, with no noise."""
    X, rho, T = unit(rng), pick(rng, 0.05, 0.5), pick(rng, 1, 5)
    text = f"""horizon {T}\ndiscount {rho}\nstate X = {X}\ncontrol c in [0, inf]
        dX/dt = -c\nconstraint X >= 0\nrunning reward sqrt(c)"""
    return text, sqrt(X * (1 - exp(-2 * rho * T)) / (2 * rho))


_CLASSICS = [
    *(jump_call, digital, barrier_call, early_call, perpetual_put, exchange),
    *(merton, exit_time, execution, market_maker, cake),
]


def draw(rng) -> Case:
    return one_of(_CLASSICS, rng)
