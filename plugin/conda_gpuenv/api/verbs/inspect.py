"""Read a library or a package. It needs no conda."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from conda_gpuenv.api.values import Result
from conda_gpuenv.catalog.cuda import generations
from conda_gpuenv.catalog.libraries import component_of
from conda_gpuenv.catalog.package_builds import is_judged
from conda_gpuenv.catalog.rules import judge_build
from conda_gpuenv.machine.host import host_platform
from conda_gpuenv.models.build import Build, Source
from conda_gpuenv.models.findings import Code, Finding, Refusal, note, warning
from conda_gpuenv.models.kernels import Kernels, Support
from conda_gpuenv.models.machine import Capability, Machine
from conda_gpuenv.models.wheels import parse_wheel_name
from conda_gpuenv.scan.contents import Contents, read_contents
from conda_gpuenv.scan.measurement import scan_package

_CONDA_NAME = re.compile(r"(.+)-([^-]+)-[^-]+\.(?:conda|tar\.bz2)")


@dataclass(frozen=True)
class InspectResult(Result):
    contents: Contents
    support: dict[Capability, Support]  # for each generation of cards


def inspect(path: str | Path) -> InspectResult:
    """Find the GPUs that a library, a wheel, a conda package or a package's folder serves."""
    path = Path(path).expanduser()
    if not (path.is_file() or path.is_dir()):
        message = f"{path} is not a file or a folder." if path.exists() else f"{path} does not exist."
        raise Refusal.of(
            Code.INVALID_FILE, message, "Name a library, a wheel or a conda package on this disk."
        )
    contents = read_contents([path])
    kernels = contents.kernels or Kernels()
    support = {gpu: kernels.support(gpu) for gpu in generations()}
    build = _package_build(path)
    if build and build.placeholder:
        return InspectResult(tuple(judge_build(build, Machine(build.platform))), contents, support)
    if build and build.oldest_gpu:
        support |= {gpu: Support.NONE for gpu in support if gpu < Capability.parse(build.oldest_gpu)}
    findings = [*_findings(path, contents, support), *map(note, _package_notes(build) if build else ())]
    return InspectResult(tuple(findings), contents, support)


def _package_build(path: Path) -> Build | None:
    """What the planner would learn from a wheel or conda package that is no framework."""
    source: Source
    if wheel := parse_wheel_name(path.name):
        name, version, source = wheel.name, str(wheel.version), "pypi"
    elif match := _CONDA_NAME.fullmatch(path.name):
        name, version, source = match[1], match[2], "conda"
    else:
        return None
    if not (path.is_file() and is_judged(name)):
        return None
    return scan_package(name, version, source, host_platform(), path)


def _package_notes(build: Build) -> Iterator[str]:
    if build.oldest_gpu:
        yield f"Its makers support compute capability {build.oldest_gpu} and later."
    if build.framework:
        yield f"It is an extension of {build.framework}{build.framework_versions}."
    for cuda, kernels in build.kernels_by_cuda:
        yield f"With CUDA {cuda} it serves {kernels}."
    for name, kernels in build.optional_kernels:
        yield f"{name}, which may be optional, serves {kernels}."


def _findings(path: Path, contents: Contents, support: dict[Capability, Support]) -> list[Finding]:
    if not contents.has_gpu_code:
        if contents.uses_cuda or contents.components or component_of(path.name):
            return [note(f"{path} holds no kernels of its own.", "The libraries that it loads decide.")]
        hint = "It is a CPU build, unless its kernels lie in a package that it depends on."
        return [warning(Code.CPU_BUILD, f"{path} holds no CUDA code.", hint)]
    findings = [
        note(f"{library.name} has separate kernels for each card, so any kernel for a card counts here.")
        for library in contents.libraries
        if library.bundles and library.is_tuned_per_card
    ]
    if Support.PTX in support.values():
        message = "The driver compiles PTX on first use, and must be as new as the CUDA that made it."
        findings.append(note(message))
    return findings
