"""Turn one set of builds into a whole plan: try each CUDA provider and each Python in the two solvers."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from conda_gpuenv.catalog.libraries import components
from conda_gpuenv.catalog.supplies import CONDA_CUDNN
from conda_gpuenv.indexes.index import IndexFile, file_size
from conda_gpuenv.models.build import CUDNN, Build
from conda_gpuenv.models.findings import Code
from conda_gpuenv.models.pip_requirements import parse_requirements
from conda_gpuenv.models.plan import NoSolution, PipPackage, Plan
from conda_gpuenv.models.spec import Spec
from conda_gpuenv.models.versions import major, numbers, series
from conda_gpuenv.resolve.attempt.discovery import cuda_majors_among
from conda_gpuenv.resolve.attempt.framework_packages import (
    catalog_limits,
    conda_limits,
    conda_specs,
    framework_wheels,
)
from conda_gpuenv.resolve.attempt.pinned import forbidden_copies, history, pins
from conda_gpuenv.resolve.attempt.selection import Selection
from conda_gpuenv.resolve.attempt.wheels_on_conda import PipConflict, Solution, WheelsOnConda
from conda_gpuenv.resolve.cuda.build_set import BuildSet
from conda_gpuenv.resolve.cuda.cudnn import offered_cudnn
from conda_gpuenv.resolve.cuda.providers import CudaProvider, CudaProviders
from conda_gpuenv.resolve.explanations import distance, with_askers
from conda_gpuenv.resolve.problem import Problem, python_in
from conda_gpuenv.resolve.uv.solver import SourceBuilds, UvRequest

log = logging.getLogger(__name__)


def solve(problem: Problem, build_set: BuildSet, selection: Selection) -> Plan:
    """Raises the NoSolution of the attempt that got furthest. Compiling from source is the last resort."""
    failures: list[NoSolution] = []
    for source_builds in dict.fromkeys([selection.source_builds, SourceBuilds.ALLOW]):
        selection = replace(selection, source_builds=source_builds)
        for provider in CudaProviders(build_set, problem, cuda_majors_among(selection.packages)):
            if isinstance(provider, NoSolution):
                failures.append(provider)
                continue
            if problem.requirements.needs_nvidia_wheels and provider.cuda_major and not provider.from_wheels:
                names = " and ".join(str(b) for b in problem.requirements.packages if b.needs_nvidia_wheels)
                cause = "looks for NVIDIA's wheels, and conda's libraries cannot stand in for them"
                hint = "Take the frameworks from PyPI."
                failures.append(NoSolution.of(Code.LIBRARY_MISSING, f"{names} {cause}.", hint))
                continue
            try:
                solution = _solve_with(problem, build_set, provider, selection)
                return _plan(problem, build_set, provider, solution)
            except NoSolution as failure:
                failures.append(failure)
        if not (problem.may_compile and any(isinstance(failure, PipConflict) for failure in failures)):
            break

    def remoteness(failure: NoSolution) -> tuple[object, ...]:
        lacks_packages = failure.findings[0].code is Code.LIBRARY_MISSING
        return not isinstance(failure, PipConflict), lacks_packages, distance(failure.findings)

    raise min(failures, key=remoteness)


def _solve_with(
    problem: Problem, build_set: BuildSet, provider: CudaProvider, selection: Selection
) -> Solution:
    """Solve for the newest Python that works."""
    candidates = build_set.candidates
    specs = [*(spec for candidate in candidates for spec in conda_specs(candidate, problem)), *provider.conda]
    limits = [limit for candidate in candidates for limit in conda_limits(candidate)]
    constraints = [*provider.conda_constraints, *forbidden_copies(candidates), *limits]
    pythons, failures = list(build_set.pythons), []
    if problem.requirements.as_of:
        pythons = sorted(problem.pythons_by_day(pythons), key=lambda python: python != selection.python)
    while pythons:
        try:
            python = series(python_in(problem.solve_conda(pythons, specs, constraints)))
        except NoSolution as failure:
            askers = [
                (problem.requirements.spec.place("dependencies.conda"), problem.requirements.conda),
                ("your pins, in conda-meta/pinned or pinned_packages", problem.preferences.pins),
                (f"conda-gpuenv, for {build_set}", [s for s in (*specs, *constraints) if "^(" not in s]),
            ]
            failures.append(NoSolution(with_askers(failure.findings[0], askers)))
            break
        pythons.remove(python)
        log.info("Trying %s on Python %s", build_set, python)
        try:
            wheels, request = _wheel_request(problem, build_set, provider, selection, python)
            if pythons and numbers(python) > numbers(selection.python) and not problem.requirements.as_of:
                request = _with_floors(request, problem, selection)
            solution = WheelsOnConda(problem, request, specs, constraints, provider, selection).solve()
        except NoSolution as failure:
            log.debug("Failed on Python %s: %s", python, failure.findings[0].message)
            failures.append(failure)
            continue
        return replace(solution, pip=tuple(sorted([*wheels, *solution.pip], key=lambda p: p.name)))
    conflicts = [failure for failure in failures if isinstance(failure, PipConflict)]
    if not conflicts:
        raise failures[0]
    # On the two newest Pythons a missing wheel hides the real conflict. A dated plan does not start there.
    raise conflicts[0] if problem.requirements.as_of else conflicts[:3][-1]


def _wheel_request(
    problem: Problem, build_set: BuildSet, provider: CudaProvider, selection: Selection, python: str
) -> tuple[list[PipPackage], UvRequest]:
    """The frameworks' own wheels, and what uv is to resolve around them."""
    preferred = {**selection.versions, **problem.requirements.as_of.versions}
    chosen = [
        framework_wheels(candidate, problem, python, preferred, with_extras=provider.from_wheels)
        for candidate in build_set.candidates
    ]
    own = [line for wheels in chosen for line in wheels.requirements]
    limits = [limit for candidate in build_set.candidates for limit in catalog_limits(candidate)]
    request = UvRequest(
        (*own, *provider.pip, *problem.requirements.pip),
        python,
        constraints=(
            *provider.pip_constraints,
            *limits,
            *problem.requirements.pip_caps,
            *problem.requirements.constraints,
        ),
        overrides=problem.requirements.spec.overrides,
        hashes=frozenset().union(*problem.requirements.hashes.values()),
        stubs=tuple(stub for wheels in chosen for stub in wheels.stubs),
        preferences=tuple(problem.preferences.pip.items()),
        git=problem.preferences.git,
        source_builds=selection.source_builds,
    )
    return [package for wheels in chosen for package in wheels.packages], request


