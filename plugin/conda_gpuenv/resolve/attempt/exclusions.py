"""When no set of builds suits the GPU packages: which releases of which package to give up."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from conda_gpuenv.catalog.package_builds import package_rows, with_documents
from conda_gpuenv.models.build import Build
from conda_gpuenv.models.constraints import Constraint, Manager, Origin
from conda_gpuenv.models.findings import Finding
from conda_gpuenv.models.machine import Capability, Machine
from conda_gpuenv.models.pip_requirements import parse_requirements
from conda_gpuenv.resolve.attempt.other_releases import releases_to_try
from conda_gpuenv.resolve.problem import Problem

# The errors of the nearest set of builds under these packages; none if some set suits them.
Faults = Callable[[Sequence[Build]], list[Finding]]


@dataclass(frozen=True)
class Exclusion:
    build: Build
    findings: tuple[Finding, ...]
    allowed: SpecifierSet | None  # the releases that remain; None if the catalog knows that none fits

    @property
    def limit(self) -> Constraint | None:
        build, is_scanned = self.build, bool(self.build.identities) and self.build.evidence == "measured"
        if self.allowed is None:
            return None
        origin, asker = (Origin.SCAN, "a scan") if is_scanned else (Origin.CATALOG, "conda-gpuenv's catalog")
        manager: Manager = "conda" if build.source == "conda" else "pip"
        return Constraint(manager, f"{build.name} {self.allowed}", origin, f"{asker}, for {build}")


def choose_exclusion(packages: Sequence[Build], faults: Faults, problem: Problem) -> Exclusion | None:
    """Find the first package that the earlier ones leave no room for, and move it or one of those.

    Returns None if the packages are not at fault.
    """
    requirements = problem.requirements
    count = next((count for count in range(len(packages) + 1) if faults(packages[:count])), 0)
    if count == 0:
        return None
    involved, misfit = list(packages[:count]), packages[count - 1]
    findings = tuple(faults(involved))
    pins = {pin.name: pin.specifier for pin in parse_requirements(requirements.pip) if not pin.marker}
    for build in reversed(involved):
        others = [other for other in involved if other is not build]
        for row in _newer_rows(build) if requirements.as_of else ():
            is_allowed = pins.get(build.name, SpecifierSet()).contains(_first_release(row) or row.version)
            if is_allowed and not faults([*others, row]):
                return Exclusion(build, findings, SpecifierSet(f">={_first_release(row) or row.version}"))
        for row in _older_rows(build):
            is_allowed = pins.get(build.name, SpecifierSet()).contains(_last_release(row))
            if is_allowed and not faults([*others, row]):
                return Exclusion(build, findings, SpecifierSet(f"<={_last_release(row)}"))
    allowed = _other_releases(misfit, involved[:-1], faults, problem)
    if allowed is None and misfit.name not in {*pins, *requirements.listed}:
        allowed = SpecifierSet("<0")  # what requires it may have a release that does without
    return Exclusion(misfit, findings, allowed)


def _other_releases(
    misfit: Build, others: Sequence[Build], faults: Faults, problem: Problem
) -> SpecifierSet | None:
    if misfit.from_name or _is_hopeless(misfit, faults):
        return None
    if first := _first_release(misfit):  # a row holds for all the releases that it covers
        return SpecifierSet(f"<{first}")
    if misfit.evidence != "measured":  # only a scan can tell whether the next is any better
        return SpecifierSet(f"!={misfit.version}")
    return releases_to_try(misfit, lambda other: faults([*others, other]), problem)


def no_release_serves(build: Build, machine: Machine) -> bool:
    """Whether its makers rule out one of the cards for every release of the package, from the first on."""
    rows = [row for row in package_rows(build.name, build.source, build.platform) if row.oldest_gpu]
    return any(not _first_release(row) for row in rows) and all(
        any(card < Capability.parse(row.oldest_gpu or "") for card in machine.capabilities) for row in rows
    )


def last_measured_before(build: Build) -> Build | None:
    """The newest release that the catalog has measured, if `build` is later still."""
    rows = _measured_rows(build)
    if not rows or _last_release(rows[-1]) >= Version(build.version):
        return None
    return replace(rows[-1], version=str(_last_release(rows[-1])))


def _measured_rows(build: Build) -> list[Build]:
    """The catalog's measurements of the package's releases, oldest first."""
    rows = package_rows(build.name, build.source, build.platform)
    return sorted((with_documents(row) for row in rows if row.evidence == "inferred"), key=_last_release)


def _older_rows(build: Build) -> list[Build]:
    return [row for row in reversed(_measured_rows(build)) if _last_release(row) < Version(build.version)]


def _newer_rows(build: Build) -> list[Build]:
    rows = _measured_rows(build)
    return [row for row in rows if (_first_release(row) or Version(row.version)) > Version(build.version)]


def _is_hopeless(build: Build, faults: Faults) -> bool:
    """Whether the catalog covers the earlier releases too, so that trying them is of no use."""
    if _older_rows(build):
        return True
    rows = package_rows(build.name, build.source, build.platform)
    return any(not _first_release(row) for row in rows if row.evidence == "documented" and faults([row]))


def _first_release(build: Build) -> Version | None:
    bounds = [Version(s.version) for s in SpecifierSet(build.covers) if s.operator == ">="]
    first = max(bounds, default=Version("0"))
    return first if any(first.release) else None


def _last_release(row: Build) -> Version:
    bounds = [Version(s.version) for s in SpecifierSet(row.covers) if s.operator in ("<=", "==")]
    return min(bounds, default=Version(row.version))
