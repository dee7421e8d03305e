"""The compatibility rules: (build, machine) → findings. The planner and the doctor share them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from conda_gpuenv.catalog.compat import compat_hint
from conda_gpuenv.catalog.cuda import generation_of, majors, oldest_driver, paired_driver
from conda_gpuenv.catalog.frameworks import frameworks
from conda_gpuenv.catalog.packages import packages
from conda_gpuenv.models.build import Build
from conda_gpuenv.models.findings import Code, Finding, Severity, warning
from conda_gpuenv.models.kernels import Support
from conda_gpuenv.models.machine import Capability, Gpu, Machine
from conda_gpuenv.models.versions import at_least, major, numbers, series

_REFUSES_EXECUTABLE_STACK = "2.41"


@dataclass(frozen=True)
class DriverTooOld(Finding):
    needed: str = ""


def driver_needed(findings: Iterable[Finding]) -> str:
    """The oldest driver that would cure all that a driver can; empty if none is at fault."""
    return max((f.needed for f in findings if isinstance(f, DriverTooOld)), key=numbers, default="")


def judge_machine(machine: Machine) -> list[Finding]:
    """Whether the driver can drive the cards at all."""
    findings = []
    for gpu in machine.gpus:
        generation = generation_of(gpu.capability)
        if generation is None or machine.driver is None:
            continue
        subject, needed = f"A {generation.name} card, {gpu},", paired_driver(generation.first_cuda)
        findings += _judge_driver(subject, needed, replace(machine, compat=None))
        # A branch spans a few numbers on Windows: 470 ends at 475, and 580 at 582.
        if generation.last_driver and major(machine.driver) >= int(generation.last_driver) + 10:
            message = f"Driver {machine.driver} no longer drives {generation.name} cards such as {gpu}."
            hint = f"Install driver {generation.last_driver}, the last that does."
            findings.append(Finding(Code.GPU_UNSUPPORTED, message, hint))
    return findings


def judge_cuda(cuda: str, machine: Machine) -> list[Finding]:
    """Whether the libraries of a CUDA release run on the machine. A warning marks a last resort."""
    findings = []
    for gpu in machine.gpus:
        generation = generation_of(gpu.capability)
        if generation is None:
            continue
        too_old = f"CUDA {cuda} is older than {generation.name} cards such as {gpu}."
        cure = f"Use CUDA {generation.first_cuda} or later."
        if not at_least(series(cuda), generation.runs_from):
            findings.append(Finding(Code.GPU_UNSUPPORTED, too_old, cure))
        elif not at_least(series(cuda), generation.first_cuda):
            message = (
                f"{too_old} Its machine code runs on them, but nvcc and NVRTC before CUDA "
                f"{generation.first_cuda} do not know them, so kernels compiled at run time can fail."
            )
            findings.append(warning(Code.GPU_UNSUPPORTED, message, cure))
        elif generation.last_cuda and major(cuda) > major(generation.last_cuda):
            message = f"CUDA {cuda} no longer serves {generation.name} cards such as {gpu}."
            findings.append(
                Finding(Code.GPU_UNSUPPORTED, message, f"Use a CUDA {generation.last_cuda} build.")
            )
    driver_faults = _judge_driver(f"CUDA {cuda}", oldest_driver(cuda, windows=machine.is_windows), machine)
    if machine.driver and not driver_faults and major(cuda) > majors()[-1]:
        message = (
            f"CUDA {cuda} is newer than conda-gpuenv, which cannot tell if driver {machine.driver} runs it."
        )
        hint = f"Check that nvidia-smi shows CUDA {major(cuda)} or later, or update conda-gpuenv."
        findings.append(warning(Code.DRIVER_TOO_OLD, message, hint))
    return findings + [
        replace(f, hint=f.hint + compat_hint(machine, driver_needed([f]))) for f in driver_faults
    ]


def judge_build(build: Build, machine: Machine) -> list[Finding]:
    """Whether a build's own code runs on the machine. `judge_cuda` covers the libraries under it."""
    if build.distribution:
        return softened(build, _judge_package_alone(build, machine) + _judge_c_library(build, machine))
    findings = _judge_c_library(build, machine)
    if build.cuda is None:
        message = f"{build} is a CPU build: on {build.platform} it holds no CUDA code."
        return [Finding(Code.CPU_BUILD, message, "Use a GPU build."), *findings]
    if build.broken:
        findings.append(
            Finding(Code.BROKEN_BUILD, f"{build} is known not to work: {build.broken}", "Use another build.")
        )
    return _judge_kernels(build, build.cuda, machine) + findings


