"""The grid solver: the American put against QuantLib, and the time that each shipped case takes.

python benchmarks/grid.py [put] [one] [two]
"""

import sys
from functools import partial
from pathlib import Path

import QuantLib as ql
from timing import best_seconds, use_one_core

import dslc

MODELS = Path(__file__).parents[1] / "models"
ACCURACY = 1e-4
ONE_STATE = (
    *("kink", "double_well", "power_penalty", "merton", "american_put", "perpetual_put"),
    *("jump_put", "stopper_game", "actuator_hazard", "actuator_sabotage", "worst_case_exit"),
    *("market_making", "household", "lqg", "lq_jumps", "fading_caution"),
)
TWO_STATES = ("max_call", "heston_put", "lq_discounted", "reaching", "pendulum")


class QuantLibPut:
    """The option of models/american_put.oc."""

    def __init__(self) -> None:
        today, days = ql.Date(1, 1, 2025), ql.Actual365Fixed()
        ql.Settings.instance().evaluationDate = today
        volatility = ql.BlackConstantVol(today, ql.NullCalendar(), 0.2, days)
        self.process = ql.BlackScholesProcess(
            ql.QuoteHandle(ql.SimpleQuote(36)),
            ql.YieldTermStructureHandle(ql.FlatForward(today, 0.06, days)),
            ql.BlackVolTermStructureHandle(volatility),
        )
        payoff = ql.PlainVanillaPayoff(ql.Option.Put, 40)
        self.option = ql.VanillaOption(payoff, ql.AmericanExercise(today, today + 365))
        scheme = ql.QdFpAmericanEngine.highPrecisionScheme()
        self.exact = self.price(ql.QdFpAmericanEngine(self.process, scheme))

    def price(self, engine: ql.PricingEngine) -> float:
        self.option.setPricingEngine(engine)
        return self.option.NPV()

    def plain(self, steps: int, nodes: int) -> float:
        return self.price(ql.FdBlackScholesVanillaEngine(self.process, steps, nodes))

    def extrapolated(self, steps: int, nodes: int) -> float:
        """Its error in time is of first order."""
        return 2 * self.plain(2 * steps, nodes) - self.plain(steps, nodes)

    def cheapest(self, method) -> tuple[int, int]:
        """The smallest grid that is accurate enough, picked with knowledge of the answer."""
        grids = [
            (round(25 * 2 ** (i / 2)), n) for i in range(20) for n in (200, 283, 400, 566, 800)
        ]
        grids.sort(key=lambda grid: grid[0] * grid[1])
        return next(grid for grid in grids if abs(method(*grid) - self.exact) <= ACCURACY)


def put() -> None:
    peer, model = QuantLibPut(), dslc.load(MODELS / "american_put.oc")
    ours = partial(dslc.solve, model, solver="grid", check=False, tol=1e-12, atol=ACCURACY)
    found = ours().to_dict()
    print(f"dslc is off by {abs(found['value'] - peer.exact):.1e}, and claims {found['error']:.1e}")
    runs = {"dslc": ours}
    for method in (peer.plain, peer.extrapolated):
        grid = peer.cheapest(method)
        runs[f"QuantLib, {method.__name__}, {grid[0]} x {grid[1]}"] = partial(method, *grid)
    seconds = best_seconds(runs)
    for label, taken in seconds.items():
        print(f"{label:40}{1e3 * taken:9.2f} ms{taken / seconds['dslc']:8.1f}x")


def cases(names: tuple[str, ...]) -> None:
    for name in names:
        model = dslc.load(MODELS / f"{name}.oc", **({"n": 2} if name == "max_call" else {}))
        dslc.solve(model, solver="grid", check=False, tol=0.1)  # compiles
        found = dslc.solve(model, solver="grid", check=False).to_dict()
        figures = f"{found['value']:14.7g} ± {found['error']:.1e}{found['seconds']:9.3f} s"
        print(f"{name:20}{found['status']:10}{figures}", flush=True)


if __name__ == "__main__":
    use_one_core()
    parts = {"put": put, "one": partial(cases, ONE_STATE), "two": partial(cases, TWO_STATES)}
    for part in sys.argv[1:] or parts:
        parts[part]()
