"""Packs a course for another process, node for node, so that it compiles to the same kernels."""

from __future__ import annotations

import io
import pickle
from dataclasses import fields
from typing import Any

from dslc.compiler.problem import Problem
from dslc.dsl import nodes
from dslc.dsl.model import Model
from dslc.dsl.nodes import TIME, Node
from dslc.solvers.simulation.batch import Course
from dslc.solvers.simulation.engine import Engine
from dslc.solvers.simulation.step import Step
from dslc.solvers.simulation.symbols import MODE

_KNOWN = (TIME, MODE)  # every process has its own
_NO_MODEL = "model"  # paths need none of it


def packed(thing: object) -> bytes:
    packer = _Packer(body := io.BytesIO())
    packer.dump(thing)
    return pickle.dumps((packer.recipes, body.getvalue()))


def unpacked(parcel: bytes) -> Any:
    recipes, body = pickle.loads(parcel)
    built = list(_KNOWN)
    for op, positions, shape, data, value in recipes:
        if op == "symbol":
            built.append(nodes.symbol(data, *shape))
        elif op in ("number", "param"):
            built.append(nodes.number(value) if op == "number" else nodes.param(data, value))
        else:
            built.append(nodes.make(op, tuple(built[i] for i in positions), shape, data))

    class Unpacker(pickle.Unpickler):
        def persistent_load(self, name: Any) -> Node | None:
            return None if name == _NO_MODEL else built[name]

    return Unpacker(io.BytesIO(body)).load()


class _Packer(pickle.Pickler):
    """Nodes go into a flat list, since their graph may be too deep to recurse through."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.numbers = {node: i for i, node in enumerate(_KNOWN)}
        self.recipes: list[tuple[Any, ...]] = []

    def persistent_id(self, thing: Any) -> int | str | None:
        if not isinstance(thing, Node):
            return _NO_MODEL if isinstance(thing, Model) else None
        for node in nodes.walk([thing], self.numbers.__contains__):
            if node not in self.numbers:
                positions = [self.numbers[arg] for arg in node.args]
                value = None if node.args else node.value
                self.recipes.append((node.op, positions, node.shape, node.data, value))
                self.numbers[node] = len(self.numbers)
        return self.numbers[thing]

    def reducer_override(self, thing: Any) -> Any:
        """What was compiled or remembered is left behind."""
        if isinstance(thing, Engine):
            return Engine, (thing.step,)
        if isinstance(thing, Step):
            return Step, (thing.loop, thing.limits, thing.scheme)
        if isinstance(thing, Problem | Course):
            return type(thing), tuple(getattr(thing, f.name) for f in fields(thing) if f.init)
        return NotImplemented
