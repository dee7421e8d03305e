"""Sorts conda and pip requirements into frameworks, CUDA limits and plain dependencies."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from urllib.parse import urlsplit
from urllib.request import url2pathname

from packaging.utils import canonicalize_name

from conda_gpuenv.catalog.classify import PackageInfo, cuda_in, split_version
from conda_gpuenv.catalog.frameworks import Framework
from conda_gpuenv.spec import ranges
from conda_gpuenv.spec.convert import left_out
from conda_gpuenv.spec.convert.draft import Constraint, Priority, SpecDraft, truncate_version
from conda_gpuenv.spec.gpu_lines import GpuLine, read_conda_line, read_pip_line
from conda_gpuenv.spec.markers import can_hold
from conda_gpuenv.spec.problems import BadValue
from conda_gpuenv.spec.requirements import CondaRequirement, parse_conda, parse_pip

_NVIDIA_PINS = "Left to the plan, which picks NVIDIA's libraries to suit the build"
_RUNTIME = "Left out, because they come with Python and their pins tie the spec to one system"
_BUILDS = "Kept without their build strings, which hold for one channel and platform only"
_CPU = "The plan picks a GPU build in place of"


def cpu_twins_to_keep(draft: SpecDraft, entries: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
    """Beside another framework, a CPU build such as tensorflow-cpu is meant as one. By conda and pip."""
    on_gpu, twins = set(draft.frameworks), []
    for manager, lines in entries.items():
        for line in lines:
            found = read_pip_line(line) if manager == "pip" else read_conda_line(line)
            if found is None or not (framework := found.info.framework or found.info.companion_of):
                continue
            if found.info.framework and (
                found.name.endswith("-cpu") or (manager == "pip" and found.is_cpu_twin)
            ):
                twins.append((manager, line, framework.name))
            else:
                on_gpu.add(framework.name)
    kept = [(manager, line) for manager, line, framework in twins if on_gpu and framework not in on_gpu]
    return {manager: [line for owner, line in kept if owner == manager] for manager in entries}


def plain_conda(draft: SpecDraft, entries: Sequence[str]) -> Iterator[str]:
    """Yield the entries that stay dependencies, and add the others to `draft`."""
    parsed = {entry: parse_conda(entry) for entry in entries}
    is_export = sum(left_out.is_runtime(canonicalize_name(r.name)) for r in parsed.values() if r.version) > 3
    for entry, requirement in parsed.items():
        name = canonicalize_name(requirement.name)
        if _take_limits(draft, read_conda_line(entry), entry):
            draft.limit_cuda(Priority.SOURCE, cuda_in(requirement.channel), entry)
        elif is_export and left_out.is_runtime(name):
            draft.leave_out(requirement.name, _RUNTIME)
        elif entry != "pip":  # every environment has it
            yield _without_build(draft, requirement, entry)


def _without_build(draft: SpecDraft, requirement: CondaRequirement, entry: str) -> str:
    # "mkl" and "*_cuda*" choose a variant; a build with a number in it names one file.
    if requirement.options or "*" in requirement.build or not re.search(r"\d", requirement.build):
        return entry
    draft.leave_out(requirement.name, _BUILDS)
    channel = f"{requirement.channel}::" if "::" in entry else ""
    return f"{channel}{requirement.name}={requirement.version.lstrip('=')}"


def plain_pip(draft: SpecDraft, entries: Sequence[str]) -> Iterator[str]:
    for entry in entries:
        line, requirement = read_pip_line(entry), parse_pip(entry)
        if requirement and requirement.url and _is_gone(requirement.url):
            draft.leave_out(entry, "Kept by name only, because the file is not on this machine")
            entry = requirement.name
            line = read_pip_line(entry)
        if line is None or (line.is_wheel and not line.info.framework):
            yield entry
        else:
            yield from _plain_requirement(draft, line, entry)


def _is_gone(url: str) -> bool:
    """`pip freeze` in a conda environment names the folders that the packages were built in."""
    return url.startswith("file:") and not os.path.exists(url2pathname(urlsplit(url).path))


def _plain_requirement(draft: SpecDraft, line: GpuLine, entry: str) -> Iterator[str]:
    if line.info.framework and line.marker:
        python = ranges.specifier(draft.python[0].wanted) if draft.python else ""
        if not can_hold(
            line.marker, python or f"=={sys.version_info[0]}.{sys.version_info[1]}.*", ["linux-64"]
        ):
            draft.leave_out(entry, "Left out, because a framework has one version for every target")
            return
        draft.leave_out(entry, "Taken without its marker")
    if line.is_wheel:
        draft.leave_out(entry, "Taken as a version; the plan finds the file itself")
    elif line.info.framework and (line.location or line.extras - line.cuda_extras):
        draft.leave_out(entry, "Taken by name and version only")
    # PyPI's TensorRT and conda's share a name, and only conda's is a component.
    if line.name == "tensorrt" or not _take_limits(draft, line, entry):
        # The plan gives a companion the build that goes with its framework's.
        yield split_version(entry)[0] if line.info.companion_of else entry


def _take_limits(draft: SpecDraft, line: GpuLine, entry: str) -> bool:
    """Add an entry's limits on frameworks, Python and CUDA to `draft`. False if it stays a dependency."""
    info = line.info
    if line.name == "python":
        draft.python.append(Constraint(Priority.PACKAGE, _range(draft, line.version, entry), entry))
    elif info.framework:
        _take_framework(draft, info.framework, line, entry)
    elif line.name in left_out.BUILD_SELECTORS:
        draft.leave_out(entry, _CPU)
    elif info.is_nvidia:
        _take_library(draft, info, _range(draft, line.version, entry), entry)
    else:
        if info.companion_of:
            draft.frameworks.setdefault(info.companion_of.name, [])
        draft.limit_cuda(Priority.NAME, line.cuda or cuda_in(line.version), entry)
        return False
    return True


def _take_framework(draft: SpecDraft, framework: Framework, line: GpuLine, entry: str) -> None:
    # jaxlib is the build; jax only goes with it.
    priority = Priority.PACKAGE if line.name in framework.conda.alongside else Priority.BUILD
    wanted = re.sub(r"^==(\d+\.\d+\.\d+)$", r"\1", _range(draft, line.version.partition("+")[0], entry))
    draft.frameworks.setdefault(framework.name, []).append(Constraint(priority, wanted, entry))
    draft.limit_cuda(Priority.BUILD, line.cuda, entry)
    if line.is_cpu_twin or line.names_cpu:
        draft.leave_out(entry, _CPU)


def _take_library(draft: SpecDraft, info: PackageInfo, wanted: str, entry: str) -> None:
    for component in info.components:
        draft.components.setdefault(component, entry)
    draft.limit_cuda(Priority.NAME, info.cuda, entry)
    if info.has_cuda_version:
        draft.limit_cuda(Priority.PACKAGE, wanted, entry)
    elif "cudnn" in info.components:
        draft.cudnn.append(Constraint(Priority.PACKAGE, truncate_version(wanted, 2), entry))
    elif wanted != ranges.ANY or not info.components:
        draft.leave_out(entry, _NVIDIA_PINS)


def _range(draft: SpecDraft, version: str, entry: str) -> str:
    try:
        return ranges.version_range(version)
    except BadValue:
        draft.leave_out(entry, "Taken without its version, which is no PEP 440 range")
        return ranges.ANY
