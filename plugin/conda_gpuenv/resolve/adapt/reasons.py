"""Compare a plan with the pins that were changed for it, and say why each had to go."""

from __future__ import annotations

from collections.abc import Iterator

from packaging.requirements import Requirement

from conda_gpuenv.indexes.index import IndexFile
from conda_gpuenv.indexes.metadata import read_metadata
from conda_gpuenv.models.pip_requirements import applicable, parse_requirements
from conda_gpuenv.models.plan import Adaptation, Plan
from conda_gpuenv.models.versions import series
from conda_gpuenv.resolve.adapt.pins import Change, Pin, Role
from conda_gpuenv.resolve.attempt.steps import Attempt
from conda_gpuenv.resolve.problem import Problem
from conda_gpuenv.resolve.pypi_names import provided_by
from conda_gpuenv.resolve.releases import releases_of


def adaptations(plan: Plan, attempt: Attempt) -> tuple[Adaptation, ...]:
    """A pin that was loosened and is met all the same is no change."""
    order, changes = list(Role), attempt.problem.constraints.loosened
    return tuple(
        dict.fromkeys(
            Adaptation(pin.name, pin.asked, pin.version_in(plan), reason)
            for pin, change in sorted(changes.items(), key=lambda item: order.index(item[0].role))
            if (reason := _reason(pin, change, plan, attempt))
        )
    )


def _reason(pin: Pin, change: Change, plan: Plan, attempt: Attempt) -> str:
    problem, build = attempt.problem, plan.frameworks.get(pin.framework)
    if pin.is_met_by(plan):
        asked = problem.written.spec.frameworks[pin.name].source if pin.key == "frameworks" else "any"
        if build and asked not in ("any", build.source):
            return f"No build from {asked} fits, so it comes from {build.source}."
        if pin.role is Role.FRAMEWORK and pin.key == "conda" and build and build.source != "conda":
            return f"The channels have no build that fits, so it comes as a wheel. {change.reason}".strip()
        return change.reason if pin.role is Role.OTHER and change.move else ""
    if pin.role is Role.CUDA:
        return f"The plan uses CUDA {plan.cuda}." if plan.cuda else "The plan uses no CUDA."
    if pin.role is Role.EXTENSION and build:
        became_a_wheel = pin.key == "conda" and build.source != "conda"
        return f"It goes with {build}, as a wheel." if became_a_wheel else f"It goes with {build}."
    if pin.key == "conda" and not change.move and pin.has_its_version_in(plan):
        return "The channels have no such build that fits."
    if change.reason:
        return change.reason
    if pin.role is Role.PYTHON:
        return _why_not_that_python(pin, attempt)
    if pin.key == "conda":
        return f"conda has no build of that version that fits Python {series(plan.python)} and the rest."
    return next(_conflicts(pin, plan, problem), "The other packages cannot be installed with that version.")


def _why_not_that_python(pin: Pin, attempt: Attempt) -> str:
    offered = attempt.problem.finder.pythons
    asked = [python for python, releases in offered.items() if any(map(pin.versions.contains, releases))]
    if not asked:
        return "The channels lack that version."
    for candidate in attempt.build_set.candidates if attempt.build_set else ():
        if not any(map(candidate.runs_on_python, asked)):
            return f"{candidate.build.package} {candidate.build.version} has no build for it."
    return "The packages have no solution for it."


def _conflicts(pin: Pin, plan: Plan, problem: Problem) -> Iterator[str]:
    network, python = problem.finder.network, series(plan.python)

    def requirements_of(file: IndexFile) -> list[Requirement]:
        lines = map(str, read_metadata(network, file).requirements)
        return applicable(parse_requirements(lines), python, plan.target)

    for limit in problem.constraints.limits:
        if limit.name == pin.name:
            yield f"It is limited to {limit.line} by {limit.asker}."
    releases = releases_of(network, pin.name)
    asked = [releases[version] for version in sorted(pin.versions.filter(releases))]
    if asked and not any(release.installs_on(python, plan.target) for release in asked):
        yield f"That version has no wheel for Python {python}."
    planned = {name: package.version for name, package in provided_by(plan.conda, {}).items()}
    planned |= {package.name: package.version for package in plan.pip if package.version}
    if asked and (wheel := asked[-1].wheel(python, plan.target)):
        for each in requirements_of(wheel):
            if each.name in planned and not each.specifier.contains(planned[each.name], True):
                yield f"That version needs {each.name}{each.specifier}."
    for package in (package for package in plan.pip if package.kind == "wheel"):
        for each in requirements_of(IndexFile.of(package)):
            if each.name == pin.name and not any(each.specifier.contains(r.version, True) for r in asked):
                yield f"{package.name} {package.version} needs {each.name}{each.specifier}."
