"""What each further point of a sweep costs, against a warm solve and a plain one.

    python benchmarks/sweep.py [lqg] [unicycle] [cartpole] [american_put]

The peers are loops written by hand over the same points: each loads the model with the new value
and solves it, from the last solution or from nothing. The target is to cost no more than the warm
one on one core.
"""

import os
import sys
import time

import numpy as np
from threadpoolctl import threadpool_limits
from timing import best_seconds

import dslc
from dslc.examples import example

POINTS = 15
SWEEPS = {
    "lqg": ("b", -5, 5),
    "unicycle": ("x", -2, -1),
    "cartpole": ("m", 0.25, 0.35),
    "american_put": ("sigma", 0.15, 0.3),
}
LONG_SECONDS = 12  # of a sweep on one core, to show what all of them give


def compare(name: str) -> float:
    path, (param, first, last) = example(name), SWEEPS[name]
    values = np.linspace(first, last, POINTS)

    def by_hand(warm: bool) -> list[float]:
        solution, found = None, []
        for value in values:
            model = dslc.load(path, **{param: value})
            solution = dslc.solve(model, warm=solution if warm else None)
            found.append(solution.value())
        return found

    def swept() -> list[float]:
        return [row.value for row in dslc.sweep(path, {param: values}, jobs=1).rows]

    if not np.allclose(swept(), by_hand(warm=True), rtol=2e-3):
        raise SystemExit(f"{name}: the sweep's values differ from the loop's")
    runs = {"sweep": swept, "warm": lambda: by_hand(True), "cold": lambda: by_hand(False)}
    each = {label: seconds / POINTS for label, seconds in best_seconds(runs, rounds=2).items()}
    print(f"{name}: {1e3 * each['sweep']:.1f} ms a point,", end=" ")
    print(f"{each['sweep'] / each['warm']:.2f} of a warm solve (target 1),", end=" ")
    print(f"{each['sweep'] / each['cold']:.2f} of a cold one")
    return each["sweep"]


def on_all_cores(name: str, each: float) -> None:
    (param, first, last), count = SWEEPS[name], int(LONG_SECONDS / each)
    began = time.perf_counter()
    dslc.sweep(example(name), {param: np.linspace(first, last, count)})
    gain = count * each / (time.perf_counter() - began)
    print(f"{name}: {count} points run {gain:.2f} times as fast on {len(cores)} cores as on one")


if __name__ == "__main__":
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, cores[-1:])
    threadpool_limits(1)
    seconds = {chosen: compare(chosen) for chosen in sys.argv[1:] or SWEEPS}
    os.sched_setaffinity(0, cores)
    on_all_cores(*max(seconds.items(), key=lambda item: item[1]))
