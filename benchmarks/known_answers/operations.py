"""Problems of insurance, growth, queues and steering, each with a solution from its own theory."""

from math import exp, log, sqrt

import numpy as np
from scipy.integrate import quad, solve_ivp
from scipy.optimize import brentq
from scipy.special import ndtr, ndtri
from scipy.stats import ncx2

from known_answers.case import Case, one_of, pick, unit, written


def _roots(drift, variance, discount):
    """The exponents that solve the equation of a discounted Brownian motion, the positive first."""
    spread = sqrt(drift**2 + 2 * discount * variance)
    return (spread - drift) / variance, -(spread + drift) / variance


def goal(rng):
    """Browne: the best chance to reach a goal in time, with any leverage."""
    L, x, T = unit(rng), pick(rng, 0.3, 0.8), pick(rng, 0.5, 3)
    excess, sigma = pick(rng, 0.03, 0.1), pick(rng, 0.15, 0.35)
    text = f"""param L = {L}\nhorizon {T}\nstate X = {x}*L\ncontrol p\nnoise W
        dX = {excess}*p dt + {sigma}*p dW\nstop when X >= L reward 1\nstop when X <= 0 reward 0"""
    return text, ndtr(ndtri(x) + excess / sigma * sqrt(T))


def insurer(rng):
    """Browne: the least chance of ruin, by investing."""
    L, x, income, claims = unit(rng), pick(rng, 0.3, 1.5), pick(rng, 0.1, 0.5), pick(rng, 0.6, 1)
    excess, sigma = pick(rng, 0.03, 0.1), pick(rng, 0.15, 0.35)
    text = f"""param L = {L}\nhorizon inf\nstate X = {x}*L\ncontrol p\nnoise W, B
        dX = ({income}*L + {excess}*p) dt + {sigma}*p dW + {claims}*L dB\nstop when X <= 0 cost 1"""
    return text, exp(x * _roots(income, claims**2, (excess / sigma) ** 2 / 2)[1])


def ruin(rng):
    """Cramér and Lundberg's surplus, with a discounted penalty at ruin."""
    L, x, rate, rho = unit(rng), pick(rng, 0.3, 3), pick(rng, 0.5, 3), pick(rng, 0.05, 0.4)
    income = rate * pick(rng, 1.1, 1.8)
    R = brentq(lambda R: rate * R / (1 - R) - income * R - rho, 1e-9, 1 - 1e-9, xtol=1e-15)
    text = f"""param L = {L}\nhorizon inf\ndiscount {rho}\nstate X = {x}*L
        jump N rate {rate} size J ~ exponential(L)\ndX = {income}*L dt - J dN
        stop when X < 0 cost 1"""
    return text, (1 - R) * exp(-R * x)


def dividends(rng):
    """Jeanblanc and Shiryaev: pay at the highest rate above a threshold."""
    L, x, mu, sigma = unit(rng), pick(rng, 0.2, 2), pick(rng, 0.3, 1), pick(rng, 0.5, 1)
    rho, most = pick(rng, 0.1, 0.3), pick(rng, 0.5, 2)
    (up, down), (_, fade) = _roots(mu, sigma**2, rho), _roots(mu - most, sigma**2, rho)
    level = max(most / rho + 1 / fade, 0)  # of the value at the threshold
    edge = log((1 - level * down) / (1 - level * up)) / (up - down)
    text = f"""param L = {L}\nhorizon inf\ndiscount {rho}\nstate X = {x}*L\nnoise W
        control a in [0, {most}*L]\ndX = ({mu}*L - a) dt + {sigma}*L dW
        running reward a\nstop when X <= 0 reward 0"""
    if x < edge:
        return text, L * level * (exp(up * x) - exp(down * x)) / (exp(up * edge) - exp(down * edge))
    return text, L * (most / rho + (level - most / rho) * exp(fade * (x - edge)))


def storage(rng):
    """Harrison's Brownian motion between two barriers, each with its price."""
    L, x, mu, sigma = unit(rng), pick(rng, 0, 1), pick(rng, -0.5, 0.5), pick(rng, 0.3, 1)
    rho, low, high = pick(rng, 0.1, 1), pick(rng, 0.2, 2), pick(rng, 0.2, 2)
    k = np.array(_roots(mu, sigma**2, rho))
    weights = np.linalg.solve([k, k * np.exp(k)], [-low - 1 / rho, high - 1 / rho])
    text = f"""param L = {L}\nhorizon inf\ndiscount {rho}\nstate X = {x}*L\nnoise W
        dX = {mu}*L dt + {sigma}*L dW\nrunning cost X
        reflect X >= 0 cost {low}\nreflect X <= L cost {high}"""
    return text, L * (x / rho + mu / rho**2 + weights @ np.exp(k * x))


