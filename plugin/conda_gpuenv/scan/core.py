"""Tell a package's core from its optional parts, where no data file does."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from conda_gpuenv.catalog.frameworks import frameworks
from conda_gpuenv.models.build import Build
from conda_gpuenv.scan.archives import Member
from conda_gpuenv.scan.contents import (
    ScannedLibrary,
    component_in,
    likely_core,
    matches,
    read_bytes,
)
from conda_gpuenv.scan.demands import with_c_library, with_cuda, with_framework
from conda_gpuenv.scan.package_files import (
    PackageFiles,
    file_name,
    loaded_names,
    parse_library,
)
from conda_gpuenv.scan.python_code import library_use


def with_likely_core(build: Build, files: PackageFiles, listing: Callable[[], Iterator[Member]]) -> Build:
    """Judge a package by the libraries that it needs, where no data file names them."""
    relevant = [each for each in files.libraries if _uses_cuda(each, files) or _links_framework(each)]
    if not relevant:
        return build
    needed, optional = _needed_and_optional(relevant, files, listing)
    deciding = [library for library in relevant if library not in optional]
    if not deciding:
        deciding = likely_core([library for library in optional if library.kernels]) or optional
        build = replace(build, optional=True, doubt="Its import does without that part.")
    with_kernels = [library for library in deciding if library.kernels]
    core = likely_core([library for library in with_kernels if library in needed] or with_kernels)
    core = core or [library for library in deciding if loaded_names(library, files)]
    build = with_cuda(with_framework(build, deciding, files), core, files)
    build = with_c_library(build, [*core, *(library for library in files.libraries if library in needed)])
    others = {file_name(each.name): each.kernels for each in relevant if each.kernels and each not in core}
    build = replace(build, optional_kernels=tuple(others.items()))
    if build.optional or not core or all(library in needed for library in core):
        return build
    if others:
        return replace(build, doubt="Its files do not show which of its libraries it needs.")
    links_cuda = all(any(map(component_in, library.binary.needed)) for library in core)
    if not (with_kernels or (links_cuda and len(core) == len(files.own))):
        return replace(build, doubt="Its files do not show whether it can do without CUDA.")
    return build


def _needed_and_optional(
    libraries: Sequence[ScannedLibrary], files: PackageFiles, listing: Callable[[], Iterator[Member]]
) -> tuple[list[ScannedLibrary], list[ScannedLibrary]]:
    """Those that the package is seen to need, and those that it is seen to do without."""
    sources, links = {}, {files.inside(each.name): each.binary.needed for each in files.libraries}
    for member in listing():
        path = files.inside(member.name)
        if path.endswith(".py"):
            sources[path] = read_bytes(member)
        elif member.name in files.own and path not in links:
            links[path] = tuple(
                name for each in parse_library(member, None, always=True) for name in each.binary.needed
            )
    paths = [files.inside(library.name) for library in libraries]
    use, needed, optional = library_use(sources, links, paths), [], []
    for library, path in zip(libraries, paths, strict=True):
        if path in use.needed:
            needed.append(library)
        elif path in use.optional or _is_for_one_card(library):
            optional.append(library)
    return needed, optional


def _is_for_one_card(library: ScannedLibrary) -> bool:
    targets = (*library.kernels.cubins, *library.kernels.ptx) if library.kernels else ()
    return bool(targets) and all(target.endswith("a") for target in targets)


def _uses_cuda(library: ScannedLibrary, files: PackageFiles) -> bool:
    return bool(library.kernels or loaded_names(library, files))


def _links_framework(library: ScannedLibrary) -> bool:
    exports = [pattern for framework in frameworks().values() for pattern in framework.exports]
    return bool(library.symbols.undefined) or any(matches(name, exports) for name in library.binary.needed)
