"""One attempt: take the best of each choice that the constraints leave, and stop at the first conflict."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Any, NoReturn

from conda_gpuenv.models.build import Build
from conda_gpuenv.models.constraints import Constraint, Manager, Origin
from conda_gpuenv.models.findings import Code, Finding, Severity, errors
from conda_gpuenv.models.plan import NoSolution, PipPackage, Plan, Rejection
from conda_gpuenv.models.versions import series
from conda_gpuenv.resolve.attempt.assembly import assemble, forbidden_copies
from conda_gpuenv.resolve.attempt.builds import Builds
from conda_gpuenv.resolve.attempt.discovery import (
    cuda_majors_among,
    with_conda_packages,
    with_pip_libraries,
    with_pip_packages,
)
from conda_gpuenv.resolve.attempt.exclusions import Exclusion, choose_exclusion, no_release_serves
from conda_gpuenv.resolve.attempt.framework_packages import (
    catalog_limits,
    conda_limits,
    conda_specs,
    framework_wheels,
)
from conda_gpuenv.resolve.attempt.package_rules import deciding_builds, judge_packages, predecessors
from conda_gpuenv.resolve.attempt.pythons import pins_without_wheels, ranked_pythons
from conda_gpuenv.resolve.attempt.selection import pythons_in, select, still_stands
from conda_gpuenv.resolve.attempt.system_packages import expected_system_packages, system_packages
from conda_gpuenv.resolve.attempt.wheels_on_conda import WheelsOnConda, bounds_as_wishes, declared_in
from conda_gpuenv.resolve.conda.solver import python_in
from conda_gpuenv.resolve.conflicts import Conflict, Kind, Unsolvable
from conda_gpuenv.resolve.constraints import Selection
from conda_gpuenv.resolve.cuda.build_set import BuildSet
from conda_gpuenv.resolve.cuda.compat import compat_specs
from conda_gpuenv.resolve.cuda.providers import CudaProvider, CudaProviders
from conda_gpuenv.resolve.gpu_packages import PlannedPackage
from conda_gpuenv.resolve.problem import Problem
from conda_gpuenv.resolve.releases import releases_of
from conda_gpuenv.resolve.requirements import Requirements
from conda_gpuenv.resolve.uv.solver import UvRequest
from conda_gpuenv.resolve.wishes import Wish
from conda_gpuenv.sources.metadata import Planned

log = logging.getLogger(__name__)

_ABOUT_THE_CARD = (Code.GPU_UNSUPPORTED, Code.DRIVER_TOO_OLD, Code.PTX_ONLY)


class Attempt:
    """Its `outcome` is a plan or a conflict. The rest says how far it got, and what it left untried."""

    def __init__(self, problem: Problem, earlier: Sequence[Attempt] = ()) -> None:
        self.problem = problem  # the steps add what they find that leaves the earlier steps valid
        self.earlier = earlier
        self.builds: Builds | None = None
        self.build_set: BuildSet | None = None  # once it has gone to the solvers
        self.pythons: list[str] = []  # the one that was tried, then the others
        self.exclusion: Exclusion | None = None
        self.lesson: Problem | None = None  # the next problem, where the conflict itself shows the cure
        self._other_providers: Iterator[object] = iter(())
        self._asked = list(problem.given())
        self.outcome: Plan | Conflict
        try:
            self.outcome = self._plan()
        except NoSolution as failure:
            found = Conflict(Kind.FILES, failure.findings)
            if isinstance(failure, Unsolvable):
                found = failure.conflict
            asked = (each for each in dict.fromkeys(self._asked) if each.name in found.packages)
            self.outcome = replace(found, asked=tuple(asked))

    def _plan(self) -> Plan:
        self._solve_conda_alone()
        builds, build_set = self._choose_builds()
        if self._select_versions(builds, build_set):
            builds, build_set = self._choose_builds()
        self.build_set = build_set
        provider = self._choose_provider(build_set)
        plan = self._solve(build_set, provider)
        warnings = self._judge(plan)
        excluded = [each.exclusion for each in self.since_loosening() if each.exclusion]
        rejected = (
            *(Rejection(each.build, each.findings[0]) for each in excluded),
            *builds.rejections(build_set),
        )
        findings = (*plan.findings, *warnings, *self.problem.requirements.notes)
        return replace(
            plan, rejected=rejected, findings=findings, constraints=tuple(dict.fromkeys(self._asked))
        )

    @cached_property
    def has_another_provider(self) -> bool:
        return next(self._other_providers, None) is not None

    def since_loosening(self) -> list[Attempt]:
        """This attempt and the earlier ones that were under the same pins."""
        loosened = self.problem.constraints.loosened
        return [each for each in (*self.earlier, self) if each.problem.constraints.loosened == loosened]

    def _solve_conda_alone(self) -> None:
        """Solved alone, the conda dependencies fail early, or show the frameworks that they need."""
        problem = self.problem
        if problem.constraints.conda_alone is not None or not problem.requirements.conda:
            return
        if pythons := ranked_pythons(problem, problem.finder.pythons):  # if none, the rules will say so
            solution, _ = problem.solve_conda(pythons)
            required = with_conda_packages(problem.constraints.required, solution)
            failed = frozenset(pythons[: pythons.index(series(python_in(solution)))])
            self.problem = problem.having(conda_alone=solution, required=required, struck_pythons=failed)

    def _choose_builds(self) -> tuple[Builds, BuildSet]:
        problem = self.problem
        filters = (each.builds.filter for each in (self, *self.earlier[-1:]) if each.builds)
        judged = next((each for each in filters if each.requirements == problem.requirements), None)
        builds = self.builds = Builds(problem, judged)
        self.problem = problem.having(exhausted=frozenset(builds.exhausted))
        if builds.best is None:
            self._exclude_a_package()
            raise Unsolvable(builds.conflict())
        warnings = [
            f for f in builds.best.findings if f.code in _ABOUT_THE_CARD and f.severity is Severity.WARNING
        ]
        if warnings and not problem.constraints.may_warn:
            raise Unsolvable(Conflict(Kind.WARNING, tuple(warnings)))
        return builds, builds.best

    def _exclude_a_package(self) -> None:
        """If a GPU package is what no set of builds suits, raise that, with the releases that may do."""
        problem, constraints = self.problem, self.problem.constraints

        def faults_under(packages: Sequence[Build]) -> list[Finding]:
            builds = Builds(problem.having(packages=tuple(packages), struck_sets={}))
            return [] if builds.best else list(builds.conflict().findings)

        known = [build for build in constraints.packages if build not in constraints.guesses]
        self.exclusion = exclusion = choose_exclusion(known, faults_under, problem) if known else None
        if exclusion is None:
            return
        build = exclusion.build
        inferred = {each.name for each in problem.written.spec.inferred}
        is_asked_for = build.name in problem.requirements.listed - inferred
        is_final = is_asked_for and no_release_serves(build, problem.machine)
        if exclusion.limit and not is_final:
            limits = (*constraints.limits, exclusion.limit)
            self.lesson = problem.having(limits=limits, selection=None, packages=(), exhausted=frozenset())
        kind = Kind.CARD if is_final else Kind.PACKAGE
        raise Unsolvable(Conflict(kind, exclusion.findings, frozenset([build.name])))

    def _select_versions(self, builds: Builds, best: BuildSet) -> bool:
        """Have uv choose, unless its last choice still stands. Return whether it has."""
        problem, offers = self.problem, builds.offers()
        before = problem.constraints.selection
        if not (problem.requirements.pip and problem.constraints.may_select):
            return False
        if before and still_stands(before, offers):
            return False
        self.pythons = ranked_pythons(problem, pythons_in(offers, problem), best.pythons) or [best.pythons[0]]
        if problem.requirements.as_of or problem.requirements.spec.options.adapt:
            # uv would run their build backends for minutes, only to find that they need a compiler.
            lacking = [pin.name for pin in pins_without_wheels(problem, self.pythons[0])]
            self.problem = self._without_compiling(lacking)
        selection = select(self.problem, builds, self.pythons)
        self._avoid_compiling(selection.packages)
        required = with_pip_packages(problem.constraints.required, selection.packages, problem.finder.network)
        self.problem = self.problem.having(selection=selection)
        suiting = self._suiting(required, selection.packages)
        if suiting.requirements != problem.requirements:
            self._stop_with(suiting)
        return True

    def _choose_provider(self, build_set: BuildSet) -> CudaProvider:
        problem, required = self.problem, self.problem.requirements
        asked_majors = cuda_majors_among((problem.constraints.selection or Selection()).packages)
        providers = CudaProviders(build_set, problem, asked_majors)
        self._other_providers = others = islice(providers, problem.constraints.struck_providers, None)
        provider = next(others)
        if isinstance(provider, NoSolution):
            raise Unsolvable(Conflict(Kind.PROVIDER, provider.findings))
        if required.needs_nvidia_wheels and provider.cuda_major and not provider.from_wheels:
            names = " and ".join(str(build) for build in required.packages if build.needs_nvidia_wheels)
            message = f"{names} looks for NVIDIA's wheels, and conda's libraries cannot stand in for them."
            cause = Finding(Code.LIBRARY_MISSING, message, "Take the frameworks from PyPI.")
            raise Unsolvable(Conflict(Kind.PROVIDER, (cause,)))
        return provider

    def _solve(self, build_set: BuildSet, provider: CudaProvider) -> Plan:
        """Solve conda's packages, and then the wheels on top of them."""
        problem, candidates = self.problem, build_set.candidates
        selected = (problem.constraints.selection or Selection()).python
        ranked = ranked_pythons(problem, build_set.pythons) or build_set.pythons[:1]
        self.pythons = sorted(ranked, key=lambda python: python != selected)
        ours = f"conda-gpuenv, for {build_set}"
        own = (spec for candidate in candidates for spec in conda_specs(candidate, problem))
        specs = self._ask("conda", Origin.FRAMEWORK, ours, own)
        specs += self._ask("conda", Origin.CUDA, ours, provider.conda)
        specs += self._ask(
            "conda", Origin.CUDA, "cuda.compat", compat_specs(problem.written.spec, problem.machine)
        )
        limits = self._ask("conda", Origin.CUDA, ours, provider.conda_constraints)
        limits += self._ask("conda", Origin.FRAMEWORK, ours, forbidden_copies(candidates))
        limits += self._ask("conda", Origin.CATALOG, ours, (x for c in candidates for x in conda_limits(c)))

        log.info("Trying %s on Python %s", build_set, self.pythons[0])
        wheels, request = self._wheel_request(build_set, provider, self.pythons[0])
        declared = declared_in(request, problem)
        system = expected_system_packages(problem, declared)
        wishes = [
            *bounds_as_wishes(problem, declared),
            *(Wish(name, each.line) for name, each in system.items()),
        ]
        conda, bounds = problem.solve_conda(self.pythons, specs, limits, wishes)
        if failed := self.pythons[: self.pythons.index(series(python_in(conda)))]:
            self._stop_with(problem.having(struck_pythons=problem.constraints.struck_pythons.union(failed)))
        supplied = {each.line: each for each in system.values() if each.line in bounds}
        self._asked += supplied.values()
        self._ask("conda", Origin.WHEELS, "the wheels", (line for line in bounds if line not in supplied))
        on_conda = WheelsOnConda(problem, request, conda, provider)
        self._stop_if_new(bounds=on_conda.bounds_for(declared))
        pip = sorted([*wheels, *self._solve_wheels(on_conda)], key=lambda package: package.name)
        if (needed := system | system_packages(pip, problem)) != system:
            self._stop_if_new(system=needed)
        return assemble(problem, build_set, provider, conda, pip, bounds)

    def _wheel_request(
        self, build_set: BuildSet, provider: CudaProvider, python: str
    ) -> tuple[list[PipPackage], UvRequest]:
        """The frameworks' own wheels, and what uv is to resolve around them."""
        problem, ours = self.problem, "conda-gpuenv, for the frameworks and their CUDA"
        preferred = {
            **(problem.constraints.selection or Selection()).versions,
            **problem.requirements.as_of.versions,
        }
        chosen = [
            framework_wheels(candidate, problem, python, preferred, with_extras=provider.with_extras)
            for candidate in build_set.candidates
        ]
        stubs = tuple(stub for wheels in chosen for stub in wheels.stubs)
        self._ask(
            "pip", Origin.FRAMEWORK, "the planned frameworks", (f"{s.name}=={s.version}" for s in stubs)
        )
        wanted = self._ask(
            "pip", Origin.FRAMEWORK, ours, (x for wheels in chosen for x in wheels.requirements)
        )
        wanted += self._ask("pip", Origin.CUDA, ours, provider.pip)
        limits = self._ask("pip", Origin.CUDA, ours, provider.pip_constraints)
        limits += self._ask(
            "pip", Origin.CATALOG, ours, (x for c in build_set.candidates for x in catalog_limits(c))
        )
        request = problem.uv_request([*wanted, *problem.requirements.pip], python, limits)
        versions = {each.framework.name: each.build.version for each in build_set.candidates}
        cuda = build_set.cudas[-1] if build_set.cudas else None
        planned = Planned.of(python, versions, cuda, problem.machine, problem.requirements.spec.variables)
        return [p for wheels in chosen for p in wheels.packages], replace(
            request, stubs=stubs, planned=planned
        )

    def _solve_wheels(self, on_conda: WheelsOnConda) -> tuple[PipPackage, ...]:
        provided = (f"{name}=={package.version}" for name, package in on_conda.provided.items())
        self._ask("pip", Origin.CONDA, "conda's packages", provided)
        try:
            solution = on_conda.solve()
        except Unsolvable as failure:
            if not failure.conflict.names(*on_conda.provided):
                raise
            self._stop_if_new(bounds=on_conda.bounds_that_free(None))
            raise Unsolvable(on_conda.conflict_among_wheels() or failure.conflict) from None
        self._avoid_compiling(solution.packages)
        self._stop_if_new(with_extras=self.problem.constraints.with_extras | solution.lacking_extras)
        if self.problem.requirements.pip:
            self._stop_if_new(bounds=on_conda.bounds_that_free(solution))
        return solution.packages

    def _judge(self, plan: Plan) -> list[Finding]:
        """Hold the solved packages against the rules. Return the warnings."""
        problem, before = self.problem, self.problem.constraints.required
        required = with_pip_packages(before, plan.pip, problem.finder.network)
        if required == before:  # a framework that is new may bring libraries of its own
            required = with_pip_libraries(required, plan)
        findings = list(judge_packages(plan, problem))
        suiting = self._suiting(required, [*plan.conda, *plan.pip])
        needs = suiting.requirements
        is_provided = {*needs.components} <= {*plan.components} and (
            problem.requirements.needs_nvidia_wheels or not needs.needs_nvidia_wheels
        )
        is_new = all(each.problem.requirements != needs for each in self.since_loosening() if each.build_set)
        if required != before or not is_provided or (errors(findings) and is_new):
            self._stop_with(suiting)
        if faults := errors(findings):
            raise Unsolvable(Conflict(Kind.FILES, tuple(faults)))
        return findings

    def _suiting(self, required: Requirements, solved: Sequence[PlannedPackage]) -> Problem:
        """The problem with these requirements, in which the builds must suit the solved GPU packages."""
        problem, constraints = self.problem, self.problem.constraints
        guesses = predecessors(solved, problem) if constraints.may_guess else ()
        return problem.from_the_best_provider(
            required=required,
            packages=(*deciding_builds(solved, problem), *guesses),
            guesses=constraints.guesses.union(guesses),
            struck_sets=constraints.struck_sets if required == constraints.required else {},
        )

    def _avoid_compiling(self, packages: Iterable[PipPackage]) -> None:
        names = [package.name for package in packages if self.problem.uv.needs_a_compiler(package)]
        self._stop_if_new(only_binary=self._without_compiling(names).constraints.only_binary)

    def _without_compiling(self, names: Iterable[str]) -> Problem:
        """Take these only as wheels, if they have compiled ones."""
        network, constraints = self.problem.finder.network, self.problem.constraints
        compiled = {n for n in names if any(r.is_compiled for r in releases_of(network, n).values())}
        return self.problem.having(only_binary=constraints.only_binary | (compiled - constraints.may_compile))

    def _ask(self, manager: Manager, origin: Origin, asker: str, lines: Iterable[str]) -> list[str]:
        """Note who asks for the lines, and return them."""
        lines = list(lines)
        self._asked += [Constraint(manager, line, origin, asker) for line in lines]
        return lines

    def _stop_if_new(self, **found: Any) -> None:
        """End the attempt if these constraints differ from those that it was made under."""
        if any(getattr(self.problem.constraints, name) != value for name, value in found.items()):
            self._stop_with(self.problem.having(**found))

    def _stop_with(self, lesson: Problem) -> NoReturn:
        self.lesson = lesson
        raise Unsolvable(Conflict(Kind.INCOMPLETE))
