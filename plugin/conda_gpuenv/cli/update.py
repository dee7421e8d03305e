"""`conda gpuenv update`"""

import argparse
from functools import partial

from conda_gpuenv import api
from conda_gpuenv.api._pipeline.installation import InstallResult
from conda_gpuenv.cli import options
from conda_gpuenv.cli.output import Outcome
from conda_gpuenv.cli.plan_view import confirm_install, show_install, unimportable
from conda_gpuenv.cli.terminal import Terminal


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_installing(parser, own_spec=True)
    parser.add_argument("--upgrade", action="store_true", help="Take the newest that the spec allows.")


def run(args: argparse.Namespace) -> Outcome:
    request, terminal = options.read_planning(args)
    result = api.update(
        request,
        args.prefix,
        name=args.name,
        upgrade=args.upgrade,
        options=options.read_installing(args),
        confirm=partial(confirm_install, terminal),
        progress=terminal,
    )
    return conclude(result, terminal, dry_run=request.settings.dry_run)


def conclude(result: InstallResult, terminal: Terminal, *, dry_run: bool) -> Outcome:
    closing = f"{result.prefix} is {'updated' if result.changes or result.revised else 'up to date'}."
    if result.failed_imports:
        closing = f"{result.prefix} is updated, but {unimportable(result)}."
    if result.changes and dry_run:
        show_install(terminal, result)
        closing = "A dry run: nothing was changed."
    data = {"plans": [result.plan], "prefix": result.prefix, "changes": result.changes or []}
    return Outcome(result.findings, data, closing)
