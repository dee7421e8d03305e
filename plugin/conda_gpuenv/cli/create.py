"""`conda gpuenv create`"""

import argparse
from functools import partial

from conda_gpuenv import api
from conda_gpuenv.cli import options
from conda_gpuenv.cli.output import Outcome
from conda_gpuenv.cli.plan_view import confirm_install, install_fields, show_install, unimportable
from conda_gpuenv.models.spec import Spec
from conda_gpuenv.wording import command_line


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_installing(parser)
    parser.add_argument("--force", action="store_true", help="Replace an environment of that name.")


def run(args: argparse.Namespace) -> Outcome:
    request, terminal = options.read_planning(args)
    result = api.create(
        request,
        args.prefix,
        name=args.name,
        force=args.force,
        options=options.read_installing(args),
        confirm=partial(confirm_install, terminal),
        progress=terminal,
    )
    if request.settings.dry_run:
        show_install(terminal, result)
        return Outcome(result.findings, install_fields(result), "A dry run: nothing was installed.")
    name = str(result.prefix if args.prefix else args.name or result.source.name)
    state = f"was made, but {unimportable(result)}" if result.failed_imports else "is ready"
    closing = f"The environment {state}: {command_line('conda', 'activate', name)}"
    if (
        result.ready
        and isinstance(result.source, Spec)
        and result.source.survey
        and result.source.survey.command
    ):
        closing += f"\nThe project's first command is: {result.source.survey.command}"
    return Outcome(result.findings, install_fields(result), closing)
