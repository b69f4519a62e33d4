"""Options whose answers take a series, an integral or a tree."""

from math import exp, log, pi, sin, sqrt

import numpy as np
from scipy.integrate import quad
from scipy.special import ndtr

from known_answers.case import Case, one_of, pick, unit, written
from known_answers.classics import call, market


def _put(S, K, r, drift, sigma, T):
    d = (np.log(S / K) + (drift + sigma**2 / 2) * T) / (sigma * sqrt(T))
    return exp(-r * T) * (K * ndtr(sigma * sqrt(T) - d) - S * exp(drift * T) * ndtr(-d))


def american_put_by_tree(S, K, r, drift, sigma, T) -> float:
    """Broadie and Detemple's tree, with Black and Scholes's last step and Richardson's rule."""

    def tree(steps):
        step = T / steps
        up = exp(sigma * sqrt(step))
        rise = (exp(drift * step) - 1 / up) / (up - 1 / up)
        prices = S * up ** np.arange(1.0 - steps, steps, 2)
        value = np.maximum(_put(prices, K, r, drift, sigma, step), K - prices)
        for _ in range(steps - 1):
            prices = prices[:-1] * up
            kept = exp(-r * step) * (rise * value[1:] + (1 - rise) * value[:-1])
            value = np.maximum(kept, K - prices)
        return float(value[0])

    return 2 * tree(6000) - tree(3000)


def american_put(rng):
    """Half have a rate of zero or less. With a yield below that, exercise has two boundaries."""
    K, sigma, T = unit(rng), pick(rng, 0.1, 0.4), pick(rng, 0.3, 3)
    S, r = K * pick(rng, 0.8, 1.1), float(rng.choice([-0.02, -0.005, 0, 0.02, 0.05, 0.1]))
    drift = r + float(rng.choice([0, -0.03, 0.04]))
    text = f"""horizon {T}\ndiscount {r}\nstate S = {S}\nnoise W
        dS = {drift}*S dt + {sigma}*S dW\nstop optimally reward max({K} - S, 0)"""
    return text, american_put_by_tree(S, K, r, drift, sigma, T), 2e-5


def bermudan_put(rng):
    text, S, K, r, sigma, T = market(rng)
    first = T * float(rng.choice([1 / 4, 1 / 3, 1 / 2]))

    def then(z):
        price = S * exp((r - sigma**2 / 2) * first + sigma * sqrt(first) * z)
        return max(K - price, _put(price, K, r, r, sigma, T - first)) / K * exp(-z * z / 2)

    text += f"""horizon {T}\ndS = r*S dt + sigma*S dW
        stop optimally at [{first}, {T}] reward max(K - S, 0)"""
    mean = quad(then, -9, 9, epsabs=1e-12, epsrel=1e-12, limit=400)[0] / sqrt(2 * pi)
    return text, K * exp(-r * first) * mean, 1e-7


def real_option(rng):
    """McDonald and Siegel: when to pay K for a project worth S."""
    text, S, K, r, sigma, _ = market(rng)
    drift = r - pick(rng, 0.02, 0.08)
    lean = 0.5 - drift / sigma**2
    beta = lean + sqrt(lean**2 + 2 * r / sigma**2)
    B = K * beta / (beta - 1)
    text += f"horizon inf\ndS = {drift}*S dt + sigma*S dW\nstop optimally reward S - K"
    return text, (B - K) * (S / B) ** beta if S < B else S - K


def game(rng):
    """Kyprianou's perpetual put that its writer may cancel, which he does at the strike."""
    K, r, sigma = unit(rng), pick(rng, 0.03, 0.1), pick(rng, 0.2, 0.4)
    S, beta = K * pick(rng, 1.05, 1.5), 2 * r / sigma**2
    penalty = pick(rng, 0.2, 0.8) * K / (1 + beta) * (beta / (1 + beta)) ** beta
    text = f"""horizon inf\ndiscount {r}\nstate S = {S}\nnoise W\ndS = {r}*S dt + {sigma}*S dW
        stop optimally reward max({K} - S, 0)
        stop adversarially reward max({K} - S, 0) + {penalty}"""
    return text, penalty * (K / S) ** beta


def no_touch(rng):
    text, S, K, r, sigma, T = market(rng)
    low, high = S * exp(-pick(rng, 1, 2) * sigma * sqrt(T)), S * exp(1.3 * sigma * sqrt(T))
    a, x, width = r / sigma**2 - 0.5, log(S / low), log(high / low)
    survival = 0
    for n in range(1, 60):
        k = n * pi / width
        weight = 2 / width * k * (1 - (-1) ** n * exp(a * width)) / (a * a + k * k)
        survival += weight * sin(k * x) * exp(-a * x - (a * a + k * k) * sigma**2 * T / 2)
    text += f"""horizon {T}\ndS = r*S dt + sigma*S dW
        stop when S <= {low} or S >= {high} reward 0\nterminal reward K"""
    return text, K * exp(-r * T) * survival


