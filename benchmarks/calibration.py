"""How often the truth lies inside the error bar, on models with known answers.

python benchmarks/calibration.py ROWS --first SEED --count N    solve, resuming from the file ROWS
python benchmarks/calibration.py ROWS                           print the table
python benchmarks/calibration.py --show SEED                    print one model

All clocks count CPU time, the solvers' own too, so a busy machine gives the rows of an idle one.
"""

import argparse
import collections
import contextlib
import json
import signal
import statistics
import time
from pathlib import Path

import known_answers
from plain_simulation import policy_cost
from threadpoolctl import threadpool_limits

import dslc
from dslc.solvers import choice, driver
from dslc.solvers.prepared import prepare

TOL = 1e-3
# For each solver: its tolerance, the budget that it is told of, and the cap that cuts it off.
SETTINGS = {
    "auto": (TOL, None, 60),
    "oracle": (TOL, None, 10),
    "ilqg": (TOL, None, 4),
    "grid": (TOL, 4, 8),
    "path-integral": (1e-2, 2, 5),
    "dare": (1e-2, 2, 5),
    "mppi": (1e-2, 1, 3),
}
OUTCOMES = ("inside", "outside", "wrong", "short", "failed", "capped", "refused", "crashed")
SIMULATIONS = ("agrees", "differs", "capped")
SIMULATION_CAP = 5


class Capped(BaseException):
    """No handler in a solver catches it."""


@contextlib.contextmanager
def capped(seconds):
    def stop(*_):
        raise Capped

    signal.signal(signal.SIGPROF, stop)
    signal.setitimer(signal.ITIMER_PROF, seconds, 1)  # again, should a destructor swallow it
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def outcome(case, solution, tol) -> str:
    """A local value is that of a policy, so it may fall short of the truth but never beat it."""
    if solution.status == "failed":
        return "failed"
    gap = (solution.start_value - case.value) * solution.problem.sign
    bar = solution.error + case.doubt * abs(case.value)
    if abs(gap) <= bar:
        return "inside"
    if solution.status == "local" and (gap > 0 or "game" in case.features):
        return "short"
    return "wrong" if abs(gap) > bar + tol * abs(case.value) else "outside"


def simulated(solution) -> dict:
    try:
        with capped(SIMULATION_CAP):
            value, error = policy_cost(solution)
    except Capped:
        return {"simulation": "capped"}
    except dslc.ModelError as error:  # as where a path reaches a state that has no policy
        return {"simulation": "differs", "note": error.diagnostics[0].message}
    agrees = abs(value - solution.start_value) <= error + solution.error
    return {"simulation": "agrees" if agrees else "differs", "simulated": [value, error]}


def attempt(case, model, name, stretch) -> dict:
    tol, budget, cap = SETTINGS[name]
    # Only `auto` runs the product's checks, which would hide a solver's own wrong answer.
    job = driver.Job(name, tol=tol, check=name == "auto", budget=budget and budget * stretch)
    began, solution = time.process_time(), None
    try:
        with capped(cap * stretch):
            solution = driver.solve(model, job)
    except Capped:
        row = {"outcome": "capped"}
    except dslc.ModelError as error:
        row = {"outcome": "refused", "note": error.diagnostics[0].message}
    except Exception as error:
        row = {"outcome": "crashed", "note": repr(error)}
    seconds = round(time.process_time() - began, 2)
    if solution is None:
        return {**row, "seconds": seconds}
    row = {"outcome": outcome(case, solution, tol), "seconds": seconds, "by": solution.solver}
    row |= {"status": solution.status, "value": solution.start_value, "error": solution.error}
    row["note"] = " ".join(solution.notes[:1])
    return row | (simulated(solution) if solution.status == "local" else {})


def applies(name, model) -> bool:
    try:
        return name == "auto" or not choice.refusal(
            choice.solver_named(name), prepare(model).problem
        )
    except dslc.ModelError:  # the row of `auto` records it
        return False


def study(path, seeds, names, family, stretch):
    done = {(row["seed"], row["solver"]): row for row in read(path)}
    for seed in seeds:
        if all((seed, name) in done for name in names):
            continue
        case = known_answers.generate(seed, family)
        model = dslc.parse(case.text)
        for name in (name for name in names if (seed, name) not in done):
            chosen = done.get((seed, "auto"), {})
            if not applies(name, model):
                row = {"outcome": None}
            elif chosen.get("by") == name:
                row = chosen | {"seconds": 0}
            else:
                row = attempt(case, model, name, stretch)
            about = {"seed": seed, "solver": name, "truth": case.value, "features": case.features}
            done[seed, name] = row | about
            with path.open("a") as file:
                print(json.dumps(done[seed, name]), file=file)


def read(path) -> list[dict]:
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def reaches_tolerance(row) -> bool:
    """The optimum itself, whatever the status claims."""
    is_sound = row["outcome"] in ("inside", "outside", "short")
    return is_sound and abs(row["value"] - row["truth"]) <= row["error"] + TOL * abs(row["truth"])


def report(rows):
    rows = [row for row in rows if row["outcome"]]
    for row in rows:
        is_plain = row["outcome"] in ("inside", "short") and row.get("simulation") != "differs"
        if not is_plain or (row["solver"] == "auto" and not reaches_tolerance(row)):
            print(", ".join(f"{name} {value}" for name, value in row.items()))
    columns = ["models", *OUTCOMES, *(f"simulation {word}" for word in SIMULATIONS), "seconds"]
    print(f"\n| solver | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 1)}")
    for name in SETTINGS:
        count = collections.Counter()
        for row in (row for row in rows if row["solver"] == name):
            count.update(["models", row["outcome"], f"simulation {row.get('simulation')}"])
            count["seconds"] += row["seconds"]
        print(f"| `{name}` | {' | '.join(f'{count[column]:.0f}' for column in columns)} |")
    blurs = [abs(row["simulated"][1] / row["truth"]) for row in rows if "simulated" in row]
    if blurs:
        print(
            f"\nThe plain simulation's median bar is {statistics.median(blurs):.1e} of the value."
        )
    chosen = [reaches_tolerance(row) for row in rows if row["solver"] == "auto"]
    print(f"\n`auto` is within the default tolerance on {sum(chosen)} of {len(chosen)} models.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=Path, nargs="?", default=Path("calibration.jsonl"))
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=0)
    parser.add_argument("--solver", action="append", choices=SETTINGS)
    parser.add_argument("--family", choices=known_answers.FAMILIES)
    parser.add_argument("--stretch", type=float, default=1, help="multiplies budgets and caps")
    parser.add_argument("--show", type=int, help="print the model of this seed")
    given = parser.parse_args()
    if given.show is not None:
        case = known_answers.generate(given.show, given.family)
        print(f"{case.text}\nexpect value = {case.value}")
        return
    time.perf_counter = time.process_time
    threadpool_limits(1)
    seeds = range(given.first, given.first + given.count)
    study(given.rows, seeds, given.solver or list(SETTINGS), given.family, given.stretch)
    report(read(given.rows))


if __name__ == "__main__":
    main()
