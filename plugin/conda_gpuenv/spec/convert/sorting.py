"""Sorts conda and pip requirements into frameworks, CUDA limits and plain dependencies."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from urllib.parse import unquote, urlsplit
from urllib.request import url2pathname

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from conda_gpuenv.catalog.classify import PackageInfo, classify, cuda_in, package_info, split_version
from conda_gpuenv.catalog.frameworks import Framework
from conda_gpuenv.models.pip_requirements import marker_holds
from conda_gpuenv.spec import ranges
from conda_gpuenv.spec.convert import left_out
from conda_gpuenv.spec.convert.draft import Constraint, Priority, SpecDraft, truncate_version
from conda_gpuenv.spec.problems import BadValue
from conda_gpuenv.spec.requirements import CondaRequirement, parse_conda, parse_pip, pip_name

_NVIDIA_PINS = "Left to the plan, which picks NVIDIA's libraries to suit the build"
_RUNTIME = "Left out, because they come with Python and their pins tie the spec to one system"
_BUILDS = "Kept without their build strings, which hold for one channel and platform only"
_CPU = "The plan picks a GPU build in place of"


def cpu_twins_to_keep(draft: SpecDraft, entries: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
    """Beside another framework, a CPU build such as tensorflow-cpu is meant as one. By conda and pip."""
    on_gpu, twins = set(draft.frameworks), []
    for manager, lines in entries.items():
        for line in lines:
            name = pip_name(line) if manager == "pip" else parse_conda(line).name
            info = package_info(name)
            if info.framework and (
                name.endswith("-cpu") or (manager == "pip" and _is_cpu_twin(info.framework, name))
            ):
                twins.append((manager, line, info.framework.name))
            elif framework := info.framework or info.companion_of:
                on_gpu.add(framework.name)
    kept = [(manager, line) for manager, line, framework in twins if on_gpu and framework not in on_gpu]
    return {manager: [line for owner, line in kept if owner == manager] for manager in entries}


def _is_cpu_twin(framework: Framework, name: str) -> bool:
    gpu_names = {part for family in framework.wheels for part in (family.name, *family.alongside)}
    return name == framework.cpu_wheel and name not in gpu_names


def plain_conda(draft: SpecDraft, entries: Sequence[str]) -> Iterator[str]:
    """Yield the entries that stay dependencies, and add the others to `draft`."""
    parsed = {entry: parse_conda(entry) for entry in entries}
    is_export = sum(left_out.is_runtime(canonicalize_name(r.name)) for r in parsed.values() if r.version) > 3
    for entry, requirement in parsed.items():
        name = canonicalize_name(requirement.name)
        if _take_limits(
            draft, name, requirement.version, f"{requirement.build} {requirement.options}", entry
        ):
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
        requirement = parse_pip(entry)
        url = requirement.url if requirement else entry
        wheel = re.fullmatch(
            r"([\w.]+)-([^-]+)-.*\.whl", posixpath.basename(unquote(url or "").split("#")[0])
        )
        if requirement and url and _is_gone(url):
            draft.leave_out(entry, "Kept by name only, because the file is not on this machine")
            requirement.url, entry, url = None, requirement.name, None
        if wheel and url and (info := classify(wheel[1])) and info.framework:
            draft.leave_out(entry, "Taken as a version; the plan finds the file itself")
            _take_limits(draft, canonicalize_name(wheel[1]), f"=={wheel[2]}", unquote(url), entry)
        elif requirement is None:
            yield entry
        else:
            yield from _plain_requirement(draft, requirement, entry)


def _is_gone(url: str) -> bool:
    """`pip freeze` in a conda environment names the folders that the packages were built in."""
    return url.startswith("file:") and not os.path.exists(url2pathname(urlsplit(url).path))


def _plain_requirement(draft: SpecDraft, requirement: Requirement, entry: str) -> Iterator[str]:
    name = canonicalize_name(requirement.name)
    info = package_info(name)
    if info.framework and requirement.marker:
        if not _holds(requirement.marker, draft):
            draft.leave_out(entry, "Left out, because a framework has one version for every target")
            return
        draft.leave_out(entry, "Taken without its marker")
    if info.framework and (
        requirement.url or any("cud" not in extra.lower() for extra in requirement.extras)
    ):
        draft.leave_out(entry, "Taken by name and version only")
    version = ",".join(sorted(map(str, requirement.specifier), reverse=True))
    # PyPI's TensorRT and conda's share a name, and only conda's is a component.
    if name == "tensorrt" or not _take_limits(draft, name, version, " ".join(requirement.extras), entry):
        # The plan gives a companion the build that goes with its framework's.
        yield split_version(entry)[0] if info.companion_of else entry


def _holds(marker: Marker, draft: SpecDraft) -> bool:
    """Whether `marker` holds on x86 Linux, with the listed Python if there is one."""
    python = next((constraint.wanted for constraint in draft.python if constraint.wanted[0].isdigit()), None)
    try:
        return marker_holds(marker, python, "linux-64")
    except ValueError:  # a comparison that means nothing
        return True


def _take_limits(draft: SpecDraft, name: str, version: str, build: str, entry: str) -> bool:
    """Add an entry's limits on frameworks, Python and CUDA to `draft`. False if it stays a dependency."""
    info = package_info(name)
    if name == "python":
        draft.python.append(Constraint(Priority.PACKAGE, _range(draft, version, entry), entry))
    elif info.framework:
        _take_framework(draft, info.framework, name, version, build, entry)
    elif name in left_out.BUILD_SELECTORS:
        draft.leave_out(entry, _CPU)
    elif info.is_nvidia:
        _take_library(draft, info, _range(draft, version, entry), entry)
    else:
        if info.companion_of:
            draft.frameworks.setdefault(info.companion_of.name, [])
        draft.limit_cuda(Priority.NAME, cuda_in(f"{name} {version} {build}"), entry)
        return False
    return True


def _take_framework(
    draft: SpecDraft, framework: Framework, name: str, version: str, build: str, entry: str
) -> None:
    bare, tagged = split_version(version)
    # jaxlib is the build; jax only goes with it.
    priority = Priority.PACKAGE if name in framework.conda.alongside else Priority.BUILD
    wanted = re.sub(r"^==(\d+\.\d+\.\d+)$", r"\1", _range(draft, bare.partition("+")[0], entry))
    draft.frameworks.setdefault(framework.name, []).append(Constraint(priority, wanted, entry))
    draft.limit_cuda(Priority.BUILD, tagged or cuda_in(f"{build} {name}"), entry)
    if _is_cpu_twin(framework, name) or "cpu" in f"{name} {version} {build}":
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
