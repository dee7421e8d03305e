"""A conda environment or a virtualenv, read from its files. Nothing in it is run or imported."""

from __future__ import annotations

import csv
import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Literal

from packaging.utils import canonicalize_name

from conda_gpuenv.catalog.frameworks import Framework, frameworks
from conda_gpuenv.catalog.libraries import components
from conda_gpuenv.machine.host import host_platform
from conda_gpuenv.models.findings import Code, Refusal
from conda_gpuenv.models.versions import numbers, series
from conda_gpuenv.runtime.loader.layout import Layout

PLACEHOLDER = "conda-gpuenv"  # the INSTALLER of a distribution that only says that its name is provided
_UNSET = "***unset***"  # what `conda env config vars unset` leaves in place of a value
_MOST_PACKAGES = 1024


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""


def _read_json(path: Path) -> Mapping[str, Any]:
    return _parsed_json(_read(path))


# By their text, so never stale. One change takes a dozen snapshots of an environment.
@lru_cache(_MOST_PACKAGES)
def _parsed_json(text: str) -> Mapping[str, Any]:
    try:
        return dict(json.loads(text))
    except (ValueError, TypeError):
        return {}


@lru_cache(_MOST_PACKAGES)
def _recorded_files(text: str) -> tuple[str, ...]:
    return tuple(row[0].replace("\\", "/") for row in csv.reader(text.splitlines()) if row)


def requirement_name(text: str) -> str:
    """The normalised name in a pip requirement, or in a match spec without a channel. It never raises."""
    return canonicalize_name(re.split(r"[^\w.-]", text.strip(), maxsplit=1)[0])


@dataclass(frozen=True)
class InstalledPackage:
    """An installed package. Its details are read on first use; damaged ones count as empty."""

    name: str
    version: str
    manager: Literal["conda", "pip"]
    metadata: Path  # the file in conda-meta, or the .dist-info folder
    build: str = ""

    def __str__(self) -> str:
        return f"{self.name} {self.version} ({self.manager})"

    @cached_property
    def conda_record(self) -> Mapping[str, Any]:
        return _read_json(self.metadata)

    @property
    def direct_url(self) -> Mapping[str, Any]:
        """Where pip got a package that came from no index (PEP 610)."""
        return _read_json(self.metadata / "direct_url.json")

    @property
    def commit(self) -> str | None:
        """Of a package that was built from a repository."""
        return self.direct_url.get("vcs_info", {}).get("commit_id") or None

    @cached_property
    def requires(self) -> tuple[str, ...]:
        """Match specs, or PEP 508 requirements."""
        if self.manager == "conda":
            return tuple(self.conda_record.get("depends", ()))
        headers = _read(self.metadata / "METADATA").partition("\n\n")[0]
        return tuple(re.findall(r"^Requires-Dist: *(.+)", headers, re.M))

    @cached_property
    def files(self) -> tuple[str, ...]:
        """Relative to `root`, with forward slashes."""
        if self.manager == "conda":
            return tuple(file.replace("\\", "/") for file in self.conda_record.get("files", ()))
        return _recorded_files(_read(self.metadata / "RECORD"))

    @cached_property
    def root(self) -> Path:
        return self.metadata.parent.parent if self.manager == "conda" else self.metadata.parent

    def lists(self, path: Path) -> bool:
        return path.is_relative_to(self.root) and path.relative_to(self.root).as_posix() in self.files


@dataclass(frozen=True)
class LibraryFile:
    path: Path
    component: str


