"""`conda gpuenv clean`"""

import argparse
from collections import Counter
from functools import partial

from conda_gpuenv import api
from conda_gpuenv.api.verbs.clean import CleanResult
from conda_gpuenv.cli import options
from conda_gpuenv.cli.output import Outcome, print_table
from conda_gpuenv.cli.plan_view import size
from conda_gpuenv.cli.terminal import Terminal

_OTHERS = "`conda clean --all` and `uv cache prune` free the caches of conda and uv."


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-a", "--all", action="store_true", help="Also what environments use. They keep working."
    )
    options.add_confirmation(parser)
    options.add_output(parser)


def run(args: argparse.Namespace) -> Outcome:
    settings = options.read_settings(args)
    terminal = Terminal(settings, json=args.json)
    result = api.clean(everything=args.all, dry_run=settings.dry_run, confirm=partial(_confirm, terminal))
    closing = f"Freed {size(result.total_bytes)} in {result.folder}."
    if not result.entries:
        closing = f"{result.folder} holds nothing to remove."
    elif settings.dry_run:
        _show(terminal, result)
        closing = f"A dry run: it would free {size(result.total_bytes)} in {result.folder}."
    data = {"cache": result.folder, "removed": list(result.entries), "bytes": result.total_bytes}
    return Outcome(result.findings, data, f"{closing} {_OTHERS}")


def _show(terminal: Terminal, proposal: CleanResult) -> None:
    counts, sizes = Counter(entry.parent.name for entry in proposal.entries), Counter[str]()
    for entry, count in proposal.entries.items():
        sizes[entry.parent.name] += count
    if terminal.shows_plans:
        rows = [(kind, str(counts[kind]), size(count)) for kind, count in sizes.most_common()]
        print_table(["", "entries", "size"], rows)


def _confirm(terminal: Terminal, proposal: CleanResult) -> bool:
    _show(terminal, proposal)
    return terminal.confirm(f"Remove {size(proposal.total_bytes)} from {proposal.folder}", harmless=True)