def follower(rng):
    """Beneš, Shepp and Witsenhausen: full speed towards 0."""
    L, x, sigma, rho = unit(rng), pick(rng, -1.5, 1.5), pick(rng, 0.3, 1.2), pick(rng, 0.2, 1.5)
    k = _roots(-1, sigma**2, rho)[1]
    text = f"""param L = {L}\nhorizon inf\ndiscount {rho}\nstate x = {x}*L\nnoise W
        control u in [-L, L]\ndx = u dt + {sigma}*L dW\nrunning cost x^2"""
    bend = 2 * exp(k * abs(x)) / k - 2 * abs(x) + sigma**2 + 2 / rho
    return text, L * L * (x * x / rho + bend / rho**2)


def growth(rng):
    """Ramsey's model, where the curvature of utility equals the share of capital."""
    k, alpha, sigma = pick(rng, 0.3, 6), pick(rng, 0.25, 0.6), pick(rng, 0, 0.25)
    rho, wear = pick(rng, 0.03, 0.15), pick(rng, 0.03, 0.12)
    A = ((rho + wear * (1 - alpha)) / alpha + (1 - alpha) * sigma**2 / 2) ** -alpha
    text = f"""horizon inf\ndiscount {rho}\nstate k = {k}\ncontrol c in [0, inf]\nnoise W
        dk = (k^{alpha} - {wear}*k - c) dt + {sigma}*k dW\nconstraint k >= 0
        running reward c^(1 - {alpha})/(1 - {alpha})"""
    return text, A * (k ** (1 - alpha) / (1 - alpha) + 1 / rho)


def limited_leverage(rng):
    X, R, T, most = unit(rng), float(rng.choice([0.5, 2, 4])), pick(rng, 1, 8), pick(rng, 0.2, 1)
    r, excess, sigma = pick(rng, 0.01, 0.04), pick(rng, 0.03, 0.08), pick(rng, 0.15, 0.3)
    p = min(excess / (R * sigma**2), most)
    text = f"""horizon {T}\nstate X = {X}\ncontrol p in [0, {most}]\nnoise W
        dX = ({r} + {excess}*p)*X dt + {sigma}*p*X dW\nterminal reward X^(1 - {R})/(1 - {R})"""
    return text, (X * exp((r + excess * p - R * (sigma * p) ** 2 / 2) * T)) ** (1 - R) / (1 - R)


def queue(rng):
    """Whom to admit, and how fast to serve. The answer integrates the chain's own equations."""
    room, arrivals, fee = int(rng.integers(3, 12)), pick(rng, 1, 5), pick(rng, 1, 4)
    T, effort, C, q = pick(rng, 1, 4), pick(rng, 0.1, 0.6), unit(rng), np.arange(12)

    def rate(_, V):
        rise = np.diff(V)
        admitted = np.append(arrivals * np.minimum(rise - fee, 0), 0)
        return q[: room + 1] + admitted - np.append(0, np.maximum(rise, 0) ** 2) / (4 * effort)

    run = solve_ivp(rate, (0, T), np.zeros(room + 1), "DOP853", rtol=1e-12, atol=1e-12)
    text = f"""horizon {T}\nstate q = 2 in 0..{room}\ncontrol a in {{0, 1}}, s in [0, inf]
        jump In rate {arrivals}*a cost -{C}*{fee}\njump Out rate s\ndq = dIn - dOut
        running cost {C}*(q + {effort}*s^2)"""
    return text, C * run.y[2, -1], 1e-8


def upkeep(rng):
    """Effort lowers the hazard of a breakdown, whose cost grows with the load."""
    C, x, hazard, loss = unit(rng), pick(rng, 0.5, 2), pick(rng, 0.5, 2), pick(rng, 3, 8)
    rho, mu, sigma = pick(rng, 0.1, 0.4), pick(rng, -0.1, 0.05), pick(rng, 0.1, 0.4)

    def excess(v):
        effort = max(log(hazard * (loss - v)), 0)
        return effort + hazard * exp(-effort) * (loss - v) - (rho - mu) * v

    text = f"""horizon inf\ndiscount {rho}\nstate x = {x}\ncontrol e in [0, inf]\nnoise W
        dx = {mu}*x dt + {sigma}*x dW\nrunning cost {C}*e*x
        stop at rate {hazard}*exp(-e) cost {C}*{loss}*x"""
    return text, C * x * brentq(excess, 0, loss - 1e-12, xtol=1e-14)


