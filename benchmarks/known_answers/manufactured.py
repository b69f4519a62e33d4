"""Choose a smooth V, then derive the running cost for which it solves the HJB equation.

The mathematics is done in plain units: states y, time s and costs near 1. The model is then written
in x = L y and t = clock s, with every payment multiplied by C.
"""

import numpy as np
import sympy as sp

from known_answers.case import Case, pick, unit, written

s, z, J = sp.symbols("s z J", real=True)
absolute, clip, smallest, largest = map(sp.Function, ("abs", "clip", "min", "max"))


class Design:
    """One problem in plain units, built up feature by feature."""

    def __init__(self, rng, size, features):
        self.rng, self.features, self.lines = rng, features, []
        self.y = sp.symbols(f"y1:{size + 1}", real=True)
        self.horizon = sp.oo if "endless" in features else self.pick(0.5, 2)
        self.discount = self.pick(0.3, 1) if {"endless", "discount"} & features else 0
        self.risk = self.pick(0.1, 0.35) if "risk" in features else 0
        self.caution = self.risk * sp.exp(-self.discount * s)
        self.start = [self.pick(-0.7, 0.7) for _ in self.y]
        self.V = self._value()
        self.drift = [self._drift(i) for i in range(size)]
        self.noise = self._noise()
        self.running, self.kicks = 0, [""] * size
        self.H = self.generator()

    def generator(self):
        """What the drift and the noise add to the Hamiltonian."""
        slope = sp.Matrix([self.V.diff(y) for y in self.y])
        return (
            sp.Matrix(self.drift).dot(slope)
            + (self.noise.T * sp.hessian(self.V, self.y) * self.noise).trace() / 2
            + self.caution * sum(entry**2 for entry in self.noise.T * slope) / 2
        )

    def pick(self, low, high):
        return sp.Rational(str(pick(self.rng, low, high)))

    def _value(self):
        first, *others = self.y
        wraps = "periodic" in self.features
        self.wave = (self.pick(0.1, 0.3), 1 if wraps else self.pick(0.8, 2), self.pick(-3, 3))
        self.bowl = 0 if wraps else self.pick(0.3, 0.8)
        self.sway = 1 if self.horizon == sp.oo else 1 + sp.sin(self.pick(1, 3) * s) / 4
        height, frequency, phase = self.wave
        V = self.bowl * first**2 + height * sp.cos(frequency * first + phase)
        for y in others:
            V += self.pick(0.3, 0.8) * y**2 + self.pick(-0.3, 0.3) * sp.sin(y + self.pick(-1, 1))
        self.plain = self.sway * V + self.pick(0.6, 1.5)
        # A curvature that fell without limit would let a control that sets the noise run away.
        reach = sp.sin if "controlled noise" in self.features else sp.Id
        coupling = sum(self.pick(-0.2, 0.2) * sp.sin(first) * reach(y) for y in others)
        regime = z * self.pick(-0.1, 0.1) * (1 + sp.sin(first)) * int("regimes" in self.features)
        return self.plain + (coupling + regime) * int("jumps" not in self.features)

    def _drift(self, i):
        pull = 0 if i == 0 and "periodic" in self.features else self.pick(0.1, 1) * self.y[i]
        return self.pick(-0.6, 0.6) * sp.sin(self.y[i - 1]) + self.pick(-0.3, 0.3) - pull

    def _noise(self):
        noise = sp.diag(*(self.pick(0.25, 0.7) for _ in self.y))
        if "state noise" in self.features:
            noise[0, 0] *= 1 + sp.sin(self.y[-1]) / 3
        if "correlated" in self.features:
            noise[-1, 0] += self.pick(-0.5, 0.5)
        if "degenerate" in self.features:
            noise = noise[:, :1]
        return noise * int("noise-free" not in self.features)

    def felt(self, change):
        return (sp.exp(self.caution * change) - 1) / self.caution if self.risk else change

    def add_control(self, i, kind):
        """Returns its range, and its effect on the drift and on a noise of its own."""
        u, gain, price = sp.Symbol(f"u{i + 1}"), self.pick(0.6, 1.5), self.pick(0.3, 1)
        p, within, shake = gain * self.V.diff(self.y[i]), "", 0
        cost, least = price * u**2, -(p**2) / (4 * price)
        if kind == "bounds":
            low, high = -self.pick(0.1, 0.6), self.pick(0.1, 0.6)
            best, within = clip(-p / (2 * price), low, high), f" in [{low}, {high}]"
            least = price * best**2 + p * best
        elif kind == "bang-bang":
            cost, least, within = 0, -absolute(p) / 2, " in [-1/2, 1/2]"
        elif kind == "power":
            power = pick(self.rng, 1.6, 3)  # as a rational, SymPy would expand its powers exactly
            cost = price * absolute(u) ** power
            least = -(power - 1) * price * (absolute(p) / (price * power)) ** (power / (power - 1))
        elif kind == "finite set":
            least, within = smallest(0, price / 4 + p / 2, price / 4 - p / 2), " in {-1/2, 0, 1/2}"
        elif kind == "controlled noise":
            shake = self.pick(0.2, 0.4)
            bend = self.V.diff(self.y[i], 2) + self.caution * self.V.diff(self.y[i]) ** 2
            least = -(p**2) / (4 * price + 2 * shake**2 * bend)
        self.H += least
        self.running += cost
        return within, gain * u, shake * u

    def add_jumps(self):
        first, rate = self.y[0], self.pick(0.5, 3)
        if "state rates" in self.features:
            rate *= 1 + sp.cos(first) / 2
        a, b = self.pick(-0.3, 0.1), self.pick(0.15, 0.4)
        paid = self.pick(-0.3, 0.3) * int("payments" in self.features)
        height, k, phase = self.wave
        angle = k * first + phase
        # Each law with its mean, its mean square, and the mean of cos(angle + k J).
        laws = {
            f"normal({a}, {b})": (
                a,
                a**2 + b**2,
                sp.exp(-((k * b) ** 2) / 2) * sp.cos(angle + k * a),
            ),
            f"uniform({a}, {b})": (
                (a + b) / 2,
                (a**2 + a * b + b**2) / 3,
                (sp.sin(angle + k * b) - sp.sin(angle + k * a)) / (k * (b - a)),
            ),
            f"exponential({b})": (
                b,
                2 * b**2,
                (sp.cos(angle) - k * b * sp.sin(angle)) / (1 + (k * b) ** 2),
            ),
        }
        law = self.rng.choice([*laws, "choice"])
        if law == "choice" or self.risk:
            law = f"choice([{a}, {b}], [1/4, 3/4])"
            changes = [self.felt(self.V.subs(first, first + j) - self.V + paid) for j in (a, b)]
            change = changes[0] / 4 + 3 * changes[1] / 4
        else:
            mean, square, wave = laws[law]
            change = self.bowl * (2 * first * mean + square) + height * (wave - sp.cos(angle))
            change = self.sway * change + paid
        self.H += rate * change
        self.lines.append(f"jump N rate ({rate})/clock size J ~ {law} cost C*({paid})")
        self.kicks[0] += " + L*J dN"

    def add_controlled_rate(self):
        """Offers at a price a arrive at the rate A exp(-k a)."""
        first, A, k, step = self.y[0], self.pick(1, 3), self.pick(1, 3), self.pick(-0.4, 0.4)
        change = self.V.subs(first, first + step) - self.V
        self.H -= A / k * sp.exp(-1 - k * change)
        self.lines += ["control a", f"jump M rate {A}*exp(-{k}*a)/clock cost -C*a"]
        self.kicks[0] += f" + L*({step}) dM"

    def add_regimes(self):
        rate = self.pick(0.5, 2)
        for name, step, allowed in (("Up", 1, "z < 2"), ("Down", -1, "z > 0")):
            inside = sp.Symbol(f"if({allowed}, 1, 0)")
            self.H += rate * inside * self.felt(self.V.subs(z, z + step) - self.V)
            self.lines.append(f"jump {name} rate {rate}/clock")
        self.lines += ["state z = 1 in 0..2", "dz = dUp - dDown"]

    def add_rules(self):
        first, V = self.y[0], self.V
        if "hazard" in self.features:
            rate, paid = self.pick(0.3, 2), 1 + sp.cos(first) / 2
            self.H += rate * self.felt(paid - V)
            self.lines.append(f"stop at rate {rate}/clock cost C*({paid})")
        if "exit" in self.features:
            edges = f"y1 <= {-self.pick(0.8, 1.4)} or y1 >= {self.pick(0.8, 1.4)}"
            self.lines.append(f"stop when {edges} cost C*({V})")
        if "reflect" in self.features:
            price = -V.diff(first)
            self.lines.append(f"reflect x1 >= -L*{self.pick(0.75, 1.1)} cost C/L*({price})")
        # The payoff touches V past a line, and there the equation leans towards stopping.
        for who, side in (("optimally", 1), ("adversarially", -1)):
            if who in self.features:
                past = side * first - self.pick(0.75, 1.1)
                self.H -= side * largest(past, 0)
                self.lines.append(f"stop {who} cost C*({V + side * largest(-past, 0) ** 2})")

    def state_cost(self):
        return self.discount * self.V - self.V.diff(s) - self.H

    def start_value(self):
        return float(self.V.subs({s: 0, z: 1, **dict(zip(self.y, self.start, strict=True))}))


