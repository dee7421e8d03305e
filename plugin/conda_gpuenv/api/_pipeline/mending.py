"""Mend the imports that fail in an environment that `--adapt` made."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from conda_gpuenv.api._pipeline.planner import Planner
from conda_gpuenv.models.findings import Refusal, note

if TYPE_CHECKING:
    from conda_gpuenv.api._pipeline.installation import InstallResult

_MAX_UPDATES = 3


def mend_imports(made: InstallResult, planner: Planner, update: Callable[[], InstallResult]) -> InstallResult:
    """Move the packages in each failed import to releases of about one date, while that does no harm."""
    best, resolver = made, planner.resolver
    for _ in range(_MAX_UPDATES):
        days = resolver.days
        for failure in best.failed_imports:
            resolver.learn_from_import([failure.package, *failure.culprits], failure.error, best.plan)
        if resolver.days == days:
            break
        try:
            result = update()
        except Refusal:  # the update was undone, and the environment is as good as it was
            break
        if not result.changes:
            break
        if len(result.failed_imports) > len(best.failed_imports):
            resolver.days = days
            best = update()
            break
        best = result
    if best is made:
        return made
    before = {p.name: p.version for p in made.plan.conda} | {p.name: p.version for p in made.plan.pip}
    after = {p.name: p.version for p in best.plan.conda} | {p.name: p.version for p in best.plan.pip}
    moved = [f"{n} {after[n]}" for n in resolver.days if n in after and after[n] != before.get(n)]
    failing = {failure.package for failure in best.failed_imports}
    cured = ", ".join(failure.package for failure in made.failed_imports if failure.package not in failing)
    findings = best.findings
    if moved:
        cause = f"The import of {cured} failed" if cured else "An import failed"
        message = f"{cause}, so the environment has {', '.join(moved)} instead."
        findings += (note(message),)
    return replace(best, changes=None, findings=findings)
