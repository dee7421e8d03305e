"""Which of a failed search's conflicts is the main cause, and who asked for each side of it."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from conda_gpuenv.models.constraints import Constraint
from conda_gpuenv.models.findings import Code, Finding, note
from conda_gpuenv.models.plan import NoSolution
from conda_gpuenv.resolve.attempt.pythons import ranked_pythons
from conda_gpuenv.resolve.attempt.selection import pythons_in, solve_among
from conda_gpuenv.resolve.attempt.steps import Attempt
from conda_gpuenv.resolve.conflicts import PYTHON, Conflict, Kind, distance

# From the kind that says most about the cause to the one that says least.
_TELLING = (
    Kind.CARD,
    Kind.PACKAGE,
    Kind.SOURCE,
    Kind.WHEELS,
    Kind.FILES,
    Kind.CONDA,
    Kind.PROVIDER,
    Kind.BUILDS,
)


def main_conflict(last: Attempt) -> Conflict:
    """The conflict of the attempt that came nearest to working, with its findings ready to be shown."""
    told = [
        (a, a.outcome)
        for a in (*last.earlier, last)
        if isinstance(a.outcome, Conflict) and a.outcome.kind in _TELLING
    ]
    now = last.problem.constraints
    # Those under other pins, or under a guess, count only where time ran out before there was another.
    conflicts = [
        (a, c)
        for a, c in told
        if (a.problem.constraints.loosened, a.problem.constraints.may_guess) == (now.loosened, now.may_guess)
    ] or told[-1:]
    if not conflicts:
        return Conflict(Kind.BUILDS, (Finding(Code.UNSATISFIABLE, "No plan was found."),))
    first_builds = next((each.build_set for each, _ in conflicts if each.build_set), None)

    def remoteness(pair: tuple[Attempt, Conflict]) -> tuple[object, ...]:
        attempt, conflict = pair
        if not conflict.is_from_a_solver:
            is_later = conflict.kind is Kind.PROVIDER and attempt.build_set != first_builds
            lacks_a_library = (
                conflict.kind is Kind.PROVIDER and conflict.findings[0].code is Code.LIBRARY_MISSING
            )
            return _TELLING.index(conflict.kind), lacks_a_library, is_later
        # A full solve knows who asked. On some Pythons a missing wheel hides the real conflict.
        return _TELLING.index(conflict.kind), attempt.build_set != first_builds, conflict.names(PYTHON)

    attempt, conflict = min(conflicts, key=remoteness)
    if conflict.kind is Kind.WHEELS and (findings := _rejected_but_needed(attempt)):
        return replace(conflict, findings=findings)
    if conflict.kind is Kind.CARD:
        final = note(f"No release of {min(conflict.packages)} runs on that card, so no other version helps.")
        return replace(conflict, findings=(conflict.findings[0], final))
    main, *others = conflict.findings
    if conflict.is_from_a_solver and (askers := _by_asker(conflict.asked)):
        main = replace(main, message="\n".join([main.message, "Who asks for what:", *askers]))
    return replace(conflict, findings=(main, *others))


def _by_asker(constraints: tuple[Constraint, ...]) -> list[str]:
    lines: dict[str, list[str]] = {}
    for each in constraints:
        if "^(" not in each.line:  # the pattern for a framework's builds tells a reader nothing
            lines.setdefault(each.asker, []).append(each.line)
    return [f"- {asker}: {', '.join(dict.fromkeys(own))}" for asker, own in lines.items()]


def _rejected_but_needed(attempt: Attempt) -> tuple[Finding, ...]:
    """If the pip dependencies resolve once uv is offered the rejected builds too, why those were rejected."""
    problem, builds = attempt.problem, attempt.builds
    has_selected = attempt.build_set and problem.constraints.selection
    if builds is None or has_selected or not builds.filter.rejected:
        return ()
    offers = {framework: dict.fromkeys(candidates, True) for framework, candidates in builds.offers().items()}
    for python in ranked_pythons(problem, pythons_in(offers, problem))[:3]:
        with suppress(NoSolution):
            selection = solve_among(problem, offers, python)
            for framework, candidates in offers.items():
                version = selection.version_of(framework)
                needed = [builds.filter.judged(each) for each in candidates if each.version == version]
                if needed and all(candidate in builds.filter.rejected for candidate in needed):
                    faults = min((builds.filter.rejected[candidate] for candidate in needed), key=distance)
                    return (*faults, note(f"The pip dependencies need {framework.name} {version}."))
    return ()