_CONTROLS = ["quadratic", "bounds", "bang-bang", "power", "finite set", "controlled noise", "none"]
_CHANCES = {
    **{"discount": 0.3, "endless": 0.2, "risk": 0.2, "jumps": 0.25, "state noise": 0.3},
    **{"hazard": 0.12, "exit": 0.15, "optimally": 0.15, "adversarially": 0.15, "reflect": 0.12},
    **{"periodic": 0.1, "regimes": 0.12, "controlled rate": 0.1, "noise-free": 0.15},
    **{"state rates": 0.4, "payments": 0.4, "correlated": 0.5, "degenerate": 0.2},
}
# The second is dropped wherever the first is drawn, since V would not be known with both.
_CLASHES = [
    *(("periodic", other) for other in ("exit", "reflect", "optimally", "adversarially")),
    *(("reflect", other) for other in ("exit", "jumps", "controlled rate")),
    *(("risk", other) for other in ("controlled rate", "endless", "noise-free")),
]


def _features(rng, size):
    features = {name for name, chance in _CHANCES.items() if rng.random() < chance}
    for first, second in _CLASHES:
        if first in features:
            features.discard(second)
    features -= set() if "jumps" in features else {"state rates", "payments"}
    features -= set() if size > 1 else {"correlated", "degenerate"}
    return features | {str(rng.choice(_CONTROLS, p=[0.3, 0.2, 0.08, 0.1, 0.1, 0.12, 0.1]))}


