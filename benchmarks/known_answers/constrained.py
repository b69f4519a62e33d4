"""Trajectories under constraints or with a free horizon, in random units, with closed forms."""

from math import asin, cos, exp, hypot, log, pi, sin, sqrt

from known_answers.case import Case, one_of, pick, unit

MASS = "dx/dt = v\ndv/dt = u"


def draw(rng) -> Case:
    makers = [wall, quickest, speed_limit, least_fuel, singular_arc, fishery, tower, cycloid]
    return one_of([*makers, lander, current, felling], rng)


def wall(rng):
    """Bryson and Denham's mass, which clears the wall, touches it, or rests on it."""
    L, S, gap = unit(rng), unit(rng), pick(rng, 0.03, 0.3)
    text = f"""param L = {L}, S = {S}\nhorizon S\nstate x = 0, v = L/S\ncontrol u\n{MASS}
        constraint x <= {gap}*L\nterminal constraint x == 0 and v == -L/S\nrunning cost u^2/2"""
    value = 4 / (9 * gap) if gap < 1 / 6 else 2 + 6 * max(1 - 4 * gap, 0) ** 2
    return text, value * L**2 / S**3


def quickest(rng):
    """To rest at the origin, with one switch."""
    L, S, x, v = unit(rng), unit(rng), pick(rng, 0.2, 3), pick(rng, -2, 2)
    text = f"""param L = {L}, S = {S}\nhorizon free in [0, {pick(rng, 10, 50)}*S]
        state x = {x}*L, v = {v}*L/S\ncontrol u in [-L/S^2, L/S^2]\n{MASS}
        terminal constraint [x, v] == 0\nrunning cost 1"""
    side = 1 if x + v * abs(v) / 2 > 0 else -1
    return text, S * (side * v + 2 * sqrt(side * x + v * v / 2))


def speed_limit(rng):
    L, x, most = unit(rng), pick(rng, 1, 4), pick(rng, 0.3, 0.95)
    text = f"""param L = {L}\nhorizon free in [0.1, 30]\nstate x = {x}*L, v = 0\ncontrol u\n{MASS}
        constraint abs(u) <= L\nconstraint abs(v) <= {most}*L
        terminal constraint [x, v] == 0\nrunning cost 1"""
    return text, x / most + most


def least_fuel(rng):
    """Thrust, coast and brake, along a line in the plane."""
    L, T, angle = unit(rng), pick(rng, 2.1, 6), pick(rng, 0, 6)
    text = f"""param L = {L}\nhorizon {T}
        state x[2] = L*[cos({angle}), sin({angle})], v[2] = [0, 0]
        control u[2]\n{MASS}\nconstraint norm(u) <= L
        terminal constraint x == 0 and v == 0\nrunning cost norm(u)"""
    return text, L * (T - sqrt(T * T - 4))


def singular_arc(rng):
    """Down to zero at full speed, a rest there, and up again."""
    L, first, last, rest = unit(rng), pick(rng, 0.2, 2), pick(rng, -1, 1), pick(rng, 0.1, 3)
    text = f"""param L = {L}\nhorizon {first + abs(last) + rest}\nstate x = {first}*L
        control u in [-L, L]\ndx/dt = u\nterminal constraint x == {last}*L\nrunning cost x^2"""
    return text, L**2 * (first**3 + abs(last) ** 3) / 3


def fishery(rng):
    K, first, last, T = unit(rng), pick(rng, 0.55, 1), pick(rng, 0.55, 0.9), pick(rng, 4, 12)
    text = f"""param K = {K}\nhorizon {T}\nstate x = {first}*K\ncontrol e in [0, 1]
        dx/dt = x*(1 - x/K) - e*x\nterminal constraint x >= {last}*K\nrunning reward e*x"""
    return text, K * (log(2 * first) + (T - 2 + 1 / first - log(last / (1 - last))) / 4)


def tower(rng):
    """The least effort round a disc that stands to one side of the straight way."""
    L, radius, a, b = unit(rng), pick(rng, 0.1, 1), pick(rng, 1.2, 5), pick(rng, 1.2, 5)
    aside = radius * pick(rng, 0, 0.8)
    text = f"""param L = {L}\nhorizon 1\nstate p[2] = [-{a}*L, 0]\ncontrol u[2]\ndp/dt = u
        constraint p[1]^2 + (p[2] - {aside}*L)^2 >= ({radius}*L)^2
        terminal constraint p == [{b}*L, 0]\nrunning cost u'*u"""
    spans = hypot(a, aside), hypot(b, aside)
    length = sum(
        sqrt(d * d - radius**2) + radius * (asin(radius / d) - asin(aside / d)) for d in spans
    )
    return text, (L * length) ** 2


def cycloid(rng):
    """The brachistochrone."""
    L, g, turn = unit(rng), pick(rng, 1, 20), pick(rng, 1, 1.5 * pi)
    time = turn * sqrt(L / g)
    text = f"""horizon free in [0, {pick(rng, 2, 20) * time}]\nstate x = 0, y = 0, v = 0\ncontrol a
        dx/dt = v*sin(a)\ndy/dt = v*cos(a)\ndv/dt = {g}*cos(a)\nrunning cost 1
        terminal constraint x == {L * (turn - sin(turn))} and y == {L * (1 - cos(turn))}"""
    return text, time


def lander(rng):
    """Free fall, and then full thrust."""
    L, h, v, g, most = (
        unit(rng),
        pick(rng, 5, 20),
        pick(rng, -2, 0),
        pick(rng, 1, 2),
        pick(rng, 3, 6),
    )
    text = f"""param L = {L}\nhorizon free in [0, 40]\nstate h = {h}*L, v = {v}*L
        control u in [0, {most}*L]\ndh/dt = v\ndv/dt = u - {g}*L\nconstraint h >= 0
        terminal constraint h == 0 and v == 0\nrunning cost u"""
    return text, L * sqrt((v * v + 2 * g * h) * most / (most - g))


def current(rng):
    """Zermelo's boat in a steady stream."""
    L, stream, x, y = unit(rng), pick(rng, -0.8, 0.8), pick(rng, -3, 3), pick(rng, 0.5, 3)
    text = f"""param L = {L}\nhorizon free in [0.01, 60]\nstate x = 0, y = 0\ncontrol heading
        dx/dt = L*(cos(heading) + {stream})\ndy/dt = L*sin(heading)
        terminal constraint [x, y] == L*[{x}, {y}]\nrunning cost 1"""
    lead, slack = stream * x, 1 - stream**2
    return text, (sqrt(lead**2 + slack * (x * x + y * y)) - lead) / slack


def felling(rng):
    """When to cut a growing tree: nothing is chosen but the horizon."""
    L, first, rate = unit(rng), pick(rng, 0.5, 3), pick(rng, 0.03, 0.2)
    text = f"""param L = {L}\nhorizon free in [0, 100]\ndiscount {rate}\nstate x = {first}*L
        dx/dt = L\nterminal reward x"""
    return text, L / rate * exp(rate * first - 1)
