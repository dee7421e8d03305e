"""One planning problem: what is required, for which machine, and the sources and solvers to use."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial

from packaging.requirements import Requirement

from conda_gpuenv.catalog.classify import cuda_in
from conda_gpuenv.catalog.frameworks import frameworks
from conda_gpuenv.catalog.packages import packages
from conda_gpuenv.models.machine import Machine
from conda_gpuenv.models.pip_requirements import applicable, parse_requirements
from conda_gpuenv.models.plan import CondaPackage, NoSolution, PipPackage, Preferences, spec_name
from conda_gpuenv.models.versions import series
from conda_gpuenv.resolve.alignment import solve_aligned
from conda_gpuenv.resolve.candidates.finder import CandidateFinder
from conda_gpuenv.resolve.conda import dates as dated_conda
from conda_gpuenv.resolve.conda.solver import CondaSolution, conda_form
from conda_gpuenv.resolve.pypi_names import provided_by
from conda_gpuenv.resolve.releases import releases_of
from conda_gpuenv.resolve.requirements import Requirements
from conda_gpuenv.resolve.uv import dates as dated_wheels
from conda_gpuenv.resolve.uv.solver import UvRequest, UvSolution, UvSolver


@dataclass(frozen=True)
class Problem:
    requirements: Requirements
    machine: Machine
    finder: CandidateFinder
    uv: UvSolver
    preferences: Preferences
    pypi_names: Mapping[str, list[str]]  # conda package → the distributions that were found in its files
    conda_dependencies: CondaSolution = ()  # solved alone, with no framework chosen yet
    max_conflicts: int | None = None  # sets of builds whose wheels may conflict before the search ends
    may_compile: bool = True  # a release that has wheels, but none for the plan's Python and platform

    def solve_conda(
        self, pythons: Iterable[str], specs: Sequence[str] = (), constraints: Sequence[str] = ()
    ) -> CondaSolution:
        """Solve `specs` and the conda dependencies, for the newest of the Python series that works.

        With an as-of day, take the first of `pythons` that works.
        """
        as_of, kept = self.requirements.as_of, self.preferences.conda
        if not as_of:
            return self._solve_conda(pythons, specs, constraints, ())
        requested = [spec_name(spec) for spec in (*specs, *self.requirements.conda)]
        failures = []
        for python in pythons:
            solve = partial(self._solve_conda, [python], specs, constraints)
            try:
                return dated_conda.solve_conda_as_of(solve, self.finder.conda, as_of, requested, kept)
            except NoSolution as failure:
                failures.append(failure)
        raise failures[0]

    def _solve_conda(
        self, pythons: Iterable[str], specs: Sequence[str], constraints: Sequence[str], caps: Sequence[str]
    ) -> CondaSolution:
        wanted = [f"python {'|'.join(f'{python}.*' for python in pythons)}"]
        if self.requirements.python:
            wanted.append(conda_form("python", self.requirements.python))
        wanted += ["pip", *specs, *self.requirements.conda]
        constraints = [*constraints, *self.preferences.pins, *self.requirements.conda_caps, *self._gpu_builds]
        index, preferred = self.finder.conda, self.preferences.conda

        def solve(versions: Sequence[str]) -> CondaSolution:
            return index.solve(wanted, [*constraints, *caps, *versions], self.machine, preferred)

        return solve_aligned(solve, index, wanted, preferred)

    def solve_pip(self, request: UvRequest, expected: tuple[PipPackage, ...] = ()) -> UvSolution:
        """Raises NoSolution. `expected` is what a looser request has just given."""
        as_of = self.requirements.as_of
        if not (as_of and request.requirements):
            return self.uv.solve(request, self.machine, expected)
        listed = [each.name for each in parse_requirements(self.requirements.pip)]
        graph = dated_wheels.DatedGraph(self.finder.network, self.machine, request, as_of, listed)
        return dated_wheels.solve_pip_as_of(self.uv, graph, request, expected)

    def allows_python(self, python: str) -> bool:
        """Whether the channels have a release in that series which the requirements accept."""
        return any(map(self.requirements.python.contains, self.finder.pythons[python]))

    def pythons_by_day(self, pythons: Iterable[str]) -> list[str]:
        """The allowed series, best first: the installed one, those with wheels for the pins, the day's."""
        installed = self.preferences.conda.get("python")
        allowed = list(filter(self.allows_python, pythons))
        ordered = dated_conda.pythons_as_of(self.finder.conda, self.requirements.as_of, allowed or [*pythons])
        return sorted(
            ordered, key=lambda p: (p != (installed and series(installed[0])), len(self.lacking_wheels(p)))
        )

    def lacking_wheels(self, python: str) -> list[Requirement]:
        """The pinned pip dependencies that have no release for a Python series."""
        pins = applicable(parse_requirements(self.requirements.pip), python, self.machine)
        pins = [
            pin for pin in pins if any(clause.operator not in (">", ">=", "!=") for clause in pin.specifier)
        ]

        def has_wheel(pin: Requirement) -> bool:
            releases = releases_of(self.finder.network, pin.name)
            return any(releases[v].installs_on(python, self.machine) for v in pin.specifier.filter(releases))

        with ThreadPoolExecutor(8) as pool:
            return [pin for pin, found in zip(pins, pool.map(has_wheel, pins), strict=True) if not found]

    @cached_property
    def _gpu_builds(self) -> list[str]:
        """Constraints that make conda take each package's GPU build, unless the spec names the CPU one."""
        if self.requirements.cpu or not self.requirements.conda:
            return []
        on_cpu = [spec_name(line).removesuffix("-cpu") for line in self.requirements.conda if "cpu" in line]
        return [
            f"{name} * *cu*"
            for package in packages().values()
            if package.name not in frameworks()
            and not package.companion
            and {*on_cpu}.isdisjoint(package.conda_names)
            for name in package.conda_names
            if any(cuda_in(found.build) for found in self.finder.conda.packages(name))
        ]

    def distributions_in(self, solution: CondaSolution) -> dict[str, CondaPackage]:
        """The solution's Python packages, by their names on PyPI."""
        return provided_by(solution, self.pypi_names)


def python_in(solution: CondaSolution) -> str:
    return next(package.version for package in solution if package.name == "python")