def _judge_c_library(build: Build, machine: Machine) -> list[Finding]:
    if build.executable_stack and machine.glibc and at_least(machine.glibc, _REFUSES_EXECUTABLE_STACK):
        message = (
            f"{build} asks for an executable stack. glibc refuses to load such a library from "
            f"{_REFUSES_EXECUTABLE_STACK} on, and the machine has {machine.glibc}."
        )
        hint = f"Use a later release of {build.name}, or a container with an older Linux."
        return [Finding(Code.BROKEN_BUILD, message, hint)]
    return judge_glibc(str(build), build.glibc, machine)


def judge_glibc(subject: str, needed: str | None, machine: Machine) -> list[Finding]:
    if needed is None or machine.glibc is None or at_least(machine.glibc, needed):
        return []
    message = f"{subject} needs glibc {needed}, and the machine has {machine.glibc}."
    return [Finding(Code.GLIBC_TOO_OLD, message, "Use an older build, or a newer Linux release.")]


def judge_libstdcxx(subject: str, needed: str | None, provided: str) -> list[Finding]:
    """`needed` and `provided` are GLIBCXX versions, such as "3.4.22"."""
    if needed is None or at_least(provided, needed):
        return []
    message = f"{subject} needs GLIBCXX_{needed}, and its libstdc++ ends at GLIBCXX_{provided}."
    return [Finding(Code.LIBSTDCXX_TOO_OLD, message, "Install a newer libstdc++ into the environment.")]


def judge_cuda_match(build: Build, cuda: str) -> list[Finding]:
    """CUDA libraries suit a build in its own major, from its own minor. Early ones need that very minor."""
    if build.cuda is None or series(cuda) == series(build.cuda):
        return []
    framework = frameworks().get(build.package)
    takes_later = at_least(build.cuda, framework.takes_later_cuda_from if framework else "11")
    if takes_later and _suits(cuda, build.cuda):
        return []
    message = f"{build} cannot use the libraries of CUDA {cuda}."
    return [Finding(Code.LIBRARY_MISMATCH, message, f"Use CUDA {build.cuda}.")]


def judge_cudnn_match(build: Build, cudnn: str) -> list[Finding]:
    """cuDNN suits a build in its own major, from its own minor."""
    if build.cudnn is None or _suits(cudnn, build.cudnn):
        return []
    message = f"{build} was built with cuDNN {series(build.cudnn)} and cannot use cuDNN {cudnn}."
    hint = f"Use cuDNN {series(build.cudnn)} or a later {major(build.cudnn)}.x."
    return [Finding(Code.LIBRARY_MISMATCH, message, hint)]


def _suits(provided: str, built_with: str) -> bool:
    return major(provided) == major(built_with) and at_least(provided, series(built_with))


def _judge_driver(subject: str, needed: str, machine: Machine) -> list[Finding]:
    if machine.cuda_driver is None or at_least(machine.cuda_driver, needed):
        return []
    message = f"{subject} needs driver {needed} or later, and the machine has {machine.driver}."
    if machine.compat:
        message += f" Forward compatibility gives it the libcuda of {machine.compat}."
    hint = f"Update the NVIDIA driver to {needed} or later."
    return [DriverTooOld(Code.DRIVER_TOO_OLD, message, hint, needed=needed)]


