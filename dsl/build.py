"""The driver from text to `Model`."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from dslc.dsl import limits, nodes, rules
from dslc.dsl.arrays import Array
from dslc.dsl.declarations import DT, Counter, Declarations
from dslc.dsl.degree import is_zero
from dslc.dsl.dynamics import Dynamics, coefficient
from dslc.dsl.errors import ModelError, Source
from dslc.dsl.expressions import Scope
from dslc.dsl.model import Claim, Control, Jump, Model, SolverChoice, State, component_names
from dslc.dsl.nodes import Node
from dslc.dsl.operators import check_size
from dslc.dsl.parser import Syntax, parse_argument, parse_statements
from dslc.dsl.reader import CONSTANT, OF_CONTROL, OF_STATE, UNKNOWNS, Reader, finite
from dslc.dsl.text import make_source
from dslc.dsl.truths import read_uncertainty
from dslc.dsl.unknowns import Unknowns

Item = TypeVar("Item")
_ONCE = ("horizon", "sense", "discount", "risk", "solver", "explore")
_CLAIMS = ("expect_value", "expect_control", "expect_formula")
_NO_HORIZON: tuple[Node, tuple[float, float] | None] = nodes.number(np.inf), None


def build_model(
    source: Source, read_table: Callable[[str], Array], settings: Mapping[str, Any]
) -> Model:
    """`settings` replaces params and starts, by numbers or by expressions in the language."""
    statements = parse_statements(source)
    tables: dict[str, Array] = {}
    reader = Reader(Scope(lambda name: tables.setdefault(name, read_table(name))))
    given = {name: _setting(name, value) for name, value in settings.items()}
    declared = Declarations(reader, given, Unknowns(reader))
    declared.read(statements)
    model = _Builder(source, reader, declared, statements).model()
    return replace(model, tables=tables)


def read_policy(model: Model, text: str) -> Node:
    """The whole control vector from a rule such as `u = -x, v = 0`, in the model's names."""
    reader = Reader(model.reader.scope.fresh(), model.reader.roles)
    given: dict[int, Node] = {}
    for rule in parse_argument(make_source("the policy", text), "policy"):
        given |= _assigned(reader, rule, model.controls, "a policy")
    for row, name in enumerate(component_names(model.controls)):
        if row not in given:
            raise ModelError(f"the policy leaves `{name}` open", hint=f"add `, {name} = ...`")
    return nodes.stack(given[row] for row in sorted(given))


def _assigned(
    reader: Reader, rule: Syntax, controls: tuple[Control, ...], what: str
) -> dict[int, Node]:
    target, written = rule.children
    rows = reader.components(target, controls, "control")
    value = reader.column(written, len(rows), what, OF_STATE)
    return {int(row): value[i] for i, row in enumerate(rows)}


def _setting(name: str, value: Any) -> Syntax | Array:
    if isinstance(value, str):
        return parse_argument(make_source(f"the setting of {name}", value), "setting")[0]
    try:
        array = np.asarray(value)
    except ValueError:
        array = np.asarray(None)
    if array.dtype.kind not in "biuf" or array.ndim > 2 or np.isnan(array).any():
        raise ModelError(
            f"`{name}` must be set to a real number, a vector or a matrix, without NaN"
        )
    check_size(array.size)
    return array.astype(float)