def _frame(design, rng):
    """The lines that fix the units, and the scale of payments."""
    C, clock = unit(rng), rng.choice([1, 1, 0.01, 250])
    horizon = "inf" if design.horizon == sp.oo else f"{design.horizon}*clock"
    lines = [f"param L = {unit(rng)}, C = {C}, clock = {clock}", "let s = t/clock"]
    lines += [f"horizon {horizon}", f"discount {design.discount}/clock"]
    return [*lines, f"risk aversion {design.risk}/C"], C


def coupled(rng) -> Case:
    """One to three states, with any features."""
    size = rng.choice([1, 2, 3], p=[0.7, 0.27, 0.03])
    features = _features(rng, size)
    design = Design(rng, size, features)
    lines, C = _frame(design, rng)
    (kind,) = features.intersection(_CONTROLS)
    for name, add in [
        ("jumps", design.add_jumps),
        ("controlled rate", design.add_controlled_rate),
        ("regimes", design.add_regimes),
    ]:
        if name in features:
            add()
    design.add_rules()
    lines.append(f"noise W[{design.noise.cols}], B[{size}]")
    for i, y in enumerate(design.y):
        within, push, shake = design.add_control(i, kind) if kind != "none" else ("", 0, 0)
        period = " periodic [-pi*L, pi*L]" if i == 0 and "periodic" in features else ""
        noise = "".join(f" + ({entry}) dW[{j + 1}]" for j, entry in enumerate(design.noise[i, :]))
        lines += [f"control u{i + 1}{within}"] * (kind != "none")
        lines += [
            f"state x{i + 1} = L*({design.start[i]}){period}",
            f"let {y} = x{i + 1}/L",
            f"dx{i + 1} = L*({design.drift[i] + push})/clock dt"
            f" + L/sqrt(clock)*(({shake}) dB[{i + 1}]{noise}){design.kicks[i]}",
        ]
    lines += [*design.lines, f"running cost C/clock*({design.running} + ({design.state_cost()}))"]
    if design.horizon != sp.oo:
        lines.append(f"terminal cost C*({design.V.subs(s, design.horizon)})")
    features |= {f"{size} states"} | ({"game"} if "adversarially" in features else set())
    return Case("\n".join(lines), C * design.start_value(), tuple(sorted(features)))


