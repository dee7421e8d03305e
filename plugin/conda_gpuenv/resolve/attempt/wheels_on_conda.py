"""Resolve the wheels on top of a conda solution, and find where conda's packages should give way to them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from conda_gpuenv.catalog.libraries import components
from conda_gpuenv.catalog.supplies import CONDA_CUDNN
from conda_gpuenv.indexes.index import IndexFile
from conda_gpuenv.indexes.metadata import read_metadata
from conda_gpuenv.indexes.stubs import Stub
from conda_gpuenv.models.build import CUDNN
from conda_gpuenv.models.pip_requirements import applicable, parse_requirements
from conda_gpuenv.models.plan import CondaPackage, PipPackage
from conda_gpuenv.models.versions import numbers, series
from conda_gpuenv.resolve.conda.solver import CondaSolution, conda_form, python_in
from conda_gpuenv.resolve.conflicts import Conflict, Unsolvable
from conda_gpuenv.resolve.constraints import Selection
from conda_gpuenv.resolve.cuda.providers import CudaProvider
from conda_gpuenv.resolve.problem import Problem
from conda_gpuenv.resolve.pypi_names import NUMPY
from conda_gpuenv.resolve.uv.solver import UvRequest, UvSolution
from conda_gpuenv.resolve.wishes import Wish
from conda_gpuenv.spec.ranges import overlap

Bounds = Mapping[str, SpecifierSet]  # what the wheels need of conda's packages


def declared_in(request: UvRequest, problem: Problem) -> list[Requirement]:
    """What is known to be asked of pip's packages before any is resolved, the pins that can stay included."""
    selected = (problem.constraints.selection or Selection()).versions
    lines = request.declared
    lines += [f"{n}=={v}" for n, v in problem.requirements.as_of.versions.items() if selected.get(n) == v]
    limits = [limit for limit in parse_requirements(problem.limits("pip")) if limit.name in selected]
    return applicable([*parse_requirements(lines), *limits], series(request.python), problem.machine)


def bounds_as_wishes(problem: Problem, declared: Iterable[Requirement]) -> list[Wish]:
    """If uv selected a NumPy, conda is asked for one that is no newer."""
    bounds = _merged(problem.constraints.bounds, (each for each in declared if each.name == NUMPY))
    if selected := (problem.constraints.selection or Selection()).versions.get(NUMPY):
        cap = _numpy_up_to(selected, problem)
        # The selection knew nothing of the frameworks' own needs.
        if overlap(str(bounds.get(NUMPY, "")) or "*", str(cap.specifier) or "*"):
            bounds = _merged(bounds, [cap])
    if NUMPY in problem.requirements.hashes:
        bounds.pop(NUMPY, None)
    return [Wish(name, conda_form(name, bound)) for name, bound in sorted(bounds.items())]


