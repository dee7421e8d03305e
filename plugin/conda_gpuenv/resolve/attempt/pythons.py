"""The order in which the Python series are tried."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from datetime import date

from conda.models.version import VersionOrder
from packaging.requirements import Requirement
from packaging.version import Version

from conda_gpuenv.models.pip_requirements import applicable, parse_requirements
from conda_gpuenv.models.plan import spec_name
from conda_gpuenv.models.versions import numbers, series
from conda_gpuenv.resolve.conda.dates import runs_on_python
from conda_gpuenv.resolve.conflicts import PYTHON
from conda_gpuenv.resolve.problem import Problem
from conda_gpuenv.resolve.releases import releases_of
from conda_gpuenv.threads import in_threads


def ranked_pythons(problem: Problem, pythons: Iterable[str], suiting: Collection[str] = ()) -> list[str]:
    """Those of `pythons` that are allowed, best first. `suiting` are the best builds' own."""
    struck, as_of = problem.constraints.struck_pythons, problem.requirements.as_of
    allowed = [python for python in pythons if python not in struck and problem.allows_python(python)]
    if len(allowed) < 2:
        return allowed
    held = problem.preferences.conda.get(PYTHON, [str(as_of.versions.get(PYTHON, "0"))])[0]
    usual, mature = _a_year_old_on(as_of.day or date.today()), _a_year_old_on(date.today())

    usual = numbers(held)[1] if "." in held else usual

    def cost(python: str) -> tuple[object, ...]:
        minor = numbers(python)[1]
        return (
            bool(as_of) and python not in suiting,  # a build of a later day would only want a later Python
            python != series(held),
            len(pins_without_wheels(problem, python)) if python != series(held) else 0,
            python not in suiting,
            0 if as_of else _conda_packages_behind(problem, python),
            minor > mature,
            minor < usual,
            abs(minor - usual),
        )

    return sorted(allowed, key=cost)


def pins_without_wheels(problem: Problem, python: str) -> list[Requirement]:
    """The file's pinned pip dependencies that have no release for a Python series."""
    network, machine = problem.finder.network, problem.machine
    pins = [
        pin
        for pin in applicable(parse_requirements(problem.written.pip), python, machine)
        if any(clause.operator not in (">", ">=", "!=") for clause in pin.specifier)
    ]
    offered = in_threads(lambda pin: releases_of(network, pin.name), pins)

    def newest_first(pin: Requirement, versions: Iterable[Version]) -> list[Version]:
        return sorted(pin.specifier.filter(versions), reverse=True)

    return [
        pin
        for pin, releases in zip(pins, offered, strict=True)
        if not any(releases[version].installs_on(python, machine) for version in newest_first(pin, releases))
    ]


def _a_year_old_on(day: date) -> int:
    """The minor of the newest Python that most packages had wheels for. Each October brings one (PEP 602)."""
    return day.year - 2012 - (day.month < 11)


def _conda_packages_behind(problem: Problem, python: str) -> int:
    """How many of the listed conda packages have no build of their newest release for that Python."""
    behind = 0
    for line in problem.requirements.conda:
        found = problem.finder.conda.packages_matching(line) if spec_name(line) != PYTHON else []
        newest = max((package.version for package in found), key=VersionOrder, default=None)
        behind += not any(runs_on_python(package, python) for package in found if package.version == newest)
    return behind
