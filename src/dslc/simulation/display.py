"""A simulation as a person reads it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from rich.text import Text

from dslc import terminal
from dslc.dsl.display import settings_lines
from dslc.simulation.statistics import Statistics
from dslc.terminal import with_bar


def show_statistics(found: Statistics) -> None:
    if not found.fault:
        terminal.show_rows(statistics_rows(found))


def statistics_rows(found: Statistics) -> list[tuple[str, Sequence[str | Text]]]:
    facts = found.to_dict()
    equivalent = facts.get("certainty_equivalent"), facts.get("certainty_equivalent_error")
    held = f", held for {found.hold:g}" if found.hold else ""
    run = f"{found.paths:,} path{'s' * (found.paths > 1)} of {found.steps:,} steps"
    return [
        ("mean", [_estimate(facts["mean"], facts)]),
        ("certainty equivalent", [with_bar(*equivalent)] * (equivalent[0] is not None)),
        ("std", [f"{found.std:.5g}"] * (found.paths > 1)),
        ("quantiles", [_quantiles(facts["quantiles"])] * (found.paths > 1)),
        ("events", [_event(event) for event in facts["events"]]),
        ("limits", [_limit(limit) for limit in facts["limits"]]),
        *(_comparison(found, facts["comparison"]) if found.comparison else []),
        ("policy", [found.source + held]),
        ("world", settings_lines(found.world)),
        ("run", [f"{run} in {found.seconds:.2g} s"]),
    ]


def _estimate(value: float, facts: Mapping[str, Any], remarks: Sequence[str] = ()) -> Text:
    remarks = [*remarks, f"standard error {facts['stderr']:.2g}"] if facts["stderr"] else remarks
    aside = f"  ({'; '.join(remarks)})" if remarks else ""
    return Text.assemble((with_bar(value, facts["error"]), "bold"), (aside, "dim"))


def _quantiles(levels: Mapping[str, float]) -> str:
    return "  ".join(f"{float(level):.0%}: {value:.5g}" for level, value in levels.items())


def _share(share: float) -> str:
    return f"{share:.2%}" if share == 0 or share >= 1e-4 else f"{100 * share:.1g}%"


def _event(event: Mapping[str, Any]) -> Text:
    line = Text(f"{_share(event['share'])} of paths: {event['rule']}")
    if times := event.get("time"):
        low, middle, high = (times["quantiles"][level] for level in ("0.05", "0.5", "0.95"))
        line.append(f"  (median t = {middle:.4g}, 90% from {low:.4g} to {high:.4g})", "dim")
    return line


def _limit(limit: Mapping[str, Any]) -> Text:
    if not limit["share"]:
        return Text(f"kept: {limit['rule']}")
    verb = "asked beyond" if limit["kind"] == "bounds" else "broken"
    extent = f", by up to {limit['worst']:.3g}" if limit["worst"] is not None else ""
    paths = "every path" if limit["share"] == 1 else f"{_share(limit['share'])} of paths"
    return Text(f"{verb} on {paths}{extent}: {limit['rule']}", "yellow")


def _comparison(
    found: Statistics, facts: Mapping[str, Any]
) -> list[tuple[str, Sequence[str | Text]]]:
    optimal, gap = facts["optimal"], facts["difference"]
    bar = "error" if facts["of"] == "mean" else "certainty_equivalent_error"
    about = f"  ({facts['of'].replace('_', ' ')}; {optimal['policy']}, {facts['status']})"
    is_clear = abs(gap) > (facts["error"] or 3 * facts["stderr"])
    side = "worse" if found.problem.sign * gap > 0 else "better"
    remark = f"this policy is {side}" if is_clear else "no clear difference"
    if side == "better" and any(x["share"] and x["kind"] != "bounds" for x in found.limits):
        remark += ", but breaks a constraint"
    value = Text.assemble(with_bar(optimal[facts["of"]], optimal[bar]), (about, "dim"))
    return [
        ("optimal", [value, *(_limit(limit) for limit in optimal["limits"] if limit["share"])]),
        ("difference", [_estimate(gap, facts, [remark])]),
    ]
