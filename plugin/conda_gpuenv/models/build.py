"""One build of a package or of cuDNN, and the evidence for what is said about it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from conda_gpuenv.models.kernels import Kernels

Source = Literal["conda", "pypi", "vendor"]
Evidence = Literal["measured", "documented", "inferred"]

CUDNN = "cudnn"


@dataclass(frozen=True)
class Build:
    package: str  # its name in the catalog, else its distribution's
    version: str  # without `.postNNN` or `+cuNNN`
    source: Source
    platform: str
    cuda: str | None  # the oldest CUDA whose libraries it accepts, as "12.6"; None for a CPU build
    cudnn: str | None = None  # the cuDNN that it was built with; None where it uses none
    kernels: Kernels | None = None  # None where nothing is known
    glibc: str | None = None
    glibcxx: str | None = None
    bundled: tuple[str, ...] = ()  # components that it carries itself, linked in or as files
    evidence: Evidence = "inferred"
    reference: str = ""  # the file that was scanned, or the document that says so
    identities: tuple[str, ...] = ()  # of the scanned files: their sha256, else their URL
    broken: str | None = None  # the report, for a build known not to work
    executable_stack: bool = False  # a library that its import loads asks for one

    # The rest is stated only for packages that are not frameworks.
    distribution: str = ""  # its name on PyPI or in conda
    covers: str = ""  # a specifier for the releases of which all this holds
    kernels_by_cuda: tuple[tuple[str, Kernels], ...] = ()  # where it has one library for each CUDA
    optional_kernels: tuple[tuple[str, Kernels], ...] = ()  # of its other libraries, by file name
    oldest_gpu: str | None = None  # the lowest compute capability that its makers support
    ptx_cuda: str | None = None  # the CUDA that wrote its PTX, which the driver must know
    loads: tuple[str, ...] = ()  # components that it links or opens, and does not carry
    needs_nvidia_wheels: bool = False  # its import looks for them, so conda's libraries cannot stand in
    framework: str | None = None  # that it is an extension of
    framework_versions: str = ""  # a specifier for the releases of that framework that it fits
    symbols: tuple[str, ...] = ()  # that the framework must define; only a scan gives them
    placeholder: bool = False  # an empty release that only holds the name
    doubt: str = ""  # why a misfit may do no harm
    optional: bool = False  # its import does without all of its GPU code
    from_name: bool = False  # all that is known is the CUDA in its name, which holds for every release

    @property
    def name(self) -> str:
        """The name that users know it by."""
        return self.distribution or ("cuDNN" if self.package == CUDNN else self.package)

    def __str__(self) -> str:
        name = f"{self.name} {self.version}"
        # The files of other packages tell only the major, or only a lower bound.
        is_exact = not self.distribution or len(self.kernels_by_cuda) == 1
        return f"{name} for CUDA {self.cuda}" if self.cuda and is_exact else name
