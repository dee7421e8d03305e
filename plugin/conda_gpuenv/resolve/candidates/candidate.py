"""The builds of a framework that the channels and the indexes offer."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from conda_gpuenv.catalog.classify import cuda_in, cuda_of_conda_package, split_version
from conda_gpuenv.catalog.frameworks import Framework, Need, WheelFamily
from conda_gpuenv.catalog.libraries import components
from conda_gpuenv.catalog.lookup import find_build, known_builds
from conda_gpuenv.indexes.index import IndexFile
from conda_gpuenv.indexes.metadata import Metadata
from conda_gpuenv.models.build import CUDNN, Build, Source
from conda_gpuenv.models.findings import Finding
from conda_gpuenv.models.machine import Machine
from conda_gpuenv.models.pip_requirements import applicable
from conda_gpuenv.models.plan import CondaPackage, spec_name
from conda_gpuenv.models.versions import major, numbers, series
from conda_gpuenv.models.wheels import parse_wheel_name
from conda_gpuenv.resolve.wheel_tags import best_wheel, glibc_of, is_for_platform

PYTORCH_CUDA = "pytorch-cuda"
_NVIDIA_WHEEL = re.compile(r"(cuda-toolkit|nvidia-(?:cuda-runtime|cublas|cudnn))(?:-cu(\d+))?")


@dataclass(frozen=True, eq=False)
class Candidate:
    """One build, as one file for each Python: conda `packages`, or the `wheels` of a `family`."""

    framework: Framework
    build: Build
    packages: tuple[CondaPackage, ...] = ()
    wheels: tuple[IndexFile, ...] = ()
    family: WheelFamily | None = None
    origin: str = "index"  # as in PipPackage
    named_cuda: str | None = None  # what the file's name or place says
    # Known once the metadata is read:
    pins_libraries: bool = False  # it requires NVIDIA's wheels, with no extra
    extras: tuple[str, ...] = ()  # would bring NVIDIA's wheels
    warnings: tuple[Finding, ...] = ()

    @cached_property
    def version(self) -> Version:
        return Version(self.build.version)

    @property
    def wheel_name(self) -> str:
        return self.family.name if self.family else ""

    @property
    def vendor(self) -> str:
        """The key of the vendor's index that lists its wheels, if one does."""
        return self.origin.rpartition("/")[0]

    @cached_property
    def needs(self) -> list[Need]:
        """What it needs and does not declare."""
        channel = self.packages[0].channel if self.packages else None
        return [
            n for n in self.framework.needs if n.applies_to(self.build.version, self.build.platform, channel)
        ]

    @property
    def uses_pytorch_cuda(self) -> bool:
        """Whether it gets CUDA through the `pytorch` channel's own selector."""
        return any(package.lower_bound(PYTORCH_CUDA) for package in self.packages)

    @property
    def shared_libraries(self) -> tuple[str, ...]:
        """The components that it bundles as DLLs, which every framework in the process then uses."""
        return self.build.bundled if self.build.platform.startswith("win") else ()

    @property
    def brings_libraries(self) -> bool:
        """Whether it decides the exact CUDA and cuDNN, by its pins or by its DLLs."""
        return self.pins_libraries or "cublas" in self.shared_libraries

    def runs_on_python(self, python: str) -> bool:
        if self.wheels:
            return best_wheel(self.wheels, python, self.build.platform, None) is not None
        bounds = [p.lower_bound("python_abi") or p.lower_bound("python") for p in self.packages]
        built_for = [p for p in self.packages if re.search(r"py\d\.?\d", p.build)]
        return not built_for or any(bound and series(bound) == python for bound in bounds)

    @property
    def is_private(self) -> bool:
        """Whether it is a rebuild, a snapshot or a later release, and so may differ from the catalog's."""
        if not self.wheels or self.build.evidence != "inferred" or self.build.source == "vendor":
            return False
        build = self.build
        known = [
            numbers(entry.version)
            for entry in known_builds(build.package)
            if (entry.source, entry.platform, entry.evidence) == (build.source, build.platform, "measured")
        ]
        is_rebuild = numbers(build.version) in known and all(file.sha256 for file in self.wheels)
        is_local = self.origin == "url" or any(file.url.startswith("file:") for file in self.wheels)
        return is_rebuild or is_local or all(numbers(build.version)[:2] > version[:2] for version in known)


def wheel_version(filename: str) -> Version | None:
    wheel = parse_wheel_name(filename)
    return wheel.version if wheel else None


def wheel_candidates(
    framework: Framework, family: WheelFamily, files: Iterable[IndexFile], origin: str, platform: str
) -> Iterator[Candidate]:
    """One candidate for each release and CUDA on one page of an index."""
    groups: dict[Version, list[IndexFile]] = {}
    for file in files:
        # Paddle's pages list its CPU wheels among the GPU ones.
        wheel = parse_wheel_name(file.filename)
        if (
            wheel
            and wheel.name == family.name
            and not file.yanked
            and is_for_platform(file.filename, platform)
        ):
            version = wheel.version
            if not re.search("rocm|xpu", version.local or ""):
                groups.setdefault(version, []).append(file)
    source: Source = "pypi" if origin in ("index", "url") else "vendor"
    place = cuda_in(origin)
    for version, wheels in groups.items():
        plain, tagged = split_version(str(version))
        cuda = tagged or place or family.cuda
        build = Build(framework.name, plain.partition("+")[0], source, platform, cuda)
        build = replace(build, identities=tuple(wheel.identity for wheel in wheels))
        if (version.local or "").startswith("cpu") or family not in framework.wheels:
            build = replace(build, cuda=None, evidence="documented")
        else:
            build = _looked_up(build)
        build = needing_glibc_of(build, wheels)
        yield Candidate(framework, build, wheels=tuple(wheels), family=family, origin=origin, named_cuda=cuda)


