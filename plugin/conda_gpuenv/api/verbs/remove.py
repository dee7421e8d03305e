"""Remove packages from a spec, its locks and an environment, or from none of them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from conda_gpuenv.api._pipeline.edits.applying import Confirm, EditResult, carry_out
from conda_gpuenv.api._pipeline.edits.entry_changes import parse_packages, removing
from conda_gpuenv.api._pipeline.edits.own_spec import one_part, open_spec
from conda_gpuenv.api.values import DEFAULT_OPTIONS, InstallOptions
from conda_gpuenv.install.progress import SILENT, Progress
from conda_gpuenv.models.findings import note
from conda_gpuenv.settings import Settings
from conda_gpuenv.spec.entries import same_package


def remove(
    packages: Sequence[str],
    prefix: str | Path | None = None,
    *,
    name: str | None = None,
    extra: str | None = None,
    group: str | None = None,
    settings: Settings | None = None,
    options: InstallOptions = DEFAULT_OPTIONS,
    confirm: Confirm = None,
    progress: Progress = SILENT,
) -> EditResult:
    """Remove packages from an environment, by default the active one, with all that only they needed."""
    wanted = parse_packages(packages, pip=False)
    own = open_spec(prefix, name, settings, progress, "remove", packages, one_part(extra, group))
    edits = [edit for entry in wanted for edit in removing(entry, own)]
    result = carry_out(own, "remove", edits, options, confirm)
    plan = result.plan
    planned = [*plan.frameworks, *(p.name for p in plan.conda), *(p.name for p in plan.pip)]
    staying = [edit.name for edit in edits if any(same_package(edit.name, other) for other in planned)]
    notes = [note(f"{name} stays installed, because the environment needs it.") for name in staying]
    return replace(result, findings=(*result.findings, *notes))
