"""The way into planning. A spec's targets share one resolver, and with it the indexes and the solves."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date
from functools import cached_property, partial
from pathlib import Path

from conda_gpuenv.catalog.rules import judge_machine
from conda_gpuenv.indexes.network import Network
from conda_gpuenv.models.findings import Code, Finding, Refusal, note, warning
from conda_gpuenv.models.machine import Machine
from conda_gpuenv.models.plan import NoSolution, Plan, Preferences
from conda_gpuenv.models.spec import Spec
from conda_gpuenv.resolve.adapt.imports import nearer_day
from conda_gpuenv.resolve.adapt.search import Adapter, adapted_spec
from conda_gpuenv.resolve.as_of import AsOf
from conda_gpuenv.resolve.attempt.package_rules import unmeasured_note
from conda_gpuenv.resolve.candidates.finder import CandidateFinder
from conda_gpuenv.resolve.dependencies import requirements_of
from conda_gpuenv.resolve.hashes import check_hashes
from conda_gpuenv.resolve.prebuilt.choices import search_with_prebuilt
from conda_gpuenv.resolve.problem import Problem
from conda_gpuenv.resolve.releases import releases_of
from conda_gpuenv.resolve.report.cpu_twins import unplanned_frameworks
from conda_gpuenv.resolve.report.plan_warnings import plan_warnings
from conda_gpuenv.resolve.report.refusals import describe, explain_failure
from conda_gpuenv.resolve.requirements import Requirements
from conda_gpuenv.resolve.search import with_conda_dependencies
from conda_gpuenv.resolve.uv.solver import UvSolver
from conda_gpuenv.spec.history import last_commit_day


class Resolver:
    def __init__(self, spec: Spec, network: Network, *, ask_vendors: bool) -> None:
        self.spec, self.network = spec, network
        self.pypi_names: dict[str, list[str]] = {}  # conda package → the distributions found in its files
        self.days: dict[str, date] = {}  # for the packages whose release of the spec's day broke an import
        self._ask_vendors = ask_vendors
        self._uv = UvSolver(network, spec.folder)
        self._finders: dict[str, CandidateFinder] = {}  # by platform

    def resolve(self, machine: Machine, preferences: Preferences | None = None) -> Plan:
        """Return the best plan for the machine, or raise a Refusal with the main cause first.

        A machine without cards gets CPU builds.
        """
        if faults := judge_machine(machine):
            raise Refusal(*faults)
        adapt = self.spec.options.adapt
        problem = self._problem(machine, preferences or Preferences(), adapt=adapt)
        unreachable = problem.finder.vendors.unreachable.values()
        try:
            plan = Adapter(problem).run() if adapt else self._as_written(problem)
        except NoSolution as failure:
            skipped = self._skipped_vendors(problem.requirements)
            raise Refusal(*failure.findings, *unreachable, *skipped) from None
        findings = (
            *plan.findings,
            *self._notes_on_the_day(plan, problem.requirements.as_of.day),
            *check_hashes(plan, adapted_spec(problem, plan) if plan.adapted else self.spec),
            *unplanned_frameworks(plan, self.spec),
            *plan_warnings(plan),
            *unmeasured_note(plan),
            *unreachable,
        )
        return replace(plan, findings=findings)

    def adapted_spec(self, plan: Plan) -> Spec:
        """The spec that gives an adapted plan without `--adapt`."""
        return adapted_spec(self._problem(plan.target, Preferences(), adapt=True), plan)

    def learn_from_import(self, involved: Sequence[str], error: str, plan: Plan) -> None:
        """Let the next plan take releases of about one date for the packages in a failed import."""
        problem = self._problem(plan.target, Preferences(), adapt=True)
        self.days = nearer_day(involved, error, plan, problem)

    def forget_builds(self) -> None:
        """Look the builds up again in the next plan, because a scan has added to the catalog."""
        for finder in self._finders.values():
            finder.forget_builds()

    def _problem(self, machine: Machine, preferences: Preferences, *, adapt: bool) -> Problem:
        if machine.platform not in self._finders:
            finder = CandidateFinder(self.spec, self.network, machine.platform, ask_vendors=self._ask_vendors)
            self._finders[machine.platform] = finder
        finder = self._finders[machine.platform]
        as_of = AsOf(self.spec.as_of or (self._committed if adapt else None), dict(self.days))
        requirements = replace(requirements_of(self.spec, machine, cpu=not machine.gpus), as_of=as_of)
        finder.prefetch(requirements.frameworks.values())
        return Problem(requirements, machine, finder, self._uv, preferences, self.pypi_names)

    @cached_property
    def _committed(self) -> date | None:
        return last_commit_day(Path(self.spec.file))

    def _as_written(self, problem: Problem) -> Plan:
        adapting = partial(self._what_adapt_would_do, problem)
        try:
            problem = with_conda_dependencies(problem)
        except NoSolution as failure:
            main, *others = failure.findings
            raise NoSolution(replace(main, hint=adapting() or main.hint), *others) from None
        search, plan = search_with_prebuilt(problem)
        notes = search.problem.requirements.notes
        if plan is None:
            raise NoSolution(*explain_failure(search, adapting), *notes)
        return replace(plan, findings=(*plan.findings, *notes))

    def _what_adapt_would_do(self, problem: Problem) -> str:
        """A hint that lists the whole set of changes, or nothing if there is no such set."""
        try:
            plan = Adapter(self._problem(problem.machine, problem.preferences, adapt=True)).run()
        except Refusal:
            return ""
        changes = [f"- {adaptation}. {adaptation.reason}" for adaptation in plan.adapted]
        example = shlex.join(["conda", "gpuenv", "create", "-f", self.spec.file, "--adapt"])
        example = f", as in `{example}`" if Path(self.spec.file).is_file() else ""
        lead = f"These changes together give {describe(plan)}:"
        return "\n".join([lead, *changes, f"Add --adapt to make them{example}."]) if changes else ""

    def _notes_on_the_day(self, plan: Plan, day: date | None) -> Iterator[Finding]:
        if day and not self.spec.as_of:
            message = f"The releases of {day} are preferred, the day of the last commit to {self.spec.file}."
            yield note(message, "Choose another day with --as-of.")
        names = [package.name for package in plan.pip if package.origin == "index"] if day else []
        if names and not any(r.day for name in names for r in releases_of(self.network, name).values()):
            message = f"Your package index gives no upload times, so the wheels are not those of {day}."
            yield warning(Code.NOTE, message, "Use an index that serves JSON pages, or pin the packages.")

    def _skipped_vendors(self, requirements: Requirements) -> list[Finding]:
        wanted = requirements.frameworks.values()
        titles = [
            each.framework.title for each in wanted if each.framework.vendor and "vendor" in each.sources
        ]
        if self._ask_vendors or not titles or self.spec.sources.no_index:
            return []
        message = f"The vendor indexes of {' and '.join(titles)} were not consulted, and hold further builds."
        return [note(message, f"{self.spec.vendor_switch(True)}, or name a mirror.")]
