"""What `--adapt` may loosen, in order. A loosened pin becomes a preference, so it stays wherever it can."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Mapping
from dataclasses import replace

from packaging.version import Version

from conda_gpuenv.models.constraints import Origin
from conda_gpuenv.models.findings import Code
from conda_gpuenv.models.versions import numbers
from conda_gpuenv.resolve.adapt.availability import (
    meant_conda_version,
    meant_version,
    other_source,
    unavailable,
)
from conda_gpuenv.resolve.adapt.guesses import without_toolchain
from conda_gpuenv.resolve.adapt.pins import ANY_VERSION, Change, Pin, Role, changed, pins_of
from conda_gpuenv.resolve.attempt.steps import Attempt
from conda_gpuenv.resolve.conflicts import PYTHON, Conflict, Kind
from conda_gpuenv.resolve.dependencies import requirements_of
from conda_gpuenv.resolve.prebuilt.choices import take_prebuilt_packages
from conda_gpuenv.resolve.problem import Problem
from conda_gpuenv.resolve.releases import releases_of
from conda_gpuenv.resolve.remedies import COSTLY, FREE, leave_optional_builds_out
from conda_gpuenv.resolve.report.causes import main_conflict
from conda_gpuenv.wording import counted, listed

log = logging.getLogger(__name__)

Changes = Mapping[Pin, Change]


def ready_to_adapt(problem: Problem) -> Problem:
    """Start without the pins that no source can meet, or that have broken an import."""
    pins, problem = pins_of(problem.written), problem.having(may_warn=False)
    problem = _changing(problem, dict(unavailable(pins, problem))) or problem
    broken = [pin for pin in _pins(problem, Role.OTHER) if pin.distribution in problem.written.as_of.days]
    reason = "That version cannot be imported with the other changes."
    return _changing(problem, _loosening(problem, broken, reason)) or problem


def loosen_the_pins(attempt: Attempt, conflict: Conflict) -> Problem | None:
    """All at once, as soon as one of them is in a conflict: the others would only follow, one a round."""
    pins = _pins(attempt.problem, Role.OTHER, Role.EXTENSION)
    is_named = any(conflict.names(pin.name, pin.distribution) for pin in pins if pin.asked)
    return loosen_the_pins_anyway(attempt, conflict) if is_named else None


def take_a_later_patch_of_python(attempt: Attempt, conflict: Conflict) -> Problem | None:
    [pin] = _pins(attempt.problem, Role.PYTHON)
    exact = [numbers(clause.version) for clause in pin.versions if clause.operator == "=="]
    patches = [version for version in exact if len(version) > 2]
    if not (patches and conflict.names(PYTHON)) or pin in attempt.problem.constraints.loosened:
        return None
    python = "{}.{}".format(*patches[0])
    reason = f"The other packages need a later Python {python}."
    return _changing(attempt.problem, {pin: Change(f"=={python}.*", reason=reason)})


def take_the_frameworks_from_anywhere(attempt: Attempt, conflict: Conflict) -> Problem | None:
    return (
        _changing(attempt.problem, _any_source(attempt.problem))
        if _is_the_builds(attempt, conflict)
        else None
    )


def loosen_cuda(attempt: Attempt, conflict: Conflict) -> Problem | None:
    changes = _loosening(attempt.problem, _pins(attempt.problem, Role.CUDA))
    return _changing(attempt.problem, changes) if _is_the_builds(attempt, conflict) else None


def loosen_python(attempt: Attempt, conflict: Conflict) -> Problem | None:
    """Where the frameworks' builds have failed in the solvers too, they move first."""
    return None if attempt.problem.constraints.struck_sets else loosen_python_anyway(attempt, conflict)


def loosen_python_anyway(attempt: Attempt, conflict: Conflict) -> Problem | None:
    [pin] = _pins(attempt.problem, Role.PYTHON)
    applies = conflict.names(PYTHON) or conflict.involves(Origin.CONDA) or not conflict.is_from_a_solver
    return _changing(attempt.problem, {pin: Change(ANY_VERSION)}) if applies and pin.asked else None


