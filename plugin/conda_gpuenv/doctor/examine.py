"""Run every check on an environment, and sort the faults so that the main cause comes first."""

from __future__ import annotations

import shutil
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.utils import canonicalize_name

from conda_gpuenv.catalog import rules
from conda_gpuenv.doctor.checks.distribution_faults import (
    damaged_files,
    overwritten_files,
    unmet_requirements,
)
from conda_gpuenv.doctor.checks.drift import drift
from conda_gpuenv.doctor.checks.framework_faults import judge_installed
from conda_gpuenv.doctor.checks.leaks import foreign_frameworks, path_leaks
from conda_gpuenv.doctor.checks.library_faults import library_faults
from conda_gpuenv.doctor.checks.package_faults import PackageJudge
from conda_gpuenv.doctor.checks.run_time_needs import run_time_faults
from conda_gpuenv.doctor.checks.search_paths import foreign_search_paths
from conda_gpuenv.doctor.checks.system_faults import system_faults
from conda_gpuenv.doctor.checks.toolchain_faults import toolchain_faults
from conda_gpuenv.doctor.checks.undefined_symbols import undefined_symbols
from conda_gpuenv.doctor.faults import Fault, Remedy, doctor_command
from conda_gpuenv.doctor.gpu_packages import InstalledGpuPackage, find_gpu_packages
from conda_gpuenv.doctor.inventory import Inventory
from conda_gpuenv.doctor.loading.shell import Shell
from conda_gpuenv.doctor.loading.trace import Trace
from conda_gpuenv.doctor.loading.tracer import Tracer
from conda_gpuenv.doctor.run.imports import check_imports
from conda_gpuenv.doctor.run.selftest import TIME_LIMIT_SECONDS, Unproven, run_selftests
from conda_gpuenv.machine.detection import Detection, detect_with_slots
from conda_gpuenv.machine.targets import current_machine
from conda_gpuenv.machine.visible import Device, one_of_each_kind
from conda_gpuenv.models.findings import Code, Finding, Severity, errors, note
from conda_gpuenv.models.machine import Machine
from conda_gpuenv.prefix.compat import as_seen_from
from conda_gpuenv.prefix.environment import Environment

_IMPORT_SECONDS = 60  # for each package, in the final check
# Causes come before their effects, and faults that need another build before those that wiring cures.
_CAUSES_FIRST = (
    Code.INVALID_FILE,
    Code.FILES_OVERWRITTEN,
    Code.CPU_BUILD,
    Code.GPU_UNSUPPORTED,
    Code.DRIVER_TOO_OLD,
    Code.GLIBC_TOO_OLD,
    Code.BROKEN_BUILD,
    Code.EXTENSION_MISMATCH,
    Code.STUB_DRIVER,
    Code.LIBSTDCXX_TOO_OLD,
    Code.LIBRARY_SHADOWED,
    Code.LIBRARY_MISMATCH,
    Code.LIBRARY_MISSING,
    Code.TOOLCHAIN_MISMATCH,
)


@dataclass(frozen=True)
class Examination:
    inventory: Inventory
    machine: Machine
    shell: Shell
    traces: tuple[Trace, ...]
    faults: tuple[Fault, ...]  # the main cause first
    packages: tuple[InstalledGpuPackage, ...]
    importable: Mapping[InstalledGpuPackage, bool]  # those to import, and whether a failure can be an error

    @property
    def findings(self) -> list[Finding]:
        return [fault.finding for fault in self.faults]

    @property
    def remedies(self) -> list[Remedy]:
        return list(dict.fromkeys(remedy for fault in self.faults for remedy in fault.remedies))


def read_inventory(prefix: Path) -> Inventory:
    """Read what is installed in `prefix`. Raises Refusal if it is no environment."""
    return Inventory(Environment.existing(prefix))


