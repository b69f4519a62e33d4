"""How often the truth lies inside the error bar, on models with known answers.

python benchmarks/calibration.py [--first SEED] [--count N] [--solver NAME]... [--show SEED]
"""

import argparse
import collections
import itertools
import time

import known_answers

import dslc
from dslc.solvers import choice
from dslc.solvers.prepared import prepare

REFERENCE_ERROR = 1e-11  # relative, of the known answers themselves
COLUMNS = ("models", "inside", "outside", "wrong", "local", "failed", "refused")


def outcomes(case, solution, tol) -> list[str]:
    """A local value is that of a policy, so it may be worse than the truth but never better."""
    if solution.status == "failed":
        return ["failed"]
    gap = (solution.start_value - case.value) * solution.problem.sign
    bar = solution.error + REFERENCE_ERROR * abs(case.value)
    if solution.status == "local" and gap > bar:
        return ["local"]
    return (
        ["inside"]
        if abs(gap) <= bar
        else ["outside"] + ["wrong"] * (abs(gap) > bar + tol * abs(case.value))
    )


def study(seeds, solvers, family, tol, check):
    counts = collections.defaultdict(collections.Counter)
    for seed in seeds:
        case = known_answers.generate(seed, family)
        model = dslc.parse(case.text)
        for name in solvers:
            if name != "auto" and choice.refusal(choice.solver_named(name), prepare(model).problem):
                continue
            began = time.perf_counter()
            try:
                solution = dslc.solve(model, name, tol=tol, check=check)
                found, remark = outcomes(case, solution, tol), f"{solution} {solution.notes[:1]}"
            except dslc.ModelError as error:
                found, remark = ["refused"], error.diagnostics[0].message
            seconds = time.perf_counter() - began
            counts[name].update(["models", *found])
            if found not in (["inside"], ["local"]) or seconds > 15:
                about = f"truth {case.value:.8g}, {seconds:.1f} s, {', '.join(case.features)}"
                print(f"seed {seed} {name} {found[-1]}: {remark}; {about}", flush=True)
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=300)
    parser.add_argument("--minutes", type=float, default=1e9, help="start no model after this")
    parser.add_argument("--solver", action="append")
    parser.add_argument("--family", choices=known_answers.FAMILIES)
    parser.add_argument("--tol", type=float, default=1e-3)
    parser.add_argument("--check", action="store_true", help="run the independent checks too")
    parser.add_argument("--show", type=int, help="print the model of this seed")
    given = parser.parse_args()
    if given.show is not None:
        case = known_answers.generate(given.show, given.family)
        print(f"{case.text}\nexpect value = {case.value}")
        return
    deadline = time.monotonic() + 60 * given.minutes
    seeds = range(given.first, given.first + given.count)
    seeds = itertools.takewhile(lambda _: time.monotonic() < deadline, seeds)
    counts = study(seeds, given.solver or choice.NAMES, given.family, given.tol, given.check)
    print(f"| solver | {' | '.join(COLUMNS)} |\n|{'---|' * (len(COLUMNS) + 1)}")
    for name, count in counts.items():
        print(f"| {name} | {' | '.join(str(count[column]) for column in COLUMNS)} |")


if __name__ == "__main__":
    main()
