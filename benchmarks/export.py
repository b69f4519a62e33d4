"""How long one call of an exported policy takes, beside the same policy in Python.

    python benchmarks/export.py

The target is under a microsecond for an affine policy. The peer is `u = K x + k` written by hand
in C with a constant gain, no guards and no bounds, which is the least that any policy can cost.
"""

from __future__ import annotations

import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import dslc
from dslc.examples import example

# The model, its solver, and whether the policy is affine in the state.
CASES = [
    ("lq_discounted", "oracle", True),
    ("lqg", "oracle", True),
    ("reaching", "oracle", True),
    ("execution", "oracle", True),
    ("cartpole", "ilqg", True),
    ("quadrotor", "ilqg", True),
    ("double_well", "grid", False),
    ("double_well", "dare", False),
]
# Each call's time and state differ, and depend on the last result, so calls cannot overlap.
DRIVER = r"""
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include "p.h"
enum { CALLS = 200000, POINTS = 1024 };
double gain[P_CONTROLS][P_STATES + 1], times[POINTS], x[P_STATES] = {START}, u[P_CONTROLS];

int by_hand(double t, const double *x, double *u) {
    for (int i = 0; i < P_CONTROLS; i++) {
        double sum = gain[i][P_STATES];
        for (int j = 0; j < P_STATES; j++) sum += gain[i][j] * x[j];
        u[i] = sum;
    }
    return 0;
}

double nanoseconds(int (*volatile policy)(double, const double *, double *)) {
    double best = 1e300;
    for (int repeat = 0; repeat < 5; repeat++) {
        clock_t began = clock();
        for (int k = 0; k < CALLS; k++) {
            if (policy(times[k % POINTS] + 0 * u[0], x, u) > P_OUTSIDE_REGION) exit(1);
            x[0] += 0 * u[0];
        }
        double each = 1e9 * (clock() - began) / CLOCKS_PER_SEC / CALLS;
        best = each < best ? each : best;
    }
    return best;
}

int main(void) {
    for (int k = 0; k < POINTS; k++) times[k] = END * (double)rand() / RAND_MAX;
    printf("%f %f\n", nanoseconds(p_policy), nanoseconds(by_hand));
}
"""


def measure(solution: dslc.Solution, folder: Path) -> tuple[float, float, int]:
    """Nanoseconds for the export and for the peer, and the export's bytes of constants."""
    written = dslc.export(solution, "c", folder / "p.c")
    (folder / "main.c").write_text(DRIVER)
    start = ",".join(map(repr, solution.problem.start.tolist()))
    macros = [f"-DSTART={start}", f"-DEND={min(solution.problem.end, 100)}"]
    build = ["cc", "-std=c99", "-O2", *macros, "main.c", "p.c", "-o", "main", "-lm"]
    subprocess.run(build, cwd=folder, check=True)
    ours, peer = map(float, subprocess.check_output([folder / "main"]).split())
    return ours, peer, written.facts["constant_bytes"]


def main() -> int:
    print("| Model | Solver | States x controls | Exported | Bare K x + k | Python | Constants |")
    print("|---|---|---|---|---|---|---|")
    slowest = 0.0
    for name, solver, is_affine in CASES:
        solution = dslc.solve(example(name), solver, check=False)
        with tempfile.TemporaryDirectory() as folder:
            ours, peer, size = measure(solution, Path(folder))
        python = min(timeit.repeat(solution.policy, number=20, repeat=3)) / 20
        shape = f"{solution.problem.x.size} x {solution.problem.u.size}"
        times = f"{ours:.0f} ns | {peer:.0f} ns | {python * 1e6:.0f} µs"
        print(f"| {name} | {solver} | {shape} | {times} | {size / 1000:,.1f} kB |", flush=True)
        slowest = max(slowest, ours * is_affine)
    print(f"\nThe slowest affine policy takes {slowest:.0f} ns; the target is under 1,000.")
    return int(slowest >= 1000)


if __name__ == "__main__":
    sys.exit(main())