@dataclass(frozen=True)
class WheelsOnConda:
    problem: Problem
    request: UvRequest  # with everything but conda's packages
    conda: CondaSolution
    provider: CudaProvider

    @cached_property
    def provided(self) -> dict[str, CondaPackage]:
        """conda's Python packages, but for the frameworks."""
        planned = {stub.name for stub in self.request.stubs}
        return {n: p for n, p in self.problem.distributions_in(self.conda).items() if n not in planned}

    def solve(self) -> UvSolution:
        stubs = {name: Stub(name, package.version) for name, package in self.provided.items()}
        stubs |= {stub.name: stub for stub in (*self._library_stubs(), *self.request.stubs)}
        for name in self.problem.constraints.with_extras & stubs.keys():
            stubs[name] = self._with_extras(stubs[name])
        return self._solve(stubs.values())

    def conflict_among_wheels(self) -> Conflict | None:
        """One that no version of conda's packages would cure. uv reports only the first that it meets."""
        try:
            self._solve(self.request.stubs)
        except Unsolvable as failure:
            return None if failure.conflict.names(*self.provided) else failure.conflict
        return None

    def bounds_for(self, requirements: Iterable[Requirement]) -> Bounds:
        """The bounds so far, and one for each of conda's packages whose version a requirement rejects."""
        bounds = dict(self.problem.constraints.bounds)
        for name, bound in _merged({}, requirements).items():
            package = self.provided.get(name)
            if package and not bound.contains(package.version, True):
                bounds[package.name] = bound & bounds.get(package.name, "")
        return bounds

    def bounds_that_free(self, wheels: UvSolution | None) -> Bounds:
        """Bounds for the wheels that conda's packages have ruled out, or have silently held back."""
        selected = (self.problem.constraints.selection or Selection()).packages
        pinned = self.problem.requirements.as_of.conda_versions if wheels else ()

        def held_back(packages: Iterable[PipPackage]) -> Iterator[PipPackage]:
            for each in packages:
                now = wheels and wheels.versions.get(each.name, Version(each.version or "0"))
                if each.kind == "wheel" and each.name not in self.provided:
                    yield from [each] if not now or now < Version(each.version) else []

        needed: list[Requirement] = []
        # The selection is a solution without conda's packages too. It spares most plans this solve.
        if self.provided and (wheels is None or not selected or any(held_back(selected))):
            with suppress(Unsolvable):
                for package in held_back(self._solve(self.request.stubs).packages):
                    metadata = read_metadata(self.problem.finder.network, IndexFile.of(package))
                    needed += parse_requirements(map(str, metadata.requirements))
        needed = applicable(needed, series(python_in(self.conda)), self.problem.machine)
        bounds = self.bounds_for(each for each in needed if each.name not in pinned)
        if wheels and NUMPY in wheels.versions.keys() - self.provided.keys() - {p.name for p in selected}:
            return _merged(bounds, [_numpy_up_to(wheels.versions[NUMPY], self.problem)])
        return bounds

    def _solve(self, stubs: Iterable[Stub]) -> UvSolution:
        request = replace(self.request, python=python_in(self.conda), stubs=tuple(stubs))
        return self.problem.solve_pip(request, (self.problem.constraints.selection or Selection()).packages)

    def _library_stubs(self) -> Iterator[Stub]:
        """A wheel that asks for one of NVIDIA's wheels is served by conda's copy of that library."""
        cuda_major = self.provider.cuda_major
        if cuda_major is None or self.provider.from_wheels:
            return
        versions = {package.name: package.version for package in self.conda}
        for component in components().values():
            names = CONDA_CUDNN if component.name == CUDNN else component.conda_packages(cuda_major)
            installed = [versions[name] for name in names if name in versions]
            if installed and (wheel := component.wheel_name(cuda_major)):
                yield Stub(wheel, installed[0])

    def _with_extras(self, stub: Stub) -> Stub:
        """conda's packages have no extras; the wheel of the same release says what they would bring."""
        releases = {} if stub.extras else self.problem.finder.releases(stub.name)
        version = next((version for version in releases if version <= Version(stub.version)), None)
        if version is None:
            return stub
        metadata = read_metadata(self.problem.finder.network, releases[version][0])
        optional = tuple(str(r) for r in metadata.requirements if "extra" in str(r.marker))
        return (
            replace(stub, requirements=optional, extras=tuple(metadata.extras)) if metadata.extras else stub
        )


def _merged(bounds: Bounds, requirements: Iterable[Requirement]) -> dict[str, SpecifierSet]:
    merged = dict(bounds)
    for each in requirements:
        merged[each.name] = each.specifier & merged.get(each.name, "")
    return merged


def _numpy_up_to(version: Version, problem: Problem) -> Requirement:
    cap = f"{series(str(version))}.99"
    has_newer = any(numbers(p.version) > numbers(cap) for p in problem.finder.conda.packages(NUMPY))
    return Requirement(f"{NUMPY}<={cap}" if has_newer else NUMPY)
