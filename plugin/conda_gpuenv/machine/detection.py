"""This machine, as its driver describes it."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from conda_gpuenv.catalog.cards import NVIDIA_ONLY, ROCM_DOCS, capability_of, unserved
from conda_gpuenv.catalog.compat import why_not_compat
from conda_gpuenv.catalog.cuda import cuda_of_driver
from conda_gpuenv.machine import probes
from conda_gpuenv.machine.driver import is_an_environments
from conda_gpuenv.machine.host import host_glibc, host_platform
from conda_gpuenv.models.findings import Code, Finding, Severity, note, warning
from conda_gpuenv.models.machine import GPU_PLATFORMS, Capability, Gpu, Machine
from conda_gpuenv.models.versions import major, numbers

_NVIDIA, _AMD = "0x10de", "0x1002"  # as vendors of PCI devices
PCI_DEVICES = Path("/sys/bus/pci/devices")
_OLDEST_BRANCH = 300  # WSL2 has a libcuda.so.1.1

# By a phrase in what NVML or nvidia-smi said; the first that fits.
_CURES = {
    "mismatch": "The driver was updated while its old kernel module is still loaded: restart the machine.",
    "did not answer": f"Restart the machine. If it is only slow, raise {probes.TIME_LIMIT_VARIABLE}.",
    "permission": "Ask for read and write access to /dev/nvidia*, often through the `video` group.",
    "": "Make `nvidia-smi` work first: restart the machine, or install the NVIDIA driver again.",
}


class NoCard(Finding):
    """Nothing suggests that the machine has an NVIDIA card, unlike a driver that is missing or broken."""


class Detection(NamedTuple):
    machine: Machine
    findings: list[Finding]  # never errors: whether a missing GPU is one depends on the command

    @property
    def has_no_card(self) -> bool:
        doubts = [f for f in self.findings if f.severity is not Severity.INFO and not isinstance(f, NoCard)]
        return not (self.machine.gpus or self.machine.driver or doubts)


class SlotDetection(NamedTuple):
    detection: Detection
    # Every card in the driver's order, which is that of the PCI bus; None for one that is left out.
    slots: tuple[Gpu | None, ...] = ()


def bare_host() -> Machine:
    """Return this machine's platform and glibc, without asking the driver."""
    return Machine(host_platform(), glibc=host_glibc())


def detect() -> Detection:
    """Ask NVML, else nvidia-smi. A missing or broken driver gives a machine without GPUs, and the reason."""
    return detect_with_slots().detection


def detect_with_slots() -> SlotDetection:
    """Like `detect`, and also return each card at its index."""
    machine = bare_host()
    if machine.platform not in GPU_PLATFORMS:
        message = f"GPU environments are made for {', '.join(GPU_PLATFORMS)}, and this is {machine.platform}."
        hint = "A Mac gets CPU builds." if machine.is_mac else "Plan or lock for another machine."
        return SlotDetection(Detection(machine, [NoCard(Code.NO_GPU, message, hint, Severity.WARNING)]))
    failures = []
    partial = None
    for tool, ask in (("NVML", probes.ask_nvml), ("nvidia-smi", probes.ask_smi)):
        try:
            answer = ask()
        except probes.ProbeFailed as failure:
            failures.append(f"{tool} {failure}")
            continue
        if answer is not None:
            found = _from_answer(machine, answer)
            if found.detection.machine.gpus:
                return found
            partial = partial or found
    return partial or SlotDetection(
        Detection(machine, [_broken_driver(failures) if failures else _no_driver()])
    )


def _from_answer(machine: Machine, answer: probes.DriverAnswer) -> SlotDetection:
    slots: list[Gpu | None] = []
    findings = []
    for name, reported in answer.cards:
        capability = Capability.parse(reported) if reported else capability_of(name)
        gpu = None
        if capability is None:
            message = f"The driver gives no compute capability for {name}, so that card is left out."
            findings.append(warning(Code.NO_GPU, message, "Name it yourself, as in `--gpu 8.6`."))
        elif capability in unserved():
            findings.append(warning(Code.GPU_UNSUPPORTED, f"{name} is left out: {unserved()[capability]}."))
        else:
            gpu = Gpu(capability, name)
        slots.append(gpu)
    if not answer.cards:
        hint = "Start a container with `--gpus all`; on a cluster, ask the scheduler for a GPU."
        findings.append(warning(Code.NO_GPU, f"Driver {answer.driver} is installed and shows no GPU.", hint))
    machine = replace(machine, gpus=tuple(gpu for gpu in slots if gpu), driver=answer.driver)
    machine, about_libcuda = _with_libcuda(machine, Path(answer.libcuda))
    return SlotDetection(Detection(machine, findings + about_libcuda), tuple(slots))


def _with_libcuda(machine: Machine, library: Path) -> Detection:
    """Recognise forward compatibility that the system has set up, as NVIDIA's containers do."""
    version, driver = library.name.removeprefix("libcuda.so."), machine.driver or ""
    if len(numbers(version)) < 2 or major(version) < _OLDEST_BRANCH or numbers(version) == numbers(driver):
        return Detection(machine, [])
    if is_an_environments(library):
        return Detection(machine, [])
    cure = f"Take {library.parent} off LD_LIBRARY_PATH and out of /etc/ld.so.conf.d."
    if numbers(version) < numbers(driver):
        message = f"Programs load {library}, which is older than driver {driver} and cannot run on it."
        return Detection(machine, [warning(Code.LIBRARY_MISMATCH, message, cure)])
    if reason := why_not_compat(machine):
        message = f"Programs load {library}, for forward compatibility on driver {driver}, but {reason}."
        return Detection(machine, [warning(Code.LIBRARY_MISMATCH, message, cure)])
    message = f"Forward compatibility is set up here: {library} gives CUDA {cuda_of_driver(version)}."
    hint = "For an environment that brings its own, set cuda.compat = true."
    return Detection(replace(machine, compat=version), [note(message, hint)])


def _broken_driver(failures: list[str]) -> Finding:
    said = "; ".join(failures)
    cure = next(cure for phrase, cure in _CURES.items() if phrase in said.lower())
    return warning(Code.NO_GPU, f"The NVIDIA driver does not work: {said}.", cure)


def _no_driver() -> Finding:
    if probes.WSL_FOLDER.is_dir():
        hint = "Install the NVIDIA driver in Windows, not inside WSL, then run `wsl --shutdown`."
        return warning(Code.NO_GPU, "Windows passes no NVIDIA driver to this WSL system.", hint)
    if _has_card(_NVIDIA):
        hint = "Install the NVIDIA driver. In a container, start it with `--gpus all` instead."
        return warning(Code.NO_GPU, "This machine has an NVIDIA card, and no driver was found.", hint)
    if _has_card(_AMD):
        message = f"This machine's card is AMD's. {NVIDIA_ONLY}"
        return NoCard(Code.NO_GPU, message, f"See {ROCM_DOCS}.", Severity.WARNING)
    hint = "If this machine has an NVIDIA card, install its driver."
    message = "No NVIDIA driver was found: there is neither NVML nor nvidia-smi."
    return NoCard(Code.NO_GPU, message, hint, Severity.WARNING)


def _has_card(vendor: str) -> bool:
    for device in PCI_DEVICES.glob("*"):
        with suppress(OSError):
            is_display = (device / "class").read_text().startswith("0x03")
            if is_display and (device / "vendor").read_text().strip() == vendor:
                return True
    return False
