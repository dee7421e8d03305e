"""Check or repair any environment, also where there is no conda."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from conda_gpuenv.api.targets import described
from conda_gpuenv.api.values import Result, require_consent
from conda_gpuenv.doctor.examine import Examination, default_machine, examine, read_inventory, with_runs
from conda_gpuenv.doctor.faults import fix_hint
from conda_gpuenv.doctor.run.selftest import TIME_LIMIT_SECONDS
from conda_gpuenv.install.prefixes import recovered
from conda_gpuenv.install.progress import SILENT, Progress
from conda_gpuenv.install.undo.journal import JOURNAL
from conda_gpuenv.machine.detection import Detection
from conda_gpuenv.models.findings import Code, Finding, Refusal, Severity, note, warning
from conda_gpuenv.models.spec import TargetSpec
from conda_gpuenv.settings import Settings


@dataclass(frozen=True)
class DiagnoseResult(Result):
    examination: Examination
    repairs: tuple[str, ...] = ()  # the steps, in words

    @property
    def healthy(self) -> bool:
        return all(finding.severity is Severity.INFO for finding in self.findings)


def diagnose(
    prefix: str | Path,
    machine: TargetSpec | None = None,
    *,
    run: bool = False,
    timeout: float = TIME_LIMIT_SECONDS,
) -> DiagnoseResult:
    """Find an environment's faults. With `run`, each framework also computes on the GPU."""
    prefix = Path(prefix).absolute()
    target, notes = _machine(prefix, machine or TargetSpec())
    examination = examine(prefix, target)
    return _result(with_runs(examination, timeout) if run else examination, notes)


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
    from conda_gpuenv.api.repairing import Repairer
    from conda_gpuenv.indexes.network import Network

    prefix, settings = Path(prefix).absolute(), settings or Settings.load()
    with recovered(None if settings.dry_run else prefix, dry_run=False) as notes:
        target, detected = _machine(prefix, machine or TargetSpec())
        examination = examine(prefix, target)
        finish = partial(with_runs, time_limit=timeout) if run else lambda examination: examination
        if not examination.remedies:
            nothing = note("There was nothing that --fix can repair.")
            return _result(finish(examination), [*detected, *notes, nothing])
        repairer = Repairer(examination, Network(settings.pip), progress)
        steps = repairer.steps
        if settings.dry_run:
            notes = [*repairer.repair.plan.findings, note("This was a dry run: nothing was changed.")]
            return _result(finish(examination), [*detected, *notes], steps)
        require_consent(confirm, _result(examination, detected, steps))
        repairer.verify()
        if repairer.steps != steps:  # the downloaded files changed the plan
            require_consent(confirm, _result(examination, detected, repairer.steps))
        steps = repairer.steps
        examination, found = repairer.install(partial(examine, prefix, target))
    done = note("The repair is done. Python programs get it from their next start.")
    findings = [*detected, *notes, *found, *repairer.repair.plan.findings, done]
    return _result(finish(examination), findings, steps)


def _machine(prefix: Path, given: TargetSpec) -> Detection:
    inventory = read_inventory(prefix)
    if given.platform not in (None, inventory.platform):
        message = f"{prefix} is an environment for {inventory.platform}, not for {given.platform}."
        raise Refusal.of(Code.USAGE, message, "Leave --platform out.")
    if given == TargetSpec():
        return default_machine(inventory)
    # Another card is in another machine, whose driver is not this one's.
    is_other = given.gpus or (given.driver is None and given.glibc is None)
    return Detection(described(given, None if is_other else default_machine(inventory).machine), [])


def _result(examination: Examination, notes: list[Finding], repairs: tuple[str, ...] = ()) -> DiagnoseResult:
    prefix, findings = examination.inventory.prefix, [*examination.findings, *notes]
    if (prefix / JOURNAL).is_dir():
        message = f"A command is changing {prefix}, or was killed while it did: "
        message += "the environment may be half changed."
        hint = fix_hint(prefix, "undo what a killed command left")
        findings.insert(0, warning(Code.PREFIX_BUSY, message, hint))
    return DiagnoseResult(tuple(findings), examination, repairs)
