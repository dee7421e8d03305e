"""Hold some packages to the files that find-links offers, which uv's command line cannot."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Literal

from packaging.version import Version

from conda_gpuenv.indexes.index import IndexFile, linked_files
from conda_gpuenv.indexes.network import Network
from conda_gpuenv.models.findings import Code, Refusal
from conda_gpuenv.models.machine import Machine
from conda_gpuenv.models.plan import PipPackage
from conda_gpuenv.models.versions import series
from conda_gpuenv.resolve.releases import releases_of
from conda_gpuenv.resolve.wheel_tags import best_wheel


def _linked(network: Network, name: str) -> dict[Version, list[IndexFile]]:
    """The files of each release that find-links offers; none for a release that only an index has."""
    urls = {file.url for page in network.settings.find_links for file in linked_files(network, page, name)}
    return {v: [file for file in r.files if file.url in urls] for v, r in releases_of(network, name).items()}


def without_other_releases(network: Network, names: Iterable[str]) -> Iterator[str]:
    """Constraints for uv. `!=1.0` would also bar a linked `1.0+cu121`, so such a release stays."""
    for name in names:
        releases = _linked(network, name)
        offered = {version.public for version, files in releases.items() if files}
        yield from (f"{name}!={version}" for version in releases if version.public not in offered)


def from_links(network: Network, package: PipPackage, python: str, machine: Machine) -> PipPackage:
    """The linked file, where an index has a release of the same number."""
    files = _linked(network, package.name).get(Version(package.version), [])
    sdists = [file for file in files if not file.filename.endswith(".whl")]
    wheel = best_wheel(files, series(python), machine.platform, machine.glibc)
    if (file := wheel or next(iter(sdists), None)) is None:
        message = (
            f"{package.name} may come only from its own index, which has no {package.version} that fits."
        )
        raise Refusal.of(
            Code.UNSATISFIABLE, message, "Pin a version that it has for this Python and platform."
        )
    kind: Literal["wheel", "sdist"] = "wheel" if wheel else "sdist"
    return replace(
        package, kind=kind, filename=file.filename, sha256=file.sha256, size=file.size, url=file.url
    )
