"""Planning with `cuda.compat`: the newest libraries for forward compatibility that the driver takes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from conda_gpuenv.catalog.compat import COMPAT_PACKAGE, why_not_compat, with_compat
from conda_gpuenv.catalog.cuda import cuda_of_driver, oldest_driver, releases
from conda_gpuenv.catalog.rules import judge_glibc
from conda_gpuenv.models.findings import Finding, note
from conda_gpuenv.models.machine import Machine
from conda_gpuenv.models.spec import Spec
from conda_gpuenv.models.versions import at_least, numbers
from conda_gpuenv.resolve.candidates.finder import CandidateFinder


def wants_compat(spec: Spec) -> bool:
    return bool(spec.cuda and spec.cuda.compat)


def with_offered_compat(machine: Machine, finder: CandidateFinder) -> Machine:
    """The machine with the best that the channels have for it. A container's own does not count."""
    machine = replace(machine, compat=None)
    offered = finder.conda.packages(COMPAT_PACKAGE) if machine.gpus and not why_not_compat(machine) else ()
    for package in sorted(offered, key=lambda package: numbers(package.version), reverse=True):
        served = with_compat(machine, package.version)
        if served.compat and not judge_glibc(package.name, package.lower_bound("__glibc"), machine):
            return served
    return machine


def compat_specs(spec: Spec, machine: Machine) -> list[str]:
    return [f"{COMPAT_PACKAGE} =={machine.compat}"] if machine.compat and wants_compat(spec) else []


def compat_notes(spec: Spec, machine: Machine) -> Iterator[Finding]:
    driver = machine.driver
    if not (wants_compat(spec) and machine.gpus and driver):
        return
    if machine.compat:
        yield note(f"Forward compatibility gives driver {driver} CUDA {cuda_of_driver(machine.compat)}.")
    elif not at_least(driver, oldest_driver(releases()[-1], windows=machine.is_windows)):
        reason = (
            why_not_compat(machine) or f"the channels have no cuda-compat for this card on driver {driver}"
        )
        yield note(f"cuda.compat has no effect: {reason}.")
