"""Whether a set of builds can share one Python, one CUDA and one cuDNN on a machine. No solver is asked."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from conda_gpuenv.catalog.cuda import releases
from conda_gpuenv.catalog.rules import judge_build, judge_cuda, judge_cuda_match
from conda_gpuenv.catalog.supplies import cudnn_build
from conda_gpuenv.models.findings import Code, Finding, errors
from conda_gpuenv.models.versions import major, numbers, series
from conda_gpuenv.resolve.candidates.candidate import Candidate
from conda_gpuenv.resolve.conflicts import distance
from conda_gpuenv.resolve.cuda.cudnn import judge_cudnn
from conda_gpuenv.resolve.problem import Problem
from conda_gpuenv.resolve.requirements import as_written


@dataclass(frozen=True)
class BuildSet:
    """One build of each framework. They can work together if there is no error among the findings."""

    candidates: tuple[Candidate, ...]
    pythons: tuple[str, ...]  # series, newest first
    cudas: tuple[str, ...]  # releases, oldest first; none where CUDA is not needed
    findings: tuple[Finding, ...]

    def __str__(self) -> str:
        return " and ".join(f"{c.build} ({c.build.source})" for c in self.candidates) or "the dependencies"


def combine(candidates: tuple[Candidate, ...], problem: Problem) -> BuildSet:
    """Judge the candidates as a set."""
    pythons, findings = _shared_pythons(candidates, problem)
    if problem.requirements.cpu or not (candidates or problem.requirements.components):
        return BuildSet(candidates, pythons, (), tuple(findings))
    cudas, cuda_findings = _shared_cudas(candidates, problem)
    own = [found for c in candidates for found in (*judge_build(c.build, problem.machine), *c.warnings)]
    findings = [*own, *cuda_findings, *_cudnn_findings(candidates, problem), *findings]
    from_conda = [candidate.build for candidate in candidates if candidate.packages]
    pinning = [candidate.build for candidate in candidates if candidate.pins_libraries]
    if from_conda and pinning:
        message = f"{pinning[0]} pins NVIDIA's wheels, and {from_conda[0]} needs conda's libraries."
        findings.append(_conflict(message))
    return BuildSet(candidates, pythons, cudas, tuple(findings))


def _conflict(message: str) -> Finding:
    return Finding(Code.UNSATISFIABLE, message)


def _shared_pythons(
    candidates: Sequence[Candidate], problem: Problem
) -> tuple[tuple[str, ...], list[Finding]]:
    offered, wanted = problem.finder.pythons, problem.requirements.python
    built_for = [python for python in offered if all(c.runs_on_python(python) for c in candidates)]
    if allowed := tuple(filter(problem.allows_python, built_for)):
        return allowed, []
    subject = " with ".join(str(candidate.build) for candidate in candidates) or "The channels' Python"
    if not built_for:
        return (), [_conflict(f"{subject} has no build for a Python that the channels offer.")]
    listed = ", ".join(reversed(built_for))
    return (), [_conflict(f"{subject} exists for Python {listed}, not for {as_written(wanted)}.")]


def _shared_cudas(candidates: Sequence[Candidate], problem: Problem) -> tuple[tuple[str, ...], list[Finding]]:
    """The CUDA releases that suit. If all have findings, those of the nearest release come along."""
    wanted = problem.requirements.cuda
    builds = [candidate.build for candidate in candidates if candidate.build.cuda]
    # The catalog ages, so the releases that the builds and the channels name count too.
    named = [
        *(build.cuda or "" for build in builds),
        *(p.version for p in problem.finder.conda.packages("cuda-version")),
    ]
    known = sorted({*releases(), *map(series, named)}, key=numbers)
    fixed = {candidate.build.cuda for candidate in candidates if candidate.brings_libraries}
    shared = [
        cuda
        for cuda in known
        if fixed <= {cuda} and not any(judge_cuda_match(build, cuda) for build in builds)
    ]
    subject = " and ".join(map(str, builds))
    if not shared:
        return (), [_conflict(f"{subject} cannot share one CUDA.")]
    allowed = [cuda for cuda in shared if wanted.contains(cuda)]
    if not allowed or (wanted and len(builds) < len(candidates)):
        message = f"{subject} cannot run on" if subject else "No GPU build is known for"
        asker = problem.requirements.spec.place("cuda.version")
        return (), [_conflict(f"{message} CUDA {as_written(wanted)}, which {asker} asks for.")]
    if candidates and not builds:
        return (), []
    findings = {cuda: judge_cuda(cuda, problem.machine) for cuda in allowed}
    if clean := tuple(cuda for cuda in allowed if not findings[cuda]):
        return clean, []
    if working := tuple(cuda for cuda in allowed if not errors(findings[cuda])):
        return working, findings[working[-1]]
    return (), min(findings.values(), key=distance)


def _cudnn_findings(candidates: Sequence[Candidate], problem: Problem) -> list[Finding]:
    builds = [candidate.build for candidate in candidates if candidate.build.cudnn]
    if len({major(build.cudnn or "") for build in builds}) > 1:
        needs = " and ".join(f"{build} needs cuDNN {major(build.cudnn or '')}" for build in builds)
        return [_conflict(f"{needs}, and an environment has one cuDNN.")]
    for candidate in candidates:
        build = candidate.build
        if candidate.brings_libraries and build.cudnn and build.cuda:
            cudnn = cudnn_build(build.cudnn, "pypi", build.cuda, build.platform)
            return [
                _conflict(f"{build} brings cuDNN {build.cudnn}. {finding.message}")
                if finding.code in (Code.LIBRARY_MISMATCH, Code.UNSATISFIABLE)
                else finding
                for finding in judge_cudnn(cudnn, builds, problem)
            ]
    return []
