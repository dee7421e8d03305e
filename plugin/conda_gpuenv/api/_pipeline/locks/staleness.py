"""Whether a lock still is what its spec gives."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.utils import canonicalize_name

from conda_gpuenv.api._pipeline.locks.planning import LockPlanner, folder_fingerprints
from conda_gpuenv.api._pipeline.planner import Planner
from conda_gpuenv.indexes.download import known_sha256
from conda_gpuenv.indexes.network import local_path
from conda_gpuenv.install.user_pins import require_pins_met
from conda_gpuenv.lockfile import Lock, fingerprint, released_fingerprints
from conda_gpuenv.models.findings import Refusal
from conda_gpuenv.models.pip_requirements import requirements_in_effect
from conda_gpuenv.models.plan import PipPackage, Plan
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
    return _surest(_causes(locking, locking.old))


def _surest(causes: Iterator[Staleness]) -> Staleness | None:
    return max(causes, key=lambda cause: cause.is_certain, default=None)


def confirmed(stale: Staleness | None, locking: LockPlanner) -> Staleness | None:
    """A doubt is settled by planning again."""
    if stale and not stale.is_certain and (old := locking.old):
        new = locking.plan([plan.target for plan in old.targets.values()], pin=False).lock
        return None if new and has_same_packages(old, new) else stale
    return stale


def lags_behind_its_files(lock: Lock, planner: Planner) -> bool:
    """Whether a folder or a wheel of the planner's spec, which the lock fits, now gives another plan."""
    stale = _surest(local_changes(lock, planner.spec))
    return bool(stale and confirmed(stale, LockPlanner(planner, lock)))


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
    yield from local_changes(lock, spec)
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


def local_changes(lock: Lock, spec: Spec) -> Iterator[Staleness]:
    for name, sha256 in folder_fingerprints(lock, skipped=spec.project).items():
        if lock.folders.get(name) != sha256:
            yield Staleness(f"was written before the requirements of {name} changed", is_certain=False)
    for name in sorted({name for plan in lock.plans() for name in _needing_more(plan)}):
        yield Staleness(f"was written before a build showed what {name} requires", is_certain=False)
    for package in dict.fromkeys(package for plan in lock.plans() for package in plan.pip):
        files = _local_files(package, spec)
        if files and package.sha256 not in map(known_sha256, files):
            yield Staleness(f"was written before {files[0]} changed")
        if (
            package.name == spec.project
            and package.version
            and project_version(spec) not in (None, package.version)
        ):
            yield Staleness(f"has another version of {spec.project}")


def _local_files(package: PipPackage, spec: Spec) -> list[Path]:
    """The file that the spec names for a package, or those of its name in the spec's folders of wheels."""
    if not package.sha256:
        return []
    if package.origin == "url":
        paths = [local_path(package.url)]
    else:
        paths = [(local_path(link) or Path(link)) / package.filename for link in spec.sources.find_links]
    return [path for path in paths if path and path.is_file()]


def _needing_more(plan: Plan) -> Iterator[str]:
    """The source packages whose real build, on this machine, has required what the plan lacks."""
    for package in (package for package in plan.pip if package.kind != "wheel"):
        from conda_gpuenv.sources.metadata import Planned, known_metadata  # slow to import
        from conda_gpuenv.sources.unpacking import identity

        real = known_metadata(identity(package), Planned.by(plan))
        if real and real.is_real and unmet_requirements(real.requirements, plan):
            yield package.name


def unmet_requirements(lines: Sequence[str], plan: Plan) -> list[str]:
    from conda_gpuenv.resolve.pypi_names import provided_by  # slow to import

    versions = {name: each.version for name, each in provided_by(plan.conda, {}).items()}
    versions |= {each.name: each.version for each in plan.pip}  # a folder may have none
    return [
        str(need)
        for need in requirements_in_effect(lines, plan.python, plan.target.platform)
        if (version := versions.get(canonicalize_name(need.name))) is None
        or (version and not need.specifier.contains(version, prereleases=True))
    ]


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
