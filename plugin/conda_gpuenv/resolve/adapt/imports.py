"""When an import fails: which package to take from which day instead."""

from __future__ import annotations

from datetime import date

from packaging.utils import canonicalize_name
from packaging.version import Version

from conda_gpuenv.catalog.classify import classify
from conda_gpuenv.doctor.run.imports import ImportFailure
from conda_gpuenv.models.plan import Plan
from conda_gpuenv.resolve.adapt.pins import pins_of
from conda_gpuenv.resolve.problem import Problem
from conda_gpuenv.resolve.pypi_names import pypi_name
from conda_gpuenv.resolve.releases import releases_of
from conda_gpuenv.resolve.uv.dates import is_exact
from conda_gpuenv.spec.history import last_commit_day

# These break an import without appearing in its traceback.
_SIGNS = {"numpy": "numpy", "_ARRAY_API": "numpy", "pkg_resources": "setuptools"}


def nearer_day(failure: ImportFailure, plan: Plan, problem: Problem) -> dict[str, date]:
    """Of the last two packages in a traceback, move the one that is free to the release day of the other.

    A pinned one counts as free where the other is no longer what the file pins. Before that, a project's
    line gets the last package as it was when the line was written. The result includes the days that
    earlier failures gave.
    """
    days, error = dict(problem.requirements.as_of.days), failure.error
    involved = [*(() if failure.place else [failure.package]), *failure.culprits]
    unseen = [name for sign, name in _SIGNS.items() if sign in error]
    *_, importer, imported = ["", *dict.fromkeys([*involved, *unseen[:1]])]
    pins = pins_of(problem.requirements)
    pinned = {pin.distribution for pin in pins if is_exact(pin.versions)}
    moved = {pin.distribution for pin in pins if not pin.is_met_by(plan)} - days.keys()
    survey, last = problem.requirements.spec.survey, canonicalize_name(imported)
    if survey and failure.place and _may_move(imported) and last not in {*pinned, *days}:
        written = last_commit_day(survey.root / failure.place.rpartition(":")[0])
        if written and written < (_release_day(imported, plan, problem) or date.min):
            return days | {last: written}
    for name, other in ((imported, importer), (importer, imported)):
        if not _may_move(name):
            continue
        is_free = canonicalize_name(name) not in pinned or pypi_name(canonicalize_name(other)) in moved
        if is_free and (day := _release_day(other, plan, problem)):
            if name == importer and (later := _catching_up_day(name, day, plan, problem)):
                return days | {canonicalize_name(name): later}
            return {canonicalize_name(name): day} | days
    return days


def _may_move(name: str) -> bool:
    """The frameworks follow the card."""
    info = classify(name)
    return bool(name) and not (info and (info.framework or info.companion_of))


def _catching_up_day(name: str, day: date, plan: Plan, problem: Problem) -> date | None:
    """If the planned wheel is already the newest of `day`, when its next release came out.

    A package often adapts to a breaking release only after that has appeared.
    """
    wheel = next((wheel for wheel in plan.pip if wheel.name == canonicalize_name(name)), None)
    planned = _release_day(name, plan, problem)
    if not wheel or not wheel.version or not planned or planned > day:
        return None
    later = [
        release.day
        for version, release in releases_of(problem.finder.network, wheel.name).items()
        if release.day
        and version > Version(wheel.version)
        and not (version.is_prerelease or release.is_yanked)
    ]
    return min(later) if later and min(later) > day else None


def _release_day(name: str, plan: Plan, problem: Problem) -> date | None:
    for package in plan.conda:
        if package.name == name:
            return problem.finder.conda.release_days(name).get(package.version)
    for wheel in plan.pip:
        if wheel.name == canonicalize_name(name) and wheel.version:
            release = releases_of(problem.finder.network, wheel.name).get(
                Version(Version(wheel.version).public)
            )
            return release.day if release else None
    return None
