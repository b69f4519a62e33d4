"""What an exported file says of its origin."""

from __future__ import annotations

from pathlib import Path

from dslc.dsl.display import settings_lines
from dslc.exports.controller import Controller
from dslc.solvers.summary import STATUS_MEANINGS, with_bar


def origin(controller: Controller) -> list[str]:
    solution = controller.solution
    settings = settings_lines(solution.model.settings)
    return [
        f"Written by dslc export from {Path(solution.model.source.name).name}.",
        *[f"Set: {', '.join(settings)}."] * bool(settings),
        f"Solver: {solution.solver} ({solution.result.method}).",
        f"Value: {with_bar(solution.start_value, solution.error).replace('±', '+-')}.",
        f"Status: {solution.status}; {STATUS_MEANINGS[solution.status]}.",
    ]


def interface(controller: Controller) -> dict[str, list[str]]:
    """What each position or number stands for. Rules count from 1, and the others from 0."""
    failed = [", ".join(law.failed) for law in controller.laws]
    return {
        "states": list(controller.problem.state_names),
        "controls": controller.problem.control_names,
        "rules": [span.text for span in controller.rules],
        "modes": [f"{names} failed" if names else "every control works" for names in failed],
    }
