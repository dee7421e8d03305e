"""Mend the imports that fail in an environment that `--adapt` made."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from conda_gpuenv.api._pipeline.planner import Planner
from conda_gpuenv.models.findings import Finding, Refusal, note
from conda_gpuenv.models.spec import Inference

if TYPE_CHECKING:
    from conda_gpuenv.api._pipeline.installation import InstallResult

# An import shows only its first fault, so each update may bring the next to light.
_MAX_UPDATES = 8


def mend_imports(made: InstallResult, planner: Planner, update: Callable[[], InstallResult]) -> InstallResult:
    """Plan again with what each failed import teaches, while that does no harm.

    Where no rule has a cure, the packages in the failure move to releases of about one date.
    """
    from conda_gpuenv.resolve.adapt.cures import cures_for, cures_for_builds  # slow to import

    best, tried, notes = made, set[str](), list[Finding]()
    for _ in range(_MAX_UPDATES):
        cures, days = planner.cures, planner.resolver.days
        offered = cures_for_builds(best.findings)
        for failure in best.failed_imports:
            offered += cures_for(failure, best.plan, planner.resolver.spec, planner.network)
        found = {cure.requirement: cure for cure in offered if cure.requirement not in tried}
        tried |= found.keys()
        taken = _take(planner, list(found.values()))
        notes += [
            note(f"{c.reason} No plan for this machine has {c.requirement}.")
            for c in found.values()
            if c not in taken
        ]
        for failure in () if taken else best.failed_imports:
            if failure.culprits or not failure.place:
                planner.resolver.learn_from_import(failure, best.plan)
        if not taken and planner.resolver.days == days:
            break
        result = None
        with suppress(Refusal):  # the update was undone, and the environment is as good as it was
            result = update()
        if result and result.changes and not _is_worse(result, best):
            best = result
            continue
        planner.learn(cures)
        planner.resolver.days = days
        if result and result.changes:
            best = update()
        if not taken:
            break
    planner.remember_cures()
    notes = [*_account(made, best, planner), *notes]
    return replace(best, changes=made.changes, findings=(*best.findings, *notes))


def _take(planner: Planner, cures: Sequence[Inference]) -> list[Inference]:
    """Keep the cures that a plan can meet: all together if it can, else one by one."""
    from conda_gpuenv.resolve.adapt.cures import is_met

    before = planner.cures
    if not cures:
        return []
    planner.learn((*before, *cures))
    with suppress(Refusal):
        plan = planner.plan_one()
        if all(is_met(cure, plan) for cure in cures):
            return list(cures)
    planner.learn(before)
    return [taken for cure in cures for taken in _take(planner, [cure])] if len(cures) > 1 else []


def _is_worse(result: InstallResult, best: InstallResult) -> bool:
    return {f.error for f in result.failed_imports} > {f.error for f in best.failed_imports}


def _account(made: InstallResult, best: InstallResult, planner: Planner) -> list[Finding]:
    """Say what the environment has beyond the plan that was confirmed."""
    cures = [cure for cure in planner.cures if cure not in made.plan.inferred]
    notes = [
        note(f"{cure.reason} So the environment has {cure.name}{cure.requirement.removeprefix(cure.name)}.")
        for cure in cures
    ]
    before, after = (
        {p.name: p.version for p in each.plan.conda} | {p.name: p.version for p in each.plan.pip}
        for each in (made, best)
    )
    if moved := [
        f"{n} {after[n]}" for n in planner.resolver.days if n in after and after[n] != before.get(n)
    ]:
        failing = {failure.package for failure in best.failed_imports}
        cured = ", ".join(f.package for f in made.failed_imports if f.package not in failing)
        cause = f"The import of {cured} failed" if cured else "An import failed"
        notes.append(note(f"{cause}, so the environment has {', '.join(moved)} instead."))
    return notes
