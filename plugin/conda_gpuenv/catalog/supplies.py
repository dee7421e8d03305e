"""Where NVIDIA's libraries come from, and which cuDNN: the choices that a plan and a repair share."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from conda_gpuenv.catalog.classify import cuda_of_conda_package
from conda_gpuenv.catalog.lookup import find_build
from conda_gpuenv.catalog.rules import judge_build, judge_cudnn_match
from conda_gpuenv.models.build import CUDNN, Build, Source
from conda_gpuenv.models.findings import Finding, errors
from conda_gpuenv.models.machine import Machine
from conda_gpuenv.models.plan import CondaPackage
from conda_gpuenv.models.versions import major, numbers, series

CONDA_CUDNN = ("cudnn", "libcudnn")


def library_sources(builds: Collection[Build], *, needs_wheels: bool, prefers_wheels: bool) -> list[Source]:
    """The sources that can supply NVIDIA's libraries to `builds`, best first."""
    if any(build.source == "conda" for build in builds):
        return ["conda"]
    if needs_wheels or any(build.needs_nvidia_wheels for build in builds):
        return ["pypi"]
    return ["pypi", "conda"] if prefers_wheels else ["conda", "pypi"]


def cudnn_build(version: str, source: Source, cuda: str, platform: str, files: Sequence[str] = ()) -> Build:
    """What the catalog knows of a cuDNN release. `files` are the identities of its packages."""
    found = find_build(CUDNN, version, source, platform, cuda=str(major(cuda)), identities=files)
    return found or Build(CUDNN, version, source, platform, series(cuda), identities=tuple(files))


def cudnn_builds(files: Mapping[str, Sequence[str]], source: Source, cuda: int, platform: str) -> list[Build]:
    """The releases for one CUDA major, oldest first. `files` has the identities of each one's packages."""
    versions = sorted(files, key=numbers)
    return [cudnn_build(version, source, str(cuda), platform, files[version]) for version in versions]


def cudnn_in_channels(
    named: Callable[[str], Iterable[CondaPackage]], cuda: int, platform: str
) -> list[Build]:
    files: dict[str, list[str]] = {}
    for package in (package for name in CONDA_CUDNN for package in named(name)):
        built_for = cuda_of_conda_package(package.name, package.version, package.build, package.depends)
        if built_for is None or major(built_for) == cuda:
            files.setdefault(package.version, []).append(package.sha256 or package.url)
    return cudnn_builds(files, "conda", cuda, platform)


def cudnn_faults(cudnn: Build, builds: Iterable[Build], machine: Machine) -> list[Finding]:
    findings = [finding for build in builds for finding in judge_cudnn_match(build, cudnn.version)]
    return findings + judge_build(cudnn, machine)


def cudnn_range(faults: Mapping[Build, Sequence[Finding]]) -> str:
    """A specifier, for conda or pip, of the releases with no finding, else of those with only warnings.

    `faults` has the releases on offer, oldest first. The specifier is empty if none suits.
    """
    suitable = [cudnn.version for cudnn, found in faults.items() if not found]
    suitable = suitable or [cudnn.version for cudnn, found in faults.items() if not errors(found)]
    if not suitable:
        return ""
    offered = [cudnn.version for cudnn in faults]
    between = offered[offered.index(suitable[0]) : offered.index(suitable[-1])]
    holes = [f"!={version}" for version in between if version not in suitable]
    return ",".join([f">={suitable[0]}", f"<={suitable[-1]}", *holes])
