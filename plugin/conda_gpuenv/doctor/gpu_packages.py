"""Find the installed packages with GPU code, other than frameworks, known to the catalog or not."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from packaging.utils import canonicalize_name

from conda_gpuenv.catalog.package_builds import find_package_build, is_judged, is_scanned
from conda_gpuenv.catalog.packages import package_named
from conda_gpuenv.catalog.screening import BINARY_SUFFIX, may_hold_gpu_code
from conda_gpuenv.doctor.inventory import Inventory, binaries, matching
from conda_gpuenv.models.build import Build, Source
from conda_gpuenv.models.package import Package
from conda_gpuenv.models.plan import CondaPackage, PipPackage
from conda_gpuenv.prefix.environment import InstalledPackage, requirement_name
from conda_gpuenv.scan.measurement import file_stamps, scan_package

# Searching these files takes far less time than parsing them, and most packages hold no GPU code.
_LISTS_LIBRARY = re.compile(rf'{BINARY_SUFFIX}[",]'.encode())
_DEPENDS = re.compile(rb'"depends":\s*\[((?:\s*"[^"]*",?)*)')
_BROUGHT_DEPTH = 2


@dataclass(frozen=True, eq=False)
class InstalledGpuPackage:
    package: InstalledPackage
    build: Build | None  # None for a known package that holds no GPU code, such as DeepSpeed's Python
    is_brought: bool  # unknown, and required by a framework or a known package, whose makers vouch for it

    def __str__(self) -> str:
        return f"{self.package.name} {self.package.version}"

    @property
    def known(self) -> Package | None:
        return package_named(self.package.name)

    @cached_property
    def binaries(self) -> list[Path]:
        return list(filter(Path.is_file, binaries(self.package)))

    @cached_property
    def core(self) -> list[Path]:
        """The libraries that it cannot do without. Empty unless the catalog names them."""
        return matching(self.binaries, self.known.core) if self.known else []


def find_gpu_packages(inventory: Inventory, *, with_brought: bool = True) -> list[InstalledGpuPackage]:
    """Scan what may hold GPU code. Each scan is cached, and one made before the install is used again."""
    environment = inventory.environment
    installed = [*environment.conda_packages.values(), *environment.wheels.values()]
    brought = set(_brought_names(installed))
    found = []
    for package in installed:
        known = package_named(package.name)
        is_brought = not known and canonicalize_name(package.name) in brought
        if not is_judged(package.name) or (is_brought and not with_brought):
            continue
        if known or _may_hold_gpu_code(package):
            build = _read_build(inventory, package)
            if known or build:
                found.append(InstalledGpuPackage(package, build, is_brought))
    return found


def _brought_names(installed: list[InstalledPackage]) -> Iterator[str]:
    parents = [package for package in installed if package_named(package.name)]
    for _ in range(_BROUGHT_DEPTH):
        names = {requirement_name(text) for parent in parents for text in parent.requires}
        yield from names
        parents = [package for package in installed if canonicalize_name(package.name) in names]


def _may_hold_gpu_code(package: InstalledPackage) -> bool:
    try:
        record = (
            package.metadata if package.manager == "conda" else package.metadata / "RECORD"
        ).read_bytes()
    except OSError:
        return False
    return may_hold_gpu_code(_as_planned(package, record), lambda: bool(_LISTS_LIBRARY.search(record)))


def _as_planned(package: InstalledPackage, record: bytes) -> CondaPackage | PipPackage:
    if package.manager == "pip":
        return PipPackage(package.name, package.version)

    def field(key: bytes) -> str:
        match = re.search(rb'"%b":\s*"([^"]*)"' % key, record)
        return match[1].decode(errors="replace") if match else ""

    listed = match[1].decode(errors="replace") if (match := _DEPENDS.search(record)) else ""
    depends = tuple(listed.split('"')[1::2])
    where = field(b"channel"), field(b"subdir"), field(b"fn")
    return CondaPackage(package.name, package.version, package.build, 0, *where, depends=depends)


def _read_build(inventory: Inventory, package: InstalledPackage) -> Build | None:
    source: Source = "conda" if package.manager == "conda" else "pypi"
    if source == "pypi" and "+" in package.version:
        source = "vendor"
    where = (package.name, package.version, source, inventory.platform)
    known = package_named(package.name)
    if known and known.advisory:
        return find_package_build(*where)
    identities = [inventory.digest(package)]
    if not is_scanned(identities):
        identities = [file_stamps([package.metadata, *filter(Path.is_file, binaries(package))])]
    if is_scanned(identities):
        return find_package_build(*where, identities)
    return scan_package(*where, [package.root / name for name in package.files], identities)
