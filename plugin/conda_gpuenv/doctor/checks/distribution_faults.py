"""Faults among the installed packages: files written over or deleted, and unmet Python needs."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from conda_gpuenv.catalog.classify import classify
from conda_gpuenv.catalog.frameworks import Framework
from conda_gpuenv.doctor.faults import Fault, Install, Reinstall, Remove, Wire, fix_hint
from conda_gpuenv.doctor.inventory import (
    InstalledFramework,
    Inventory,
    binaries,
    cuda_major_of,
    installed_at,
    is_gpu_package,
)
from conda_gpuenv.models.findings import Code, Finding, Severity
from conda_gpuenv.models.pip_requirements import requirements_in_effect
from conda_gpuenv.models.versions import major
from conda_gpuenv.prefix.environment import Environment, InstalledPackage
from conda_gpuenv.wording import listed


def overwritten_files(inventory: Inventory) -> Iterator[Fault]:
    """Report packages that have replaced or deleted each other's files, as pip and conda both allow."""
    environment = inventory.environment
    framework_of: dict[InstalledPackage, Framework | None] = dict.fromkeys(inventory.providers)
    framework_of |= {
        p: framework for framework in environment.frameworks for p in environment.packages_of(framework)
    }
    files = {package: _essential_files(package, framework) for package, framework in framework_of.items()}
    involved: set[InstalledPackage] = set()
    for pair in combinations(framework_of, 2):
        shared = files[pair[0]] & files[pair[1]]
        # conda's packages of one framework are built to lie side by side.
        if shared and not (framework_of[pair[0]] and pair[0].manager == pair[1].manager == "conda"):
            involved.update(pair)
            yield _clash(
                inventory, sorted(pair, key=installed_at), framework_of[pair[0]], min(shared), len(shared)
            )
    for package in framework_of:
        gone = sorted(path.name for path in files[package] if not os.path.lexists(path))
        if gone and package not in involved:
            message = (
                f"{package} has lost {listed(gone, 4)}. "
                "That happens when a package that had written over its files is removed."
            )
            hint = fix_hint(inventory.prefix, "install it again")
            yield Fault(Finding(Code.FILES_OVERWRITTEN, message, hint), (Reinstall(package), Wire()))


def damaged_files(inventory: Inventory) -> Iterator[Fault]:
    for finding, packages in inventory.damaged.items():
        hint = fix_hint(inventory.prefix, "install it again") if packages else finding.hint
        yield Fault(replace(finding, hint=hint), tuple(map(Reinstall, packages)))


def _essential_files(package: InstalledPackage, framework: Framework | None) -> set[Path]:
    starts = [f"{module}/__init__.py" for module in framework.modules] if framework else []
    tops = (name for name in package.files if name.rpartition("site-packages/")[2] in starts)
    return {*binaries(package), *(package.root / name for name in tops)}


def _clash(
    inventory: Inventory, pair: list[InstalledPackage], framework: Framework | None, example: Path, count: int
) -> Fault:
    builds = [one.build for one in inventory.frameworks if one.framework is not framework]
    libraries = [cuda_major_of(package) for package in inventory.providers] if framework else []
    wanted = {str(major(build.cuda)) for build in builds if build.cuda} or set(filter(None, libraries))
    cpu = bool(inventory.record and inventory.record.cpu)

    def preference(package: InstalledPackage) -> tuple[bool, ...]:
        suits = not framework or is_gpu_package(package) != cpu
        return suits, cuda_major_of(package) in wanted, package.manager == "conda", package is pair[1]

    spare, kept = sorted(pair, key=preference)
    files = "file" if count == 1 else "files"
    message = (
        f"{pair[1]} and {pair[0]} own the same {count} {files}, such as {example}, "
        "so the one installed last has written over the other."
    )
    if not framework and len(wanted) > 1:
        hint = "The frameworks here need different CUDA majors: give each an environment of its own."
        return Fault(Finding(Code.FILES_OVERWRITTEN, message, hint))
    hint = fix_hint(inventory.prefix, f"remove {spare} and restore {kept}")
    return Fault(Finding(Code.FILES_OVERWRITTEN, message, hint), (Remove(spare), Reinstall(kept), Wire()))


def unmet_requirements(environment: Environment, installed: InstalledFramework) -> Iterator[Fault]:
    """Report what a framework's wheel needs and lacks, declared or not. conda checks its own packages."""
    if installed.package.manager != "pip":
        return
    undeclared = [text for need in installed.needs if not need.optional for text in need.python]
    essential = [*installed.package.requires, *undeclared]
    required = {} if environment.sees_base_packages else merged_requirements(essential, environment)
    texts = [*essential, *(text for need in installed.needs for text in need.python)]
    for name, requirement in merged_requirements(texts, environment).items():
        # GPU libraries may come from conda, and a framework's parts are judged by their files.
        if (info := classify(name)) and (info.is_nvidia or info.framework):
            continue
        version = _version_of(name, environment)
        if version is None and name in required:
            state, severity = "which is not installed", Severity.ERROR
        elif version and not _allows(requirement, version):
            state, severity = f"and {version} is installed", Severity.WARNING
        else:
            continue
        hint = fix_hint(environment.prefix, f"install a {name} that suits it")
        finding = Finding(
            Code.PYTHON_DEPENDENCY, f"{installed} needs {requirement}, {state}.", hint, severity
        )
        yield Fault(finding, (_install(requirement, environment),))


def _install(requirement: Requirement, environment: Environment) -> Install:
    """Return an install by the manager that has the package now, within what other wheels require of it."""
    name = requirement.name
    if name in environment.conda_packages and name not in environment.wheels:
        return Install("conda", str(requirement))
    texts = [text for wheel in environment.wheels.values() for text in wheel.requires]
    alike = [text for text in texts if canonicalize_name(text).startswith(name)]
    return Install("pip", str(merged_requirements([str(requirement), *alike], environment)[name]))


def merged_requirements(
    texts: list[str], environment: Environment, extra: str = ""
) -> dict[str, Requirement]:
    """Parse the requirements whose markers hold in the environment, and merge them by name."""
    found: dict[str, Requirement] = {}
    python, platform = environment.python_version, environment.platform
    for requirement in requirements_in_effect(texts, python, platform, [extra]):
        name = canonicalize_name(requirement.name)
        found.setdefault(name, Requirement(name)).specifier &= requirement.specifier
    return found


def _version_of(name: str, environment: Environment) -> str | None:
    """Return the installed version, "" if it is unknown, or None if `name` is not installed."""
    conda = environment.conda_packages
    if package := environment.distributions.get(name) or conda.get(name) or conda.get(name.replace("-", "_")):
        return package.version
    eggs = environment.site_packages.glob("*.egg*") if environment.site_packages else ()
    return "" if any(canonicalize_name(egg.stem.partition("-")[0]) == name for egg in eggs) else None


def _allows(requirement: Requirement, version: str) -> bool:
    try:
        return requirement.specifier.contains(Version(version), prereleases=True)
    except InvalidVersion:
        return True
