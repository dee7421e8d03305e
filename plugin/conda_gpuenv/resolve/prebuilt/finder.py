"""Find the builds of a source package that others have compiled: in conda's channels, or at its vendors."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from conda.models.match_spec import MatchSpec
from packaging.version import Version

from conda_gpuenv.catalog.classify import cuda_in, cuda_of_conda_package
from conda_gpuenv.catalog.frameworks import Vendor
from conda_gpuenv.catalog.packages import vendors_of
from conda_gpuenv.indexes.index import IndexFile
from conda_gpuenv.indexes.vendors import vendor_files
from conda_gpuenv.models.findings import Refusal
from conda_gpuenv.models.package import Package
from conda_gpuenv.models.plan import CondaPackage, spec_name
from conda_gpuenv.models.versions import at_least, major, series
from conda_gpuenv.resolve.candidates.candidate import Candidate, wheel_version
from conda_gpuenv.resolve.problem import Problem
from conda_gpuenv.resolve.pypi_names import provided_by
from conda_gpuenv.resolve.wheel_tags import best_wheel

# In a local version: "cu12torch2.9cxx11abiTRUE", "cu.12.8.torch.2.11", "pt28cu128".
_FRAMEWORK_SERIES = re.compile(r"torch\.?(\d+)\.(\d+)|pt(\d)(\d+)")
_CXX11_ABI = re.compile(r"cxx11\.?abi\.?(true|false)")
_RELEASE_PAGES = 3  # to read where a vendor has a page for each release


@dataclass(frozen=True)
class SourcePackage:
    name: str
    package: Package
    versions: Sequence[Version]  # the releases that may stand in for its sdist, the best first


@dataclass(frozen=True)
class Prebuilt:
    """One release for one framework build, with a file for each of `pythons`."""

    name: str
    version: Version
    pythons: frozenset[str]
    origin: str  # a vendor's key and page, or a conda channel
    wheels: tuple[IndexFile, ...] = ()
    conda_spec: str = ""


def find_prebuilt(
    source: SourcePackage, framework: Candidate | None, cuda: str, problem: Problem
) -> list[Prebuilt]:
    """The builds for this framework build, or without one for this CUDA, the best first.

    conda's packages go with conda's framework, and wheels with its wheels: each was linked against that.
    """
    found: list[Prebuilt] = []
    if framework is None or framework.packages:
        found += _from_conda(source, framework, cuda, problem)
    if framework is None or framework.wheels:
        for vendor in vendors_of(source.package):
            try:
                found += _from_vendor(source, vendor, framework, cuda, problem)
            except Refusal as refusal:
                problem.finder.vendors.give_up(vendor.key, refusal)
    return sorted(found, key=lambda prebuilt: source.versions.index(Version(prebuilt.version.public)))


def _from_conda(
    source: SourcePackage, framework: Candidate | None, cuda: str, problem: Problem
) -> Iterator[Prebuilt]:
    for name in source.package.conda_names:
        for package in problem.finder.conda.packages(name):
            if (
                source.name in provided_by([package], {})
                and Version(package.version) in source.versions
                and _conda_package_fits(package, framework, cuda)
            ):
                python = package.lower_bound("python_abi")
                yield Prebuilt(
                    source.name,
                    Version(package.version),
                    frozenset([series(python)] if python else problem.finder.pythons),
                    package.channel,
                    conda_spec=f"{name} =={package.version}",
                )


def _conda_package_fits(package: CondaPackage, framework: Candidate | None, cuda: str) -> bool:
    built_for = cuda_of_conda_package(package.name, package.version, package.build, package.depends)
    if built_for is None:  # a binding, such as llama-cpp-python, leaves CUDA to the library under it
        return framework is None and "cpu" not in package.build
    if framework is None or major(built_for) != major(cuda):
        return major(built_for) == major(cuda)
    names = framework.framework.conda.packages
    accepted = [MatchSpec(spec).version for spec in package.depends if spec_name(spec) in names]
    return all(versions.match(framework.build.version) for versions in filter(None, accepted))


def _from_vendor(
    source: SourcePackage, vendor: Vendor, framework: Candidate | None, cuda: str, problem: Problem
) -> Iterator[Prebuilt]:
    if not problem.finder.vendors.may_ask(vendor, source.name):
        return
    machine = problem.machine
    for origin in _origins(source, vendor, framework, cuda):
        builds: dict[Version, list[IndexFile]] = {}
        for file in vendor_files(problem.finder.network, origin, source.name):
            version = wheel_version(file.filename)
            if version and not file.yanked and Version(version.public) in source.versions:
                builds.setdefault(version, []).append(file)
        for version, files in sorted(builds.items(), reverse=True):
            if _local_version_fits(version.local or "", framework, cuda):
                pythons = frozenset(
                    python
                    for python in problem.finder.pythons
                    if best_wheel(files, python, machine.platform, machine.glibc)
                )
                yield Prebuilt(source.name, version, pythons, origin, tuple(files))


def _origins(source: SourcePackage, vendor: Vendor, framework: Candidate | None, cuda: str) -> list[str]:
    """The vendor's pages that may hold a build."""
    tags = [f"cu{series(cuda).replace('.', '')}"]
    if vendor.tags:  # it skips some CUDA releases, and those of the same major before them do as well
        releases = {tag: cuda_in(tag) or "0" for tag in reversed(vendor.tags)}
        tags = [tag for tag, its in releases.items() if major(its) == major(cuda) and at_least(cuda, its)]
    release = series(framework.build.version) if framework else ""
    pages = (
        vendor.page.format(cuda=tag, framework=release, version=version)
        for tag in tags
        for version in source.versions[:_RELEASE_PAGES]
    )
    return [f"{vendor.key}/{page}" for page in dict.fromkeys(pages)]


def _local_version_fits(local: str, framework: Candidate | None, cuda: str) -> bool:
    """Check the CUDA, framework and ABI that a local version names. The wheel's page decides the rest."""
    built_for = cuda_in(local)
    if "cpu" in local or (built_for and major(built_for) != major(cuda)):
        return False
    if framework is None:
        return True
    release, abi = _FRAMEWORK_SERIES.search(local), _CXX11_ABI.search(local)
    if release and ".".join(filter(None, release.groups())) != series(framework.build.version):
        return False
    uses_cxx11_abi = any(
        at_least(framework.build.version, first) and at_least(cuda, first_cuda)
        for first, first_cuda in framework.framework.cxx11_abi_from
    )
    return not abi or (abi[1] == "true") == uses_cxx11_abi