def _judge_kernels(build: Build, cuda: str, machine: Machine) -> list[Finding]:
    if build.kernels is None:
        return []
    findings = []
    for gpu in machine.gpus:
        support = build.kernels.support(gpu.capability)
        if support is Support.NONE:
            message = f"{build} has no kernels for {gpu}: it serves {build.kernels}."
            hint = "Use a build that serves this card."
            if build.doubt and any(kernels.support(gpu.capability) for _, kernels in build.optional_kernels):
                findings.append(warning(Code.GPU_UNSUPPORTED, f"{message} {build.doubt}", hint))
            else:
                findings.append(Finding(Code.GPU_UNSUPPORTED, message, hint))
        elif support is Support.PTX:
            subject = f"{build} serves {gpu} only through PTX"
            too_old = _judge_driver(f"{subject}, which", paired_driver(build.ptx_cuda or cuda), machine)
            message = f"{subject}, which the driver compiles on first use. That can take many minutes."
            hint = "Set CUDA_CACHE_MAXSIZE=4294967296 so that the driver keeps the result."
            findings += too_old or [warning(Code.PTX_ONLY, message, hint)]
            findings += _reported_ptx_faults(build, gpu)
    return findings


def _reported_ptx_faults(build: Build, gpu: Gpu) -> list[Finding]:
    framework = frameworks().get(build.package)
    return [
        Finding(
            Code.BROKEN_BUILD,
            f"{build} has only PTX for {gpu}. {fault.report}",
            fault.hint,
            Severity.ERROR if fault.fatal else Severity.WARNING,
        )
        for fault in (framework.ptx_faults if framework else ())
        if fault.applies_to(build.version, gpu.capability)
    ]


def _judge_package_alone(build: Build, machine: Machine) -> list[Finding]:
    package = packages().get(build.package)
    if build.placeholder:
        message = f"{build} is an empty placeholder: it holds no code."
        hint = f"Install a real release of {build.name}, from its makers' index if PyPI has none."
        return [Finding(Code.BROKEN_BUILD, message, hint, Severity.ERROR if package else Severity.WARNING)]
    if not machine.gpus:
        return []
    for gpu in machine.gpus:
        if build.oldest_gpu and gpu.capability < Capability.parse(build.oldest_gpu):
            message = (
                f"{build} needs compute capability {build.oldest_gpu} or later, and cannot run on {gpu}."
            )
            return [Finding(Code.GPU_UNSUPPORTED, message, f"Use a newer card, or do without {build.name}.")]
    if build.cuda is None:
        if package and package.core and not package.cpu_build_works and build.evidence != "documented":
            return [
                Finding(Code.CPU_BUILD, f"{build} is a CPU build: it holds no CUDA code.", "Use a GPU build.")
            ]
        return _judge_optional_parts(build, machine)
    subject = f"{build.name} {build.version}, built for CUDA {major(build.cuda)},"
    findings = _judge_driver(subject, oldest_driver(build.cuda, windows=machine.is_windows), machine)
    return _judge_kernels(build, build.cuda, machine) + findings or _judge_optional_parts(build, machine)


def _judge_optional_parts(build: Build, machine: Machine) -> list[Finding]:
    findings = []
    for gpu in machine.gpus:
        lacking = [name for name, kernels in build.optional_kernels if not kernels.support(gpu.capability)]
        if lacking:
            message = f"{build} has no kernels for {gpu} in {', '.join(lacking)}, which it may do without."
            findings.append(
                warning(Code.GPU_UNSUPPORTED, message, "Try the parts that you need on that card.")
            )
    return findings


def softened(build: Build, findings: list[Finding]) -> list[Finding]:
    """Never refuse for a package that the environment can do without, or for CUDA that it may not need."""
    package = packages().get(build.package)
    if package and package.advisory:
        return [replace(finding, severity=Severity.INFO) for finding in findings]
    if not (build.optional or (build.doubt and not build.kernels)):
        return findings
    return [
        finding
        if not finding.is_error or (finding.code is Code.EXTENSION_MISMATCH and not build.optional)
        else replace(finding, message=f"{finding.message} {build.doubt}", severity=Severity.WARNING)
        for finding in findings
    ]
