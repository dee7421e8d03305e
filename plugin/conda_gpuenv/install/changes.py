"""Work out the fewest changes that bring an environment to a plan."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from conda_gpuenv.doctor.faults import Repoint
from conda_gpuenv.install.rebuilds import built_against_older, identity_of, lost_from_their_folders
from conda_gpuenv.models.findings import Code, Finding, Refusal, note
from conda_gpuenv.models.plan import CondaPackage, PipPackage, Plan, spec_name
from conda_gpuenv.models.versions import series
from conda_gpuenv.prefix.environment import Environment, InstalledPackage
from conda_gpuenv.prefix.record import Record, read_record
from conda_gpuenv.prefix.toolchain import build_key
from conda_gpuenv.prefix.wiring import outdated

ANEW = "the same, anew"


@dataclass(frozen=True)
class Changes:
    record: Record  # as it will be
    unlink: tuple[InstalledPackage, ...] = ()
    link: tuple[CondaPackage, ...] = ()
    uninstall: tuple[InstalledPackage, ...] = ()
    install: tuple[PipPackage, ...] = ()
    repoint: tuple[Repoint, ...] = ()
    settings: bool = False  # the variables, the pins, the target or the wiring differ
    kept: tuple[InstalledPackage, ...] = ()  # outside the plan, and to stay whole
    unpruned: tuple[InstalledPackage, ...] = ()  # an earlier plan's wheels, kept unless they are in the way
    forget: tuple[str, ...] = ()  # the specs that leave conda's history
    # Written last, or removed if None, and undone with the rest.
    files: Mapping[Path, bytes | None] = field(default_factory=dict)
    rebuild: frozenset[str] = frozenset()  # the source packages for which no cached build will do
    commits: Mapping[str, str] = field(default_factory=dict)  # of what is installed from git
    findings: tuple[Finding, ...] = ()
    installed: frozenset[InstalledPackage] = frozenset()  # what the prefix held when these were worked out

    def applies_to(self, prefix: Path) -> bool:
        return self.installed == installed_in(Environment(prefix))

    def only_adds_wheels(self, prefix: Path) -> bool:
        """Whether all that is there stays as it is, the variables and the target included."""
        is_same_else = _settings(read_record(prefix) or Record()) == _settings(self.record)
        return is_same_else and self.are_wheels_alone and not self.uninstall

    @property
    def are_wheels_alone(self) -> bool:
        """Then no script runs, which could write anywhere."""
        return not (self.unlink or self.link) and all(package.kind == "wheel" for package in self.install)

    def __bool__(self) -> bool:
        return bool(self.unlink or self.link or self.uninstall or self.install or self.settings)

    def rows(self) -> list[tuple[str, str, str]]:
        """Each package's name, what is installed and what is planned."""
        before = {p.name: f"{p.version} {p.build}" for p in self.unlink}
        before |= {p.name: _from_pip(p.version, self.commits.get(p.name)) for p in self.uninstall}
        after = {p.name: f"{p.version} {p.build}" for p in self.link}
        after |= {
            p.name: _from_pip(p.version, identity_of(p) if p.kind == "git" else None) for p in self.install
        }
        after |= {name: ANEW for name, text in after.items() if before.get(name) == text}
        return [(name, before.get(name, "-"), after.get(name, "-")) for name in sorted(before | after)]

    def to_json(self) -> list[dict[str, str]]:
        return [dict(zip(("name", "installed", "planned"), row, strict=True)) for row in self.rows()]


def _from_pip(version: str, commit: str | None) -> str:
    return f"{version} (git {commit[:7]})" if commit else f"{version} (pip)"


def installed_in(environment: Environment) -> frozenset[InstalledPackage]:
    return frozenset([*environment.conda_packages.values(), *environment.wheels.values()])


def paths_of(*packages: InstalledPackage) -> set[str]:
    """Return the packages' files, and conda's records of them."""
    paths = {os.path.normpath(f"{package.root}/{file}") for package in packages for file in package.files}
    return paths | {str(package.metadata) for package in packages if package.manager == "conda"}


def record_of(plan: Plan) -> Record:
    return Record(
        target=plan.target,
        cuda=plan.cuda,
        cudnn=plan.cudnn,
        cpu=plan.cuda is None,
        frameworks={name: {"version": b.version, "source": b.source} for name, b in plan.frameworks.items()},
        components=plan.components,
        variables=dict(plan.variables),
        pins=plan.pins,
        requested=plan.requested,
        pip={package.name: identity_of(package) for package in plan.pip},
    )


def _settings(record: Record) -> tuple[object, ...]:
    # A record keeps no card names, and what pip installed is compared package by package.
    return record.target and record.target.to_json(), replace(record, target=None, pip={})


def _is_linked(package: CondaPackage, installed: InstalledPackage | None) -> bool:
    if installed is None or (installed.version, installed.build) != (package.version, package.build):
        return False
    sha256 = installed.conda_record.get("sha256")
    return not (sha256 and package.sha256) or sha256 == package.sha256


def _is_installed(
    package: PipPackage, installed: InstalledPackage | None, recorded: Mapping[str, str]
) -> bool:
    from packaging.utils import canonicalize_version as canonical

    if installed is None:
        return False
    # FlashAttention's wheels have a local version in their names, and none in their metadata.
    versions = {canonical(package.version), canonical(package.version.partition("+")[0])}
    if package.filename and canonical(installed.version) not in versions:
        return False
    identity = identity_of(package)
    return not identity or recorded.get(package.name) == identity


