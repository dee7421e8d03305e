"""Check a set of builds, or a finished plan, against the GPU packages on top of the frameworks."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from packaging.utils import canonicalize_name

from conda_gpuenv.catalog.environment_rules import judge_package
from conda_gpuenv.catalog.package_builds import blank_build, is_scanned
from conda_gpuenv.catalog.packages import package_named
from conda_gpuenv.catalog.screening import looks_compiled, may_hold_gpu_code
from conda_gpuenv.indexes.index import IndexFile
from conda_gpuenv.indexes.metadata import read_metadata
from conda_gpuenv.models.build import Build
from conda_gpuenv.models.findings import Code, Finding, Severity, errors
from conda_gpuenv.models.plan import CondaPackage, Plan, spec_name
from conda_gpuenv.resolve.attempt.exclusions import last_measured_before
from conda_gpuenv.resolve.attempt.other_releases import for_the_framework_of_its_day
from conda_gpuenv.resolve.cuda.build_set import BuildSet
from conda_gpuenv.resolve.gpu_packages import (
    PlannedPackage,
    identities_of,
    known_builds_of,
    known_missing_symbols,
    source_of,
)
from conda_gpuenv.resolve.problem import Problem

_BROUGHT_DEPTH = 2


class Unmeasured(Finding):
    """Names the packages that only a scan can judge."""


def narrow(build_set: BuildSet, packages: Sequence[Build], problem: Problem) -> BuildSet:
    """Keep the CUDA releases under which every package fits. If there is none, add the packages' errors."""
    if not packages or errors(build_set.findings):
        return build_set
    builds = [candidate.build for candidate in build_set.candidates]
    cudnn = next((build.cudnn for build in builds if build.cudnn), None)

    def faults(cuda: str | None) -> list[Finding]:
        return errors(
            found for package in packages for found in _judge(package, problem, cuda, cudnn, builds)
        )

    if cudas := tuple(cuda for cuda in build_set.cudas if not faults(cuda)):
        return replace(build_set, cudas=cudas)
    nearest = min(map(faults, reversed(build_set.cudas or (None,))), key=len)
    return replace(build_set, findings=(*build_set.findings, *nearest))


def deciding_builds(packages: Sequence[PlannedPackage], problem: Problem) -> tuple[Build, ...]:
    """The builds that the plan must suit, those that the user listed first."""
    builds = known_builds_of(packages, problem.machine.platform)
    listed = problem.requirements.listed
    deciding = [build for package, build in builds.items() if _decides(package, packages, listed, problem)]
    return tuple(sorted(deciding, key=lambda build: (build.name not in listed, build.name)))


def predecessors(packages: Sequence[PlannedPackage], problem: Problem) -> tuple[Build, ...]:
    """For each wheel that is newer than the catalog, its last measured release: the best guess at its needs.

    Extensions that link their framework are left out, since they change CUDA whenever it does.
    A wheel of which only the name is known is taken to need the CUDA that it names.
    """
    deciding = deciding_builds(packages, problem)
    found = [replace(build, doubt="") for build in deciding if build.from_name and build.doubt]
    found += filter(None, (for_the_framework_of_its_day(build, problem) for build in deciding))
    for package in packages:
        known = package_named(package.name)
        if not known or known.advisory or source_of(package) != "pypi" or is_scanned(identities_of(package)):
            continue
        last = last_measured_before(
            blank_build(package.name, package.version, "pypi", problem.machine.platform)
        )
        if last and last.cuda and (last.kernels_by_cuda or not last.framework):
            found.append(last)
    return tuple(found)


def judge_packages(plan: Plan, problem: Problem) -> Iterator[Finding]:
    """The findings on all GPU packages of a plan. Only one that decides, or a companion, gives an error."""
    packages: list[PlannedPackage] = [*plan.conda, *plan.pip]
    listed = problem.requirements.listed
    for package, build in known_builds_of(packages, plan.target.platform).items():
        findings = _judge(build, problem, plan.cuda, plan.cudnn, plan.frameworks.values())
        if package_named(package.name) or _decides(package, packages, listed, problem):
            yield from findings
        else:
            yield from (replace(finding, severity=Severity.WARNING) for finding in errors(findings))


def unmeasured_note(plan: Plan) -> list[Finding]:
    packages: list[PlannedPackage] = [*plan.conda, *(wheel for wheel in plan.pip if wheel.kind == "wheel")]
    builds = known_builds_of(packages, plan.target.platform)
    names = [
        f"{package.name} {package.version}"
        for package in packages
        if may_hold_gpu_code(package, partial(looks_compiled, package))
        if not is_scanned(identities_of(package))
        and not (package in builds and builds[package].evidence == "measured")
    ]
    if not (names and plan.target.gpus):
        return []
    hint = "`create` and `lock` scan them, and plan again if need be."
    message = f"These packages may hold GPU code, and have not been measured: {', '.join(names)}."
    return [Unmeasured(Code.NOTE, message, hint, Severity.INFO)]


def _judge(
    build: Build, problem: Problem, cuda: str | None, cudnn: str | None, builds: Iterable[Build]
) -> list[Finding]:
    builds = list(builds)
    missing = known_missing_symbols(build, builds) or ()
    findings = judge_package(build, problem.machine, cuda, cudnn, builds, missing)
    if problem.requirements.cpu:  # a CUDA build of an extension imports beside a CPU framework too
        return [f for f in findings if f.code is Code.BROKEN_BUILD or missing or build.framework_versions]
    # conda was already told to take a GPU build wherever it has one. `plan_warnings` warns of the others.
    return [f for f in findings if not (f.code is Code.CPU_BUILD and build.source == "conda")]


def _decides(
    package: PlannedPackage, packages: Sequence[PlannedPackage], listed: set[str], problem: Problem
) -> bool:
    """Whether the plan must suit it. One that a known package brings is often meant for a few cards only."""
    if known := package_named(package.name):
        return not (known.advisory or known.companion)
    by_name = {each.name: each for each in packages}
    return package.name in listed or package.name not in _brought_by_known(by_name, problem)


def _brought_by_known(packages: Mapping[str, PlannedPackage], problem: Problem) -> Iterator[str]:
    parents = [package for name, package in packages.items() if package_named(name)]
    for _ in range(_BROUGHT_DEPTH):
        children = {name for parent in parents for name in _dependencies(parent, problem)} & packages.keys()
        yield from children
        parents = [packages[name] for name in sorted(children)]


def _dependencies(package: PlannedPackage, problem: Problem) -> list[str]:
    if isinstance(package, CondaPackage):
        return list(map(spec_name, package.depends))
    if package.kind != "wheel":
        return []
    metadata = read_metadata(problem.finder.network, IndexFile.of(package))
    return [canonicalize_name(requirement.name) for requirement in metadata.requirements]