def drain(rng):
    """A stock is dear to hold, and comes to rest on its limit before the horizon."""
    L, x, price = unit(rng), pick(rng, 0.3, 2), pick(rng, 0.5, 3)
    empty = sqrt(2 * x / price)
    text = f"""param L = {L}\nhorizon {empty * pick(rng, 1.2, 3)}\nstate x = {x}*L\ncontrol u
        dx/dt = u\nconstraint x >= 0\nrunning cost u^2/(2*L) + {price}*x"""
    return text, L * price**2 * empty**3 / 3


def wells(rng):
    """Two unequal wells, by Cole and Hopf's integral. The nearer one may be the worse."""
    x, sigma, tilt, T = pick(rng, -1, 1), pick(rng, 0.15, 0.6), pick(rng, -0.5, 0.5), 1
    text = f"""horizon {T}\nstate x = {x}\ncontrol u\nnoise W\ndx = u dt + {sigma} dW
        running cost u^2/2\nterminal cost (x^2 - 1)^2 + {tilt}*x + 1"""
    return text, _into_wells(x, sigma, tilt, T), 1e-9


def _into_wells(x, sigma, tilt, T):
    y = np.linspace(-4, 4, 8001)
    price = ((y * y - 1) ** 2 + tilt * y + 1 + (y - x) ** 2 / (2 * T)) / sigma**2
    weight = np.exp(price.min() - price).sum() * 1e-3 / (sigma * sqrt(2 * np.pi * T))
    return sigma**2 * (price.min() - log(weight))


def offline(rng) -> Case:
    """Wells with an unknown drift and price: their means count, and the reward for exploring."""
    x, sigma, tilt = pick(rng, -1, 1), pick(rng, 0.3, 0.8), pick(rng, -0.5, 0.5)
    T, b, doubt = pick(rng, 0.5, 2), pick(rng, -0.5, 0.5), pick(rng, 0.2, 1)
    price, explore = "u^2/2", pick(rng, -0.2, 0.2)
    text = f"""horizon {T}\nstate x = {x}\ncontrol u\nnoise W\nunknown b ~ normal({b}, {doubt})
        dx = (b + u) dt + {sigma} dW\nterminal cost (x^2 - 1)^2 + {tilt}*x + 1\n"""
    if is_function := rng.random() < 0.4:
        text += f"unknown f(u) ~ gp(prior = {price}, window = 10, noise = 0.05)\n"
        price, explore = "f(u)", 0
    value = _into_wells(x + b * T, sigma, tilt, T) - explore * doubt**2 * T
    features = ("unknown function" if is_function else "explore", "unknown parameter")
    return Case(text + f"explore {explore}\nrunning cost {price}", float(value), features, 1e-9)


def radial(rng):
    """Han, Jentzen and E's problem in any dimension, cautious or bold."""
    n, T, sigma = int(rng.choice([2, 4, 10, 30])), pick(rng, 0.3, 1.5), pick(rng, 0.6, 1.4)
    x, risk = rng.uniform(-1, 1, n).round(2), float(rng.choice([0, -0.5, 0.3]))
    k, law = risk - 1 / sigma**2, ncx2(n, x @ x / (sigma**2 * T))
    mean = quad(lambda z: law.pdf(z) * (2 + sigma**2 * T * z) ** k, 0, 900, epsabs=0, limit=200)[0]
    text = f"""horizon {T}\nrisk aversion {risk}\nstate x[{n}] = {written(x)}\ncontrol u[{n}]
        noise W[{n}]\ndx = u dt + {sigma}*dW\nrunning cost u'*u/2\nterminal cost log(2 + x'*x)"""
    return text, log(mean) / k, 1e-7


_OPERATIONS = [
    *(goal, insurer, ruin, dividends, storage, follower, growth, limited_leverage),
    *(queue, upkeep, drain, wells, radial),
]


def draw(rng) -> Case:
    return one_of(_OPERATIONS, rng)
