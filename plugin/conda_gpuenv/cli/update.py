"""`conda gpuenv update`"""

import argparse
from functools import partial

from conda_gpuenv import api
from conda_gpuenv.api._pipeline.installation import InstallResult
from conda_gpuenv.cli import options
from conda_gpuenv.cli.output import Outcome
from conda_gpuenv.cli.plan_view import change_fields, confirm_install, show_install, unimportable
from conda_gpuenv.cli.terminal import Terminal


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_installing(parser, own_spec=True)
    options.add_upgrading(parser)
    parser.add_argument(
        "--rebuild",
        action="append",
        default=[],
        metavar="NAME",
        help="Build this source package again. Repeatable.",
    )


def run(args: argparse.Namespace) -> Outcome:
    request, terminal = options.read_planning(args)
    result = api.update(
        request,
        args.prefix,
        name=args.name,
        upgrade=args.upgrade,
        upgrade_packages=args.upgrade_package,
        rebuild=args.rebuild,
        options=options.read_installing(args),
        confirm=partial(confirm_install, terminal),
        progress=terminal,
    )
    return conclude(result, terminal, dry_run=request.settings.dry_run)


def conclude(result: InstallResult, terminal: Terminal, *, dry_run: bool) -> Outcome:
    closing = f"{result.prefix} is {'updated' if result.changes or result.revised else 'up to date'}."
    if result.failed_imports:
        closing = f"{closing.removesuffix('.')}, but {unimportable(result)}."
    if result.locks:
        closing += f" Wrote {' and '.join(map(str, result.locks))}."
    if (result.changes or result.locks) and dry_run:
        show_install(terminal, result)
        closing = "A dry run: nothing was changed."
    return Outcome(result.findings, change_fields(result), closing)
