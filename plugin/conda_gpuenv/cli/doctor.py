"""`conda gpuenv doctor`: check or repair any environment. Also our part of `conda doctor`."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from conda_gpuenv import api
from conda_gpuenv.api._pipeline.diagnosis import DiagnoseResult
from conda_gpuenv.cli import options
from conda_gpuenv.cli.output import Outcome, console, print_findings, print_table, report
from conda_gpuenv.cli.terminal import Terminal
from conda_gpuenv.doctor.examine import Examination, read_inventory
from conda_gpuenv.doctor.run.selftest import TIME_LIMIT_SECONDS
from conda_gpuenv.install.undo.signals import interruptible
from conda_gpuenv.models.findings import Code, Refusal, Severity


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_prefix(parser)
    parser.add_argument("--fix", action="store_true", help="Show the repairs, ask, and make them.")
    parser.add_argument(
        "--run", action="store_true", dest="compute", help="Compute with each framework on the GPU."
    )
    parser.add_argument(
        "--timeout",
        type=_seconds,
        default=TIME_LIMIT_SECONDS,
        metavar="SECONDS",
        help="How long --run waits for each framework. Default: %(default)s.",
    )
    options.add_machine(parser)
    options.add_confirmation(parser)
    options.add_offline(parser)
    options.add_output(parser)


def _seconds(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) <= 86400:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of seconds, up to a day")
    return int(text)


def run(args: argparse.Namespace) -> Outcome:
    settings = options.read_settings(args) if args.fix or args.name else api.Settings()
    prefix = settings.find_prefix(args.prefix, args.name) or _active_prefix()
    machine, terminal = options.read_machine(args), Terminal(settings, json=args.json)
    data: dict[str, Any] = {}
    if args.fix:
        confirm = partial(_confirm, terminal, terminal.confirm)
        result = api.repair(
            prefix,
            machine,
            run=args.compute,
            timeout=args.timeout,
            settings=settings,
            confirm=confirm,
            progress=terminal,
        )
        if settings.dry_run and result.repairs and terminal.shows_plans:
            _show_repairs(result)
        data["repairs"] = result.repairs
    else:
        result = api.diagnose(prefix, machine, run=args.compute, timeout=args.timeout)
    if not (args.json or args.quiet or settings.quiet):
        _show(result.examination)
    closing = "No fault was found." if result.healthy else ""
    return Outcome(result.findings, {**_to_json(result.examination), **data}, closing)


def _active_prefix() -> Path:
    for variable in ("VIRTUAL_ENV", "CONDA_PREFIX"):
        if os.environ.get(variable):
            return Path(os.environ[variable])
    if not find_spec("conda") and sys.prefix != sys.base_prefix:
        return Path(sys.prefix)
    raise Refusal.of(Code.USAGE, "No environment is active.", "Name one with -n or -p.")


def _confirm(terminal: Terminal, ask: Callable[[str], object], proposal: DiagnoseResult) -> bool:
    if terminal.shows_plans:
        print_findings(fault.finding for fault in proposal.examination.faults if fault.remedies)
        _show_repairs(proposal)
    return ask("Proceed") is not False


def _show_repairs(result: DiagnoseResult) -> None:
    prefix = result.examination.inventory.prefix
    console().print(f"The repair of {prefix} will:", *result.repairs, sep="\n  - ")


def _to_json(examination: Examination) -> dict[str, Any]:
    frameworks = {
        one.framework.name: {key: getattr(one.build, key) for key in ("version", "source", "cuda", "cudnn")}
        for one in examination.inventory.frameworks
    }
    libraries = [
        {
            "framework": trace.installed and trace.installed.framework.name,
            "name": need.name,
            "path": need.winner and str(need.winner.path.resolve()),
            "version": need.winner and need.winner.version,
            "installed_by": need.winner and need.winner.origin,
            "found_by": need.route and need.route.value,
        }
        for trace in examination.traces
        for need in trace.needs
    ]
    return {
        "prefix": str(examination.inventory.prefix),
        "target": examination.machine.to_json(),
        "frameworks": frameworks,
        "libraries": libraries,
    }


def _show(examination: Examination) -> None:
    prefix, machine = examination.inventory.prefix, examination.machine
    roots = [root.resolve() for root in (examination.inventory.environment.site_packages, prefix) if root]
    terminal = console()
    terminal.print(f"Environment: {prefix}")
    if machine.gpus:
        terminal.print(f"Machine: {', '.join(map(str, machine.gpus))}; driver {machine.driver or 'unknown'}")
    for trace in examination.traces:
        heading = str(trace)
        if trace.installed and (build := trace.installed.build):
            details = [f"CUDA {build.cuda}", build.cudnn and f"cuDNN {build.cudnn}", build.kernels]
            heading += f" ({trace.installed.package.manager}; {'; '.join(map(str, filter(None, details)))})"
        terminal.print(f"\n{heading} loads:", style="bold")
        rows: dict[Path | str, list[str]] = {}  # one for each file, under the first name asked for
        for need in trace.needs:
            if need.winner is None:
                rows[need.name] = [need.name, "", "", "not found"]
                continue
            file = need.winner.path.resolve()
            inside = (root for root in roots if need.winner.inside and file.is_relative_to(root))
            shown = next(map(file.relative_to, inside), file)
            rows.setdefault(file, [need.name, need.winner.version or "", need.winner.origin, str(shown)])
        print_table(["library", "version", "installed by", "file"], sorted(rows.values()))
    terminal.print()


def health_check(prefix: str, verbose: bool) -> None:
    """`conda doctor` runs this for every environment, and most hold nothing for a GPU."""
    try:
        environment = read_inventory(Path(prefix)).environment
        if not environment.frameworks and not environment.libraries:
            return
        result = api.diagnose(prefix)
    except Refusal as refusal:
        print_findings(refusal.findings, stderr=False)
        return
    findings = [finding for finding in result.findings if verbose or finding.severity is not Severity.INFO]
    print("✅ The GPU libraries and builds show no fault.\n" if result.healthy else "❌ GPU faults:\n")
    if verbose:
        _show(result.examination)
    if findings:
        print_findings(findings, stderr=False)
        print()


def health_fix(prefix: str, ask: Callable[[str], None]) -> int:
    """For `conda doctor --fix`. Its `ask` raises on a dry run or a no."""
    settings = replace(api.Settings.from_conda(), always_yes=False, dry_run=False)
    terminal = Terminal(settings)
    try:
        with interruptible():
            confirm = partial(_confirm, terminal, ask)
            result = api.repair(prefix, settings=settings, confirm=confirm, progress=terminal)
        outcome = Outcome(
            [finding for finding in result.findings if finding not in result.examination.findings]
        )
    except Refusal as refusal:
        outcome = Outcome(refusal.findings)
    report(outcome, as_json=False, quiet=settings.quiet)
    return outcome.exit_status
