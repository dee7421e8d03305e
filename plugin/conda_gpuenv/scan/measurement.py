"""Measure any wheel or conda package, known to the catalog or not."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from conda_gpuenv.catalog.package_builds import (
    blank_build,
    find_package_build,
    is_judged,
    is_scanned,
    remember_scan,
    with_documents,
)
from conda_gpuenv.catalog.packages import packages
from conda_gpuenv.catalog.screening import LIBRARY_NAME, LOOSE_KERNELS, may_be_placeholder
from conda_gpuenv.models.build import Build, Source
from conda_gpuenv.models.kernels import Kernels, served_by_any
from conda_gpuenv.scan.archives import Member, installed_members, members
from conda_gpuenv.scan.contents import (
    read_text,
)
from conda_gpuenv.scan.core import with_likely_core
from conda_gpuenv.scan.demands import with_c_library, with_cuda, with_framework
from conda_gpuenv.scan.loose_kernels import read_loose_kernels
from conda_gpuenv.scan.package_files import (
    read_files,
)
from conda_gpuenv.storage import file_sha256

_REQUIRES_NVIDIA = re.compile(
    r"^Requires-Dist: *(nvidia.cu(da.runtime|da.nvrtc|blas|dnn|fft|rand|solver|sparse)(.cu\d+)?|cuda.toolkit)"
    r"(?![\w-])(?!.*\bextra\b)",
    re.M,
)
_FINDS_NVIDIA = re.compile(r"""(import|from) nvidia\b|["']nvidia(["'./]|[-_]cu)""")
# The files that an import may read first: those at the top of a package, and any that is named like a loader.
_LOADER = re.compile(r"(^[^/]+/[^/]+|__init__|\w*load\w*)\.(py|json)$", re.I)


def scan_package(
    name: str,
    version: str,
    source: Source,
    platform: str,
    path: Path | Sequence[Path],
    identities: Collection[str] = (),
) -> Build | None:
    """Scan a wheel, a conda package, an unpacked folder of either, or a list of installed files.

    Return None if it has no GPU code and links neither CUDA nor a framework, or if it is itself a framework
    or one of NVIDIA's libraries. The result is cached under `identities`: by default an archive's sha256.
    """
    identities = identities or _identities(path)
    if is_scanned(identities):
        return find_package_build(name, version, source, platform, identities)
    blank = blank_build(name, version, source, platform, identities)
    listing = partial(members, path) if isinstance(path, Path) else partial(installed_members, path)
    build = measure_package(blank, listing) if is_judged(name) else None
    remember_scan(identities, build)
    return with_documents(build) if build else None


def measure_package(blank: Build, listing: Callable[[], Iterator[Member]]) -> Build | None:
    """Fill in `blank` from a package's files. Of a known package only the core libraries are unpacked."""
    package = packages().get(blank.package)
    if package and package.advisory:
        return replace(blank, evidence="documented")
    build = replace(blank, evidence="measured")
    patterns = package.core if package else ()
    files = read_files(listing(), patterns or ("*",))
    is_core = bool(patterns and files.libraries)
    if patterns and not is_core:  # a release that keeps its code elsewhere
        files = read_files(listing(), ("*",))
    if not files.has_content and "Requires-Dist" not in files.metadata and may_be_placeholder(blank.version):
        return replace(build, placeholder=True) if files.metadata and blank.source != "conda" else None

    if is_core:
        build = with_cuda(with_framework(build, files.libraries, files), files.libraries, files)
        build = with_c_library(build, files.libraries)
    else:
        build = with_likely_core(build, files, listing)
        if files.has_loose_kernels and not (package or build.cuda) and (loose := _loose_kernels(listing())):
            return replace(build, optional_kernels=(*build.optional_kernels, ("its kernel files", loose)))
        # A known package with no CUDA in these files may have it in another, so it is no CPU build.
        if not build.cuda and (patterns or not build.framework or not files.libraries):
            return None
    if build.cuda and build.source != "conda" and _REQUIRES_NVIDIA.search(files.metadata):
        loaders = (member for member in listing() if _LOADER.search(member.name.removeprefix(files.root)))
        build = replace(
            build, needs_nvidia_wheels=any(_FINDS_NVIDIA.search(read_text(each)) for each in loaders)
        )
    return build


def _loose_kernels(listing: Iterator[Member]) -> Kernels | None:
    found = set()
    for member in listing:
        if member.name.endswith(LOOSE_KERNELS):
            with member.open() as stream:
                found.add(read_loose_kernels(stream))
    return served_by_any(found) if found - {Kernels()} else None


def _identities(path: Path | Sequence[Path]) -> list[str]:
    if isinstance(path, Path):
        return [file_sha256(path)] if path.is_file() else []
    libraries = [file for file in path if LIBRARY_NAME.search(file.name) and file.is_file()]
    return [file_stamps(libraries)] if libraries else []


def file_stamps(files: Iterable[Path]) -> str:
    """A cache key that changes when one of the files does."""
    return ";".join(f"{file}:{file.stat().st_size}:{file.stat().st_mtime_ns}" for file in files)
