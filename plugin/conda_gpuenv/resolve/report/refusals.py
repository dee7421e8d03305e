"""When the search finds nothing: the main cause, and the nearest thing that works."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from packaging.specifiers import SpecifierSet

from conda_gpuenv.catalog.rules import driver_needed, judge_machine
from conda_gpuenv.models.findings import Code, Finding, Refusal, note, warning
from conda_gpuenv.models.machine import Machine
from conda_gpuenv.models.pip_requirements import parse_requirements
from conda_gpuenv.models.plan import Plan, Preferences
from conda_gpuenv.models.versions import numbers, series
from conda_gpuenv.resolve.attempt.exclusions import no_release_serves
from conda_gpuenv.resolve.attempt.package_rules import listed_names
from conda_gpuenv.resolve.attempt.selection import select_versions
from conda_gpuenv.resolve.explanations import distance, mentions
from conda_gpuenv.resolve.requirements import ANY_SOURCE, FrameworkRequirement, Requirements
from conda_gpuenv.resolve.search import MAX_ATTEMPTS, Search

log = logging.getLogger(__name__)

_MAX_CURES = 3


class _Change(NamedTuple):
    wording: str  # {python} and {NAME} stand for the series that the plan then has of Python or a package
    requirements: Requirements
    machine: Machine


def explain_failure(search: Search, adapting: Callable[[], str]) -> list[Finding]:
    """Return the causes, the main one first. Its hint lists changes, each of which was planned in full.

    `adapting` gives the hint where one change is not enough, and for a file that has no spec's keys.
    """
    main, *others = causes = causes_of(search)
    is_spec, cures = search.required.spec.kind == "spec", []
    for change in _changes(search, causes):
        if (is_spec or change.machine != search.problem.machine) and (plan := _plan_with(change, search)):
            versions = {p.name: p.version for p in plan.pip} | {"python": series(plan.python)}
            versions |= {name: series(build.version) for name, build in plan.frameworks.items()}
            wording = change.wording
            for name, version in versions.items():
                wording = wording.replace(f"{{{name}}}", version)
            cures.append(f"- {wording} gives {describe(plan)}.")
        if len(cures) == _MAX_CURES:
            break
    hints = ["The nearest that works:", *cures] if cures else []
    hint = "\n".join([*hints, "" if cures and is_spec else adapting()]).strip()
    hint = hint or _hint_without_cure(search, main)
    findings = [replace(main, hint=hint), *(replace(finding, hint="") for finding in others)]
    if search.attempts >= MAX_ATTEMPTS:
        message = f"The search gave up after {MAX_ATTEMPTS} sets of builds, so an older one may still work."
        findings.append(warning(Code.UNSATISFIABLE, message, "Narrow the versions under [frameworks]."))
    return findings


def refuse_if_incurable(search: Search) -> None:
    """End the planning if a listed package cannot serve the card at all. Adapting would be in vain."""
    for build in (exclusion.build for exclusion in search.exclusions):
        if build.name in listed_names(search.problem) and no_release_serves(build, search.problem.machine):
            final = note(f"No release of {build.name} runs on that card, so no other version helps.")
            raise Refusal(explain_failure(search, adapting=lambda: "")[0], final)


def causes_of(search: Search) -> list[Finding]:
    """What stops the candidate that came nearest to working."""
    for requirement in search.problem.requirements.frameworks.values():
        if not any(search.filter.usable(requirement)):
            rejected = [f for c, f in search.filter.rejected.items() if c.framework is requirement.framework]
            return min(rejected, key=distance) if rejected else [_nothing_offered(search, requirement)]
    if search.exclusions:  # the newest release's fault says more than what became of the older ones
        return list(search.exclusions[0].findings)
    if search.failures:
        failures = (failure.findings for failure in search.failures.values())
        nearest = min(failures, key=lambda findings: findings[0].code is Code.LIBRARY_MISSING)
        return _rejected_but_needed(search) or list(nearest)
    return search.nearest_conflict()


def _rejected_but_needed(search: Search) -> list[Finding]:
    """If the pip dependencies resolve once uv is offered the rejected builds too, why those were rejected."""
    offers = search.offers()
    if search.selection or not search.problem.requirements.pip or not search.filter.rejected:
        return []
    everything = {framework: dict.fromkeys(candidates, True) for framework, candidates in offers.items()}
    selection = select_versions(search.problem, everything, thorough=False)
    if selection is None:
        return []
    for framework, candidates in offers.items():
        version = selection.version_of(framework)
        needed = [search.filter.judged(candidate) for candidate in candidates if candidate.version == version]
        if needed and all(candidate in search.filter.rejected for candidate in needed):
            faults = min((search.filter.rejected[candidate] for candidate in needed), key=distance)
            return [*faults, note(f"The pip dependencies need {framework.name} {version}.")]
    return []


def _nothing_offered(search: Search, requirement: FrameworkRequirement) -> Finding:
    problem, anything = search.problem, FrameworkRequirement(requirement.framework)
    kind = "CPU" if problem.requirements.cpu else "GPU"
    message = f"No {kind} build of {requirement} is on offer for {problem.machine.platform}."
    if versions := sorted({candidate.version for candidate in search.filter.ranked(anything)}):
        message += f" The sources have {' to '.join(dict.fromkeys([str(versions[0]), str(versions[-1])]))}."
    elif problem.finder.find(anything, cpu=True):
        return Finding(Code.CPU_BUILD, f"{message} The sources have only CPU builds.")
    return Finding(Code.UNSATISFIABLE, message, "Check the version, the channels and the indexes.")


def _hint_without_cure(search: Search, main: Finding) -> str:
    no_build_serves = main.code in (Code.GPU_UNSUPPORTED, Code.CPU_BUILD) and not search.failures
    if no_build_serves and not search.exclusions and search.problem.requirements.frameworks:
        return (
            "No build in these sources serves it. Name a wheel that does under dependencies.pip, "
            "or use --cpu for an environment without a GPU."
        )
    return main.hint or "No single change of version, source, Python, CUDA or driver helps."


def _plan_with(change: _Change, search: Search) -> Plan | None:
    log.info("Looking for the nearest that works")
    log.debug("With this change: %s", change.wording)
    with suppress(Refusal):
        if not judge_machine(change.machine):
            preferences = Preferences(pins=search.problem.preferences.pins)
            problem = replace(
                search.problem,
                requirements=change.requirements,
                machine=change.machine,
                preferences=preferences,
            )
            return Search(problem).run()
    return None


def describe(plan: Plan) -> str:
    base = f"Python {series(plan.python)}"
    if plan.cuda:
        base = f"CUDA {plan.cuda} and {base}"
    frameworks = " and ".join(f"{name} {build.version}" for name, build in plan.frameworks.items())
    return f"{frameworks} on {base}" if frameworks else base


def _changes(search: Search, causes: list[Finding]) -> Iterator[_Change]:
    """Single changes to the machine or the spec, the likeliest first."""
    requirements = replace(search.required, pip_caps=(), conda_caps=())
    machine = search.problem.machine
    frameworks = requirements.frameworks
    for driver in _drivers(search, causes):
        yield _Change(f"Driver {driver} or later", requirements, replace(machine, driver=driver))
    for line in requirements.pip:
        for pinned in parse_requirements([line]):
            if pinned.specifier and mentions(causes[0].message, pinned.name):
                pinned.specifier = SpecifierSet()
                pip = tuple(str(pinned) if other == line else other for other in requirements.pip)
                wording = f"{pinned.name}=={{{pinned.name}}} in place of {line}"
                yield _Change(wording, replace(requirements, pip=pip), machine)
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


def _drivers(search: Search, causes: list[Finding]) -> list[str]:
    """The driver that the nearest build needs, then the next one that brings other builds."""
    needed = driver_needed(causes)
    others = {driver_needed(faults) for faults in search.filter.rejected.values() if len(faults) == 1}
    later = sorted((driver for driver in others if numbers(driver) > numbers(needed)), key=numbers)
    return [needed, *later[:1]] if needed else []
