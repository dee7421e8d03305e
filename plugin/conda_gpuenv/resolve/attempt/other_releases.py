"""Which other releases of a scanned package may fit, where the catalog has no rows for it."""

from __future__ import annotations

import logging
from bisect import bisect_left
from collections.abc import Callable, Iterable
from dataclasses import replace
from datetime import date
from functools import cache, partial

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from conda_gpuenv.catalog.frameworks import frameworks
from conda_gpuenv.catalog.package_builds import blank_build, find_package_build, is_scanned, remember_scan
from conda_gpuenv.indexes.index import IndexFile
from conda_gpuenv.indexes.metadata import open_file
from conda_gpuenv.models.build import Build
from conda_gpuenv.models.findings import Code, Finding
from conda_gpuenv.models.pip_requirements import parse_requirements
from conda_gpuenv.resolve.constraints import Selection
from conda_gpuenv.resolve.gpu_packages import known_missing_symbols
from conda_gpuenv.resolve.problem import Problem
from conda_gpuenv.resolve.releases import Release, releases_of
from conda_gpuenv.scan.archives import archive_members
from conda_gpuenv.scan.measurement import measure_package

log = logging.getLogger(__name__)


def releases_to_try(
    misfit: Build, faults: Callable[[Build], list[Finding]], problem: Problem
) -> SpecifierSet | None:
    """The releases to go on with, or None if none fits. `faults` judges one in the misfit's place."""
    others, version = SpecifierSet(f"!={misfit.version}"), Version(misfit.version)
    python = (problem.constraints.selection or Selection()).python
    if misfit.source != "pypi" or not python:
        return others
    lines = parse_requirements([*problem.requirements.pip, *problem.limits("pip")])
    allowed = SpecifierSet(
        ",".join(str(each.specifier) for each in lines if each.name == misfit.name and not each.marker)
    )
    releases = releases_of(problem.finder.network, misfit.name)
    wheels = {
        releases[v]: wheel
        for v in sorted(allowed.filter(releases))
        if not releases[v].is_yanked and (wheel := releases[v].wheel(python, problem.machine))
    }
    if misfit.symbols and faults(misfit)[0].code is Code.EXTENSION_MISMATCH:
        return _of_the_frameworks_day(misfit, wheels, problem) or others

    def fits(release: Release) -> bool:
        # A release with no GPU code at all is no stand-in for one that has it.
        build = _scanned(misfit, release, wheels[release], problem)
        return build is not None and not faults(build)

    later, earlier = (
        [r for r in wheels if r.version > version],
        [r for r in reversed(wheels) if r.version < version],
    )
    if problem.requirements.as_of and (found := _nearest(later, fits)):
        return SpecifierSet(f">={found.version}")
    found = _nearest(earlier, fits)
    return SpecifierSet(f"<={found.version}") if found else None


def for_the_framework_of_its_day(build: Build, problem: Problem) -> Build | None:
    """An extension that has lacked a framework's functions is guessed to need the one of its day."""
    wanted = problem.requirements.frameworks.get(build.framework or "")
    if not (wanted and build.symbols and build.source == "pypi"):
        return None
    candidates = problem.finder.find(wanted, cpu=problem.requirements.cpu)
    release = releases_of(problem.finder.network, build.name).get(Version(build.version))
    if not (release and release.day and any(known_missing_symbols(build, [c.build]) for c in candidates)):
        return None
    later = [
        series for series, day in _series_days(wanted.framework.name, problem).items() if day > release.day
    ]
    return replace(build, framework_versions=f"<{min(later)}") if later else None


def _of_the_frameworks_day(
    misfit: Build, releases: Iterable[Release], problem: Problem
) -> SpecifierSet | None:
    """The releases from the time when the framework was the newest. Only a download can confirm them."""
    framework = frameworks()[misfit.framework or ""]
    selected = (problem.constraints.selection or Selection()).version_of(framework)
    days = _series_days(framework.name, problem)
    start = max((day for series, day in days.items() if selected and series <= selected), default=date.max)
    end = min((day for day in days.values() if day > start), default=date.max)
    since = [release.version for release in releases if release.day and start <= release.day]
    until = [release.version for release in releases if release.day and release.day < end]
    if until and start < date.max and max(until) < Version(misfit.version):
        return SpecifierSet(f"<={max(until)}")
    return SpecifierSet(f">={min(since)}") if since and min(since) > Version(misfit.version) else None


def _series_days(framework: str, problem: Problem) -> dict[Version, date]:
    """When each series of the framework began."""
    days: dict[Version, date] = {}
    for version, release in releases_of(
        problem.finder.network, frameworks()[framework].wheels[0].name
    ).items():
        if release.day and not version.is_prerelease:
            series = Version(f"{version.major}.{version.minor}")
            days[series] = min(release.day, days.get(series, date.max))
    return days


def _nearest(releases: list[Release], fits: Callable[[Release], bool]) -> Release | None:
    """Double the step until one fits, then bisect: releases that fit lie together, and the first may not."""
    fits, start = cache(fits), 0
    for end in sorted(
        {min(2**power, len(releases)) - 1 for power in range(len(releases).bit_length() + 1)} - {-1}
    ):
        if fits(releases[end]):
            return releases[bisect_left(releases, True, start, end, key=fits)]
        start = end + 1
    return None


def _scanned(misfit: Build, release: Release, wheel: IndexFile, problem: Problem) -> Build | None:
    """Read by range requests, which fetch only the libraries."""
    labels = misfit.name, str(release.version), misfit.source, misfit.platform, [wheel.identity]
    if not is_scanned([wheel.identity]):
        log.info("Reading %s %s", misfit.name, release.version)
        with open_file(problem.finder.network, wheel.url) as stream:
            build = measure_package(blank_build(*labels), partial(archive_members, stream, wheel.filename))
        remember_scan([wheel.identity], build)
    return find_package_build(*labels)
