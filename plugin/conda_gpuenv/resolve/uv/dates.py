"""Resolve pip requirements as of a day.

uv's own `--exclude-newer` is a cut-off, and hides every file that has no upload time. So the dependency
graph is walked here, without backtracking, and uv gets the result as preferences that it may overrule.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date, timedelta

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from conda_gpuenv.catalog.classify import classify
from conda_gpuenv.catalog.frameworks import frameworks
from conda_gpuenv.indexes.metadata import read_metadata
from conda_gpuenv.indexes.network import Network
from conda_gpuenv.models.findings import Refusal
from conda_gpuenv.models.machine import Machine
from conda_gpuenv.models.pip_requirements import applicable, parse_requirements
from conda_gpuenv.models.plan import NoSolution, PipPackage
from conda_gpuenv.models.versions import series
from conda_gpuenv.resolve.as_of import AsOf, nearest_first
from conda_gpuenv.resolve.pypi_names import sharing_files
from conda_gpuenv.resolve.releases import Release, releases_of
from conda_gpuenv.resolve.uv.solver import UvRequest, UvSolution, UvSolver
from conda_gpuenv.sources.declared import read_source
from conda_gpuenv.spec.ranges import overlap

_MAX_SOLVES = 3
_MAX_DEPTH = 20
_MAX_TRIES = 30  # releases of one package, each way, whose metadata is read to find one that fits
_EXTENSION_LAG = timedelta(days=60)  # until extensions have a release for a new framework
_NUMPY = "numpy"  # the project's compiled packages were built against the one of their own day


def solve_pip_as_of(
    uv: UvSolver, graph: DatedGraph, request: UvRequest, expected: tuple[PipPackage, ...]
) -> UvSolution:
    """Where uv overrules a preference, or finds packages that the walk could not see, walk on from there."""
    preferred = graph.walk({}, [package.name for package in expected])
    overruled: dict[str, Version] = {}
    for _ in range(_MAX_SOLVES):
        solution = _solve_near(uv, request, preferred, graph.machine)
        solved = {p.name: solution.versions[p.name] for p in solution.packages if p.origin == "index"}
        overruled |= {name: now for name, now in solved.items() if preferred.get(name, now) != now}
        preferred = graph.walk(overruled, solved)
        if all(preferred.get(name, now) == now for name, now in solved.items()):
            break
    return solution


def _solve_near(
    uv: UvSolver, request: UvRequest, preferred: Mapping[str, Version], machine: Machine
) -> UvSolution:
    """The walk's versions fit together as a rule, and uv then has nothing to search."""
    kept = {name: version for name, version in request.preferences if version}
    dated = {name: str(version) for name, version in preferred.items() if name not in kept}
    pins = tuple(f"{name}=={version}" for name, version in dated.items())
    with suppress(NoSolution):
        return uv.solve(replace(request, constraints=(*request.constraints, *pins)), machine)
    return uv.solve(replace(request, preferences=tuple((dated | kept).items())), machine)


def is_exact(specifier: SpecifierSet) -> bool:
    return any(clause.operator.startswith("==") and "*" not in clause.version for clause in specifier)


@dataclass(frozen=True)
class _Need:
    """All that is asked of one package."""

    specifier: SpecifierSet = field(default_factory=SpecifierSet)
    extras: frozenset[str] = frozenset()
    day: date = date.min  # when the latest of those that ask came out


