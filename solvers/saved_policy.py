"""A policy as a list of operations, each naming earlier ones as its arguments.

Nodes check no shapes, and kernels read memory by them. So whatever comes from a file is checked
here, before any node is made of it.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from dslc.compiler.failures import modes
from dslc.compiler.problem import Problem
from dslc.dsl import limits, nodes
from dslc.dsl.arrays import ARITHMETIC, COMPARISONS, ELEMENTWISE, REDUCTIONS, Array
from dslc.dsl.nodes import SCALAR, TIME, Node
from dslc.dsl.shapes import fits, shape_of
from dslc.solvers.boundary import rule_spans
from dslc.solvers.policy import Feedback, Policy

_PAIRS = (*ARITHMETIC, *COMPARISONS, "and", "or", "atan2", "min", "max")
_ARGUMENTS = {
    **dict.fromkeys((*ELEMENTWISE, *REDUCTIONS), 1),
    **dict.fromkeys((*_PAIRS, "matmul", "locate", "lookup"), 2),
    **dict.fromkeys(("neg", "named", "gather", "transpose", "diag", "inv", "chol"), 1),
    "where": 3,
}


def policy_record(
    policy: Policy, problem: Problem, kept: Callable[[Any], str | None]
) -> dict[str, Any]:
    spans = rule_spans(problem.model)
    variables = [TIME, *(state.symbol for state in problem.states)]
    numbers: dict[Node, int] = {}
    operations: list[list[Any]] = []

    def number(root: Node | None) -> int | None:
        for node in nodes.walk(filter(None, [root]), lambda n: n in numbers or not n.symbols):
            if node in numbers:
                continue
            if node.value is not None:
                entry = node.value.item() if node.size == 1 else kept(node.value)
                operations.append(["number" if node.literal else "param", entry])
            elif node.op == "symbol":
                operations.append(["symbol", variables.index(node)])
            else:
                detail = kept(node.data) if node.op == "gather" else None
                operations.append([node.op, detail, *(numbers[arg] for arg in node.args)])
            numbers[node] = len(numbers)
        return None if root is None else numbers[root]

    modes = [
        {
            "mode": mode,
            "feedback": [number(node) for node in (f.control, f.value, f.gradient)],
            "decisions": [[spans.index(span), number(node)] for span, node in f.decisions.items()],
        }
        for mode, f in policy.modes.items()
    ]
    return {"modes": modes, "operations": operations, "mesh": kept(policy.mesh), "end": policy.end}


def read_policy(record: Mapping[str, Any], problem: Problem, arrays: Mapping[str, Any]) -> Policy:
    """Raises ValueError, TypeError or LookupError unless the record is a policy of this problem."""
    variables = [TIME, *(state.symbol for state in problem.states)]
    built: list[Node] = []
    for op, detail, *positions in record["operations"]:
        data = arrays[detail] if isinstance(detail, str) else detail
        args = [built[position] for position in positions]
        built.append(variables[data] if op == "symbol" else _node(op, data, args))

    def part(position: int, *shape: int) -> Node:
        require(built[position].shape == shape)
        return built[position]

    spans, parts, feedbacks = rule_spans(problem.model), modes(problem), {}
    for entry in record["modes"]:
        mode, (control, value, gradient) = parts[tuple(entry["mode"])], entry["feedback"]
        feedbacks[mode.mode] = Feedback(
            part(control, mode.u.size, 1),
            None if value is None else part(value, *SCALAR),
            None if gradient is None else part(gradient, problem.x.size, 1),
            {spans[rule]: part(position, *SCALAR) for rule, position in entry["decisions"]},
        )
    require(feedbacks.keys() == parts.keys())
    mesh, end = record["mesh"], record.get("end")
    mesh = None if mesh is None else real_array(arrays[mesh], (arrays[mesh].size,))
    require(end is None or 0 <= end <= problem.end)
    return Policy(feedbacks, mesh, end)


def require(condition: object) -> None:
    if not condition:
        raise ValueError("the saved parts do not fit together")


def real_array(array: Any, shape: tuple[int, ...]) -> Array:
    require(array.shape == shape and not np.isnan(array).any())
    return np.asarray(array, dtype=float)


def _node(op: str, data: Any, args: list[Node]) -> Node:
    if op in ("number", "param"):
        require(isinstance(data, int | float) or np.ndim(data) == 2)
        return nodes.number(data) if op == "number" else nodes.param("saved", data)
    require(args and len(args) == (len(args) if op == "stack" else _ARGUMENTS[op]))
    if op == "gather":
        require(data.dtype.kind in "iu" and data.ndim == 2)
        require(((data >= 0) & (data < args[0].size)).all())
        return nodes.gather(args[0], data)
    if op == "named":
        return args[0]
    shapes = [arg.shape for arg in args]
    rows, columns = shape_of(op, shapes)
    require(fits(op, shapes))
    require(rows * columns <= max(limits.ARRAY_ENTRIES, *(arg.size for arg in args)))
    require(op not in ("locate", "lookup") or args[0].value is not None)
    return nodes.apply(op, *args)
