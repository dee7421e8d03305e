"""Check the NVIDIA libraries that a framework loads: missing, from outside, or in a wrong version."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from conda_gpuenv.catalog import rules
from conda_gpuenv.catalog.sonames import sonames
from conda_gpuenv.doctor.faults import Fault, LibrariesMissing, Provide, Wire, fix_hint
from conda_gpuenv.doctor.inventory import cuda_major_of
from conda_gpuenv.doctor.loading.loader import Route, try_read_binary
from conda_gpuenv.doctor.loading.trace import GpuLibrary, NeededLibrary, Trace
from conda_gpuenv.models.build import CUDNN, Build
from conda_gpuenv.models.findings import Code, Finding, Severity, errors, warning
from conda_gpuenv.models.machine import Machine
from conda_gpuenv.models.versions import major, series
from conda_gpuenv.scan.statements import in_wheel_metadata
from conda_gpuenv.wording import command, listed


def library_faults(trace: Trace, machine: Machine) -> list[Fault]:
    return [*_shadowed(trace), *_missing(trace), *_mismatched(trace), *_mixed(trace), *_cudnn(trace, machine)]


def _with_remedies(trace: Trace, finding: Finding, needs: list[NeededLibrary]) -> Fault:
    """Make a fault whose cure is to install the libraries that lack a suitable copy, and then to wire."""
    lacking = dict.fromkeys(need.component for need in needs if not _has_suitable(trace, need))
    provide = [Provide(name, trace.installed.build) for name in lacking] if trace.installed else []
    effect = f"install {listed([*lacking])} and wire it" if provide else "make it load the environment's own"
    hint = f"{finding.hint} {fix_hint(trace.inventory.prefix, effect)}".strip()
    return Fault(replace(finding, hint=hint), (*provide, Wire()))


def _has_suitable(trace: Trace, need: NeededLibrary) -> bool:
    return need.own is not None and _suits(trace, need, need.own)


def _names(needs: list[NeededLibrary]) -> str:
    return listed([need.name for need in needs])


def _not_found(message: str, needs: list[NeededLibrary]) -> Finding:
    return LibrariesMissing(message, libraries=tuple(need.name for need in needs))


def _missing(trace: Trace) -> Iterator[Fault]:
    missing = [need for need in trace.needs if need.winner is None]
    hidden = [need for need in missing if _has_suitable(trace, need)]
    if hidden and (own := hidden[0].own):
        why = "has another name than the one asked for"
        if own.path.name == hidden[0].name:
            why = "is in a folder that the loader does not search"
        message = f"{trace} cannot load {_names(hidden)}, though installed: {own.path} {why}."
        yield _with_remedies(trace, _not_found(message, hidden), hidden)
    if absent := [need for need in missing if need not in hidden]:
        message = f"{trace} needs {_names(absent)}, which the environment lacks."
        yield _with_remedies(trace, _not_found(message, absent), absent)


def _shadowed(trace: Trace) -> Iterator[Fault]:
    by_folder: dict[Path, list[NeededLibrary]] = {}
    for need in trace.needs:
        # A program that is none of the environment's is meant to get the system's libraries.
        if need.winner and not need.winner.inside and (trace.installed or need.route is not Route.SYSTEM):
            by_folder.setdefault(need.winner.path.parent, []).append(need)
    for folder, needs in by_folder.items():
        harm, severity = "outside the environment, so it breaks when that folder changes", Severity.WARNING
        if own := next((need.own for need in needs if need.own), None):
            harm, severity = f"not the environment's own in {own.path.parent}", Severity.ERROR
        elif _should_provide(trace, needs):
            severity = Severity.ERROR
        message = f"{trace} takes {_names(needs)} from {folder}, {harm}. {trace.shell.source_of(folder)}"
        finding = Finding(Code.LIBRARY_SHADOWED, message.strip(), "", severity)
        if any(need.route is Route.PRELOADED for need in needs):
            yield Fault(replace(finding, hint=f"Run {command('unset', 'LD_PRELOAD')}."))
        else:
            yield _with_remedies(trace, finding, needs)


def _should_provide(trace: Trace, needs: list[NeededLibrary]) -> bool:
    """Whether the environment was planned to hold one of these libraries itself, and has no package of it."""
    record, installed = trace.inventory.record, trace.installed
    if not (record and record.target and installed):
        return False
    required = {need.component for need in needs}.intersection(installed.framework.components)
    return not all(map(trace.inventory.providers_of, required))


def _suits(trace: Trace, need: NeededLibrary, library: GpuLibrary) -> bool:
    """Whether `library` fits what the framework was built with, or what its wheel requires."""
    if trace.installed is None:
        return True
    build, package = trace.installed.build, trace.installed.package
    asked = dict(in_wheel_metadata("".join(f"Requires-Dist: {text}\n" for text in package.requires)))
    cuda = series(asked["cuda"]) if "cuda" in asked else build.cuda
    declared = replace(build, cuda=cuda, cudnn=asked.get("cudnn", build.cudnn))
    return not _mismatches(build, need, library) or not _mismatches(declared, need, library)


def _mismatches(build: Build, need: NeededLibrary, library: GpuLibrary) -> list[Finding]:
    """Return why `library` does not fit `build`, judged by its version, else its package, else its soname."""
    if build.cuda is None:
        return []
    if library.cuda:
        return rules.judge_cuda_match(build, library.cuda)
    cuda = library.owner and cuda_major_of(library.owner)
    if cuda and int(cuda) != major(build.cuda):
        return rules.judge_cuda_match(build, cuda)
    if need.component == CUDNN:
        return rules.judge_cudnn_match(build, library.version) if library.version else []
    binary = try_read_binary(library.path)
    soname = (binary and binary.soname) or library.path.name
    wanted = sonames(need.component, build) if need.name.endswith(".so") else [need.name]
    if cuda or not wanted or soname.lower() in map(str.lower, wanted) or soname.endswith(".so"):
        return []
    return [Finding(Code.LIBRARY_MISMATCH, f"{build} needs {listed(wanted)} and cannot use {soname}.")]


def _mismatched(trace: Trace) -> Iterator[Fault]:
    if trace.installed is None:
        return
    build = trace.installed.build
    by_finding: dict[Finding, tuple[GpuLibrary, list[NeededLibrary]]] = {}
    for need in trace.needs:
        if library := need.in_use:
            for finding in _mismatches(build, need, library):
                by_finding.setdefault(finding, (library, []))[1].append(need)
    for finding, (library, needs) in by_finding.items():
        if _suits(trace, needs[0], library):
            built_with = f"cuDNN {build.cudnn}" if needs[0].component == CUDNN else f"CUDA {build.cuda}"
            message = f"{trace} was built with {built_with}, and gets {library.version}, as its wheel asks."
            hint = "That is how its makers ship it. It may warn of that; if it fails, use another release."
            yield Fault(warning(Code.LIBRARY_MISMATCH, message, hint))
        else:
            message = f"{finding.message} That is {library.path}, from {library.origin}."
            yield _with_remedies(trace, replace(finding, message=message), needs)


def _mixed(trace: Trace) -> Iterator[Fault]:
    parts = [need for need in trace.needs if need.component == CUDNN]
    folders = sorted({str(need.winner.path.resolve().parent) for need in parts if need.winner})
    if len(folders) > 1:
        message = f"{trace} would mix the parts of two copies of cuDNN, from {listed(folders)}."
        yield _with_remedies(trace, Finding(Code.LIBRARY_MISMATCH, message), parts)


def _cudnn(trace: Trace, machine: Machine) -> Iterator[Fault]:
    """Check cuDNN's own kernels against the cards: releases have dropped cards under one soname."""
    library = next((need.in_use for need in trace.needs if need.component == CUDNN), None)
    if library is None or library.version is None:
        return
    cuda = (library.owner and cuda_major_of(library.owner)) or trace.cuda
    if cuda is None:
        return
    cudnn = trace.inventory.cudnn_build(library.version, library.path.resolve().parent, library.owner, cuda)
    # Under a framework that cannot run here, no other cuDNN would help.
    build = trace.installed.build if trace.installed else None
    worthwhile = build and not errors(
        [*rules.judge_build(build, machine), *rules.judge_cuda(trace.cuda or cuda, machine)]
    )
    for finding in rules.judge_build(cudnn, machine):
        if finding.is_error and build and worthwhile:
            hint = fix_hint(trace.inventory.prefix, "install a cuDNN that suits the machine")
            yield Fault(replace(finding, hint=hint), (Provide(CUDNN, build), Wire()))
        else:
            yield Fault(finding)
