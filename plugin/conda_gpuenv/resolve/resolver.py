"""The way into planning. A spec's targets share one resolver, and with it the indexes and the solves."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import date
from functools import cached_property, partial
from pathlib import Path

from conda.base.context import context

from conda_gpuenv.catalog.rules import judge_machine
from conda_gpuenv.doctor.run.imports import ImportFailure
from conda_gpuenv.indexes.network import Network
from conda_gpuenv.models.constraints import Constraint
from conda_gpuenv.models.findings import Code, Finding, Refusal, note, warning
from conda_gpuenv.models.machine import Machine
from conda_gpuenv.models.plan import Plan, Preferences, spec_name
from conda_gpuenv.models.spec import Spec
from conda_gpuenv.resolve.adapt.guesses import with_guesses
from conda_gpuenv.resolve.adapt.imports import nearer_day
from conda_gpuenv.resolve.adapt.pins import adapted_spec
from conda_gpuenv.resolve.adapt.reasons import adaptations
from conda_gpuenv.resolve.adapt.remedies import ADAPTING, ready_to_adapt
from conda_gpuenv.resolve.as_of import AsOf
from conda_gpuenv.resolve.attempt.package_rules import unmeasured_note
from conda_gpuenv.resolve.attempt.steps import Attempt
from conda_gpuenv.resolve.candidates.finder import CandidateFinder
from conda_gpuenv.resolve.conflicts import Kind
from conda_gpuenv.resolve.constraints import Constraints
from conda_gpuenv.resolve.cuda.compat import compat_notes, wants_compat, with_offered_compat
from conda_gpuenv.resolve.dependencies import requirements_of
from conda_gpuenv.resolve.hashes import check_hashes
from conda_gpuenv.resolve.loop import is_out_of_time, search
from conda_gpuenv.resolve.prebuilt.choices import take_prebuilt_packages, with_prebuilt
from conda_gpuenv.resolve.problem import Problem
from conda_gpuenv.resolve.pypi_names import known_names
from conda_gpuenv.resolve.releases import releases_of
from conda_gpuenv.resolve.remedies import AS_WRITTEN
from conda_gpuenv.resolve.report.causes import main_conflict
from conda_gpuenv.resolve.report.cpu_twins import unplanned_frameworks
from conda_gpuenv.resolve.report.plan_warnings import plan_warnings
from conda_gpuenv.resolve.report.refusals import describe, with_cures
from conda_gpuenv.resolve.requirements import Requirements
from conda_gpuenv.resolve.uv.solver import UvSolver
from conda_gpuenv.spec.history import last_commit_day
from conda_gpuenv.wording import listed


class Resolver:
    def __init__(self, spec: Spec, network: Network, *, ask_vendors: bool) -> None:
        self.spec, self.network = spec, network
        self.pypi_names = known_names()
        self.days: dict[str, date] = {}  # for the packages whose release of the spec's day broke an import
        self.learnt: list[Constraint] = []  # from builds and imports; each later plan obeys them
        self._ask_vendors = ask_vendors
        self._uv = UvSolver(network, spec.folder, spec.file_rules)
        self._written: dict[Machine, Requirements] = {}  # less what was inferred and cannot be had there
        self._finders: dict[tuple[str, bool], CandidateFinder] = {}  # by platform, and whether cached

    def resolve(self, machine: Machine, preferences: Preferences | None = None) -> Plan:
        """Return the best plan for the machine, or raise a Refusal with the main cause first.

        A machine without cards gets CPU builds.
        """
        if faults := judge_machine(machine):
            raise Refusal(*faults)
        last, plan = self._search(machine, preferences or Preferences())
        problem = last.problem
        first = last.earlier[0].problem if last.earlier else problem
        unreachable = problem.finder.vendors.unreachable.values()
        compat = list(compat_notes(self.spec, problem.machine))
        if plan is None:
            raise Refusal(*self._causes(last), *compat, *unreachable, *self._skipped_vendors(first.written))
        written = self._written[machine] = last.problem.written
        findings = (
            *plan.findings,
            *(finding for finding in written.spec.findings if finding not in self.spec.findings),
            *self._notes_on_the_day(plan, first.written.as_of.day),
            *check_hashes(plan, adapted_spec(first.written, plan) if plan.adapted else self.spec),
            *unplanned_frameworks(plan, self.spec),
            *plan_warnings(plan),
            *compat,
            *unmeasured_note(plan),
            *unreachable,
        )
        return with_guesses(replace(plan, findings=findings), written.spec)

    def adapted_spec(self, plan: Plan) -> Spec:
        """The spec that gives an adapted plan without `--adapt`."""
        return adapted_spec(self._written[plan.target], plan)

    def learn_from_import(self, failure: ImportFailure, plan: Plan) -> None:
        """Let the next plan take releases of about one date for the packages in a failed import."""
        problem = self._problem(plan.target, Preferences(), adapt=True)
        self.days = nearer_day(failure, plan, problem)

    def forget_builds(self) -> None:
        """Look the builds up again in the next plan, because a scan has added to the catalog."""
        for finder in self._finders.values():
            finder.forget_builds()

    def _search(self, machine: Machine, preferences: Preferences) -> tuple[Attempt, Plan | None]:
        """Try conda's cached listings first. They do for a plan that takes nothing new from them."""
        adapt = self.spec.options.adapt
        if preferences.are_settled and {*map(spec_name, self.spec.conda)} <= preferences.conda.keys():
            with suppress(Refusal):
                problem = self._problem(machine, preferences, adapt=adapt, cached=True)
                last, plan = _best_plan(problem, adapt=adapt)
                if plan and _keeps(plan, preferences):
                    return last, plan
        return _best_plan(self._problem(machine, preferences, adapt=adapt), adapt=adapt)

    def _problem(
        self, machine: Machine, preferences: Preferences, *, adapt: bool, cached: bool = False
    ) -> Problem:
        platform = machine.platform
        cached = cached and (platform, False) not in self._finders  # fresh listings serve as well
        if (platform, cached) not in self._finders:
            self._finders[platform, cached] = CandidateFinder(
                self.spec, self.network, platform, ask_vendors=self._ask_vendors, cached=cached
            )
        finder = self._finders[platform, cached]
        if wants_compat(self.spec):
            machine = with_offered_compat(machine, finder)
        as_of = AsOf(self.spec.as_of or (self._committed if adapt else None), dict(self.days))
        requirements = replace(requirements_of(self.spec, machine, cpu=not machine.gpus), as_of=as_of)
        finder.prefetch(requirements.frameworks.values())
        constraints = Constraints(requirements, requirements, limits=tuple(self.learnt))
        deadline = time.monotonic() + context.plugins.gpuenv_search_seconds
        return Problem(
            requirements, constraints, machine, finder, self._uv, preferences, self.pypi_names, deadline
        )

    @cached_property
    def _committed(self) -> date | None:
        return self.spec.survey.day if self.spec.survey else last_commit_day(Path(self.spec.file))

    def _causes(self, last: Attempt) -> Iterator[Finding]:
        problem, gave_up, conflict = last.problem, is_out_of_time(last.problem), main_conflict(last)
        if self.spec.options.adapt and conflict.kind is not Kind.CARD:
            yield from conflict.findings
            names = [*dict.fromkeys(pin.name for pin in problem.constraints.loosened if pin.asked)] or [
                "none"
            ]
            message = (
                f"--adapt found no set of changes that works. The pins that it loosened: {listed(names)}."
            )
            yield warning(Code.UNSATISFIABLE, message, "The error above is what then remained.")
        else:
            yield from with_cures(last, conflict, partial(self._what_adapt_would_do, problem))
            yield from problem.requirements.notes
        if gave_up:
            seconds = context.plugins.gpuenv_search_seconds
            message = f"The search gave up after {seconds} seconds, so another choice may still work."
            yield warning(
                Code.UNSATISFIABLE,
                message,
                "Narrow the versions, or raise plugins.gpuenv_search_seconds in .condarc.",
            )

    def _what_adapt_would_do(self, failed: Problem) -> str:
        """A hint that lists the whole set of changes, or nothing if there is no such set."""
        problem = replace(
            self._problem(failed.machine, failed.preferences, adapt=True), deadline=failed.deadline
        )
        with suppress(Refusal):
            plan = None if is_out_of_time(problem) else _best_plan(problem, adapt=True)[1]
            if plan and plan.adapted:
                changes = [f"- {adaptation}. {adaptation.reason}" for adaptation in plan.adapted]
                lead = f"These changes together give {describe(plan)}:"
                return "\n".join([lead, *changes, "To make them, run the command again with `--adapt`."])
        return ""

    def _notes_on_the_day(self, plan: Plan, day: date | None) -> Iterator[Finding]:
        if day and not self.spec.as_of:
            changed = "its code or its dependencies" if self.spec.survey else self.spec.file
            message = f"The releases of {day} are preferred, the day of the last commit to {changed}."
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


def _keeps(plan: Plan, installed: Preferences) -> bool:
    planned = Preferences.from_plan(plan)
    return planned.conda.items() <= installed.conda.items() and planned.frameworks == installed.frameworks


def _best_plan(problem: Problem, *, adapt: bool) -> tuple[Attempt, Plan | None]:
    """The search's last attempt, and its plan if it has one."""
    last = (
        search(ready_to_adapt(problem), ADAPTING)
        if adapt
        else search(problem, (*AS_WRITTEN, take_prebuilt_packages))
    )
    last = with_prebuilt(last) if isinstance(last.outcome, Plan) else last
    plan = last.outcome
    return last, replace(plan, adapted=adaptations(plan, last)) if isinstance(plan, Plan) else None
