"""Make an environment."""

from __future__ import annotations

from pathlib import Path

from conda_gpuenv.api._pipeline.installation import Confirm, Creation, InstallResult, Update
from conda_gpuenv.api._pipeline.mending import mend_imports
from conda_gpuenv.api._pipeline.planner import Planner
from conda_gpuenv.api.values import DEFAULT_OPTIONS, InstallOptions, Request
from conda_gpuenv.install.prefixes import recovered, require_free
from conda_gpuenv.install.progress import SILENT, Progress


def create(
    request: Request,
    prefix: str | Path | None = None,
    *,
    name: str | None = None,
    force: bool = False,
    options: InstallOptions = DEFAULT_OPTIONS,
    confirm: Confirm = None,
    progress: Progress = SILENT,
) -> InstallResult:
    """Make an environment at `prefix`, or else by `name` or the file's. A refusal leaves nothing behind."""
    dry_run, checked_out = request.settings.dry_run, []
    if request.file and request.adapt and not dry_run:
        from conda_gpuenv.project.repository import check_out_submodules  # slow to import

        checked_out = list(check_out_submodules(Path(request.file).expanduser()))
    planner = Planner(request, progress)
    planner.notes += checked_out
    path = request.settings.find_prefix(prefix, name or planner.source.name)
    with recovered(path, dry_run=dry_run, creating=True) as earlier:
        planner.notes += earlier
        if path:
            progress.works_on(path)
            require_free(path, force)
        result = Creation(planner, path, options, force=force).run(confirm)
    if path and request.adapt and result.failed_imports:
        return mend_imports(
            result, planner, lambda: Update(planner, path, options, verb=None, upgrade=True).run(None)
        )
    return result
