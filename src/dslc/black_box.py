"""The model-free form: a simulator, and the few things about it that are known."""

from __future__ import annotations

import time

import numpy as np
from numpy.typing import ArrayLike

from dslc.dsl.errors import ModelError
from dslc.dsl.files import parse_model
from dslc.solvers import checks, choice
from dslc.solvers.cost_scale import cost_scale
from dslc.solvers.interface import Option, Progress, Request, silent
from dslc.solvers.path_integral import SOLVER, model_free
from dslc.solvers.prepared import written_problem
from dslc.solvers.solution import Solution

REASON = "the dynamics are a black box"


def solve_black_box(
    simulator: model_free.Simulator,
    *,
    start: ArrayLike,
    horizon: float,
    G: ArrayLike | str | None = None,
    R: ArrayLike | str | None = None,
    terminal: str = "0",
    stop_optimally: str | None = None,
    stop_adversarially: str | None = None,
    discount: float = 0.0,
    bounds: tuple[ArrayLike, ArrayLike] | None = None,
    tol: float = 1e-2,
    atol: float | None = None,
    seed: int = 0,
    paths: int | None = None,
    steps: int | None = None,
    progress: Progress = silent,
) -> Solution:
    """Minimise the cost of a system that can only be stepped.

    `simulator(t, x, u, dt, rng)` takes states and controls by rows, from any state and for any
    short `dt`. It returns the next states, and the whole cost of the step on each row.

    The control must add `G u` to the drift and `u'R u/2` to the running cost; leave both out if
    there is none. They are arrays, or expressions of the language in `t` and the vector `x`, as
    are the costs of the horizon and of each stop.
    """
    if not callable(simulator):
        raise ModelError("the simulator is a function: (t, x, u, dt, rng) -> (next states, costs)")
    state = _numbers("start", start).ravel()
    lines = [f"state x[{len(state)}] = {_written('start', state)}"]
    lines += [f"horizon {_written('horizon', horizon)}", f"terminal cost {terminal}"]
    lines += [f"discount {_written('discount', discount)}", *_steering(len(state), G, R, bounds)]
    for who, cost in {"optimally": stop_optimally, "adversarially": stop_adversarially}.items():
        lines += [] if cost is None else [f"stop {who} cost {cost}"]
    problem = written_problem(parse_model("\n".join(lines), {}))
    if problem.is_endless:
        raise ModelError("a black box needs a finite horizon")
    relative = choice.checked("tol", Option(float, ""), tol)
    absolute = 1e-6 * cost_scale(problem) if atol is None else atol
    absolute = choice.checked("atol", Option(float, ""), absolute)
    options = choice.checked_options(SOLVER.name, SOLVER.options, {"paths": paths, "steps": steps})
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise ModelError(f"`seed` must be a whole number from 0, not `{seed}`")
    request = Request(lambda v: max(relative * abs(v), absolute), options, seed, progress=progress)
    began = time.perf_counter()
    result = model_free.solve(problem, simulator, request)
    result = checks.judged(result, request.allowed(result.value or 0))
    return Solution(problem, result, SOLVER.name, REASON, time.perf_counter() - began)


def _steering(
    states: int,
    G: ArrayLike | str | None,
    R: ArrayLike | str | None,
    bounds: tuple[ArrayLike, ArrayLike] | None,
) -> list[str]:
    if G is None and R is None and bounds is None:
        return [f"dx/dt = zeros({states})"]
    if G is None or R is None:
        raise ModelError("a control needs both `G` and `R`")
    lines = [f"let G = {_written('G', G)}", f"let R = {_written('R', R)}"]
    # The language tells the shape of G, in a model that has a state for it to read.
    sketch = f"horizon 1\nstate x[{states}] = ones({states})\n{lines[0]}\nnoise W[len(G'*x)]"
    size = parse_model(f"{sketch}\ndx = G*dW\nterminal cost 0", {}).diffusion.shape[1]
    ends = "" if bounds is None else ", ".join(_written("bounds", end) for end in bounds)
    control = f"control u[{size}]" + f" in [{ends}]" * bool(ends)
    return [*lines, control, "dx/dt = G*u", "running cost u'*R*u/2"]


def _numbers(name: str, value: ArrayLike) -> np.ndarray:
    try:
        array = np.asarray(value, dtype=float)
    except (TypeError, ValueError):
        array = np.array(np.nan)
    if np.isnan(array).any() or array.ndim > 2 or not array.size:
        raise ModelError(f"`{name}` must be a number, or a vector or a matrix of them")
    return array


def _written(name: str, value: ArrayLike | str) -> str:
    return value if isinstance(value, str) else repr(_numbers(name, value).tolist())