def move_the_frameworks(attempt: Attempt, conflict: Conflict) -> Problem | None:
    """With all that is tied to them. Python is pinned again, since later builds may exist for it."""
    problem, [python] = attempt.problem, _pins(attempt.problem, Role.PYTHON)
    tied = [pin for pin in _pins(problem, Role.EXTENSION, Role.CUDA) if not _builds_for_any(pin, problem)]
    changes = _loosening(problem, tied)
    changes |= _loosening(
        problem, _pins(problem, Role.FRAMEWORK), conflict.findings[0].message.partition("\n")[0]
    )
    if not (changes and _is_the_builds(attempt, conflict)):
        return None
    others = {pin: change for pin, change in problem.constraints.loosened.items() if pin != python}
    return _changing(problem.having(loosened=others), changes)


def take_conda_packages_from_pypi(attempt: Attempt, conflict: Conflict) -> Problem | None:
    problem, loosened = attempt.problem, attempt.problem.constraints.loosened
    pins = _pins(problem, Role.OTHER, Role.EXTENSION)
    named = [pin for pin in pins if conflict.names(pin.name) and not loosened.get(pin, Change()).move]
    return _changing(problem, {pin: change for pin in named if (change := other_source(pin, problem))})


def loosen_the_pins_anyway(attempt: Attempt, conflict: Conflict) -> Problem | None:
    """A pin that no conflict names may still hold another package in place."""
    problem, cause = attempt.problem, conflict.findings[0]
    pins = _pins(problem, Role.OTHER, Role.EXTENSION)
    named = [pin for pin in pins if conflict.names(pin.distribution) and cause.code is not Code.UNSATISFIABLE]
    return _changing(problem, _loosening(problem, pins) | _loosening(problem, named, cause.message))


def leave_out_what_was_inferred_and_fails_to_build(attempt: Attempt, conflict: Conflict) -> Problem | None:
    return leave_out_what_was_inferred(attempt, conflict) if conflict.kind is Kind.SOURCE else None


def leave_out_what_was_inferred(attempt: Attempt, conflict: Conflict) -> Problem | None:
    """What was only inferred never refuses a plan. The project's imports will show whether it is missed."""
    guessed = {each.requirement for each in attempt.problem.written.spec.inferred}
    pins = [pin for pin in _pins(attempt.problem, Role.OTHER, Role.EXTENSION) if pin.line in guessed]
    change = Change(drop=True, reason="It was only inferred, and no release of it fits.")
    cause = conflict if conflict.is_from_a_solver or not pins else main_conflict(attempt)
    return _changing(attempt.problem, {p: change for p in pins if cause.names(p.name, p.distribution)})


def leave_out_the_inferred_nvcc(attempt: Attempt, conflict: Conflict) -> Problem | None:
    problem = attempt.problem
    has_one = any(each.name == "nvcc" for each in problem.written.spec.inferred)
    spec = without_toolchain(problem.written.spec, main_conflict(attempt)) if has_one else None
    if spec is None:
        return None
    written = requirements_of(spec, problem.machine, cpu=problem.written.cpu)
    written = replace(written, as_of=problem.written.as_of)
    return ready_to_adapt(replace(problem, written=written).anew(written, loosened={}))


def accept_the_warning(attempt: Attempt, conflict: Conflict) -> Problem | None:
    """No build serves the card natively, so go back to the fewest changes with which one runs."""
    if attempt.problem.constraints.may_warn:
        return None
    attempts = (a for a in (*attempt.earlier, attempt) if a.problem.written is attempt.problem.written)
    warned = (a for a in attempts if isinstance(a.outcome, Conflict) and a.outcome.kind is Kind.WARNING)
    return next((first.problem.having(may_warn=True) for first in warned), None)


