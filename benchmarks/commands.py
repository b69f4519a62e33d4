"""Every command and its Python call: time and peak memory, as a Markdown table.

python benchmarks/commands.py [--only WORD ...] [--cap SECONDS] [--minutes MINUTES] [--rows]

Each item is one whole process on one core, with the kernel cache as it is. The Python call follows
in a process of its own, timed from after `import dslc.api`, so it finds its kernels compiled.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

from timing import use_one_core

from dslc.examples import shipped

KINDS = ("lqg", "american_put", "pendulum")  # an oracle, a grid and iLQG
SWEPT = {"lqg": ("b", [-5, 0, 5]), "american_put": ("sigma", [0.1, 0.2, 0.3])}
TENFOLD = {"chain": ("n", 250), "hjb100": ("n", 1000)}
CALL = """
import sys, time, dslc, dslc.api
from dslc.examples import example, shipped
def load(name, **settings): return dslc.load(example(name), **settings)
began = time.perf_counter()
{}
print(time.perf_counter() - began)
"""


@dataclass(frozen=True)
class Item:
    group: str
    command: str  # the words after `dslc`
    call: str


@dataclass(frozen=True)
class Timing:
    name: str
    seconds: float
    megabytes: float
    outcome: str  # empty if it succeeded


def items():
    yield Item("examples", "examples", "shipped()")
    for name in sorted(shipped(), key=lambda name: name not in KINDS):
        saving = f" --out {name}.npz" * (name in KINDS)
        yield Item("solve", f"solve {name}{saving}", f"dslc.solve(load({name!r}))")
        yield Item("derive", f"derive {name}", f"dslc.derive(load({name!r})).text")
    for name in KINDS:
        file, saved = f"{name}.npz", f"dslc.load_solution('{name}.npz')"
        yield Item("simulate", f"simulate {file}", f"dslc.simulate({saved})")
        yield Item("eval", f"eval {file} --over t=0:1:100", f"{saved}.policy([0.5]*100)")
        yield Item("export", f"export {file}", f"dslc.export({file!r})")
    for name, (param, values) in SWEPT.items():
        over = f"--over {param}={','.join(map(str, values))} --jobs 1"
        call = f"dslc.sweep(load({name!r}), { ({param: values}) }, jobs=1)"
        yield Item("sweep", f"sweep {name} {over}", call)
        yield Item("report", f"report {name}.npz", f"dslc.report('{name}.npz', out='page.html')")
    for name in ("merton", "american_put"):
        yield Item("check", f"check {name}", f"dslc.check(load({name!r}))")
    call = "dslc.adapt(load('unknown_drift'), runs=10, jobs=1)"
    yield Item("adapt", "adapt unknown_drift --runs 10 --jobs 1", call)
    yield from tenfold()


def tenfold():
    for name, (param, size) in TENFOLD.items():
        call = f"dslc.solve(load({name!r}, {param}={size}))"
        yield Item("tenfold states", f"solve {name} --set {param}={size}", call)
    call = "dslc.solve(load('pendulum'), steps=2000)"
    yield Item("tenfold steps", "solve pendulum --option steps=2000", call)
    call = "dslc.simulate(load('lqg'), paths=1_000_000)"
    yield Item("tenfold paths", "simulate lqg --paths 1000000", call)


def run(name, command, folder, cap, times_itself=False):
    with tempfile.TemporaryFile("w+") as output:
        began = time.perf_counter()
        child = subprocess.Popen(command, stdout=output, stderr=subprocess.DEVNULL, cwd=folder)
        (alarm := threading.Timer(cap, child.kill)).start()
        _, status, usage = os.wait4(child.pid, 0)
        alarm.cancel()
        seconds, child.returncode = time.perf_counter() - began, os.waitstatus_to_exitcode(status)
        if times_itself and not child.returncode:
            output.seek(0)
            seconds = float(output.read().split()[-1])
    outcome = "capped" if seconds >= cap else f"exit {child.returncode}" * bool(child.returncode)
    return Timing(name, seconds, usage.ru_maxrss / 1024, outcome)


def in_turn(chosen):
    """A round of each group at a time, so that none is left out when the time is up."""
    groups = defaultdict(list)
    for item in chosen:
        groups[item.group].append(item)
    first, groups["solve"] = groups["solve"][: len(KINDS)], groups["solve"][len(KINDS) :]
    return [*first, *(item for turn in zip_longest(*groups.values()) for item in turn if item)]


def measure(chosen, options):
    """The commands all come first. One that does not succeed is not tried again from Python."""
    commands, calls, sound = defaultdict(list), defaultdict(list), []
    program, end = Path(sys.executable).with_name("dslc"), time.monotonic() + 60 * options.minutes
    with tempfile.TemporaryDirectory() as folder:
        for item in chosen:
            if time.monotonic() < end - 10 * options.minutes:  # a sixth is kept for the calls
                found = run(item.command, [program, *item.command.split()], folder, options.cap)
                commands[item.group].append(found)
                sound += [item] * (not found.outcome)
        for item in in_turn(sound):
            if time.monotonic() < end:
                script = [sys.executable, "-c", CALL.format(item.call)]
                calls[item.group].append(run(item.call, script, folder, options.cap, True))
    return commands, calls


def cells(timings, planned):
    if not timings:
        return f"0 of {planned} | | |"
    slowest = max(timings, key=lambda timing: timing.seconds)
    worst = "> " * (slowest.outcome == "capped") + f"{slowest.seconds:.2f}"
    median = statistics.median(timing.seconds for timing in timings)
    memory = max(timing.megabytes for timing in timings)
    return f"{len(timings)} of {planned} | {median:.2f} | {worst} | {memory:.0f}"


def show(chosen, commands, calls, rows):
    figures = "Median s | Worst s | Peak MB"
    print(f"| | Commands | {figures} | Python calls | {figures} |\n" + "|---" * 9 + "|")
    for group in dict.fromkeys(item.group for item in chosen):
        planned = sum(item.group == group for item in chosen)
        print(f"| {group} | {cells(commands[group], planned)} | {cells(calls[group], planned)} |")
    every = [timing for found in (*commands.values(), *calls.values()) for timing in found]
    every.sort(key=lambda timing: -timing.seconds)
    print("\n| Slowest, largest or unfinished | Seconds | Peak MB | |\n|---|---|---|---|")
    largest = max(every, key=lambda timing: timing.megabytes, default=None)
    for place, one in enumerate(every):
        if rows or place < 5 or one.outcome or one is largest:
            print(f"| `{one.name}` | {one.seconds:.2f} | {one.megabytes:.0f} | {one.outcome} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=[""], help="commands that hold such a word")
    parser.add_argument("--cap", type=float, default=6, help="seconds for each process")
    parser.add_argument("--minutes", type=float, default=4, help="after which nothing starts")
    parser.add_argument("--rows", action="store_true", help="list every item")
    options = parser.parse_args()
    chosen = in_turn(item for item in items() if any(w in item.command for w in options.only))
    show(chosen, *measure(chosen, options), options.rows)


if __name__ == "__main__":
    use_one_core()
    main()