def conda_candidates(
    framework: Framework, packages: Iterable[CondaPackage], source: Source, platform: str
) -> Iterator[Candidate]:
    groups: dict[tuple[str, str | None, str | None], list[CondaPackage]] = {}
    for package in packages:
        if re.fullmatch(r"\d+(\.\d+)*(\.post\d+)?", package.version):
            cuda = cuda_of_conda_package(package.name, package.version, package.build, package.depends)
            key = split_version(package.version)[0], cuda, _bundled_cudnn(package)
            groups.setdefault(key, []).append(package)
    for (version, cuda, bundled_cudnn), group in groups.items():
        identities = tuple(package.sha256 or package.url for package in group)
        build = Build(framework.name, version, source, platform, cuda, identities=identities)
        build = _looked_up(build) if cuda else replace(build, evidence="documented")
        if cudnn := group[0].lower_bound("cudnn") or group[0].lower_bound("libcudnn"):
            build = replace(build, cudnn=cudnn)
        elif bundled_cudnn:
            build = replace(build, cudnn=bundled_cudnn, bundled=tuple(sorted({*build.bundled, CUDNN})))
        build = _needing_glibc(build, min((p.lower_bound("__glibc") or "0" for p in group), key=numbers))
        yield Candidate(framework, build, packages=tuple(group), named_cuda=cuda)


def _bundled_cudnn(package: CondaPackage) -> str | None:
    """The cuDNN that a build such as py3.11_cuda12.4_cudnn9.1.0_0 names, if it does not depend on one."""
    named = re.search(r"cudnn(\d[\d.]*)", package.build)
    depends_on_one = any("cudnn" in spec_name(spec) for spec in package.depends)
    return named[1] if named and not depends_on_one else None


def with_metadata(candidate: Candidate, metadata: Metadata, python: str, machine: Machine) -> Candidate:
    """Add what the wheel's requirements say about its CUDA, its cuDNN and NVIDIA's wheels."""
    assert candidate.family
    build = candidate.build
    if build.cuda is None and build.evidence != "inferred":
        return candidate
    cuda, cudnn = _library_floors(applicable(metadata.requirements, python, machine, metadata.extras))
    if build.evidence == "inferred" and cuda:
        named = candidate.named_cuda
        found = _looked_up(replace(build, cuda=named if named and "." in named else cuda, kernels=None))
        build = needing_glibc_of(found, candidate.wheels)
    required = applicable(metadata.requirements, python, machine)
    pins = any(_NVIDIA_WHEEL.fullmatch(canonicalize_name(requirement.name)) for requirement in required)
    if build.cuda and pins and cuda and "." in cuda:
        build = replace(build, cuda=cuda)
    if build.cuda and cudnn:
        build = replace(build, cudnn=cudnn)
    offers_extras = candidate.version >= Version(candidate.family.extras_from)
    extras = tuple(extra for extra in candidate.family.extras if offers_extras and extra in metadata.extras)
    return replace(candidate, build=build, pins_libraries=pins, extras=extras)


def _looked_up(named: Build) -> Build:
    found = find_build(
        named.package,
        named.version,
        named.source,
        named.platform,
        cuda=named.cuda,
        identities=named.identities,
    )
    return found or replace(named, cuda=named.cuda and series(named.cuda))


def needing_glibc_of(build: Build, wheels: Iterable[IndexFile]) -> Build:
    claims = (glibc_of(wheel.filename) or "0" for wheel in wheels)
    return _needing_glibc(build, min(claims, key=numbers, default="0"))


def _needing_glibc(build: Build, claimed: str) -> Build:
    """A file's name or metadata may ask for more than its binaries do, and installers go by that."""
    glibc = max(claimed, build.glibc or "0", key=numbers)
    return replace(build, glibc=None if glibc == "0" else glibc)


def _library_floors(requirements: Sequence[Requirement]) -> tuple[str | None, str | None]:
    """The oldest CUDA and cuDNN that the requirements on NVIDIA's wheels accept."""
    cuda: list[str] = []
    cudnn: list[str] = []
    for requirement in requirements:
        if match := _NVIDIA_WHEEL.fullmatch(canonicalize_name(requirement.name)):
            floors = [s.version.removesuffix(".*") for s in requirement.specifier if s.operator[0] in "=>~"]
            cuda += [match[2]] if match[2] else []
            if match[1] == components()["cudnn"].wheel:
                cudnn += floors
            elif match[1] != components()["cublas"].wheel:  # its versions are its own
                cuda += map(series, floors)
    if cuda and len({major(version) for version in cuda}) > 1:  # an extra for each major says nothing
        return None, None
    return max(cuda, key=numbers, default=None), max(cudnn, key=numbers, default=None)