def faulty(rng) -> Case:
    """The design has no control, so its V is the value after a failure. The value before it is
    chosen too, and the payment at the failure makes up the difference.
    """
    features = {name for name in ("discount", "state noise") if rng.random() < 0.4}
    size, kind = rng.choice([1, 2], p=[0.8, 0.2]), str(rng.choice(["quadratic", "bounds"]))
    design = Design(rng, size, features)
    lines, C = _frame(design, rng)
    first, broken, running = design.y[0], design.V, design.state_cost()
    design.V = broken - (design.horizon - s) * design.pick(0.05, 0.2) * (1 + sp.sin(first) / 2)
    design.H = design.generator()
    within, push, _ = design.add_control(0, kind)
    rate = design.pick(0.5, 2) * (1 + sp.cos(first) / 2 * int(rng.integers(2)))
    payment = design.V - broken + (design.state_cost() - running) / rate
    lines += [f"control u1{within}", f"noise W[{size}]"]
    for i, y in enumerate(design.y):
        lines += [
            f"state x{i + 1} = L*({design.start[i]})\nlet {y} = x{i + 1}/L",
            f"dx{i + 1} = L*({design.drift[i] + push * int(i == 0)})/clock dt"
            f" + L/sqrt(clock)*({design.noise[i, i]}) dW[{i + 1}]",
        ]
    lines += [
        f"fail u1 at rate ({rate})/clock cost C*({payment})",
        f"running cost C/clock*({design.running} + ({running}))",
        f"terminal cost C*({broken.subs(s, design.horizon)})",
    ]
    names = {*features, kind, "failure", f"{size} states"}
    return Case("\n".join(lines), C * design.start_value(), tuple(sorted(names)))


def separable(rng) -> Case:
    """Copies of a one-state problem from different starts, rotated and in new units."""
    size = int(rng.choice([2, 3, 6, 12, 25, 50]))
    features = {
        name for name, chance in (("discount", 0.3), ("noise-free", 0.7)) if rng.random() < chance
    }
    kind = str(rng.choice(["quadratic", "bounds", "power"]))
    design = Design(rng, 1, features)
    lines, C = _frame(design, rng)
    within, push, _ = design.add_control(0, kind)
    turn = np.linalg.qr(rng.normal(size=(size, size)))[0] * 10 ** rng.uniform(-1, 1, (size, 1))
    starts = rng.uniform(-0.7, 0.7, size).round(2)
    lines += [
        f"param n = {size}, M = {written(turn)}",
        f"state x[n] = L*M*{written(starts)}",
        f"control u[n]{within}",
        "noise W[n]",
        "let y = inv(M)*x/L",
        f"let b(y1, u1) = {design.drift[0] + push}",
        f"let f(y1, u1) = {design.running} + ({design.state_cost()})",
        f"let V(y1) = {design.V.subs(s, design.horizon)}",
        f"dx = L*M*([b(y[i], u[i]) for i in 1..n]/clock dt + {design.noise[0]}/sqrt(clock) dW)",
        "running cost C/clock*sum(f(y[i], u[i]) for i in 1..n)",
        "terminal cost C*sum(V(y[i]) for i in 1..n)",
    ]
    value = sum(float(design.V.subs({s: 0, design.y[0]: start})) for start in starts)
    return Case("\n".join(lines), C * value, tuple(sorted({*features, kind, f"{size} states"})))
