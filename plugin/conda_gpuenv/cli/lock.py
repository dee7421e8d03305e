"""`conda gpuenv lock`"""

import argparse
from pathlib import Path

from conda_gpuenv import api
from conda_gpuenv.cli import options
from conda_gpuenv.cli.output import Outcome
from conda_gpuenv.cli.plan_view import show_overview, show_remote_recipes


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_planning(parser, with_lock=False, own_spec=True)
    options.add_prefix(parser)
    parser.add_argument(
        "-o", "--output", type=Path, metavar="FILE", help="Default: the spec's, as NAME.lock."
    )
    options.add_upgrading(parser)
    parser.add_argument("--check", action="store_true", help="Write nothing; fail if the spec has changed.")
    parser.add_argument("--forget-flags", action="store_true", help="Drop the flags that the lock remembers.")
    parser.add_argument("-d", "--dry-run", action="store_true", help="Plan, but write nothing.")
    parser.add_argument("-y", "--yes", action="store_true", help=argparse.SUPPRESS)  # nothing is asked


def run(args: argparse.Namespace) -> Outcome:
    request, terminal = options.read_planning(args)
    result = api.lock(
        request,
        args.output,
        prefix=args.prefix,
        name=args.name,
        upgrade=args.upgrade,
        upgrade_packages=args.upgrade_package,
        forget_flags=args.forget_flags,
        check=args.check,
        progress=terminal,
    )
    if result.success and not (args.check or args.json or terminal.quiet):
        show_remote_recipes(result.spec)
        show_overview(result.targets)
    closing = "A dry run: nothing was written." if request.settings.dry_run else f"Wrote {result.path}."
    if not result.planned:
        closing = f"{result.path} is up to date."
    elif not result.success:
        closing = f"{result.path} was not written."
    return Outcome(result.findings, {"plans": result.plans, "lock": result.path}, closing)
