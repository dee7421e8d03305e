"""`conda gpuenv undo`"""

import argparse
from functools import partial

from conda_gpuenv import api
from conda_gpuenv.api.verbs.undo import UndoResult
from conda_gpuenv.cli import options
from conda_gpuenv.cli.output import Outcome
from conda_gpuenv.cli.plan_view import change_fields, show_install
from conda_gpuenv.cli.terminal import Terminal
from conda_gpuenv.wording import listed


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_changing(parser)


def run(args: argparse.Namespace) -> Outcome:
    settings = options.read_settings(args)
    terminal = Terminal(settings, json=args.json, verbose=args.verbose)
    result = api.undo(
        args.prefix,
        name=args.name,
        settings=settings,
        options=api.InstallOptions(args.installer, check=not args.no_check),
        confirm=partial(_confirm, terminal),
        progress=terminal,
    )
    closing = f"Took back {_step(result)}."
    if settings.dry_run:
        show_install(terminal, result)
        closing = f"A dry run: it would take back {_step(result)}."
    return Outcome(
        result.findings, change_fields(result) | {"undone": result.verb, "files": result.files}, closing
    )


def _step(result: UndoResult) -> str:
    return f"the last {result.verb} in {listed([str(path) for path in (result.prefix, *result.files)])}"


def _confirm(terminal: Terminal, proposal: UndoResult) -> bool:
    show_install(terminal, proposal)
    return terminal.confirm(f"Take back {_step(proposal)}")
