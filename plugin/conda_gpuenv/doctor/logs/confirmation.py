"""Compare a log's causes with what the doctor finds in an environment."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path

from conda_gpuenv.doctor.examine import default_machine, examine, read_inventory
from conda_gpuenv.doctor.faults import LibrariesMissing
from conda_gpuenv.doctor.logs.causes import Cause, Diagnosis
from conda_gpuenv.doctor.logs.facts import Facts
from conda_gpuenv.models.findings import Code, Finding, Severity
from conda_gpuenv.models.machine import Machine

# A log seldom tells a wrong version from a wrong copy, or a CPU build from one written over a GPU build.
_SIMILAR_CODES = (
    {Code.LIBRARY_MISMATCH, Code.LIBRARY_SHADOWED, Code.FILES_OVERWRITTEN},
    {Code.CPU_BUILD, Code.FILES_OVERWRITTEN},
)


def confirm(diagnosis: Diagnosis, prefix: Path) -> list[Finding]:
    """Return the log's causes, each marked as confirmed or not, and the doctor's other findings."""
    examination = examine(prefix, _machine_of(diagnosis.facts, prefix))
    found = [finding for finding in examination.findings if finding.severity is not Severity.INFO]
    causes, proofs = [], []
    guesses: list[Finding] = []
    for cause in diagnosis.causes:
        finding = cause.finding
        if cause.inherent or finding.severity is Severity.INFO:
            causes.append(finding)
        elif proof := next((each for each in found if _confirms(each, cause)), None):
            message = f"{finding.message}\nConfirmed in {prefix}: {proof.message}"
            severity = Severity.ERROR if finding.is_error else proof.severity
            causes.append(replace(proof, message=message, severity=severity))
            proofs.append(proof)
        else:
            doubt = f"Not confirmed in {prefix}: the log may be older, or its files may not show this."
            unconfirmed = replace(finding, message=f"{finding.message}\n{doubt}")
            (guesses if cause.symptom else causes).append(unconfirmed)
    findings = [*causes, *(finding for finding in found if finding not in proofs), *guesses]
    return sorted(findings, key=lambda finding: finding.severity.rank)


def _machine_of(facts: Facts, prefix: Path) -> Machine:
    """Prefer the log's card and driver to this machine's: the log may come from a cluster's node."""
    machine = default_machine(read_inventory(prefix)).machine
    if (gpu := facts.gpu()) and gpu.capability not in machine.capabilities:
        machine = replace(machine, gpus=(gpu,), driver=None)
    return replace(machine, driver=facts.driver or machine.driver)


def _confirms(found: Finding, cause: Cause) -> bool:
    codes = {found.code, cause.finding.code}
    if len(codes) > 1 and not any(codes <= similar for similar in _SIMILAR_CODES):
        return False
    if found.code is Code.LIBRARY_MISMATCH and not found.is_error:  # outdated wiring proves nothing
        return False
    if found.code is Code.LIBRARY_MISSING and cause.libraries and not cause.symptom:
        missing = found.libraries if isinstance(found, LibrariesMissing) else ()
        return not set(map(_stem, cause.libraries)).isdisjoint(map(_stem, missing))
    return True


def _stem(library: str) -> str:
    """Return "cudnn" for both libcudnn_ops.so.9 and cudnn64_9.dll."""
    return re.split(r"[^a-z]", library.lower().removeprefix("lib"))[0].removesuffix("lt")
