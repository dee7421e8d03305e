"""Whether the nvcc that builds would use suits the frameworks, cards, host compiler and headers."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from conda_gpuenv.catalog import rules
from conda_gpuenv.catalog.libraries import components
from conda_gpuenv.doctor.faults import Fault, Install, Remedy, Wire, fix_hint
from conda_gpuenv.doctor.gpu_packages import InstalledGpuPackage
from conda_gpuenv.doctor.inventory import Inventory
from conda_gpuenv.doctor.loading.shell import Shell
from conda_gpuenv.models.findings import Code, Finding, Severity, errors
from conda_gpuenv.models.machine import Machine
from conda_gpuenv.models.versions import major, series
from conda_gpuenv.prefix.environment import Environment
from conda_gpuenv.prefix.record import read_record
from conda_gpuenv.prefix.system import installed_needs
from conda_gpuenv.prefix.toolchain import search_paths
from conda_gpuenv.prefix.wiring import is_wired
from conda_gpuenv.processes import TimedOut, run
from conda_gpuenv.wording import listed

# Not cuda-nvcc-tools, which XLA's users install for ptxas alone.
_NVCC_PACKAGES = ("cuda-nvcc", "cuda-nvcc-impl", "cudatoolkit-dev")
_RUNTIME_HEADER = "cuda_runtime.h"
# PyTorch's own CUDA headers include these.
_EXTENSION_HEADERS = {"cublas_v2.h": "cublas", "cusparse.h": "cusparse", "cusolverDn.h": "cusolver"}


@dataclass(frozen=True)
class _Nvcc:
    cuda: str
    root: Path
    is_inside: bool

    def __str__(self) -> str:
        return f"The nvcc in {self.root}, of CUDA {self.cuda},"


@dataclass(frozen=True)
class _Misfit:
    message: str
    specs: Sequence[str]  # the conda packages that cure it


def toolchain_faults(
    inventory: Inventory,
    shell: Shell,
    machine: Machine,
    packages: Sequence[InstalledGpuPackage],
    *,
    final: bool,
) -> Iterator[Fault]:
    """A fault is an error only where a package compiles as it runs, or the spec asked for nvcc."""
    record, environment = inventory.record, inventory.environment
    if record and record.cpu:
        return
    users = [str(one) for one in packages if one.known and one.known.compiles_cuda and not _is_compiled(one)]
    users += [str(wheel) for wheel, needs in installed_needs(environment) if needs.compiles == "cuda"]
    is_needed = bool(users or (record and "nvcc" in record.components))
    # XLA brings its own compiler, and takes no extensions.
    builds = {
        one: one.build.cuda
        for one in inventory.frameworks
        if one.build.cuda and "ptxas" not in one.framework.components
    }
    nvcc = _own_nvcc(inventory) or (_outside_nvcc(shell) if users and not final else None)
    misfits = [
        _Misfit(f"{nvcc} cannot build extensions for {one}, which has CUDA {cuda}.", [_nvcc_spec(cuda)])
        for one, cuda in builds.items()
        if nvcc and major(nvcc.cuda) != major(cuda)
    ]
    if nvcc and not misfits and (builds or is_needed or not inventory.frameworks):
        misfits += [*_cards(nvcc, machine), *_compiler(inventory, shell, nvcc, final)]
        misfits += _headers(inventory, shell, nvcc)
    elif nvcc is None and users and builds and not final:
        misfits.append(_Misfit("No nvcc was found.", [_nvcc_spec(next(iter(builds.values())))]))
    for misfit in misfits:
        message = misfit.message + (f" {listed(users)} compiles CUDA code as it runs." if users else "")
        remedies: tuple[Remedy, ...] = ()
        if not misfit.specs:
            hint = "Use a framework build and an nvcc for a CUDA that knows the card."
        elif environment.is_conda:
            remedies = (*(Install("conda", spec) for spec in misfit.specs), Wire())
            hint = fix_hint(inventory.prefix, f"install {listed([*misfit.specs])}")
        else:
            hint = f"Install what conda calls {listed([*misfit.specs])}, and point CUDA_HOME at the toolkit."
        is_error = is_needed and nvcc and not final
        severity = Severity.ERROR if is_error else Severity.WARNING
        yield Fault(Finding(Code.TOOLCHAIN_MISMATCH, message, hint, severity), remedies)


def finds_outside_nvcc(prefix: Path, cuda: str) -> bool:
    """Whether the system has an nvcc that can build extensions for that CUDA."""
    nvcc = _outside_nvcc(Shell(Environment(prefix), read_record(prefix), inherit=False))
    return bool(nvcc and major(nvcc.cuda) == major(cuda))


def _is_compiled(installed: InstalledGpuPackage) -> bool:
    """Of the packages whose source compiles CUDA, those with no core library leave it to their first use."""
    return bool(installed.known and installed.known.core) or bool(installed.build and installed.build.kernels)


def _nvcc_spec(cuda: str) -> str:
    return f"{components()['nvcc'].conda_packages(major(cuda))[0]} {series(cuda)}.*"


def _own_nvcc(inventory: Inventory) -> _Nvcc | None:
    environment = inventory.environment
    package = next(filter(None, map(environment.conda_packages.get, _NVCC_PACKAGES)), None)
    root = package and environment.layout().toolkit_with("bin/nvcc", "bin/nvcc.exe", in_wheels=False)
    return _Nvcc(series(package.version), Path(root), True) if package and root else None


def _outside_nvcc(shell: Shell) -> _Nvcc | None:
    """Search as PyTorch's extension builder does."""
    home = shell.variables.get("CUDA_HOME") or shell.variables.get("CUDA_PATH")
    folders = [f"{home}/bin"] if home else [shell.variables.get("PATH", ""), "/usr/local/cuda/bin"]
    program = shutil.which("nvcc", path=os.pathsep.join(folders))
    match = program and re.search(r"release (\d+\.\d+)", _output(program, "--version"))
    return _Nvcc(match[1], Path(program).parent.parent, False) if program and match else None