class Environment:
    """A snapshot: each part is read once, so make a new one after a change."""

    def __init__(self, prefix: Path) -> None:
        self.prefix = Path(os.path.abspath(prefix))

    @classmethod
    def existing(cls, prefix: Path) -> Environment:
        """Return the environment at `prefix`. Raises Refusal if there is none."""
        environment = cls(prefix)
        if environment.is_conda or environment.is_virtualenv:
            return environment
        state = "is neither a conda environment nor a virtualenv" if prefix.exists() else "does not exist"
        raise Refusal.of(
            Code.INVALID_PREFIX, f"{prefix} {state}.", "`conda env list` shows the environments."
        )

    @property
    def is_conda(self) -> bool:
        return (self.prefix / "conda-meta").is_dir()

    @property
    def is_virtualenv(self) -> bool:
        return not self.is_conda and (self.prefix / "pyvenv.cfg").is_file()

    @property
    def sees_base_packages(self) -> bool:
        """Whether it is a virtualenv made with --system-site-packages."""
        return "include-system-site-packages = true" in _read(self.prefix / "pyvenv.cfg")

    @cached_property
    def is_windows(self) -> bool:
        signs = ("python.exe", "Scripts/python.exe", "Library/bin")
        return os.name == "nt" or any((self.prefix / sign).exists() for sign in signs)

    @property
    def platform(self) -> str:
        return "win-64" if self.is_windows else host_platform()

    @property
    def python(self) -> Path | None:
        places = ("python.exe", "Scripts/python.exe") if self.is_windows else ("bin/python",)
        return next((self.prefix / place for place in places if (self.prefix / place).exists()), None)

    @cached_property
    def python_version(self) -> str | None:
        if "python" in self.conda_packages:
            return self.conda_packages["python"].version
        match = re.search(r"^version(?:_info)? *= *(\d+(?:\.\d+)+)", _read(self.prefix / "pyvenv.cfg"), re.M)
        return match[1] if match else None

    @cached_property
    def site_packages(self) -> Path | None:
        # After a change of Python the old version's folder stays, and conda links python3.1 to python3.10.
        version = series(self.python_version) if self.python_version else "3."
        pattern = "Lib/site-packages" if self.is_windows else f"lib/python{version}*/site-packages"
        found = [folder for folder in self.prefix.glob(pattern) if not folder.parent.is_symlink()]
        return max(found, key=lambda folder: numbers(folder.parent.name.removeprefix("python")), default=None)

    @cached_property
    def conda_packages(self) -> dict[str, InstalledPackage]:
        found = {}
        for file in sorted(self.prefix.glob("conda-meta/*-*-*.json")):
            name, version, build = file.stem.rsplit("-", 2)
            found[name] = InstalledPackage(name, version, "conda", file, build)
        return found

    @cached_property
    def config_vars(self) -> dict[str, str]:
        """The variables that `conda env config vars` has set. A damaged file counts as empty."""
        values = _read_json(self.prefix / "conda-meta" / "state").get("env_vars")
        if not isinstance(values, dict):
            return {}
        return {name: str(value) for name, value in values.items() if value != _UNSET}

    @cached_property
    def placeholders(self) -> set[Path]:
        """The .dist-info folders that we wrote for pip and uv. They are not among the `distributions`."""
        folders = self.site_packages.glob("*-*.dist-info") if self.site_packages else ()
        return {folder for folder in folders if _read(folder / "INSTALLER").strip() == PLACEHOLDER}

    @cached_property
    def distributions(self) -> dict[str, InstalledPackage]:
        """Every Python distribution by normalised name, those inside conda packages too."""
        found: dict[str, InstalledPackage] = {}
        for folder in sorted(self.site_packages.glob("*-*.dist-info")) if self.site_packages else ():
            name, _, version = folder.stem.rpartition("-")
            name = canonicalize_name(name)
            if folder not in self.placeholders:
                found[name] = InstalledPackage(name, version, "pip", folder)
        return found

    @cached_property
    def wheels(self) -> dict[str, InstalledPackage]:
        """The distributions that conda did not install."""
        return {
            name: package
            for name, package in self.distributions.items()
            if not self._installed_by_conda(package)
        }

    def _installed_by_conda(self, distribution: InstalledPackage) -> bool:
        if installer := _read(distribution.metadata / "INSTALLER").strip():
            return installer == "conda"
        # Some conda packages name no installer. The one of the same name is the likeliest.
        packages = sorted(self.conda_packages.values(), key=lambda each: each.name != distribution.name)
        return any(package.lists(distribution.metadata / "METADATA") for package in packages)

    def packages_of(self, framework: Framework) -> list[InstalledPackage]:
        """The installed packages that hold `framework` or a part of it, wheels first."""
        wheels = [self.wheels[name] for name in sorted(framework.distributions) if name in self.wheels]
        return wheels + [self.conda_packages[n] for n in framework.conda.packages if n in self.conda_packages]

    @property
    def frameworks(self) -> list[Framework]:
        return [framework for framework in frameworks().values() if self.packages_of(framework)]

    def prefers_conda(self, framework: Framework) -> bool:
        """Whether conda's libraries suit `framework` better than NVIDIA's wheels, where both are there."""
        packages = self.packages_of(framework)
        requirements = (r for package in packages if package.manager == "pip" for r in package.requires)
        return bool(packages) and not any(r.startswith(("nvidia", "cuda-toolkit")) for r in requirements)

    def layout(self, framework: Framework | None = None) -> Layout:
        """Return the loader's search for `framework`'s libraries, or with None, the link folder's."""
        patterns = {
            name: list(component.windows if self.is_windows else component.linux)
            for name, component in components().items()
        }
        conda_first = all(map(self.prefers_conda, [framework] if framework else self.frameworks))
        site_packages = str(self.site_packages) if self.site_packages else None
        return Layout(str(self.prefix), site_packages, patterns, self.is_windows, conda_first)

    @cached_property
    def libraries(self) -> tuple[LibraryFile, ...]:
        """Every GPU library file and link to one, second copies too, in order of priority."""
        layout = self.layout()
        return tuple(
            LibraryFile(Path(folder, name), component)
            for folder in layout.library_folders()
            for component, names in layout.files_in(folder).items()
            for name in names
        )

    def owners(self, path: Path) -> list[InstalledPackage]:
        """The packages that list `path`. Of two, one has overwritten the other."""
        return [p for p in (*self.conda_packages.values(), *self.wheels.values()) if p.lists(path)]
