"""The independent checks of a result, and the status that they leave it with.

Results here are in the model as written, as costs.
"""

from __future__ import annotations

from dataclasses import replace

from dslc.compiler.problem import Problem
from dslc.solvers.interface import Check, Progress, Result
from dslc.solvers.policy import Policy

# A 99% bar is missed once in a hundred runs; at this multiple, a sound result fails once in 10^5.
SAMPLING_MARGIN = 1.75
SIMULATION_WORK = 0.4  # roughly core-seconds
SIMULATION_SEED = 7_919  # added to the user's, so that no solver has seen these paths


def with_simulation(
    result: Result, written: Problem, policy: Policy, allowed: float, seed: int, progress: Progress
) -> Result:
    """The policy must cost what the value says, before any reduction or rewriting."""
    from dslc.solvers.simulation import estimate

    assert result.value is not None
    found = estimate(
        written,
        policy,
        tolerance=allowed,
        seed=seed + SIMULATION_SEED,
        work=SIMULATION_WORK,
        progress=progress,
    )
    if found.inconclusive:
        note = "The check by simulation was skipped: stable steps would take too long."
        return replace(result, notes=(*result.notes, note))
    if found.value is None or found.error is None:
        reason = found.fault or "The policy cannot be simulated."
        return replace(result, status="failed", error=None, notes=(reason, *result.notes))
    check = Check(
        "simulation",
        abs(found.value - result.value),
        allowed + (result.error or 0) + SAMPLING_MARGIN * found.error,
        f"the policy gives {written.sign * found.value + 0:.6g} ± {found.error:.1g}"
        f" on {found.paths:,} path{'s' * (found.paths > 1)}",
    )
    return replace(result, checks=(*result.checks, check))


def agreement(name: str, result: Result, reference: Result, allowed: float, sign: float) -> Check:
    """With a reference that is optimal. A local result need only not be better than that."""
    assert result.value is not None and reference.value is not None
    gap, detail = result.value - reference.value, f"it gives {sign * reference.value + 0:.10g}"
    slack = allowed + (reference.error or 0)
    if result.status != "local":
        return Check(name, abs(gap), slack, detail)
    # Its bar is about its own policy, and becomes one about the optimum only if that lies inside.
    if gap > (result.error or 0) + (reference.error or 0):
        detail += f", so this policy is {gap:.3g} short of the optimum"
        return Check(f"{name}, as a bound", 0.0, slack, detail)
    return Check(name, abs(gap), slack + (result.error or 0), detail)


def with_reference(
    result: Result, name: str, reference: Result, allowed: float, sign: float
) -> Result:
    if result.value is None or reference.value is None or reference.status != "converged":
        return result
    check = agreement(name, result, reference, allowed, sign)
    is_shown = check.passed and check.name == name and result.status != "failed"
    if is_shown:  # the notes of a local result are doubts about its optimality
        notes = () if result.status == "local" else result.notes
        result = replace(result, status="verified", notes=notes)
    return replace(result, checks=(*result.checks, check))


def judged(result: Result, allowed: float | None) -> Result:
    """Failed, with the reason as the first note, if a check fails or the tolerance is missed."""
    if result.status == "failed":
        return result
    reasons = [f"The check `{check.name}` failed." for check in result.checks if not check.passed]
    if allowed is not None and result.error is not None and result.error > allowed:
        reasons.append(
            f"The error bar of {result.error:.2g} misses the tolerance of {allowed:.2g}."
        )
    return replace(result, status="failed", notes=(*reasons, *result.notes)) if reasons else result


def fell_short(result: Result) -> bool:
    """It missed its tolerance, but nothing says that it is wrong: another solver may do better."""
    independent = [c for c in result.checks if c.name == "simulation" or c.name.endswith("oracle")]
    is_cut_short = result.error is not None and not result.details.get("interrupted")
    return result.status == "failed" and is_cut_short and all(c.passed for c in independent)
