"""Which of the available cuDNN releases suit the builds and the cards."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from conda_gpuenv.catalog.libraries import components
from conda_gpuenv.catalog.supplies import cudnn_builds, cudnn_faults, cudnn_in_channels, cudnn_range
from conda_gpuenv.models.build import CUDNN, Build, Source
from conda_gpuenv.models.findings import Code, Finding
from conda_gpuenv.models.plan import NoSolution
from conda_gpuenv.models.versions import series
from conda_gpuenv.resolve.candidates.finder import CandidateFinder
from conda_gpuenv.resolve.conflicts import distance
from conda_gpuenv.resolve.problem import Problem
from conda_gpuenv.resolve.requirements import as_written


def offered_cudnn(finder: CandidateFinder, source: Source, cuda_major: int) -> list[Build]:
    if source == "conda":
        return cudnn_in_channels(finder.conda.packages, cuda_major, finder.platform)
    wheel = components()[CUDNN].wheel_name(cuda_major)
    releases = finder.releases(wheel) if wheel else {}
    files = {str(version): [file.identity for file in each] for version, each in releases.items()}
    return cudnn_builds(files, source, cuda_major, finder.platform)


def judge_cudnn(cudnn: Build, builds: Iterable[Build], problem: Problem) -> list[Finding]:
    findings = cudnn_faults(cudnn, builds, problem.machine)
    wanted = problem.requirements.cudnn
    if not wanted.contains(cudnn.version):
        asker = problem.requirements.spec.place("cuda.cudnn")
        message = f"cuDNN {cudnn.version} is outside {as_written(wanted)}, which {asker} asks for."
        findings.insert(0, Finding(Code.UNSATISFIABLE, message))
    return findings


def suitable_cudnn(source: Source, cuda_major: int, builds: Sequence[Build], problem: Problem) -> str:
    """A specifier for the releases on offer that suit. Raises NoSolution."""
    builds = [*builds, *(build for build in problem.requirements.packages if CUDNN in build.loads)]
    offered = offered_cudnn(problem.finder, source, cuda_major)
    faults = {cudnn: judge_cudnn(cudnn, builds, problem) for cudnn in offered}
    if suitable := cudnn_range(faults):
        return suitable
    wrong_release = {Code.LIBRARY_MISMATCH, Code.UNSATISFIABLE}
    if right := [found for found in faults.values() if wrong_release.isdisjoint(f.code for f in found)]:
        raise NoSolution(*min(right, key=distance))
    needs = [f"{build} needs {series(build.cudnn)} or a later minor" for build in builds if build.cudnn]
    if problem.requirements.cudnn:
        asker = problem.requirements.spec.place("cuda.cudnn")
        needs.append(f"{asker} asks for {as_written(problem.requirements.cudnn)}")
    on_offer = ", ".join(dict.fromkeys(series(cudnn.version) for cudnn in offered)) or "none"
    message = f"No cuDNN for this CUDA suits (on offer: {on_offer}). {', and '.join(needs)}".rstrip(" .")
    raise NoSolution.of(Code.UNSATISFIABLE, f"{message}.")
