"""The figure of `dslc adapt --plot`: medians over the runs, in bands from 5% to 95%."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from dslc.adaptation.scores import Adaptation
from dslc.dsl.arrays import Array
from dslc.plots import Panel, model_name, save_figure

MOST_PANELS = 3  # of each kind


def plot_adaptation(found: Adaptation, path: Path) -> None:
    title = f"{model_name(found.problem)}: {found.runs:,} runs; medians, and bands from 5% to 95%"
    save_figure(list(_panels(found)), title, path)


def _panels(found: Adaptation) -> Iterator[Panel]:
    problem, traces = found.problem, {name: score.trace for name, score in found.agents.items()}
    colours = {"truth": "black", **{name: f"C{i}" for i, name in enumerate(traces)}}
    draw = partial(_draw_bands, traces[found.reference].times, colours)
    for i, name in enumerate(problem.control_names[:MOST_PANELS]):
        yield partial(draw, f"policy: {name}", {a: t.controls[..., i] for a, t in traces.items()})
    learners = {agent: trace for agent, trace in traces.items() if trace.estimates.size}
    uncertainty = problem.model.uncertainty
    assert uncertainty
    names = [
        p.name + f"[{i + 1}]" * (p.symbol.size > 1)
        for p in uncertainty.parameters
        for i in range(p.symbol.size)
    ]
    names += [f"{f.name} where {next(iter(learners), '')} reads it" for f in uncertainty.functions]
    for i, name in enumerate(names[: MOST_PANELS * bool(learners)]):
        shown = dict([*learners.items()][: 1 if "where" in name.split() else None])
        truth = next(iter(shown.values())).truths[..., i]
        estimates = {agent: trace.estimates[..., i] for agent, trace in shown.items()}
        yield partial(draw, f"estimate of {name}", {**estimates, "truth": truth})
    yield partial(
        draw, f"state: {problem.state_names[0]}", {a: t.states[..., 0] for a, t in traces.items()}
    )
    if len(traces) > 1:
        yield partial(_draw_regrets, found, colours)


def _draw_bands(
    times: Array, colours: Mapping[str, str], title: str, series: Mapping[str, Array], axes: Any
) -> None:
    for name, runs in series.items():
        low, middle, high = np.nanquantile(runs, [0.05, 0.5, 0.95], axis=0)
        axes.fill_between(times, low, high, color=colours[name], alpha=0.13, linewidth=0)
        axes.plot(times, middle, "--" if name == "truth" else "-", color=colours[name], label=name)
    axes.set(title=title, xlabel="t")
    axes.legend(fontsize="small")


def _draw_regrets(found: Adaptation, colours: Mapping[str, str], axes: Any) -> None:
    for name, score in found.agents.items():
        if name != found.reference and score.regret is not None:
            axes.barh(name, score.regret, xerr=score.regret_stderr, color=colours[name])
    axes.set(title=f"regret to {found.reference}, ± one standard error")
