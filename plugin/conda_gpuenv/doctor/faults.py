"""A fault is a finding with the remedies that `doctor --fix` applies for it."""

from __future__ import annotations

from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from conda_gpuenv.models.build import Build
from conda_gpuenv.models.findings import Code, Finding
from conda_gpuenv.prefix.environment import InstalledPackage
from conda_gpuenv.wording import command


@dataclass(frozen=True)
class Wire:
    """Write the link folder, the scripts and the loader."""


@dataclass(frozen=True)
class Accept:
    """Record the frameworks as pip has left them."""


@dataclass(frozen=True)
class Provide:
    """Install a component, in a version that suits `build`, which is a framework's or any other package's."""

    component: str
    build: Build


@dataclass(frozen=True)
class Install:
    manager: str
    requirement: str


@dataclass(frozen=True)
class Reinstall:
    package: InstalledPackage


@dataclass(frozen=True)
class Remove:
    package: InstalledPackage


@dataclass(frozen=True)
class Replace:
    """Take a release of the package that fits the machine and the rest of the environment."""

    package: InstalledPackage


@dataclass(frozen=True)
class Repoint:
    """Lead a library's search path from `others` to its own environment."""

    package: InstalledPackage
    library: Path
    others: tuple[Path, ...]


Remedy = Repoint | Wire | Accept | Provide | Install | Reinstall | Remove | Replace


@dataclass(frozen=True, kw_only=True)
class LibrariesMissing(Finding):
    code: Code = Code.LIBRARY_MISSING
    libraries: tuple[str, ...]  # their file names


@dataclass(frozen=True)
class Fault:
    finding: Finding
    remedies: tuple[Remedy, ...] = ()  # empty where only the user can cure it

    @property
    def needs_packages(self) -> bool:
        return not {Wire(), Accept()}.issuperset(self.remedies)


def doctor_command(prefix: Path, *flags: object) -> str:
    program = ("conda", "gpuenv") if find_spec("conda") else ("python", "-m", "conda_gpuenv")
    return command(*program, "doctor", "-p", prefix, *flags)


def fix_hint(prefix: Path, effect: str) -> str:
    return f"Run {doctor_command(prefix, '--fix')} to {effect}."
