"""Write or check a lock."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from conda_gpuenv import lockfile
from conda_gpuenv.api._pipeline.by_hand import added_by_hand, left_out
from conda_gpuenv.api._pipeline.environments import chosen_prefix
from conda_gpuenv.api._pipeline.holding import held_in, letting_go, names_to_upgrade
from conda_gpuenv.api._pipeline.locks.planning import LockPlanner, knowing_refs
from conda_gpuenv.api._pipeline.locks.staleness import confirmed, staleness
from conda_gpuenv.api._pipeline.origins import known_origin, planner_from_origin, use_own_target
from conda_gpuenv.api._pipeline.planner import Planner, PlanResult
from conda_gpuenv.api.values import Request
from conda_gpuenv.install.progress import SILENT, Progress
from conda_gpuenv.lockfile import Lock
from conda_gpuenv.models.findings import Code, Refusal
from conda_gpuenv.models.machine import Machine
from conda_gpuenv.models.plan import Plan, Preferences
from conda_gpuenv.models.spec import Spec, TargetSpec, as_tuple
from conda_gpuenv.prefix.origin import SPEC_COPY
from conda_gpuenv.runtime.secrets import run_time_notes
from conda_gpuenv.storage import require_writable_file, write_users_file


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
    upgrade_packages: Sequence[str] = (),
    forget_flags: bool = False,
    check: bool = False,
    progress: Progress = SILENT,
) -> LockResult:
    """Write a plan for each target, or nothing if one is refused. With `check`, refuse an outdated lock."""
    if check and (upgrade or upgrade_packages):
        raise Refusal.of(
            Code.USAGE, "A check changes nothing, so it cannot upgrade.", "Leave one of them out."
        )
    environment = (
        None if request.has_source and not (prefix or name) else chosen_prefix(request, prefix, name)
    )
    planner, path = _planner(request, environment, Path(output) if output else None, progress)
    old = _read(path, may_be_damaged=upgrade and not request.target)
    if old and old.reading and not forget_flags:
        planner = _as_before(planner, request, old)
    if planner.spec.targets and request.machine != TargetSpec():
        hint = "Change the target there, or add one: the lock must follow from the spec alone."
        message = f"{planner.spec.file} names its targets, so flags cannot describe them."
        raise Refusal.of(Code.USAGE, message, hint)
    locking = LockPlanner(planner, old and knowing_refs(old, planner))
    if check:
        return _check(locking, path)
    held = [Preferences.from_plan(plan) for plan in (old.plans() if old else ())]
    moving = names_to_upgrade(as_tuple(upgrade_packages), held)
    if environment and not upgrade:
        planner.preferences = letting_go(held_in(environment), moving)
    result = _write(locking, path, upgrade or moving)
    if environment and result.success:
        lacking = left_out(added_by_hand(environment), result.plans, environment, "the lock")
        return replace(result, findings=(*result.findings, *lacking))
    return result


def _planner(
    request: Request, environment: Path | None, output: Path | None, progress: Progress
) -> tuple[Planner, Path]:
    """Also return the lock's path."""
    if environment is None:
        planner = _planner_of_file(request, output, progress)
    else:
        planner = planner_from_origin(request, environment, progress, needs_spec=True)
        if not planner.spec.targets:  # else the lock follows from the spec alone
            use_own_target(planner, environment)
        if planner.request.file == environment / SPEC_COPY:
            output = output or Path(f"{planner.spec.name or environment.name}.lock")
        elif not request.has_source:
            output = output or known_origin(environment).lock
    spec = planner.spec
    return planner, output or (
        _beside(Path(spec.file)) if planner.request.file else Path(f"{spec.name}.lock")
    )


def _beside(file: Path) -> Path:
    return file / "requirements.lock" if file.is_dir() else file.with_suffix(".lock")


