"""Repair any environment, also where there is no conda."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from conda_gpuenv.api._pipeline.diagnosis import DiagnoseResult, diagnosis, machine_for
from conda_gpuenv.doctor.examine import examine, with_runs
from conda_gpuenv.doctor.run.selftest import TIME_LIMIT_SECONDS
from conda_gpuenv.install.prefixes import recovered
from conda_gpuenv.install.progress import SILENT, Progress
from conda_gpuenv.models.findings import note
from conda_gpuenv.models.spec import TargetSpec
from conda_gpuenv.settings import Settings


def repair(
    prefix: str | Path,
    machine: TargetSpec | None = None,
    *,
    run: bool = False,
    timeout: float = TIME_LIMIT_SECONDS,
    settings: Settings | None = None,
    confirm: Callable[[DiagnoseResult], bool] | None = None,
    progress: Progress = SILENT,
) -> DiagnoseResult:
    """Repair what can be repaired, and return the diagnosis of the result."""
    prefix, settings = Path(prefix).absolute(), settings or Settings.load()
    progress.works_on(prefix)
    with recovered(None if settings.dry_run else prefix, dry_run=False) as notes:
        target, detected = machine_for(prefix, machine or TargetSpec())
        examination = examine(prefix, target)
        if examination.remedies:
            from conda_gpuenv.api._pipeline.repairer import Repairer  # slow to import

            repairer = Repairer(examination, partial(examine, prefix, target), settings, progress)
            result = repairer.run(confirm)
            closing = "The repair is done. Python programs get it from their next start."
            closing = "This was a dry run: nothing was changed." if settings.dry_run else closing
            examination, steps, found = result.examination, result.repairs, repairer.findings
        else:
            closing, steps, found = "There was nothing that --fix can repair.", (), []
    examination = with_runs(examination, timeout) if run else examination
    return diagnosis(examination, [*detected, *notes, *found, note(closing)], steps)
