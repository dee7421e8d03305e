"""What the files of a build hold: the libraries that decide, and what they say about CUDA and cuDNN."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from conda_gpuenv.catalog.classify import cuda_in
from conda_gpuenv.catalog.frameworks import frameworks
from conda_gpuenv.catalog.libraries import Component, component_of
from conda_gpuenv.catalog.packages import packages
from conda_gpuenv.catalog.screening import LIBRARY_NAME
from conda_gpuenv.models.findings import Refusal
from conda_gpuenv.models.kernels import Kernels, served_by, served_by_all, served_by_any, target_capability
from conda_gpuenv.models.versions import numbers
from conda_gpuenv.scan import statements
from conda_gpuenv.scan.archives import Member, is_package, members
from conda_gpuenv.scan.reader import Binary, Symbols, read_library, read_stream_binary
from conda_gpuenv.scan.statements import Statement

# cuDNN 7 is one library. Later ones cannot work without `ops`, while their engines each serve a few cards.
CUDNN_CORE = (
    "*libcudnn.so.7*",
    "*libcudnn_ops.so*",
    "*libcudnn_ops_infer.so*",
    "*cudnn64_7.dll",
    "*cudnn_ops64_*.dll",
    "*cudnn_ops_infer64_*.dll",
)
_AUDITWHEEL_HASH = re.compile(r"[-.][0-9a-f]{8}(?=\.)")
_LONGEST_TEXT = 1 << 20


class ScannedLibrary(NamedTuple):
    name: str
    binary: Binary
    bundles: Counter[Kernels]
    ptx_version: tuple[int, int]
    opens: frozenset[str]
    symbols: Symbols

    @property
    def is_tuned_per_card(self) -> bool:
        """Whether it is one of NVIDIA's, where a few bundles for a card are enough to serve it."""
        return component_in(self.name) is not None and not matches(self.name, CUDNN_CORE)

    @property
    def kernels(self) -> Kernels | None:
        if not self.bundles:
            return None
        return served_by_any(self.bundles) if self.is_tuned_per_card else served_by(self.bundles)


@dataclass
class Contents:
    libraries: list[ScannedLibrary] = field(default_factory=list)  # those that decide
    built_with: list[Statement] = field(default_factory=list)
    required: list[Statement] = field(default_factory=list)
    components: set[str] = field(default_factory=set)  # NVIDIA's, among its own files
    also_loaded: list[Binary] = field(default_factory=list)  # by a framework's import

    @property
    def kernels(self) -> Kernels | None:
        return kernels_of(self.libraries)

    @property
    def needed(self) -> list[str]:
        return list(dict.fromkeys(name for library in self.libraries for name in library.binary.needed))

    @property
    def glibc(self) -> str | None:
        return _newest(library.binary.glibc for library in self.libraries)

    @property
    def glibcxx(self) -> str | None:
        return _newest(library.binary.glibcxx for library in self.libraries)

    @property
    def executable_stack(self) -> bool:
        binaries = [*self.also_loaded, *(library.binary for library in self.libraries)]
        return any(binary.executable_stack for binary in binaries)

    @property
    def has_gpu_code(self) -> bool:
        return any(library.bundles for library in self.libraries)

    @property
    def uses_cuda(self) -> bool:
        """Whether this is a GPU build. Requirements do not count: TensorFlow's CPU wheels list NVIDIA's."""
        said = [*self.built_with, *statements.in_needed(self.needed)]
        return self.has_gpu_code or any(statement.subject == "cuda" for statement in said)

    def version_of(self, subject: str, expected: str | None = None) -> str | None:
        """The version of "cuda" or "cudnn": the most direct statement, refined by those that agree."""
        said = [*self.built_with, *self.required, *statements.in_needed(self.needed)]
        chosen = None
        for version in filter(None, [*(s.version for s in said if s.subject == subject), expected]):
            if chosen is None or version.startswith(f"{chosen}."):
                chosen = version
        return chosen


