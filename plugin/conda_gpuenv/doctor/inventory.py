"""What an environment holds: each framework's build, and the package that owns each GPU library."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from conda_gpuenv.catalog.classify import (
    cuda_in,
    cuda_of_conda_package,
    package_info,
    split_version,
)
from conda_gpuenv.catalog.frameworks import Framework, Need, WheelFamily, within
from conda_gpuenv.catalog.libraries import components
from conda_gpuenv.catalog.lookup import find_build, remember_build
from conda_gpuenv.catalog.screening import LIBRARY_NAME
from conda_gpuenv.models.build import CUDNN, Build, Source
from conda_gpuenv.models.findings import Finding, Refusal
from conda_gpuenv.models.versions import series
from conda_gpuenv.prefix.environment import Environment, InstalledPackage
from conda_gpuenv.prefix.record import RECORD_PATH, read_record
from conda_gpuenv.scan.contents import CUDNN_CORE
from conda_gpuenv.scan.framework_builds import scan_build
from conda_gpuenv.scan.statements import in_conda_index


def binaries(package: InstalledPackage) -> list[Path]:
    names = filter(LIBRARY_NAME.search, package.files)
    return [Path(os.path.normpath(package.root / name)) for name in names]


def matching(paths: Iterable[Path], patterns: Iterable[str]) -> list[Path]:
    """Return the paths that match any of the patterns, in the order of the patterns."""
    texts = {path: path.as_posix() for path in paths}
    return [path for pattern in patterns for path, text in texts.items() if fnmatchcase(text, pattern)]


def cuda_major_of(package: InstalledPackage) -> str | None:
    """Return the CUDA major version that a package's name, version or dependencies state."""
    cuda = cuda_in(package.name)
    if package.manager == "conda":
        cuda = cuda_of_conda_package(package.name, package.version, package.build, package.requires)
    return cuda and cuda.partition(".")[0]


def _family_of(package: InstalledPackage) -> WheelFamily | None:
    return package_info(package.name).family


def is_gpu_package(package: InstalledPackage) -> bool:
    if package.manager == "conda":
        return "cuda" in package.build or any("cuda" in spec for spec in package.requires)
    named = package.name.endswith("-gpu") or _family_of(package) is not None
    return named and not package.version.endswith("+cpu")


@dataclass(frozen=True, eq=False)
class InstalledFramework:
    """An installed framework, with the build that its files contain."""

    framework: Framework
    package: InstalledPackage  # the one that names its version
    build: Build
    binaries: tuple[Path, ...]

    def __str__(self) -> str:
        return f"{self.framework.title} {self.build.version}"

    @property
    def asks_unversioned(self) -> bool:
        return self.version_is_in(self.framework.loading.unversioned)

    @property
    def needs(self) -> list[Need]:
        """The requirements that the catalog adds, because the framework's wheels do not declare them."""
        return [n for n in self.framework.needs if n.applies_to(self.build.version, self.build.platform)]

    def version_is_in(self, versions: str | None) -> bool:
        return versions is not None and within(self.build.version, versions)


