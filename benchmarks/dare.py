"""Seconds of one core until DARE's policy error stays under a level, beside DeepXDE.

python benchmarks/dare.py [lqg well1 well2 exec hjb100 step] [--seeds N] [--patience SECONDS]

DARE's time runs from the call of `dslc.solve` on a newly parsed model, so it includes building the
networks and following paths. DeepXDE's runs from its first training step. Neither includes imports.
"""

import argparse
import contextlib
import time
from pathlib import Path

import dare_peers
import numpy as np
import torch
from dare_problems import PROBLEMS, Finished, Meter, hjb100_truth
from timing import use_one_core

import dslc

MODELS = Path(__file__).parent.parent / "models"
# The level at which the two are compared, DARE's time there over DeepXDE's at most, and the
# seconds that DARE has for 1e-3.
TARGETS = {
    "lqg": (1e-3, 1 / 10, None),
    "well1": (1e-2, 1 / 10, 1),
    "well2": (1e-2, 1 / 10, 6),
    "exec": (1e-2, 1 / 3, 3),
}


def train(model, callback, **options):
    with contextlib.suppress(Finished):
        dslc.solve(model, "dare", tol=1e-7, check=False, budget=1e4, callback=callback, **options)


def ours(name, truth, seed, seconds):
    model, meter = dslc.parse(PROBLEMS[name]().text), Meter(truth, seconds, floor=5e-4)
    prior = "none" if name in ("lqg", "exec") else "ilqg"
    train(model, lambda now: meter.look(now.policy), seed=seed, prior=prior)
    return meter


def race(name, seeds, patience):
    problem, (level, share, allowed) = PROBLEMS[name](), TARGETS[name]
    truth, rows = problem.truth(), []
    ours(name, truth, 0, 0.05)  # imports, and iLQG's kernels
    for seed in range(seeds):
        own, peer = ours(name, truth, seed, 1.5 * (allowed or 1)), Meter(truth, patience, level / 2)
        dare_peers.deepxde(problem, peer, seed, **dare_peers.TUNED[name])
        rows.append([own.time_to(level), peer.time_to(level), own.time_to(1e-3)])
    own, peer, finer = np.median(rows, axis=0)
    bound = "over " * bool(np.isinf(peer))
    peer = min(peer, patience)
    print(
        f"{name}: {level:g} in {own:.3g} s, DeepXDE {bound}{peer:.3g} s, {bound}{peer / own:.1f}x"
        f" (target {1 / share:.0f}x)"
        + f"; 0.001 in {finer:.3g} s (target {allowed} s)"
        * bool(allowed)
    )


def hjb100(seeds):
    truth, value = hjb100_truth()

    def run(seed):
        meter, misses = Meter(truth, 10), []

        def look(now):
            misses.append((meter.seconds, abs(now.value(0, np.zeros(100))[0] / value - 1)))
            meter.look(now.policy)

        train(dslc.load(MODELS / "hjb100.oc"), look, seed=seed)
        last_miss = max((i for i, (_, miss) in enumerate(misses) if miss > 5e-4), default=-1)
        return [*misses, (np.inf, 0)][last_miss + 1][0], meter.time_to(2e-2)

    valued, steered = np.median([run(seed) for seed in range(seeds)], axis=0)
    print(
        f"hjb100: value to 0.05% in {valued:.3g} s, policy to 0.02 in {steered:.3g} s (target 10 s)"
    )


def step(count=200):
    for name, make in PROBLEMS.items():
        peer, own, theirs = (
            dare_peers.Paper(make(), torch.nn.Tanh if "well" in name else torch.nn.SiLU).step,
            [],
            [],
        )
        marks = [time.process_time()]

        def take_turns(now, peer=peer, own=own, theirs=theirs, marks=marks):
            own.append((began := time.process_time()) - marks[-1])
            peer()
            marks.append(time.process_time())
            theirs.append(marks[-1] - began)
            if now.step == count:
                raise Finished

        train(dslc.parse(make().text), take_turns, recipe="paper", prior="none")
        ours_ms, theirs_ms = 1e3 * np.median([own, theirs], axis=1)
        print(f"step of `paper` on {name}: {ours_ms:.2f} ms, plain torch {theirs_ms:.2f} ms")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[*TARGETS, "hjb100", "step"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--patience", type=float, default=40, help="DeepXDE's seconds at most")
    given = parser.parse_args()
    use_one_core()
    torch.set_num_threads(1)
    for name in given.names:
        if name in TARGETS:
            race(name, given.seeds, given.patience)
        else:
            {"hjb100": lambda: hjb100(given.seeds), "step": step}[name]()


if __name__ == "__main__":
    main()
