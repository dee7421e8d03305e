"""Check any environment, also where there is no conda."""

from pathlib import Path

from conda_gpuenv.api._pipeline.diagnosis import DiagnoseResult, diagnosis, machine_for
from conda_gpuenv.doctor.examine import examine, with_runs
from conda_gpuenv.doctor.run.selftest import TIME_LIMIT_SECONDS
from conda_gpuenv.models.spec import TargetSpec


def diagnose(
    prefix: str | Path,
    machine: TargetSpec | None = None,
    *,
    run: bool = False,
    timeout: float = TIME_LIMIT_SECONDS,
) -> DiagnoseResult:
    """Find an environment's faults. With `run`, each framework also computes on the GPU."""
    prefix = Path(prefix).absolute()
    target, notes = machine_for(prefix, machine or TargetSpec())
    examination = examine(prefix, target)
    return diagnosis(with_runs(examination, timeout) if run else examination, notes)