def _with_floors(request: UvRequest, problem: Problem, selection: Selection) -> UvRequest:
    """Add lower bounds, so that a newer Python cannot bring an older version of a listed package."""
    limited = {requirement.name for requirement in parse_requirements(request.constraints)}
    asked = {requirement.name for requirement in parse_requirements(problem.requirements.pip)} - limited
    floors = [
        f"{package.name}>={selection.versions[package.name].public}"
        for package in selection.packages
        if package.name in asked and package.origin == "index" and package.name != "numpy"  # conda's may lag
    ]
    return replace(request, constraints=(*request.constraints, *floors))


def _plan(problem: Problem, build_set: BuildSet, provider: CudaProvider, solution: Solution) -> Plan:
    conda = {package.name: package.version for package in solution.conda}
    pip = {package.name: package.version for package in solution.pip}
    cuda, cudnn = None, None
    if cuda_major := provider.cuda_major:
        wheels = [c.wheel_name(cuda_major) for c in components().values() if c.follows_cuda]
        versions = [] if provider.from_wheels else [conda.get("cudatoolkit"), conda.get("cuda-version")]
        versions += [pip.get(name) for name in wheels if name]
        versions += [release for release in build_set.cudas if major(release) == cuda_major]
        cuda = series(next(filter(None, versions)))
        cudnn = _planned_cudnn(problem, cuda_major, conda, pip)
    bundled = [c.build.cudnn for c in build_set.candidates if CUDNN in c.build.bundled]
    plan = Plan(
        target=problem.machine,
        python=conda["python"],
        cuda=cuda,
        cudnn=cudnn.version if cudnn else next(iter(bundled), None),
        frameworks={candidate.framework.name: candidate.build for candidate in build_set.candidates},
        conda=solution.conda,
        pip=_with_project(_with_sizes(solution.pip, problem), problem.requirements.spec),
        components=problem.requirements.components,
        variables=problem.requirements.spec.variables,
        cudnn_build=cudnn,
        findings=build_set.findings,
    )
    requested = history(plan, build_set, provider, solution, problem.requirements)
    return replace(plan, requested=requested, pins=pins(plan, build_set, provider, solution))


def _with_project(packages: tuple[PipPackage, ...], spec: Spec) -> tuple[PipPackage, ...]:
    """Add a pyproject.toml's own package. It needs no solve, since the spec lists its dependencies."""
    if not spec.project:
        return packages
    project = PipPackage(spec.project, "", "editable", url=str(spec.folder.resolve()), origin="url")
    return (*(package for package in packages if package.name != spec.project), project)


def _planned_cudnn(
    problem: Problem, cuda_major: int, conda: Mapping[str, str], pip: Mapping[str, str]
) -> Build | None:
    in_conda = next((conda[name] for name in CONDA_CUDNN if name in conda), None)
    version = in_conda or pip.get(components()[CUDNN].wheel_name(cuda_major) or "")
    offered = offered_cudnn(problem.finder, "conda" if in_conda else "pypi", cuda_major) if version else []
    return next((build for build in offered if build.version == version), None)


def _with_sizes(packages: Iterable[PipPackage], problem: Problem) -> tuple[PipPackage, ...]:
    def measure(package: PipPackage) -> PipPackage:
        if package.size or not package.filename:
            return package
        return replace(package, size=file_size(problem.finder.network, IndexFile.of(package)))

    with ThreadPoolExecutor(8) as pool:
        return tuple(pool.map(measure, packages))
