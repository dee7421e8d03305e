"""NVIDIA's forward compatibility: a later driver's libcuda, on a data-centre card's older kernel module."""

from __future__ import annotations

from dataclasses import replace

from conda_gpuenv.catalog.cards import is_data_centre
from conda_gpuenv.catalog.cuda import (
    compat_branches,
    compat_releases,
    cuda_of_driver,
    generation_of,
    oldest_driver,
)
from conda_gpuenv.models.machine import Machine
from conda_gpuenv.models.versions import at_least, major

# conda's package of the libraries. Its version is that of the driver from which they come.
COMPAT_PACKAGE = "cuda-compat-impl"


def served_branches(compat: str) -> list[int]:
    """The driver branches on which these libraries are used: those that cannot run their CUDA's major."""
    cuda = cuda_of_driver(compat)
    return [
        branch for branch in compat_branches(compat) if branch < major(oldest_driver(cuda, windows=False))
    ]


def why_not_compat(machine: Machine) -> str:
    """Why no such libraries can serve the machine; empty if some may. A bare capability is trusted."""
    if not machine.platform.startswith("linux"):
        return "it exists only for Linux"
    others = [gpu for gpu in machine.gpus if is_data_centre(gpu) is False]
    return f"it serves only data-centre cards, and not {others[0]}" if others else ""


def with_compat(machine: Machine, compat: str | None) -> Machine:
    """The machine as the programs of an environment see it that holds this version of the libraries."""
    if not (compat and machine.driver) or why_not_compat(machine):
        return machine
    generations = filter(None, (generation_of(gpu.capability) for gpu in machine.gpus))
    if any(each.last_driver and not at_least(each.last_driver, str(major(compat))) for each in generations):
        return machine
    return replace(machine, compat=compat) if major(machine.driver) in served_branches(compat) else machine


def compat_hint(machine: Machine, needed: str) -> str:
    """A sentence to append to a hint, if forward compatibility can stand in for the driver `needed`."""
    if machine.compat or not (machine.gpus and all(map(is_data_centre, machine.gpus))):
        return ""
    can = any(at_least(each, needed) and with_compat(machine, each).compat for each in compat_releases())
    return " Or plan with cuda.compat = true, which needs no new driver." if can else ""
