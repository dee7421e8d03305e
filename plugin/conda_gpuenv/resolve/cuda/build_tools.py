"""The conda packages that a build needs beside nvcc itself."""

from __future__ import annotations

from collections.abc import Iterable

from conda_gpuenv.catalog.cuda import newest_gcc
from conda_gpuenv.catalog.libraries import TOOLKIT, components
from conda_gpuenv.models.findings import Code
from conda_gpuenv.models.machine import Machine
from conda_gpuenv.models.plan import NoSolution
from conda_gpuenv.models.versions import at_least, major
from conda_gpuenv.resolve.problem import Problem

_TOOLS = ("cmake", "ninja", "setuptools")


def build_tools(problem: Problem, cuda: str, libraries: Iterable[str]) -> list[str]:
    """Match specs for the host compiler, the build tools, and the headers of the components `libraries`.

    Not every build needs each of them, so what the channels lack is left out.
    """
    machine, specs, wanted = problem.machine, [], list(_TOOLS)
    if major(cuda) >= 12:  # its nvcc asks for a GCC that it accepts
        wanted += [f"{components()[name].conda[0]}-dev" for name in libraries if name in TOOLKIT]
        if not machine.is_windows:
            wanted.append("gxx")  # as plain `g++`, for the shells in which conda's compilers do not set CXX
            # With GCC 12, the nvcc of 12.0 and 12.1 cannot parse the pybind11 in PyTorch's headers.
            older = f"gxx_{machine.platform} <12"
            if not at_least(cuda, "12.2") and problem.finder.conda.packages_matching(older):
                specs.append(older)
    elif not machine.is_windows:
        specs.append(f"gxx_{machine.platform} <{newest_gcc(cuda) + 1}")
    return specs + [name for name in dict.fromkeys(wanted) if problem.finder.conda.packages(name)]


def no_nvcc(cuda: str, machine: Machine) -> NoSolution:
    message = f"The conda channels have no nvcc for CUDA {cuda} on {machine.platform}, and a build needs one."
    hint = (
        "Allow a framework build for another CUDA (conda-forge has no nvcc for 11.8, and has one from 12.0), "
        "or take the package prebuilt, from conda or as a wheel."
    )
    return NoSolution.of(Code.TOOLCHAIN_MISMATCH, message, hint)
