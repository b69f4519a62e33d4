"""DARE online on one core, beside the paper's recipe in plain torch.

python benchmarks/online.py [jump stream] [--seeds N]

jump     the drift of `lqg` jumps from 5 to -5: seconds until the policy error stays under 1e-2
stream   the drift follows a sine: the time of a tick, and the policy error after each

Errors are over the whole horizon and region. dslc runs through `Agent.step`, estimator included.
The peer keeps its first iLQG prior, and gets the best of several learning rates.
"""

import argparse
import contextlib
import copy
import math
import time
from dataclasses import replace

import numpy as np
import torch
from dare_peers import Paper
from dare_problems import PROBLEMS, Finished, Meter, relative_error
from timing import use_one_core

import dslc

OFFLINE_STEPS, TICKS, PERIOD = 1500, 200, 100
PATIENCE = 5.0  # seconds, for the peer
SWINGS = {"lqg": 2.0, "well1": 0.5}


def with_drift(problem, drift):
    """With only a terminal cost, another drift moves the value along the state."""

    def value(t, x):
        return problem.value(t, x + (drift - problem.drift) * (1 - t)[:, None])

    return replace(problem, drift=drift, value=value)


def our_agent(problem, seed):
    text = problem.text.replace(f"({problem.drift} + u)", "(b + u)")
    text += f"\nunknown b ~ normal({problem.drift}, 1)\nlearn b by ema(0)"
    agent = dslc.Agent(dslc.parse(text), seed=seed)
    agent.step(0, [problem.start])
    return agent


def their_agent(problem, name, seed):
    solution = dslc.solve(dslc.parse(problem.text), "ilqg", steps=200, check=False)
    times, start = np.linspace(0, 1, 1001), problem.start
    at, beyond = (solution.policy(times, np.full((1001, 1), x)) for x in (start, start + 1))
    table = torch.tensor(np.hstack([at, beyond - at])).float()

    def prior(t, x):
        rows = table[(t[:, 0] * 1000).round().long()]
        return rows[:, :1] + rows[:, 1:] * (x - start)

    torch.manual_seed(seed)
    peer = Paper(problem, torch.nn.Tanh if "well" in name else torch.nn.SiLU, prior)
    for step in range(OFFLINE_STEPS):
        peer.step(1.5e-2 * (1 + math.cos(math.pi * step / OFFLINE_STEPS)))
    return peer


def recovery(step, policy, truth, patience):
    meter = Meter(truth, patience, floor=5e-3)
    with contextlib.suppress(Finished):
        for count in range(10**9):
            step(count)
            meter.look(policy)
    return meter.time_to(1e-2)


def jump(seeds):
    before, rows = with_drift(PROBLEMS["lqg"](), 5), []
    truth = with_drift(before, -5).truth()
    for seed in range(seeds):
        agent, trained = our_agent(before, seed), their_agent(before, "lqg", seed)
        own = recovery(lambda _, a=agent: a.step(0, [10], {"b": -5}), agent.policy, truth, 1)
        theirs = []
        for rate, halving in [(1e-2, 300), (3e-2, 30), (3e-2, 100), (1e-1, 10)]:
            peer = copy.deepcopy(trained)
            peer.drift = -5

            def step(count, peer=peer, rate=rate, halving=halving):
                peer.step(rate / (1 + count / halving))

            theirs.append(recovery(step, peer.policy, truth, PATIENCE))
        rows.append([own, min(theirs)])
    own, theirs = np.median(rows, axis=0)
    bound, theirs = "over " * bool(np.isinf(theirs)), min(theirs, PATIENCE)
    print(
        f"jump: {1e3 * own:.3g} ms, the paper {bound}{1e3 * theirs:.0f} ms,"
        f" {bound}{theirs / own:.0f}x (target 20x)"
    )


def stream(name):
    problem = PROBLEMS[name]()
    agent, trained = our_agent(problem, 0), their_agent(problem, name, 0)
    peers = {rate: copy.deepcopy(trained) for rate in (1e-3, 3e-3, 1e-2)}
    seconds, errors = ({key: [] for key in ("dslc", *peers)} for _ in range(2))
    for tick in range(TICKS):
        drift = problem.drift + SWINGS[name] * math.sin(2 * math.pi * tick / PERIOD)
        t, x, best = with_drift(problem, drift).truth()
        for key in seconds:
            began = time.process_time()
            if key == "dslc":
                agent.step(0, [problem.start], {"b": drift})
            else:
                peers[key].drift = drift
                for _ in range(10):
                    peers[key].step(key)
            seconds[key].append(time.process_time() - began)
            errors[key].append(relative_error(peers.get(key, agent).policy(t, x), best))
    own, theirs = np.mean(seconds["dslc"]), min(np.mean(seconds[rate]) for rate in peers)
    worst = {key: np.quantile(found, 0.95) for key, found in errors.items()}
    print(
        f"stream on {name}: a tick {1e3 * own:.2f} ms, ten Adam steps {1e3 * theirs:.1f} ms,"
        f" {theirs / own:.1f}x (target 2x); 95th-percentile error {worst.pop('dslc'):.1e}"
        f" (target 1e-3), the paper's {min(worst.values()):.1e}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["jump", "stream"])
    parser.add_argument("--seeds", type=int, default=3)
    given = parser.parse_args()
    use_one_core()
    torch.set_num_threads(1)
    if "jump" in given.names:
        jump(given.seeds)
    for name in SWINGS if "stream" in given.names else ():
        stream(name)


if __name__ == "__main__":
    main()