def default_machine(inventory: Inventory) -> Detection:
    """Return this machine if it has a GPU, else the one that the environment was made for."""
    detection, record = current_machine(), inventory.record
    if detection.machine.gpus:
        return detection
    if record and record.cpu:
        return Detection(detection.machine, [])
    causes = [finding for finding in detection.findings if finding.code is Code.NO_GPU]
    cause = causes[0] if causes else Finding(Code.NO_GPU, "No GPU was found.")
    if record and record.target and record.target.gpus:
        cards = ", ".join(map(str, record.target.gpus))
        message = f"{cause.message} The environment is judged for the machine it was made for: {cards}."
        return Detection(record.target, [note(message)])
    # Having no GPU is no fault; a driver that is installed and gives no answer is one.
    broken = causes and detection.machine.driver is None and shutil.which("nvidia-smi")
    message = f"{cause.message} No build was judged against a card."
    hint = f"{cause.hint} To judge for another machine, add --gpu and --driver.".strip()
    severity = Severity.WARNING if broken else Severity.INFO
    return Detection(detection.machine, [Finding(Code.NO_GPU, message, hint, severity)])


def examine(
    prefix: Path, machine: Machine | None = None, *, caller_shell: bool = True, final: bool = False
) -> Examination:
    """Make every check on `prefix` that needs only its files.

    With `caller_shell` off, the caller's paths cause no error.
    `final` marks the check of an install, which leaves out what the planner has judged more mildly.
    """
    inventory = read_inventory(prefix)
    environment = inventory.environment
    machine, findings = Detection(machine, []) if machine else default_machine(inventory)
    machine = as_seen_from(environment, replace(machine, platform=inventory.platform))
    shell = Shell(environment, inventory.record, inherit=caller_shell)
    faults = [*overwritten_files(inventory), *drift(inventory)]
    findings += [*rules.judge_machine(machine), *path_leaks(inventory, shell)]
    findings += foreign_frameworks(inventory, shell, Severity.ERROR if caller_shell else Severity.WARNING)
    if not caller_shell:
        shell.isolate_python()

    gpu_builds = [installed for installed in inventory.frameworks if installed.build.cuda]
    traces = [Tracer(inventory, shell, installed).trace() for installed in gpu_builds]
    releases = {trace.installed: trace.cuda for trace in traces}
    for installed in inventory.frameworks:
        findings += judge_installed(inventory, installed, releases.get(installed), machine)
        faults += unmet_requirements(environment, installed)
    if not traces and environment.libraries:
        traces.append(Tracer(inventory, shell, None).trace())
        if cuda := traces[0].cuda:
            findings += rules.judge_cuda(cuda, machine)
    for trace in traces:
        faults += [*library_faults(trace, machine), *undefined_symbols(trace), *system_faults(trace)]
    faults += [*damaged_files(inventory), *foreign_search_paths(inventory, final=final)]
    packages = find_gpu_packages(inventory, with_brought=not final)
    judge = PackageJudge(inventory, shell, machine, traces, final=final)
    package_faults = {package: judge.faults(package) for package in packages}
    faults += [fault for found in package_faults.values() for fault in found]
    faults += run_time_faults(inventory, shell)
    faults += toolchain_faults(inventory, shell, machine, packages, final=final)
    if not inventory.frameworks and not environment.libraries and not packages:
        findings.append(note(f"{prefix} holds no GPU framework and no CUDA library."))
    elif inventory.frameworks and not (inventory.record and inventory.record.cpu):
        findings.append(_nothing_was_run(inventory))
    if not caller_shell:  # what the system's own loader cache holds is no fault of the environment either
        faults = [fault for fault in faults if fault.finding.code is not Code.STUB_DRIVER]
    # Leave out what a framework brings for its own use: nobody imports that by name.
    own = [one for one in packages if not (one.is_brought or (one.known and one.known.advisory))]
    sound = [one for one in own if not errors(fault.finding for fault in package_faults[one])]
    importable = {one: judge.is_strict_for(one) for one in sound}
    return Examination(
        inventory, machine, shell, tuple(traces), _ordered(faults, findings), tuple(packages), importable
    )


