"""Resolve pip requirements as of a day, or near loosened pins.

uv's `--exclude-newer` is a cut-off, which the dependencies of a later framework cannot pass, and a package
exempt from it gets its newest release. So the graph is walked here, and uv gets the result as wishes.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, timedelta
from functools import cache
from itertools import islice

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
from conda_gpuenv.models.plan import PipPackage
from conda_gpuenv.models.versions import series
from conda_gpuenv.resolve.as_of import AsOf, nearest_first
from conda_gpuenv.resolve.pypi_names import NUMPY, sharing_files
from conda_gpuenv.resolve.releases import Release, releases_of
from conda_gpuenv.resolve.uv.solver import UvRequest, UvSolution, UvSolver
from conda_gpuenv.resolve.wishes import Wish, solve_wishing
from conda_gpuenv.sources.declared import read_source
from conda_gpuenv.spec.ranges import overlap
from conda_gpuenv.threads import in_threads

_MAX_DEPTH = 30
_MAX_TRIES = 30  # releases of one package, each way, whose metadata is read to find one that fits
_MAX_SERIES = 7  # three solves by bisection
_EXTENSION_LAG = timedelta(days=60)  # until extensions have a release for a new framework


def solve_as_of(
    uv: UvSolver,
    network: Network,
    machine: Machine,
    request: UvRequest,
    as_of: AsOf,
    listed: Collection[str],
    expected: Sequence[PipPackage],
) -> UvSolution:
    """The `listed` packages are the project's own choice, and keep its day whoever else needs them."""
    graph = _Graph(network, machine, request, as_of, listed)
    held = {name: version for name, version in request.preferences if version}

    def solve_near(walked: Mapping[str, Version]) -> UvSolution:
        versions = {name: str(version) for name, version in walked.items() if name not in held}
        order = sorted(versions, key=lambda name: (name not in as_of.versions, name not in listed))
        wishes = [graph.wish(name, walked[name]) for name in order if not graph.is_fixed(name)]
        known = versions | {package.name: package.version for package in expected}

        def is_met(solution: UvSolution, wish: Wish) -> bool:
            return solution.versions.get(wish.name, walked[wish.name]) == walked[wish.name]

        return solve_wishing(lambda pins: uv.solve(request.within(*pins), machine, known), wishes, is_met)[0]

    walked = graph.walk({}, [package.name for package in expected if package.origin == "index"])
    solution = solve_near(walked)
    # Where uv overruled the walk, or found what only a source package's build reveals, walk on from there.
    solved = {p.name: solution.versions[p.name] for p in solution.packages if p.origin == "index"}
    overruled = {name: version for name, version in solved.items() if walked.get(name, version) != version}
    walked = graph.walk(overruled, solved)
    is_settled = all(walked.get(name, version) == version for name, version in solved.items())
    return solution if is_settled else solve_near(walked)


def is_exact(specifier: SpecifierSet) -> bool:
    return any(clause.operator.startswith("==") and "*" not in clause.version for clause in specifier)


@dataclass(frozen=True)
class _Need:
    """All that is asked of one package."""

    specifier: SpecifierSet = field(default_factory=SpecifierSet)
    extras: frozenset[str] = frozenset()
    day: date = date.min  # when the latest of those that ask came out


