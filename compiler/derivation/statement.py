"""The model as written, in symbols."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from dslc.compiler.derivation import algebra, printing
from dslc.compiler.derivation.algebra import Expr, Name, op
from dslc.compiler.derivation.document import Entry, Equation, Section, say
from dslc.compiler.derivation.notation import Notation
from dslc.compiler.derivation.typography import latex_name
from dslc.compiler.derivation.unknowns import unknown_entries
from dslc.compiler.features import is_bounded, is_random
from dslc.compiler.problem import Problem
from dslc.dsl import nodes
from dslc.dsl.evaluate import parts
from dslc.dsl.model import Constraint, Control, Jump, Noise, Stop
from dslc.dsl.nodes import SCALAR, Node, Shape


def model_section(problem: Problem, show: Notation) -> Section:
    entries = [
        say(f"From `{Path(problem.model.source.name).name}`."),
        *_params(problem, show),
        *_dynamics(problem, show),
        *unknown_entries(problem.model.uncertainty, show),
        *_objective(problem, show),
        *_rules(problem, show),
    ]
    return show.section("model", "Model", entries)


def allowed(control: Control, show: Notation) -> Expr | None:
    """The set that each component of a control lies in, unless it is free."""
    if control.choices is not None:
        choices = [algebra.number(choice) for choice in control.choices.tolist()]
        if len(choices) > algebra.MOST_ENTRIES:
            return op("entries", show(nodes.number(control.choices)))
        return op("set", op("list", *choices))
    if is_bounded(control):
        return op("interval", show.compact(control.lower), show.compact(control.upper))
    return None


def limit_sides(limit: Constraint, show: Notation) -> tuple[Expr, Expr]:
    """The larger and the smaller side, as the user wrote them."""
    margin = limit.margin
    if margin.op == "sub":
        return show.compact(margin.args[0]), show.compact(margin.args[1])
    return (algebra.ZERO, show(-margin)) if margin.op == "neg" else (show(margin), algebra.ZERO)


def limit_condition(limit: Constraint, show: Notation) -> Expr:
    larger, smaller = limit_sides(limit, show)
    if algebra.rank(larger) < algebra.rank(smaller):
        return op("eq" if limit.equality else "le", smaller, larger)
    return op("eq" if limit.equality else "ge", larger, smaller)


def _params(problem: Problem, show: Notation) -> Iterator[Entry]:
    params = problem.model.params.values()
    if not params:
        return
    scalars = [
        op("eq", show(p), printing.decimal(algebra.number(float(p)))) for p in params if p.size == 1
    ]
    listed = [word for scalar in scalars for word in (" ", scalar, ",")][:-1]
    yield say("The values of the params decide each case below:", *listed, "." * bool(listed))
    yield from (show.definition(show(p), p) for p in params if p.size > 1)


def _differential(name: str, shape: Shape = SCALAR) -> Name:
    return Name("d" + name, "d" + latex_name(name), shape, algebra.VALUE)


def _increment(coefficient: Expr, differential: Expr) -> Expr:
    if algebra.is_zero(coefficient) or coefficient in (1, -1):
        return algebra.ZERO if algebra.is_zero(coefficient) else coefficient * differential
    if algebra.shape_of(differential) == SCALAR:
        return op("juxtaposed", coefficient, differential)
    if (table := algebra.entries(coefficient)) and len(table) == 1:
        places = (op("index", differential, algebra.number(i + 1)) for i in range(len(table[0])))
        return algebra.ordered(map(_increment, table[0], places))
    return algebra.product(coefficient, differential)


def _dynamics(problem: Problem, show: Notation) -> Iterator[Entry]:
    model, drivers, first = problem.model, [], 0
    states = list(zip(model.states, parts(problem.x), strict=True))
    remarks = []
    for noise in model.noises:
        loadings = [
            model.diffusion[rows].T[first : first + noise.size].T for _, (_, rows) in states
        ]
        first += noise.size
        loadings, remark = _without_mixing(noise, loadings, problem, show)
        drivers.append((_differential(noise.name, (noise.size, 1)), loadings))
        remarks.append(remark)
    for jump in model.jumps:
        drivers.append((_differential(jump.name), [jump.shift[rows] for _, (_, rows) in states]))
    yield say("The dynamics are")
    for i, (state, (symbol, rows)) in enumerate(states):
        terms = [_increment(show(model.drift[rows]), _differential("t"))]
        terms += [_increment(show(loadings[i]), driver) for driver, loadings in drivers]
        start = say("from ", op("eq", show(symbol), show(nodes.number(problem.start[rows]))))
        yield Equation(_differential(state.name), algebra.ordered(terms), remark=start)
    if problem.start_time:
        yield say(f"The start is at time {problem.start_time:g}.")
    yield from remarks
    yield from (_jump(jump, show) for jump in model.jumps)
    for state in model.states:
        if state.limits:
            ends = [show.compact(nodes.number(end)) for end in state.limits]
            if state.kind == "periodic":
                yield say(show(state.symbol), " wraps round ", op("interval", *ends), ".")
            else:
                span = op("range", *ends)
                yield say(
                    show(state.symbol), " is an integer in ", span, "; no jump leaves that range."
                )
    for control in model.controls:
        within = allowed(control, show)
        limits = [" is free."] if within is None else [" lies in ", within, "."]
        yield say("The control ", show(control.symbol), *limits)


def _without_mixing(
    noise: Noise, loadings: list[Node], problem: Problem, show: Notation
) -> tuple[list[Node], Entry]:
    """Takes back the Cholesky factor by which the compiler makes correlated noises independent."""
    name = show.name(noise.name)
    if noise.size == 1:
        return loadings, say(name, " is a Brownian motion.")
    used = [loading for loading in loadings if not nodes.is_literal(loading, 0)]
    factors = {loading.args[1] if loading.op == "matmul" else loading for loading in used}
    mixing = factors.pop() if len(factors) == 1 else None
    if mixing is None or mixing.op != "chol" or mixing in problem.model.origins:
        return loadings, say(name, f" holds {noise.size} independent Brownian motions.")
    plain = [
        nodes.number(np.eye(noise.size)) if own is mixing else own.args[0] if own in used else own
        for own in loadings
    ]
    correlation = show(mixing.args[0])
    return plain, say(name, " holds Brownian motions with the correlation ", correlation, ".")


def _payment(cost: Node, show: Notation) -> tuple[str | Expr, ...]:
    is_reward = cost.op == "neg" or (cost.op == "number" and float(cost) < 0)
    return ("the reward ", show(-cost)) if is_reward else ("the cost ", show(cost))


def _jump(jump: Jump, show: Notation) -> Entry:
    words: list[str | Expr] = [show.name(jump.name), " jumps at the rate ", show(jump.rate)]
    if law := jump.size:
        words += [", with ", show(law.symbol), " drawn from "]
        words += [op(law.kind, *map(show.compact, law.arguments))]
    if not nodes.is_literal(jump.cost, 0):
        words += [", for ", *_payment(jump.cost, show)]
    return say(*words, ".")


def _objective(problem: Problem, show: Notation) -> Iterator[Entry]:
    word, aim = ("cost", "minimise") if show.sign > 0 else ("reward", "maximise")
    may_stop = any(stop.kind == "optimally" for stop in problem.stops)
    chooses = problem.controls or problem.horizon_range or may_stop
    total = f"the {'expected ' * is_random(problem)}total {word}"
    if not nodes.vanishes(problem.risk):
        total = f"the certainty equivalent of the total {word}"
    words: list[str | Expr] = [
        f"The aim is to {aim} {total}" if chooses else f"The value is {total}"
    ]
    if problem.horizon_range:
        ends = op("interval", *map(algebra.number, problem.horizon_range))
        words += [" up to a time chosen in ", ends]
    else:
        words += [" for ever"] if problem.is_endless else [" up to time ", show(problem.horizon)]
    if not nodes.is_literal(problem.discount, 0):
        words += [", discounted at the rate ", show(problem.discount)]
    if not nodes.vanishes(problem.risk):
        words += [", with risk aversion ", show(problem.risk)]
    yield say(*words, ".")
    for kind, term in (("running", problem.running), ("terminal", problem.terminal)):
        if not nodes.is_literal(term, 0):
            label = Name(f"{kind} {word}", rf"\text{{{kind} {word}}}")
            yield Equation(label, show(show.signed(term)))


def stop_dates(stop: Stop, show: Notation) -> Expr:
    assert stop.dates is not None
    if len(stop.dates) > algebra.MOST_ENTRIES:
        return op("entries", show(nodes.number(stop.dates)))
    return op("set", op("list", *map(algebra.number, stop.dates.tolist())))


def _stop(stop: Stop, show: Notation) -> Entry:
    words: list[str | Expr]
    if stop.trigger is None:
        words = ["The controller" if stop.kind == "optimally" else "An adversary", " may stop "]
        words += (
            ["at any time"] if stop.dates is None else ["on the dates ", stop_dates(stop, show)]
        )
    elif stop.kind == "when":
        words = ["The process stops as soon as ", show.condition(stop.trigger)]
    else:
        words = ["The process stops by chance at the rate ", show(stop.trigger)]
    return say(*words, ", for ", *_payment(stop.cost, show), ".")


def _rules(problem: Problem, show: Notation) -> Iterator[Entry]:
    yield from (_stop(stop, show) for stop in problem.stops)
    for failure in problem.failures:
        rate = failure.rate
        when = ["when an adversary chooses"] if rate is None else ["at the rate ", show(rate)]
        paid = (
            () if nodes.is_literal(failure.cost, 0) else (", for ", *_payment(failure.cost, show))
        )
        stuck = show.compact(failure.stuck)
        yield say(f"`{failure.name}` fails ", *when, " and sticks at ", stuck, *paid, ".")
    for limit in problem.constraints:
        condition = limit_condition(limit, show)
        if limit.kind == "reflect":
            price = _payment(limit.cost, show)
            yield say("A reflecting barrier keeps ", condition, ", at ", *price, " a unit pushed.")
        else:
            yield say("At all times " if limit.kind == "path" else "At the end ", condition, ".")