class Inventory:
    def __init__(self, environment: Environment) -> None:
        self.environment = environment
        self.prefix = environment.prefix
        self.record = read_record(environment.prefix)
        self.platform = environment.platform
        self.damaged: dict[Finding, list[InstalledPackage]] = {}  # filled as builds are measured

    @cached_property
    def frameworks(self) -> list[InstalledFramework]:
        return [self._read_framework(framework) for framework in self.environment.frameworks]

    @cached_property
    def providers(self) -> list[InstalledPackage]:
        """The installed packages that hold NVIDIA's libraries."""
        names = {name for c in components().values() for name in (*c.conda, *c.conda_11)} | {"libcudnn"}
        conda = [p for name, p in self.environment.conda_packages.items() if name.partition("_")[0] in names]
        return conda + [p for name, p in self.environment.wheels.items() if name.startswith("nvidia-")]

    @property
    def cuda_releases(self) -> list[str]:
        """The CUDA releases of the installed runtime and NVRTC packages."""
        packages = (p for name in ("cudart", "nvrtc") for p in self.providers_of(name))
        return [series(package.version) for package in packages]

    def providers_of(self, component: str) -> list[InstalledPackage]:
        known = components()[component]
        wheel = re.compile(rf"{known.wheel}(-cu\d+)?")
        names = {*known.conda, *known.conda_11}
        return [p for p in self.providers if p.name in names or wheel.fullmatch(p.name)]

    @cached_property
    def _owners(self) -> dict[Path, InstalledPackage]:
        """Map the GPU packages' binaries to their owners. To read every package's file list is too slow."""
        packages = [p for one in self.frameworks for p in self.environment.packages_of(one.framework)]
        packages = sorted([*packages, *self.providers], key=installed_at)  # the last one wrote the file
        return {path: package for package in packages for path in binaries(package)}

    def owner(self, path: Path) -> InstalledPackage | None:
        real = path.resolve()
        if not self.holds(real):
            return None
        inside = self.prefix / real.relative_to(self.prefix.resolve())
        return self._owners.get(inside) or next(iter(self.environment.owners(inside)), None)

    def holds(self, path: Path) -> bool:
        """Whether `path` belongs to the environment. Base's `envs` and `pkgs` folders do not."""
        real, prefix = path.resolve(), self.prefix.resolve()
        if real.is_relative_to(prefix / "pkgs" / "cuda-toolkit"):  # where cudatoolkit-dev installs
            return True
        return real.is_relative_to(prefix) and not any(
            real.is_relative_to(prefix / f) for f in ("envs", "pkgs")
        )

    def cudnn_build(self, version: str, folder: Path, owner: InstalledPackage | None, cuda: str) -> Build:
        """Return the build of the cuDNN in `folder`."""
        source: Source = "conda" if owner and owner.manager == "conda" else "pypi"
        core = {path.resolve() for path in matching(folder.glob("*cudnn*"), CUDNN_CORE) if path.is_file()}
        core = {path for path in core if re.search(rf"(\.so\.|64_){version.partition('.')[0]}\b", path.name)}
        claimed = Build(CUDNN, version, source, self.platform, cuda)
        return self._complete(claimed, sorted(core), sorted(core), [owner] if owner else [])

    def _read_framework(self, framework: Framework) -> InstalledFramework:
        packages = self.environment.packages_of(framework)
        # Beside a GPU build a CPU twin is the fault, and a part such as jax says less than its plugin.
        leading = {*(family.name for family in framework.wheels), framework.conda.name}
        package = max(packages, key=lambda p: (is_gpu_package(p), p.name in leading))
        version, tagged_cuda = split_version(package.version)
        version = version.partition("+")[0]
        source: Source = "conda" if package.manager == "conda" else "pypi"
        if version != package.version and source == "pypi":
            source = "vendor"
        family = _family_of(package)
        cuda = tagged_cuda or (family.cuda if family else None) or cuda_major_of(package)
        claimed = Build(framework.name, version, source, self.platform, cuda)
        if package.manager == "conda":
            stated = dict(reversed(in_conda_index(json.dumps({"depends": package.requires}))))
            claimed = replace(claimed, cuda=stated.get("cuda"), cudnn=stated.get("cudnn"))

        files = [path for part in packages for path in binaries(part)]
        core = matching(files, framework.core)
        site = self.environment.site_packages or self.prefix
        tops = {site / path.relative_to(site).parts[0] for path in files if path.is_relative_to(site)}
        tops |= {site / module for module in framework.modules}
        paths = sorted(filter(Path.is_dir, [*tops, package.metadata]))
        loaded = [*core, *matching(files, framework.also_loads)]
        paths += sorted({path.resolve() for path in loaded if not path.is_relative_to(site)})
        build = self._complete(claimed, paths, [*core, package.metadata], packages)
        return InstalledFramework(framework, package, build, tuple(filter(Path.is_file, files)))

    def _complete(
        self, claimed: Build, paths: list[Path], key_files: list[Path], packages: list[InstalledPackage]
    ) -> Build:
        """Return the full build: from the catalog if it knows these files, else from a cached scan."""
        states = {str(path): path.stat() for path in key_files if path.exists()}
        on_disk = repr([(name, state.st_size, state.st_mtime_ns) for name, state in states.items()])
        where = (claimed.package, claimed.version, claimed.source, claimed.platform)
        identities = [on_disk, *self._digests(packages)] if states else []
        known = find_build(*where, cuda=claimed.cuda, identities=identities) or claimed
        # Without its files a GPU build would pass for a CPU build. Their loss is a finding of its own.
        if known.evidence == "measured" or not key_files or not all(map(Path.exists, key_files)):
            return known
        try:
            build = scan_build(replace(known, cudnn=claimed.cudnn or known.cudnn), paths, [on_disk])
        except Refusal as refusal:
            self.damaged[refusal.findings[0]] = packages
            return known
        remember_build(build)
        return build

    def _digests(self, packages: list[InstalledPackage]) -> list[str]:
        """Return every package's sha256, or nothing if one is unknown or pip and conda are mixed."""
        if len({package.manager for package in packages}) > 1:
            return []
        digests = [self.digest(package) for package in packages]
        return digests if all(digests) else []

    def digest(self, package: InstalledPackage) -> str:
        """Return the sha256 of the file that `package` was installed from, or "" if it is unknown."""
        if package.manager == "conda":
            return str(package.conda_record.get("sha256") or "")
        if self.record is None or installed_at(package) > (self.prefix / RECORD_PATH).stat().st_mtime_ns:
            return ""
        return self.record.pip.get(package.name, "")


def installed_at(package: InstalledPackage) -> int:
    return package.metadata.stat().st_mtime_ns