def _output(*command: str) -> str:
    with suppress(OSError, TimedOut):
        return run(command, seconds=10).stdout
    return ""


def _cards(nvcc: _Nvcc, machine: Machine) -> Iterator[_Misfit]:
    for finding in errors(rules.judge_cuda(nvcc.cuda, machine)):
        if finding.code is Code.GPU_UNSUPPORTED:
            yield _Misfit(f"{nvcc} cannot compile for the machine. {finding.message}", [])


def _include_folders(nvcc: _Nvcc) -> list[Path]:
    return [nvcc.root / "include", *sorted(nvcc.root.glob("targets/*/include"))]


def _compiler(inventory: Inventory, shell: Shell, nvcc: _Nvcc, final: bool) -> Iterator[_Misfit]:
    """nvcc's own header says which GCC it rejects."""
    if inventory.environment.is_windows:
        return
    configs = filter(Path.is_file, (folder / "crt/host_config.h" for folder in _include_folders(nvcc)))
    limit = re.search(rb"#if __GNUC__ > (\d+)", b"".join(map(Path.read_bytes, configs)))
    if limit is None or "allow-unsupported-compiler" in str(shell.variables.get("NVCC_PREPEND_FLAGS")):
        return
    newest, platform = int(limit[1]), inventory.platform
    spec = f"gxx_{platform} <{newest + 1}"
    names = (f"gxx_impl_{platform}", f"gxx_{platform}")
    if package := next(filter(None, map(inventory.environment.conda_packages.get, names)), None):
        version, where = package.version, "the environment has"
    elif final:  # the system's compiler is no part of the install
        return
    elif program := shutil.which(shell.variables.get("CXX") or "g++", path=shell.variables.get("PATH")):
        is_gcc = "Free Software Foundation" in _output(program, "--version")
        version, where = _output(program, "-dumpversion").strip() if is_gcc else "", f"{program} is"
    else:
        yield _Misfit(f"{nvcc} finds no C++ compiler.", [spec])
        return
    if version[:1].isdigit() and major(version) > newest:
        yield _Misfit(f"{nvcc} rejects a GCC later than {newest}, and {where} GCC {version}.", [spec])


def _headers(inventory: Inventory, shell: Shell, nvcc: _Nvcc) -> Iterator[_Misfit]:
    environment, record = inventory.environment, inventory.record
    if not nvcc.is_inside:  # a system's toolkit has its headers wherever its packager chose
        return
    folders = [*_include_folders(nvcc), *map(Path, shell.variables.get("CPATH", "").split(os.pathsep))]
    if record and "nvcc" in record.components and is_wired(inventory.prefix):
        folders += [folder for found in search_paths(environment).values() for folder in found]
    wanted = {_RUNTIME_HEADER: "cudart"}
    if any(one.framework.exports and one.build.cuda for one in inventory.frameworks):
        wanted |= _EXTENSION_HEADERS
    if absent := [name for name in wanted if not any((folder / name).is_file() for folder in folders)]:
        specs = [f"{components()[wanted[name]].conda[0]}-dev" for name in absent]
        specs = [*specs, f"cuda-version {nvcc.cuda}.*"] if major(nvcc.cuda) >= 12 else [_nvcc_spec(nvcc.cuda)]
        yield _Misfit(f"{nvcc} does not find {listed(absent)}.", specs)
