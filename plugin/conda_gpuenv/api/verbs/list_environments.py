"""The environments that we made, and whether each still fits a machine."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from conda_gpuenv.api._pipeline.machines import described
from conda_gpuenv.api.values import Result
from conda_gpuenv.catalog.rules import judge_build, judge_cuda, judge_machine
from conda_gpuenv.machine.targets import current_machine
from conda_gpuenv.models.findings import Code, Finding, Refusal, Severity, errors, note
from conda_gpuenv.models.machine import Machine
from conda_gpuenv.models.spec import TargetSpec
from conda_gpuenv.prefix.compat import as_seen_from
from conda_gpuenv.prefix.environment import Environment
from conda_gpuenv.prefix.origin import Origin, read_origin
from conda_gpuenv.prefix.record import RECORD_PATH, Record, read_record
from conda_gpuenv.prefix.recorded_builds import recorded_builds


@dataclass(frozen=True)
class ListedEnvironment:
    prefix: Path
    name: str | None  # None outside conda's folders of environments
    record: Record = field(default_factory=Record)  # empty if it is damaged
    origin: Origin | None = None
    fits: bool | None = None  # None if there is no card to judge it against, or no record
    findings: tuple[Finding, ...] = ()

    @property
    def spec(self) -> Path | None:
        """The file that `update` would read."""
        return self.origin.spec_in(self.prefix) if self.origin else None

    def to_json(self) -> dict[str, Any]:
        record, origin = self.record, self.origin or Origin()
        return {
            "name": self.name,
            "prefix": str(self.prefix),
            "frameworks": {name: dict(build) for name, build in record.frameworks.items()},
            "cuda": record.cuda,
            "cudnn": record.cudnn,
            "target": record.target and record.target.to_json(),
            "spec": self.spec and str(self.spec),
            "lock": origin.lock and str(origin.lock),
            "recipe": origin.recipe,
            "fits": self.fits,
            "findings": [finding.to_json() for finding in self.findings],
        }


@dataclass(frozen=True)
class ListResult(Result):
    machine: Machine
    environments: tuple[ListedEnvironment, ...]


def list_environments(
    machine: TargetSpec | None = None, *, prefixes: Iterable[str | Path] | Path | None = None
) -> ListResult:
    """Judge those of `prefixes`, by default all that conda knows, for this machine or the described one."""
    from conda.base.context import context
    from conda.core.envs_manager import list_all_known_prefixes

    given = machine or TargetSpec()
    here, notes = (None, []) if given.gpus else current_machine()
    target, homes = described(given, here), set(map(Path, context.envs_dirs))
    found, prefixes = [], [prefixes] if isinstance(prefixes, str | Path) else prefixes
    for prefix in map(Path, list_all_known_prefixes() if prefixes is None else prefixes):
        if os.path.isfile(prefix / RECORD_PATH):
            name = prefix.name if prefix.parent in homes else None
            found.append(_listed(ListedEnvironment(prefix.absolute(), name), target))
    # A record without a target is the doctor's, in an environment that we did not make.
    ours = [each for each in found if each.record.target or each.findings]
    findings = [
        replace(fault, message=f"{each.name or each.prefix}: {fault.message}", severity=Severity.WARNING)
        for each in ours
        for fault in errors(each.findings)
    ]
    if target.gpus:
        findings += notes
    elif any(each.record.cuda for each in ours):
        cause = next((f.message for f in notes if f.code is Code.NO_GPU), "No GPU was found.")
        hint = "To judge them for another machine, add --gpu and --driver."
        findings.append(note(f"{cause} The GPU environments were not judged.", hint))
    return ListResult(tuple(findings), target, tuple(ours))


def _listed(listed: ListedEnvironment, machine: Machine) -> ListedEnvironment:
    """Fill in what can be read. A damaged file is a finding of that environment."""
    try:
        record = read_record(listed.prefix) or Record()
        listed = replace(listed, record=record)
        if record.target and (machine.gpus or not record.cuda):
            findings = _judge(listed.prefix, record, machine)
            listed = replace(listed, fits=not errors(findings), findings=findings)
        return replace(listed, origin=read_origin(listed.prefix))
    except Refusal as refusal:
        return replace(listed, findings=(*listed.findings, *refusal.findings))
    except OSError as error:
        return replace(listed, findings=(Finding(Code.INVALID_FILE, f"It cannot be read: {error}."),))


def _judge(prefix: Path, record: Record, machine: Machine) -> tuple[Finding, ...]:
    assert record.target
    if record.target.platform != machine.platform:
        message = f"It is for {record.target.platform}, and the machine is {machine.platform}."
        return (Finding(Code.UNSATISFIABLE, message),)
    if not record.cuda:
        return ()
    machine = as_seen_from(Environment(prefix), machine)
    findings = [*judge_machine(machine), *judge_cuda(record.cuda, machine)]
    for build in recorded_builds(prefix, record, machine.platform):
        findings += judge_build(build, machine)
    return tuple(dict.fromkeys(findings))