def uncertain_volatility(rng):
    """A convex payoff is worth most at the highest volatility."""
    text, S, K, r, sigma, T = market(rng)
    text += f"""horizon {T}\ncontrol v in [sigma*{pick(rng, 0.3, 0.8)}, sigma]
        dS = r*S dt + v*S dW\nterminal reward max(S - K, 0)"""
    return text, call(S, K, r, r, sigma**2 * T, T)


def asian(rng):
    """On the geometric mean."""
    text, S, K, r, sigma, T = market(rng)
    text += f"""horizon {T}\nstate A = 0\ndS = r*S dt + sigma*S dW\ndA = log(S/K)/{T} dt
        terminal reward K*max(exp(A) - 1, 0)"""
    return text, call(S, K, r, r / 2 - sigma**2 / 12, sigma**2 * T / 3, T)


def basket(rng):
    """On the geometric mean of correlated assets."""
    n, K, r, T = int(rng.choice([2, 4, 8, 20])), unit(rng), pick(rng, 0, 0.08), pick(rng, 0.5, 2)
    sigma, rho = rng.uniform(0.15, 0.4, n).round(2), pick(rng, 0, 0.7)
    variance = sigma @ (rho + (1 - rho) * np.eye(n)) @ sigma / n**2
    text = f"""param n = {n}, K = {K}, sigma = {written(sigma)}\nhorizon {T}\ndiscount {r}
        state S[n] = K*ones(n)\nnoise W[n] correlation {rho} + {1 - rho}*eye(n)
        dS = {r}*S dt + sigma .* S .* dW\nterminal reward K*max(prod(S/K)^(1/n) - 1, 0)"""
    return text, call(K, K, r, r + (variance - np.mean(sigma**2)) / 2, variance * T, T)


def heston(rng):
    """A put, by Lewis's integral. Feller's condition may fail."""
    K, r, T, rho = unit(rng), pick(rng, 0, 0.08), pick(rng, 0.3, 2), pick(rng, -0.8, 0.2)
    S, v, mean = K * pick(rng, 0.85, 1.1), pick(rng, 0.03, 0.12), pick(rng, 0.03, 0.12)
    kappa, xi = pick(rng, 1, 4), pick(rng, 0.2, 0.6)

    def wave(w):
        b = kappa - rho * xi * (1j * w + 0.5)
        d = np.sqrt(b * b + xi**2 * (w * w + 0.25))
        g, fade = (b - d) / (b + d), np.exp(-d * T)
        level = kappa * mean * ((b - d) * T - 2 * np.log((1 - g * fade) / (1 - g)))
        power = (level + v * (b - d) * (1 - fade) / (1 - g * fade)) / xi**2
        return np.exp(1j * w * (log(S / K) + r * T) + power).real / (w * w + 0.25)

    text = f"""horizon {T}\ndiscount {r}\nstate S = {S}, v = {v}
        noise W[2] correlation [[1, {rho}], [{rho}, 1]]\ndS = {r}*S dt + sqrt(v)*S dW[1]
        dv = {kappa}*({mean} - v) dt + {xi}*sqrt(v) dW[2]\nterminal reward max({K} - S, 0)"""
    area = quad(wave, 0, 600, epsabs=1e-12, limit=400)[0]
    return text, K * exp(-r * T) - sqrt(S * K) * exp(-r * T / 2) * area / pi, 1e-7


def bond(rng):
    """Cox, Ingersoll and Ross, with the short rate as a hazard."""
    face, r, mean, T = unit(rng), pick(rng, 0.01, 0.1), pick(rng, 0.02, 0.1), pick(rng, 1, 20)
    kappa, sigma = pick(rng, 0.1, 1), pick(rng, 0.05, 0.3)
    h = sqrt(kappa**2 + 2 * sigma**2)
    below = 2 * h + (kappa + h) * (exp(h * T) - 1)
    level = (2 * h * exp((kappa + h) * T / 2) / below) ** (2 * kappa * mean / sigma**2)
    text = f"""horizon {T}\nstate r = {r}\nnoise W
        dr = {kappa}*({mean} - r) dt + {sigma}*sqrt(r) dW
        stop at rate r reward 0\nterminal reward {face}"""
    return text, face * level * exp(-2 * (exp(h * T) - 1) / below * r)


_OPTIONS = [
    *(american_put, bermudan_put, real_option, game, no_touch, uncertain_volatility),
    *(asian, basket, heston, bond),
]


def draw(rng) -> Case:
    return one_of(_OPTIONS, rng)
