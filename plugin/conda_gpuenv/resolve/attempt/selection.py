"""Let uv choose the frameworks' versions: it is offered all that remain, and backtracks among them itself.

The frameworks are offered as empty stubs, so this solve says what the pip dependencies accept. The
exact files, and conda's packages under them, are solved afterwards for one set of builds.
"""

from __future__ import annotations

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from conda_gpuenv.catalog.frameworks import Framework
from conda_gpuenv.indexes.stubs import Stub
from conda_gpuenv.models.pip_requirements import applicable, parse_requirements
from conda_gpuenv.resolve.attempt.builds import Builds, Offers
from conda_gpuenv.resolve.attempt.framework_packages import catalog_limits
from conda_gpuenv.resolve.candidates.candidate import Candidate, wheel_version
from conda_gpuenv.resolve.conflicts import PYTHON, Unsolvable
from conda_gpuenv.resolve.constraints import Selection
from conda_gpuenv.resolve.problem import Problem
from conda_gpuenv.resolve.releases import Release, releases_of
from conda_gpuenv.resolve.uv.dates import is_exact
from conda_gpuenv.resolve.uv.problems import OFFER_LABEL
from conda_gpuenv.resolve.wishes import first_solvable
from conda_gpuenv.threads import in_threads

log = logging.getLogger(__name__)


def still_stands(selection: Selection, offers: Offers) -> bool:
    return all(
        any(is_open and candidate.version == version for candidate, is_open in candidates.items())
        for framework, candidates in offers.items()
        if (version := selection.version_of(framework))
    )


def pythons_in(offers: Offers, problem: Problem) -> list[str]:
    """The Python series for which every framework has a build."""
    return [p for p in problem.finder.pythons if all(_offered_for(p, each) for each in offers.values())]


def select(problem: Problem, builds: Builds, pythons: Sequence[str]) -> Selection:
    """Solve on the first of `pythons`, or on another if that gives a listed package a later release."""
    log.info("Resolving the pip dependencies for Python %s", pythons[0])
    if problem.requirements.as_of:
        return _with_nearest_frameworks(problem, builds, pythons[0])
    offers = builds.offers()
    selection = solve_among(problem, offers, pythons[0])
    if len(pythons) == 1 or PYTHON in problem.preferences.conda:
        return selection
    later = _held_back_by_python(problem, offers, selection)
    for python in pythons[1:]:
        passed = [
            r for name, releases in later.items() for r in releases if r.version > selection.versions[name]
        ]
        if any(release.installs_on(python, problem.machine) for release in passed):
            with suppress(Unsolvable):
                other = solve_among(problem, offers, python, _floors(problem, selection))
                if any(other.versions.get(name, Version("0")) > selection.versions[name] for name in later):
                    selection = other
    return selection


def solve_among(problem: Problem, offers: Offers, python: str, floors: Sequence[str] = ()) -> Selection:
    # conda's packages are preferred and not required: they can give way to a wheel's bounds.
    from_conda = problem.distributions_in(problem.constraints.conda_alone or ())
    preferred = {name: p.version.partition("+")[0] + OFFER_LABEL for name, p in from_conda.items()}
    stubs = [Stub(name, version) for name, version in preferred.items()]
    limits = list(floors)
    for framework, candidates in offers.items():
        offered = _offered_for(python, candidates)
        stubs += _stubs(framework, offered)
        versions = {candidate.version for candidate in offered}
        lowest, highest = min(versions), max(versions)
        gaps = sorted({c.version for c in candidates if lowest < c.version < highest} - versions)
        allowed = ",".join([f">={lowest}", f"<={highest}", *(f"!={version}" for version in gaps)])
        installed = problem.preferences.frameworks.get(framework.name)
        for name in sorted(framework.distributions):
            limits.append(name + allowed)
            preferred[name] = installed[0] + OFFER_LABEL if installed else ""
        limits += sorted(set.intersection(*(set(catalog_limits(candidate)) for candidate in offered)))
    release = next(filter(problem.requirements.python.contains, problem.finder.pythons[python]))
    wanted = [*problem.requirements.pip, *(framework.wheels[0].name for framework in offers)]
    request = problem.uv_request(wanted, release, limits)
    preferences = tuple({**problem.preferences.pip, **preferred}.items())
    solution = problem.solve_pip(
        replace(request, offers=tuple(dict.fromkeys(stubs)), preferences=preferences)
    )
    return Selection(python, solution.versions, solution.packages)


