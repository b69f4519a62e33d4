"""Random linear-quadratic models, answered by the textbook Riccati equations in P, p and r."""

from dataclasses import dataclass

import numpy as np
from scipy.integrate import solve_ivp
from scipy.linalg import solve_continuous_are

from known_answers.case import Case, pick, unit, written

CHANCES = {
    **{"discount": 0.4, "affine": 0.5, "cross term": 0.4, "time-varying": 0.2, "risk": 0.2},
    **{"state noise": 0.25, "controlled noise": 0.25, "jumps": 0.25, "hazard": 0.12},
    **{"failure": 0.12, "regimes": 0.12, "endless": 0.2, "sabotage": 0.05},
}
_NOT_ADDITIVE = {"state noise", "controlled noise", "jumps", "hazard", "failure", "regimes"}


@dataclass
class Data:
    """dx = (A x + B u + a) dt + S dW + (D x + E u) dZ + J h dN, costing x'Qx + 2x'Nu + u'Ru."""

    A: np.ndarray
    B: np.ndarray
    a: np.ndarray
    S: np.ndarray
    D: np.ndarray
    E: np.ndarray
    h: np.ndarray
    Q: np.ndarray
    N: np.ndarray
    R: np.ndarray
    G: np.ndarray
    x0: np.ndarray
    rho: float
    gamma: float
    sway: float  # Q is multiplied by 1 + sway*sin(3 t)
    tilt: float  # regime 2 adds tilt*x to the drift
    jump: float
    hazard: float
    failure: float
    switch: float


def random_data(rng, n, features) -> Data:
    m = int(rng.integers(1, min(n, 4) + 1))

    def matrix(feature, *shape, size=1.0):
        scale = size * (feature is None or feature in features) / np.sqrt(shape[-1])
        return (scale * rng.normal(size=shape)).round(3)

    def rate(feature, low, high):
        return pick(rng, low, high) * (feature in features)

    root = matrix(None, n + m, n + m)
    cost = root @ root.T + 0.3 * np.eye(n + m)
    return Data(
        A=matrix(None, n, n, size=0.8),
        B=matrix(None, n, m),
        a=matrix("affine", n, 1)[:, 0],
        S=matrix(None, n, n, size=0.4),
        D=matrix("state noise", n, n, size=0.3),
        E=matrix("controlled noise", n, m, size=0.3),
        h=matrix("jumps", n, 1)[:, 0],
        Q=cost[:n, :n],
        N=cost[:n, n:] * ("cross term" in features),
        R=cost[n:, n:],
        G=np.diag(rng.uniform(0, 2, n).round(2)),
        x0=rng.normal(size=n).round(2),
        rho=pick(rng, 0.1, 1) * bool({"discount", "endless"} & features),
        gamma=rate("risk", 0.01, 0.08) / n,
        sway=rate("time-varying", 0.1, 0.25),
        tilt=rate("regimes", -1, 1),
        jump=rate("jumps", 0.5, 3),
        hazard=rate("hazard", 0.2, 2),
        failure=rate("failure", 0.2, 2),
        switch=rate("regimes", 0.5, 3),
    )


def _rates(d: Data, t, own, regime, working, other_regime, after_failure):
    """-d/dt of (P, p, r) in one regime, with the first control working or not."""
    (P, p, r), used = own, slice(0 if working else 1, None)
    A, B, E = d.A + regime * d.tilt * np.eye(len(p)), d.B[:, used], d.E[:, used]
    a = d.a + d.jump * 0.2 * d.h  # J is normal(0.2, 0.3)
    spread, caution = d.S @ d.S.T, d.gamma * np.exp(-d.rho * t)
    R, L = d.R[used, used] + E.T @ P @ E, d.N[:, used] + P @ B + d.D.T @ P @ E
    K, k = np.linalg.solve(R, L.T), np.linalg.solve(R, B.T @ p / 2)
    Q = d.Q * (1 + d.sway * np.sin(3 * t))
    rates = [
        Q
        + A.T @ P
        + P @ A
        + d.D.T @ P @ d.D
        - L @ K
        + 2 * caution * P @ spread @ P
        + d.hazard * d.G,
        A.T @ p + 2 * P @ a - 2 * L @ k + 2 * caution * P @ spread @ p,
        a @ p + np.sum(spread * P) - k @ R @ k + caution * p @ spread @ p / 2,
    ]
    rates[2] += d.jump * 0.13 * d.h @ P @ d.h
    return [
        rate - (d.rho + d.hazard) * now + d.switch * (across - now) + d.failure * (broken - now)
        for rate, now, across, broken in zip(
            rates, (P, p, r), other_regime, after_failure, strict=True
        )
    ]


