"""The paper's offline comparison: its recipe against its two baselines, over many seeds.

python benchmarks/dare_recipes.py [--seeds N] [--steps N] [--figure FILE]
"""

import argparse

import numpy as np
import torch
from dare import MODELS, train
from dare_problems import PROBLEMS, Finished, relative_error
from timing import use_one_core

import dslc

RECIPES = ("paper", "dgm-mlp", "dgm-lstm")


def power_penalty():
    """It has no closed form, so the grid gives the reference."""
    model = dslc.parse((MODELS / "power_penalty.oc").read_text() + "region x in [85, 105]")
    t, x = np.random.default_rng(1).uniform([0, 85], [1, 105], (512, 2)).T
    return model, (t, x, dslc.solve(model, "grid", check=False).policy(t, x))


def known(name):
    problem = PROBLEMS[name]()
    return dslc.parse(problem.text), [column[:512] for column in problem.truth()]


def errors(model, truth, recipe, seed, steps):
    """Of the policy, after each of these numbers of steps."""
    found = []

    def look(now):
        if now.step in steps:
            found.append(relative_error(now.policy(*truth[:2]), truth[2]))
        if now.step == steps[-1]:
            raise Finished

    train(model, look, recipe=recipe, seed=seed)
    return found


def draw(curves, steps, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 3), layout="constrained")
    panels = figure.subplots(1, len(curves), sharey=True)
    for axes, (name, by_recipe) in zip(panels, curves.items(), strict=True):
        for recipe, (low, middle, high) in by_recipe.items():
            axes.semilogy(steps, middle, label=recipe)
            axes.fill_between(steps, low, high, alpha=0.2)
        axes.set(title=name, xlabel="Adam steps")
    panels[0].set_ylabel("relative policy error")
    panels[0].legend()
    figure.savefig(path, dpi=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--figure", default="dare_recipes.png")
    given = parser.parse_args()
    use_one_core()
    torch.set_num_threads(1)
    steps = np.unique(np.linspace(0, given.steps, 16).round().clip(1)).tolist()
    studies = {"LQG": known("lqg"), "power penalty": power_penalty(), "10 assets": known("exec")}
    curves = {name: {} for name in studies}
    print(f"| problem | {' | '.join(RECIPES)} |\n|---|---|---|---|")
    for name, (model, truth) in studies.items():
        for recipe in RECIPES:
            runs = [errors(model, truth, recipe, seed, steps) for seed in range(given.seeds)]
            curves[name][recipe] = np.quantile(runs, [0.25, 0.5, 0.75], axis=0)
        cells = ("{1:.2g} ({0:.2g} to {2:.2g})".format(*c[:, -1]) for c in curves[name].values())
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    draw(curves, steps, given.figure)


if __name__ == "__main__":
    main()
