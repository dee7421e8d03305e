"""A library that has the right name, and lacks a function that another file links.

NVIDIA adds functions under one soname, so an nvJitLink older than its cuSPARSE, or an NCCL older than its
PyTorch, is found and then stops the import with "undefined symbol".
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from conda_gpuenv.catalog.libraries import components
from conda_gpuenv.doctor.faults import Fault, Install, Provide, Remedy, Wire, fix_hint
from conda_gpuenv.doctor.loading.loader import LoadRequest
from conda_gpuenv.doctor.loading.trace import DRIVER_NAMES, NeededLibrary, Trace
from conda_gpuenv.models.findings import Code, Finding, Refusal
from conda_gpuenv.models.versions import major
from conda_gpuenv.scan.reader import Symbols, read_symbols
from conda_gpuenv.wording import listed


def undefined_symbols(trace: Trace) -> Iterator[Fault]:
    if trace.inventory.environment.is_windows:
        return
    needs = {need.name: need for need in trace.needs if need.in_use}
    requests = trace.process.requests
    # A file that was not found may be the one that has the function.
    known = {*needs, *DRIVER_NAMES}
    unsure = {r.requester for r in requests if r.linked and r.answer is None and r.name not in known}
    requesters: dict[str, list[LoadRequest]] = {}
    for request in requests:
        if request.linked and request.name in needs and request.requester not in unsure:
            requesters.setdefault(needs[request.name].component, []).append(request)
    for component, linking in requesters.items():
        yield from _first_fault(trace, component, linking, needs)


def _first_fault(
    trace: Trace, component: str, linking: list[LoadRequest], needs: dict[str, NeededLibrary]
) -> Iterator[Fault]:
    prefixes = components()[component].symbols

    @cache
    def symbols(path: Path) -> Symbols:
        with suppress(Refusal, OSError):  # a damaged file is a finding of its own
            return read_symbols(path, prefixes)
        return Symbols()

    def lacking(wanted: frozenset[str], paths: Iterable[Path]) -> frozenset[str]:
        for path in paths:
            wanted = wanted and wanted - symbols(path).defined
        return wanted

    parts = [need for need in needs.values() if need.component == component]
    files = [need.in_use.path for need in parts if need.in_use]
    files += [loaded.path for loaded in trace.process.loaded]  # read only where something is still lacking
    # Of cuBLAS and cuBLASLt, the one that the other links is asked for last.
    for request in reversed(linking):
        need, absent = needs[request.name], lacking(symbols(request.requester).undefined, files)
        if absent and (library := need.in_use):
            message = (
                f"{request.requester.name}, which {trace} loads, calls {listed(sorted(absent), 2)}. "
                f"{library.path.resolve()}, from {library.origin}, is too old for that."
            )
            has_better = not lacking(absent, (part.own.path for part in parts if part.own))
            newer = () if has_better else _newer(trace, need)
            effect = f"install a newer {component}" if newer else "make it load the environment's own"
            hint = fix_hint(trace.inventory.prefix, effect)
            yield Fault(Finding(Code.LIBRARY_MISMATCH, message, hint), (*newer, Wire()))
            return


def _newer(trace: Trace, need: NeededLibrary) -> tuple[Remedy, ...]:
    owner = need.own and need.own.owner
    # Asked for by name alone, conda would keep the package that it has.
    if owner and (owner.manager == "conda" or trace.installed is None):
        return (Install(owner.manager, f"{owner.name} >{owner.version},<{major(owner.version) + 1}"),)
    return (Provide(need.component, trace.installed.build),) if trace.installed else ()
