"""Resolve the wheels on top of a conda solution. Where the two conflict, conda gives way if it can."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from conda_gpuenv.catalog.libraries import components
from conda_gpuenv.catalog.supplies import CONDA_CUDNN
from conda_gpuenv.indexes.index import IndexFile
from conda_gpuenv.indexes.metadata import read_metadata
from conda_gpuenv.indexes.stubs import Stub
from conda_gpuenv.models.build import CUDNN
from conda_gpuenv.models.findings import Finding
from conda_gpuenv.models.pip_requirements import applicable, parse_requirements
from conda_gpuenv.models.plan import NoSolution, PipPackage
from conda_gpuenv.models.versions import numbers, series
from conda_gpuenv.resolve.attempt.selection import Selection
from conda_gpuenv.resolve.conda.solver import CondaSolution, conda_form
from conda_gpuenv.resolve.cuda.providers import CudaProvider
from conda_gpuenv.resolve.explanations import mentions, with_askers
from conda_gpuenv.resolve.problem import Problem, python_in
from conda_gpuenv.resolve.uv.solver import UvRequest, UvSolution

_MAX_ROUNDS = 4
_NUMPY = "numpy"  # conda's packages and wheels both link to it, so it comes from conda where it can

Bounds = Mapping[str, SpecifierSet]  # what the wheels need of conda's packages


class PipConflict(NoSolution):
    """conda had a solution, and the wheels on top of it had none."""


@dataclass(frozen=True)
class Solution:
    conda: CondaSolution
    pip: tuple[PipPackage, ...]
    bounds: tuple[str, ...]  # as match specs


@dataclass(frozen=True)
class WheelsOnConda:
    """One attempt, for the Python series in `request`, which holds everything but conda's packages."""

    problem: Problem
    request: UvRequest
    conda_specs: Sequence[str]
    conda_constraints: Sequence[str]
    provider: CudaProvider
    selection: Selection

    def solve(self) -> Solution:
        """Raises PipConflict."""
        lines = [*self.request.requirements, *(line for s in self.request.stubs for line in s.requirements)]
        limits = parse_requirements(self.problem.requirements.constraints)
        used = [limit for limit in limits if limit.name in self.selection.versions]
        declared = self._applicable([*parse_requirements(lines), *used])
        conda = self._solve_conda({})
        first = [*declared, *self._numpy_within(self.selection.versions)]
        conda, bounds = self._tighten(conda, {}, self._bounds_to_add(first, conda))
        for rounds_left in reversed(range(_MAX_ROUNDS)):
            failure, wheels = None, None
            try:
                wheels = self._solve_wheels(conda)
            except NoSolution as no_solution:
                failure = no_solution
            if not rounds_left or (wheels and not self.problem.requirements.pip):
                break
            learned = self._learn(wheels, conda, declared)
            moved, tighter = self._tighten(conda, bounds, learned)
            if moved == conda and wheels is None and _NUMPY in learned:
                # The selection chose its NumPy without the frameworks' own needs, so that cap may be wrong.
                others = {name: bound for name, bound in bounds.items() if name != _NUMPY}
                moved, tighter = self._tighten(conda, others, learned)
            if moved == conda:
                break
            conda, bounds = moved, tighter
        if wheels is None:
            assert failure
            cause = self._conflict_among_wheels(conda) or failure.findings[0]
            raise PipConflict(with_askers(cause, self._askers(conda)))
        return Solution(conda, wheels.packages, tuple(_match_specs(bounds)))

    def _conflict_among_wheels(self, conda: CondaSolution) -> Finding | None:
        """A conflict that no version of conda's packages would cure. uv reports only the first it meets."""
        try:
            self._uv(conda, self.request.stubs)  # `_learn` has asked this already
        except NoSolution as failure:
            from_conda = self.problem.distributions_in(conda).keys() - {s.name for s in self.request.stubs}
            text = failure.findings[0].message.partition("\n")[2]
            if text and not any(mentions(text, name) for name in from_conda):
                return failure.findings[0]
        return None

    def _applicable(self, requirements: Iterable[Requirement]) -> list[Requirement]:
        return applicable(requirements, self.request.python, self.problem.machine)

    def _solve_conda(self, bounds: Bounds) -> CondaSolution:
        specs = [*self.conda_specs, *_match_specs(bounds)]
        return self.problem.solve_conda([self.request.python], specs, self.conda_constraints)

    def _tighten(self, conda: CondaSolution, bounds: Bounds, more: Bounds) -> tuple[CondaSolution, Bounds]:
        """Solve within the further bounds; failing that, within those that add no package."""
        present = {package.name for package in conda}
        for chosen in (more, {name: bound for name, bound in more.items() if name in present}):
            both = {**bounds, **{name: bound & bounds.get(name, "") for name, bound in chosen.items()}}
            with suppress(NoSolution):
                return self._solve_conda(both), both
        return conda, bounds

    def _bounds_to_add(self, requirements: Iterable[Requirement], conda: CondaSolution) -> Bounds:
        """The bounds on NumPy, and on each conda package whose version a requirement rejects."""
        bounds: dict[str, SpecifierSet] = {}
        for requirement in requirements:
            bounds[requirement.name] = requirement.specifier & bounds.get(requirement.name, "")
        frameworks = {stub.name for stub in self.request.stubs}
        added = {}
        if _NUMPY in bounds and _NUMPY not in self.problem.requirements.hashes:
            added[_NUMPY] = bounds[_NUMPY]
        for name, package in self.problem.distributions_in(conda).items():
            if name in bounds.keys() - frameworks and not bounds[name].contains(package.version, True):
                added[package.name] = bounds[name]
        return added

    def _numpy_within(self, versions: Mapping[str, Version]) -> list[Requirement]:
        """If uv chose a NumPy, ask conda for one that is no newer."""
        if _NUMPY not in versions:
            return []
        cap = f"{series(str(versions[_NUMPY]))}.99"
        has_newer = any(numbers(p.version) > numbers(cap) for p in self.problem.finder.conda.packages(_NUMPY))
        return [Requirement(f"{_NUMPY}<={cap}" if has_newer else _NUMPY)]

    def _learn(self, wheels: UvSolution | None, conda: CondaSolution, declared: list[Requirement]) -> Bounds:
        """Find the wheels that conda's packages have silently held back, and the bounds that free them."""
        provided = self.problem.distributions_in(conda)

        def held_back(packages: Iterable[PipPackage]) -> list[PipPackage]:
            free = [p for p in packages if p.kind == "wheel" and p.name not in provided]
            if wheels is None:
                return free
            return [p for p in free if wheels.versions.get(p.name, Version(p.version)) < Version(p.version)]

        requirements = list(declared)
        # The selection is such a solution too, for another Python. It spares most plans this solve.
        if wheels is None or not self.selection.packages or held_back(self.selection.packages):
            with suppress(NoSolution):
                for package in held_back(self._uv(conda, self.request.stubs).packages):
                    metadata = read_metadata(self.problem.finder.network, IndexFile.of(package))
                    requirements += self._applicable(parse_requirements(map(str, metadata.requirements)))
        if wheels and _NUMPY not in provided:
            requirements += self._numpy_within(wheels.versions)
        return self._bounds_to_add(requirements, conda)

    def _solve_wheels(self, conda: CondaSolution) -> UvSolution:
        stubs = {name: Stub(name, p.version) for name, p in self.problem.distributions_in(conda).items()}
        stubs |= {stub.name: stub for stub in (*self._library_stubs(conda), *self.request.stubs)}
        while True:
            solution = self._uv(conda, stubs.values())
            bare = [stubs[name] for name in sorted(solution.lacking_extras & stubs.keys())]
            richer = {
                stub.name: found for stub in bare if not stub.extras and (found := self._with_extras(stub))
            }
            if not richer:
                return solution
            stubs |= richer

    def _uv(self, conda: CondaSolution, stubs: Iterable[Stub]) -> UvSolution:
        request = replace(self.request, python=python_in(conda), stubs=tuple(stubs))
        # The selection has the frameworks' own dependencies only where it came upon the frameworks itself.
        selected = {package.name for package in self.selection.packages}
        is_complete = not self.request.stubs or self.request.stubs[0].name in selected
        return self.problem.solve_pip(request, self.selection.packages if is_complete else ())

    def _library_stubs(self, conda: CondaSolution) -> Iterator[Stub]:
        """A wheel that asks for one of NVIDIA's wheels is served by conda's copy of that library."""
        cuda_major = self.provider.cuda_major
        if cuda_major is None or self.provider.from_wheels:
            return
        versions = {package.name: package.version for package in conda}
        for component in components().values():
            names = CONDA_CUDNN if component.name == CUDNN else component.conda_packages(cuda_major)
            installed = [versions[name] for name in names if name in versions]
            if installed and (wheel := component.wheel_name(cuda_major)):
                yield Stub(wheel, installed[0])

    def _with_extras(self, stub: Stub) -> Stub | None:
        """conda's packages have no extras; the wheel of the same release says what they would bring."""
        releases = self.problem.finder.releases(stub.name)
        version = next((version for version in releases if version <= Version(stub.version)), None)
        if version is None:
            return None
        metadata = read_metadata(self.problem.finder.network, releases[version][0])
        optional = tuple(str(r) for r in metadata.requirements if "extra" in str(r.marker))
        extras = tuple(metadata.extras)
        return replace(stub, requirements=optional, extras=extras) if extras else None

    def _askers(self, conda: CondaSolution) -> Iterator[tuple[str, Iterable[str]]]:
        required = self.problem.requirements
        listed = [*required.pip, *required.constraints]
        yield required.spec.place("dependencies.pip"), listed
        yield "the planned frameworks", [f"{stub.name}=={stub.version}" for stub in self.request.stubs]
        frameworks = {stub.name for stub in self.request.stubs}
        from_conda = {n: p for n, p in self.problem.distributions_in(conda).items() if n not in frameworks}
        yield "conda's packages", [f"{name}=={package.version}" for name, package in from_conda.items()]
        given = parse_requirements(listed)
        added = parse_requirements([*self.request.requirements, *self.request.constraints])
        limits = [r for r in added if r.specifier and r not in given]
        yield "conda-gpuenv, for the frameworks and their CUDA", map(str, limits)


def _match_specs(bounds: Bounds) -> list[str]:
    return [conda_form(name, bound) for name, bound in sorted(bounds.items())]
