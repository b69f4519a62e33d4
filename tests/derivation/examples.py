"""Models that between them use every operation and every template."""

from pathlib import Path

from dslc.dsl.files import load_model, parse_model

FOLDER = Path(__file__).parents[2] / "models"
SHIPPED = {p.stem: p for p in sorted(FOLDER.glob("*.oc")) if "\nunknown" not in p.read_text()}


def lines(text):
    return text.replace("; ", "\n")


ONE = "horizon 1; state x = 0.5; noise W; terminal cost x^2; "
TWO = "horizon 1; state x[2] = [0.5, 1]; noise W[2]; terminal cost x'*x; "
AB = "param A = [[0.1, 1], [-0.5, -0.2]], B = [[1, 0.3], [0, 0.8]], R = [[2, 0.5], [0.5, 1]]; "

# Each has a formula for every control.
SOLVABLE = {
    "coupled": ONE + "control u, v; dx = (u + 2*v) dt + dW; running cost u^2 + u*v + v^2 + x*u",
    "diagonal_box": TWO
    + "control u[2] in [-0.3, [0.2, 1]]; dx = u dt + dW; running cost u'*diag([1, 3])*u",
    "moving_bounds": ONE + "control u in [-x^2, t]; dx = u dt + dW; running cost u^2",
    "bang_bang": TWO + "control u[2] in [-1, 2]; dx = x .* u dt + dW; running cost sum(u)",
    "components": (
        "horizon 1; state x[7] = ones(7)/2; control u[7]; dx[i]/dt = u[i] - u[1]/4 for i in 1..7; "
        "running cost sum(i*u[i]^2 - x[i]*u[8 - i] for i in 1..7) + x'*u"
    ),
    "concave": ONE + "control u in [-1, 2]; dx = u dt + dW; running cost -u^2",
    "switch": ONE + "control a in {-1, 0, 2}; dx = a dt + dW; running cost a*x",
    "quartic": ONE + "control u; dx = u dt + dW; running cost (2*u - 1)^4",
    "pinned_square": ONE
    + "param p = 2; control u; dx = u dt + dW; running cost abs(u)^p + abs(x)^p",
    "vector_power": (
        "horizon 1; state x[8] = ones(8); control u[8] in [-1, 1]; dx/dt = u; "
        "running cost sum(abs(u)^1.5) + x'*x"
    ),
    "mixed_components": TWO + "control u[2]; dx = u dt + dW; running cost u[1]^2 + abs(u[2])^3",
    "log_utility": ONE + "control c in [0, 3]; dx = c dt + dW; running cost -2*log(c)",
    "root_utility": ONE + "control c in [0, inf]; dx = c dt + dW; running cost -sqrt(c + 1)",
    "exponential_utility": ONE + "control c; dx = c dt + dW; running cost exp(-2*c)",
    "soft_threshold": ONE + "control u; dx = u dt + dW; running cost u^2 + 0.7*abs(u)",
    "fuel": ONE + "control u in [-1, 2]; dx = u dt + dW; running cost 0.7*abs(u)",
    "portfolio": (
        "param S = [[0.2, 0], [0.1, 0.3]], m = [0.05, 0.07]; horizon 1; "
        "state X = 1; control w[2]; noise W[2]; dX = X*w'*m dt + X*w'*S*dW; "
        "terminal reward log(X)"
    ),
    "vector_volatility": TWO + AB + "control u[2]; dx = B*u dt + diag(u)*A*dW; running cost u'*R*u",
    "quotes": (
        "horizon 1; state q = 0 in -3..3; control d[2]; "
        "jump N[2] rate 5*exp(-1.5*d) reward d; dq = dN[1] - dN[2]; "
        "terminal reward -q^2"
    ),
    "cautious_quotes": (
        "param g = 0.3, k = 1.5; horizon 1; state q = 0 in -3..3, S = 10, X = 0; "
        "control b, a; noise W; jump Buy rate 5*exp(-k*b); "
        "jump Sell rate 5*exp(-k*a); dq = dBuy - dSell; dS = 0.4 dW; "
        "dX = -(S - b) dBuy + (S + a) dSell; terminal reward -exp(-g*(X + q*S))"
    ),
    "averse_quotes": (
        "horizon 1; state q = 0 in -3..3; control b; "
        "jump N rate 5*exp(-1.5*b) reward b; dq = dN; risk aversion 0.3; "
        "terminal reward -q^2/9"
    ),
    "maintenance": ONE
    + "control m in [0, 2]; dx = dW; stop at rate exp(-m) cost 9; running cost m/2",
}

