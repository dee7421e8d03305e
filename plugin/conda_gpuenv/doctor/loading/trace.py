"""The result of following a framework through the loader model: which file each GPU library comes from."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from conda_gpuenv.doctor.inventory import InstalledFramework, Inventory
from conda_gpuenv.doctor.loading.loader import (
    Process,
    Route,
)
from conda_gpuenv.doctor.loading.shell import Shell
from conda_gpuenv.models.versions import major
from conda_gpuenv.prefix.environment import InstalledPackage

LIBSTDCXX = "libstdc++.so.6"
DRIVER_NAMES = ("libcuda.so.1", "libcuda.so")


@dataclass(frozen=True)
class GpuLibrary:
    """A GPU library file, or a link to one."""

    path: Path
    version: str | None
    cuda: str | None  # the CUDA release that it comes from, if its version shows that
    owner: InstalledPackage | None
    inside: bool  # whether it lies in the environment

    @property
    def origin(self) -> str:
        if self.owner:
            return f"{self.owner.name} ({self.owner.manager})"
        return "no package" if self.inside else "outside the environment"


@dataclass(frozen=True)
class NeededLibrary:
    """A GPU library that the process asks for by name. `winner` is the file that the loader gives it."""

    name: str
    component: str
    winner: GpuLibrary | None
    route: Route | None
    own: GpuLibrary | None  # the environment's copy under that name, else of that library in another version

    @property
    def in_use(self) -> GpuLibrary | None:
        """The file to judge: the winner, else the one that wiring would bring."""
        return self.winner or self.own


@dataclass(frozen=True)
class Trace:
    inventory: Inventory
    shell: Shell
    installed: InstalledFramework | None  # None for a plain program in an environment with no framework
    process: Process
    needs: tuple[NeededLibrary, ...]

    def __str__(self) -> str:
        return str(self.installed or "A CUDA program")

    @property
    def cuda(self) -> str | None:
        """The CUDA release in use: the loaded libraries', if it has the build's major, else the build's."""
        record = self.inventory.record
        expected = self.installed.build.cuda if self.installed else record.cuda if record else None
        releases = [need.in_use.cuda for need in self.needs if need.in_use and need.in_use.cuda]
        if not (self.installed and self.installed.build.bundled):  # it may ask for none that tells
            releases += self.inventory.cuda_releases
        return next(
            (cuda for cuda in releases if expected is None or major(cuda) == major(expected)), expected
        )
