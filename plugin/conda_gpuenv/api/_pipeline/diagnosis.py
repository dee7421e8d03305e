"""What `diagnose` and `repair` share. It needs no conda."""

from dataclasses import dataclass
from pathlib import Path

from conda_gpuenv.api._pipeline.machines import described
from conda_gpuenv.api.values import Result
from conda_gpuenv.doctor.examine import Examination, default_machine, read_inventory
from conda_gpuenv.doctor.faults import fix_hint
from conda_gpuenv.install.undo.journal import JOURNAL
from conda_gpuenv.machine.detection import Detection
from conda_gpuenv.models.findings import Code, Finding, Refusal, Severity, warning
from conda_gpuenv.models.spec import TargetSpec


@dataclass(frozen=True)
class DiagnoseResult(Result):
    examination: Examination
    repairs: tuple[str, ...] = ()  # the steps, in words

    @property
    def healthy(self) -> bool:
        return all(finding.severity is Severity.INFO for finding in self.findings)


def machine_for(prefix: Path, given: TargetSpec) -> Detection:
    inventory = read_inventory(prefix)
    if given.platform not in (None, inventory.platform):
        message = f"{prefix} is an environment for {inventory.platform}, not for {given.platform}."
        raise Refusal.of(Code.USAGE, message, "Leave --platform out.")
    if given == TargetSpec():
        return default_machine(inventory)
    # Another card is in another machine, whose driver is not this one's.
    is_other = given.gpus or (given.driver is None and given.glibc is None)
    return Detection(described(given, None if is_other else default_machine(inventory).machine), [])


def diagnosis(
    examination: Examination, notes: list[Finding], repairs: tuple[str, ...] = ()
) -> DiagnoseResult:
    prefix, findings = examination.inventory.prefix, [*examination.findings, *notes]
    if (prefix / JOURNAL).is_dir():
        message = f"A command is changing {prefix}, or was killed while it did: "
        message += "the environment may be half changed."
        hint = fix_hint(prefix, "undo what a killed command left")
        findings.insert(0, warning(Code.PREFIX_BUSY, message, hint))
    return DiagnoseResult(tuple(findings), examination, repairs)