class DatedGraph:
    def __init__(
        self, network: Network, machine: Machine, request: UvRequest, as_of: AsOf, listed: Collection[str]
    ) -> None:
        """The `listed` packages are the project's own choice, and keep its day whoever else needs them."""
        self.machine, self._network, self._as_of = machine, network, as_of
        self._python, self._listed = series(request.python), {*listed, _NUMPY}
        self._stubs = {stub.name: stub for stub in request.stubs}
        self._roots = self._applicable(parse_requirements(request.requirements))
        self._limits: dict[str, SpecifierSet] = {}  # that no choice of versions can change
        self._limit([*self._roots, *self._applicable(parse_requirements(request.constraints))])
        self._limit(parse_requirements(f"{stub.name}=={stub.version}" for stub in request.stubs))
        self._decided = {*self._stubs, *(stub.name for stub in request.offers)}
        self._decided |= {root.name for root in self._roots if root.url}
        self._requirements: dict[tuple[Release, frozenset[str]], list[Requirement]] = {}
        self._choices: dict[tuple[str, _Need], Release | None] = {}

    def walk(self, overruled: Mapping[str, Version], seen: Iterable[str]) -> dict[str, Version]:
        """A version for each package. `seen` adds those that only a source package's build reveals."""
        chosen: dict[str, Release] = {}
        roots = [*self._roots, *map(Requirement, seen)]

        def choose(name: str, need: _Need) -> Release | None:
            if name in overruled:
                return releases_of(self._network, name).get(overruled[name])
            if (name, need) not in self._choices:
                self._choices[name, need] = self._choose(name, need)
            return self._choices[name, need]

        with ThreadPoolExecutor(8) as pool:
            for _ in range(_MAX_DEPTH):
                needs = self._needs(roots, chosen)
                found = zip(needs, pool.map(choose, needs, needs.values()), strict=True)
                before, chosen = chosen, {name: release for name, release in found if release}
                if chosen == before:
                    break
        return self._with_shared_files({name: release.version for name, release in chosen.items()}, needs)

    def _needs(self, roots: list[Requirement], chosen: Mapping[str, Release]) -> dict[str, _Need]:
        needs: dict[str, _Need] = {}
        queue = [(root, date.min) for root in roots]
        for requirement, day in queue:
            name, before = requirement.name, needs.get(requirement.name)
            need = before or _Need(self._limits.get(name, SpecifierSet()))
            extras = need.extras | requirement.extras
            needs[name] = _Need(need.specifier & requirement.specifier, extras, max(need.day, day))
            if before and before.extras == extras:
                continue
            if name in self._stubs and self._stubs[name].requirements:
                own = self._applicable(parse_requirements(self._stubs[name].requirements), extras)
                queue += [(each, self._day_of(name) or date.min) for each in own]
            elif name in chosen:
                own = self._requirements_of(chosen[name], extras)
                queue += [(each, chosen[name].day or date.min) for each in own]
        return {name: need for name, need in needs.items() if name not in self._decided}

    def _choose(self, name: str, need: _Need) -> Release | None:
        info = classify(name)
        if info and info.is_nvidia:  # they follow the framework and the card, not the day
            return None
        releases = releases_of(self._network, name)
        pinned = self._as_of.versions.get(name)
        allowed = [
            version
            for version in need.specifier.filter(releases)
            if not releases[version].is_yanked or is_exact(need.specifier) or version == pinned
        ]
        later = [None if name in self._listed else need.day]
        if info and info.package and info.package.extends:
            day = self._day_of(frameworks()[info.package.extends].wheels[0].name)
            later.append(day + _EXTENSION_LAG if day and day > self._as_of.day_for(name) else None)
        wanted = self._as_of.version_for(name, {v: releases[v].day for v in allowed}, *later)
        ordered = nearest_first(allowed, wanted)
        # Of a compiled package, the releases that exist only as source need a compiler.
        installs = (
            Release.wheel if wanted in releases and releases[wanted].is_compiled else Release.installs_on
        )
        forward, back = [v for v in ordered if v >= wanted], [v for v in ordered if v < wanted]
        # A freed pin is too old as a rule, and a day should not be passed without need. An older series
        # that is still kept up has releases after the day too.
        day = self._as_of.day_for(name, *later)
        of_the_day = [v for v in ordered if v <= wanted and (releases[v].day or date.min) <= day]
        for side in (forward, back) if pinned else (of_the_day, forward, back):
            usable = (releases[v] for v in side if installs(releases[v], self._python, self.machine))
            for _, release in zip(range(_MAX_TRIES), usable, strict=False):
                if self._fits(release, need):
                    return release
        return None

    def _fits(self, release: Release, need: _Need) -> bool:
        requirements = self._requirements_of(release, need.extras)
        return is_exact(need.specifier) or all(
            overlap(str(each.specifier) or "*", str(self._limits[each.name]) or "*")
            for each in requirements
            if each.name in self._limits
        )

    def _requirements_of(self, release: Release, extras: frozenset[str]) -> list[Requirement]:
        if (release, extras) not in self._requirements:
            lines: list[str] = []
            with suppress(Refusal):  # uv will report a file that cannot be read, if it needs that one
                if wheel := release.wheel(self._python, self.machine):
                    lines = list(map(str, read_metadata(self._network, wheel).requirements))
                elif sdist := release.sdist:
                    package = PipPackage("", "", "sdist", sdist.filename, sdist.sha256, url=sdist.url)
                    lines = list(read_source(self._network, package).requirements or ())
            self._requirements[release, extras] = self._applicable(parse_requirements(lines), extras)
        return self._requirements[release, extras]

    def _day_of(self, name: str) -> date | None:
        """When a framework, or a package that is decided, came out. Other sources' builds count as PyPI's."""
        limit = SpecifierSet(str(self._limits.get(name, "")).partition("+")[0])
        releases = releases_of(self._network, name) if limit else {}
        return min(filter(None, (releases[version].day for version in limit.filter(releases))), default=None)

    def _with_shared_files(
        self, versions: dict[str, Version], needs: Mapping[str, _Need]
    ) -> dict[str, Version]:
        """Distributions that overwrite each other's files work only at one version: a listed one's."""
        for names in sharing_files():
            present = sorted(names & versions.keys(), key=lambda n: (n not in self._listed, versions[n]))
            for name in present[1:]:
                version = versions[present[0]]
                if version in releases_of(self._network, name) and needs[name].specifier.contains(version):
                    versions[name] = version
        return versions

    def _limit(self, requirements: Iterable[Requirement]) -> None:
        for each in requirements:
            self._limits[each.name] = each.specifier & self._limits.get(each.name, "")

    def _applicable(self, requirements: list[Requirement], extras: Iterable[str] = ()) -> list[Requirement]:
        return applicable(requirements, self._python, self.machine, sorted(extras))