def _planner_of_file(request: Request, output: Path | None, progress: Progress) -> Planner:
    try:
        return Planner(request, progress)
    except Refusal:  # a project may list no package without the flags that its lock remembers
        file = Path(request.file or ".")
        path = output or _beside(file / "pyproject.toml" if file.is_dir() else file)
        if not (path.is_file() and lockfile.is_lock(path) and (reading := lockfile.read_lock(path).reading)):
            raise
        return Planner(request.with_options(request.options.over(reading.options)), progress)


def _read(path: Path, *, may_be_damaged: bool) -> Lock | None:
    if not path.exists():
        return None
    if path.is_dir() or not lockfile.is_lock(path):
        raise Refusal.of(
            Code.INVALID_FILE, f"{path} exists, and is not a lock.", "Give another file with -o."
        )
    try:
        return lockfile.read_lock(path)
    except Refusal:
        if may_be_damaged:
            return None
        raise


def _as_before(planner: Planner, given: Request, old: Lock) -> Planner:
    """Under the flags that the lock remembers. An environment's extras and groups do not count."""
    assert old.reading
    own = replace(planner.spec.options, extras=given.extras, groups=given.groups)
    notes, planner = planner.notes, planner.reading(own.over(old.reading.options))
    planner.notes = notes
    if old.reading.cpu and not given.machine.gpus:
        planner.request = replace(planner.request, cpu=True)
    return planner


def _check(locking: LockPlanner, path: Path) -> LockResult:
    old, spec, stale = locking.old, locking.planner.spec, confirmed(staleness(locking), locking)
    if stale:
        hint = "Run the same command without --check, and commit the result."
        raise Refusal.of(Code.LOCK_OUTDATED, f"{path} {stale.reason}.", hint)
    assert old
    return LockResult(spec.findings, spec, tuple((p.target, p) for p in old.targets.values()), path, False)


def _write(locking: LockPlanner, path: Path, upgrade: bool | set[str]) -> LockResult:
    planner, old, spec = locking.planner, locking.old, locking.planner.spec
    # A lock that has only the expanded fingerprint passes --check, but is written again here.
    is_current = (
        old and old.fits(spec) and not staleness(locking) and old.parts.keys() == locking.parts.keys()
    )
    if old and not is_current:
        planner.request = replace(
            planner.request, target=None
        )  # the other targets' plans are out of date too
    plans = dict(old.targets) if old and is_current else {}
    outdated = [
        machine for machine in _machines(planner, old) if upgrade or not _is_locked(machine, plans, spec)
    ]
    notes = tuple(run_time_notes(spec.variables))
    if not outdated:
        return LockResult(
            planner.findings(*notes), spec, tuple((p.target, p) for p in plans.values()), path, False
        )
    require_writable_file(path)
    staying = [plan for name, plan in plans.items() if name not in {machine.name for machine in outdated}]
    dry_run = planner.request.settings.dry_run
    planned = locking.plan(outdated, pin=not dry_run, staying=staying, upgrade=upgrade)
    if planned.lock and not dry_run:
        write_users_file(path, lockfile.lock_text(planned.lock, path.absolute().parent, spec.relative_paths))
    targets = (*((plan.target, plan) for plan in staying), *planned.result.targets)
    return LockResult((*planned.result.findings, *notes), spec, targets, path, True)


def _machines(planner: Planner, old: Lock | None) -> list[Machine]:
    """On a machine without a card, a lock that was written with --gpu keeps the machines that it has."""
    request = planner.request
    is_unsaid = (
        not (planner.spec.targets or planner.default_machine or request.cpu)
        and request.machine == TargetSpec()
    )
    if old and is_unsaid and planner.here.has_no_card:
        return [plan.target for plan in old.targets.values()]
    return planner.machines()


def _is_locked(machine: Machine, locked: dict[str, Plan], spec: Spec) -> bool:
    """A spec's target counts by its name alone: its default glibc differs from one colleague to the next."""
    if machine.name in spec.targets:
        return machine.name in locked
    return machine.name in locked and locked[machine.name].target.to_json() == machine.to_json()
