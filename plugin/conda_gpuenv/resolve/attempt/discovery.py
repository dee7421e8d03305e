"""Add to the requirements what the solved packages turn out to need: frameworks, libraries and nvcc."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from conda_gpuenv.catalog.classify import (
    CUDA_SELECTORS,
    library_wheel,
    package_info,
)
from conda_gpuenv.catalog.frameworks import frameworks
from conda_gpuenv.catalog.libraries import TOOLKIT
from conda_gpuenv.catalog.supplies import CONDA_CUDNN
from conda_gpuenv.indexes.network import Network
from conda_gpuenv.models.plan import CondaPackage, PipPackage, Plan
from conda_gpuenv.resolve.attempt.system_packages import needs_of
from conda_gpuenv.resolve.requirements import (
    CONDA_ONLY,
    FrameworkRequirement,
    Requirements,
)
from conda_gpuenv.sources.declared import read_source
from conda_gpuenv.sources.metadata import shows_kernels


def with_conda_packages(requirements: Requirements, packages: Sequence[CondaPackage]) -> Requirements:
    """Add the frameworks and the libraries that the conda dependencies pull in."""
    has_framework = any(package_info(package.name).framework for package in packages)
    for package in packages:
        info = package_info(package.name)
        if info.framework and info.framework.name in requirements.on_cpu:
            continue
        if info.framework and package.name in info.framework.conda.packages:
            from_conda = FrameworkRequirement(info.framework, sources=CONDA_ONLY)
            requirements = requirements.with_framework(from_conda, "A conda dependency")
        elif info.companion_of:
            requirements = requirements.with_extension(package.name)
        elif package.name in CUDA_SELECTORS:
            requirements = requirements.with_components("cudart")
        elif package.name in CONDA_CUDNN and not has_framework:
            requirements = requirements.with_components("cudnn")
    return requirements


def with_pip_packages(
    requirements: Requirements, packages: Iterable[PipPackage], network: Network
) -> Requirements:
    """Add the frameworks that the pip packages pull in or are built against, and the compiler they need."""
    packages = list(packages)
    if any(needs.compiles == "cuda" for _, needs in needs_of(packages, requirements)):
        requirements = requirements.with_components("nvcc")
    for package in packages:
        info = package_info(package.name)
        if package.kind != "wheel":
            requirements = _with_build_needs(requirements, package, network)
        if info.package and info.package.extends:  # many do not declare it
            extended = FrameworkRequirement(frameworks()[info.package.extends])
            requirements = requirements.with_framework(extended, "A pip dependency")
        if info.companion_of and package.origin != "url":
            requirements = requirements.with_extension(package.name)
        elif info.framework and info.family:
            old_name = package.name if info.family.on_request else ""
            pulled = FrameworkRequirement(info.framework, wheel_name=old_name)
            requirements = requirements.with_framework(pulled, "A pip dependency")
    return requirements


def _with_build_needs(requirements: Requirements, package: PipPackage, network: Network) -> Requirements:
    known, source = package_info(package.name).package, read_source(network, package)
    is_known = known and known.compiles_cuda
    if not is_known and shows_kernels(network, package, requirements.spec.variables) is False:
        return requirements
    for name in source.frameworks:
        requirements = requirements.with_framework(FrameworkRequirement(frameworks()[name]), package.name)
    has_framework = source.frameworks or (known and known.extends)
    return requirements.with_components("nvcc", *(() if has_framework else TOOLKIT))


def with_pip_libraries(requirements: Requirements, plan: Plan) -> Requirements:
    """Add the libraries that came as NVIDIA's wheels without any rule having judged them."""
    uses_cudnn = any(build.cudnn for build in plan.frameworks.values())
    for component, _ in filter(None, (library_wheel(package.name) for package in plan.pip)):
        if plan.cuda is None or (component == "cudnn" and not uses_cudnn):
            requirements = requirements.with_components(component)
    return requirements


def cuda_majors_among(packages: Iterable[PipPackage]) -> set[int]:
    """The CUDA majors of NVIDIA's library wheels."""
    return {cuda_major for _, cuda_major in filter(None, (library_wheel(p.name) for p in packages))}
