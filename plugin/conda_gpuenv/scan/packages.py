"""Measure any wheel or conda package, known to the catalog or not."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from conda_gpuenv.catalog.classify import cuda_in
from conda_gpuenv.catalog.cuda import cuda_of_ptx
from conda_gpuenv.catalog.frameworks import Framework, frameworks
from conda_gpuenv.catalog.package_builds import (
    blank_build,
    find_package_build,
    is_judged,
    is_scanned,
    remember_scan,
    with_documents,
)
from conda_gpuenv.catalog.packages import packages
from conda_gpuenv.catalog.screening import LIBRARY_NAME, may_be_placeholder
from conda_gpuenv.catalog.sonames import cuda_majors_of
from conda_gpuenv.models.build import CUDNN, Build, Source
from conda_gpuenv.models.findings import Refusal
from conda_gpuenv.models.versions import major, series
from conda_gpuenv.scan import statements
from conda_gpuenv.scan.archives import Member, installed_members, members
from conda_gpuenv.scan.builds import first_cuda
from conda_gpuenv.scan.contents import (
    CUDNN_CORE,
    Contents,
    ScannedLibrary,
    component_in,
    kernels_by_cuda,
    kernels_of,
    likely_core,
    matches,
    read_bytes,
    read_text,
    unhashed,
)
from conda_gpuenv.scan.python_code import library_use
from conda_gpuenv.scan.reader import read_library
from conda_gpuenv.storage import file_sha256

# Large libraries that many wheels carry, and that never hold CUDA code.
_PLAIN = re.compile(
    r"lib(scipy_)?(openblas|gfortran|gomp|quadmath|mkl_|icu|Qt\d|LLVM|clang|stdc\+\+|python\d)"
)
# A small library that has none of these is not worth parsing.
_SIGNS = (b".nv_fatb", b"libcu", b"libnv", b"cudart64", b"cublas64", b"cudnn", b"torch", b"3c10", b"_ZN2at")
_SMALL = 1 << 23
_REQUIRES_NVIDIA = re.compile(
    r"^Requires-Dist: *(nvidia.cu(da.runtime|da.nvrtc|blas|dnn|fft|rand|solver|sparse)(.cu\d+)?|cuda.toolkit)"
    r"(?![\w-])(?!.*\bextra\b)",
    re.M,
)
_FINDS_NVIDIA = re.compile(r"""(import|from) nvidia\b|["']nvidia(["'./]|[-_]cu)""")
# The files that an import may read first: those at the top of a package, and any that is named like a loader.
_LOADER = re.compile(r"(^[^/]+/[^/]+|__init__|\w*load\w*)\.(py|json)$", re.I)


@dataclass
class _Files:
    """What one pass over a package's files found."""

    libraries: list[ScannedLibrary] = field(default_factory=list)  # its own that were parsed
    library_names: set[str] = field(default_factory=set)
    own: set[str] = field(default_factory=set)  # the paths of all its own libraries
    metadata: str = ""
    root: str = ""  # what the names of its files start with
    conda_index: str = ""
    has_content: bool = False

    def inside(self, name: str) -> str:
        """A file's path under site-packages."""
        return name.removeprefix(self.root).rpartition("site-packages/")[2]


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
    files = _read(listing(), patterns or ("*",))
    is_core = bool(patterns and files.libraries)
    if patterns and not is_core:  # a release that keeps its code elsewhere
        files = _read(listing(), ("*",))
    if not files.has_content and "Requires-Dist" not in files.metadata and may_be_placeholder(blank.version):
        return replace(build, placeholder=True) if files.metadata and blank.source != "conda" else None

    if is_core:
        build = _with_cuda(_with_framework(build, files.libraries, files), files.libraries, files)
        build = _with_c_library(build, files.libraries)
    else:
        build = _with_likely_core(build, files, listing)
        # A known package with no CUDA in these files may have it in another, so it is no CPU build.
        if not build.cuda and (patterns or not build.framework or not files.libraries):
            return None
    if build.cuda and build.source != "conda" and _REQUIRES_NVIDIA.search(files.metadata):
        loaders = (member for member in listing() if _LOADER.search(member.name.removeprefix(files.root)))
        build = replace(
            build, needs_nvidia_wheels=any(_FINDS_NVIDIA.search(read_text(each)) for each in loaders)
        )
    return build


def _with_likely_core(build: Build, files: _Files, listing: Callable[[], Iterator[Member]]) -> Build:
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
    core = core or [library for library in deciding if _loaded_names(library, files)]
    build = _with_cuda(_with_framework(build, deciding, files), core, files)
    build = _with_c_library(build, [*core, *(library for library in files.libraries if library in needed)])
    others = {_file_name(each.name): each.kernels for each in relevant if each.kernels and each not in core}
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
    libraries: Sequence[ScannedLibrary], files: _Files, listing: Callable[[], Iterator[Member]]
) -> tuple[list[ScannedLibrary], list[ScannedLibrary]]:
    """Those that the package is seen to need, and those that it is seen to do without."""
    sources, links = {}, {files.inside(each.name): each.binary.needed for each in files.libraries}
    for member in listing():
        path = files.inside(member.name)
        if path.endswith(".py"):
            sources[path] = read_bytes(member)
        elif member.name in files.own and path not in links:
            links[path] = tuple(
                name for each in _parse(member, None, always=True) for name in each.binary.needed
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


def _uses_cuda(library: ScannedLibrary, files: _Files) -> bool:
    return bool(library.kernels or _loaded_names(library, files))


def _links_framework(library: ScannedLibrary) -> bool:
    exports = [pattern for framework in frameworks().values() for pattern in framework.exports]
    return bool(library.symbols.undefined) or any(matches(name, exports) for name in library.binary.needed)


def _identities(path: Path | Sequence[Path]) -> list[str]:
    if isinstance(path, Path):
        return [file_sha256(path)] if path.is_file() else []
    libraries = [file for file in path if LIBRARY_NAME.search(file.name) and file.is_file()]
    return [file_stamps(libraries)] if libraries else []


def file_stamps(files: Iterable[Path]) -> str:
    """A cache key that changes when one of the files does."""
    return ";".join(f"{file}:{file.stat().st_size}:{file.stat().st_mtime_ns}" for file in files)


def _read(listing: Iterator[Member], patterns: Sequence[str]) -> _Files:
    files = _Files()
    prefixes = tuple(name for each in frameworks().values() for name in (*each.symbols, *each.exports))
    for member in listing:
        name = _file_name(member.name)
        if member.name.endswith(".dist-info/METADATA"):
            root = member.name.removesuffix("/".join(member.name.split("/")[-2:]))
            if not files.metadata or len(root) < len(files.root):  # a vendored package's lies deeper
                files.metadata, files.root = read_text(member), root
        elif f"/{member.name}".endswith("/info/index.json"):
            files.conda_index = read_text(member)
        elif member.size and ".dist-info/" not in member.name:
            files.has_content = True
        if LIBRARY_NAME.search(name):
            files.library_names.add(name)
            if component_in(name) or _PLAIN.match(name):
                continue
            files.own.add(member.name)
            if matches(member.name, patterns):
                files.libraries += _parse(member, prefixes, always="*" not in patterns)
    return files


def _parse(member: Member, prefixes: tuple[str, ...] | None, always: bool) -> list[ScannedLibrary]:
    with member.open() as stream:
        if not always and member.size < _SMALL:
            content = stream.read()
            if not any(sign in content for sign in _SIGNS):
                return []
        with suppress(Refusal):  # linker scripts and test data bear such names too
            return [ScannedLibrary(member.name, *read_library(stream, member.label, prefixes))]
    return []


def _with_c_library(build: Build, libraries: Sequence[ScannedLibrary]) -> Build:
    contents = Contents(list(libraries))
    return replace(build, glibc=contents.glibc, executable_stack=contents.executable_stack)


def _with_framework(build: Build, libraries: Sequence[ScannedLibrary], files: _Files) -> Build:
    # A library that is named for a release, as addon_torch29.so, is loaded only beside that release.
    for_one_release = re.compile(rf"({'|'.join(frameworks())})[-_]?\d[._]?\d[^/]*$")
    always = [library for library in libraries if not for_one_release.search(library.name)]
    undefined = {name for library in always for name in library.symbols.undefined}
    undefined -= {name for library in files.libraries for name in library.symbols.defined}
    needed = {name for library in libraries for name in library.binary.needed}
    for framework in frameworks().values():
        if any(matches(name, framework.exports) for name in files.library_names):
            continue  # it carries a copy of its own
        symbols = sorted(name for name in undefined if name.startswith(framework.symbols))
        if symbols or any(matches(name, framework.exports) for name in needed):
            # Only the C interface is stable from one release to the next.
            is_stable = bool(symbols) and not any(name.startswith(("_Z", "?")) for name in symbols)
            versions = "" if is_stable else _pinned_series(framework, files.metadata)
            return replace(
                build, framework=framework.name, framework_versions=versions, symbols=tuple(symbols)
            )
    return build


def _pinned_series(framework: Framework, metadata: str) -> str:
    pins = re.findall(rf"^Requires-Dist: *{framework.name}[ (]*== *(\d+\.\d+)[^;\n]*$", metadata, re.M)
    return f"=={pins[0]}.*" if pins else ""


def _with_cuda(build: Build, core: Sequence[ScannedLibrary], files: _Files) -> Build:
    package = packages().get(build.package)
    kernels = kernels_of(core)
    names = {name for library in core for name in _loaded_names(library, files)}
    if not (kernels or names):
        return build
    loads = {component.name for name in names if (component := component_in(name))}
    by_cuda = kernels_by_cuda(core)
    if len(by_cuda) == 1 and not (package and package.exact_cuda):
        by_cuda = {}
    ptx_cuda = None if by_cuda else cuda_of_ptx(max(library.ptx_version for library in core))
    linked = {name for library in core for name in library.binary.needed}
    majors = _cuda_majors(linked) or _cuda_majors(names)
    stated = [each.version for each in statements.in_conda_index(files.conda_index) if each.subject == "cuda"]
    told = ptx_cuda or cuda_in(build.distribution) or next(iter(stated), None)
    if told and major(told) in _cuda_majors(linked):
        majors = {major(told)}
    if by_cuda:
        cuda = series(next(iter(by_cuda)))
    elif majors:
        cuda = f"{min(majors)}.0"
        if len(majors) > 1:  # it takes whichever it finds, or the name fits several
            loads &= {CUDNN}
    elif told:
        cuda = f"{major(told)}.0"
    else:  # the runtime is linked in, and only the targets bound its age
        cuda = f"{major(first_cuda(kernels))}.0" if kernels else "10.0"
        loads &= {CUDNN}
    cudnns = {match[1] for name in names if (match := re.search(r"cudnn.*(?:\.so\.|64_)(\d+)", name))}
    return replace(
        build,
        cuda=cuda,
        cudnn=cudnns.pop() if len(cudnns) == 1 else None,
        kernels=kernels,
        kernels_by_cuda=tuple(by_cuda.items()),
        ptx_cuda=ptx_cuda if kernels and kernels.ptx else None,
        # TensorRT's bindings get its libraries from a part of the same package.
        loads=tuple(sorted(loads.union(package.loads if package else ()) - {build.package})),
        bundled=tuple(sorted(_carried(files))),
    )


def _loaded_names(library: ScannedLibrary, files: _Files) -> set[str]:
    """NVIDIA's libraries that a library links or opens and that its package does not provide."""
    carried = _carried(files)
    names = set()
    for name in (*library.binary.needed, *library.opens):
        if component := component_in(name):
            linked_from_outside = name in library.binary.needed and name not in files.library_names
            if component.name not in carried or linked_from_outside:
                names.add(name)
    return names


def _carried(files: _Files) -> set[str]:
    """A lone libcudnn is not carried: it only opens the libraries that do the work."""
    found = {component.name for name in files.library_names if (component := component_in(name))}
    has_cudnn = any(matches(unhashed(name), CUDNN_CORE) for name in files.library_names)
    return found if has_cudnn else found - {CUDNN}


def _cuda_majors(names: Iterable[str]) -> set[int]:
    """The CUDA majors that these library names ask for. Some names, such as cuRAND's, fit several."""
    options = [found for name in names if (found := cuda_majors_of(unhashed(name)))]
    if not options:
        return set()
    return set.intersection(*options) or set.union(*options)


def _file_name(path: str) -> str:
    return path.rpartition("/")[2]
