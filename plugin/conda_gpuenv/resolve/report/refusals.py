"""When the search finds nothing: the nearest thing that works."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from packaging.specifiers import SpecifierSet

from conda_gpuenv.catalog.cards import is_data_centre
from conda_gpuenv.catalog.rules import driver_needed, judge_machine
from conda_gpuenv.models.findings import Code, Finding, Refusal
from conda_gpuenv.models.machine import Machine
from conda_gpuenv.models.pip_requirements import parse_requirements
from conda_gpuenv.models.plan import Plan, Preferences
from conda_gpuenv.models.versions import numbers, series
from conda_gpuenv.resolve.attempt.steps import Attempt
from conda_gpuenv.resolve.conflicts import CHOSEN, PYTHON, Conflict, Kind
from conda_gpuenv.resolve.cuda.compat import wants_compat, with_offered_compat
from conda_gpuenv.resolve.loop import is_out_of_time, search
from conda_gpuenv.resolve.problem import Problem
from conda_gpuenv.resolve.remedies import AS_WRITTEN
from conda_gpuenv.resolve.requirements import ANY_SOURCE, FrameworkRequirement, Requirements

log = logging.getLogger(__name__)

_MAX_CURES = 3


class _Change(NamedTuple):
    wording: str  # {python} and {NAME} stand for the series that the plan then has of Python or a package
    requirements: Requirements
    machine: Machine


def with_cures(last: Attempt, conflict: Conflict, adapting: Callable[[], str]) -> list[Finding]:
    """Return the causes, the main one first. Its hint lists changes, each of which was planned in full.

    `adapting` gives the hint where one change is not enough, and for a file that has no spec's keys.
    """
    problem, (main, *others) = last.problem, conflict.findings
    is_spec, cures = problem.written.spec.kind == "spec", []
    for change in _changes(last, conflict):
        if (is_spec or change.machine != problem.machine) and (plan := _plan_with(change, problem)):
            versions = {p.name: p.version for p in plan.pip} | {"python": series(plan.python)}
            versions |= {name: series(build.version) for name, build in plan.frameworks.items()}
            wording = change.wording
            for name, version in versions.items():
                wording = wording.replace(f"{{{name}}}", version)
            cures.append(f"- {wording} gives {describe(plan)}.")
        if len(cures) == _MAX_CURES:
            break
    hints = ["The nearest that works:", *cures] if cures else []
    hints.append("" if (cures and is_spec) or conflict.kind is Kind.CARD else adapting())
    hint = "\n".join(hints).strip() or _hint_without_cure(problem, conflict)
    return [replace(main, hint=hint), *(replace(finding, hint="") for finding in others)]


def _hint_without_cure(problem: Problem, conflict: Conflict) -> str:
    main = conflict.findings[0]
    no_build_serves = conflict.kind is Kind.BUILDS and main.code in (Code.GPU_UNSUPPORTED, Code.CPU_BUILD)
    if no_build_serves and problem.requirements.frameworks:
        return (
            "No build in these sources serves it. Name a wheel that does under dependencies.pip, "
            "or use --cpu for an environment without a GPU."
        )
    if is_out_of_time(problem):
        return main.hint
    return main.hint or "No single change of version, source, Python, CUDA or driver helps."


def _plan_with(change: _Change, problem: Problem) -> Plan | None:
    if is_out_of_time(problem) or judge_machine(change.machine):
        return None
    log.info("Looking for the nearest that works")
    log.debug("With this change: %s", change.wording)
    preferences = Preferences(pins=problem.preferences.pins)
    changed = replace(problem, written=change.requirements, machine=change.machine, preferences=preferences)
    with suppress(Refusal):
        outcome = search(changed.anew(change.requirements), AS_WRITTEN).outcome
        return outcome if isinstance(outcome, Plan) else None
    return None


def describe(plan: Plan) -> str:
    base = f"Python {series(plan.python)}"
    if plan.cuda:
        base = f"CUDA {plan.cuda} and {base}"
    frameworks = " and ".join(f"{name} {build.version}" for name, build in plan.frameworks.items())
    return f"{frameworks} on {base}" if frameworks else base


def _changes(last: Attempt, conflict: Conflict) -> Iterator[_Change]:
    """Single changes to the machine or the spec, the likeliest first."""
    requirements, machine = last.problem.constraints.required, last.problem.machine
    frameworks = requirements.frameworks
    drivers = _drivers(last, conflict)
    if drivers and all(map(is_data_centre, machine.gpus)) and not wants_compat(requirements.spec):
        served = with_offered_compat(machine, last.problem.finder)
        key = "cuda.compat = true" if requirements.spec.kind == "spec" else "A spec with cuda.compat = true"
        yield from [_Change(key, requirements, served)] if served.compat else []
    for driver in drivers:
        yield _Change(f"Driver {driver} or later", requirements, replace(machine, driver=driver, compat=None))
    for line in requirements.pip:
        for pinned in parse_requirements([line]):
            if pinned.specifier and conflict.names(pinned.name):
                pinned.specifier = SpecifierSet()
                pip = tuple(str(pinned) if other == line else other for other in requirements.pip)
                wording = f"{pinned.name}=={{{pinned.name}}} in place of {line}"
                yield _Change(wording, replace(requirements, pip=pip), machine)
    if conflict.is_from_a_solver and not (conflict.names(PYTHON) or conflict.involves(*CHOSEN)):
        return
    if requirements.python:
        yield _Change('python = "{python}"', replace(requirements, python=SpecifierSet()), machine)
    limits = {"cuda.version": requirements.cuda, "cuda.cudnn": requirements.cudnn}
    if keys := [key for key, limit in limits.items() if limit]:
        unlimited = replace(requirements, cuda=SpecifierSet(), cudnn=SpecifierSet())
        yield _Change(f"Leaving out {' and '.join(keys)}", unlimited, machine)
    for name, requirement in frameworks.items():
        for looser in _looser(requirement):
            key = f"frameworks.{name}" if looser.sources == ANY_SOURCE else f"frameworks.{name}.version"
            changed = replace(requirements, frameworks={**frameworks, name: looser})
            yield _Change(f'{key} = "{{{name}}}"', changed, machine)
    if requirements.python and any(requirement.version for requirement in frameworks.values()):
        unpinned = {name: FrameworkRequirement(each.framework) for name, each in frameworks.items()}
        changed = replace(requirements, python=SpecifierSet(), frameworks=unpinned)
        yield _Change("Leaving out the versions of Python and the frameworks", changed, machine)
    if len(machine.capabilities) > 1:
        for gpu in machine.gpus:
            yield _Change(f"A target of its own for {gpu}", requirements, replace(machine, gpus=(gpu,)))
    if len(frameworks) > 1:
        for name in frameworks:
            others = {other: each for other, each in frameworks.items() if other != name}
            yield _Change(f"An environment without {name}", replace(requirements, frameworks=others), machine)


def _looser(requirement: FrameworkRequirement) -> Iterator[FrameworkRequirement]:
    if requirement.version or requirement.cuda or requirement.wheel:
        yield FrameworkRequirement(requirement.framework, sources=requirement.sources)
    if requirement.sources != ANY_SOURCE:
        yield FrameworkRequirement(requirement.framework, requirement.version)


def _drivers(last: Attempt, conflict: Conflict) -> list[str]:
    """The driver that the nearest build needs, then the next one that brings other builds."""
    needed, rejected = driver_needed(conflict.findings), last.builds.filter.rejected if last.builds else {}
    others = {driver_needed(faults) for faults in rejected.values() if len(faults) == 1}
    later = sorted((driver for driver in others if numbers(driver) > numbers(needed)), key=numbers)
    return [needed, *later[:1]] if needed else []
