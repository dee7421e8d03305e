"""What to try after a conflict without changing what the user asked for. `--adapt` has its own remedies."""

from __future__ import annotations

from dataclasses import replace

from conda_gpuenv.catalog.classify import library_wheel
from conda_gpuenv.models.constraints import Constraint, Origin
from conda_gpuenv.models.findings import Code, warning
from conda_gpuenv.resolve.attempt.builds import files_of
from conda_gpuenv.resolve.attempt.steps import Attempt
from conda_gpuenv.resolve.conflicts import CHOSEN, PYTHON, Conflict, Kind
from conda_gpuenv.resolve.problem import Problem
from conda_gpuenv.resolve.releases import releases_of
from conda_gpuenv.sources.declared import read_folder
from conda_gpuenv.wording import listed

_MAX_FAILED_BUILDS = 3  # releases of one package; each may take a minute


def take_the_lesson(attempt: Attempt, conflict: Conflict) -> Problem | None:
    return attempt.lesson


def take_a_wheel(attempt: Attempt, conflict: Conflict) -> Problem | None:
    """In place of an sdist that fails to give its requirements."""
    problem, constraints = attempt.problem, attempt.problem.constraints
    if not conflict.version or take_another_python(attempt, conflict):
        return None
    failed = conflict.packages - {PYTHON}
    releases = (release for name in failed for release in releases_of(problem.finder.network, name).values())
    if not any(file.filename.endswith(".whl") for release in releases for file in release.files):
        return None
    return problem.having(
        only_binary=constraints.only_binary | failed, unbuildable=constraints.unbuildable | failed
    )


def take_cuda_from_elsewhere(attempt: Attempt, conflict: Conflict) -> Problem | None:
    is_about_cuda = conflict.involves(Origin.CUDA) or any(map(library_wheel, conflict.packages))
    applies = is_about_cuda or conflict.kind in (Kind.PROVIDER, Kind.CONDA, Kind.FILES)
    if not (applies and attempt.has_another_provider):
        return None
    return attempt.problem.having(
        struck_providers=attempt.problem.constraints.struck_providers + 1, bounds={}
    )


def take_another_python(attempt: Attempt, conflict: Conflict) -> Problem | None:
    """conda has tried them all already, but which of its packages exist depends on Python too."""
    applies = conflict.kind is Kind.FILES or conflict.names(PYTHON) or conflict.involves(Origin.CONDA)
    if not applies or conflict.kind is Kind.CONDA or len(attempt.pythons) < 2 or _selection_failed(attempt):
        return None
    struck = attempt.problem.constraints.struck_pythons | {attempt.pythons[0]}
    return attempt.problem.from_the_best_provider(struck_pythons=struck)


def compile_from_source(attempt: Attempt, conflict: Conflict) -> Problem | None:
    constraints = attempt.problem.constraints
    names = conflict.packages & (constraints.only_binary - constraints.unbuildable)
    if conflict.kind is not Kind.WHEELS or not names:
        return None
    only_binary, may_compile = constraints.only_binary - names, constraints.may_compile | names
    return attempt.problem.from_the_best_python(only_binary=only_binary, may_compile=may_compile)


def skip_the_release(attempt: Attempt, conflict: Conflict) -> Problem | None:
    """One whose sdist fails, where no release has a wheel."""
    limits, name = attempt.problem.constraints.limits, min(conflict.packages - {PYTHON}, default="")
    skipped = [limit for limit in limits if (limit.name, limit.origin) == (name, Origin.BUILD)]
    if not conflict.version or len(skipped) + 1 >= _MAX_FAILED_BUILDS:
        return None
    limit = Constraint("pip", f"{name}!={conflict.version}", Origin.BUILD, "a build that failed")
    return attempt.problem.from_the_best_python(limits=(*limits, limit))


def solve_without_a_selection(attempt: Attempt, conflict: Conflict) -> Problem | None:
    """The selection cannot see what conda brings with the builds, so a full solve must confirm it."""
    if attempt.build_set or conflict.kind is not Kind.WHEELS:
        return None
    return attempt.problem.from_the_best_python(selection=None, may_select=False)


def take_other_builds(attempt: Attempt, conflict: Conflict) -> Problem | None:
    is_theirs = conflict.names(PYTHON) or conflict.involves(*CHOSEN)
    is_the_wheels = conflict.kind in (Kind.WHEELS, Kind.SOURCE)
    if attempt.build_set is None or (is_the_wheels and (_selection_failed(attempt) or not is_theirs)):
        return None
    struck = {**attempt.problem.constraints.struck_sets, files_of(attempt.build_set.candidates): conflict}
    return attempt.problem.from_the_best_python(struck_sets=struck)


def stop_guessing_at_new_releases(attempt: Attempt, conflict: Conflict) -> Problem | None:
    """A guess may steer a plan, and never refuse one."""
    constraints = attempt.problem.constraints
    return attempt.problem.anew(constraints.start, may_guess=False) if constraints.guesses else None


def leave_optional_builds_out(attempt: Attempt, conflict: Conflict) -> Problem | None:
    """Those with CUDA code, where no CUDA that the request allows has an nvcc."""
    start = attempt.problem.constraints.start
    outcomes = [each.outcome for each in (*attempt.earlier, attempt)]
    if not any(f.code is Code.TOOLCHAIN_MISMATCH for outcome in outcomes for f in outcome.findings):
        return None
    spec = start.spec
    left = [b for b in spec.builds if b.optional and read_folder(spec.folder / b.path).compiles_cuda]
    if not left:
        return None
    message = (
        f"{listed([each.name for each in left])} cannot be built: the channels have no nvcc for this CUDA."
    )
    notes = (
        *start.notes,
        warning(Code.TOOLCHAIN_MISMATCH, message, "Allow a framework build for CUDA 12 or later."),
    )
    spec = replace(spec, builds=tuple(each for each in spec.builds if each not in left))
    return attempt.problem.anew(replace(start, spec=spec, notes=notes))


def _selection_failed(attempt: Attempt) -> bool:
    """Then uv has been offered every build, and every Python that its conflicts gave cause for."""
    return not attempt.problem.constraints.may_select


# The remedies that cost the user nothing, and then those that cost something, the mildest first.
FREE = (take_the_lesson, take_a_wheel, take_cuda_from_elsewhere)
COSTLY = (
    take_another_python,
    compile_from_source,
    skip_the_release,
    solve_without_a_selection,
    take_other_builds,
    stop_guessing_at_new_releases,
)
AS_WRITTEN = (*FREE, *COSTLY, leave_optional_builds_out)
