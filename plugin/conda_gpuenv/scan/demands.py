"""What a package's deciding libraries demand: a framework, a CUDA, cards and a C library."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from conda_gpuenv.catalog.classify import cuda_in
from conda_gpuenv.catalog.cuda import cuda_of_ptx
from conda_gpuenv.catalog.frameworks import Framework, frameworks
from conda_gpuenv.catalog.packages import packages
from conda_gpuenv.catalog.sonames import cuda_majors_of
from conda_gpuenv.models.build import CUDNN, Build
from conda_gpuenv.models.versions import major, series
from conda_gpuenv.scan import statements
from conda_gpuenv.scan.contents import (
    Contents,
    ScannedLibrary,
    component_in,
    kernels_by_cuda,
    kernels_of,
    matches,
    unhashed,
)
from conda_gpuenv.scan.framework_builds import first_cuda
from conda_gpuenv.scan.package_files import (
    PackageFiles,
    carried_components,
    loaded_names,
)


def with_c_library(build: Build, libraries: Sequence[ScannedLibrary]) -> Build:
    contents = Contents(list(libraries))
    return replace(build, glibc=contents.glibc, executable_stack=contents.executable_stack)


def with_framework(build: Build, libraries: Sequence[ScannedLibrary], files: PackageFiles) -> Build:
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


def with_cuda(build: Build, core: Sequence[ScannedLibrary], files: PackageFiles) -> Build:
    package = packages().get(build.package)
    kernels = kernels_of(core)
    names = {name for library in core for name in loaded_names(library, files)}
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
        bundled=tuple(sorted(carried_components(files))),
    )


def _cuda_majors(names: Iterable[str]) -> set[int]:
    """The CUDA majors that these library names ask for. Some names, such as cuRAND's, fit several."""
    options = [found for name in names if (found := cuda_majors_of(unhashed(name)))]
    if not options:
        return set()
    return set.intersection(*options) or set.union(*options)
