"""A project's releases on the user's indexes: when each came out, and for which Pythons it has a file."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property

from packaging.requirements import Requirement
from packaging.version import InvalidVersion, Version

from conda_gpuenv.indexes.index import IndexFile, configured_files
from conda_gpuenv.indexes.network import Network
from conda_gpuenv.models.machine import Machine
from conda_gpuenv.resolve.wheel_tags import admits, best_wheel

_COMPILED = re.compile(r"(?<!-any)\.whl$")
_VERSION = re.compile(r"-(?:([^-]+)-.*\.whl|(.+?)\.(?:tar\.\w+|tgz|zip))$")


@dataclass(frozen=True, eq=False)
class Release:
    version: Version
    files: list[IndexFile]
    is_compiled: bool = False  # it has wheels for a platform, or lies between releases that have
    requirements: dict[object, list[Requirement]] = field(
        default_factory=dict
    )  # as read, by Python and extras

    @cached_property
    def day(self) -> date | None:
        """None where the index gives no upload times."""
        first = min((file.uploaded for file in self.files if file.uploaded), default=None)
        return date.fromisoformat(first) if first else None

    @property
    def is_yanked(self) -> bool:
        return all(file.yanked for file in self.files)

    @property
    def has_platform_wheels(self) -> bool:
        return any(_COMPILED.search(file.filename) for file in self.files)

    @property
    def sdist(self) -> IndexFile | None:
        return next((file for file in self.files if not file.filename.endswith(".whl")), None)

    def wheel(self, python: str, machine: Machine) -> IndexFile | None:
        return best_wheel(self.files, python, machine.platform, machine.glibc)

    def installs_on(self, python: str, machine: Machine) -> bool:
        """Whether it has a wheel for the Python series, or is only ever published as source."""
        if self.wheel(python, machine):
            return True
        sdists = [file for file in self.files if not file.filename.endswith(".whl")]
        return not self.is_compiled and any(admits(file.requires_python, python) for file in sdists)


def is_read(network: Network, name: str) -> bool:
    """Whether this run has read the project's releases already."""
    return f"releases of {name}" in network.pages


def releases_of(network: Network, name: str) -> dict[Version, Release]:
    key = f"releases of {name}"
    if key not in network.pages:
        files: dict[str, list[IndexFile]] = {}
        # The name's own length tells where the version starts. Old sdists have hyphens in both.
        for file in configured_files(network, name):
            if found := _VERSION.match(file.filename, len(name)):
                files.setdefault(found[1] or found[2], []).append(file)
        by_version: dict[Version, list[IndexFile]] = {}
        for text, own in files.items():
            with suppress(InvalidVersion):
                by_version.setdefault(Version(text), []).extend(own)
        compiled = sorted(v for v, own in by_version.items() if Release(v, own).has_platform_wheels)
        network.pages[key] = {
            version: Release(version, own, bool(compiled) and compiled[0] <= version <= compiled[-1])
            for version, own in by_version.items()
        }
    known: dict[Version, Release] = network.pages[key]
    return known
