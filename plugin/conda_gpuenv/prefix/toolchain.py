"""The variables that let build tools compile CUDA code for the target's cards, with no card present."""

from __future__ import annotations

import glob
from collections.abc import Iterable
from pathlib import Path

from conda_gpuenv.catalog.cuda import generations
from conda_gpuenv.models.machine import Capability, Machine
from conda_gpuenv.models.versions import at_least
from conda_gpuenv.prefix.environment import Environment
from conda_gpuenv.prefix.record import Record
from conda_gpuenv.runtime.loader.layout import LINK_FOLDER


def architectures(cuda: str | None, target: Machine | None) -> dict[Capability, bool]:
    """What to compile for, and whether each needs PTX too.

    A card that is newer than nvcc runs the machine code of an earlier card of its major, or else PTX.
    """
    known = [c for c, each in generations().items() if at_least(cuda or "0", each.first_cuda)]
    chosen: dict[Capability, bool] = {}
    for card in target.capabilities if target else ():
        nearest = max((capability for capability in known if capability <= card), default=card)
        chosen[nearest] = nearest.major != card.major
    return chosen


def compiler_variables(record: Record) -> dict[str, str]:
    """Left to themselves, builders ask the local card, and without one they fail or build for the CPU."""
    variables = {"FORCE_CUDA": "1"}
    if chosen := architectures(record.cuda, record.target):
        for_torch = (f"{c}+PTX" if ptx else str(c) for c, ptx in chosen.items())
        for_cmake = (f"{c.major}{c.minor}" for c in chosen)
        variables |= {"TORCH_CUDA_ARCH_LIST": ";".join(for_torch), "CUDAARCHS": ";".join(for_cmake)}
        if "paddle" in record.frameworks:
            variables["PADDLE_CUDA_ARCH_LIST"] = variables["TORCH_CUDA_ARCH_LIST"]
    return variables


def search_paths(environment: Environment) -> dict[str, list[Path]]:
    """For each of the compilers' search paths, the folders with CUDA's headers or link libraries."""

    def folders(root: Path | None, patterns: Iterable[str]) -> list[Path]:
        found = (glob.glob(f"{glob.escape(str(root))}/{pattern}/") for pattern in patterns if root)
        return [Path(folder) for each in found for folder in sorted(each)]

    prefix, site = environment.prefix, environment.site_packages
    # conda's headers come first, since they are nvcc's own.
    headers = folders(prefix, ["targets/*/include", "targets/*/include/cccl"])
    headers += folders(site, ["nvidia/*/include"])
    headers += folders(prefix, ["include/eigen3"])  # code expects it on the path, where no package puts it
    if environment.is_windows:
        return {"INCLUDE": headers, "LIB": folders(site, ["nvidia/*/lib/x64"])}
    # Only the link folder has unversioned names for the wheels' libraries. The stubs stand in for the driver.
    libraries = [prefix / LINK_FOLDER, *folders(prefix, ["targets/*/lib", "targets/*/lib/stubs"])]
    return {"CPATH": headers, "LIBRARY_PATH": libraries, "CMAKE_LIBRARY_PATH": libraries}


def build_key(record: Record) -> object:
    """All that a compiled extension is tied to. When it changes, the extension is built again."""
    cards = [str(card) for card in record.target.capabilities] if record.target and record.cuda else []
    variables = {name: value for name, value in record.variables.items() if name != "MAX_JOBS"}
    frameworks = {name: dict(build) for name, build in record.frameworks.items()}
    return [frameworks, record.cuda, cards, variables, "nvcc" in record.components]
