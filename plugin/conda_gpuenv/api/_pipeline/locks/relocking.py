"""The locks that are written again when their spec is edited, or one of its packages is upgraded."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from conda_gpuenv import lockfile
from conda_gpuenv.api._pipeline.environments import is_same
from conda_gpuenv.api._pipeline.history import FileEdit
from conda_gpuenv.api._pipeline.holding import installed_lock, names_to_upgrade, plan_without
from conda_gpuenv.api._pipeline.locks.planning import LockPlanner, knowing_refs
from conda_gpuenv.api._pipeline.locks.staleness import has_same_packages
from conda_gpuenv.api._pipeline.planner import Planner
from conda_gpuenv.lockfile import Lock
from conda_gpuenv.models.findings import Code, Refusal, note
from conda_gpuenv.models.plan import PipPackage, Plan
from conda_gpuenv.models.spec import Spec, TargetSpec
from conda_gpuenv.prefix.origin import UPGRADED
from conda_gpuenv.storage import file_sha256, is_writable
from conda_gpuenv.wording import command


def locks_of(spec: Spec, followed: Path | None) -> list[Path]:
    """The lock that the environment follows, the one of the spec's name, and others of it in its folder."""
    file = Path(spec.file)
    named = [path for path in (followed, file.with_suffix(".lock")) if path and path.is_file()]
    locks = []
    for path in dict.fromkeys([*named, *sorted(spec.folder.glob("*.lock"))]):
        with suppress(OSError):
            if lockfile.is_lock(path) and _is_of(path, spec, is_named=path in named):
                locks.append(path)
    return list({path.resolve(): path for path in locks}.values())


def _is_of(path: Path, spec: Spec, *, is_named: bool) -> bool:
    try:
        lock = lockfile.read_lock(path)
    except Refusal:
        return is_named
    if lock.reading and lock.reading.spec and lock.reading.spec.exists():
        return is_same(lock.reading.spec, Path(spec.file))
    return is_named or lock.fits(spec)


def upgrade_mark(spec: Spec, prefix: Path) -> dict[Path, bytes | None]:
    """The file by which `Relock` knows that the environment was upgraded after a lock was last written."""
    return {prefix / UPGRADED: "\n".join(map(file_sha256, locks_of(spec, None))).encode() or None}


def _upgraded_since(path: Path, prefix: Path) -> list[Plan]:
    """The environment's plan, under a name that no target has, if it is ahead of the lock."""
    mark = prefix / UPGRADED
    if not (mark.is_file() and file_sha256(path).encode() in mark.read_bytes()):
        return []
    lock = installed_lock(prefix)
    return [replace(plan, target=replace(plan.target, name="")) for plan in (lock.plans() if lock else ())]


def _versions(plan: Plan) -> set[tuple[str, str]]:
    return {
        (p.name, p.url if isinstance(p, PipPackage) and p.kind == "git" else p.version) for p in plan.packages
    }


class Relock:
    """Plans a lock's targets again under its own flags, and keeps their versions where it can."""

    def __init__(
        self, path: Path, before: Planner, after: Planner, upgrade: Collection[str], prefix: Path
    ) -> None:
        """It takes up an upgrade that the environment at `prefix` has had since it was written."""
        if not is_writable(path):
            message = f"{path} is read-only for you, and would no longer fit the spec."
            raise Refusal.of(Code.INVALID_FILE, message, "Make it writable, or move it away.")
        self.path, self._content = path, path.read_bytes()
        self._old = old = knowing_refs(lockfile.read_lock(path), before)
        ahead = _upgraded_since(path, prefix)
        locked = {version for plan in old.plans() for version in _versions(plan)}
        moved = {name for plan in ahead for name, _ in _versions(plan) - locked}
        self._upgrade = {*upgrade, *names_to_upgrade(moved, [])}
        self._like = [plan_without(plan, upgrade) for plan in ahead]
        if old.reading:
            options, cpu = old.reading.options, old.reading.cpu
        elif old.fits(before.spec):
            options, cpu = before.spec.options, old.spec_sha256 == lockfile.fingerprint(before.spec, cpu=True)
        else:
            message = f"{path} does not fit the spec, and does not say which flags it was written with."
            again = command("conda", "gpuenv", "lock", "-f", before.spec.file, "-o", path)
            hint = f"Run {again} with them first."
            raise Refusal.of(Code.LOCK_OUTDATED, message, hint)
        if before.spec.options.python and not after.spec.options.python:  # the spec now chooses it
            options = replace(options, python=None)
        planner = after.reading(options)
        if options == after.spec.options:  # then the environment's plan repeats the lock's solves
            planner.network, planner.resolver = after.network, after.resolver
        planner.request = replace(planner.request, target=None, machine=TargetSpec(), cpu=cpu)
        self._locking = LockPlanner(planner, old)

    def plan(self, *, pin: bool) -> Lock:
        """Refuses if a target has no plan."""
        planner = self._locking.planner
        machines = (
            planner.machines() if planner.spec.targets else [p.target for p in self._old.targets.values()]
        )
        planned = self._locking.plan(machines, pin=pin, upgrade=self._upgrade, like=self._like)
        if planned.lock is None:
            hint = "A marker such as \"NAME; sys_platform == 'linux'\" keeps a package from other platforms."
            raise Refusal(
                *planned.result.findings, note(f"This was refused for a target of {self.path}.", hint)
            )
        return planned.lock

    def differs_from(self, new: Lock) -> bool:
        return not has_same_packages(self._old, new)

    def file_edit(self) -> FileEdit:
        text = lockfile.lock_text(
            self.plan(pin=True), self.path.parent, self._locking.planner.spec.relative_paths
        )
        return FileEdit(self.path.resolve(), self._content, text.encode())
