"""Whether a lock still is what its spec gives."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from conda_gpuenv.api._pipeline.locks.planning import LockPlanner, folder_fingerprints
from conda_gpuenv.indexes.download import known_sha256
from conda_gpuenv.indexes.network import local_path
from conda_gpuenv.install.user_pins import require_pins_met
from conda_gpuenv.lockfile import Lock, fingerprint, released_fingerprints
from conda_gpuenv.models.findings import Refusal
from conda_gpuenv.models.spec import Spec
from conda_gpuenv.spec.readers.parts import project_version
from conda_gpuenv.wording import listed


@dataclass(frozen=True)
class Staleness:
    reason: str  # the end of a sentence about the lock
    is_certain: bool = True  # else only a new plan can tell


def staleness(locking: LockPlanner) -> Staleness | None:
    """The first certain cause, else the first doubt, else nothing. It solves nothing."""
    if locking.old is None:
        return Staleness("does not exist")
    return max(_causes(locking, locking.old), key=lambda cause: cause.is_certain, default=None)


def _causes(locking: LockPlanner, lock: Lock) -> Iterator[Staleness]:
    spec, cpu = locking.planner.spec, locking.planner.request.cpu
    if lacking := [name for name in spec.targets if name not in lock.targets]:
        yield Staleness(f"has no plan for {', '.join(lacking)}")
    if changed := [r.name for r in spec.recipes if lock.recipes.get(r.name, r.sha256) != r.sha256]:
        yield Staleness(f"was written before the recipe {', '.join(changed)} changed")
    if lock.spec_sha256 not in released_fingerprints(spec, cpu=cpu):
        yield _other_meaning(lock, spec, cpu)
    if lock.variables != spec.variables:  # a lock without an end line can lose these, and still be valid
        yield Staleness(f"does not have the variables of {spec.file}")
    if lock.reading:
        locked, now = (
            {name: part.spec_sha256 for name, part in lock.parts.items()},
            locking.part_fingerprints(),
        )
        if parts := [f"{n.kind} {n.name}" for n in locked | now if locked.get(n) != now.get(n)]:
            yield Staleness(f"was written before the {listed(parts)} changed")
    yield from _local_changes(lock, spec)
    try:
        for plan in lock.plans():
            require_pins_met(plan.conda, locking.planner.pins)
    except Refusal as refusal:
        yield Staleness(f"goes against your pins. {refusal.findings[0].message.removesuffix('.')}")


def _other_meaning(lock: Lock, spec: Spec, cpu: bool) -> Staleness:
    if lock.reading and (lock.reading.cpu, lock.reading.options) != (cpu, spec.options):
        return Staleness("was written with other flags")
    adapted = replace(spec, options=replace(spec.options, adapt=True))
    if lock.spec_sha256 == fingerprint(adapted, cpu=cpu):
        return Staleness("was written with --adapt, so add --adapt here too")
    # Format 1 comes from releases that read less of other tools' files, such as no table of Poetry's.
    return Staleness(f"was written before {spec.file} changed", bool(lock.reading) or spec.kind == "spec")


def _local_changes(lock: Lock, spec: Spec) -> Iterator[Staleness]:
    for name, sha256 in folder_fingerprints(lock, skipped=spec.project).items():
        if lock.folders.get(name) != sha256:
            yield Staleness(f"was written before the requirements of {name} changed", is_certain=False)
    for package in dict.fromkeys(package for plan in lock.plans() for package in plan.pip):
        path = local_path(package.url) if package.origin == "url" and package.sha256 else None
        if path and path.is_file() and known_sha256(path) != package.sha256:
            yield Staleness(f"was written before {path} changed")
        if (
            package.name == spec.project
            and package.version
            and project_version(spec) not in (None, package.version)
        ):
            yield Staleness(f"has another version of {spec.project}")


def has_same_packages(old: Lock, new: Lock) -> bool:
    def packages(lock: Lock) -> set[tuple[object, ...]]:
        parts = {name: part.targets for name, part in lock.parts.items() if name in old.parts}
        return {
            (part, target, package.name, package.version)
            for part, plans in [(None, lock.targets), *parts.items()]
            for target, plan in plans.items()
            for package in plan.packages
        }

    return packages(old) == packages(new)
