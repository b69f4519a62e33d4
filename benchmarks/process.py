"""Whole `dslc solve` processes on one core, checks included; and a dense 100-state model.

python benchmarks/process.py
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from timing import use_one_core

from dslc.examples import example

DENSE = """
import sys, time, dslc.api
began = time.perf_counter()
model = dslc.load(sys.argv[1])
assert dslc.derive(model).text and dslc.solve(model, check=False).status == "converged"
print(f"dense 100 states: parse, derive and oracle {time.perf_counter() - began:.2f} s (target 5)")
"""


def process(path, cache):
    """Seconds, and the peak memory in MB."""
    command = [Path(sys.executable).with_name("dslc"), "solve", path]
    began = time.perf_counter()
    child = subprocess.Popen(
        command, stdout=subprocess.DEVNULL, env=os.environ | {"DSLC_CACHE": cache}
    )
    _, child.returncode, usage = os.wait4(child.pid, 0)
    if child.returncode:
        raise SystemExit(f"{path} did not solve")
    return time.perf_counter() - began, usage.ru_maxrss / 1024


def dense_model(n=100, m=20):
    random = np.random.default_rng(0)
    root = random.normal(size=(n, n))
    matrices = {
        "A": random.normal(size=(n, n)) / 10,
        "B": random.normal(size=(n, m)),
        "S": random.normal(size=(n, n)) / 30,
        "Q": root @ root.T / n + np.eye(n) / 10,
    }
    params = "".join(f"param {name} = {M.round(4).tolist()}\n" for name, M in matrices.items())
    return f"""{params}horizon 2\nstate x[{n}] = 1\ncontrol u[{m}]\nnoise W[{n}]
        dx = (A*x + B*u) dt + S*dW\nrunning cost x'*Q*x + u'*u\nterminal cost x'*x"""


def main():
    for name in ("lqg", "quadrotor"):
        with tempfile.TemporaryDirectory() as cache:
            process(example("lq_jumps"), cache)  # what all models share
            new, _ = process(example(name), cache)
            warm, memory = min(process(example(name), cache) for _ in range(5))
        print(f"{name}: {warm:.2f} s and {memory:.0f} MB (targets 1.5 and 300)")
        print(f"    never seen before: {new - warm:.2f} s more (target 1)")
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "dense.oc")).write_text(dense_model())
        subprocess.run([sys.executable, "-c", DENSE, path], check=True)
        print(f"    the whole process, with its checks: {process(path, folder)[0]:.1f} s")


if __name__ == "__main__":
    use_one_core()
    main()
