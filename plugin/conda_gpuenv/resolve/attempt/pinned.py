"""What conda is told about an environment, so that its later commands leave the GPU stack alone."""

from __future__ import annotations

from collections.abc import Iterable

from conda_gpuenv.catalog.classify import CUDA_SELECTORS
from conda_gpuenv.catalog.supplies import CONDA_CUDNN
from conda_gpuenv.models.plan import CondaPackage, Plan, spec_name
from conda_gpuenv.models.versions import series
from conda_gpuenv.resolve.attempt.wheels_on_conda import Solution
from conda_gpuenv.resolve.candidates.candidate import Candidate
from conda_gpuenv.resolve.cuda.build_set import BuildSet
from conda_gpuenv.resolve.cuda.providers import CudaProvider
from conda_gpuenv.resolve.requirements import Requirements


def forbidden_copies(candidates: Iterable[Candidate]) -> list[str]:
    """Constraints that forbid conda's build of a framework, which would write over the planned wheel."""
    return [f"{name} <0a0" for c in candidates if c.wheels for name in c.framework.conda.packages]


def pins(plan: Plan, build_set: BuildSet, provider: CudaProvider, solution: Solution) -> tuple[str, ...]:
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
    return tuple(dict.fromkeys([*found, *(bound for bound in solution.bounds if " " in bound)]))


def history(
    plan: Plan, build_set: BuildSet, provider: CudaProvider, solution: Solution, requirements: Requirements
) -> tuple[str, ...]:
    """The specs for conda's history, as a user would have typed them. The pins hold the versions."""
    names = [*map(spec_name, provider.conda), *map(spec_name, solution.bounds)]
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
