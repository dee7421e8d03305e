"""`conda gpuenv why`"""

import argparse

from conda_gpuenv import api
from conda_gpuenv.api.verbs.why import WhyResult
from conda_gpuenv.cli import options
from conda_gpuenv.cli.output import Outcome, console, print_table
from conda_gpuenv.cli.plan_view import rejection_rows
from conda_gpuenv.cli.terminal import Terminal
from conda_gpuenv.wording import command


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("package", metavar="NAME", help="An installed package.")
    options.add_prefix(parser)
    options.add_offline(parser)
    options.add_output(parser)


def run(args: argparse.Namespace) -> Outcome:
    settings = options.read_settings(args)
    terminal = Terminal(settings, json=args.json)
    result = api.why(args.package, args.prefix, name=args.name, settings=settings, progress=terminal)
    package = result.package
    if not args.json:
        _show(result)
    closing = ""
    if result.upgrade:
        upgrade = command("conda", "gpuenv", "update", "-p", result.prefix, "--upgrade-package", package.name)
        closing = f"Nothing holds it at {package.version}: {upgrade} takes {result.upgrade}."
    elif not (result.findings or result.held_by or result.rejected):
        closing = "No later version fits the environment's Python and its other packages."
    data = {
        "package": {"name": package.name, "version": package.version, "manager": package.manager},
        "needed_by": result.needed_by,
        "held_by": result.held_by,
        "rejected": result.rejected,
        "upgrade": result.upgrade,
    }
    return Outcome(result.findings, data, closing)


def _show(result: WhyResult) -> None:
    needed = [
        (r.by, r.requirement, "for " * bool(r.through) + ", for ".join(r.through)) for r in result.needed_by
    ]
    sections = {
        f"{result.package} is needed by": needed or [("nothing", "", "")],
        "Later versions are limited by": [(reason.by, reason.requirement, "") for reason in result.held_by],
        "Later builds that were passed over": list(rejection_rows(result.rejected)),
    }
    for heading, rows in sections.items():
        if rows:
            console().print(f"{heading}\n", style="bold")
            print_table(["", "", ""], rows)
            console().print()