class _Graph:
    def __init__(
        self, network: Network, machine: Machine, request: UvRequest, as_of: AsOf, listed: Collection[str]
    ) -> None:
        self._machine, self._network, self._as_of = machine, network, as_of
        self._python, self._listed = series(request.python), {*listed, NUMPY}
        self._only_binary = request.only_binary
        self._stubs = {stub.name: stub for stub in request.stubs}
        self._roots = self._applicable(parse_requirements(request.requirements))
        self._limits: dict[str, SpecifierSet] = {}  # that every chosen release must leave room for
        self._limit([*self._roots, *self._applicable(parse_requirements(request.constraints))])
        self._limit(parse_requirements(f"{stub.name}=={stub.version}" for stub in request.stubs))
        self._fixed = {name for name, limit in self._limits.items() if is_exact(limit)}
        self._limit(self._applicable(parse_requirements(r for s in request.stubs for r in s.requirements)))
        # What stays if it can: loosened pins, and what conda or the environment has.
        self._kept = {name: Version(version) for name, version in request.preferences if version}
        self._kept |= as_of.versions
        self._decided = {*self._stubs, *(stub.name for stub in request.offers)}
        self._decided |= {root.name for root in self._roots if root.url}
        self._decided |= {each.name for each in parse_requirements(request.overrides)}
        self._choose, self._is_obtainable = cache(self._nearest_that_fits), cache(self._has_release)

    def is_fixed(self, name: str) -> bool:
        return name in self._fixed

    def wish(self, name: str, version: Version) -> Wish:
        """Failing that version, one from as few of the later series as will do."""
        later = sorted({(v.major, v.minor) for v in releases_of(self._network, name) if v > version})
        ends = [f"{major}.{minor + 1}" for major, minor in later[:_MAX_SERIES]]
        return Wish(name, f"{name}=={version}", [f"{name}<{end}" for end in ends])

    def walk(self, overruled: Mapping[str, Version], seen: Iterable[str]) -> dict[str, Version]:
        """A version for each package. `seen` adds those that the roots may not lead to."""
        chosen: dict[str, Release] = {}
        roots = [*self._roots, *map(Requirement, seen)]

        def choose(name: str) -> Release | None:
            if name in overruled:
                return releases_of(self._network, name).get(overruled[name])
            return self._choose(name, needs[name])

        for _ in range(_MAX_DEPTH):
            needs = self._needs(roots, chosen)
            found = zip(needs, in_threads(choose, needs), strict=True)
            before, chosen = chosen, {name: release for name, release in found if release}
            if chosen == before and not self._settle_clashes(needs, chosen):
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
                released = self._day_of(name) or date.min
                queue += [(each, released) for each in own]
            elif name in chosen:
                own = self._requirements_of(chosen[name], extras)
                queue += [(each, chosen[name].day or date.min) for each in own]
        return {name: need for name, need in needs.items() if name not in self._decided}

    def _settle_clashes(self, needs: Mapping[str, _Need], chosen: Mapping[str, Release]) -> bool:
        """Where releases disagree on a package, let one bind the others: a pinned one, else the latest."""
        before, unmet = dict(self._limits), needs.keys() - chosen.keys()

        def weight(name: str) -> tuple[object, ...]:
            return name in self._fixed, name in self._as_of.versions, chosen[name].day or date.min

        for name in unmet - self._fixed:  # where releases exist and none fits, those that ask must do without
            admitted = sorted(needs[name].specifier.filter(releases_of(self._network, name)))
            if admitted and self._choose(
                name, _Need(self._limits.get(name, SpecifierSet()) & f"<{admitted[0].public}")
            ):
                self._limit([Requirement(f"{name}<{admitted[0].public}")])
                self._is_obtainable.cache_clear()
        for name in sorted(chosen, key=weight, reverse=True):
            for each in self._requirements_of(chosen[name], needs[name].extras):
                if each.name in unmet and each.specifier and self._is_obtainable(each.name, each.specifier):
                    self._limit([each])
                    self._is_obtainable.cache_clear()
        if self._limits != before:
            self._choose.cache_clear()
        return self._limits != before

    def _nearest_that_fits(self, name: str, need: _Need) -> Release | None:
        releases, pinned = releases_of(self._network, name), self._as_of.versions.get(name)
        allowed = [
            version
            for version in need.specifier.filter(releases)
            if not releases[version].is_yanked or is_exact(need.specifier) or version == pinned
        ]
        later = self._later_days(name, need)
        wanted = self._as_of.version_for(name, {v: releases[v].day for v in allowed}, *later)
        ordered = nearest_first(allowed, wanted)
        # Of a compiled package, the releases that exist only as source need a compiler.
        is_compiled = wanted in releases and releases[wanted].is_compiled
        installs = Release.wheel if is_compiled or name in self._only_binary else Release.installs_on
        forward, back = [v for v in ordered if v >= wanted], [v for v in ordered if v < wanted]
        # A loosened pin is too old as a rule, and a day should not be passed without need. An older series
        # that is still kept up has releases after the day too.
        day = self._as_of.day_for(name, *later)
        of_the_day = [v for v in ordered if v <= wanted and (releases[v].day or date.min) <= day]
        if pinned or (wanted in releases and self._is_outgrown(releases[wanted], need)):
            of_the_day = []
        for side, keeps_pins in ((of_the_day, True), (of_the_day, False), (forward, False), (back, False)):
            usable = (releases[v] for v in side if installs(releases[v], self._python, self._machine))
            for release in islice(usable, _MAX_TRIES):
                if name in self._fixed or self._fits(release, need, keeps_pins):
                    return release
        return None

    def _later_days(self, name: str, need: _Need) -> list[date | None]:
        """The days that the package follows, where they are later than the project's."""
        info = classify(name)
        if info and info.is_nvidia:  # they follow the framework and the card
            return [date.max]
        later = [None if name in self._listed else need.day]
        if info and info.package and info.package.extends:
            day = self._day_of(frameworks()[info.package.extends].wheels[0].name)
            later.append(day + _EXTENSION_LAG if day and day > self._as_of.day_for(name) else None)
        return later

    def _is_outgrown(self, release: Release, need: _Need) -> bool:
        """Whether a dependency is past its upper bound. An earlier release could only have left that out."""
        for each in self._requirements_of(release, need.extras):
            lower = SpecifierSet(",".join(str(c) for c in each.specifier if c.operator not in ("<", "<=")))
            is_bounded = lower != each.specifier and not self._is_obtainable(each.name, each.specifier)
            if is_bounded and self._is_obtainable(each.name, lower):
                return True
        return False

    def _fits(self, release: Release, need: _Need, keeps_pins: bool) -> bool:
        """Whether each of its requirements can be had, and with `keeps_pins` at the version to keep."""
        for each in self._requirements_of(release, need.extras):
            if (each.specifier or each.name in self._limits) and not self._is_obtainable(
                each.name, each.specifier
            ):
                return False
            pinned = self._kept.get(each.name) if keeps_pins else None
            if (
                pinned
                and pinned not in each.specifier
                and self._is_obtainable(each.name, SpecifierSet(f"=={pinned}"))
            ):
                return False
        return True

    def _has_release(self, name: str, specifier: SpecifierSet) -> bool:
        limit = self._limits.get(name, SpecifierSet())
        if name in self._decided or name in self._fixed:
            return overlap(str(specifier) or "*", str(limit) or "*")
        releases = releases_of(self._network, name)
        admitted = (specifier & limit).filter(reversed(releases))
        return any(releases[version].installs_on(self._python, self._machine) for version in admitted)

    def _requirements_of(self, release: Release, extras: frozenset[str]) -> list[Requirement]:
        key = self._python, self._machine, extras
        if key not in release.requirements:
            declared: Iterable[object] = ()
            with suppress(Refusal):  # uv will report a file that cannot be read, if it needs that one
                if wheel := release.wheel(self._python, self._machine):
                    declared = read_metadata(self._network, wheel).requirements
                elif sdist := release.sdist:
                    package = PipPackage("", "", "sdist", sdist.filename, sdist.sha256, url=sdist.url)
                    declared = read_source(self._network, package).requirements or ()
            release.requirements[key] = self._applicable(parse_requirements(map(str, declared)), extras)
        return release.requirements[key]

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
        return applicable(requirements, self._python, self._machine, sorted(extras))
