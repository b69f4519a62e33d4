"""The Longstaff-Schwartz pass against NumPy and QuantLib, and the cost of ten times the paths.

    python benchmarks/path_integral.py [put] [scaling]

The targets, on one core, are 4 times NumPy, 30 times QuantLib, and at most 11 times the time for
ten times the paths, with Cole-Hopf in constant memory.
"""

import functools
import sys
import tracemalloc
from pathlib import Path

import numpy as np
from timing import best_seconds, use_one_core

import dslc

MODELS = Path(__file__).parents[1] / "models"
SPOT, STRIKE, RATE, VOLATILITY, DATES, PATHS = 36.0, 40.0, 0.06, 0.2, 50, 100_000


def numpy_put() -> float:
    """A cubic in the payoff, on the paths in the money; fitted and priced on the same paths."""
    step = 1 / DATES
    prices = np.random.Generator(np.random.SFC64(0)).standard_normal((DATES, PATHS))
    latest = np.full(PATHS, SPOT / STRIKE)
    for row in prices:
        growth = np.exp((RATE - VOLATILITY**2 / 2) * step + VOLATILITY * step**0.5 * row)
        latest = np.multiply(latest, growth, out=row)
    paid = np.maximum(1 - prices[-1], 0)
    for row in prices[-2::-1]:
        paid *= np.exp(-RATE * step)
        gaining = np.flatnonzero(row < 1)
        gain = 1 - row[gaining]
        powers = np.stack([np.ones_like(gain), gain, gain * gain, gain * gain * gain])
        waiting = np.linalg.solve(powers @ powers.T, powers @ paid[gaining]) @ powers
        stopping = np.flatnonzero(gain > waiting)
        paid[gaining[stopping]] = gain[stopping]
    return STRIKE * np.exp(-RATE * step) * paid.mean()


def quantlib_put() -> float:
    """It fits on 2,048 paths only, its default, which is less work than the others do."""
    import QuantLib as ql

    today, days = ql.Date(1, 1, 2025), ql.Actual365Fixed()
    ql.Settings.instance().evaluationDate = today
    process = ql.BlackScholesProcess(
        ql.QuoteHandle(ql.SimpleQuote(SPOT)),
        ql.YieldTermStructureHandle(ql.FlatForward(today, RATE, days)),
        ql.BlackVolTermStructureHandle(
            ql.BlackConstantVol(today, ql.NullCalendar(), VOLATILITY, days)
        ),
    )
    payoff = ql.PlainVanillaPayoff(ql.Option.Put, STRIKE)
    option = ql.VanillaOption(payoff, ql.AmericanExercise(today, today + 365))
    settings = {"timeSteps": DATES, "requiredSamples": PATHS, "seed": 1, "polynomOrder": 3}
    option.setPricingEngine(ql.MCAmericanEngine(process, "pseudorandom", **settings))
    return option.NPV()


def one_pass(model: dslc.Model, paths: int) -> float:
    return dslc.solve(model, "path-integral", paths=paths, steps=DATES, check=False).start_value


def put() -> None:
    ours = functools.partial(one_pass, dslc.load(MODELS / "american_put.oc"), PATHS)
    runs = {"dslc": ours, "NumPy": numpy_put, "QuantLib": quantlib_put}
    values, seconds = {name: run() for name, run in runs.items()}, best_seconds(runs)
    for name, taken in seconds.items():
        ratio = taken / seconds["dslc"]
        print(f"{name:9} {1e3 * taken:7.1f} ms  value {values[name]:.4f}  {ratio:.1f}x")


def peak_mebibytes(run) -> float:
    tracemalloc.start()
    run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 2**20


def scaling() -> None:
    for name in ("american_put", "double_well"):
        model = dslc.load(MODELS / f"{name}.oc")
        runs = {f"{n:,}": functools.partial(one_pass, model, n) for n in (PATHS, 10 * PATHS)}
        short, long = best_seconds(runs, 3).values()
        memory = " to ".join(f"{peak_mebibytes(run):.0f} MiB" for run in runs.values())
        print(f"{name}: {short:.3f} s to {long:.3f} s, {long / short:.1f}x; {memory}")


if __name__ == "__main__":
    use_one_core()
    for name in sys.argv[1:] or ("put", "scaling"):
        {"put": put, "scaling": scaling}[name]()
