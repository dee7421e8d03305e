"""Let uv choose the frameworks' versions: it is offered all that remain, and backtracks among them itself.

The frameworks are offered as empty stubs, so this solve says what the pip dependencies accept. The
exact files, and conda's packages under them, are solved afterwards for one set of builds.
"""

from __future__ import annotations

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from packaging.version import Version

from conda_gpuenv.catalog.frameworks import Framework
from conda_gpuenv.indexes.stubs import Stub
from conda_gpuenv.models.plan import NoSolution, PipPackage
from conda_gpuenv.models.versions import numbers, series
from conda_gpuenv.resolve.attempt.framework_packages import catalog_limits
from conda_gpuenv.resolve.candidates.candidate import Candidate, wheel_version
from conda_gpuenv.resolve.problem import Problem, python_in
from conda_gpuenv.resolve.uv.solver import SourceBuilds, UvRequest

log = logging.getLogger(__name__)

# On the newest Pythons some wheel is always missing, and uv then backtracks for minutes to ancient releases.
_YOUNG_PYTHONS = 2
# A local version outranks the index's file of the same release, and still satisfies `==`.
_LABEL = "+gpuenv"

# For each framework, its candidates and whether each is still in the running.
Offers = Mapping[Framework, Mapping[Candidate, bool]]


@dataclass(frozen=True)
class Selection:
    """What the pip dependencies resolve to when nothing but the frameworks' versions restricts them."""

    python: str = ""  # a series
    versions: Mapping[str, Version] = field(default_factory=dict)  # stubs too
    packages: tuple[PipPackage, ...] = ()
    source_builds: SourceBuilds = SourceBuilds.AVOID
    is_newest: bool = True  # False where the frameworks' versions were held to a day

    def version_of(self, framework: Framework) -> Version | None:
        """None where no dependency asks for the framework."""
        chosen = [self.versions[name] for name in framework.distributions if name in self.versions]
        return Version(min(chosen).base_version) if chosen else None

    def newest_accepted(self, framework: Framework) -> Version | None:
        """None where a later version than the chosen one may do as well."""
        return self.version_of(framework) if self.is_newest else None

    def is_within(self, offers: Offers) -> bool:
        for framework, candidates in offers.items():
            version = self.version_of(framework)
            if version and not any(ok and c.version == version for c, ok in candidates.items()):
                return False
        return True


def select_versions(problem: Problem, offers: Offers, *, thorough: bool = True) -> Selection | None:
    """Solve the pip dependencies on the first Python that works, or without `thorough` on the likeliest."""
    pythons = _pythons(problem, offers)
    attempts = [(python, SourceBuilds.AVOID) for python in pythons]
    attempts += [(python, SourceBuilds.NEVER) for python in pythons[:2]]  # in case a build was what failed
    attempts += [(python, SourceBuilds.ALLOW) for python in pythons if problem.may_compile]
    for python, source_builds in attempts if thorough else attempts[:1]:
        log.info("Resolving the pip dependencies for Python %s", python)
        with suppress(NoSolution):
            solution = problem.solve_pip(_request(problem, offers, python, source_builds))
            return Selection(python, solution.versions, solution.packages, source_builds)
    return None


def _pythons(problem: Problem, offers: Offers) -> list[str]:
    """The Python series for which every framework has a build, the likeliest to work first."""
    pythons = list(problem.finder.pythons)
    usable = [
        python
        for python in [*pythons[_YOUNG_PYTHONS:], *reversed(pythons[:_YOUNG_PYTHONS])]
        if problem.allows_python(python)
        and all(_offered_for(python, candidates) for candidates in offers.values())
    ]
    if problem.requirements.as_of:
        return problem.pythons_by_day(usable)
    installed = problem.preferences.conda.get("python")
    newest = series(python_in(problem.conda_dependencies)) if problem.conda_dependencies else "99"
    return sorted(
        usable, key=lambda p: (p != (installed and series(installed[0])), numbers(p) > numbers(newest))
    )


def _offered_for(python: str, candidates: Mapping[Candidate, bool]) -> list[Candidate]:
    return [candidate for candidate, ok in candidates.items() if ok and candidate.runs_on_python(python)]


def _request(problem: Problem, offers: Offers, python: str, source_builds: SourceBuilds) -> UvRequest:
    # conda's packages are preferred and not required: they can give way to a wheel's bounds.
    from_conda = problem.distributions_in(problem.conda_dependencies)
    preferred = {name: package.version.partition("+")[0] + _LABEL for name, package in from_conda.items()}
    stubs = [Stub(name, version) for name, version in preferred.items()]
    constraints = [*problem.requirements.pip_caps, *problem.requirements.constraints]
    for framework, candidates in offers.items():
        offered = _offered_for(python, candidates)
        stubs += _stubs(framework, offered)
        versions = {candidate.version for candidate in offered}
        lowest, highest = min(versions), max(versions)
        gaps = sorted({c.version for c in candidates if lowest < c.version < highest} - versions)
        allowed = ",".join([f">={lowest}", f"<={highest}", *(f"!={version}" for version in gaps)])
        installed = problem.preferences.frameworks.get(framework.name)
        for name in sorted(framework.distributions):
            constraints.append(name + allowed)
            preferred[name] = installed[0] + _LABEL if installed else ""
        constraints += sorted(set.intersection(*(set(catalog_limits(candidate)) for candidate in offered)))
    return UvRequest(
        problem.requirements.pip,
        next(filter(problem.requirements.python.contains, problem.finder.pythons[python])),
        constraints=tuple(constraints),
        overrides=problem.requirements.spec.overrides,
        offers=tuple(dict.fromkeys(stubs)),
        preferences=tuple({**problem.preferences.pip, **preferred}.items()),
        git=problem.preferences.git,
        source_builds=source_builds,
    )


def _stubs(framework: Framework, candidates: Sequence[Candidate]) -> Iterator[Stub]:
    for candidate in candidates:
        yield from (Stub(name, f"{candidate.version}{_LABEL}") for name in sorted(framework.distributions))
        if candidate.build.source == "vendor" and candidate.wheels:  # a dependency may ask for "2.1.0+cu118"
            yield Stub(candidate.wheel_name, str(wheel_version(candidate.wheels[0].filename)))
