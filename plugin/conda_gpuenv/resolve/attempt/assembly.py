"""Make a plan of the solvers' answers, with the pins that keep conda's later commands off the GPU stack."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from conda_gpuenv.catalog.classify import CUDA_SELECTORS
from conda_gpuenv.catalog.libraries import components
from conda_gpuenv.catalog.supplies import CONDA_CUDNN
from conda_gpuenv.indexes.index import IndexFile, file_size
from conda_gpuenv.models.build import CUDNN, Build
from conda_gpuenv.models.plan import CondaPackage, PipPackage, Plan, spec_name
from conda_gpuenv.models.versions import major, series
from conda_gpuenv.resolve.candidates.candidate import Candidate
from conda_gpuenv.resolve.conda.solver import CondaSolution
from conda_gpuenv.resolve.cuda.build_set import BuildSet
from conda_gpuenv.resolve.cuda.cudnn import offered_cudnn
from conda_gpuenv.resolve.cuda.providers import CudaProvider
from conda_gpuenv.resolve.problem import Problem
from conda_gpuenv.resolve.requirements import Requirements
from conda_gpuenv.sources.order import with_own_builds
from conda_gpuenv.threads import in_threads


def assemble(
    problem: Problem,
    build_set: BuildSet,
    provider: CudaProvider,
    solution: CondaSolution,
    wheels: Sequence[PipPackage],
    bounds: Sequence[str],
) -> Plan:
    """`bounds` are the match specs that the wheels put on conda's packages."""
    conda = {package.name: package.version for package in solution}
    pip = {package.name: package.version for package in wheels}
    cuda, cudnn = None, None
    if cuda_major := provider.cuda_major:
        runtime = [c.wheel_name(cuda_major) for c in components().values() if c.follows_cuda]
        versions = [] if provider.from_wheels else [conda.get("cudatoolkit"), conda.get("cuda-version")]
        versions += [pip.get(name) for name in runtime if name]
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
        conda=solution,
        pip=with_own_builds(_with_sizes(wheels, problem), problem.requirements.spec),
        components=problem.requirements.components,
        variables=problem.requirements.spec.variables,
        cudnn_build=cudnn,
        findings=build_set.findings,
    )
    requested = _history(plan, build_set, provider, bounds, problem.requirements)
    return replace(plan, requested=requested, pins=_pins(plan, build_set, provider, bounds))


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

    return tuple(in_threads(measure, packages))


def forbidden_copies(candidates: Iterable[Candidate]) -> list[str]:
    """Constraints that forbid conda's build of a framework, which would write over the planned wheel."""
    return [f"{name} <0a0" for c in candidates if c.wheels for name in c.framework.conda.packages]


def _pins(plan: Plan, build_set: BuildSet, provider: CudaProvider, bounds: Sequence[str]) -> tuple[str, ...]:
    """The lines for conda-meta/pinned."""
    installed = {package.name: package for package in plan.conda}
    found = [f"python {series(plan.python)}.*"] if plan.pip else []
    if plan.cuda:
        found.append(f"cuda-version {plan.cuda}.*")
        found += [f"{name} {plan.cuda}.*" for name in CUDA_SELECTORS if name in installed]
        found += [f"{name} {series(plan.cudnn or '')}.*" for name in CONDA_CUDNN if name in installed]
    found += [_build_pin(installed[c.framework.conda.name]) for c in build_set.candidates if c.packages]
    found += [limit for limit in provider.conda_constraints if limit.endswith("<0a0")]
    found += forbidden_copies(build_set.candidates)
    return tuple(dict.fromkeys([*found, *(bound for bound in bounds if " " in bound)]))


def _history(
    plan: Plan, build_set: BuildSet, provider: CudaProvider, bounds: Sequence[str], requirements: Requirements
) -> tuple[str, ...]:
    """The specs for conda's history, as a user would have typed them. The pins hold the versions."""
    names = [*map(spec_name, provider.conda), *map(spec_name, bounds)]
    for candidate in build_set.candidates:
        names += [spec for need in candidate.needs for spec in need.conda]
        if candidate.packages:
            framework = candidate.framework
            names += [framework.conda.name, *framework.conda.alongside]
            names += [name for name in framework.companions if name in requirements.extensions]
    specs = [f"python {series(plan.python)}.*", "pip", *names, *requirements.conda]
    return tuple({spec_name(spec): spec for spec in specs}.values())


def _build_pin(package: CondaPackage) -> str:
    kind = next((kind for kind in ("cuda", "cpu") if kind in package.build), None)
    return f"{package.name} {package.version} {f'*{kind}*' if kind else package.build}"
