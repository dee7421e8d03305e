"""One pass over a package's files: its own libraries, and NVIDIA's that it carries."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from conda_gpuenv.catalog.frameworks import frameworks
from conda_gpuenv.catalog.screening import LIBRARY_NAME, LOOSE_KERNELS
from conda_gpuenv.models.build import CUDNN
from conda_gpuenv.models.findings import Refusal
from conda_gpuenv.scan.archives import Member
from conda_gpuenv.scan.contents import (
    CUDNN_CORE,
    ScannedLibrary,
    component_in,
    matches,
    read_text,
    unhashed,
)
from conda_gpuenv.scan.reader import read_library

# Large libraries that many wheels carry, and that never hold CUDA code.
_PLAIN = re.compile(
    r"lib(scipy_)?(openblas|gfortran|gomp|quadmath|mkl_|icu|Qt\d|LLVM|clang|stdc\+\+|python\d)"
)
# A small library that has none of these is not worth parsing.
_SIGNS = (b".nv_fatb", b"libcu", b"libnv", b"cudart64", b"cublas64", b"cudnn", b"torch", b"3c10", b"_ZN2at")
_SMALL = 1 << 23


@dataclass
class PackageFiles:
    """What one pass over a package's files found."""

    libraries: list[ScannedLibrary] = field(default_factory=list)  # its own that were parsed
    library_names: set[str] = field(default_factory=set)
    own: set[str] = field(default_factory=set)  # the paths of all its own libraries
    metadata: str = ""
    root: str = ""  # what the names of its files start with
    conda_index: str = ""
    has_content: bool = False
    has_loose_kernels: bool = False

    def inside(self, name: str) -> str:
        """A file's path under site-packages."""
        return name.removeprefix(self.root).rpartition("site-packages/")[2]


def read_files(listing: Iterator[Member], patterns: Sequence[str]) -> PackageFiles:
    files = PackageFiles()
    prefixes = tuple(name for each in frameworks().values() for name in (*each.symbols, *each.exports))
    for member in listing:
        name = file_name(member.name)
        if member.name.endswith(".dist-info/METADATA"):
            root = member.name.removesuffix("/".join(member.name.split("/")[-2:]))
            if not files.metadata or len(root) < len(files.root):  # a vendored package's lies deeper
                files.metadata, files.root = read_text(member), root
        elif f"/{member.name}".endswith("/info/index.json"):
            files.conda_index = read_text(member)
        elif member.size and ".dist-info/" not in member.name:
            files.has_content = True
        files.has_loose_kernels |= name.endswith(LOOSE_KERNELS)
        if LIBRARY_NAME.search(name):
            files.library_names.add(name)
            if component_in(name) or _PLAIN.match(name):
                continue
            files.own.add(member.name)
            if matches(member.name, patterns):
                files.libraries += parse_library(member, prefixes, always="*" not in patterns)
    return files


def parse_library(member: Member, prefixes: tuple[str, ...] | None, always: bool) -> list[ScannedLibrary]:
    with member.open() as stream:
        if not always and member.size < _SMALL:
            content = stream.read()
            if not any(sign in content for sign in _SIGNS):
                return []
        with suppress(Refusal):  # linker scripts and test data bear such names too
            return [ScannedLibrary(member.name, *read_library(stream, member.label, prefixes))]
    return []


def loaded_names(library: ScannedLibrary, files: PackageFiles) -> set[str]:
    """NVIDIA's libraries that a library links or opens and that its package does not provide."""
    carried = carried_components(files)
    names = set()
    for name in (*library.binary.needed, *library.opens):
        if component := component_in(name):
            linked_from_outside = name in library.binary.needed and name not in files.library_names
            if component.name not in carried or linked_from_outside:
                names.add(name)
    return names


def carried_components(files: PackageFiles) -> set[str]:
    """A lone libcudnn is not carried: it only opens the libraries that do the work."""
    found = {component.name for name in files.library_names if (component := component_in(name))}
    has_cudnn = any(matches(unhashed(name), CUDNN_CORE) for name in files.library_names)
    return found if has_cudnn else found - {CUDNN}


def file_name(path: str) -> str:
    return path.rpartition("/")[2]
