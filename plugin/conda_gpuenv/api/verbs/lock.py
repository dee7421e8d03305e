"""Write or check a lock."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

from conda_gpuenv import lockfile
from conda_gpuenv.api._pipeline.origins import planner_to_lock
from conda_gpuenv.api._pipeline.planner import PlanResult
from conda_gpuenv.api.values import Request
from conda_gpuenv.install.progress import SILENT, Progress
from conda_gpuenv.lockfile import Lock, expanded_fingerprint, fingerprint
from conda_gpuenv.models.findings import Code, Refusal
from conda_gpuenv.models.machine import Machine
from conda_gpuenv.models.plan import Plan
from conda_gpuenv.models.spec import Spec, TargetSpec
from conda_gpuenv.runtime.secrets import run_time_notes
from conda_gpuenv.storage import write_atomically


@dataclass(frozen=True)
class LockResult(PlanResult):
    path: Path
    planned: bool  # False if the lock was up to date


def lock(
    request: Request,
    output: str | Path | None = None,
    *,
    prefix: str | Path | None = None,
    name: str | None = None,
    upgrade: bool = False,
    check: bool = False,
    progress: Progress = SILENT,
) -> LockResult:
    """Write a plan for each target, or nothing if one is refused. With `check`, refuse an outdated lock."""
    planner, own_lock = planner_to_lock(request, prefix, name, progress, upgrade=upgrade)
    request, output = planner.request, output or own_lock
    spec, cpu, dry_run = planner.spec, request.cpu, request.settings.dry_run
    path = Path(output or (Path(spec.file).with_suffix(".lock") if request.file else f"{spec.name}.lock"))
    if path.exists() and not lockfile.is_lock(path):
        hint = "Give another file with -o."
        raise Refusal.of(Code.INVALID_FILE, f"{path} exists, and is not a lock.", hint)
    if spec.targets and request.machine != TargetSpec():
        hint = "Change the target there, or add one: the lock must follow from the spec alone."
        raise Refusal.of(Code.USAGE, f"{spec.file} names its targets, so flags cannot describe them.", hint)
    old = lockfile.read_lock(path) if path.exists() and (check or request.target or not upgrade) else None
    locked = dict(old.targets) if old else {}
    if check:
        as_adapted = replace(spec, options=replace(spec.options, adapt=True))
        if not spec.options.adapt and old and old.spec_sha256 == fingerprint(as_adapted, cpu=cpu):
            raise Refusal.of(Code.LOCK_OUTDATED, f"{path} was written with --adapt.", "Add --adapt here too.")
        if reason := _staleness(spec, old, cpu=cpu):
            hint = "Run the same command without --check, and commit the result."
            raise Refusal.of(Code.LOCK_OUTDATED, f"{path} {reason}.", hint)
        return LockResult(spec.findings, spec, tuple((p.target, p) for p in locked.values()), path, False)
    # A lock that has only the expanded fingerprint passes --check, but is written again here.
    is_current = old and old.spec_sha256 == fingerprint(spec, cpu=cpu) and old.variables == spec.variables
    if old and not is_current:
        planner.request = replace(request, target=None)  # the other targets' plans are out of date too
    plans = dict(locked) if is_current else {}
    outdated = [machine for machine in planner.machines() if upgrade or not _is_locked(machine, plans, spec)]
    staying = [plan for name, plan in plans.items() if name not in {machine.name for machine in outdated}]
    result = planner.plan_each(outdated, {} if upgrade else locked, pin=not dry_run, beside=staying)
    plans |= {machine.name: plan for machine, plan in result.targets if isinstance(plan, Plan)}
    if outdated and result.success and not dry_run:
        new = lockfile.make_lock(spec, plans, cpu=cpu)
        write_atomically(path, lockfile.lock_text(new, path.absolute().parent, spec.relative_paths))
    refused = [target for target in result.targets if not isinstance(target[1], Plan)]
    targets = (*((plan.target, plan) for plan in plans.values()), *refused)
    return LockResult(
        (*result.findings, *run_time_notes(spec.variables)), spec, targets, path, bool(outdated)
    )


def _is_locked(machine: Machine, locked: dict[str, Plan], spec: Spec) -> bool:
    """A spec's target counts by its name alone: its default glibc differs from one colleague to the next."""
    if machine.name in spec.targets:
        return machine.name in locked
    return machine.name in locked and locked[machine.name].target.to_json() == machine.to_json()


def _staleness(spec: Spec, lock: Lock | None, *, cpu: bool) -> str:
    """Why the lock is out of date, as the end of a sentence about it. Empty if it is not."""
    if lock is None:
        return "does not exist"
    if lacking := [name for name in spec.targets if name not in lock.targets]:
        return f"has no plan for {', '.join(lacking)}"
    if changed := [r.name for r in spec.recipes if lock.recipes.get(r.name, r.sha256) != r.sha256]:
        return f"was written before the recipe {', '.join(changed)} changed"
    if lock.spec_sha256 not in (fingerprint(spec, cpu=cpu), expanded_fingerprint(spec, cpu=cpu)):
        return f"was written before {spec.file} changed"
    # A lock without an end line can lose these, which come last, and still be valid.
    return "" if lock.variables == spec.variables else f"does not have the variables of {spec.file}"
