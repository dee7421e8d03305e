"""Which PyPI distributions the packages of a conda solution provide."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import cache

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from conda_gpuenv.catalog import read_data
from conda_gpuenv.models.plan import CondaPackage
from conda_gpuenv.storage import recall, remember

NUMPY = "numpy"  # compiled packages from conda and from PyPI link to it alike, and declare no upper bound


@cache
def _renamed() -> dict[str, list[str]]:
    return read_data("pypi-names.toml")


def sharing_files() -> list[set[str]]:
    """The groups of distributions that install the same modules, such as OpenCV's four."""
    return [set(names) for names in _renamed().values() if len(names) > 1]


def pypi_name(conda_name: str) -> str:
    return canonicalize_name(_renamed().get(conda_name, [conda_name])[0])


def conda_name(pypi_name: str) -> str:
    return next((name for name, names in _renamed().items() if pypi_name in names), pypi_name)


def known_names() -> dict[str, list[str]]:
    """By `file_of`, the distributions of the conda packages that held others than their names suggest."""
    return dict(recall("pypi-names", "") or {})


def remember_names(found: Mapping[str, list[str]]) -> None:
    remember("pypi-names", "", {**known_names(), **found})


def file_of(package: CondaPackage) -> str:
    return f"{package.filename} {package.sha256 or package.md5}"


def provided_by(packages: Iterable[CondaPackage], learnt: Mapping[str, list[str]]) -> dict[str, CondaPackage]:
    """Distribution name → package. `learnt` holds the names that fetched packages really have."""
    provided: dict[str, CondaPackage] = {}
    for package in packages:
        if package.needs_python and _is_pep_440(package.version):
            found = learnt.get(file_of(package), [])
            for name in [*_renamed().get(package.name, []), *found] or [package.name]:
                provided.setdefault(canonicalize_name(name), package)
    return provided


def _is_pep_440(version: str) -> bool:
    try:
        Version(version)
    except InvalidVersion:
        return False
    return True
