"""Bring an environment to a spec or a lock."""

from __future__ import annotations

from pathlib import Path

from conda_gpuenv.api._pipeline.environments import chosen_prefix, environment_of
from conda_gpuenv.api._pipeline.installation import Confirm, InstallResult, Update
from conda_gpuenv.api._pipeline.origins import planner_from_origin
from conda_gpuenv.api._pipeline.planner import Planner
from conda_gpuenv.api.values import DEFAULT_OPTIONS, InstallOptions, Request
from conda_gpuenv.install.prefixes import recovered
from conda_gpuenv.install.progress import SILENT, Progress


def update(
    request: Request,
    prefix: str | Path | None = None,
    *,
    name: str | None = None,
    upgrade: bool = False,
    options: InstallOptions = DEFAULT_OPTIONS,
    confirm: Confirm = None,
    progress: Progress = SILENT,
) -> InstallResult:
    """Bring an environment to the request's file, or else to its own. All or nothing.

    If none is named, it is the one that remembers the file, or else the active one.
    """
    if request.has_source:
        planner = Planner(request, progress)
        path = request.settings.find_prefix(prefix, name) or environment_of(planner)
        progress.works_on(path)
    else:
        path = chosen_prefix(request, prefix, name)
        progress.works_on(path)
        # Before the spec is read: a change that was cut off may have edited it.
        with recovered(None if request.settings.dry_run else path, dry_run=False) as earlier:
            planner = planner_from_origin(request, path, progress, needs_spec=upgrade)
        planner.notes += earlier
    return Update(planner, path, options, upgrade=upgrade).run(confirm)