OTHERS = {
    "functions": ONE
    + (
        "control u; dx = (tan(x/9) + asin(x/9) - acos(u/9)*atan(x) + "
        "atan2(x, u + 3)) dt + (2 + erf(x)*tanh(u)) dW; running cost cosh(u) + "
        "sinh(x)*floor(x) + sign(x)*clip(u, -1, x) + min(x, u, t) + 2^u + x^u"
    ),
    "branches": ONE
    + (
        "control u; dx = if(x > 0 and not u < 0 or t == 2, u, -u^2) dt + dW; "
        "running cost (x < u)*u + if(0 < x < 1, sqrt(x), u != 0)"
    ),
    "tables": ONE
    + (
        "param xs = [0, 1, 3], ys = [[1, 2], [0, 1], [4, 4]]; control u; "
        "dx = interp(u, xs, [1, 0, 2]) dt + dW; "
        "running cost sum(interp(x, xs, ys)) + interp(t, xs, [x, u, 1]) + u^2"
    ),
    "matrices": AB
    + TWO
    + (
        "control u[2]; let M = [[2 + x[1]^2, u[1]/9], [u[1]/9, 3]]; "
        "dx = (inv(M)*u + A^3*x + A[:, 2] + A[1, :]') dt + chol(M)*dW; "
        "running cost trace(M*A) + prod(u) + norm(u) + norm(x, 1) + "
        "max(u) - min(x) + sum(diag(M)) + sum(M .* A) + sum(u ./ (1 + x.^2)) + "
        "x'*sqrtm(R)*x"
    ),
    "rigid_body": (
        "param I = diag([1, 2, 3]); horizon 1; state w[3] = [1, 0, 1]; "
        "control u[3]; dw/dt = inv(I)*(u - cross(w, I*w)); running cost u'*u + "
        "sum(w[[3, 1]].^2)"
    ),
    "loops": (
        "param n = 20; horizon 1; state x[n] = ones(n); control u[n]; "
        "dx[1]/dt = u[1]; dx[i]/dt = x[i - 1] - x[i]^3 + u[i] for i in 2..n; "
        "running cost sum(u[i]^2 for i in 1..n) + x'*x"
    ),
    "heston": (
        "param rho = -0.7, xi = 0.3; horizon 1; state S = 1, v = 0.04; "
        "noise W[2] correlation rho; dS = sqrt(v)*S dW[1]; "
        "dv = 2*(0.04 - v) dt + xi*sqrt(v) dW[2]; "
        "stop optimally reward max(1 - S, 0)"
    ),
    "two_noises": (
        "horizon 1; state x[2] = [1, 1], y = 1; control u; "
        "noise W[2] correlation [[1, 0.3], [0.3, 1]], Z; dx = x .* dW + "
        "u*[1, 2] dZ; dy = x'*dx + y dZ; risk aversion 0.2; discount 0.1; "
        "running reward -u^2 - y^4"
    ),
    "regime_tables": (
        "param m = [[1, 2], [3, 4], [5, 6]]; horizon inf; discount 1; "
        "state x[2] = [1, 1], z = 1 in 1..3; control u; jump N rate m[z, 1]; "
        "dz = dN; dx/dt = m[z, :]'*u; let c = [x[1], x[2]^3, 1]; "
        "running cost c[z] + u^2"
    ),
    "controlled_jump": ONE
    + (
        "control u; jump N rate 1 + u^2 size J ~ uniform(0, 1) cost u*J^2; "
        "dx = dW + u*J dN; running cost u^2; risk aversion 0.1"
    ),
    "hazards": ONE
    + (
        "control u[2]; dx = sum(u) dt + dW; running cost u'*u; "
        "stop at rate x^2 cost x; fail u[1] at rate 2 stuck at x cost 1; "
        "fail u[2] adversarially reward 1; risk aversion 0.4; minimize"
    ),
    "barriers": TWO
    + (
        "control u[2]; dx = u dt + dW; running cost u'*u; reflect x >= 0 cost 2; "
        "constraint norm(u) <= 1; stop when norm(x) >= 3 cost 1; "
        "stop optimally at [0.5, 1] cost 2; stop adversarially cost 1"
    ),
    "choices": ONE
    + "control a in {0, 1, 3}, u; dx = if(a == 1, u, a) dt + dW; running cost u^2 + a^2",
    "crowd": "horizon 1; noise W; "
    + "".join(
        f"state x{i} = 1; dx{i} = -x{i} dt + {i + 1}*x{i} dW; running cost x{i}^4; "
        for i in range(10)
    ),
    "clashes": (
        "param V = 1, H = 2, P = 3, p = 4, r = 5, w = 6, F = 7, tau = 8, V_x = 9; "
        "horizon 1; state x = 1; control u; noise W; dx = (V*u + H) dt + P dW; "
        "running cost p*u^2 + r*x^2 + w*x + F + tau + V_x"
    ),
    "scripts": (
        "param α_1 = 1, größe = 2, 速度 = 3, цена = 4, x_max2 = 5, Α = 6; "
        "horizon 1; state θ = 1, rate_2 = 0; control ü; noise W_1; "
        "dθ = α_1*ü dt + größe dW_1; drate_2/dt = 速度*θ; running cost цена*ü^2 + "
        "x_max2*θ^2 + Α*rate_2^2"
    ),
}

