"""One planning problem: its constraints, its machine, and the sources and solvers to use."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from conda_gpuenv.catalog.classify import cuda_in
from conda_gpuenv.catalog.frameworks import frameworks
from conda_gpuenv.catalog.packages import packages
from conda_gpuenv.models.constraints import Constraint, Manager, Origin
from conda_gpuenv.models.machine import Machine
from conda_gpuenv.models.pip_requirements import parse_requirements
from conda_gpuenv.models.plan import CondaPackage, PipPackage, Preferences, spec_name
from conda_gpuenv.models.versions import series
from conda_gpuenv.resolve.alignment import aligned_wishes
from conda_gpuenv.resolve.candidates.finder import CandidateFinder
from conda_gpuenv.resolve.conda.dates import wishes_for_dependencies, wishes_for_requested
from conda_gpuenv.resolve.conda.solver import CondaSolution, conda_form, python_in
from conda_gpuenv.resolve.conflicts import PYTHON, Unsolvable
from conda_gpuenv.resolve.constraints import Constraints
from conda_gpuenv.resolve.pypi_names import provided_by
from conda_gpuenv.resolve.requirements import Requirements
from conda_gpuenv.resolve.uv.dates import solve_as_of
from conda_gpuenv.resolve.uv.solver import UvRequest, UvSolution, UvSolver
from conda_gpuenv.resolve.wishes import Wish, solve_wishing
from conda_gpuenv.sources.metadata import Planned


@dataclass(frozen=True)
class Problem:
    written: Requirements  # the spec as it stands
    constraints: Constraints
    machine: Machine
    finder: CandidateFinder
    uv: UvSolver
    preferences: Preferences
    pypi_names: Mapping[str, list[str]]  # a conda package's file → the distributions found in it
    deadline: float  # by `time.monotonic`

    @cached_property
    def requirements(self) -> Requirements:
        return self.constraints.required.with_packages(self.constraints.packages)

    def having(self, **changes: Any) -> Problem:
        """The problem with some of its constraints replaced."""
        return replace(self, constraints=replace(self.constraints, **changes))

    def from_the_best_provider(self, **changes: Any) -> Problem:
        """Likewise, for a change after which a source of CUDA that failed may work."""
        return self.having(struck_providers=0, bounds={}, **changes)

    def from_the_best_python(self, **changes: Any) -> Problem:
        return self.from_the_best_provider(struck_pythons=frozenset(), **changes)

    def anew(self, required: Requirements, **changes: Any) -> Problem:
        """The problem with other requirements, and without what was learnt under the present ones."""
        old = self.constraints
        limits = tuple(limit for limit in old.limits if limit.origin in (Origin.BUILD, Origin.IMPORT))
        kept = Constraints(
            start=required,
            required=required,
            loosened=old.loosened,
            limits=limits,
            may_warn=old.may_warn,
            may_guess=old.may_guess,
            only_binary=old.unbuildable,
            unbuildable=old.unbuildable,
        )
        return replace(self, constraints=replace(kept, **changes))

    def limits(self, manager: Manager) -> list[str]:
        """The lines that bind a package only if something asks for it."""
        given = self.preferences.pins if manager == "conda" else self.requirements.constraints
        return [*given, *(limit.line for limit in self.constraints.limits if limit.manager == manager)]

    def given(self) -> Iterator[Constraint]:
        """The constraints that hold whichever builds are chosen."""
        required, spec = self.requirements, self.requirements.spec
        origin = Origin.USER if spec.kind == "spec" else Origin.PROJECT
        if required.python:
            yield Constraint("conda", conda_form(PYTHON, required.python), origin, spec.place(PYTHON))
        for line in required.conda:
            yield Constraint("conda", line, origin, spec.place("dependencies.conda"))
        for line in (*required.pip, *required.constraints):
            yield Constraint("pip", line, origin, spec.place("dependencies.pip"))
        for line in self.preferences.pins:
            yield Constraint("conda", line, Origin.USER, "your pins, in conda-meta/pinned or pinned_packages")
        yield from self.constraints.limits

    def solve_conda(
        self,
        pythons: Sequence[str],
        specs: Sequence[str] = (),
        limits: Sequence[str] = (),
        wishes: Sequence[Wish] = (),
    ) -> tuple[CondaSolution, list[str]]:
        """Solve `specs` and the conda dependencies on the first Python series that works.

        Return the solution, and the lines of the `wishes` that it meets. Those count as specs.
        """
        index, as_of, preferred = self.finder.conda, self.requirements.as_of, self.preferences.conda
        specs = ["pip", *specs, *self.requirements.conda]
        if self.requirements.python:
            specs.insert(0, conda_form(PYTHON, self.requirements.python))
        limits = [*limits, *self.limits("conda"), *self._gpu_builds]
        python = pythons[0]

        def solve(python: str, more: Sequence[str] = (), caps: Sequence[Wish] = ()) -> CondaSolution:
            return index.solve([f"python {python}.*", *specs, *more], limits, self.machine, preferred, caps)

        try:
            solution, met = solve_wishing(lambda lines: solve(python, lines), wishes)
        except Unsolvable as failure:
            if len(pythons) == 1 or not failure.conflict.names(PYTHON):
                raise
            # One solve tells whether any of the others works, and is spared trying each in vain.
            python = series(python_in(solve(".*|".join(pythons[1:]))))
            for better in pythons[1 : pythons.index(python)]:
                with suppress(Unsolvable):
                    python = series(python_in(solve(better)))
                    break
            solution, met = solve_wishing(lambda lines: solve(python, lines), wishes)

        # What to wish for depends on the solution, and dependencies follow the requested packages.
        caps = list(aligned_wishes(solution, index, specs, preferred))
        solution = solve(python, met, caps)
        in_python = {package.name for package in solution if package.needs_python}
        requested = set(map(spec_name, specs)) | (set(map(spec_name, met)) & in_python)
        for dated in (wishes_for_requested, wishes_for_dependencies) if as_of else ():
            caps += [wish for wish in dated(solution, index, as_of, requested) if wish.name not in preferred]
            solution = solve(python, met, caps)
        return solution, met

    def uv_request(self, requirements: Sequence[str], python: str, limits: Sequence[str]) -> UvRequest:
        return UvRequest(
            tuple(requirements),
            python,
            constraints=(*limits, *self.limits("pip")),
            overrides=self.requirements.spec.overrides,
            hashes=frozenset().union(*self.requirements.hashes.values()),
            preferences=tuple(self.preferences.pip.items()),
            git=self.preferences.git,
            only_binary=tuple(sorted(self.constraints.only_binary)),
            planned=Planned.of(python, None, None, self.machine, self.requirements.spec.variables),
        )

    def solve_pip(self, request: UvRequest, expected: Sequence[PipPackage] = ()) -> UvSolution:
        """`expected` is what a looser request has just given."""
        as_of = self.requirements.as_of
        if not (as_of and request.requirements):
            installed = self.preferences.pip if self.preferences.are_settled else {}
            return self.uv.solve(
                request, self.machine, {**installed, **{p.name: p.version for p in expected}}
            )
        listed = [each.name for each in parse_requirements(self.requirements.pip)]
        return solve_as_of(self.uv, self.finder.network, self.machine, request, as_of, listed, expected)

    def allows_python(self, python: str) -> bool:
        """Whether the channels have a release in that series which the requirements accept."""
        return any(map(self.requirements.python.contains, self.finder.pythons[python]))

    def distributions_in(self, solution: CondaSolution) -> dict[str, CondaPackage]:
        """The solution's Python packages, by their names on PyPI."""
        return provided_by(solution, self.pypi_names)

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
