"""Whether the installed builds run on the machine, and which other build would."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from conda_gpuenv.catalog import rules
from conda_gpuenv.catalog.cards import NVIDIA_ONLY, ROCM_DOCS
from conda_gpuenv.catalog.classify import package_info
from conda_gpuenv.catalog.lookup import known_builds
from conda_gpuenv.doctor.inventory import InstalledFramework, Inventory
from conda_gpuenv.models.build import Build
from conda_gpuenv.models.findings import Code, Finding, Severity, warning
from conda_gpuenv.models.machine import Machine
from conda_gpuenv.models.versions import major, numbers
from conda_gpuenv.wording import command


def judge_installed(
    inventory: Inventory, installed: InstalledFramework, cuda: str | None, machine: Machine
) -> Iterator[Finding]:
    """Yield what keeps an installed build from running on `machine` with the libraries of CUDA `cuda`."""
    build, record = installed.build, inventory.record
    if build.cuda is None and _is_for_rocm(installed):
        message = f"{installed} is a build for ROCm, the software for AMD's cards. {NVIDIA_ONLY}"
        hint = _other_build_hint(inventory, installed, machine) if machine.gpus else f"See {ROCM_DOCS}."
        yield Finding(
            Code.GPU_UNSUPPORTED, message, hint, Severity.ERROR if machine.gpus else Severity.WARNING
        )
        return
    findings = rules.judge_build(build, machine)
    if cuda:
        findings += rules.judge_cuda(cuda, machine)
    for finding in findings:
        if finding.code is Code.CPU_BUILD and record and record.cpu:
            continue
        if finding.code is Code.CPU_BUILD and _is_only_a_dependency(inventory, installed):
            yield replace(finding, severity=Severity.INFO, hint="")
        elif finding.code is Code.CPU_BUILD and _is_twin_beside_gpu_builds(inventory, installed):
            message = (
                f"{installed.package.name} {build.version} is the CPU package of {installed.framework.title}."
            )
            hint = f"If it is meant for the GPU too, replace it with {installed.framework.wheels[0].name}."
            yield warning(Code.CPU_BUILD, message, hint)
        elif finding.is_error:
            yield replace(finding, hint=f"{finding.hint} {_other_build_hint(inventory, installed, machine)}")
        else:
            yield finding


def _is_only_a_dependency(inventory: Inventory, installed: InstalledFramework) -> bool:
    """Whether the environment was planned without this framework, so that another package brought it."""
    record = inventory.record
    return bool(record and record.target and installed.framework.name not in record.frameworks)


def _is_twin_beside_gpu_builds(inventory: Inventory, installed: InstalledFramework) -> bool:
    """Whether its very name says CPU while another framework has the GPU. Many tools bring onnxruntime so."""
    is_twin = installed.package.manager == "pip" and package_info(installed.package.name).family is None
    return is_twin and any(other.build.cuda for other in inventory.frameworks)


def _is_for_rocm(installed: InstalledFramework) -> bool:
    package = installed.package
    has_hip = any(path.stem.endswith("_hip") for path in installed.binaries)
    return has_hip or "rocm" in f"{package.name} {package.version} {package.build}"


def _other_build_hint(inventory: Inventory, installed: InstalledFramework, machine: Machine) -> str:
    return _upgrade_hint(inventory, installed, machine) or _rebuild_hint(inventory, installed, machine)


def _runs_natively(build: Build, machine: Machine) -> bool:
    """Whether `build` has machine code for every card, and no rule warns about it."""
    if build.cuda is None:
        return False
    return not rules.judge_build(build, machine) and not rules.judge_cuda(build.cuda, machine)


def _rebuild_hint(inventory: Inventory, installed: InstalledFramework, machine: Machine) -> str:
    """Say how to make a new environment with the same packages and a build that suits the machine."""
    framework, name = installed.framework.name, f"{installed.framework.name}-gpu"
    flags = [word for gpu in machine.gpus for word in ("--gpu", gpu.name or gpu.capability)]
    if machine.driver:
        flags += ["--driver", machine.driver]
    init = command("conda", "gpuenv", "init", "-p", inventory.prefix, "-o", f"{name}.toml")
    create = command("conda", "gpuenv", "create", "-f", f"{name}.toml", "-n", name, *flags)
    return (
        f'For a new environment with your other packages, run {init}. In that file, set {framework} = "*" '
        f"and drop the CUDA version. Then {create} picks a build for the machine, or says why there is none."
    )


def _upgrade_hint(inventory: Inventory, installed: InstalledFramework, machine: Machine) -> str:
    """Say how pip can install the nearest release that suits the machine. Empty if none is known."""
    framework = installed.framework
    known = (build for build in known_builds(framework.name) if build.platform == inventory.platform)
    fitting = [
        b for b in known if b.source == "pypi" and b.evidence == "measured" and _runs_natively(b, machine)
    ]
    if not fitting or installed.package.manager != "pip" or not machine.gpus:
        return ""
    # The least change: the next release that runs here, else the last one before.
    here = numbers(installed.build.version)
    later = [build for build in fitting if numbers(build.version) >= here]
    best = min(later, key=_release) if later else max(fitting, key=_release)
    families = [family for family in framework.wheels if not family.on_request]
    names = [f.name for f in families if not f.cuda or major(f.cuda) == major(best.cuda or "0")]
    if not names or (best.version == installed.build.version and names[0] == installed.package.name):
        return ""
    pip = (inventory.environment.python or "python", "-m", "pip")
    steps = [command(*pip, "install", f"{names[0]}=={best.version}")]
    if names[0] != installed.package.name:
        steps.insert(0, command(*pip, "uninstall", installed.package.name))
    return f"{best} suits the machine: run {', then '.join(steps)}, then the doctor with --fix."


def _release(build: Build) -> tuple[int, ...]:
    return numbers(build.version)
