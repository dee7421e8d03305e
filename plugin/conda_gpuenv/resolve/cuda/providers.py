"""The ways to provide NVIDIA's libraries to a set of builds: conda's packages, or NVIDIA's wheels."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby

from conda_gpuenv.catalog.cuda import cuda_of_driver, majors, releases
from conda_gpuenv.catalog.libraries import Component, components, cuda_selector, with_needs
from conda_gpuenv.catalog.rules import judge_cuda
from conda_gpuenv.catalog.supplies import CONDA_CUDNN, library_sources
from conda_gpuenv.models.build import Source
from conda_gpuenv.models.findings import Code, errors
from conda_gpuenv.models.plan import NoSolution, spec_name
from conda_gpuenv.models.versions import at_least, major, numbers, series
from conda_gpuenv.resolve.candidates.candidate import PYTORCH_CUDA
from conda_gpuenv.resolve.cuda.build_set import BuildSet
from conda_gpuenv.resolve.cuda.build_tools import build_tools, no_nvcc
from conda_gpuenv.resolve.cuda.cudnn import suitable_cudnn
from conda_gpuenv.resolve.problem import Problem


@dataclass(frozen=True)
class CudaProvider:
    """What the solvers are asked for. A constraint binds a package only if something else requires it."""

    cuda_major: int | None = None
    from_wheels: bool = False
    with_extras: bool = False  # the frameworks' own, such as tensorflow[and-cuda], choose the wheels
    conda: tuple[str, ...] = ()
    conda_constraints: tuple[str, ...] = ()
    pip: tuple[str, ...] = ()
    pip_constraints: tuple[str, ...] = ()


class CudaProviders:
    def __init__(self, build_set: BuildSet, problem: Problem, asked_majors: Collection[int] = ()) -> None:
        """`asked_majors` are those of the NVIDIA wheels that the pip dependencies require when left alone."""
        self._build_set, self._problem, self._asked_majors = build_set, problem, asked_majors
        self._requirements, self._machine = problem.requirements, problem.machine
        self._finder, self._installed = problem.finder, problem.preferences.cuda

    def __iter__(self) -> Iterator[CudaProvider | NoSolution]:
        """Each provider, best first, or the reason why it cannot be used."""
        if not self._build_set.cudas:
            yield CudaProvider()
        candidates = self._build_set.candidates
        sources = library_sources(
            [candidate.build for candidate in candidates],
            needs_wheels=any(each.pins_libraries or each.shared_libraries for each in candidates),
            prefers_wheels=any(candidate.extras for candidate in candidates),
        )
        ways = [self._from_conda if source == "conda" else self._from_wheels for source in sources]
        if any(c.extras for c in candidates) and any(c.pins_libraries and not c.extras for c in candidates):
            # An extra's floors may lie above the other framework's pins. The rules judge what is taken.
            ways.append(partial(self._from_wheels, with_extras=False))
        for cudas in self._by_major():
            for way in ways:
                try:
                    yield from way(cudas)
                except NoSolution as failure:
                    yield failure

    def _by_major(self) -> list[list[str]]:
        """The suitable releases by major, the newest first unless another is installed or asked for."""
        groups = [list(group) for _, group in groupby(self._build_set.cudas, major)][::-1]
        return sorted(groups, key=lambda g: (self._installed not in g, major(g[0]) not in self._asked_majors))

    def _by_preference(self, cudas: Sequence[str]) -> list[list[str]]:
        """Groups of releases: the installed or the build's own, those up to the driver's, later ones."""
        own = [c.build.cuda for c in self._build_set.candidates if c.framework.prefers_own_cuda]
        own = [self._installed] if self._installed in cudas else own
        driver = self._machine.cuda_driver
        paired = numbers(cuda_of_driver(driver) if driver else cudas[-1])
        groups = (
            [cuda for cuda in cudas if cuda in own],
            [cuda for cuda in cudas if cuda not in own and numbers(cuda) <= paired],
            *([cuda] for cuda in cudas if cuda not in own and numbers(cuda) > paired),
        )
        return [group for group in groups if group]

    def _needed(self, cuda_major: int, *, from_wheels: bool, with_extras: bool = False) -> list[Component]:
        """The components that no framework brings by itself."""
        names = list(self._requirements.components)
        for candidate in self._build_set.candidates:
            own = [
                name
                for name in candidate.framework.components
                if name not in candidate.build.bundled and (name != "cudnn" or candidate.build.cudnn)
            ]
            if candidate.packages:  # conda's builds declare their libraries, but not always their tools
                names += [name for name in own if not components()[name].linux]
            elif not (from_wheels and candidate.pins_libraries) and not (with_extras and candidate.extras):
                names += own
        bundled = {name for candidate in self._build_set.candidates for name in candidate.shared_libraries}
        return [
            component
            for component in map(components().__getitem__, with_needs(names))
            if component.name not in bundled
            and not (component.linux_only and self._machine.is_windows)
            and (component.conda_packages(cuda_major) or component.wheel_name(cuda_major))
        ]

    def _from_conda(self, cudas: list[str]) -> Iterator[CudaProvider]:
        cuda_major = major(cudas[0])
        needed = self._needed(cuda_major, from_wheels=False)
        uses_pytorch_cuda = any(candidate.uses_pytorch_cuda for candidate in self._build_set.candidates)
        selector = PYTORCH_CUDA if uses_pytorch_cuda else cuda_selector(cuda_major)
        limits = ["cudatoolkit <0a0"] if cuda_major >= 12 else []
        groups = self._by_preference(self._offered_by_conda(needed, cudas, selector))
        if self._uses_cudnn(needed):
            choice = self._suitable_cudnn("conda", cuda_major)
            limits += [f"{name} {choice}" for name in CONDA_CUDNN]
        if cuda_major < 12 and components()["nvcc"] in needed:  # nothing else ties it to the toolkit
            groups = [[cuda] for group in groups for cuda in reversed(group)]
        for group in groups:
            yield CudaProvider(
                cuda_major,
                conda=(*self._conda_specs(needed, group, selector), *self._tools(group[0], self._linked())),
                conda_constraints=(*limits, f"cuda-version {_any_of(group)}"),
                pip=tuple(c.wheel_name(cuda_major) or "" for c in needed if not c.conda_packages(cuda_major)),
                pip_constraints=_forbid_other_majors(cuda_major),
            )

    def _from_wheels(self, cudas: list[str], *, with_extras: bool = True) -> Iterator[CudaProvider]:
        cuda_major = major(cudas[0])
        needed = self._needed(cuda_major, from_wheels=True, with_extras=with_extras)
        if cuda_major < 11 and needed:
            raise self._not_offered("NVIDIA publishes", ["wheels"], cudas)
        wheels = [name for component in needed if (name := component.wheel_name(cuda_major))]
        if lacking := [name for name in wheels if not self._finder.releases(name)]:
            raise self._not_offered("The package indexes have", lacking, cudas)
        conda: tuple[str, ...] = ()
        # A framework that carries the libraries inside itself has none of their headers.
        bundled = [name for c in self._build_set.candidates for name in c.shared_libraries]
        if tools := [component for component in needed if not component.wheel_name(cuda_major)]:
            # conda's tools and the wheels must be of one release.
            cudas = self._by_preference(self._offered_by_conda(tools, cudas, "cuda-version"))[0][-1:]
            conda = (*self._conda_specs(tools, cudas, "cuda-version"), *self._tools(cudas[0], bundled))
        spared = ["cudart"] if tools else []
        if bundled and "nvcc" in self._requirements.components:
            spared += [*bundled, "nvjitlink"]
        choice = _any_of(cudas) if len(cudas) == 1 else f"{cuda_major}.*"
        yield CudaProvider(
            cuda_major,
            from_wheels=True,
            with_extras=with_extras,
            conda=(*conda, *self._zlibwapi(needed)),
            conda_constraints=(*_forbid_conda_copies(spared), f"cuda-version {choice}"),
            pip=tuple(dict.fromkeys(wheels)),
            pip_constraints=(*self._wheel_constraints(needed, cudas), *_forbid_other_majors(cuda_major)),
        )

    def _offered_by_conda(self, needed: Sequence[Component], cudas: list[str], selector: str) -> list[str]:
        """Those of `cudas` for which the channels have all that is needed."""
        cuda_major = major(cudas[0])
        follows = {name: c.follows_cuda for c in needed for name in c.conda_packages(cuda_major)}
        for name, follows_cuda in (follows | {selector: True}).items():
            offered = {series(p.version) for p in self._finder.conda.packages(name) if numbers(p.version)}
            left = [cuda for cuda in cudas if cuda in offered or (offered and not follows_cuda)]
            if not left or (name == "cudatoolkit-dev" and self._does_without_downloads()):
                raise self._not_offered("The conda channels have", [name], cudas)
            cudas = left
        return cudas

    def _does_without_downloads(self) -> bool:
        """cudatoolkit-dev fetches nvcc past every mirror and lock, so `--adapt` prefers CUDA 12."""
        spec = self._requirements.spec
        is_asked = "cudatoolkit-dev" in map(spec_name, spec.conda)
        return spec.options.adapt and not is_asked and not errors(judge_cuda("12.0", self._machine))

    def _conda_specs(self, needed: Sequence[Component], cudas: list[str], selector: str) -> tuple[str, ...]:
        cuda_major = major(cudas[0])
        specs = {
            name: f"{name} {_any_of(cudas)}" if component.follows_cuda else name
            for component in needed
            for name in component.conda_packages(cuda_major)
        }
        specs.pop(selector, None)
        return (f"{selector} {_any_of(cudas)}", *specs.values())

    def _linked(self) -> list[str]:
        """The components that an extension may be compiled against."""
        used = [candidate.framework for candidate in self._build_set.candidates]
        own = [name for framework in used for name in (*framework.components, *framework.optional)]
        return with_needs([*self._requirements.components, *own])

    def _tools(self, cuda: str, libraries: Sequence[str]) -> list[str]:
        return build_tools(self._problem, cuda, libraries) if "nvcc" in self._requirements.components else []

    def _wheel_constraints(self, needed: Sequence[Component], cudas: list[str]) -> Iterator[str]:
        cuda_major = major(cudas[0])
        # A release later than the catalog knows is as good as the last that it does.
        is_open = at_least(cudas[-1], releases()[-1]) and not self._requirements.cuda and len(cudas) > 1
        end = f"{cuda_major + 1}" if is_open else f"{cuda_major}.{numbers(cudas[-1])[1] + 1}"
        for component in components().values():
            if component.follows_cuda and (name := component.wheel_name(cuda_major)):
                yield f"{name}>={cudas[0]},<{end}"
        is_decided = any(c.brings_libraries and c.build.cudnn for c in self._build_set.candidates)
        if self._uses_cudnn(needed) and not is_decided:
            bounds = self._suitable_cudnn("pypi", cuda_major)
            yield f"{components()['cudnn'].wheel_name(cuda_major)}{bounds}"

    def _zlibwapi(self, needed: Sequence[Component]) -> list[str]:
        """On Windows cuDNN 8 may link zlibwapi.dll, which NVIDIA's wheels do not bring."""
        later = any(major(c.build.cudnn) > 8 for c in self._build_set.candidates if c.build.cudnn)
        wanted = self._machine.is_windows and self._uses_cudnn(needed) and not later
        return ["libzlib-wapi"] if wanted and self._finder.conda.packages("libzlib-wapi") else []

    def _uses_cudnn(self, needed: Sequence[Component]) -> bool:
        """Whether a cuDNN package is needed. A conda build that bundles its own needs none."""
        return components()["cudnn"] in needed or any(
            candidate.build.cudnn and not (candidate.packages and "cudnn" in candidate.build.bundled)
            for candidate in self._build_set.candidates
        )

    def _suitable_cudnn(self, source: Source, cuda_major: int) -> str:
        builds = [candidate.build for candidate in self._build_set.candidates]
        return suitable_cudnn(source, cuda_major, builds, self._problem)

    def _not_offered(self, subject: str, names: Sequence[str], cudas: Sequence[str]) -> NoSolution:
        cuda = cudas[0] if len(cudas) == 1 else f"{cudas[0]} to {cudas[-1]}"
        if names[0] in components()["nvcc"].conda_packages(major(cudas[0])):
            return no_nvcc(cuda, self._machine)
        message = f"{subject} no {', '.join(names)} for CUDA {cuda} on {self._machine.platform}."
        hint = "Add a channel or an index that has it."
        return NoSolution.of(Code.LIBRARY_MISSING, message, hint)


def _any_of(cudas: Sequence[str]) -> str:
    return "|".join(f"{cuda}.*" for cuda in cudas)


def _forbid_other_majors(cuda_major: int) -> tuple[str, ...]:
    """Constraints that forbid the wheels of other CUDA majors, which would write over these ones' files."""
    others = set(majors()) - {cuda_major}
    names = {component.wheel_name(other) for component in components().values() for other in others}
    ours = {component.wheel_name(cuda_major) for component in components().values()}
    return tuple(f"{name}<0" for name in sorted(name for name in names - ours if name))


def _forbid_conda_copies(spared: Sequence[str]) -> tuple[str, ...]:
    """Constraints that forbid conda's copies of the libraries, but for the `spared` components."""

    def packages(chosen: Iterable[Component]) -> set[str]:
        return {name for component in chosen for name in (*component.conda, *component.conda_11)}

    names = packages(c for c in components().values() if c.linux and c.wheel) | {*CONDA_CUDNN}
    return tuple(f"{name} <0a0" for name in sorted(names - packages(map(components().__getitem__, spared))))
