"""The search for the best set of builds.

The rules strike out the builds that cannot run, and uv chooses among the versions that remain. The best
set of builds that suits its choice goes to the solvers. Whatever fails on the way is struck out too.
"""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace

from conda_gpuenv.models.build import Build
from conda_gpuenv.models.findings import Code, Finding, errors
from conda_gpuenv.models.plan import NoSolution, Plan, Rejection
from conda_gpuenv.resolve.attempt.discovery import (
    with_conda_packages,
    with_gpu_packages,
    with_pip_libraries,
    with_pip_packages,
)
from conda_gpuenv.resolve.attempt.exclusions import Exclusion, choose_exclusion
from conda_gpuenv.resolve.attempt.package_rules import deciding_builds, judge_packages, narrow, predecessors
from conda_gpuenv.resolve.attempt.ranking import CandidateFilter
from conda_gpuenv.resolve.attempt.selection import Offers, Selection, select_versions
from conda_gpuenv.resolve.attempt.steps import solve
from conda_gpuenv.resolve.attempt.wheels_on_conda import PipConflict
from conda_gpuenv.resolve.candidates.candidate import Candidate
from conda_gpuenv.resolve.cuda.build_set import BuildSet
from conda_gpuenv.resolve.explanations import distance
from conda_gpuenv.resolve.gpu_packages import PlannedPackage
from conda_gpuenv.resolve.problem import Problem
from conda_gpuenv.resolve.requirements import FrameworkRequirement, Requirements

log = logging.getLogger(__name__)

MAX_ATTEMPTS = 60


def with_conda_dependencies(problem: Problem) -> Problem:
    """Solved alone, the conda dependencies fail early, or show the frameworks that they need."""
    requirements, pythons = problem.requirements, list(problem.finder.pythons)
    if not requirements.conda or not pythons:
        return problem
    solution = problem.solve_conda(problem.pythons_by_day(pythons) if requirements.as_of else pythons)
    return replace(
        problem, requirements=with_conda_packages(requirements, solution), conda_dependencies=solution
    )


