"""conda's packages for what the wheels expect of the system. They are wishes: the system may have its own."""

from __future__ import annotations

import shutil
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from packaging.requirements import Requirement

from conda_gpuenv.catalog.system import SystemNeeds, compiler_package, known_links, system_needs
from conda_gpuenv.machine.host import host_platform
from conda_gpuenv.models.constraints import Constraint, Origin
from conda_gpuenv.models.plan import PipPackage, spec_name
from conda_gpuenv.resolve.constraints import Selection
from conda_gpuenv.resolve.gpu_packages import identities_of
from conda_gpuenv.resolve.problem import Problem
from conda_gpuenv.resolve.requirements import Requirements
from conda_gpuenv.sources.declared import read_source
from conda_gpuenv.sources.order import with_own_builds


def needs_of(packages: Sequence[PipPackage], requirements: Requirements) -> Iterator[tuple[str, SystemNeeds]]:
    beside = {package.name for package in packages} | requirements.listed
    for package in packages:
        links = partial(known_links, identities_of(package))
        yield package.name, system_needs(package.name, package.version, beside, links)


def system_packages(packages: Sequence[PipPackage], problem: Problem) -> dict[str, Constraint]:
    """By name, those that the channels have. Of two that wheels ask for, one with a range counts."""
    machine, found = problem.machine, dict[str, Constraint]()
    if not machine.platform.startswith("linux"):
        return found
    for name, needs in needs_of(packages, problem.requirements):
        specs = list(needs.conda)
        if needs.compiles == "c" and machine.gpus and not _has_compiler(problem):
            specs.append(compiler_package(machine.platform))
        for spec in specs:
            is_new = spec_name(spec) not in found or " " in spec
            if is_new and problem.finder.conda.packages(spec_name(spec)):
                found[spec_name(spec)] = Constraint("conda", spec, Origin.CATALOG, name)
    for name in _built_without_a_compiler(packages, problem):
        found.setdefault("gxx", Constraint("conda", "gxx", Origin.BUILD, name))
    return found


def _built_without_a_compiler(packages: Sequence[PipPackage], problem: Problem) -> Iterator[str]:
    """The source packages with C code, where this machine is the target and has no compiler."""
    spec = problem.requirements.spec
    if (
        problem.machine.name in spec.targets
        or "nvcc" in problem.requirements.components
        or _has_compiler(problem)
    ):
        return
    for package in with_own_builds(packages, spec) if problem.finder.conda.packages("gxx") else ():
        if package.kind != "wheel" and read_source(problem.finder.network, package).compiles:
            yield package.name


def expected_system_packages(problem: Problem, declared: Iterable[Requirement]) -> dict[str, Constraint]:
    """Before the wheels are resolved. Counting the frameworks' requirements spares an attempt for Triton."""
    selected = (problem.constraints.selection or Selection()).packages
    names = sorted({each.name for each in declared} - {package.name for package in selected})
    expected = system_packages([*selected, *(PipPackage(name, "") for name in names)], problem)
    return {**expected, **problem.constraints.system}


def _has_compiler(problem: Problem) -> bool:
    """Nothing is known of a spec's target, and its plan must not depend on who makes it."""
    machine = problem.machine
    if machine.name in problem.requirements.spec.targets or machine.platform != host_platform():
        return False
    # An active environment's compiler does not count: the new one must work without it.
    return any(shutil.which(name, path="/usr/local/bin:/usr/bin:/bin") for name in ("gcc", "clang"))