def read_contents(paths: Sequence[Path]) -> Contents:
    """Read wheels, conda packages and folders, unpacking only their core libraries. A lone file is core."""
    core = [*CUDNN_CORE, *(pattern for package in packages().values() for pattern in package.core)]
    build_info = [pattern for framework in frameworks().values() for pattern in framework.build_info]
    also_loads = [pattern for framework in frameworks().values() for pattern in framework.also_loads]
    archives = [path for path in paths if is_package(path)]
    contents = Contents([_library_at(path) for path in paths if path not in archives])
    for member in chain.from_iterable(map(members, archives)):
        if LIBRARY_NAME.search(member.name):
            if component := component_in(member.name):
                contents.components.add(component.name)
            if matches(member.name, core):
                with member.open() as stream:
                    contents.libraries.append(
                        ScannedLibrary(member.name, *read_library(stream, member.label))
                    )
            elif matches(member.name, also_loads):
                with member.open() as stream:
                    contents.also_loaded.append(read_stream_binary(stream, member.label))
        elif matches(member.name, build_info):
            contents.built_with += statements.in_build_info(read_text(member))
        elif member.name.endswith(".dist-info/METADATA"):
            contents.required += statements.in_wheel_metadata(read_text(member))
        elif member.name.split("/")[-2:] == ["info", "index.json"]:
            # A conda package may carry a wheel's metadata, and its own counts for more.
            contents.required[:0] = statements.in_conda_index(read_text(member))
    if not contents.has_gpu_code:
        # A later release may move its kernels, and other packages have no known core.
        others = [library for package in archives for library in _other_gpu_libraries(package, core)]
        own = [library for library in others if not component_in(library.name)]
        contents.libraries += likely_core(own or others)
    return contents


def kernels_of(core: Sequence[ScannedLibrary]) -> Kernels | None:
    """What a package serves: what all of its core libraries do, or any where it has one for each CUDA."""
    if len(by_cuda := kernels_by_cuda(core)) > 1:
        return served_by_any(by_cuda.values())
    served = [kernels for library in core if (kernels := library.kernels)]
    return served_by_all(served) if served else None


def kernels_by_cuda(libraries: Sequence[ScannedLibrary]) -> dict[str, Kernels]:
    """Group kernels by the CUDA in each library's name, oldest first. Empty unless every name has one."""
    groups: dict[str, list[Kernels]] = {}
    for library in libraries:
        if kernels := library.kernels:
            cuda = cuda_in("/".join(library.name.split("/")[-2:]))
            if cuda is None:
                return {}
            groups.setdefault(cuda, []).append(kernels)
    return {cuda: served_by_any(groups[cuda]) for cuda in sorted(groups, key=numbers)}


def likely_core(libraries: Sequence[ScannedLibrary]) -> list[ScannedLibrary]:
    """Pick the core among libraries with kernels: the fullest of those that reach the oldest card.

    Optional libraries are written for newer cards, and are often the largest.
    """
    if len(kernels_by_cuda(libraries)) > 1:
        return list(libraries)

    def rank(library: ScannedLibrary) -> tuple[object, ...]:
        kernels = library.kernels or Kernels()
        oldest = min(map(target_capability, (*kernels.cubins, *kernels.ptx)), default=None)
        return oldest is None, oldest, -library.bundles.total()

    return sorted(libraries, key=rank)[:1]


def _library_at(path: Path) -> ScannedLibrary:
    with path.open("rb") as stream:
        return ScannedLibrary(path.name, *read_library(stream, str(path)))


def _other_gpu_libraries(package: Path, core: Sequence[str]) -> Iterator[ScannedLibrary]:
    for member in members(package):
        if LIBRARY_NAME.search(member.name) and not matches(member.name, core):
            with member.open() as stream, suppress(Refusal):  # linker scripts bear such names too
                library = ScannedLibrary(member.name, *read_library(stream, member.label))
                if library.bundles:
                    yield library


def component_in(name: str) -> Component | None:
    """The NVIDIA component that a file in a package belongs to, also under the name that a wheel gave it."""
    return component_of(unhashed(name.rpartition("/")[2]))


def unhashed(name: str) -> str:
    """A library's name without the hash that a wheel's repair tool put in it."""
    return _AUDITWHEEL_HASH.sub("", name)


def matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def read_bytes(member: Member) -> bytes:
    with member.open() as stream:
        return stream.read(_LONGEST_TEXT)


def read_text(member: Member) -> str:
    return read_bytes(member).decode(errors="replace")


def _newest(versions: Iterable[str | None]) -> str | None:
    return max(filter(None, versions), key=numbers, default=None)
