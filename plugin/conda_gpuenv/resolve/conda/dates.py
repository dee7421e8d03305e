"""conda's packages as of a day, or near a loosened pin. libsolv knows no such preference."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import suppress
from datetime import date

from conda.models.version import VersionOrder
from packaging.version import InvalidVersion, Version

from conda_gpuenv.catalog.classify import classify
from conda_gpuenv.models.plan import CondaPackage, spec_name
from conda_gpuenv.models.versions import series
from conda_gpuenv.resolve.as_of import AsOf
from conda_gpuenv.resolve.conda.solver import CondaIndex, CondaSolution, python_in
from conda_gpuenv.resolve.wishes import Wish

_NEAR = 4  # later versions to wish for one by one; as many again are spread over the rest
_NEVER_OLD = ("python", "python_abi", "pip", "certifi")


def wishes_for_requested(
    solution: CondaSolution, index: CondaIndex, as_of: AsOf, requested: Collection[str]
) -> Iterator[Wish]:
    """Python packages come first. Each that cannot have its version takes the nearest later one."""
    for package in sorted(solution, key=lambda p: (not p.needs_python, p.name not in as_of.conda_versions)):
        pinned = as_of.conda_versions.get(package.name)
        if package.name in ("python", "python_abi") and series(pinned or "0") != series(package.version):
            continue
        if package.name in requested and (pinned or _follows_the_day(package.name)):
            wanted = pinned or _version_of_the_day(package.name, index, as_of.day_for(package.name))
            yield from _wish(package, index, wanted, python_in(solution), "==" if pinned else "<=")


def wishes_for_dependencies(
    solution: CondaSolution, index: CondaIndex, as_of: AsOf, requested: Collection[str]
) -> Iterator[Wish]:
    """Only Python packages. The system libraries under them keep their interfaces, and get security fixes."""
    days = _days_of_dependents(solution, index, requested)
    for package in solution:
        if package.name not in requested and package.needs_python and _follows_the_day(package.name):
            day = as_of.day_for(package.name, days.get(package.name))
            wanted = _version_of_the_day(package.name, index, day)
            for wish in _wish(package, index, wanted, python_in(solution), "<="):
                yield wish._replace(instead=())


def days_by_version(index: CondaIndex, name: str) -> dict[Version, date | None]:
    """For comparing with PyPI's releases, so without the versions that only conda can read."""
    days = {}
    for text, day in index.release_days(name).items():
        with suppress(InvalidVersion):
            days[Version(text)] = day
    return days


def runs_on_python(package: CondaPackage, python: str) -> bool:
    bound = package.lower_bound("python_abi") or package.lower_bound("python")
    return bool(package.noarch) or not bound or series(bound) == series(python)


def _version_of_the_day(name: str, index: CondaIndex, day: date) -> str:
    released = index.release_days(name).items()
    return str(max((v for v, when in released if (when or date.min) <= day), key=VersionOrder, default="0"))


def _wish(
    package: CondaPackage, index: CondaIndex, wanted: str, python: str, operator: str
) -> Iterator[Wish]:
    name, lowest, solved = package.name, VersionOrder(wanted), VersionOrder(package.version)
    built = {other.version for other in index.packages(name) if runs_on_python(other, python)}
    between = sorted((v for v in built if lowest <= VersionOrder(v) <= max(solved, lowest)), key=VersionOrder)
    if between and (operator == "==" or VersionOrder(between[0]) < solved):
        first, *later = between
        further = [*later[:_NEAR], *later[_NEAR :: max(1, len(later) // _NEAR)]]
        yield Wish(
            name, f"{name} {operator}{first}", [f"{name} >={first},<={version}" for version in further]
        )


def _days_of_dependents(
    solution: CondaSolution, index: CondaIndex, requested: Collection[str]
) -> dict[str, date]:
    """For each package, when the latest of the requested packages that lead to it came out."""
    by_name, days = {package.name: package for package in solution}, dict[str, date]()
    for root in by_name.keys() & set(requested) - set(_NEVER_OLD):
        day, names = index.release_days(root).get(by_name[root].version) or date.min, [root]
        for name in names:
            days[name] = max(day, days.get(name, date.min))
            needed = set(map(spec_name, by_name[name].depends)) & by_name.keys()
            names += needed - {*names, *_NEVER_OLD}
    return days


def _follows_the_day(name: str) -> bool:
    """The GPU stack follows the card instead."""
    info = classify(name)
    return name not in _NEVER_OLD and not (info and (info.is_nvidia or info.framework or info.companion_of))