ADAPTING = (
    *FREE,
    loosen_the_pins,
    *COSTLY,
    take_prebuilt_packages,
    leave_out_what_was_inferred_and_fails_to_build,
    take_a_later_patch_of_python,
    take_the_frameworks_from_anywhere,
    loosen_cuda,
    take_conda_packages_from_pypi,
    loosen_python,
    move_the_frameworks,
    loosen_python_anyway,
    loosen_the_pins_anyway,
    accept_the_warning,
    leave_out_what_was_inferred,
    leave_optional_builds_out,
    leave_out_the_inferred_nvcc,
)


def _pins(problem: Problem, *roles: Role) -> list[Pin]:
    return [pin for pin in pins_of(problem.written) if pin.role in roles]


def _builds_for_any(pin: Pin, problem: Problem) -> bool:
    """An extension that comes only as source is compiled for whichever framework there is."""
    if pin.role is not Role.EXTENSION or pin.key == "conda" or "+" in pin.asked:
        return False
    releases = releases_of(problem.finder.network, pin.distribution)
    admitted = [releases[version] for version in pin.versions.filter(releases)]
    return bool(admitted) and not any(release.is_compiled for release in admitted)


def _is_the_builds(attempt: Attempt, conflict: Conflict) -> bool:
    """Whether other builds of the frameworks might help."""
    pins = _pins(attempt.problem, Role.FRAMEWORK, Role.EXTENSION, Role.CUDA)
    return (
        not conflict.is_from_a_solver
        or conflict.involves(Origin.FRAMEWORK, Origin.CUDA, Origin.CATALOG)
        or conflict.names(PYTHON, *(pin.name for pin in pins))
    )


def _any_source(problem: Problem) -> Changes:
    pins = [
        pin
        for pin in _pins(problem, Role.FRAMEWORK, Role.EXTENSION)
        if pin.key in ("conda", "pip", "frameworks")
    ]
    return {pin: replace(problem.constraints.loosened.get(pin, Change()), move=True) for pin in pins}


def _loosening(problem: Problem, pins: Iterable[Pin], reason: str = "") -> dict[Pin, Change]:
    """The changes for those of the pins that still bind."""
    changes = {}
    for pin in pins:
        change = problem.constraints.loosened.get(pin, Change())
        if change.drop:
            continue
        if pin.role is Role.CUDA and pin.key != "cuda":
            changes[pin] = Change(drop=True)
        elif pin.asked and change.version is None:
            changes[pin] = replace(change, version=ANY_VERSION, reason=reason)
    return changes


def _changing(problem: Problem, changes: Changes) -> Problem | None:
    """The problem under these changes too, or None if they add nothing."""
    written, before = problem.written, problem.constraints.loosened
    loosened = {**before, **changes, **{pin: change for pin, change in before.items() if change.drop}}
    if loosened == before:
        return None
    log.info(
        "Trying with changes to %s",
        listed([p.name for p in loosened]) if len(loosened) < 6 else counted(loosened, "pin"),
    )
    free = [pin for pin, change in loosened.items() if change.version == ANY_VERSION and pin.key != "cuda"]
    moved = {pin.framework for pin in free if pin.role is Role.FRAMEWORK}
    near: dict[str, Version] = {}
    near_in_conda: dict[str, str] = {}
    for pin in free:
        follows_its_framework = pin.role is Role.EXTENSION and pin.framework in moved
        if follows_its_framework or pin.distribution in written.as_of.days:
            continue
        if pin.role is Role.OTHER and (pin.key == "conda") != loosened[pin].move:
            near_in_conda |= meant_conda_version(pin, problem)
        elif version := meant_version(pin, problem):
            near[pin.framework if pin.role is Role.FRAMEWORK else pin.distribution] = version
    required = requirements_of(changed(written, loosened), problem.machine, cpu=written.cpu)
    as_of = replace(written.as_of, versions=near, conda_versions=near_in_conda)
    return problem.anew(replace(required, as_of=as_of), loosened=loosened)
