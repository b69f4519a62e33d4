"""The statements that stop, fail or confine the process."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from dslc.dsl import limits, nodes, operators
from dslc.dsl.arrays import CONDITIONS
from dslc.dsl.errors import ModelError
from dslc.dsl.model import Constraint, Control, Failure, Stop
from dslc.dsl.nodes import SCALAR, Node
from dslc.dsl.parser import Syntax
from dslc.dsl.reader import CONSTANT, OF_CONTROL, OF_STATE, Reader, finite

STOPS = ("stop_when", "stop_chosen", "stop_rate")
CONSTRAINTS = ("constraint", "terminal_constraint", "reflect")
_CONNECTIVES = ("and", "or", "not", "named")


def read_stop(reader: Reader, statement: Syntax, horizon: float) -> Stop:
    first, written, payment = statement.children[0], *statement.children[-2:]
    cost = reader.payment(payment, "a stop's", OF_STATE)
    if statement.kind == "stop_rate":
        return Stop("rate", cost, statement.span, _hazard(reader, written))
    if statement.kind == "stop_when":
        condition = _condition(reader, written, "a stop's condition", OF_STATE)
        if condition.shape != SCALAR:
            hint = "for any or every component, use min or max: `min(x) <= 0`"
            raise ModelError("this is a condition for each component", written.span, hint)
        return Stop("when", cost, statement.span, condition)
    dates = None
    if written:
        given = operators.as_column(reader.expression(written, "a date", CONSTANT))
        if given.size > limits.DATES:
            hint = "leave out `at ...` to allow any time"
            raise ModelError(
                f"the dates are past the limit of {limits.DATES:,}", written.span, hint
            )
        dates = np.unique(finite(given, "a date", written.span))
        dates[np.isclose(dates, horizon, rtol=1e-12, atol=0)] = horizon
        if not dates.size or dates[0] < 0 or dates[-1] > horizon:
            raise ModelError(f"dates lie between 0 and the horizon, {horizon:g}", written.span)
    return Stop(first.text.lower(), cost, statement.span, dates=dates)


def read_failure(reader: Reader, statement: Syntax, controls: tuple[Control, ...]) -> Failure:
    target, hazard, written_stuck, payment = statement.children
    components = reader.components(target, controls, "control")
    if not components.size or len(set(components)) < len(components):
        raise ModelError("name each failing component once", target.span)
    stuck = nodes.zeros(len(components))
    if written_stuck:
        stuck = reader.column(written_stuck, len(components), "a stuck value", OF_STATE)
    return Failure(
        name=target.span.text,
        components=tuple(components.tolist()),
        rate=_hazard(reader, hazard.children[0]) if hazard.children else None,
        stuck=stuck,
        cost=reader.payment(payment, "a failure's", OF_STATE),
        span=statement.span,
    )


def read_constraints(reader: Reader, statement: Syntax) -> Iterator[Constraint]:
    written, span = statement.children[0], statement.span
    if statement.kind == "reflect":
        condition = _condition(reader, written, "a barrier", ("state",))
        cost = reader.payment(statement.children[1], "a barrier's", OF_STATE)
        for margin, equality in _margins(condition):
            if equality:
                raise ModelError("a barrier is an inequality, such as `reflect x >= 0`")
            yield Constraint("reflect", margin, False, cost, span)
        return
    is_terminal = statement.kind == "terminal_constraint"
    what = "a terminal constraint" if is_terminal else "a constraint"
    condition = _condition(reader, written, what, OF_STATE if is_terminal else OF_CONTROL)
    for margin, equality in _margins(condition):
        yield Constraint(
            "terminal" if is_terminal else "path", margin, equality, nodes.zeros(), span
        )


def _hazard(reader: Reader, written: Syntax) -> Node:
    rate = reader.scalar(written, "a hazard rate", OF_CONTROL)
    if rate.value is not None and finite(rate, "a hazard rate", written.span)[0] < 0:
        raise ModelError("a hazard rate cannot be negative", written.span)
    return rate


def _condition(reader: Reader, written: Syntax, what: str, allowed: tuple[str, ...]) -> Node:
    condition = nodes.unnamed(reader.expression(written, what, allowed))
    if condition.op not in CONDITIONS:
        raise ModelError(f"{what} must be a comparison, such as `x >= 0`", written.span)
    counts: dict[Node, int] = {}
    for node in nodes.walk([condition], lambda node: node.op not in _CONNECTIVES):
        counts[node] = (
            sum(counts.get(arg, 1) for arg in node.args) if node.op in _CONNECTIVES else 1
        )
        counts[node] += node.op == "not"
    if counts[condition] > limits.COMPARISONS:
        message = f"written out, {what} is past the limit of {limits.COMPARISONS} comparisons"
        raise ModelError(message, written.span, "compare whole vectors, or their `min` or `max`")
    return condition


def _margins(condition: Node) -> Iterator[tuple[Node, bool]]:
    """What must not be negative, and whether it must be zero."""
    if condition.op == "and":
        for part in condition.args:
            yield from _margins(nodes.unnamed(part))
    elif condition.op in ("lt", "le", "eq"):
        smaller, larger = condition.args
        margin = nodes.reshape(larger - smaller, condition.size)
        # A limit of inf is no limit.
        unbounded = [~np.isfinite(side.array) for side in condition.args if side.value is not None]
        active = np.broadcast_to(sum(unbounded) == 0, condition.shape).ravel()
        if active.any():
            yield margin[np.flatnonzero(active)], condition.op == "eq"
    else:
        raise ModelError("a hard limit is made of `<=`, `>=` or `==`, joined by `and`")
