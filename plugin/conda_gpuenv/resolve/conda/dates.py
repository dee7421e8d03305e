"""Solve conda's packages as of a day. libsolv takes no such preference, so each is a cap that can go."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from datetime import date, timedelta

from packaging.version import InvalidVersion, Version

from conda_gpuenv.catalog.classify import classify
from conda_gpuenv.models.plan import CondaPackage, NoSolution, spec_name
from conda_gpuenv.models.versions import series
from conda_gpuenv.resolve.as_of import AsOf, nearest_first
from conda_gpuenv.resolve.conda.solver import CondaIndex

CondaSolution = tuple[CondaPackage, ...]
Solve = Callable[[Sequence[str]], CondaSolution]  # under further constraints

_PYTHON_LAG = timedelta(days=365)  # until most packages have wheels for a new Python
_NEVER_OLD = ("python", "python_abi", "pip", "certifi")


def pythons_as_of(index: CondaIndex, as_of: AsOf, pythons: Collection[str]) -> list[str]:
    """The series that was in common use on the day, then the others from the nearest on."""
    released: dict[Version, date] = {}
    for text, day in index.release_days("python").items():
        in_use = (day or date.min) + _PYTHON_LAG
        released[Version(series(text))] = min(in_use, released.get(Version(series(text)), date.max))
    wanted = as_of.version_for("python", released) if as_of.day else max(released, default=Version("3"))
    wanted = as_of.versions.get("python", wanted)
    return [str(version) for version in nearest_first(map(Version, pythons), wanted)]


def solve_conda_as_of(
    solve: Solve, index: CondaIndex, as_of: AsOf, requested: Collection[str], kept: Collection[str]
) -> CondaSolution:
    """Move back the `requested` packages, then the Python packages that they need, but none that is `kept`.

    The system libraries under them stay current: they keep their interfaces, and get security fixes.
    """
    solution, caps = solve(()), list[str]()
    current = [name for name in _NEVER_OLD if name == "python" or name not in as_of.versions]
    for is_requested in (True, False):
        days = _days_of_dependents(solution, index, requested)
        python = series(next(package.version for package in solution if package.name == "python"))
        wanted = [
            cap
            for package in solution
            if package.name not in (*kept, *current) and not _follows_the_card(package.name)
            if (package.name in requested) == is_requested and (is_requested or package.needs_python)
            for cap in _cap(package, index, as_of, python, None if is_requested else days.get(package.name))
        ]
        groups = [wanted] if wanted else []
        for group in groups:
            try:
                solution = solve([*caps, *group])
                caps += group
            except NoSolution:
                if len(group) > 1:
                    groups += [group[: len(group) // 2], group[len(group) // 2 :]]
                elif is_requested and (cap := _nearest_cap(group[0], solve, caps, index, solution)):
                    caps.append(cap)
                    solution = solve(caps)
    return solution


def _nearest_cap(
    failed: str, solve: Solve, caps: Sequence[str], index: CondaIndex, solution: CondaSolution
) -> str | None:
    """The lowest cap above the one that failed which has a solution and moves the package back at all."""
    name, _, lowest = failed.replace(" ==", " <=").partition(" <=")
    now = next((_parse(package.version) for package in solution if package.name == name), None)
    known = {version: p.version for p in index.packages(name) if (version := _parse(p.version))}
    between = sorted(version for version in known if now and Version(lowest) < version < now)
    later = [f"{name} >{lowest},<={known[version]}" for version in between]

    def has_solution(cap: str) -> bool:
        with suppress(NoSolution):
            return bool(solve([*caps, cap]))
        return False

    return next(iter(later[bisect_left(later, True, key=has_solution) :]), None)


def days_by_version(index: CondaIndex, name: str) -> dict[Version, date | None]:
    return {version: day for text, day in index.release_days(name).items() if (version := _parse(text))}


def _cap(
    package: CondaPackage, index: CondaIndex, as_of: AsOf, python: str, later: date | None
) -> Iterator[str]:
    built = {
        version: other.version
        for other in index.packages(package.name)
        if (version := _parse(other.version)) and _runs_on_python(other, python)
    }
    wanted = as_of.version_for(package.name, days_by_version(index, package.name), later)
    nearest = next(iter(nearest_first(built, wanted)), None)
    if nearest and nearest < (_parse(package.version) or nearest):
        operator = "==" if package.name in as_of.versions else "<="
        yield f"{package.name} {operator}{built[nearest]}"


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


def _follows_the_card(name: str) -> bool:
    info = classify(name)
    return bool(info and (info.is_nvidia or info.framework or info.companion_of))


def _runs_on_python(package: CondaPackage, python: str) -> bool:
    bound = package.lower_bound("python_abi") or package.lower_bound("python")
    return bool(package.noarch) or not bound or series(bound) == python


def _parse(version: str) -> Version | None:
    with suppress(InvalidVersion):
        return Version(version)
    return None
