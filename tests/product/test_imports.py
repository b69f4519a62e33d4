"""Imports run one way: the public interface, solvers, compiler, dsl."""

import ast
import graphlib
from pathlib import Path

ROOT = Path(__file__).parents[2]
LAYERS = {
    "dsl": "dslc.dsl",
    "compiler": "dslc.compiler",
    "solvers": "dslc.solvers",
    "src/dslc": "dslc",
}
MODULES = {
    ".".join([package, *path.relative_to(ROOT / folder).with_suffix("").parts]).removesuffix(
        ".__init__"
    ): path
    for folder, package in LAYERS.items()
    for path in (ROOT / folder).rglob("*.py")
}


def imported(module, statements):
    """The project's modules that these statements of the module import."""
    for node in statements:
        if isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import"
            for alias in node.names:
                whole = f"{node.module}.{alias.name}"
                yield from {whole if whole in MODULES else node.module} & MODULES.keys()
        elif isinstance(node, ast.Import):
            yield from {alias.name for alias in node.names} & MODULES.keys()


def layer(module):
    return next(i for i, name in enumerate(LAYERS.values()) if f"{module}.".startswith(f"{name}."))


TREES = {module: ast.parse(path.read_text("utf-8")) for module, path in MODULES.items()}


def test_no_layer_imports_from_one_above_it_even_inside_a_function():
    pairs = {(m, other) for m, tree in TREES.items() for other in imported(m, ast.walk(tree))}
    assert ("dslc.compiler.problem", "dslc.dsl.nodes") in pairs
    assert [pair for pair in pairs if layer(pair[0]) < layer(pair[1])] == []


def test_no_modules_import_each_other_as_they_load():
    needs = {module: set(imported(module, tree.body)) for module, tree in TREES.items()}
    order = list(graphlib.TopologicalSorter(needs).static_order())
    assert order.index("dslc.dsl.nodes") < order.index("dslc.api")
