"""A controller as a C99 file and its header. Users' text goes only into comments."""

from __future__ import annotations

import math
import re
import textwrap
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib import resources
from string import Template

from dslc.dsl.nodes import TIME, Node
from dslc.exports import description
from dslc.exports.c_body import body
from dslc.exports.c_data import Statics, initialiser, literal
from dslc.exports.controller import MEANINGS, MODE, STATUS, Controller, end_of
from dslc.exports.vectors import Vectors
from dslc.solvers.summary import interval


@dataclass(frozen=True)
class CFiles:
    source: str
    header: str
    constant_bytes: int
    stack_bytes: int


def c_files(controller: Controller, tests: Vectors, name: str, header_name: str) -> CFiles:
    statics = Statics()
    functions, stack = _functions(controller, statics)
    code = "\n\n".join([*statics.definitions("".join(functions)), *functions])
    laws, problem = controller.laws, controller.problem
    shown = description.origin(controller)
    shown.append(f"Needs {statics.size:,} bytes of constants and about {stack:,} of stack.")
    fields = {
        "name": name,
        "NAME": name.upper(),
        "header": header_name,
        "origin": "\n".join(f" * {line}" for text in shown for line in _wrapped(text)),
        "fingerprint": f"0x{zlib.crc32(code.encode()):08x}UL",
        "constants": "\n\n".join(_constants(controller, name.upper() + "_")),
        "code": code,
        "controls": _cases("control{}(time, state, admitted, u, &status)", len(laws)),
        "stops": _cases("stop{}(time, state, admitted, &rule)", len(laws)),
        "successors": initialiser(
            (str(mode) for law in laws for mode in law.successors), len(problem.failures) or 1
        ),
        "vector_count": len(tests.rows),
        "vectors": initialiser(map(literal, tests.rows.ravel().tolist()), 4),
        "tolerances": initialiser(map(literal, [*tests.tolerances.tolist(), 0.0]), 4),
    }
    source, header = (_filled(kind, fields, controller.has_modes) for kind in "ch")
    return CFiles(source, header, statics.size, stack)


def _filled(kind: str, fields: Mapping[str, object], has_modes: bool) -> str:
    """In a template, a line that starts with `+` is for failure modes, and with `-` for none."""
    text = resources.files(__package__).joinpath(f"policy.{kind}.in").read_text(encoding="utf-8")
    kept, dropped = (r"\+", "-") if has_modes else ("-", r"\+")
    return Template(re.sub(rf"(?m)^{kept}|^{dropped}.*\n", "", text)).substitute(fields)


def _functions(controller: Controller, statics: Statics) -> tuple[list[str], int]:
    given, x = controller.admitted, controller.problem.x
    admitted = {"time": given.t, "state": given.x, "known": given.mode, "status": given.status}
    routines = [("admit", {"mode": MODE, "t": TIME, "x[]": x}, admitted)]
    inputs = {"t": TIME, "x[]": x, "admitted": STATUS}
    for i, law in enumerate(controller.laws):
        routines.append((f"control{i}", inputs, {"u": law.control, "status": law.status}))
        routines.append((f"stop{i}", inputs, {"rule": law.stop}))
    texts, stacks = zip(*(_function(*routine, statics) for routine in routines), strict=True)
    return list(texts), max(stacks) + 8 * x.size


def _function(
    name: str, inputs: Mapping[str, Node], outputs: Mapping[str, Node], statics: Statics
) -> tuple[str, int]:
    made = body(inputs, outputs, statics)
    parameters = [*(f"const double {p}" for p in inputs), *(f"double *{p}" for p in outputs)]
    lines = [*(f"(void){p};" for p, node in outputs.items() if not node.size), *made.lines]
    inside = "".join(f"    {line}\n" for line in lines)
    return f"static void {name}({', '.join(parameters)})\n{{\n{inside}}}", made.stack


def _cases(call: str, count: int) -> str:
    if count == 1:
        return f"    {call.format(0)};"
    cases = [f"    case {i}: {call.format(i)}; break;" for i in range(1, count)]
    first = f"    default: {call.format(0)}; break;"
    return "\n".join(["    switch ((int)known) {", *cases, first, "    }"])


def _constants(controller: Controller, prefix: str) -> Iterable[str]:
    problem = controller.problem
    sizes = {"STATES": problem.x.size, "CONTROLS": problem.applied.size}
    sizes |= {"MODES": len(controller.laws), "FAILURES": len(problem.failures)}
    yield "\n".join(f"#define {prefix}{key} {size}" for key, size in sizes.items())
    times = {"START": problem.start_time}
    times |= {} if problem.is_endless else {"HORIZON": end_of(controller.solution)}
    yield "\n".join(f"#define {prefix}{key} {literal(float(t))}" for key, t in times.items())

    def enum(title: str, entries: Sequence[tuple[str, int, str]]) -> list[str]:
        rows = [
            f"    {prefix}{key} = {value}{',' * (i < len(entries))} /* {_comment(text)} */"
            for i, (key, value, text) in enumerate(entries, 1)
        ]
        return ["\n".join([f"/* {title} */", "enum {", *rows, "};"])] * bool(entries)

    yield from enum("Where each state starts in x.", _places("X", controller, is_state=True))
    yield from enum("Where each control starts in u.", _places("U", controller, is_state=False))
    yield from enum("Statuses.", [(s.name, s.value, text) for s, text in MEANINGS.items()])
    rules = enumerate(controller.rules, 1)
    yield from enum("Stop rules.", [(f"RULE_{i}", i, span.text) for i, span in rules])
    failures = enumerate(problem.failures)
    yield from enum("Failures.", [(f"FAILURE_{i}", i, f.span.text) for i, f in failures])
    meanings = enumerate(description.interface(controller)["modes"] * controller.has_modes)
    yield from enum("Modes.", [(f"MODE_{i}", i, text) for i, text in meanings])


def _places(letter: str, controller: Controller, is_state: bool) -> list[tuple[str, int, str]]:
    """A name that C cannot spell is replaced by its position, which no name can be."""
    problem, places, first = controller.problem, [], 0
    for variable in problem.states if is_state else problem.controls:
        text = variable.name + f"[1..{variable.symbol.size}]" * variable.is_vector
        if is_state and not variable.is_vector:
            text += _extent(controller, first)
        places.append(
            (f"{letter}_{variable.name if variable.name.isascii() else first}", first, text)
        )
        first += variable.symbol.size
    return places


def _extent(controller: Controller, i: int) -> str:
    kind, (low, high) = controller.problem.state_kinds[i], controller.problem.state_limits[i]
    if kind == "continuous":
        kind, (low, high) = "accurate", controller.solution.region[i]
    return f", {kind} in {interval(low, high)}" * (math.isfinite(low) or math.isfinite(high))


def _comment(text: str) -> str:
    """On one line, with nothing that ends a comment, opens one or makes a trigraph."""
    printable = "".join(c if c.isprintable() else " " for c in text)
    return re.sub(r"\*(?=/)|/(?=\*)|\?(?=\?)", r"\g<0> ", printable)[:400]


def _wrapped(text: str) -> list[str]:
    return [line.rstrip("\\") for line in textwrap.wrap(_comment(text), 96)]
