"""Pins that no source can meet, whatever else is chosen, and the version that a loosened pin stays near."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from datetime import date

from conda.models.version import VersionOrder
from packaging.version import Version

from conda_gpuenv.models.pip_requirements import applicable, parse_requirements
from conda_gpuenv.models.plan import spec_name
from conda_gpuenv.models.versions import series
from conda_gpuenv.resolve.adapt.pins import ANY_VERSION, Change, Pin, Role
from conda_gpuenv.resolve.conda.dates import days_by_version
from conda_gpuenv.resolve.problem import Problem
from conda_gpuenv.resolve.pypi_names import conda_name
from conda_gpuenv.resolve.releases import releases_of
from conda_gpuenv.threads import in_threads


def unavailable(pins: Iterable[Pin], problem: Problem) -> Iterator[tuple[Pin, Change]]:
    """The frameworks and CUDA are left to the rules, which know the vendors' sources too."""
    ordinary = [pin for pin in pins if pin.role in (Role.OTHER, Role.EXTENSION)]
    from_pip = [pin for pin in ordinary if pin.key == "pip" and pin.role is Role.OTHER]
    changes = dict(zip(from_pip, in_threads(lambda pin: _on_pypi(pin, problem), from_pip), strict=True))
    for pin in ordinary:
        if pin.key == "conda":
            change = _for_conda(pin, problem)
        else:
            change = None if changes.get(pin, True) else _for_pip(pin, problem)
        if change:
            yield pin, change


def _on_pypi(pin: Pin, problem: Problem) -> bool:
    return any(pin.versions.filter(releases_of(problem.finder.network, pin.distribution), True))


def _in_channels(pin: Pin, problem: Problem) -> bool:
    return bool(problem.finder.conda.packages_matching(pin.conda_line))


def _for_conda(pin: Pin, problem: Problem) -> Change | None:
    conda = problem.finder.conda
    if "://" in pin.line or conda.packages_matching(pin.line):
        return None
    others = conda.packages(pin.name)
    if _in_channels(pin, problem) and pin.asked:
        return Change(reason="The channels lack that build.")
    # PyPI's project of the same name as a C library, such as zlib or mkl, is something else.
    is_python = any(package.needs_python for package in others)
    is_exported = "=" in pin.asked.lstrip("=<>")  # only `conda env export` writes the build
    if (is_python or not (others or is_exported) or "=py" in pin.asked) and _on_pypi(pin, problem):
        return Change(move=True, reason="The channels lack it, so it comes from PyPI.")
    if others:
        return Change(ANY_VERSION, reason="The channels lack that version.")
    if is_exported:
        return Change(drop=True, reason="The channels lack it. It came with another channel's builds.")
    if releases_of(problem.finder.network, pin.distribution):
        return Change(ANY_VERSION, move=True, reason="The channels lack it, and PyPI lacks that version.")
    return None


def _for_pip(pin: Pin, problem: Problem) -> Change | None:
    lines = parse_requirements([pin.line])
    if not any(applicable(lines, python, problem.machine) for python in problem.finder.pythons):
        return None
    if _in_channels(pin, problem):
        return Change(move=True, reason="The package indexes lack it, so it comes from conda.")
    if releases_of(problem.finder.network, pin.name):
        return Change(ANY_VERSION, reason="The package indexes lack that version.")
    if problem.finder.conda.packages(conda_name(pin.name)):
        return Change(
            ANY_VERSION, move=True, reason="The package indexes lack it, and conda lacks that version."
        )
    return None


def other_source(pin: Pin, problem: Problem) -> Change | None:
    """For a conda package whose every version fails, its wheel."""
    packages = problem.finder.conda.packages(pin.name) if pin.key == "conda" else ()
    is_python = any(package.needs_python for package in packages)
    if is_python and releases_of(problem.finder.network, pin.distribution):
        return Change(ANY_VERSION, move=True, reason="conda has no build that fits, so it comes from PyPI.")
    return None


def meant_version(pin: Pin, problem: Problem) -> Version | None:
    """The version that the pin would have given, or else the one that it names."""
    released: dict[Version, date | None] = {}
    if pin.role is Role.PYTHON:
        return max((Version(series(clause.version)) for clause in pin.versions), default=None)
    if pin.key == "conda":
        released = days_by_version(problem.finder.conda, pin.name)
    if pin.key != "conda" or pin.role is Role.FRAMEWORK:
        releases = releases_of(problem.finder.network, pin.distribution)
        released |= {version: release.day for version, release in releases.items()}
    if not pin.versions:
        return None
    if admitted := {version: released[version] for version in pin.versions.filter(released)}:
        return problem.written.as_of.version_for(pin.name, admitted)
    return max(Version(clause.version.removesuffix(".*")) for clause in pin.versions)


def meant_conda_version(pin: Pin, problem: Problem) -> dict[str, str]:
    """Likewise, under its name in conda, whose versions such as 1.1.1w and 9b PEP 440 cannot hold."""
    index, name = problem.finder.conda, spec_name(pin.conda_line)
    days, day = index.release_days(name), problem.written.as_of.day_for(name)
    admitted = sorted(
        {package.version for package in index.packages_matching(pin.conda_line)}, key=VersionOrder
    )
    by_then = [version for version in admitted if (days[version] or date.min) <= day]
    named = re.findall(r"\d\w*(?:\.\w+)*", pin.conda_line.removeprefix(name))
    meant = by_then[-1:] or admitted[:1] or named[-1:]
    return {name: meant[0]} if meant else {}
