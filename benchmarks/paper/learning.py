"""Learning while controlling: the scores of `dslc.adapt`, beside the exact ones and the paper's."""

from pathlib import Path

import dslc
from dslc.adaptation.plot import plot_adaptation
from dslc.examples import example
from dslc.solvers.summary import with_bar

HEADER = "| Agent | Runs | Mean (std) | Regret to the oracle |\n|---|---|---|---|"
SWITCHING = "truth f(u) = switch([u^2, abs(u)^2.3], rate = 1.5)"


def rows(found, labels=None):
    for name, score in found.agents.items():
        if label := (labels or {}).get(name, None if labels else name):
            regret = "" if name == "oracle" else with_bar(score.regret, score.regret_stderr)
            mean = f"{with_bar(score.mean, score.stderr)} ({score.std:.4g})"
            yield f"| {label} | {found.runs:,} | {mean} | {regret} |"


def gap(found):
    return f"dare less resolving, paired: {with_bar(*found.regret('dare', 'resolving'))}"


def filtering(runs: int, folder: Path):
    model = dslc.load(example("unknown_drift"))
    yield HEADER
    yield from rows(dslc.adapt(model, "oracle,filtering,misspecified,resolving", runs=100_000))
    found = dslc.adapt(model, "dare,oracle,misspecified,filtering,resolving", runs=runs)
    plot_adaptation(found, folder / "paper_filtering.png")
    yield from rows(found, {"dare": "dare"})
    paper = dslc.adapt(
        model, "dare,oracle,resolving", runs=max(runs // 10, 2), recipe="paper", updates=10
    )
    yield from rows(paper, {"dare": "dare, the paper's recipe"})
    yield f"\nThe {runs} runs of five agents took {found.seconds:.0f} s."
    yield f"\n{gap(found)}; with the paper's recipe: {with_bar(*paper.regret('dare', 'resolving'))}"


def reinforcement(runs: int, folder: Path):
    yield HEADER
    for seed in range(max(runs // 40, 1)):
        found = dslc.adapt(example("unknown_drift"), "a2c,ppo,oracle", runs=2048, seed=seed)
        yield from rows(found, {name: f"{name}, seed {seed}" for name in ("a2c", "ppo")})


def penalty(runs: int, folder: Path):
    text, protocol = example("gp_penalty").read_text(), {"observations": 300}
    yield HEADER
    yield from rows(dslc.adapt(dslc.parse(text), "oracle,misspecified", runs=100_000, **protocol))
    variants = {
        "no noise": dslc.parse(text, blur=0),
        "noise 0.02": dslc.parse(text),
        "noise 0.02, `explore 0.005`": dslc.parse(text, bonus=0.005),
        "noise 0.1, switching": dslc.parse(text.replace("truth f(u) = u^2", SWITCHING), blur=0.1),
    }
    for title, model in variants.items():
        found = dslc.adapt(model, runs=max(runs // 5, 2), **protocol)
        yield from rows(found, {"dare": f"dare, {title}"})
    yield from rows(found, {"misspecified": "misspecified, switching"})
    dated = text.replace("truth f(u) = u^2", SWITCHING.replace("rate = 1.5", "at = [0.3, 0.7]"))
    found = dslc.adapt(dslc.parse(dated, blur=0.1), runs=max(runs // 10, 2), **protocol)
    plot_adaptation(found, folder / "paper_penalty.png")
    found = dslc.adapt(
        dslc.parse(text), "dare,oracle", runs=2, recipe="paper", updates=30, **protocol
    )
    yield from rows(found, {"dare": "dare, the paper's recipe, noise 0.02"})


def beyond(runs: int, folder: Path):
    yield HEADER
    agents = "dare,oracle,misspecified,resolving"
    found = dslc.adapt(example("unknown_well"), agents, runs=max(runs // 5, 2), observations=400)
    plot_adaptation(found, folder / "paper_well.png")
    yield from rows(found, {name: f"`unknown_well`: {name}" for name in found.agents})
    assets = dslc.adapt(example("unknown_impact"), runs=max(runs // 5, 2), observations=100)
    yield from rows(assets, {name: f"`unknown_impact`: {name}" for name in assets.agents})
    yield f"\n`unknown_well`, {gap(found)}"