class _Builder:
    def __init__(
        self, source: Source, reader: Reader, declared: Declarations, statements: list[Syntax]
    ) -> None:
        self.source, self.reader, self.declared = source, reader, declared
        self.states: tuple[State, ...] = tuple(declared.states)
        self.controls: tuple[Control, ...] = tuple(declared.controls)
        self.statements = statements
        self.by_kind: dict[str, list[Syntax]] = defaultdict(list)
        for statement in statements:
            self.by_kind[statement.kind.removeprefix("free_")].append(statement)

    def model(self) -> Model:
        reader = self.reader
        self._check_outline()
        horizon, horizon_range = self._only("horizon", self._horizon, _NO_HORIZON)
        fields: dict[str, Any] = {
            "horizon": horizon,
            "horizon_range": horizon_range,
            "maximize": self._maximize(),
            "running": nodes.total(self._each(["running"], self._term)),
            "terminal": nodes.total(self._each(["terminal"], self._term)),
            "discount": self._only("discount", self._coefficient, nodes.zeros()),
            "risk": self._only("risk", self._coefficient, nodes.zeros()),
            "stops": self._each(rules.STOPS, lambda s: rules.read_stop(reader, s, float(horizon))),
            "failures": self._each(
                ["fail"], lambda s: rules.read_failure(reader, s, self.controls)
            ),
            "constraints": sum(
                self._each(rules.CONSTRAINTS, lambda s: tuple(rules.read_constraints(reader, s))),
                (),
            ),
            "region": self._region(),
            "solver": self._only("solver", self._solver, None),
        }
        dynamics = Dynamics(reader, self.states)
        fields |= self._motion(dynamics, dynamics.read(self.by_kind["dynamics"]))
        fields["uncertainty"] = read_uncertainty(self.declared.unknowns, self.statements, fields)
        # From here on, an unknown stands for its prior mean.
        fields |= self.declared.unknowns.settle(fields["uncertainty"], self.declared.params)
        fields["guess"] = self._guess()
        fields["claims"] = self._each(_CLAIMS, self._claim)
        if reader.errors:
            raise ModelError.joining(reader.errors)
        return Model(
            source=self.source,
            states=self.states,
            controls=self.controls,
            params=self.declared.params,
            noises=tuple(self.declared.noises),
            settings=self.declared.applied,
            tables={},
            lines={kind: found[0].span for kind, found in self.by_kind.items() if found},
            reader=reader,
            **fields,
        )

    def _each(self, kinds: Iterable[str], read: Callable[[Syntax], Item]) -> tuple[Item, ...]:
        items = []
        for statement in self.statements:
            if statement.kind.removeprefix("free_") in kinds:
                with self.reader.reporting(statement.span):
                    items.append(read(statement))
        return tuple(items)

    def _only(self, kind: str, read: Callable[[Syntax], Item], default: Item) -> Item:
        return next(iter(self._each([kind], read)), default)

    def _check_outline(self) -> None:
        errors, name = self.reader.errors, self.source.name
        for kind in _ONCE:
            for again in self.by_kind[kind][1:]:
                line = self.by_kind[kind][0].span.line
                errors.append(ModelError(f"line {line} says this already", again.span, "keep one"))
        if not self.by_kind["state"]:
            errors.append(ModelError(f"{name} has no state", hint="add one: `state x = 0`"))
        if not self.by_kind["horizon"]:
            hint = "add `horizon 1`, or `horizon inf`"
            errors.append(ModelError(f"{name} has no horizon", hint=hint))
        declared = self.declared
        for what, count in {
            "states": sum(state.symbol.size for state in self.states),
            "controls": sum(control.symbol.size for control in self.controls),
            "noises": sum(noise.size for noise in declared.noises),
            "jumps": sum(counter.differential.size for counter in declared.counters),
        }.items():
            if count > limits.DIMENSION:
                raise ModelError(f"{count:,} {what} are past the limit of {limits.DIMENSION:,}")

    def _horizon(self, statement: Syntax) -> tuple[Node, tuple[float, float] | None]:
        (written,) = statement.children
        if statement.kind == "free_horizon":
            shortest, longest = self.reader.bounds(written, 1, "the horizon", CONSTANT)
            if float(shortest) < 0 or not 0 < float(longest) < math.inf:
                raise ModelError("a free horizon lies in a finite range of positive times")
            return longest, (float(shortest), float(longest))
        horizon = self.reader.scalar(written, "the horizon", CONSTANT)
        if float(horizon) <= 0:
            raise ModelError(f"the horizon must be positive, not {float(horizon):g}", written.span)
        for terminal in self.by_kind["terminal"] + self.by_kind["terminal_constraint"]:
            if float(horizon) == math.inf:
                hint = "remove this line, or give a finite horizon"
                raise ModelError("with `horizon inf` the end never comes", terminal.span, hint)
        return horizon, None

    def _maximize(self) -> bool:
        if senses := self.by_kind["sense"]:
            return bool(senses[0].children[0].text.lower().startswith("max"))
        parts = (part for s in self.statements for part in s.children if part)
        words = {p.children[0].text.lower(): p.children[0] for p in parts if p.kind == "payment"}
        if len(words) > 1:
            message = "the model has both a cost and a reward, so its value could have either sign"
            hint = "add `maximize` for rewards minus costs, or `minimize` for costs minus rewards"
            self.reader.errors.append(ModelError(message, [*words.values()][-1].span, hint))
        return "reward" in words

    def _term(self, statement: Syntax) -> Node:
        allowed = (
            (*OF_CONTROL, *UNKNOWNS) if statement.kind == "running" else (*OF_STATE, "unknown")
        )
        return self.reader.payment(statement.children[0], f"a {statement.kind}", allowed)

    def _coefficient(self, statement: Syntax) -> Node:
        what = "the discount rate" if statement.kind == "discount" else "risk aversion"
        node = self.reader.scalar(statement.children[0], what, CONSTANT)
        finite(node, what, statement.span)
        return node

    def _region(self) -> Array:
        region = np.full((sum(state.symbol.size for state in self.states), 2), np.nan)

        def read(statement: Syntax) -> None:
            target, written = statement.children
            rows = self.reader.components(target, self.states, "state")
            if not np.isnan(region[rows]).all():
                raise ModelError(f"`{target.span.text}` has a region already", target.span)
            ends = self.reader.bounds(written, len(rows), "a region", CONSTANT)
            region[rows] = np.transpose([finite(end, "a region", written.span) for end in ends])

        self._each(["region"], read)
        return region

    def _guess(self) -> Node | None:
        read = self._each(["guess"], lambda s: _assigned(self.reader, s, self.controls, "a guess"))
        given = {row: node for some in read for row, node in some.items()}
        count = sum(control.symbol.size for control in self.controls)
        return nodes.stack(given.get(row, 0.0) for row in range(count)) if given else None

    def _claim(self, statement: Syntax) -> Claim:
        reader, span = self.reader, statement.span
        if statement.kind == "expect_formula":
            return Claim("V", reader.scalar(statement.children[0], "V", OF_STATE), None, span)
        written, within = statement.children[-2:]
        tolerance = float(reader.scalar(within, "a tolerance", CONSTANT)) if within else None
        if tolerance is not None and tolerance < 0:
            raise ModelError("a tolerance cannot be negative", within.span)
        if statement.kind == "expect_value":
            return Claim("value", reader.scalar(written, "a claim", CONSTANT), tolerance, span)
        rows = reader.components(statement.children[0], self.controls, "control")
        expected = reader.column(written, len(rows), "a claim", CONSTANT)
        return Claim("control", expected, tolerance, span, tuple(rows.tolist()))

    def _solver(self, statement: Syntax) -> SolverChoice:
        name, *written = statement.children
        options: dict[str, Any] = {}
        for key, value in (option.children for option in written):
            is_word = all(s.kind != "NUMBER" for s in value.descendants())
            if is_word and not any(s.text in self.declared.params for s in value.descendants()):
                options[key.text] = value.span.text.strip('"').replace(" ", "")
            else:
                options[key.text] = float(self.reader.scalar(value, "an option", CONSTANT))
        return SolverChoice(name.text.lower(), options, statement.span)

    def _motion(self, dynamics: Dynamics, increments: dict[str, Node]) -> dict[str, Any]:
        declared, differentials = self.declared, self.reader.scope.differentials
        sizes = {c.differential: c.size.symbol for c in declared.counters if c.size}

        def block(state: State, differential: Node) -> Node:
            node = coefficient(increments[state.name], differential, differentials)
            with self.reader.reporting(dynamics.spans[state.name]):
                if stray := node.symbols & set(sizes.values()) - {sizes.get(differential)}:
                    name = min(symbol.data for symbol in stray)
                    raise ModelError(f"the size `{name}` may multiply only its own jump")
                held = [s.data for s in node.symbols if self.reader.roles[s] in UNKNOWNS]
                if held and differential is not DT:
                    message = f"the unknown `{min(held)}` cannot multiply `{differential.data}`"
                    raise ModelError(message, hint="unknowns stand in the drift and the costs")
                is_jump = any(c.differential is differential for c in declared.counters)
                if state.kind == "integer" and not is_jump and not is_zero(node):
                    message = f"`{state.name}` is an integer state, so only jumps may move it"
                    raise ModelError(message, hint="use a `jump`, or drop its range `in a..b`")
            return node

        def diffusion(state: State) -> Node:
            held, blocks = increments[state.name].symbols, []
            # One block of zeros for each run of noises that the state does not feel.
            for is_felt, run in itertools.groupby(declared.mixing, held.__contains__):
                if is_felt:
                    blocks += [block(state, dw) @ declared.mixing[dw] for dw in run]
                else:
                    blocks.append(nodes.zeros(state.symbol.size, sum(dw.size for dw in run)))
            return nodes.beside(blocks, state.symbol.size)

        def jumps(counter: Counter) -> Iterator[Jump]:
            shifts = [block(state, counter.differential).T for state in self.states]
            for i in range(counter.differential.size):
                name = f"{counter.name}[{i + 1}]" if counter.is_vector else counter.name
                shift = nodes.stack(rows[i].T for rows in shifts)
                yield Jump(
                    name, counter.rate[i], counter.size, shift, counter.cost[i], counter.span
                )

        blocks = [diffusion(state) for state in self.states]
        return {
            "drift": nodes.stack(block(state, DT) for state in self.states),
            "diffusion": nodes.stack(blocks, blocks[0].shape[1]),
            "jumps": tuple(jump for counter in declared.counters for jump in jumps(counter)),
        }
