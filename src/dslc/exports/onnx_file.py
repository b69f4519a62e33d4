"""A controller as an ONNX model: (t, x, mode) -> (u, stop, status), for a batch by rows."""

from __future__ import annotations

import json
from typing import Any

from onnx import TensorProto, helper

from dslc.dsl.errors import ModelError
from dslc.dsl.evaluate import lower, parts
from dslc.dsl.nodes import TIME, Node
from dslc.exports import description
from dslc.exports.controller import MODE, Controller
from dslc.exports.onnx_graph import Graph
from dslc.exports.passes import prepared

OPSET, IR_VERSION = 18, 8
MOST_BYTES = 2**31 - 2**24  # of one protobuf message, less room for the graph


def onnx_file(controller: Controller) -> bytes:
    problem, graph = controller.problem, Graph("t")
    inputs = [_declared("t"), _declared("x", problem.x.size)]
    known = {TIME: graph.reshaped("t", 1, 1)}
    for part, rows in parts(problem.x):
        ends = map(graph.whole_numbers, (rows.start, rows.stop, 1))
        known[part] = graph.reshaped(graph.op("Slice", "x", *ends), *part.shape)
    if controller.has_modes:
        inputs.append(_declared("mode"))
        known[MODE] = graph.reshaped(graph.number("mode"), 1, 1)
    wanted = {name: node for name, node in controller.whole().items() if node.size}
    roots = prepared(list(wanted.values()))
    values = lower(roots, graph, known)
    outputs = [_output(graph, n, root, values[root]) for n, root in zip(wanted, roots, strict=True)]
    return _serialised(controller, graph, inputs, outputs)


def _declared(name: str, *shape: int) -> Any:
    kind = TensorProto.DOUBLE if name in ("t", "x", "u") else TensorProto.INT64
    return helper.make_tensor_value_info(name, kind, ["batch", *shape])


def _output(graph: Graph, name: str, root: Node, value: str) -> Any:
    value, shape = graph.batched(root, value), [root.size] * (name == "u")
    graph.reshaped(value if name == "u" else graph.whole(value), *shape, output=name)
    return _declared(name, *shape)


def _serialised(controller: Controller, graph: Graph, inputs: Any, outputs: Any) -> bytes:
    read = {name for node in graph.nodes for name in node.input}
    constants = [constant for constant in graph.constants.values() if constant.name in read]
    if sum(len(constant.raw_data) for constant in constants) > MOST_BYTES:
        raise ModelError("this policy is past ONNX's limit of 2 GB", hint="export it to C")
    model = helper.make_model(
        helper.make_graph(graph.nodes, "policy", inputs, outputs, constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="dslc export",
        doc_string=" ".join(description.origin(controller)),
    )
    facts = description.interface(controller)
    helper.set_model_props(model, {key: json.dumps(names) for key, names in facts.items()})
    return bytes(model.SerializeToString())
