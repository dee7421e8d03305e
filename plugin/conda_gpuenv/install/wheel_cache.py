"""Our cache of wheels and sdists, by hash: vendors give different builds the same file name."""

from __future__ import annotations

import hashlib
import os
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path

from conda_gpuenv.credentials import conceal
from conda_gpuenv.indexes.download import Advance, Checksum, download, known_sha256
from conda_gpuenv.indexes.network import Network, local_path
from conda_gpuenv.indexes.vendors import locked_file_url
from conda_gpuenv.models.findings import Code, Refusal
from conda_gpuenv.models.plan import PipPackage
from conda_gpuenv.split_wheels import installed_path, large_files, read_manifest, split
from conda_gpuenv.storage import cache_dir, recall, remember

FileSizes = Mapping[str, int]  # a path → its size
_LARGE_WHEEL = 20_000_000
_OUTSIDE = re.compile(r"[^/]+\.data/(data|headers)/(.+)")


def wheel_folder() -> Path:
    return cache_dir().absolute() / "wheels"


def entry_name(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()[:24]


def _place(key: str, package: PipPackage) -> Path:
    return wheel_folder() / entry_name(key) / package.filename


def _expected_sha256(package: PipPackage) -> str:
    """The plan's hash; where the index gave none, that of the file at its URL, if we know it."""
    if package.sha256:
        return package.sha256
    if path := local_path(package.url):
        return known_sha256(path) if path.is_file() else ""
    return str(recall("downloads", [package.url, package.size]) or "")


def _split_place(whole: Path) -> Path:
    return whole.parent / "split" / whole.name


def _is_worth_splitting(whole: Path) -> bool:
    is_large = whole.suffix == ".whl" and whole.stat().st_size > _LARGE_WHEEL
    return is_large and os.access(whole.parent, os.W_OK)


def seems_cached(package: PipPackage) -> bool:
    whole = _place(_expected_sha256(package), package)
    return whole.is_file() or _split_place(whole).is_file()


def find_whole(package: PipPackage) -> Path | None:
    """The file as it was published. Of a large wheel that is not kept."""
    sha256 = _expected_sha256(package)
    path = _place(sha256, package)
    return path if Checksum(sha256).matches(path) else None


def find_file(package: PipPackage) -> Path | None:
    """The file to install or to scan, which may be a split wheel."""
    rest = _split_place(_place(_expected_sha256(package), package))
    with suppress(OSError):
        manifest = read_manifest(rest)
        if manifest and Checksum(manifest.rest_sha256).matches(rest):
            return rest if all(file.is_intact() for file in manifest.files.values()) else None
        whole = find_whole(package)
        return whole if whole and not _is_worth_splitting(whole) else None
    return None


def published_sha256(file: Path) -> str:
    manifest = read_manifest(file)
    return manifest.whole_sha256 if manifest else known_sha256(file)


def download_file(network: Network, package: PipPackage, target: Path, advance: Advance) -> None:
    url = package.url or locked_file_url(network, package.name, package.filename, package.origin)
    if package.origin == "url":  # the user wrote it, and it may come from a lock
        url = conceal(url)
    download(network.get, url, target, Checksum(package.sha256), advance)


def add_file(network: Network, package: PipPackage, advance: Advance) -> Path:
    if whole := find_whole(package):
        advance(package.size)
    else:
        whole = _add_whole(network, package, advance)
    if not _is_worth_splitting(whole):
        return whole
    with _reading(whole):
        split(whole, known_sha256(whole), _split_place(whole), lambda: advance(0))
    whole.unlink()
    return _split_place(whole)


def _add_whole(network: Network, package: PipPackage, advance: Advance) -> Path:
    arrived = _place(package.sha256 or package.url, package)
    download_file(network, package, arrived, advance)
    if package.sha256:
        return arrived
    sha256 = known_sha256(arrived)
    path = _place(sha256, package)
    path.parent.mkdir(exist_ok=True)
    os.replace(arrived, path)
    arrived.parent.rmdir()
    remember("downloads", [package.url, package.size], sha256)
    return path


@contextmanager
def _reading(wheel: Path) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, EOFError):
        message = f"{wheel.name} is not a valid wheel."
        raise Refusal.of(Code.INVALID_FILE, message, "Replace the file on the index.") from None


@lru_cache(1024)
def _members(wheel: Path, modified: int) -> FileSizes:
    with _reading(wheel), zipfile.ZipFile(wheel) as archive:
        sizes = {member.filename: member.file_size for member in archive.infolist() if not member.is_dir()}
    return sizes | {name: file.size for name, file in large_files(wheel).items()}


def wheel_contents(wheel: Path) -> FileSizes:
    members = _members(wheel, wheel.stat().st_mtime_ns)
    return {path: size for name, size in members.items() if (path := installed_path(name))}


def wheel_data(wheel: Path) -> list[str]:
    """The files that a wheel puts outside site-packages, relative to the prefix."""
    found = filter(None, map(_OUTSIDE.fullmatch, _members(wheel, wheel.stat().st_mtime_ns)))
    # Installers differ on the folders between these two.
    return [f"include/{each[2]}" if each[1] == "headers" else each[2] for each in found]


def is_intact(site_packages: Path | None, contents: FileSizes) -> bool:
    try:
        return all(os.path.getsize(f"{site_packages}/{path}") == n for path, n in contents.items() if n)
    except OSError:
        return False
