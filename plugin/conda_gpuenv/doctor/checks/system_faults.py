"""Faults in what else a framework loads: the driver, libstdc++, other linked libraries, XLA's libdevice."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from conda_gpuenv.catalog import rules
from conda_gpuenv.catalog.libraries import component_of
from conda_gpuenv.doctor.faults import (
    Fault,
    Install,
    LibrariesMissing,
    Provide,
    Reinstall,
    Remedy,
    Wire,
    fix_hint,
)
from conda_gpuenv.doctor.inventory import InstalledFramework, binaries
from conda_gpuenv.doctor.loading.loader import LoadRequest, try_read_binary
from conda_gpuenv.doctor.loading.trace import DRIVER_NAMES, LIBSTDCXX, Trace
from conda_gpuenv.machine.driver import is_stub
from conda_gpuenv.models.findings import Code, Finding, Severity, warning
from conda_gpuenv.models.versions import numbers
from conda_gpuenv.prefix.environment import Environment
from conda_gpuenv.runtime.loader.layout import LIBDEVICE
from conda_gpuenv.wording import command

_SYSTEM_TOOLKIT = Path("/usr/local/cuda")  # XLA falls back on it
_ZLIBWAPI = "zlibwapi.dll"


def system_faults(trace: Trace) -> list[Fault]:
    faults = [*_stub_driver(trace), *_old_libstdcxx(trace), *_damaged(trace)]
    if trace.installed:
        faults += [*_unlinked(trace, trace.installed), *_no_libdevice(trace, trace.installed)]
    return faults


def _stub_driver(trace: Trace) -> Iterator[Fault]:
    answers = {request.name: request.answer for request in trace.process.requests}
    stubs = {name: answer for name in DRIVER_NAMES if (answer := answers.get(name)) and is_stub(answer.path)}
    if stubs:
        name, stub = next(iter(stubs.items()))
        folder, installed = stub.path.parent, trace.installed
        message = f"{name} is {stub.path}, a stub that drives no GPU. {trace.shell.source_of(folder)}"
        by_path = folder.name == "stubs" and folder in trace.shell.folders
        hint = trace.shell.cure_for(folder) if by_path else f"Run {command('rm', stub.path)}."
        asked = name == DRIVER_NAMES[0] or (installed and installed.asks_unversioned)
        yield Fault(
            Finding(Code.STUB_DRIVER, message.strip(), hint, Severity.ERROR if asked else Severity.WARNING)
        )


def _old_libstdcxx(trace: Trace) -> Iterator[Fault]:
    environment = trace.inventory.environment
    winner = next((request.answer for request in trace.process.requests if request.name == LIBSTDCXX), None)
    needs = {each.binary.glibcxx: each.path.name for each in trace.process.loaded if each.binary}
    needed = max(filter(None, needs), key=numbers, default=None)
    if winner is None or needed is None:
        return

    def judge(path: Path) -> list[Finding]:
        binary = try_read_binary(path)
        provided = (binary and binary.provides_glibcxx) or "3.4.0"
        return rules.judge_libstdcxx(f"{needs[needed]}, which {trace} loads,", needed, provided)

    for finding in judge(winner.path):
        install = environment.is_conda and judge(environment.prefix / "lib" / LIBSTDCXX)
        remedies = (Install("conda", "libstdcxx-ng >=13"), Wire()) if install else (Wire(),)
        message = f"{finding.message} That is {winner.path}. {trace.shell.source_of(winner.path.parent)}"
        hint = fix_hint(environment.prefix, "make it load the newest libstdc++")
        yield Fault(replace(finding, message=message.strip(), hint=hint), remedies)


def _damaged(trace: Trace) -> Iterator[Fault]:
    for loaded in trace.process.loaded:
        if loaded.binary is None and component_of(loaded.path.name):
            message = f"{trace} would load {loaded.path}, which is damaged or not a library."
            owner = trace.inventory.owner(loaded.path)
            hint = fix_hint(trace.inventory.prefix, f"install {owner} again") if owner else "Delete it."
            yield Fault(Finding(Code.INVALID_FILE, message, hint), (Reinstall(owner),) if owner else ())


def _unlinked(trace: Trace, installed: InstalledFramework) -> Iterator[Fault]:
    environment = trace.inventory.environment
    for request in unlinked_names(environment, trace.process.requests):
        remedies = _remedies_for(request.name, trace, installed) if environment.is_conda else ()
        hint = f"Install the package of {request.name}."
        if remedies:
            hint = fix_hint(environment.prefix, "supply it")
        message = f"{trace} cannot load {request.name}, which {request.requester.name} links."
        yield Fault(LibrariesMissing(message, hint, libraries=(request.name,)), remedies)


def unlinked_names(environment: Environment, requests: Iterable[LoadRequest]) -> list[LoadRequest]:
    """One failed request for each library that is not NVIDIA's, and that nothing else may supply."""
    requesters = {request.name: request for request in requests if request.answer is None}
    if environment.is_windows:  # which other names Windows itself answers cannot be told from files
        names = [name for name in requesters if name.lower() == _ZLIBWAPI]
    else:
        # The driver and Python bring theirs.
        others = ("libcuda.", "libnvidia-", "libpython")
        names = [name for name in requesters if not component_of(name) and not name.startswith(others)]
    # Python code loads some of a wheel's libraries by path, before the binaries ask for them.
    wheels = environment.wheels.values() if names and not environment.is_windows else ()
    shipped = {path.name for wheel in wheels for path in binaries(wheel) if path.is_file()}
    return [requesters[name] for name in names if name not in shipped]


def _remedies_for(name: str, trace: Trace, installed: InstalledFramework) -> tuple[Remedy, ...]:
    if name.lower() == _ZLIBWAPI:
        return Install("conda", "libzlib-wapi"), Wire()
    if name not in installed.framework.links:
        return ()
    if (trace.inventory.prefix / "lib" / name).exists():
        return (Wire(),)
    return *(Install("conda", spec) for need in installed.needs for spec in need.conda), Wire()


def _no_libdevice(trace: Trace, installed: InstalledFramework) -> Iterator[Fault]:
    """Report a missing libdevice. XLA needs it only when it first compiles, long after the import."""
    environment = trace.inventory.environment
    if "ptxas" not in installed.framework.components or (_SYSTEM_TOOLKIT / LIBDEVICE).exists():
        return
    if "xla_gpu_cuda_data_dir" in trace.shell.variables.get("XLA_FLAGS", ""):
        return
    if not environment.layout().toolkit_with(LIBDEVICE):
        message = f"{installed} finds no {LIBDEVICE}, so whatever XLA compiles will fail."
        finding = warning(Code.LIBRARY_MISSING, message, fix_hint(environment.prefix, "supply it"))
        has_it_loose = "cudatoolkit" in environment.conda_packages
        yield Fault(finding, (Wire(),) if has_it_loose else (Provide("ptxas", installed.build), Wire()))
