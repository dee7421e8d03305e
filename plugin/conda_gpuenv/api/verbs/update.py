"""Bring an environment to a spec or a lock."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from conda_gpuenv.api._pipeline.environments import environment_of, opened
from conda_gpuenv.api._pipeline.holding import held_in, names_to_upgrade
from conda_gpuenv.api._pipeline.installation import Confirm, InstallResult, Update
from conda_gpuenv.api._pipeline.mending import mend_imports
from conda_gpuenv.api._pipeline.origins import origin_with_spec, planner_from_origin
from conda_gpuenv.api._pipeline.planner import Planner
from conda_gpuenv.api._pipeline.revision import Revision
from conda_gpuenv.api.values import DEFAULT_OPTIONS, InstallOptions, Request
from conda_gpuenv.install.prefixes import require_updatable
from conda_gpuenv.install.progress import SILENT, Progress
from conda_gpuenv.models.findings import Code, Refusal
from conda_gpuenv.models.spec import as_tuple


def update(
    request: Request,
    prefix: str | Path | None = None,
    *,
    name: str | None = None,
    upgrade: bool = False,
    upgrade_packages: Sequence[str] = (),
    rebuild: Sequence[str] = (),
    options: InstallOptions = DEFAULT_OPTIONS,
    confirm: Confirm = None,
    progress: Progress = SILENT,
) -> InstallResult:
    """Bring an environment to the request's file, or else to its own. All or nothing.

    If none is named, it is the one that remembers the file, or else the active one.
    `upgrade_packages` are upgraded in the spec's locks too.
    """
    upgrades = upgrade or bool(upgrade_packages)
    if request.lock and upgrade_packages:
        hint = "Upgrade it with `conda gpuenv lock`, or leave --lock out."
        raise Refusal.of(Code.USAGE, "A lock is installed as it is, so nothing can be upgraded.", hint)
    if request.has_source:
        planner = Planner(request, progress)
        path = request.settings.find_prefix(prefix, name) or environment_of(planner)
        progress.works_on(path)
    else:
        with opened(request, prefix, name, progress) as (path, earlier):
            planner = planner_from_origin(request, path, progress, needs_spec=upgrades)
        planner.notes += earlier
    if upgrade or not upgrade_packages:
        result = Update(planner, path, options, upgrade=upgrade, rebuild=as_tuple(rebuild)).run(confirm)
        if planner.request.adapt and result.failed_imports:
            return mend_imports(result, planner, lambda: Update(planner, path, options, verb=None).run(None))
        return result
    require_updatable(path)
    moving = names_to_upgrade(as_tuple(upgrade_packages), [held_in(path)])
    origin = None if request.has_source else origin_with_spec(path)
    revision = Revision(
        planner, planner, path, origin, options, verb="update", upgrade=moving, rebuild=as_tuple(rebuild)
    )
    return revision.run(confirm)