def python_moves(plan: Plan, environment: Environment) -> bool:
    planned = [package.version for package in plan.conda if package.name == "python"]
    old = environment.python_version
    return bool(old and planned) and series(str(old)) != series(planned[0])


def _next_record(plan: Plan, old: Record, kept: set[str], *, prune: bool) -> Record:
    """Return the new record. It still lists our earlier wheels that stay, so that they can go later."""
    new = record_of(plan)
    new = replace(new, pip={**{name: old.pip[name] for name in old.pip if name in kept}, **new.pip})
    if prune:
        return new
    names = (kept | {package.name for package in plan.conda}) - set(map(spec_name, new.requested))
    requested = (*new.requested, *(spec for spec in old.requested if spec_name(spec) in names))
    return replace(new, requested=requested, variables={**old.variables, **new.variables})


def _source_packages(names: Collection[str], plan: Plan) -> frozenset[str]:
    from packaging.utils import canonicalize_name

    built = [package.name for package in plan.pip if package.kind != "wheel"]
    for name in names:
        if canonicalize_name(name) not in built:
            hint = f"These are: {', '.join(built)}." if built else "The plan has no source package."
            raise Refusal.of(Code.USAGE, f"{name} is not built from source here.", hint)
    return frozenset(map(canonicalize_name, names))


def changes(
    plan: Plan,
    prefix: Path,
    *,
    prune: bool = True,
    rebuild: Collection[str] = (),
    released: Collection[str] = (),
) -> Changes:
    """Return the changes. Keeps what the user added and all that it needs, or raises Refusal.

    Without `prune`, what only an earlier plan asked for stays too. conda's `released` become the user's.
    """
    # These need conda, which a virtualenv's repair may lack.
    from conda_gpuenv.install import additions, user_pins
    from conda_gpuenv.resolve.pypi_names import provided_by

    environment, old = Environment(prefix), read_record(prefix) or Record()
    installed, new_python = environment.conda_packages, python_moves(plan, environment)
    fresh = [
        package
        for package in plan.conda
        if not _is_linked(package, installed.get(package.name)) or (new_python and package.noarch == "python")
    ]
    user_pins.require_pins_met(fresh, user_pins.read_pins(prefix))  # a lock was not planned within them
    # A change of Python loses the wheels outside the plan, so what they need does not count either.
    planned = {*(package.name for package in plan.pip), *provided_by(fresh, {})}
    wheels = environment.wheels
    others = [] if new_python else [wheel for name, wheel in wheels.items() if name not in planned]
    own = [wheel for wheel in others if wheel.name not in old.pip]
    needed = additions.needed_by(own, environment, plan)
    unpruned = [] if prune else [wheel for wheel in others if wheel not in (*own, *needed)]
    asked, cloned = additions.asked_of_conda(environment, old)
    asked += [name for name in released if name in installed]
    if not prune:
        asked += map(spec_name, old.requested)
    asked += [package.name for package in needed if package.manager == "conda"]
    kept_conda = additions.staying_conda_packages(asked, environment, plan, prune=prune)
    relinked = additions.noarch_python(kept_conda, prefix) if new_python else []
    kept_conda = [package for package in kept_conda if package.name not in {p.name for p in relinked}]
    kept = [*kept_conda, *(wheel for wheel in others if wheel in (*own, *needed, *unpruned))]

    is_for_another = build_key(old) != build_key(record_of(plan))
    stale = {p.name for p in plan.pip if new_python or (is_for_another and p.kind != "wheel")}
    stale |= _source_packages(rebuild, plan)
    stale.update(built_against_older(plan, environment), lost_from_their_folders(plan, environment))
    install = [p for p in plan.pip if p.name in stale or not _is_installed(p, wheels.get(p.name), old.pip)]
    gone = {*(set(old.pip) - {p.name for p in plan.pip}), *provided_by(fresh, {}), *(p.name for p in install)}
    uninstall = [wheel for name, wheel in wheels.items() if name in gone and wheel not in kept]
    # A wheel that was written over a conda package's files takes them along when it goes.
    going = paths_of(*uninstall)
    link = [p for p in plan.conda if p in fresh or (going and going & paths_of(installed[p.name]))]
    staying = {p.name for p in kept_conda} | {p.name for p in plan.conda} - {p.name for p in link}
    record = _next_record(plan, old, {p.name for p in kept} | {p.name for p in relinked}, prune=prune)
    dropped = [spec for spec in old.requested if spec not in record.requested]
    return Changes(
        record,
        unlink=tuple(package for name, package in installed.items() if name not in staying),
        link=(*link, *relinked),
        uninstall=tuple(uninstall),
        install=tuple(install),
        settings=_settings(old) != _settings(record) or bool(outdated(environment)),
        kept=tuple(kept),
        unpruned=tuple(unpruned),
        forget=(*cloned, *(spec for spec in dropped if spec_name(spec) not in released)),
        findings=tuple(
            note(f"{package} is not in the plan, but stays because {user} needs it.")
            for package, user in needed.items()
            if package not in own
        ),
        installed=installed_in(environment),
        commits={wheel.name: commit for wheel in uninstall if (commit := wheel.commit)},
        rebuild=_source_packages(rebuild, plan),
    )
