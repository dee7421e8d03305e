"""Measure a build from its files."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from conda_gpuenv.catalog.cuda import generations, releases
from conda_gpuenv.models.build import CUDNN, Build
from conda_gpuenv.models.kernels import Kernels, served_by_all, target_capability
from conda_gpuenv.models.versions import major, numbers, series
from conda_gpuenv.scan.archives import is_package
from conda_gpuenv.scan.contents import read_contents


def scan_build(expected: Build, paths: Iterable[Path], identities: Iterable[str] = ()) -> Build:
    """Measure a build from its wheels, conda packages, folders or core libraries.

    What `expected` says stays where the files are silent.
    """
    files = list(paths)
    contents = read_contents(files)
    reference = ", ".join(path.name for path in files)
    build = replace(expected, evidence="measured", reference=reference, identities=tuple(identities))
    if contents.libraries:
        build = replace(build, glibc=contents.glibc, glibcxx=contents.glibcxx)
    build = replace(build, executable_stack=contents.executable_stack)
    kernels = contents.kernels or expected.kernels
    cuda = contents.version_of("cuda", expected.cuda) or first_cuda(kernels)
    if expected.package == CUDNN:
        # From CUDA 11, cuDNN takes the libraries of any release in its major.
        return replace(build, kernels=kernels, cuda=series(cuda) if major(cuda) < 11 else f"{major(cuda)}.0")
    if not contents.uses_cuda:
        return replace(build, cuda=None, cudnn=None, kernels=None, bundled=())
    # Only a document tells what is linked in, and lone libraries do not show what lies beside them.
    documented = expected.evidence == "documented"
    keeps_bundled = documented or not any(map(is_package, files))
    if documented and kernels and expected.kernels and CUDNN in set(expected.bundled) - contents.components:
        # The kernels of a cuDNN that is linked in outnumber the build's own, and serve more cards.
        kernels = served_by_all([kernels, expected.kernels])
    return replace(
        build,
        cuda=series(cuda),
        cudnn=contents.version_of("cudnn", expected.cudnn),
        kernels=kernels,
        bundled=tuple(sorted(contents.components.union(expected.bundled if keeps_bundled else ()))),
    )


def first_cuda(kernels: Kernels | None) -> str:
    """The oldest CUDA that could have compiled these kernels, for files that name none."""
    gpus = {target_capability(target) for target in (*kernels.cubins, *kernels.ptx)} if kernels else set()
    firsts = [generation.first_cuda for gpu, generation in generations().items() if gpu in gpus]
    return max(firsts, key=numbers, default=releases()[-1])
