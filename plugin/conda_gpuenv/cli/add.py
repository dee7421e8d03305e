"""`conda gpuenv add`, and what it shares with `remove`."""

import argparse
from collections.abc import Callable
from functools import partial

from conda_gpuenv import api
from conda_gpuenv.api._pipeline.edits.applying import EditResult
from conda_gpuenv.api._pipeline.edits.entry_changes import Edit
from conda_gpuenv.cli import options
from conda_gpuenv.cli.output import Outcome, console, print_table
from conda_gpuenv.cli.plan_view import change_fields, show_install, unimportable
from conda_gpuenv.cli.terminal import Terminal
from conda_gpuenv.wording import listed


def configure(parser: argparse.ArgumentParser) -> None:
    add_editing(parser, 'A name, with or without a version: torch, "pandas>=2". Also a path or a URL.')
    parser.add_argument("--pip", action="store_true", help="Take them from PyPI, even if conda has them.")


def add_editing(parser: argparse.ArgumentParser, packages: str) -> None:
    parser.add_argument("packages", nargs="+", metavar="PACKAGE", help=packages)
    part = parser.add_mutually_exclusive_group()
    part.add_argument("--group", metavar="NAME", help="In this dependency group of the pyproject.toml.")
    part.add_argument(
        "--dev", dest="group", action="store_const", const="dev", help="The same as --group dev."
    )
    part.add_argument("--extra", "--optional", metavar="NAME", help="In this extra of the pyproject.toml.")
    options.add_changing(parser)


def run(args: argparse.Namespace) -> Outcome:
    return run_editing(args, partial(api.add, pip=args.pip))


def run_editing(args: argparse.Namespace, call: Callable[..., EditResult]) -> Outcome:
    settings = options.read_settings(args)
    terminal = Terminal(settings, json=args.json, verbose=args.verbose)
    result = call(
        args.packages,
        args.prefix,
        name=args.name,
        extra=args.extra,
        group=args.group,
        settings=settings,
        options=api.InstallOptions(args.installer, check=not args.no_check),
        confirm=partial(_confirm, terminal),
        progress=terminal,
    )
    changed = _changed(result)
    closing = f"Changed {changed}." if changed else f"{result.file} and {result.prefix} have that already."
    if changed and settings.dry_run:
        _show(terminal, result)
        closing = "A dry run: nothing was changed."
    elif result.failed_imports:
        closing = f"{closing.removesuffix('.')}, but {unimportable(result)}."
    return Outcome(
        result.findings, change_fields(result) | {"spec": result.file, "edits": result.edits}, closing
    )


def _changed(result: EditResult) -> str:
    is_edited = any(edit.action != "keep" for edit in result.edits)
    paths = [result.file if is_edited else None, *result.locks, result.prefix if result.changes else None]
    return listed([str(path) for path in paths if path]) if any(paths) else ""


def _confirm(terminal: Terminal, proposal: EditResult) -> bool:
    _show(terminal, proposal)
    return terminal.confirm(f"Change {_changed(proposal)}")


def _show(terminal: Terminal, proposal: EditResult) -> None:
    show_install(terminal, proposal)
    if terminal.shows_plans:
        console().print(f"In {proposal.file}\n", style="bold")
        print_table(["", "", ""], [(edit.action, str(edit.entry), _place(edit)) for edit in proposal.edits])
        console().print()


def _place(edit: Edit) -> str:
    place = {"frameworks": "a framework", "CUDA": "a CUDA component"}.get(edit.place, f"from {edit.place}")
    return f"{place}, because {edit.reason}" if edit.reason else place