def with_runs(
    examination: Examination,
    time_limit: float = TIME_LIMIT_SECONDS,
    *,
    final: bool = False,
    dependencies: Sequence[str] = (),
    probed: set[str] | None = None,
) -> Examination:
    """Import the GPU packages and `dependencies`, and compute with each framework on the GPUs here.

    The `final` check of an install runs only on cards like those of the examination's machine.
    """
    inventory, machine, shell = examination.inventory, examination.machine, examination.shell
    limit = min(time_limit, _IMPORT_SECONDS) if final else time_limit
    probed = set() if probed is None else probed
    environment, importable = inventory.environment, examination.importable
    findings = list(check_imports(environment, shell, dependencies, importable, limit, probed))
    faults, devices = list(examination.faults), list[Device]()
    if inventory.frameworks and (machine.gpus or not final):
        here, slots = detect_with_slots()
        devices = one_of_each_kind(slots, shell.variables)
        if final:
            seen = as_seen_from(inventory.environment, here.machine)
            devices = [each for each in devices if _represents(machine, each, seen, examination.traces)]
    if devices:
        faults = [fault for fault in faults if fault.finding != _nothing_was_run(inventory)]
        findings += run_selftests(inventory, shell, machine, devices, time_limit)
    return replace(examination, faults=_ordered(faults, findings))


def _nothing_was_run(inventory: Inventory) -> Finding:
    check = doctor_command(inventory.prefix, "--run")
    return note("Nothing was run on a GPU.", f"On the machine with the GPU, run {check}.")


def _ordered(faults: list[Fault], findings: list[Finding]) -> tuple[Fault, ...]:
    return tuple(sorted(dict.fromkeys([*faults, *map(Fault, findings)]), key=_rank))


def _represents(target: Machine, device: Device, here: Machine, traces: Sequence[Trace]) -> bool:
    """Whether `device` is one of `target`'s cards, on a driver that can run the installed builds."""
    here = replace(here, gpus=device.gpus)
    if not here.gpus or not set(here.capabilities) <= set(target.capabilities):
        return False
    findings = [f for trace in traces if trace.cuda for f in rules.judge_cuda(trace.cuda, here)]
    findings += [f for t in traces if t.installed for f in rules.judge_build(t.installed.build, here)]
    return not errors(findings)


def check_installed(
    prefix: Path,
    target: Machine,
    dependencies: Sequence[str] = (),
    *,
    only: Collection[str] | None = None,
    probed: set[str] | None = None,
) -> list[Finding]:
    """Check a finished install, and import its direct `dependencies`. `probed` is as in `check_imports`.

    With `only`, no other package is run.
    An error undoes the install, so a failed run of unclear cause is only a warning.
    """
    examination = examine(prefix, target, caller_shell=False, final=True)
    if only is not None:
        environment, names = examination.inventory.environment, {*map(canonicalize_name, dependencies)}
        names, probed = names.intersection(only), set() if probed is None else probed
        failures = check_imports(environment, examination.shell, sorted(names), {}, _IMPORT_SECONDS, probed)
        return [f for f in (*examination.findings, *failures) if f != _nothing_was_run(examination.inventory)]
    examination = with_runs(
        examination, TIME_LIMIT_SECONDS, final=True, dependencies=dependencies, probed=probed
    )
    again = f"That proves no fault in the environment. Try again with {doctor_command(prefix, '--run')}."
    return [
        replace(finding, hint=f"{finding.hint} {again}", severity=Severity.WARNING)
        if isinstance(finding, Unproven)
        else finding
        for finding in examination.findings
    ]


def _rank(fault: Fault) -> tuple[int, int]:
    code = fault.finding.code
    place = _CAUSES_FIRST.index(code) if code in _CAUSES_FIRST else len(_CAUSES_FIRST)
    return fault.finding.severity.rank, place