def _with_nearest_frameworks(problem: Problem, builds: Builds, python: str) -> Selection:
    """uv takes the newest version that it is offered, so offer it as few of the nearest as will do."""
    offers, best = builds.offers(), builds.best.candidates if builds.best else ()
    first = {candidate.framework: candidate.version for candidate in best}
    nearest: dict[Framework, list[Version]] = {}
    for framework, candidates in offers.items():
        ordered = sorted(
            _offered_for(python, candidates),
            key=lambda c: (c.version != first.get(c.framework), bool(builds.filter.combine((c,)).findings)),
        )
        nearest[framework] = list(dict.fromkeys(candidate.version for candidate in ordered))

    def solve(count: int) -> Selection:
        few = {f: {c: ok and c.version in nearest[f][:count] for c, ok in offers[f].items()} for f in offers}
        return solve_among(problem, few, python)

    most = max(map(len, nearest.values()), default=1)
    try:
        return solve(1)
    except Unsolvable as failure:
        if not failure.conflict.names(*(name for framework in offers for name in framework.distributions)):
            raise
    solve(most)
    return solve(first_solvable(solve, range(2, most)) or most)


def _held_back_by_python(problem: Problem, offers: Offers, selection: Selection) -> dict[str, list[Release]]:
    """The later releases of each listed package that this Python may have cost."""
    lines = parse_requirements([*problem.requirements.pip, *problem.limits("pip")])
    allowed = dict.fromkeys(_listed_versions(problem, selection), SpecifierSet())
    for each in applicable(lines, selection.python, problem.machine):
        if each.name in allowed:
            allowed[each.name] &= each.specifier

    def later_releases(name: str) -> list[Release]:
        if is_exact(allowed[name]):
            return []
        releases = releases_of(problem.finder.network, name)
        later = (allowed[name] & f">{selection.versions[name].public}").filter(releases, prereleases=False)
        return [releases[version] for version in later if not releases[version].is_yanked]

    def is_for_python(name: str) -> bool:
        try:
            solve_among(problem, offers, selection.python, [f"{name}>{selection.versions[name].public}"])
        except Unsolvable as failure:
            return failure.conflict.names(PYTHON)
        return False  # it gave way to another listed package

    later = dict(zip(allowed, in_threads(later_releases, allowed), strict=True))
    return {name: releases for name, releases in later.items() if releases and is_for_python(name)}


def _listed_versions(problem: Problem, selection: Selection) -> dict[str, Version]:
    names = problem.requirements.listed & {p.name for p in selection.packages if p.origin == "index"}
    return {name: selection.versions[name] for name in sorted(names)}


def _floors(problem: Problem, selection: Selection) -> list[str]:
    return [f"{name}>={version.public}" for name, version in _listed_versions(problem, selection).items()]


def _offered_for(python: str, candidates: Mapping[Candidate, bool]) -> list[Candidate]:
    return [candidate for candidate, ok in candidates.items() if ok and candidate.runs_on_python(python)]


def _stubs(framework: Framework, candidates: Sequence[Candidate]) -> Iterator[Stub]:
    for candidate in candidates:
        for name in sorted(framework.distributions):
            yield Stub(name, f"{candidate.version}{OFFER_LABEL}")
        if candidate.build.source == "vendor" and candidate.wheels:  # a dependency may ask for "2.1.0+cu118"
            yield Stub(candidate.wheel_name, str(wheel_version(candidate.wheels[0].filename)))
