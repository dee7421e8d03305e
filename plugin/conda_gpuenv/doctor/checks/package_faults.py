"""Judge the GPU packages by the planner's rules, and follow their libraries through the loader model."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from conda_gpuenv.catalog.classify import cuda_in
from conda_gpuenv.catalog.environment_rules import judge_package
from conda_gpuenv.catalog.frameworks import frameworks
from conda_gpuenv.catalog.libraries import component_of
from conda_gpuenv.doctor.checks.system_faults import unlinked_names
from conda_gpuenv.doctor.faults import Fault, LibrariesMissing, Provide, Remedy, Replace, Wire, fix_hint
from conda_gpuenv.doctor.gpu_packages import InstalledGpuPackage
from conda_gpuenv.doctor.inventory import InstalledFramework, Inventory, matching
from conda_gpuenv.doctor.loading.loader import LoadRequest
from conda_gpuenv.doctor.loading.shell import Shell
from conda_gpuenv.doctor.loading.trace import Trace
from conda_gpuenv.doctor.loading.tracer import Tracer
from conda_gpuenv.models.build import CUDNN, Build
from conda_gpuenv.models.findings import Code, Finding, Severity, errors
from conda_gpuenv.models.machine import Machine
from conda_gpuenv.models.versions import major
from conda_gpuenv.scan.symbols import missing_symbols
from conda_gpuenv.wording import listed

_OWN_FOLDER_FROM = 13  # the CUDA major


class PackageJudge:
    """Finds each GPU package's faults. `final` marks an install's check, where an error undoes it."""

    def __init__(
        self, inventory: Inventory, shell: Shell, machine: Machine, traces: Sequence[Trace], *, final: bool
    ) -> None:
        self._inventory, self._shell, self._machine = inventory, shell, machine
        self._traces, self._final = traces, final

    def faults(self, installed: InstalledGpuPackage) -> list[Fault]:
        build = installed.build
        if build is None:
            return []
        framework = next((f for f in self._inventory.frameworks if f.framework.name == build.framework), None)
        hint = fix_hint(self._inventory.prefix, f"install a release of {build.name} that fits")
        misfits, is_strict = list(self._misfits(installed, build, framework)), self.is_strict_for(installed)
        faults = [
            Fault(replace(finding, hint=f"{finding.hint} {hint}"), (Replace(installed.package), Wire()))
            if finding.is_error and is_strict
            else Fault(_as_warning(finding))
            for finding in misfits
        ]
        # Its libraries do not matter while the package itself must go.
        for fault in () if errors(misfits) else self._lacking(installed, build, framework):
            if fault.finding.is_error and not is_strict:  # then --fix leaves it alone
                fault = Fault(
                    _as_warning(replace(fault.finding, hint="") if fault.remedies else fault.finding)
                )
            faults.append(fault)
        return faults

    def is_strict_for(self, installed: InstalledGpuPackage) -> bool:
        """Whether a fault in it is an error. What the user added with pip never undoes an update."""
        record, package = self._inventory.record, installed.package
        is_added = package.manager == "pip" and not (record and package.name in record.pip)
        return not (installed.is_brought or (self._final and is_added))

    def _misfits(
        self, installed: InstalledGpuPackage, build: Build, framework: InstalledFramework | None
    ) -> Iterator[Finding]:
        record = self._inventory.record
        missing = [] if self._was_built_for(build, framework) else _missing_symbols(build, self._inventory)
        builds = [each.build for each in self._inventory.frameworks]
        # Whether its CUDA libraries are there is asked of the loader: two majors can lie side by side.
        cuda = self._cuda(framework) if build.kernels_by_cuda else None
        for finding in judge_package(build, self._machine, cuda, None, builds, missing):
            if finding.code is Code.CPU_BUILD:
                if not (record and record.cpu) and not (framework and framework.build.cuda is None):
                    # conda has one name for both builds of many packages, and people choose the CPU's.
                    yield _as_warning(finding) if build.source == "conda" else finding
            elif record and record.cpu and not (missing or build.framework_versions or build.placeholder):
                continue  # a CUDA build of an extension imports beside a CPU framework too
            elif not installed.is_brought or finding.is_error:
                yield finding

    def _was_built_for(self, build: Build, framework: InstalledFramework | None) -> bool:
        """Whether the final check may skip its symbols: it pins that very wheel, and its import is tried."""
        is_wheel = framework and "conda" not in (build.source, framework.build.source)
        return bool(self._final and build.framework_versions and is_wheel)

    def _cuda(self, framework: InstalledFramework | None) -> str | None:
        cudas = [framework.build.cuda if framework else None, *(trace.cuda for trace in self._traces)]
        return next(filter(None, cudas), None)

    def _lacking(
        self, installed: InstalledGpuPackage, build: Build, framework: InstalledFramework | None
    ) -> Iterator[Fault]:
        """Report the libraries that it links or opens, and that the loader does not find."""
        inventory, known = self._inventory, installed.known
        environment, record = inventory.environment, inventory.record
        if installed.is_brought or (known and known.advisory) or (record and record.cpu):
            return
        if build.framework and framework is None:
            if build.symbols and not build.optional and not environment.sees_base_packages:
                title = frameworks()[build.framework].title
                message = f"{installed} is an extension of {title}, which the environment lacks."
                hint = f"Install the release of {build.framework} that it was built for."
                severity = Severity.ERROR if known else Severity.WARNING
                yield Fault(Finding(Code.LIBRARY_MISSING, message, hint, severity))
            return
        if build.cuda is None:
            return
        tracer = Tracer(inventory, self._shell, framework if framework and framework.build.cuda else None)
        failed = tracer.trace_package(installed, build, self._cuda(framework))
        by_component: dict[str, list[LoadRequest]] = {}
        for request in failed:
            if component := component_of(request.name):
                by_component.setdefault(component.name, []).append(request)
        for name, requests in by_component.items():
            yield self._library_fault(installed, build, name, requests, tracer.copies(name))
        own = {path.name for path in (*installed.binaries, *(framework.binaries if framework else ()))}
        for request in unlinked_names(environment, [r for r in failed if r.name not in own]):
            message = f"{installed} cannot load {request.name}, which {request.requester.name} links."
            # Its Python code may load that file by path, from anywhere.
            hint = f"If its import fails, install the package of {request.name}."
            yield Fault(LibrariesMissing(message, hint, Severity.WARNING, libraries=(request.name,)))

    def _may_lie_beside(self, build: Build, component: str) -> bool:
        """From CUDA 13 on NVIDIA's wheels have a folder of their own, so an older major fits beside them."""
        present = self._inventory.providers_of(component)
        are_new = all(package.manager == "pip" and not cuda_in(package.name) for package in present)
        return bool(present) and are_new and major(build.cuda or "0") < _OWN_FOLDER_FROM

    def _library_fault(
        self,
        installed: InstalledGpuPackage,
        build: Build,
        component: str,
        requests: list[LoadRequest],
        copies: dict[str, str],
    ) -> Fault:
        known, names = installed.known, list(dict.fromkeys(request.name for request in requests))
        is_linked = any(request.linked for request in requests)
        is_sure = (is_linked or component not in known.loads) if known else (is_linked and not build.doubt)
        remedies: tuple[Remedy, ...] = (Wire(),)
        if all(name in copies for name in names):
            message = (
                f"{installed} cannot load {listed(names)}, though installed: "
                f"{copies[names[0]]} is in a folder that the loader does not search."
            )
            effect = "make it load the environment's own"
            loaded = {need.name for trace in self._traces for need in trace.needs if need.winner}
            if loaded.issuperset(names):
                message, is_sure = f"{message} It is found only after a framework has loaded it.", False
            elif not known:
                message, is_sure = f"{message} Its Python code may load it by path.", False
        elif copies and not self._may_lie_beside(build, component):
            other = min((name for name in copies if not name.endswith(".so")), key=len, default=component)
            message = f"{installed} needs {listed(names)}, and the environment has only {other}."
            effect = f"install a release of {build.name} that fits"
            remedies = (Replace(installed.package), Wire())
        else:
            message = f"{installed} needs {listed(names)}, which the environment lacks."
            effect, remedies = f"install {component} and wire it", (Provide(component, build), Wire())
        hint = fix_hint(self._inventory.prefix, effect)
        if not is_sure and remedies != (Wire(),):  # nothing is installed or replaced on a guess
            message = f"{message} Its files do not show whether it can do without."
            hint, remedies = f"If it fails, install {component} for CUDA {build.cuda}.", ()
        severity = Severity.ERROR if is_sure else Severity.WARNING
        return Fault(LibrariesMissing(message, hint, severity, libraries=tuple(names)), remedies)


def would_fit(build: Build, inventory: Inventory, machine: Machine) -> bool:
    """Whether a build that is not installed would suit the environment's frameworks and libraries."""
    builds, missing = [each.build for each in inventory.frameworks], _missing_symbols(build, inventory)
    cudas = [*inventory.cuda_releases, *(each.cuda for each in builds if each.cuda)] or [""]
    cudnn = next((package.version for package in inventory.providers_of(CUDNN)), None)
    findings = (judge_package(build, machine, cuda or None, cudnn, builds, missing) for cuda in cudas)
    return not all(map(errors, findings))


def _missing_symbols(build: Build, inventory: Inventory) -> list[str]:
    framework = next((each for each in inventory.frameworks if each.framework.name == build.framework), None)
    if framework is None or not build.symbols:
        return []
    exports = matching(framework.binaries, [f"*/{name}" for name in framework.framework.exports])
    return missing_symbols(build, exports)


def _as_warning(finding: Finding) -> Finding:
    return replace(finding, severity=Severity.WARNING) if finding.is_error else finding