def finite_value(d: Data, horizon, working=True) -> float:
    n = len(d.x0)

    def unpack(flat):
        rows = flat.reshape(2, 2, -1)  # by whether the control works, then by regime
        return [[(y[: n * n].reshape(n, n), y[n * n : -1], y[-1]) for y in pair] for pair in rows]

    def rate(t, flat):
        V = unpack(flat)
        every = (_rates(d, t, V[w][z], z, w, V[w][1 - z], V[0][z]) for w in (0, 1) for z in (0, 1))
        return -np.concatenate([np.ravel(part) for rates in every for part in rates])

    last = np.tile(np.concatenate([d.G.ravel(), np.zeros(n + 1)]), 4)
    run = solve_ivp(rate, (horizon, 0), last, "DOP853", rtol=1e-13, atol=1e-14, t_eval=[0])
    P, p, r = unpack(run.y[:, 0])[working][0]
    return float(d.x0 @ P @ d.x0 + p @ d.x0 + r)


def endless_value(d: Data) -> float:
    A = d.A - d.rho / 2 * np.eye(len(d.x0))
    P = solve_continuous_are(A, d.B, d.Q, d.R, s=d.N)
    return float(d.x0 @ P @ d.x0 + np.sum(d.S @ d.S.T * P) / d.rho)


def model_text(d: Data, horizon, units, C, features) -> str:
    """In the state X = units .* x, with payments multiplied by C."""
    n, m = d.B.shape
    arrays = {name: getattr(d, name) for name in "ABaSDEhQNRG"} | {"L": units}
    lines = [f"param {name} = {written(array)}" for name, array in arrays.items()]
    regime = f" + {d.tilt}*(z - 1)*x" * bool(d.switch)
    lines += [
        f"param C = {C}\nhorizon {horizon}\ndiscount {d.rho}\nrisk aversion {d.gamma}/C",
        f"state X[{n}] = L .* {written(d.x0)}\ncontrol u[{m}]\nnoise W[{n}], Z\nlet x = X ./ L",
        f"jump Hit rate {d.jump} size J ~ normal(0.2, 0.3)",
        f"dX = L .* ((A*x + B*u + a{regime}) dt + S*dW + (D*x + E*u) dZ + J*h dHit)",
        f"running cost C*((1 + {d.sway}*sin(3*t))*x'*Q*x + 2*x'*N*u + u'*R*u)",
    ]
    for feature, line in {
        "hazard": f"stop at rate {d.hazard} cost C*x'*G*x",
        "failure": f"fail u[1] at rate {d.failure}",
        "sabotage": "fail u[1] adversarially",
        "regimes": f"state z = 1 in 1..2\njump Flip rate {d.switch}\ndz = (3 - 2*z) dFlip",
    }.items():
        lines += [line] * (feature in features)
    return "\n".join(lines + ["terminal cost C*x'*G*x"] * ("endless" not in features))


def draw(rng, sizes=(1, 1, 2, 2, 3, 5, 10, 25, 50), allowed=tuple(CHANCES)) -> Case:
    n = int(rng.choice(sizes))
    features = {name for name in allowed if rng.random() < CHANCES[name]}
    if "endless" in features:
        features &= {"endless", "discount", "cross term"}
        n = min(n, 10)  # with few controls, larger ones are too ill-conditioned for the reference
    features -= _NOT_ADDITIVE if "risk" in features else set()
    features -= {"time-varying"} if "cross term" in features else set()  # it might not be convex
    features -= {"failure"} if "sabotage" in features else set()
    d, C = random_data(rng, n, features), unit(rng)
    horizon = np.inf if "endless" in features else pick(rng, 0.3, 1.5)
    # An adversary who pays nothing fails the control at once.
    value = (
        endless_value(d)
        if horizon == np.inf
        else finite_value(d, horizon, "sabotage" not in features)
    )
    units = unit(rng) * 10 ** rng.uniform(-1, 1, n).round(1)
    text = model_text(d, horizon, units, C, features)
    return Case(text, C * value, tuple(sorted({*features, f"{n} states"})))
