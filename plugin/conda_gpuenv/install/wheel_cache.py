"""Our cache of wheels and sdists, by hash: vendors give different builds the same file name."""

from __future__ import annotations

import hashlib
import os
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path

from conda_gpuenv.credentials import conceal
from conda_gpuenv.indexes.download import Advance, Checksum, download, known_sha256
from conda_gpuenv.indexes.network import Network, local_path
from conda_gpuenv.indexes.vendors import locked_file_url
from conda_gpuenv.models.findings import Code, Refusal
from conda_gpuenv.models.plan import PipPackage
from conda_gpuenv.storage import cache_dir, recall, remember

FileSizes = Mapping[str, int]  # a path under site-packages → its size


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


def seems_cached(package: PipPackage) -> bool:
    return _place(_expected_sha256(package), package).is_file()


def find_file(package: PipPackage) -> Path | None:
    sha256 = _expected_sha256(package)
    path = _place(sha256, package)
    return path if Checksum(sha256).matches(path) else None


def download_file(network: Network, package: PipPackage, target: Path, advance: Advance) -> None:
    url = package.url or locked_file_url(network, package.name, package.filename, package.origin)
    if package.origin == "url":  # the user wrote it, and it may come from a lock
        url = conceal(url)
    download(network.get, url, target, Checksum(package.sha256), advance)


def add_file(network: Network, package: PipPackage, advance: Advance) -> Path:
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


def wheel_contents(wheel: Path) -> FileSizes:
    try:
        with zipfile.ZipFile(wheel) as archive:
            members = [member for member in archive.infolist() if not member.is_dir()]
    except zipfile.BadZipFile:
        message = f"{wheel.name} is not a valid wheel."
        raise Refusal.of(Code.INVALID_FILE, message, "Replace the file on the index.") from None
    sizes = {re.sub(r"^[^/]+\.data/(pure|plat)lib/", "", m.filename): m.file_size for m in members}
    # Installers move or rewrite the rest.
    return {path: size for path, size in sizes.items() if not re.match(r"[^/]+\.(data|dist-info)/", path)}


def is_intact(site_packages: Path | None, contents: FileSizes) -> bool:
    try:
        return all(os.path.getsize(f"{site_packages}/{path}") == n for path, n in contents.items() if n)
    except OSError:
        return False
