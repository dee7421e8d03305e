"""How much of a plan is still to be downloaded. It only looks for files, and checks no hash."""

from __future__ import annotations

from collections.abc import Iterable

from conda_gpuenv.install import wheel_cache
from conda_gpuenv.install.fetch import conda_cache
from conda_gpuenv.models.plan import CondaPackage, PipPackage


def bytes_to_download(packages: Iterable[CondaPackage | PipPackage]) -> int:
    return sum(package.size for package in packages if package.size and not _is_here(package))


def _is_here(package: CondaPackage | PipPackage) -> bool:
    if isinstance(package, CondaPackage):
        return (package.url or package.channel).startswith("file:") or conda_cache.seems_cached(package)
    return package.url.startswith("file:") or wheel_cache.seems_cached(package)
