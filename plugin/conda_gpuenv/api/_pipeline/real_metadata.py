"""After a build: where a package's real requirements differ from the guessed ones, plan and update again."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from conda_gpuenv.api._pipeline.planner import Planner
from conda_gpuenv.models.findings import Refusal, Severity, note
from conda_gpuenv.sources import OtherRequirements, UnknownRequirements

if TYPE_CHECKING:
    from conda_gpuenv.api._pipeline.installation import InstallResult


def with_real_metadata(
    made: InstallResult, planner: Planner, update: Callable[[], InstallResult]
) -> InstallResult:
    """A lock cannot be planned again, so there the finding stays."""
    if not planner.request.settings.dry_run:
        known = (each for each in made.findings if not isinstance(each, UnknownRequirements))
        made = replace(made, findings=tuple(known))
    surprises = [finding for finding in made.findings if isinstance(finding, OtherRequirements)]
    if not surprises or planner.request.lock:
        return made
    del planner.resolver  # it holds what it has solved
    try:
        result = update()
    except Refusal as refusal:  # the update was undone
        return replace(
            made, findings=(*made.findings, replace(refusal.findings[0], severity=Severity.WARNING))
        )
    if not result.changes:
        return replace(made, findings=tuple(each for each in made.findings if each not in surprises))
    notes = [note(f"{each.message} It was planned again.") for each in surprises]
    return replace(made, plan=result.plan, ready=result.ready, findings=(*result.findings, *notes))
