"""What a candidate asks the solvers for: itself, its extensions, and what it needs without declaring it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from conda.models.match_spec import MatchSpec
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from conda_gpuenv.catalog.classify import cuda_in, split_version
from conda_gpuenv.catalog.rules import judge_glibc
from conda_gpuenv.indexes.index import IndexFile
from conda_gpuenv.indexes.stubs import Stub
from conda_gpuenv.models.findings import Code, Finding
from conda_gpuenv.models.plan import NoSolution, PipPackage, spec_name
from conda_gpuenv.resolve.candidates.candidate import Candidate, wheel_version
from conda_gpuenv.resolve.conda.solver import conda_form
from conda_gpuenv.resolve.problem import Problem
from conda_gpuenv.resolve.wheel_tags import best_wheel, glibc_of


@dataclass(frozen=True)
class FrameworkWheels:
    """The files are chosen here, so that nothing else can come from a vendor's index. uv sees stubs."""

    packages: tuple[PipPackage, ...]
    stubs: tuple[Stub, ...]
    requirements: tuple[str, ...]


def catalog_limits(candidate: Candidate) -> list[str]:
    """The versions of other packages that the candidate works with, where it does not declare them."""
    lines = (line for need in candidate.needs for line in (*need.limits, *need.python))
    return [str(limit) for limit in map(Requirement, lines) if limit.specifier]


def conda_limits(candidate: Candidate) -> list[str]:
    return [conda_form(limit.name, limit.specifier) for limit in map(Requirement, catalog_limits(candidate))]


def conda_specs(candidate: Candidate, problem: Problem) -> Iterator[str]:
    yield from (spec for need in candidate.needs for spec in need.conda)
    if not candidate.packages:
        return
    family, version = candidate.framework.conda, candidate.packages[0].version
    builds = "|".join(sorted({package.build.replace(".", r"\.") for package in candidate.packages}))
    yield f'{family.name}[version="=={version}",build="^({builds})$"]'
    yield from family.alongside
    yield from _companion_specs(candidate, problem).values()


def lacking_companions(candidate: Candidate, problem: Problem) -> list[Finding]:
    """The wanted companions, such as torchvision, that the channels lack for a conda build."""
    parent, findings = candidate.packages[0], []
    for name, spec in _companion_specs(candidate, problem).items():
        on_parent = {
            next((each for each in package.depends if spec_name(each) == parent.name), parent.name)
            for package in problem.finder.conda.packages_matching(spec)
        }
        versions = (MatchSpec(each).version for each in on_parent)
        if not any(version is None or version.match(parent.version) for version in versions):
            wanted = problem.requirements.extensions[name]
            message = f"{candidate.build} has no {name}{wanted} to go with it in the channels."
            findings.append(Finding(Code.UNSATISFIABLE, message))
    return findings


def _companion_specs(candidate: Candidate, problem: Problem) -> dict[str, str]:
    specs = {}
    for name, wanted in problem.requirements.extensions.items():
        if name in candidate.framework.companions:
            specs[name] = conda_form(name, wanted)
            has_gpu_builds = any(cuda_in(package.build) for package in problem.finder.conda.packages(name))
            if candidate.build.cuda and has_gpu_builds:  # named like cuda126_py312 or py312_cu124
                specs[name] += " *cu*" if wanted else " * *cu*"
    return specs


def framework_wheels(
    candidate: Candidate,
    problem: Problem,
    python: str,
    preferred: Mapping[str, Version],
    *,
    with_extras: bool,
) -> FrameworkWheels:
    """Choose the files for one Python. Raises NoSolution."""
    framework, family, machine = candidate.framework, candidate.family, problem.machine
    version = candidate.build.version
    if family is None:
        served = framework.distributions - {framework.conda.name, *framework.conda.alongside}
        return FrameworkWheels((), tuple(Stub(name, version) for name in sorted(served)), ())
    file = best_wheel(candidate.wheels, python, machine.platform, machine.glibc)
    if file is None:  # this Python's wheel needs a newer glibc than its siblings
        newer = best_wheel(candidate.wheels, python, machine.platform, None)
        raise NoSolution(*judge_glibc(str(candidate.build), newer and glibc_of(newer.filename), machine))
    extensions = [name for name in framework.companions if name in problem.requirements.extensions]
    files = {family.name: file}
    files |= {
        name: _extension(name, candidate, file, problem, python, preferred.get(name)) for name in extensions
    }
    extras = f"[{','.join(candidate.extras)}]" if with_extras and candidate.extras else ""
    requirements = [family.name + extras, *extensions, *(f"{name}=={version}" for name in family.alongside)]
    requirements += [line for need in candidate.needs for line in need.python]

    packages, stubs = [], []
    for name, file in files.items():
        origin = "index" if candidate.origin == "url" and name != family.name else candidate.origin
        release, metadata = str(wheel_version(file.filename)), problem.finder.metadata(candidate, file)
        size = problem.finder.size(candidate, file)
        packages.append(
            PipPackage(name, release, "wheel", file.filename, file.sha256, size, file.url, origin)
        )
        stubs.append(Stub(name, release, tuple(map(str, metadata.requirements)), tuple(metadata.extras)))
    # Whoever asks for the CPU twin, or for another CUDA's build, gets this one.
    served = framework.distributions - {family.name, *family.alongside}
    if candidate.build.cuda is None:
        served -= set(framework.wheels[0].alongside)
    stubs += [Stub(name, version) for name in sorted(served)]
    return FrameworkWheels(tuple(packages), tuple(stubs), tuple(requirements))


def _extension(
    name: str,
    candidate: Candidate,
    parent: IndexFile,
    problem: Problem,
    python: str,
    preferred: Version | None,
) -> IndexFile:
    """Of the releases on the framework's own index that were built for it, the preferred or the newest."""
    wanted, machine = problem.requirements.extensions[name], problem.machine
    parent_version = wheel_version(parent.filename) or Version("0")
    accepted = Requirement(candidate.wheel_name).specifier
    is_pinned = any(specifier.operator.startswith("==") for specifier in wanted)
    matching = []
    for version, files in problem.finder.extension_releases(candidate, name).items():
        file = best_wheel(files, python, machine.platform, machine.glibc)
        cuda = split_version(str(version))[1]
        is_other_kind = version.local and (cuda is None) != (candidate.build.cuda is None)
        if file is None or is_other_kind or cuda not in (None, candidate.build.cuda):
            continue
        declared = problem.finder.metadata(candidate, file).requirements
        on_parent = [r.specifier for r in declared if canonicalize_name(r.name) == candidate.wheel_name]
        # The first releases were pure Python, and accept any framework without working on it.
        if file.filename.endswith("-any.whl") and not any(on_parent) and not is_pinned:
            continue
        # A release that does not say is taken to need what the next newer one does.
        accepted = on_parent[0] if on_parent else accepted
        if wanted.contains(version) and accepted.contains(parent_version, prereleases=True):
            if version.public == str(preferred):
                return file
            matching.append(file)
        if matching and (preferred is None or version < preferred):
            break
    if not matching:
        message = f"No {name}{wanted} for Python {python} was built for {candidate.build}."
        hint = f"Leave the version of {name} out: it follows its framework."
        raise NoSolution.of(Code.UNSATISFIABLE, message, hint)
    return matching[0]