# Linear-quadratic, with every term that the Riccati equations can have.
COST = "running cost x'*x + u'*R*u + x'*B*u/4 + x[1] - u[2] + 1; "
LINEAR = {
    "affine": AB + TWO + COST + "control u[2]; dx = (A*x + B*u + [1, t]) dt + B*dW; discount 0.2",
    "multiplied": AB
    + TWO
    + COST
    + "control u[2]; dx = (A*x + B*u) dt + (A*x + B*u + 1)/3 dW[1] + [1, 2] dW[2]",
    "many_noises": (
        "horizon 1; state x[8] = ones(8); control u[8]; noise W[8]; dx = u dt + "
        "x .* dW; running cost x'*x + u'*u"
    ),
    "jumping": AB
    + TWO
    + COST
    + (
        "control u[2]; "
        "jump N rate 2 size J[2] ~ normal([0.1, 0.2], 0.3) cost x[1]*J[1] + "
        "u[1]^2; dx = B*u dt + (A*x*J[1] + J + u/5) dN"
    ),
    "lognormal_jump": ONE
    + (
        "control u; jump N rate 2 size J ~ normal(0, 0.2) cost J^2*x; "
        "dx = u dt + ((exp(J) - 1)*x + J) dN; running cost u^2"
    ),
    "curved_jump": AB
    + TWO
    + COST
    + "control u[2]; jump N rate 2 size J ~ exponential(0.2); dx = B*u dt + (J^2*x + J) dN",
    "scaled_size": ONE
    + (
        "control u; jump N rate 2 size J ~ uniform(-x, x + u) cost J^2; "
        "jump M rate 1 size K ~ uniform(0, x); dx = u dt + J dN + K dM; "
        "running cost u^2"
    ),
    "regimes": (
        "param a = [0.5, -1, 0], l = [1, 2, 3]; horizon 1; "
        "state x = 1, z = 1 in 1..3; control u; noise W; "
        "jump N rate l[z] size J ~ choice([-1, 1], [0.3, 0.7]); dz = J dN; "
        "dx = (a[z]*x + u + z) dt + z dW + x/5 dN; running cost z*x^2 + u^2; "
        "terminal cost x^2"
    ),
    "only_regimes": (
        "horizon 1; state z = 0 in 0..2; control u; jump N rate 2; dz = dN; "
        "running cost (u - z)^2 + z"
    ),
    "failing": AB
    + TWO
    + COST
    + (
        "control u[2]; dx = (A*x + B*u) dt + dW; "
        "fail u[1] at rate 1 stuck at x[2] + 1 cost x[1]^2; fail u[2] at rate 2; "
        "stop at rate 0.5 cost x'*R*x + x[2]"
    ),
    "cautious": AB
    + TWO
    + COST
    + "control u[2]; dx = (A*x + B*u + 1) dt + B*dW; risk aversion 0.1; maximize",
    "scalars": (
        "horizon 1; state x = 1, v = 0; control a, b; noise W; dx = (v + b) dt; "
        "dv = (a - x) dt + dW; running reward -(x - 1)^2 - a^2 - b^2 - a*b; "
        "terminal reward -v^2 + x*t; risk aversion 0.2; discount 0.3"
    ),
}

OWN = {name: lines(text) for name, text in (SOLVABLE | OTHERS | LINEAR).items()}
EVERY = [*SHIPPED, *OWN]


def model(name):
    return load_model(SHIPPED[name], {}) if name in SHIPPED else parse_model(OWN[name], {})