class Search:
    def __init__(self, problem: Problem) -> None:
        self._may_guess = True
        self._guesses: set[Build] = set()  # measured releases that have stood in for later ones
        self._reset(problem)

    def _reset(self, problem: Problem) -> None:
        # Grows as the dependencies turn out to need more. `problem.requirements` adds the GPU packages.
        self.required = problem.requirements
        self.selection: Selection | None = None  # None before uv has chosen, and if it cannot
        self.exclusions: list[Exclusion] = []
        self.attempts = 0
        self._exhausted: set[Candidate] = set()  # every set with one of these has been rejected
        self._start(problem)

    def _start(self, problem: Problem) -> None:
        self.problem, self.filter = problem, CandidateFilter(problem)
        self.conflicts: dict[tuple[Candidate, ...], BuildSet] = {}  # rejected by the rules, as a set
        self.failures: dict[tuple[Candidate, ...], NoSolution] = {}  # rejected by a solver

    def run(self) -> Plan | None:
        """Return the best plan, or None. `refusals.explain_failure` then says why."""
        problem = self.problem
        plan = self._search()
        if plan is None and self._guesses:  # a guess may steer a plan, and never refuse one
            log.info("Trying again without guesses about unmeasured releases")
            self._may_guess = False
            self._guesses.clear()
            self._reset(problem)
            plan = self._search()
        return plan

    def _search(self) -> Plan | None:
        ask_uv = True
        while self.attempts < MAX_ATTEMPTS:
            build_set = self.best_set()
            if build_set is None:
                if self.failures or not self._exclude_a_package():
                    return None
                ask_uv = True
            elif not (ask_uv and self._select(build_set)):
                self.attempts += 1
                try:
                    plan = solve(self.problem, build_set, self.selection or Selection())
                    if finished := self._finish(plan, build_set):
                        return finished
                except NoSolution as failure:
                    log.debug("Failed: %s", failure.findings[0].message)
                    self.failures[build_set.candidates] = failure
                    ask_uv = isinstance(failure, PipConflict)
                    # The selection knows nothing of conda's own choices, so a full solve had to confirm it.
                    if ask_uv and self.required.pip and self.selection is None:
                        return None
                    conflicts = sum(isinstance(each, PipConflict) for each in self.failures.values())
                    if conflicts == self.problem.max_conflicts:
                        return None
        return None

    def best_set(self) -> BuildSet | None:
        """The best set of builds that the rules admit and that is yet to be solved."""
        return next(self._untried(), None)

    def offers(self) -> Offers:
        """Each framework's candidates, and whether each is still in the running."""
        exhausted = {candidate.build.identities for candidate in self._exhausted}
        return {
            requirement.framework: {
                candidate: candidate.build.identities not in exhausted and self.filter.may_work(candidate)
                for candidate in self.filter.ranked(requirement)
            }
            for requirement in self.required.frameworks.values()
        }

    def _select(self, best: BuildSet) -> bool:
        """Have uv choose, unless its last choice still stands. Return whether anything changed."""
        before, offers = self.selection, self.offers()
        if not self.required.pip or (before and before.is_within(offers)):
            return False
        self.selection = None
        if self.required.as_of:  # given the choice, uv would take a later framework
            only = {
                c.framework: {other: other is c for other in (*offers[c.framework], c)}
                for c in best.candidates
            }
            if dated := select_versions(self.problem, only, thorough=False):
                self.selection = replace(dated, is_newest=False)
        self.selection = self.selection or select_versions(self.problem, offers)
        if self.selection is None or self.selection == before:
            return False
        chosen = self.selection.packages
        required = with_pip_packages(self.required, chosen, self.problem.finder.network)
        self._restart(required, self._builds_to_suit(chosen))
        return True

    def _finish(self, plan: Plan, build_set: BuildSet) -> Plan | None:
        """Judge what the solvers chose. Return None if that calls for a new search; raise NoSolution."""
        required = with_pip_packages(self.required, plan.pip, self.problem.finder.network)
        if required == self.required:  # a framework that is new may bring libraries of its own
            required = with_pip_libraries(required, plan)
        packages = self._builds_to_suit([*plan.conda, *plan.pip])
        findings = list(judge_packages(plan, self.problem))
        needs = with_gpu_packages(required, packages)
        is_provided = {*needs.components} <= {*plan.components} and (
            self.problem.requirements.needs_nvidia_wheels or not needs.needs_nvidia_wheels
        )
        if required == self.required and is_provided and not errors(findings):
            rejected = [Rejection(each.build, each.findings[0]) for each in self.exclusions]
            rejected += self._rejections(build_set)
            return replace(plan, rejected=tuple(rejected), findings=(*plan.findings, *findings))
        if not self._restart(required, packages):
            raise NoSolution(*errors(findings))
        return None

    def _builds_to_suit(self, packages: Sequence[PlannedPackage]) -> tuple[Build, ...]:
        guesses = predecessors(packages, self.problem) if self._may_guess else ()
        self._guesses.update(guesses)
        return (*deciding_builds(packages, self.problem), *guesses)

    def _restart(self, required: Requirements, packages: Sequence[Build]) -> bool:
        """Search anew if the requirements or the GPU packages have changed. Return whether they have."""
        self.required, requirements = required, with_gpu_packages(required, packages)
        if requirements == self.problem.requirements:
            return False
        self._start(replace(self.problem, requirements=requirements))
        return True

    def _exclude_a_package(self) -> bool:
        """Give up releases of a GPU package that no set of builds suits. Return False if that is no help."""
        known = [build for build in self.problem.requirements.packages if build not in self._guesses]
        exclusion = choose_exclusion(known, self._faults_under, self.required)
        if exclusion is None:
            return False
        log.debug("Ruled out: %s", exclusion.findings[0].message)
        self.exclusions.append(exclusion)
        if exclusion.allowed is None:
            return False
        self.attempts += 1
        self.selection = None
        self._exhausted.clear()
        self._restart(self.required.with_cap(exclusion.build, exclusion.allowed), ())
        return True

    def _faults_under(self, packages: Sequence[Build]) -> list[Finding]:
        """The errors of the nearest set of builds under these GPU packages; none if a set suits them."""
        trial = Search(replace(self.problem, requirements=with_gpu_packages(self.required, packages)))
        return [] if trial.best_set() else trial.nearest_conflict()

    def nearest_conflict(self) -> list[Finding]:
        """Why the rules rejected the set, or failing that the candidate, that came nearest to working."""
        most = max(map(len, self.conflicts), default=0)
        conflicts = [errors(each.findings) for key, each in self.conflicts.items() if len(key) == most]
        nothing = [Finding(Code.UNSATISFIABLE, "No build is on offer.")]
        if conflicts:
            return min(conflicts, key=len)
        return min(self.filter.rejected.values(), key=distance, default=nothing)

    def _untried(self, chosen: tuple[Candidate, ...] = ()) -> Iterator[BuildSet]:
        """The untried sets that start with `chosen`, best first. The first framework has first pick."""
        requirements = self.problem.requirements
        remaining: list[FrameworkRequirement] = list(requirements.frameworks.values())[len(chosen) :]
        build_set = narrow(self.filter.combine(chosen), requirements.packages, self.problem)
        if errors(build_set.findings):
            self.conflicts[chosen] = build_set
        elif remaining:
            newest = self.selection.newest_accepted(remaining[0].framework) if self.selection else None
            for candidate in self.filter.usable(remaining[0], newest):
                yield from self._untried((*chosen, candidate))
                if not chosen:  # only the first set is ever taken, so this candidate gave none
                    self._exhausted.add(candidate)
        elif chosen not in self.failures:
            yield build_set

    def _rejections(self, winner: BuildSet) -> Iterator[Rejection]:
        """Why each build that ranks before a chosen one lost."""
        reasons = {c: errors(conflict.findings)[0] for key, conflict in self.conflicts.items() for c in key}
        reasons |= {c: failure.findings[0] for key, failure in reversed(self.failures.items()) for c in key}
        for chosen in winner.candidates:
            newest = self.selection.newest_accepted(chosen.framework) if self.selection else None
            ranked = self.filter.ranked(self.required.frameworks[chosen.framework.name])
            for candidate in map(self.filter.judged, ranked):
                if candidate is chosen:
                    break
                found = [*self.filter.rejected.get(candidate, ()), reasons.get(candidate)]
                if newest and candidate.version > newest:
                    message = f"The pip dependencies accept {chosen.framework.name} only up to {newest}."
                    found.append(Finding(Code.UNSATISFIABLE, message))
                if reason := next(filter(None, [*found, *self.filter.combine((candidate,)).findings]), None):
                    yield Rejection(candidate.build, reason)
