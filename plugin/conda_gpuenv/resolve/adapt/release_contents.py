"""Look into a package's releases, by a few small requests each, without installing them."""

from __future__ import annotations

import re
import tarfile
import zipfile
from bisect import bisect_left
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from conda_gpuenv.indexes.metadata import open_file, open_wheel
from conda_gpuenv.indexes.network import Network
from conda_gpuenv.resolve.releases import Release, releases_of
from conda_gpuenv.storage import recall, remember

# Defined, assigned, imported or listed for a lazy import. A mention in a comment is none of these.
_DEFINED = r"""^\s*(?:(?:def|class) {0}\b|{0}\s*(?:[:=,)]|$)|(?:from|import) [^#\n]*\b{0}\b)|["']{0}["']"""


def holds_module(network: Network, requirement: Requirement, module: str, day: date | None) -> bool:
    """Whether the release that the requirement would get on the day is seen to hold a top-level module."""
    releases = [
        r
        for r in _releases(network, requirement.name, stable=False)
        if requirement.specifier.contains(r.version, True)
    ]
    releases = [r for r in releases if not r.version.is_prerelease] or releases
    by_then = [release for release in releases if (release.day or date.min) <= (day or date.max)]
    return bool(releases) and _has(network, by_then[-1] if by_then else releases[0], module, "")


def nearest_release_with(
    network: Network, package: str, installed: str, module: str, name: str
) -> Version | None:
    """The release next to the installed one in which the module has the name. An earlier one is preferred."""
    now = Version(Version(installed).public)
    releases = [release for release in _releases(network, package, stable=True) if _wheel(release)]

    def has(release: Release) -> bool:
        return _has(network, release, module, name)

    earlier, later = (
        [r for r in reversed(releases) if r.version < now],
        [r for r in releases if r.version > now],
    )
    # A name that the source still mentions is dropped in a way that reading cannot see.
    if any(has(release) for release in releases if release.version == now):
        return None
    return _first(earlier, has) or _first(later, has)


def _first(releases: Sequence[Release], has: Callable[[Release], bool]) -> Version | None:
    """A name lives through a run of releases. Widening strides find the run, and halving finds its edge."""
    start = place = 0
    while place < len(releases):
        if has(releases[place]):
            return releases[bisect_left(releases, True, start, place, key=has)].version
        start, place = place + 1, max(place + 1, min(place * 3 // 2, len(releases) - 1))
    return None


def _releases(network: Network, name: str, *, stable: bool) -> list[Release]:
    found = releases_of(network, canonicalize_name(name))
    return [found[v] for v in sorted(found) if not (found[v].is_yanked or (stable and v.is_prerelease))]


def _wheel(release: Release) -> str | None:
    wheels = [file for file in release.files if file.filename.endswith(".whl")]
    best = min(wheels, key=lambda file: ("linux" not in file.filename, file.filename), default=None)
    return best.url if best else None


def _has(network: Network, release: Release, module: str, name: str) -> bool:
    key = (release.files[0].identity, module, name)
    known: bool | None = recall("contents", key)
    if known is None:
        wheel = _wheel(release)
        known = (
            _wheel_has(network, wheel, module, name)
            if wheel
            else _sdist_has(network, release.files[0].url, module)
        )
        remember("contents", key, known)
    return known


def _wheel_has(network: Network, url: str, module: str, name: str) -> bool:
    path = module.replace(".", "/")
    with open_wheel(network, url) as wheel:
        files = {re.sub(r"^[^/]+\.data/(?:pure|plat)lib/", "", file): file for file in wheel.namelist()}
        inner = f"{path}/{name}".rstrip("/")
        if any(file.startswith((f"{inner}/", f"{inner}.")) for file in files):
            return True
        source = files.get(f"{path}.py") or files.get(f"{path}/__init__.py")
        if not (name and source):
            return False
        texts = [wheel.read(source).decode(errors="replace")]
        for starred in re.findall(r"^from ([\w.]+) import \*", texts[0], re.M):
            other = (source.rpartition("/")[0] if starred.startswith(".") else "") + starred.replace(".", "/")
            names = (files.get(f"{other}.py"), files.get(f"{other}/__init__.py"))
            texts += [wheel.read(file).decode(errors="replace") for file in names if file]
    return any(re.search(_DEFINED.format(re.escape(name)), text, re.M) for text in texts)


def _sdist_has(network: Network, url: str, module: str) -> bool:
    """A compiled module's source is often spelt otherwise: shared_array.c for SharedArray."""
    names: list[str] = []
    with suppress(OSError, EOFError, tarfile.TarError, zipfile.BadZipFile), open_file(network, url) as stream:
        if url.partition("#")[0].endswith(".zip"):
            names = zipfile.ZipFile(stream).namelist()
        else:
            with tarfile.open(fileobj=stream) as archive:
                names = archive.getnames()
    parts = {part.partition(".")[0] for name in names for part in name.split("/")[1:3]}
    return module.replace("_", "").lower() in {part.replace("_", "").lower() for part in parts}
