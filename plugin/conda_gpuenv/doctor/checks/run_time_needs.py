"""What wheels need only as they run: the system's libraries and programs, a C compiler, CUDA's headers."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from pathlib import Path

from conda_gpuenv.catalog.system import SystemNeeds, compiler_package
from conda_gpuenv.doctor.faults import Fault, Install, Provide, Wire, fix_hint
from conda_gpuenv.doctor.inventory import Inventory
from conda_gpuenv.doctor.loading.loader import system_has
from conda_gpuenv.doctor.loading.shell import Shell
from conda_gpuenv.models.findings import Code, warning
from conda_gpuenv.models.versions import at_least
from conda_gpuenv.prefix.environment import Environment, InstalledPackage
from conda_gpuenv.prefix.system import installed_needs
from conda_gpuenv.wording import listed

_HEADER = "include/cuda_runtime.h"
_HEADERS_FROM = "12"  # with an earlier CUDA, the headers that CuPy carries are enough


def run_time_faults(inventory: Inventory, shell: Shell) -> Iterator[Fault]:
    """Each is a warning, since a program may never reach the part that needs it."""
    environment = inventory.environment
    for wheel, needs in installed_needs(environment):
        yield from _system(environment, shell, wheel, needs)
        if needs.compiles == "c" and not (inventory.record and inventory.record.cpu):
            yield from _c_compiler(environment, shell, wheel)
    yield from _headers(inventory, shell)


def _system(
    environment: Environment, shell: Shell, wheel: InstalledPackage, needs: SystemNeeds
) -> Iterator[Fault]:
    folders = [environment.prefix / "lib", *shell.folders]
    lacking = [
        pattern
        for pattern in needs.libraries
        if not (any(any(folder.glob(pattern)) for folder in folders) or system_has(pattern))
    ]
    lacking += [name for name in needs.programs if not shutil.which(name, path=shell.variables.get("PATH"))]
    if lacking:
        message = f"{wheel} needs {listed(lacking)}, which neither the environment nor the system has."
        yield _fault(environment, Code.LIBRARY_MISSING, message, needs.conda, listed(lacking))


def _c_compiler(environment: Environment, shell: Shell, wheel: InstalledPackage) -> Iterator[Fault]:
    named = shell.variables.get("CC")
    if any(
        shutil.which(name, path=shell.variables.get("PATH"))
        for name in ([named] if named else ["gcc", "clang"])
    ):
        return
    if named:
        message = f"{wheel} compiles C code as it runs, and CC names {named}, which is no program."
        yield Fault(warning(Code.TOOLCHAIN_MISMATCH, message, "Correct CC, or unset it."))
    elif not any(environment.prefix.glob("bin/*-conda-linux-gnu-gcc")):
        message = f"{wheel} compiles C code as it runs, and finds no C compiler."
        specs = (compiler_package(environment.platform),)
        yield _fault(environment, Code.TOOLCHAIN_MISMATCH, message, specs, "gcc")


def _fault(environment: Environment, code: Code, message: str, specs: tuple[str, ...], what: str) -> Fault:
    if not environment.is_conda:
        return Fault(warning(code, message, f"Install {what} with the system's package manager."))
    hint = fix_hint(environment.prefix, f"install {listed([*specs])}") + " The system's package will do too."
    return Fault(warning(code, message, hint), (*(Install("conda", spec) for spec in specs), Wire()))


def _headers(inventory: Inventory, shell: Shell) -> Iterator[Fault]:
    for installed in inventory.frameworks:
        cuda = installed.build.cuda
        if "headers" not in installed.framework.components or not (cuda and at_least(cuda, _HEADERS_FROM)):
            continue
        outside = Path(shell.variables.get("CUDA_PATH") or "/usr/local/cuda", _HEADER)
        if not (inventory.environment.layout().toolkit_with(_HEADER) or outside.is_file()):
            message = f"{installed} compiles kernels as it runs, and finds no {Path(_HEADER).name}."
            finding = warning(
                Code.TOOLCHAIN_MISMATCH, message, fix_hint(inventory.prefix, "supply CUDA's headers")
            )
            yield Fault(finding, (Provide("headers", installed.build), Wire()))
