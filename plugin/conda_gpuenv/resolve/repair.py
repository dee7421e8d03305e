"""Turn the doctor's remedies into a plan. It lists only what changes: all else stays as it is installed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.requirements import Requirement

from conda_gpuenv.catalog.libraries import components
from conda_gpuenv.catalog.package_builds import find_package_build
from conda_gpuenv.catalog.supplies import cudnn_builds, cudnn_in_channels
from conda_gpuenv.doctor.checks.distribution_faults import merged_requirements
from conda_gpuenv.doctor.checks.package_faults import would_fit
from conda_gpuenv.doctor.examine import Examination
from conda_gpuenv.doctor.faults import Install, Reinstall, Remedy, Remove, Replace
from conda_gpuenv.indexes.index import IndexFile, configured_files
from conda_gpuenv.indexes.network import Network
from conda_gpuenv.indexes.stubs import Stub
from conda_gpuenv.models.build import CUDNN, Build, Source
from conda_gpuenv.models.findings import Code, Refusal, warning
from conda_gpuenv.models.plan import CondaPackage, PipPackage, Plan
from conda_gpuenv.models.versions import series
from conda_gpuenv.prefix.environment import InstalledPackage
from conda_gpuenv.resolve.candidates.candidate import wheel_version
from conda_gpuenv.resolve.repair_libraries import library_remedies
from conda_gpuenv.resolve.uv.solver import UvRequest, UvSolver
from conda_gpuenv.resolve.wheel_tags import best_wheel

if TYPE_CHECKING:
    from conda_gpuenv.resolve.conda.solver import CondaIndex

_INDEX_HINT = "Name the index that has it in PIP_EXTRA_INDEX_URL, or its folder in PIP_FIND_LINKS."


@dataclass(frozen=True)
class Repair:
    plan: Plan
    remove: tuple[InstalledPackage, ...]
    remedies: tuple[Remedy, ...]  # those that it carries out


class RepairResolver:
    def __init__(self, examination: Examination, network: Network, pins: Sequence[str]) -> None:
        """`pins` are the match specs of conda-meta/pinned."""
        self._examination, self._network, self._pins = examination, network, pins
        self._inventory, self._machine = examination.inventory, examination.machine
        self._environment = examination.inventory.environment
        self._uv = UvSolver(network, Path.cwd())

    def resolve(self) -> Repair:
        """Cure every fault, else the errors, else the errors that need no other release of a package."""
        faults = self._examination.faults
        errors = [fault for fault in faults if fault.finding.is_error or not fault.needs_packages]
        simple = [fault for fault in errors if not any(isinstance(r, Replace) for r in fault.remedies)]
        attempts = [
            tuple(dict.fromkeys(r for f in some for r in f.remedies)) for some in (faults, errors, simple)
        ]
        refusals: list[Refusal] = []
        # The channels may have no CUDA libraries for this platform, or none for this release.
        for remedies, conda in product(filter(None, dict.fromkeys(attempts)), (True, False)):
            try:
                steps = library_remedies(self._examination, remedies, self._offered_cudnn, conda=conda)
                plan, remove = self._solve([*steps])
            except Refusal as refusal:
                refusals.append(refusal)
                continue
            causes = refusals[-1].findings[:1] if remedies not in attempts[:2] else ()
            left = [warning(f.code, f"A package was not replaced. {f.message}", f.hint) for f in causes]
            return Repair(replace(plan, findings=tuple(left)), remove, remedies)
        raise refusals[0]

    def _offered_cudnn(self, source: Source, cuda_major: int) -> list[Build]:
        if source == "conda":
            return cudnn_in_channels(self._conda.packages, cuda_major, self._machine.platform)
        name = components()[CUDNN].wheel_name(cuda_major)
        files = {version: [file.identity] for version, file in self._wheels(name).items()} if name else {}
        return cudnn_builds(files, source, cuda_major, self._machine.platform)

    def _solve(self, remedies: list[Remedy]) -> tuple[Plan, tuple[InstalledPackage, ...]]:
        remove = [remedy.package for remedy in dict.fromkeys(remedies) if isinstance(remedy, Remove)]
        asked = [remedy for remedy in remedies if isinstance(remedy, Install)]
        requested = tuple(dict.fromkeys(each.requirement for each in asked if each.manager == "conda"))
        asked += [self._replacement(remedy.package) for remedy in remedies if isinstance(remedy, Replace)]
        specs = [each.requirement for each in asked if each.manager == "conda"]
        conda, dropped = self._solve_conda(specs, remove)
        pip = self._solve_pip([each.requirement for each in asked if each.manager == "pip"], remove)
        remove += dropped
        for package in (remedy.package for remedy in remedies if isinstance(remedy, Reinstall)):
            if package in remove:
                continue
            if package.manager == "conda" and all(each.name != package.name for each in conda):
                conda += self._conda.as_installed(self._inventory.prefix, package.name)
            elif package.manager == "pip" and all(each.name != package.name for each in pip):
                pip.append(self._same_wheel(package))
        python = self._environment.python_version or "3"
        return Plan(self._machine, python, None, None, {}, tuple(conda), tuple(pip), requested), tuple(remove)

    def _replacement(self, package: InstalledPackage) -> Install:
        """Ask for any release that its users accept and that no scan or catalog row shows to be unfit."""
        name, files = package.name, dict[str, list[str]]()
        if package.manager == "conda":
            builds = [build for build in self._conda.packages(name) if build.version != package.version]
            on_gpu = [build for build in builds if "cu" in build.build]
            for build in on_gpu or builds:
                files.setdefault(build.version, []).append(build.sha256 or build.url)
            versions = "|".join(
                f"=={version}" for version in self._versions_that_may_fit(name, "conda", files)
            )
            requirement = versions and f"{name} {versions} {'*cu*' if on_gpu else '*'}"
        else:
            files = {version: [file.identity] for version, file in self._wheels(name).items()}
            good = self._versions_that_may_fit(name, "pypi", files)
            # To exclude 1.0 would exclude 1.0+cu118 too, which uv prefers anyway.
            unfit = sorted(files.keys() - {*good, *(version.partition("+")[0] for version in good)})
            users = [line for user in self._environment.distributions.values() for line in user.requires]
            wanted = merged_requirements([name, *users], self._environment)[name]
            wanted.specifier &= ",".join(f"!={version}" for version in unfit)
            requirement = str(wanted) if good else ""
        if not requirement:
            message = f"No release of {name} on offer fits this environment and the machine."
            raise Refusal.of(Code.UNSATISFIABLE, message, "`conda gpuenv create` plans one as a whole.")
        return Install(package.manager, requirement)

    def _versions_that_may_fit(self, name: str, source: Source, files: dict[str, list[str]]) -> list[str]:
        def may_fit(version: str, identity: str) -> bool:
            build = find_package_build(name, version, source, self._machine.platform, [identity])
            return build is None or would_fit(build, self._inventory, self._machine)

        # conda cannot be told to avoid one build, so one that is unfit rules its version out.
        return [version for version, each in files.items() if all(may_fit(version, file) for file in each)]

    def _wheels(self, name: str) -> dict[str, IndexFile]:
        """The wheel that an installer would take here, for each version."""
        by_version: dict[str, list[IndexFile]] = {}
        for file in configured_files(self._network, name):
            by_version.setdefault(str(wheel_version(file.filename) or ""), []).append(file)
        where = series(self._environment.python_version or "3"), self._machine.platform, self._machine.glibc
        return {v: best for v, files in by_version.items() if v and (best := best_wheel(files, *where))}

    def _same_wheel(self, package: InstalledPackage) -> PipPackage:
        """The file that it came from, without its dependencies: they are as the user left them."""
        version = wheel_version(f"{package.metadata.stem}-py3-none-any.whl")  # spelt as in a wheel's name
        if file := self._wheels(package.name).get(str(version)):
            details = file.filename, file.sha256, file.size, file.url
            return PipPackage(package.name, package.version, "wheel", *details)
        message = f"{package} cannot be restored: the configured indexes do not have it."
        raise Refusal.of(Code.UNSATISFIABLE, message, _INDEX_HINT)

    def _solve_pip(self, requirements: list[str], remove: list[InstalledPackage]) -> list[PipPackage]:
        python, installed = self._environment.python_version, self._environment.distributions
        if not requirements:
            return []
        if python is None:
            message = f"{self._inventory.prefix} has no Python to install wheels for."
            raise Refusal.of(Code.INSTALL_FAILED, message)
        free = {*(Requirement(text).name for text in requirements), *(package.name for package in remove)}
        stubs = tuple(Stub(name, package.version) for name, package in installed.items() if name not in free)
        request = UvRequest(tuple(requirements), python, stubs=stubs, only_binary=(":all:",))
        return list(self._uv.solve(request, self._machine, {}).packages)

    @cached_property
    def _conda(self) -> CondaIndex:
        """Imported late: a virtualenv is repaired without conda."""
        if find_spec("conda") is None:
            message = "The repair needs conda packages, and this Python has no conda."
            raise Refusal.of(Code.UNSATISFIABLE, message, "Run `conda gpuenv doctor --fix`.")
        from conda_gpuenv.resolve.conda.channel_policy import check_channels, configured_channels
        from conda_gpuenv.resolve.conda.solver import CondaIndex

        check_channels(channels := configured_channels() or ("conda-forge",))
        return CondaIndex(channels, self._machine.platform)

    def _solve_conda(
        self, specs: list[str], remove: list[InstalledPackage]
    ) -> tuple[list[CondaPackage], list[InstalledPackage]]:
        """What to link, and what the solver drops. The frameworks and Python's series stay."""
        if not specs:
            return [], []
        environment = self._environment
        held = [
            p for each in environment.frameworks for p in environment.packages_of(each) if p not in remove
        ]
        kept = [f"{p.name} =={p.version} {p.build}" for p in held if p.manager == "conda"]
        if environment.python_version:
            kept.append(f"python {series(environment.python_version)}.*")
        spare = [package.name for package in (*remove, *self._inventory.providers)]
        link, dropped = self._conda.solve_in(
            environment.prefix, [*specs, *kept], self._pins, self._machine, spare
        )
        return link, [environment.conda_packages[name] for name in dropped]
