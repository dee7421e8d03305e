"""`conda gpuenv export`"""

import argparse
from pathlib import Path

from conda_gpuenv import api
from conda_gpuenv.api.verbs.export import FORMATS, IMAGES
from conda_gpuenv.cli import options
from conda_gpuenv.cli.output import Outcome


def _format(text: str) -> str:
    return "environment-yml" if text.lower().endswith(("yml", "yaml")) else text


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_planning(parser, with_lock=True, own_spec=True)
    options.add_prefix(parser)
    parser.add_argument(
        "--format",
        type=_format,
        choices=[*FORMATS, *IMAGES, "folder"],
        default="environment-yml",
        help="A plain environment.yml (the default); conda's explicit list, with hashed requirements beside "
        "it; those requirements alone; a recipe for a Docker or an Apptainer image; or a folder with a "
        "lock's files, for a machine with no network.",
    )
    parser.add_argument("-o", "--output", type=Path, metavar="PATH", help="Default: standard output.")
    parser.add_argument("--force", action="store_true", help="Replace the file if it exists.")
    parser.add_argument("-d", "--dry-run", action="store_true", help="Plan, but write nothing.")


def run(args: argparse.Namespace) -> Outcome:
    request, terminal = options.read_planning(args)
    result = api.export(
        request,
        args.format,
        args.output,
        prefix=args.prefix,
        name=args.name,
        force=args.force,
        progress=terminal,
    )
    if args.output is None:
        if not args.json:
            print(result.text, end="")
        return Outcome(result.findings, {"plans": result.plans, "text": result.text})
    closing = f"Wrote {' and '.join(map(str, result.files))}."
    if args.format == "folder":
        lock = args.lock.name if args.lock else "LOCK"
        command = f"conda gpuenv create --offline --lock {lock} --packages {args.output.name}"
        if args.target:
            command += f" --target {args.target}"
        command += "".join(f" --{flag} {name}" for flag in ("extra", "group") for name in vars(args)[flag])
        closing = (
            f"Copy {args.output} and {args.lock or 'the lock'} to the other machine, then run: {command}"
        )
    if request.settings.dry_run:
        closing = "A dry run: nothing was written."
    return Outcome(result.findings, {"plans": result.plans, "files": result.files}, closing)
