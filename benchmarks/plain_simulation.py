"""What a solution's policy really costs, by Euler's method in NumPy.

It reads the parsed model and the solution's public methods, and nothing of dslc's simulator. Three
step lengths share their noise: Richardson's rule gives the value, and its change gives the bias.
"""

import warnings

import numpy as np

import dslc
from dslc.dsl import nodes
from dslc.dsl.evaluate import evaluate

STEPS, CALM_STEPS = 24, 100  # the latter without noise, where there is one path
FEWEST_PATHS, NUMBERS = 500, 3000  # the latter is paths times states
FADED = 9.0  # an endless run ends where the discount is exp(-FADED), or after this many units
MOST_EVENTS, MOST_SWITCHES = 64, 8
OVERSHOOT = 0.5826  # in standard deviations of a step, what watching an exit at steps misses
STANDARD_ERRORS = 3.0


def policy_cost(solution, seed=0) -> tuple[float, float]:
    """In the user's sign, with an error bar."""
    model, random = solution.model, np.random.default_rng(seed)
    rates = len(model.jumps) + len(model.stops) + len(model.failures)
    is_random = rates or not nodes.vanishes(model.diffusion)
    many = max(NUMBERS // solution.problem.x.size, FEWEST_PATHS)
    paths, steps = (many, STEPS) if is_random else (1, CALM_STEPS)
    end = solution.horizon or float(model.horizon)
    if end == np.inf:
        even = FADED / (float(model.discount) or 1) * np.linspace(0, 1, 12 * steps + 1) ** 2
    else:
        even = np.linspace(0, end, 4 * steps + 1)
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore", dslc.RegionWarning)
        times = even if is_random else _finer_at_switches(solution, even)
        noise = random.standard_normal((len(times) - 1, paths, model.diffusion.shape[1]))
        walk = np.cumsum(np.insert(noise * np.sqrt(np.diff(times))[:, None, None], 0, 0, 0), 0)
        runs = [_Run(solution, paths, seed + 1).totals(times[::k], walk[::k]) for k in (4, 2, 1)]
    risk, centre = float(model.risk) * bool(is_random), runs[-1][0].mean()
    coarse, middle, fine = (_felt(paid - centre, hedge, risk) for paid, hedge in runs)
    best, rough = 2 * fine - middle, 2 * middle - coarse
    mean, bias = best.mean(), abs((best - rough).mean())
    if not is_random and len(times) > len(even):  # round a switch, the rule itself is in doubt
        bias += abs((fine - middle).mean())
    error = bias + STANDARD_ERRORS * best.std() / np.sqrt(paths) + 1e-6 * abs(centre)
    if risk:
        mean, error = np.log1p(risk * mean) / risk, error / (1 + risk * mean)
    return float(centre + mean) * (-1 if model.maximize else 1), float(error)


def _finer_at_switches(solution, times):
    """Richardson's rule cannot remove the error of a switch that falls within a step."""
    run, coarse = _Run(solution, 1, 0), times[::4]
    run.totals(coarse, np.zeros((len(coarse), 1, solution.model.diffusion.shape[1])))
    controls = np.array(run.controls)
    leaps = (np.abs(np.diff(controls, axis=0)) > 0.15 * np.ptp(controls, axis=0)).any(1)
    near = np.union1d(np.flatnonzero(leaps), np.flatnonzero(leaps) + 1)[:MOST_SWITCHES]
    coarse = np.unique([*coarse, *(t for k in near for t in np.linspace(*coarse[k : k + 2], 17))])
    return np.interp(np.arange(4 * len(coarse) - 3) / 4, np.arange(len(coarse)), coarse)


def _felt(paid, hedge, risk):
    """The hedge has mean 0 whatever the solution says, so it only takes out variance."""
    return (np.expm1(risk * paid) / risk if risk else paid) - hedge


class _Run:
    def __init__(self, solution, paths, seed):
        self.solution, self.model = solution, solution.model
        model, self.random = self.model, np.random.default_rng(seed)
        self.x = np.tile(solution.problem.start.astype(float), (paths, 1))
        self.u = np.zeros((paths, solution.problem.u.size))
        self.paid, self.hedge, self.alive = np.zeros(paths), np.zeros(paths), np.ones(paths, bool)
        self.failed, self.controls = np.zeros((paths, len(model.failures)), bool), []
        hazards = [(stop, stop.trigger) for stop in model.stops if stop.kind == "rate"]
        rated = [(rule, rule.rate) for rule in (*model.jumps, *model.failures)]
        self.chances = [pair for pair in (*rated, *hazards) if pair[1] is not None]
        # Each path has its own clocks and jump sizes, which are the same at every step length.
        shape = (len(self.chances), paths, MOST_EVENTS)
        self.alarms = np.cumsum(self.random.exponential(size=shape), 2)
        self.shares, self.normals = self.random.random(shape), self.random.normal(size=shape)
        self.clocks, self.counts = np.zeros(shape[:2]), np.zeros(shape[:2], int)

    def totals(self, times, walk):
        for t, later, shock in zip(times, times[1:], np.diff(walk, axis=0), strict=False):
            self._stop(t, later - t)
            slope = self._choose(t)
            self.controls.append(self.u[0].copy())
            model, step = self.model, later - t
            drift, running = self._at(t, model.drift), self._at(t, model.running)[:, 0]
            kick = np.einsum("nij,nj->ni", self._matrix(t, model.diffusion), shock)
            self._pay(self.alive, (t + later) / 2, running * step)
            self.hedge += np.where(self.alive, self._worth(t) * (slope * kick).sum(1), 0)
            moved = self.x + drift * step + kick + self._events(t, step)
            self.x = np.where(self.alive[:, None], moved, self.x)
            self._reflect(later)
        self._stop(times[-1], 0.0)
        self._pay(self.alive, times[-1], self._at(times[-1], self.model.terminal)[:, 0])
        return self.paid, self.hedge

    def _matrix(self, t, node, x=None, size=None):
        problem, x = self.solution.problem, self.x if x is None else x
        inputs = {nodes.TIME: np.full((1, 1), t), problem.x: x[..., None]}
        return evaluate([node], inputs | {problem.u: self.u[..., None]} | (size or {}))[0]

    def _at(self, t, node, x=None, size=None):
        return self._matrix(t, node, x, size)[..., 0]

    def _worth(self, t):
        return np.exp(-float(self.model.discount) * t)

    def _pay(self, who, t, amount):
        self.paid += np.where(who, self._worth(t) * amount, 0)

    def _groups(self):
        """The running paths, by which controls have failed."""
        for row in np.unique(self.failed[self.alive], axis=0):
            names = [f.name for f, broken in zip(self.model.failures, row, strict=True) if broken]
            yield self.alive & (self.failed == row).all(1), names

    def _choose(self, t):
        """Sets the control, and gives the slope of the cost to go."""
        slope, sign = np.zeros_like(self.x), self.solution.problem.sign
        for who, names in self._groups():
            self.u[who] = self.solution.policy(t, self.x[who], names)
            if len(self.x) > 1 and self.solution.result.policy().modes[self._mode(names)].gradient:
                slope[who] = sign * self.solution.gradient(t, self.x[who], names)
        return slope

    def _mode(self, names):
        owners = {i: k for k, f in enumerate(self.model.failures) if f.name in names
                  for i in f.components}  # fmt: skip
        return tuple(owners.get(i, -1) for i in range(self.u.shape[1]))

    def _decides(self, t, rule):
        acts = np.zeros(len(self.x), bool)
        for who, names in self._groups():
            decisions = self.solution.result.policy().modes[self._mode(names)].decisions
            if rule.span in decisions:
                acts |= who & (self._at(t, decisions[rule.span])[:, 0] >= 0)
        return acts

    def _end(self, who, t, stop, x=None):
        self._pay(who & self.alive, t, self._at(t, stop.cost, x)[:, 0])
        self.alive &= ~who

    def _stop(self, t, step):
        for stop in (stop for stop in self.model.stops if stop.kind == "when"):
            spread = np.linalg.norm(self._matrix(t, self.model.diffusion), axis=2) * np.sqrt(step)
            nudges = [side * OVERSHOOT * spread * (t > 0) for side in (-1, 0, 1)]
            axes = np.eye(self.x.shape[1])
            for x in [self.x + nudge * axis for nudge in nudges for axis in axes]:
                self._end(self._at(t, stop.trigger, x)[:, 0] != 0, t, stop)
        for kind in ("optimally", "adversarially"):
            for stop in (stop for stop in self.model.stops if stop.kind == kind):
                if stop.dates is None or np.isclose(stop.dates, t, rtol=1e-9, atol=0).any():
                    self._end(self._decides(t, stop), t, stop)
        for failure in (failure for failure in self.model.failures if failure.rate is None):
            self._fail(self._decides(t, failure), t, failure)

    def _fail(self, who, t, failure):
        broken = self.failed[:, self.model.failures.index(failure)]
        self._pay(who & ~broken, t, self._at(t, failure.cost)[:, 0])
        broken |= who

    def _events(self, t, step):
        """Pays for what happens by chance in a step, and gives the sum of the jumps."""
        shift, rows = np.zeros_like(self.x), np.arange(len(self.x))
        for i, (rule, rate) in enumerate(self.chances):
            self.clocks[i] += self._at(t, rate)[:, 0] * step
            clock, alarms = self.clocks[i], self.alarms[i]
            while (who := self.alive & (clock > alarms[rows, self.counts[i]])).any():
                if rule in self.model.stops:
                    self._end(who, t, rule)
                elif rule in self.model.failures:
                    self._fail(who, t, rule)
                else:
                    draws = (each[i, rows, self.counts[i]] for each in (self.shares, self.normals))
                    size = rule.size and {rule.size.symbol: self._size(t, rule.size, *draws)}
                    jump = self._at(t, rule.shift, size=size)
                    allowed = who & self._is_in_range(self.x + shift + jump)
                    self._pay(allowed, t, self._at(t, rule.cost, size=size)[:, 0])
                    shift += np.where(allowed[:, None], jump, 0)
                self._wind(i, who)
        return shift

    def _wind(self, i, who):
        self.counts[i] += who
        if (spent := self.counts[i] == MOST_EVENTS).any():
            waits = self.random.exponential(size=(spent.sum(), MOST_EVENTS))
            self.alarms[i, spent] = self.alarms[i, spent, -1:] + np.cumsum(waits, 1)
            self.counts[i, spent] = 0

    def _size(self, t, law, share, normal):
        first, last = (self._at(t, law.arguments[k]) for k in (0, -1))
        if law.kind == "choice":
            return first[0, (share[:, None] > np.cumsum(last, 1)[:, :-1]).sum(1), None, None]
        first, last = first[:, 0], last[:, 0]
        sizes = {"normal": first + last * normal, "uniform": first + (last - first) * share}
        return sizes.get(law.kind, -first * np.log(share))[:, None, None]

    def _is_in_range(self, x):
        problem = self.solution.problem
        low, high = problem.state_limits.T
        return ((low <= x) & (x <= high) | (np.array(problem.state_kinds) != "integer")).all(1)

    def _reflect(self, t):
        """By a mirror, which has no bias of order one half. Each barrier is on one state."""
        for limit in (limit for limit in self.model.constraints if limit.kind == "reflect"):
            margin = self._at(t, limit.margin)[:, 0]
            steps = np.diag(np.abs(self.x).max(0) + 1e-300)
            normal = [self._at(t, limit.margin, self.x + row)[0, 0] - margin[0] for row in steps]
            normal = np.array(normal) / np.diag(steps)
            push = np.minimum(margin, 0)[:, None] * -normal / (normal @ normal)
            price = self._at(t, limit.cost, self.x + push)[:, 0]
            self._pay(self.alive, t, 2 * np.linalg.norm(push, axis=1) * price)
            self.x = self.x + 2 * push
