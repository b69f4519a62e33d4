"""Offline training and transfer: the policy's error against the steps, for each recipe."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from dare_problems import relative_error
from matplotlib.figure import Figure

import dslc
from dslc.compiler.beliefs import Beliefs
from dslc.examples import example
from dslc.solvers.online.estimator import Estimator, Observation
from dslc.solvers.online.regulator import Regulator
from dslc.solvers.prepared import written_problem

RECIPES = ("paper", "dgm-mlp", "dgm-lstm", "fast")
OFFLINE_STEPS, TRANSFER_STEPS, FAST_STEPS = 300, 400, 12
LEVEL = 0.05  # of the policy's error, at which a recipe has got there

PENALTY = """horizon 1
    state x = 100
    control u in [-30, 0]
    noise W
    dx = u dt + dW
    region x in [85, 105]
    maximize
    terminal reward x - 0.05*x^2
"""
IMPACT = """horizon 1
    param Sigma = 4*[[0.6^abs(i - j) for j in 1..10] for i in 1..10]
    state Q[10] = linspace(2, 6.5, 10), S[10] = zeros(10), X = 0
    control u[10]
    noise W[10]
    dQ/dt = u
    dS = chol(Sigma)*dW
    dX/dt = -u'*S - 0.1*sum(abs(u)^p)
    risk aversion 0.01
    terminal reward X + Q'*S - 0.2*Q'*Q
    region Q in [0, 7]
"""


@dataclass(frozen=True)
class Study:
    """`before` and `after` are estimates; `references` are the models that they should solve."""

    model: dslc.Model
    references: list
    before: dict
    after: dict | None = None


def offline(name, region=""):
    model = dslc.parse(
        example(name)
        .read_text()
        .replace('"covariance.csv"', f'"{example(name).parent.as_posix()}/covariance.csv"')
        + region
    )
    return Study(model, [model], {})


def penalty_transfer():
    """A Gaussian process with no prior mean, on ten noisy samples of each penalty in turn."""
    text = PENALTY + "running cost 0.15*f(u)\n"
    model = dslc.parse(text + "unknown f(u) ~ gp(window = 10, noise = 0.5)")
    estimator, random = Estimator(Beliefs(written_problem(model))), np.random.default_rng(0)
    estimates = []
    for power in (2.3, 2):
        known, state = estimator.prior(), np.full((1, 1), 100.0)
        for u in np.linspace(-30, 0, 10):
            sample = {"f": np.array([[abs(u) ** power + 0.5 * random.normal()]])}
            known = estimator.after(known, Observation(0, state, np.array([[u]]), 0, state, sample))
        estimates.append(estimator.estimates(known))
    references = [dslc.parse(text + f"let f(u) = abs(u)^{power}") for power in (2.3, 2)]
    return Study(model, references, *estimates), estimator.beliefs


def impact_transfer():
    model = dslc.parse(IMPACT + "unknown p ~ normal(2.3, 0.3)")
    beliefs = Beliefs(written_problem(model))
    estimates = ({beliefs.means: np.array([[power]])} for power in (2.3, 2.0))
    return Study(model, [None, dslc.parse(IMPACT + "param p = 2")], *estimates), beliefs


def truth(model):
    """Points over the region, and the control there by the oracle or the grid."""
    problem, random = written_problem(model), np.random.default_rng(1)
    low, high = np.where(np.isnan(problem.region), problem.start[:, None], problem.region).T
    t, x = random.random(512), random.uniform(low, high, (512, len(low)))
    return t, x, dslc.solve(model, check=False).policy(t, x)


def errors(study, beliefs, truths, recipe, seed):
    """Of the policy after each step, offline or on the new estimates; and those steps' misfits."""
    first, later, misfits, is_fast = [], [], [], recipe == "fast"

    def look(now):
        if truths[0] is not None and study.after is None:
            t, x, best = truths[0]
            first.append(relative_error(now.policy(t, x[:, kept]), best))
        return now.step >= (2 * FAST_STEPS if is_fast else OFFLINE_STEPS)

    kept = np.flatnonzero(~np.isnan(written_problem(study.model).region[:, 0]))
    options = {"recipe": recipe, "callback": look, "budget": 1e4, "updates": 1}
    regulator = Regulator(beliefs, study.before, 1.0, options, seed, "cpu")
    for _ in range(0 if study.after is None else FAST_STEPS if is_fast else TRANSFER_STEPS):
        regulator.control(0, 1.0, beliefs.written.start, study.after)
        later.append(relative_error(regulator.controls(*truths[1][:2]), truths[1][2]))
        misfits.append(regulator.tracker.acting.misfit)
    return later or first, misfits


def steps_under(runs):
    """The median of the steps after which a figure is first under the level."""
    reached = [next((i + 1 for i, e in enumerate(run) if e < LEVEL), np.inf) for run in runs]
    return f"{np.median(reached):g}".replace("inf", f"over {len(runs[0])}")


def compare(title, study, beliefs, seeds, axes):
    beliefs = beliefs or Beliefs(written_problem(study.model))
    truths = [model and truth(model) for model in study.references]
    rows = {}
    for recipe in RECIPES:
        runs, misfits = zip(
            *(errors(study, beliefs, truths, recipe, s) for s in range(seeds)), strict=True
        )
        length = min(map(len, runs))
        low, middle, high = np.quantile([run[:length] for run in runs], [0.25, 0.5, 0.75], axis=0)
        axes.loglog(steps := np.arange(1, length + 1), middle, label=recipe)
        axes.fill_between(steps, low, high, alpha=0.2)
        rows[recipe] = f"{steps_under(runs)} ({middle[-1]:.1g})"
        rows[recipe] += f"; residual {steps_under(misfits)}" * (study.after is not None)
    axes.set(title=title, xlabel="steps", ylim=(1e-5, 3))
    return f"| {title} | {' | '.join(rows.values())} |"


def run(seeds: int, folder: Path):
    studies = {
        "Offline, `lqg`": (offline("lqg"), None),
        "Offline, `power_penalty`": (offline("power_penalty", "region x in [85, 105]"), None),
        "Offline, 5 assets": (offline("execution", "region Q in [0, 5]"), None),
        "Transfer, penalty": penalty_transfer(),
        "Transfer, 10 assets": impact_transfer(),
    }
    figure = Figure(figsize=(11, 6), layout="constrained")
    yield f"| Steps to an error of {LEVEL:.0%} (the last error) | {' | '.join(RECIPES)} |"
    yield "|---|---|---|---|---|"
    for i, (title, study) in enumerate(studies.items()):
        yield compare(title, *study, seeds, axes := figure.add_subplot(2, 3, i + 1))
        axes.set_title(title.replace("`", ""))
    figure.axes[0].legend()
    figure.supylabel("relative error of the policy")
    figure.savefig(folder / "paper_training.png", dpi=80)
