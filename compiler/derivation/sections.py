"""Puts the sections of a derivation together, in order."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from dslc.compiler.derivation import algebra
from dslc.compiler.derivation.closed_form import closed_form_entries
from dslc.compiler.derivation.conditions import first_order_conditions
from dslc.compiler.derivation.document import Entry, Equation, Section, say
from dslc.compiler.derivation.feedback import Feedback
from dslc.compiler.derivation.hamiltonian import Hamiltonian, Values
from dslc.compiler.derivation.hjb import Hjb
from dslc.compiler.derivation.notation import Notation
from dslc.compiler.derivation.principle import principle_entries
from dslc.compiler.derivation.riccati import riccati_entries, riccati_system
from dslc.compiler.derivation.statement import model_section
from dslc.compiler.failures import failed, mode_after
from dslc.compiler.problem import WORKING, Problem
from dslc.compiler.quadratic import why_not_riccati
from dslc.compiler.reduction import Reduction
from dslc.dsl import nodes
from dslc.dsl.errors import ModelError
from dslc.dsl.model import component_names

MOST_MODES = 8  # whose equations are written out
MOST_NAMES = 12  # of components in one sentence


def derive(problem: Problem, reduction: Reduction | None = None) -> tuple[Section, ...]:
    """For the model as written; the Riccati equations are those of the reduced model."""
    return tuple(section for section in _sections(problem, reduction) if section.entries)


def _sections(problem: Problem, reduction: Reduction | None) -> Iterator[Section]:
    show = Notation(problem)
    values, name = Values(problem, show, "VUJ"), show.fresh("H")
    yield model_section(problem, show)
    hamiltonian = Hamiltonian(problem, values, name)
    feedback = Feedback(hamiltonian)
    yield show.section("hamiltonian", "Hamiltonian", [_legend(hamiltonian), hamiltonian.equation])
    conditions = first_order_conditions(hamiltonian)
    yield show.section("first_order_conditions", "First-order conditions", conditions)
    rules = [*feedback.entries(), *hamiltonian.worst_case()]
    yield show.section("feedback", "Optimal feedback", rules)
    yield show.section("hjb", "HJB equation", Hjb(hamiltonian, feedback).entries())
    title = "Minimum principle" if show.sign > 0 else "Maximum principle"
    yield show.section("principle", title, principle_entries(hamiltonian))
    modes = _first_modes(problem)
    yield show.section("failures", "After a failure", _failed_modes(modes, values))
    if reduction and reduction.changed:
        written, values = values, Values(reduction.problem, show, "wWv")
        modes = _first_modes(reduction.problem)
        entries = [*_reduction(reduction, written, values), *_whole(modes[0], values)]
        yield show.section("reduction", "Reduction", [*entries, *_failed_modes(modes, values)])
    if _is_riccati(modes[0]):
        yield from _riccati_sections(modes, values)


def _is_riccati(problem: Problem) -> bool:
    try:
        return why_not_riccati(problem) is None
    except ModelError:  # more failure modes than the compiler will list
        return False


def _riccati_sections(modes: list[Problem], values: Values) -> Iterator[Section]:
    show, title = values.show, "Riccati equations"
    if (system := riccati_system(modes, values)) is None:
        shape = "convex" if show.sign > 0 else "concave"
        reason = f"The Hamiltonian is not strictly {shape} in the control, so there are none."
        yield Section.of_sentences("riccati", title, [reason])
        return
    yield show.section("riccati", title, riccati_entries(system, values))
    solved = list(closed_form_entries(system, values))
    if solved and modes[0].model.params:
        solved.insert(0, say("With the params as they are set,"))
    yield show.section("closed_form", "Closed form", solved)


def _legend(hamiltonian: Hamiltonian) -> Entry:
    show = hamiltonian.show
    what = "cost" if show.sign > 0 else "reward"
    words = [
        show(hamiltonian.value),
        f" is the {what} to go, in the money of time ",
        show(nodes.TIME),
    ]
    words += ["; a subscript or ∇ marks a derivative."]
    if any(jump.size for jump in hamiltonian.problem.jumps):
        words += [" E[...] is the mean over the size of a jump."]
    if any(
        algebra.kind_of(part) == "indicator" for part in algebra.parts(hamiltonian.equation.right)
    ):
        words += [" 1{...} is 1 where its condition holds, and otherwise 0."]
    for failure in hamiltonian.problem.failures:
        after = hamiltonian.values[mode_after(hamiltonian.problem, failure)]
        words += [" ", show(after), f" is the value once `{failure.name}` has failed."]
    return say(*words)


def _first_modes(problem: Problem) -> list[Problem]:
    """Those with the fewest failures, the working one first."""
    found = [problem]
    for current in found:
        for failure in current.failures:
            is_new = all(mode_after(current, failure) != other.mode for other in found)
            if is_new and len(found) < MOST_MODES:
                found.append(failed(current, failure))
    return found


def _listed(names: list[str]) -> str:
    quoted = [f"`{name}`" for name in names]
    if len(quoted) > MOST_NAMES:
        quoted = [*quoted[:3], "...", quoted[-1]]
    return ", ".join(quoted)


def _whole(problem: Problem, values: Values) -> Iterator[Entry]:
    """The Hamiltonian, feedback and equation of a problem that was derived from the written one."""
    hamiltonian = Hamiltonian(problem, values, values.show.fresh("H"))
    feedback = Feedback(hamiltonian)
    yield from [hamiltonian.equation] * bool(problem.controls)
    yield from feedback.entries()
    yield from Hjb(hamiltonian, feedback).entries()


def _remnants(problem: Problem) -> Iterator[Entry]:
    """What the name of a vector means once some of its components are gone."""
    model = problem.model
    written = [*component_names(model.states), *component_names(model.controls)]
    for vector, left in _by_vector([*problem.state_names, *problem.control_names]).items():
        if 1 < len(left) < len(_by_vector(written)[vector]):
            yield say(f"`{vector}` now stands for {_listed(left)}.")


def _by_vector(components: Iterable[str]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for name in components:
        found.setdefault(name.partition("[")[0], []).append(name)
    return found


def _failed_modes(modes: list[Problem], values: Values) -> Iterator[Entry]:
    for problem in modes[1:]:
        components = zip(component_names(problem.model.controls), problem.mode, strict=True)
        stuck = _listed([name for name, cause in components if cause != WORKING])
        yield say(f"With {stuck} stuck, the value is ", values.show(values[problem.mode]), ".")
        yield from _remnants(problem)
        yield from _whole(problem, values)
    if len(values.symbols) > len(modes):
        yield say("The modes with more failures follow the same pattern, and are left out.")


def _reduction(reduction: Reduction, written: Values, reduced: Values) -> Iterator[Entry]:
    show, mode = written.show, reduction.written.mode
    value = show(reduced[mode])
    if reduction.utility:
        yield say(
            "The terminal term is an exponential utility, so the model is solved as a certainty",
            *(
                " equivalent of its exponent, with risk aversion ",
                show(reduction.problem.risk),
                ".",
            ),
        )
    if reduction.dropped:
        whole = _by_vector(reduction.written.state_names)
        gone = [
            name
            for vector, own in _by_vector(reduction.dropped).items()
            for name in ([vector] if own == whole[vector] else own)
        ]
        yield say("In the form below, the equation of ", value, f" does not hold {_listed(gone)}.")
    restored = reduction.restored(show.signed(reduced[mode]))
    yield Equation(show(written[mode]), show(show.signed(restored)))
    yield from _remnants(reduction.problem)
    yield say("What remains is")
