"""Whether a build has made what the plan counted on: kernels for the cards, and no other requirements."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from conda_gpuenv.catalog.screening import LIBRARY_NAME
from conda_gpuenv.indexes.network import Network
from conda_gpuenv.models.findings import Code, Finding, Refusal, Severity
from conda_gpuenv.models.kernels import Kernels, served_by_any
from conda_gpuenv.models.pip_requirements import requirements_in_effect
from conda_gpuenv.models.plan import PipPackage
from conda_gpuenv.prefix.environment import Environment, requirement_name
from conda_gpuenv.prefix.record import Record
from conda_gpuenv.scan.archives import installed_members, members
from conda_gpuenv.scan.reader import read_library
from conda_gpuenv.sources import OtherRequirements
from conda_gpuenv.sources.building import SourceBuild
from conda_gpuenv.sources.declared import SourceInfo
from conda_gpuenv.sources.metadata import Metadata, Planned, known_metadata, remember_metadata, shows_kernels
from conda_gpuenv.sources.unpacking import identity


def _bundles(paths: Iterable[Path]) -> Iterator[Kernels]:
    for path in paths:
        for member in members(path) if path.suffix == ".whl" else installed_members([path]):
            if LIBRARY_NAME.search(member.name):
                with member.open() as stream, suppress(Refusal):
                    yield from read_library(stream, member.label)[1]


def require_kernels(build: SourceBuild, made: Iterable[Path], network: Network) -> None:
    """Refuse a build that was meant for CUDA and holds no kernels for one of the cards."""
    package, target = build.package, build.record.target
    if not (build.cards and target):
        return
    is_meant = shows_kernels(network, package, {**build.switches, **build.record.variables})
    if is_meant is False:
        return
    if bundles := set(_bundles(made)):
        kernels = served_by_any(bundles)
        if unserved := [str(gpu) for gpu in target.gpus if not kernels.support(gpu.capability)]:
            message = f"{package.name} was built with kernels for {kernels}, and none runs on {unserved[0]}."
            hint = "Its build names the architectures itself. Take a later version, or set its variable."
            raise Refusal.of(Code.GPU_UNSUPPORTED, message, hint)
    elif is_meant:
        message = f"{package.name} is meant to compile CUDA code, and its build came out without any."
        hint = "Its setup.py fell back to the CPU. If it has a switch for CUDA, set that under [variables]."
        raise Refusal.of(Code.CPU_BUILD, message, hint)


def judge_metadata(
    package: PipPackage, info: SourceInfo, real: Metadata, environment: Environment, record: Record
) -> list[Finding]:
    """Keep the real metadata for the planner, and say if it would have given another plan."""

    def required(metadata: Metadata) -> set[str]:
        lines = requirements_in_effect(
            metadata.requirements, environment.python_version, environment.platform
        )
        return {requirement_name(each.name) for each in lines}

    versions = {name: build["version"] for name, build in record.frameworks.items()}
    planned = Planned.of(
        environment.python_version or "", versions, record.cuda, record.target, record.variables
    )
    source = identity(package)
    guess = known_metadata(source, planned)
    remember_metadata(source, planned, replace(real, is_real=True, cuda=guess.cuda if guess else None))
    # Without a guess, the spec lists the requirements, or uv ran the script: on another Python, and bare.
    may_differ = info.frameworks or "sys" in info.imports or record.variables.keys() & info.variables
    if (guess and guess.is_real) or not (guess or (may_differ and not package.is_folder)):
        return []
    installed = environment.distributions
    unmet = [
        str(each)
        for each in requirements_in_effect(
            real.requirements, environment.python_version, environment.platform
        )
        if not (guess and str(each) in guess.requirements)
        and not (
            (have := installed.get(requirement_name(each.name)))
            and each.specifier.contains(have.version, True)
        )
    ]
    spare = sorted(required(guess) - required(real)) if guess else []
    if not (unmet or spare):
        return []
    change = f"requires {', '.join(unmet)}" if unmet else f"does not require {', '.join(spare)}"
    message = f"As it is built here, {package.name} {change}, which the plan did not know."
    hint = "Plan or lock again on this machine."
    return [OtherRequirements(Code.PYTHON_DEPENDENCY, message, hint, Severity.WARNING)]
