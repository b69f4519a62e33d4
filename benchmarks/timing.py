"""How every benchmark takes a time."""

import math
import os
import time
from collections.abc import Callable, Mapping

from threadpoolctl import threadpool_limits


def use_one_core() -> None:
    os.environ.setdefault("XLA_FLAGS", "--xla_cpu_prefer_vector_width=512")
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    threadpool_limits(1)


def best_seconds(runs: Mapping[str, Callable[[], object]], rounds: int = 4) -> dict[str, float]:
    """The runs take turns, so that a busy spell on the machine slows them alike."""
    best = dict.fromkeys(runs, math.inf)
    for label, run in [*runs.items()] * rounds:
        end = time.perf_counter() + 0.05
        while (start := time.perf_counter()) < end:
            run()
            best[label] = min(best[label], time.perf_counter() - start)
    return best
