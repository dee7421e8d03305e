"""Prefer a prebuilt package to compiling its sdist: plan again around the builds that match.

The framework and Python may step back for that, within what the spec allows. Nothing else that the user
listed may, and neither may what a lock or an environment already holds.
"""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from conda_gpuenv.catalog.classify import cuda_in
from conda_gpuenv.catalog.frameworks import frameworks
from conda_gpuenv.catalog.packages import vendors_of
from conda_gpuenv.models.findings import Finding, Severity, note
from conda_gpuenv.models.pip_requirements import parse_requirements
from conda_gpuenv.models.plan import Plan
from conda_gpuenv.models.versions import major, numbers, series
from conda_gpuenv.resolve.attempt.ranking import CandidateFilter
from conda_gpuenv.resolve.attempt.steps import Attempt
from conda_gpuenv.resolve.candidates.candidate import Candidate
from conda_gpuenv.resolve.conflicts import Conflict, Kind
from conda_gpuenv.resolve.loop import search
from conda_gpuenv.resolve.prebuilt.finder import Prebuilt, SourcePackage, find_prebuilt
from conda_gpuenv.resolve.prebuilt.replaceable import source_packages
from conda_gpuenv.resolve.prebuilt.wheels import PrebuiltWheelSolver
from conda_gpuenv.resolve.problem import Problem
from conda_gpuenv.resolve.remedies import AS_WRITTEN
from conda_gpuenv.resolve.report.plan_warnings import plan_warnings
from conda_gpuenv.resolve.requirements import FrameworkRequirement

log = logging.getLogger(__name__)

# Each is a whole search, and in `create` may be a download and a scan.
_MAX_TRIES = 3


@dataclass(frozen=True)
class _Choice:
    framework: Candidate | None
    cuda: str
    pythons: frozenset[str]
    packages: tuple[Prebuilt, ...]


def take_prebuilt_packages(attempt: Attempt, conflict: Conflict) -> Problem | None:
    """The remedy for a plan that fails for want of nvcc, or because its platform is another."""
    found = attempt if conflict.kind is Kind.WARNING else with_prebuilt(attempt)
    return None if found is attempt else found.problem


def with_prebuilt(attempt: Attempt) -> Attempt:
    """An attempt whose plan compiles fewer packages, if there is one that costs nothing else."""
    sources = source_packages(attempt.problem, _plan_of(attempt))
    for extends in dict.fromkeys(source.package.extends for source in sources):
        problem, plan = attempt.problem, _plan_of(attempt)
        group = [source for source in sources if source.package.extends == extends]
        for choice in islice(_choices(group, problem, plan), _MAX_TRIES):
            log.info("Trying prebuilt %s", ", ".join(f"{p.name} {p.version}" for p in choice.packages))
            trial = search(_narrow(problem, choice, group, plan), AS_WRITTEN)
            if (found := _plan_of(trial)) and not (plan and _is_worse(found, plan, choice, problem)):
                attempt = trial
                break
    return attempt


def _plan_of(attempt: Attempt) -> Plan | None:
    return attempt.outcome if isinstance(attempt.outcome, Plan) else None


def _choices(group: Sequence[SourcePackage], problem: Problem, plan: Plan | None) -> Iterator[_Choice]:
    """Those that leave the fewest packages to compile first; among them, the best framework build first."""
    pythons = frozenset(filter(problem.allows_python, problem.finder.pythons))
    if plan and "python" in problem.preferences.conda:
        pythons = frozenset([series(plan.python)])
    bases = _frameworks(group, problem, plan) if group[0].package.extends else _cudas(group, plan)
    # conda's CUDA libraries would be a second copy beside the wheels of a framework.
    has_wheels = plan is not None and any(build.source != "conda" for build in plan.frameworks.values())
    for count in range(len(group), 0, -1):
        for framework, cuda in bases:
            left = frozenset(p for p in pythons if framework is None or framework.runs_on_python(p))
            chosen = []
            for source in group:
                found = find_prebuilt(source, framework, cuda, problem)
                found = [p for p in found if p.pythons & left and (p.wheels or framework or not has_wheels)]
                if found:
                    chosen.append(best := found[0])
                    alike = (p for p in found if (p.version, p.origin) == (best.version, best.origin))
                    left &= {python for prebuilt in alike for python in prebuilt.pythons}
            if len(chosen) == count:
                yield _Choice(framework, cuda, left, tuple(chosen))


