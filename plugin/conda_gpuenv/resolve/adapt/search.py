"""The search for the fewest changes that make a spec work on a machine.

The rules alone decide whether the frameworks, their CUDA and Python must move. After that, a pin is freed
only when a solver names it. A freed pin becomes a preference, so it stays wherever it can.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NoReturn

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from conda_gpuenv.models.findings import Code, Finding, Severity, warning
from conda_gpuenv.models.plan import NoSolution, Plan
from conda_gpuenv.models.spec import Spec
from conda_gpuenv.models.versions import numbers, series
from conda_gpuenv.resolve.adapt.availability import meant_version, other_source, unavailable
from conda_gpuenv.resolve.adapt.pins import ANY_VERSION, Change, Pin, Role, changed, pins_of
from conda_gpuenv.resolve.adapt.reasons import adaptations
from conda_gpuenv.resolve.cuda.build_set import BuildSet
from conda_gpuenv.resolve.dependencies import requirements_of
from conda_gpuenv.resolve.explanations import mentions
from conda_gpuenv.resolve.prebuilt.choices import search_with_prebuilt
from conda_gpuenv.resolve.problem import Problem
from conda_gpuenv.resolve.report.refusals import causes_of
from conda_gpuenv.resolve.search import Search, with_conda_dependencies

log = logging.getLogger(__name__)

MAX_ROUNDS = 20
_MAX_PYTHONS = 3  # series to try once every pin is free
_MAX_CONFLICTS = 2  # conda's build and the wheel. After them a pin is the likelier cause than the build
_MAX_LATER_CONFLICTS = 10  # once every pin is free
_ABOUT_THE_CARD = (Code.GPU_UNSUPPORTED, Code.DRIVER_TOO_OLD, Code.PTX_ONLY)


class Adapter:
    def __init__(self, problem: Problem) -> None:
        """`problem` holds the spec as it is written, with nothing solved yet."""
        self._problem = replace(problem, max_conflicts=_MAX_CONFLICTS)
        self._pins = pins_of(problem.requirements)
        self._python_pin = self._pins[0]
        self._changes = dict(unavailable(self._pins, problem))
        self._python: str | None = None  # the one series that is tried, once the spec has to change
        self._failed_pythons: list[str] = []
        broken = [
            pin for pin in self._having(Role.OTHER) if pin.distribution in problem.requirements.as_of.days
        ]
        self._free(broken, "That version cannot be imported with the other changes.")

    def run(self) -> Plan:
        """Raises NoSolution with what stopped the last try, and with the changes made until then."""
        self._fit_the_card()
        with_warning, causes = None, list[Finding]()
        for _ in range(MAX_ROUNDS):
            if self._changes or causes:
                self._choose_python()
            try:
                plan, lost = self._plan()
            except NoSolution as failure:
                causes = list(failure.findings)
                log.debug("Failed: %s", causes[0].message)
                if not (self._free_named(causes) if with_warning else self._free_more(causes)):
                    return with_warning or self._give_up(causes, "")
                continue
            warnings = _about_the_card(plan.findings)
            if not warnings:
                return self._with_wheels(plan)
            with_warning = with_warning or plan  # later ones have more changes for the same warning
            if not (self._move_frameworks(warnings[0].message) or self._free_named(lost)):
                return with_warning
        return with_warning or self._give_up(causes, f" gave up after {MAX_ROUNDS} rounds, and")

    def _plan(self) -> tuple[Plan, list[Finding]]:
        """The plan under the changes so far, and why the solvers failed on better builds."""
        if names := [pin.name for pin in self._changes]:
            shown = ", ".join(names) if len(names) < 6 else f"{len(names)} pins"
            log.info("Trying with changes to %s", shown)
        search, plan = search_with_prebuilt(with_conda_dependencies(self._changed(self._python)))
        if plan is None:
            raise NoSolution(*causes_of(search))
        findings = (*plan.findings, *search.problem.requirements.notes)
        plan = replace(plan, findings=findings, adapted=adaptations(plan, self._changes, self._problem))
        return plan, [failure.findings[0] for failure in search.failures.values()]

    def _with_wheels(self, plan: Plan) -> Plan:
        """Where the changes lead to compiling a package that has wheels, free the pins that bar those."""
        if not (plan.adapted and any(map(self._problem.uv.needs_a_compiler, plan.pip))):
            return plan
        self._problem = replace(self._problem, may_compile=False)
        while True:
            try:
                other, _ = self._plan()
                return plan if _about_the_card(other.findings) else other
            except NoSolution as failure:
                if not self._free_named(failure.findings):
                    return plan

    def _changed(self, python: str | None = None) -> Problem:
        """The problem under the changes so far."""
        before, machine = self._problem.requirements, self._problem.machine
        freed = [pin for pin, change in self._changes.items() if change.version == ANY_VERSION]
        moved = {pin.framework for pin in freed if pin.role is Role.FRAMEWORK}
        near = {
            pin.framework if pin.role is Role.FRAMEWORK else self._name_now(pin): version
            for pin in freed
            if pin.key not in ("python", "cuda")
            and pin.distribution not in before.as_of.days
            and not (pin.role is Role.EXTENSION and pin.framework in moved)
            if (version := meant_version(pin, self._problem))
        }
        requirements = requirements_of(changed(before, self._changes), machine, cpu=before.cpu)
        as_of = replace(before.as_of, versions=near | ({"python": Version(python)} if python else {}))
        allowed = requirements.python & (f"=={python}.*" if python else "")
        return replace(self._problem, requirements=replace(requirements, as_of=as_of, python=allowed))

    def _name_now(self, pin: Pin) -> str:
        return pin.distribution if self._changes[pin].move else pin.name

    def _best_set(self) -> tuple[BuildSet | None, str]:
        """The set of builds that the rules would try first, and what is wrong with it or with the nearest."""
        search = Search(self._changed())
        best = search.best_set()
        faults = _about_the_card(best.findings) if best else causes_of(search)
        return best, faults[0].message if faults else ""

    def _fit_the_card(self) -> None:
        """Loosen step by step until a set of builds serves the card natively, or failing that at all."""
        best, fault = self._best_set()
        fallback = dict(self._changes) if best else None
        steps: list[Callable[[str], bool]] = [
            lambda _: self._free_sources(),
            lambda _: self._free(self._having(Role.CUDA)),
            self._free_python,
            self._move_frameworks_instead,
            self._free_python,
        ]
        for step in steps:
            if fault and step(fault):
                best, later = self._best_set()
                fallback = dict(self._changes) if best and fallback is None else fallback
                fault = later
        if fault and fallback is not None:
            self._changes = fallback

    def _free_sources(self) -> bool:
        pins = [pin for pin in self._having(Role.FRAMEWORK, Role.EXTENSION) if pin not in self._changes]
        self._changes |= {pin: Change(move=True) for pin in pins if pin.key in ("conda", "pip", "frameworks")}
        return bool(pins)

    def _free_python(self, reason: str) -> bool:
        return self._free([self._python_pin], reason)

    def _move_frameworks(self, reason: str) -> bool:
        """Free the frameworks and all that is tied to them, as one group."""
        self._free_sources()
        others = self._free(self._having(Role.EXTENSION, Role.CUDA))
        return self._free(self._having(Role.FRAMEWORK), reason) or others

    def _move_frameworks_instead(self, reason: str) -> bool:
        """Another Python did not help the pinned builds, and later ones may exist for the file's own."""
        was_free = self._changes.pop(self._python_pin, None) is not None
        return self._move_frameworks(reason) or was_free

    def _having(self, *roles: Role) -> list[Pin]:
        return [pin for pin in self._pins if pin.role in roles]

    def _free(self, pins: Iterable[Pin], reason: str = "") -> bool:
        """Return whether any of them was not free before."""
        before = dict(self._changes)
        for pin in pins:
            change = before.get(pin, Change())
            if pin.role is Role.CUDA and pin.key != "cuda":
                self._changes[pin] = Change(drop=True)
            elif pin.asked and change.version is None and not change.drop:
                self._changes[pin] = replace(change, version=ANY_VERSION, reason=reason)
        return self._changes != before

    def _choose_python(self) -> None:
        """Keep Python if the frameworks have it, else take the next. Free the pins that have no wheel."""
        problem, pin = self._changed(), self._python_pin
        best = Search(problem).best_set()
        offered = [p for p in (best.pythons if best else ()) if p not in self._failed_pythons]
        releases = problem.finder.pythons
        if allowed := [python for python in offered if any(map(pin.versions.contains, releases[python]))]:
            self._python = self._python if self._python in allowed else problem.pythons_by_day(allowed)[0]
            if self._changes.get(pin, Change()).version == ANY_VERSION:
                del self._changes[pin]  # it was freed for builds that have since been given up
        elif offered:
            bounds = [numbers(clause.version)[:2] for clause in pin.versions]
            later = [python for python in offered if numbers(python) >= max(bounds, default=())]
            self._python = later[-1] if later else offered[0]
            reason = "The channels lack that version."
            if best and any(map(pin.versions.contains, (v for each in releases.values() for v in each))):
                builds = " and ".join(f"{c.build.package} {c.build.version}" for c in best.candidates)
                reason = f"{builds} has no build for it."
                reason = "The packages have no solution for it." if self._failed_pythons else reason
            self._changes[pin] = Change(ANY_VERSION, reason=reason)
        if self._python:
            lacking = {each.name for each in self._changed(self._python).lacking_wheels(self._python)}
            self._free(p for p in self._having(Role.OTHER, Role.EXTENSION) if p.distribution in lacking)

    def _named_in(self, causes: Sequence[Finding]) -> list[Pin]:
        text = "\n".join(cause.message for cause in causes)
        text = text.replace("pip dependenc", "")  # our own wording, which does not name the package pip
        return [pin for pin in self._pins if mentions(text, pin.name) or mentions(text, pin.distribution)]

    def _free_named(self, causes: Sequence[Finding]) -> bool:
        return self._free(pin for pin in self._named_in(causes) if pin.role is Role.OTHER)

    def _free_more(self, causes: Sequence[Finding]) -> bool:
        """Take the next step, from the mildest on. Return False if none is left."""
        reason = "" if causes[0].code is Code.UNSATISFIABLE else causes[0].message
        named = self._named_in(causes)
        ordinary = [pin for pin in named if pin.role is Role.OTHER]
        extensions = [pin for pin in named if pin.role is Role.EXTENSION]
        return (
            (self._python is None and self._fix_python())
            or self._free(ordinary, reason)
            or self._free(extensions)
            or self._free_patch_release(named)
            or (
                any(pin.role in (Role.FRAMEWORK, Role.CUDA) for pin in named)
                and self._move_frameworks(reason)
            )
            or self._move_to_pypi([*ordinary, *extensions])
            or self._move_frameworks(reason)
            or self._free(self._having(Role.OTHER))
            or self._search_more_builds()
            or self._leave_python()
        )

    def _fix_python(self) -> bool:
        """Choose the one Python to try. Return whether that freed a pin."""
        before = dict(self._changes)
        self._choose_python()
        return self._changes != before

    def _free_patch_release(self, named: Sequence[Pin]) -> bool:
        pin = self._python_pin
        has_patch = any(len(numbers(clause.version)) > 2 for clause in pin.versions)
        if pin not in named or pin in self._changes or not has_patch or not self._python:
            return False
        reason = f"The other packages need a later Python {self._python}."
        self._changes[pin] = Change(f"=={self._python}.*", reason=reason)
        return True

    def _move_to_pypi(self, pins: Iterable[Pin]) -> bool:
        unmoved = [pin for pin in pins if not self._changes.get(pin, Change()).move]
        moves = {pin: change for pin in unmoved if (change := other_source(pin, self._problem))}
        self._changes |= moves
        return bool(moves)

    def _search_more_builds(self) -> bool:
        was_limited = self._problem.max_conflicts == _MAX_CONFLICTS
        self._problem = replace(self._problem, max_conflicts=_MAX_LATER_CONFLICTS)
        return was_limited

    def _leave_python(self) -> bool:
        if not self._python or len(self._failed_pythons) + 1 >= _MAX_PYTHONS:
            return False
        self._failed_pythons.append(self._python)
        self._changes[self._python_pin] = Change(ANY_VERSION)
        return True

    def _give_up(self, causes: Sequence[Finding], how: str) -> NoReturn:
        names = ", ".join(dict.fromkeys(pin.name for pin in self._changes if pin.asked)) or "none"
        message = f"--adapt{how} found no set of changes that works. The pins that it freed: {names}."
        raise NoSolution(
            *causes, warning(Code.UNSATISFIABLE, message, "The error above is what then remained.")
        )


def adapted_spec(problem: Problem, plan: Plan) -> Spec:
    """The spec with each pin that the plan does not keep set to what the plan has."""
    changes: dict[Pin, Change] = {}
    in_conda, names = {package.name for package in plan.conda}, {each.name for each in plan.adapted}
    for pin in pins_of(problem.requirements):
        if pin.name in names:
            version = (pin.version_in(plan) or "").partition("+")[0]
            exact = f"=={series(version)}.*" if pin.key in ("python", "cuda") else f"=={version}"
            is_moved = (pin.key == "conda") != (pin.name in in_conda) and pin.role is not Role.FRAMEWORK
            is_dropped = not version or pin.role is Role.CUDA
            changes[pin] = Change(str(SpecifierSet(exact)) if version else "", is_moved, is_dropped)
    return replace(changed(problem.requirements, changes), as_of=problem.requirements.as_of.day)


def _about_the_card(findings: Iterable[Finding]) -> list[Finding]:
    return [f for f in findings if f.code in _ABOUT_THE_CARD and f.severity is Severity.WARNING]