def _frameworks(
    group: Sequence[SourcePackage], problem: Problem, plan: Plan | None
) -> list[tuple[Candidate | None, str]]:
    """The framework's builds that the plan could move to, each with its CUDA."""
    name = group[0].package.extends or ""
    if name not in problem.requirements.frameworks:  # the search ended before it came upon the framework
        wanted = FrameworkRequirement(frameworks()[name])
        problem = problem.having(required=problem.constraints.required.with_framework(wanted, group[0].name))
    ranking, requirement = CandidateFilter(problem), problem.requirements.frameworks[name]
    # Of a wheel that the catalog lacks, only the metadata tells the CUDA.
    usable = [
        ranking.judged(c) if c.build.evidence == "inferred" and not c.named_cuda else c
        for c in ranking.ranked(requirement)
        if c.build.cuda and ranking.may_work(c)
    ]
    usable = [c for c in usable if c.build.cuda and c not in ranking.rejected]
    if plan:
        planned, preferences = plan.frameworks[name], problem.preferences
        held = [c for c in usable if (c.build.version, c.build.source) == preferences.frameworks.get(name)]
        if held:
            usable = [c for c in held if c.build.cuda == preferences.cuda] or held
        elif all(source.package.compiles_on_first_use for source in group):  # little to gain
            usable = [
                c for c in usable if (c.build.version, c.build.source) == (planned.version, planned.source)
            ]
        else:
            usable = [c for c in usable if c.version <= Version(planned.version)]
    return [(candidate, candidate.build.cuda or "") for candidate in usable]


def _cudas(group: Sequence[SourcePackage], plan: Plan | None) -> list[tuple[Candidate | None, str]]:
    """For packages without a framework: the planned CUDA, or else those that their vendors build for."""
    if plan:
        return [(None, plan.cuda)] if plan.cuda else []
    tags = {tag for source in group for vendor in vendors_of(source.package) for tag in vendor.tags}
    return [(None, cuda) for cuda in sorted(filter(None, map(cuda_in, tags)), key=numbers, reverse=True)]


def _narrow(problem: Problem, choice: _Choice, group: Sequence[SourcePackage], old: Plan | None) -> Problem:
    """Restrict the problem to the choice, without what only the compiling needed."""
    required = problem.constraints.start.with_note(_note(choice, old))
    required = replace(required, python=required.python & _any_of(choice.pythons))
    wheels = [prebuilt for prebuilt in choice.packages if prebuilt.wheels]
    if candidate := choice.framework:
        version, sources = SpecifierSet(f"=={candidate.version}"), frozenset([candidate.build.source])
        exact = FrameworkRequirement(candidate.framework, version, sources, choice.cuda)
        required = required.with_framework(exact, "A pip dependency")
    elif wheels:
        oldest = max((cuda_in(prebuilt.origin) or choice.cuda for prebuilt in wheels), key=numbers)
        required = replace(required, cuda=required.cuda & f">={oldest},<{major(choice.cuda) + 1}")
        required = required.with_components("cudart", *(name for s in group for name in s.package.loads))
    if any(source.package.compiles_on_first_use for source in group):
        required = required.with_components("nvcc")
    specs = [prebuilt.conda_spec for prebuilt in choice.packages if prebuilt.conda_spec]
    required = replace(required, conda=(*required.conda, *specs))
    return replace(problem, uv=PrebuiltWheelSolver(problem, wheels)).anew(required)


def _any_of(pythons: frozenset[str]) -> str:
    minors = sorted(numbers(python)[1] for python in pythons)
    gaps = [f"!=3.{minor}.*" for minor in range(minors[0], minors[-1]) if minor not in minors]
    return ",".join([f">=3.{minors[0]}", f"<3.{minors[-1] + 1}", *gaps])


def _is_worse(new: Plan, old: Plan, choice: _Choice, problem: Problem) -> bool:
    """Whether the prebuilt packages cost a warning, or an older release of something else that is listed."""

    def warnings(plan: Plan) -> set[str]:
        return {f.code for f in (*plan.findings, *plan_warnings(plan)) if f.severity is Severity.WARNING}

    listed = {requirement.name for requirement in parse_requirements(problem.requirements.pip)}
    listed -= {prebuilt.name for prebuilt in choice.packages}
    before = {p.name: numbers(p.version) for p in old.pip if p.name in listed}
    is_older = any(numbers(p.version) < before.get(p.name, ()) for p in new.pip)
    return is_older or not warnings(new) <= warnings(old)


def _note(choice: _Choice, old: Plan | None) -> Finding:
    names = ", ".join(f"{p.name} {p.version.public} from {p.origin}" for p in choice.packages)
    message = f"Prebuilt, so not compiled here: {names}."
    if old and choice.framework:
        before, now = old.frameworks[choice.framework.framework.name], choice.framework.build
        if str(before) != str(now):
            message += f" For that, the plan has {now} and not {before}."
    return note(message, "To compile instead, list the package by its sdist's URL or its repository.")
