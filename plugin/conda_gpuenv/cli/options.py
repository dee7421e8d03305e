"""Flags that several commands share, spelled as conda spells them, and the values that they give."""

from __future__ import annotations

import argparse
from datetime import date
from pathlib import Path

from conda_gpuenv.api import InstallOptions, Request, Settings, TargetSpec
from conda_gpuenv.cli.terminal import Terminal
from conda_gpuenv.models.machine import PLATFORMS
from conda_gpuenv.models.spec import ReadOptions


def add_output(parser: argparse.ArgumentParser) -> None:
    """Every command has these."""
    parser.add_argument("--json", action="store_true", help="Print one JSON object and nothing else.")
    parser.add_argument("-q", "--quiet", action="store_true", help="Print no progress bars or notes.")


def add_prefix(parser: argparse.ArgumentParser) -> None:
    group = parser.add_mutually_exclusive_group()
    group.add_argument("-n", "--name", help="The environment's name.")
    group.add_argument("-p", "--prefix", type=Path, help="The environment's path.")


def add_confirmation(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-y", "--yes", action="store_true", help="Do not ask before going on.")
    parser.add_argument("-d", "--dry-run", action="store_true", help="Only show what would be done.")


def add_offline(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--offline", action="store_true", help="Use only what is cached.")


def add_machine(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("describing another machine")
    group.add_argument(
        "--gpu",
        action="append",
        default=[],
        help='A card ("RTX 3060") or compute capability (8.6). Repeatable.',
    )
    group.add_argument("--driver", help='The NVIDIA driver\'s version; "535" is enough.')
    group.add_argument("--platform", choices=PLATFORMS, help="Default: this machine's.")
    group.add_argument("--glibc", help="Default: this machine's.")


def _date(text: str) -> date:
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a date such as 2023-06-30") from None


def add_reading(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading the file")

    def repeatable(*flags: str, metavar: str, help: str, dest: str | None = None) -> None:
        group.add_argument(
            *flags, action="append", default=[], metavar=metavar, help=f"{help} Repeatable.", dest=dest
        )

    group.add_argument(
        "--adapt", action="store_true", help="Change as few of the file's pins as the target needs."
    )
    group.add_argument("--as-of", type=_date, metavar="DATE", help="Prefer the releases of that day.")
    group.add_argument("--python", metavar="VERSION", help="The Python to take, such as 3.12.")
    repeatable("-c", "--channel", metavar="CHANNEL", help="A conda channel, ahead of the file's.")
    group.add_argument(
        "--override-channels", action="store_true", help="Use neither the file's channels nor .condarc's."
    )
    repeatable("--with", dest="with_packages", metavar="PKG", help="A pip requirement to add.")
    repeatable("--extra", metavar="NAME", help="An extra of the pyproject.toml.")
    repeatable("--group", metavar="NAME", help="A dependency group of the pyproject.toml.")
    group.add_argument(
        "--no-install-project", action="store_true", help="Install only the pyproject.toml's dependencies."
    )


def add_planning(parser: argparse.ArgumentParser, *, with_lock: bool, own_spec: bool = False) -> None:
    """With `own_spec`, an environment's own spec stands in for a file."""
    source = parser.add_mutually_exclusive_group(required=not own_spec)
    source.add_argument(
        "-f",
        "--file",
        type=Path,
        metavar="FILE",
        help="A spec, environment.yml, requirements.txt or pyproject.toml, or a folder that holds one.",
    )
    source.add_argument("--recipe", metavar="NAME", help="A recipe's name, path or URL.")
    if with_lock:
        source.add_argument("--lock", type=Path, metavar="FILE", help="A lock; nothing is solved.")
    parser.add_argument("--target", metavar="NAME", help="One of the spec's targets.")
    parser.add_argument("--cpu", action="store_true", help="Take CPU builds, for a machine without a GPU.")
    parser.add_argument(
        "-v", "--verbose", action="store_true", help="Log each attempt. `plan` also lists every package."
    )
    add_offline(parser)
    add_output(parser)
    add_reading(parser)
    add_machine(parser)


def add_installing(parser: argparse.ArgumentParser, *, own_spec: bool = False) -> None:
    add_planning(parser, with_lock=True, own_spec=own_spec)
    add_prefix(parser)
    add_confirmation(parser)
    add_installer(parser)
    parser.add_argument(
        "--packages", type=Path, metavar="FOLDER", help="Take the files from a folder that `export` made."
    )


def add_changing(parser: argparse.ArgumentParser) -> None:
    """For the commands that change an environment and take no file."""
    add_prefix(parser)
    add_confirmation(parser)
    add_offline(parser)
    add_output(parser)
    parser.add_argument("-v", "--verbose", action="store_true", help="Log each attempt.")
    add_installer(parser)


def add_upgrading(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--upgrade", action="store_true", help="Take the newest that the spec allows.")
    parser.add_argument(
        "-P",
        "--upgrade-package",
        action="append",
        default=[],
        metavar="NAME",
        help="Take the newest of this package, and keep the others where they can stay. Repeatable.",
    )


def add_installer(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--installer", choices=("uv", "pip"), default="uv", help="What installs the wheels.")
    parser.add_argument("--no-check", action="store_true", help="Skip the final check, and keep the result.")


def read_settings(args: argparse.Namespace) -> Settings:
    """conda's configuration fills in the flags that are left out."""
    yes, dry_run = getattr(args, "yes", False), getattr(args, "dry_run", False)
    return Settings.load(
        offline=getattr(args, "offline", False), quiet=args.quiet, always_yes=yes, dry_run=dry_run
    )


def read_prefix(args: argparse.Namespace) -> Path | None:
    return (read_settings(args) if args.name else Settings()).find_prefix(args.prefix, args.name)


def read_machine(args: argparse.Namespace) -> TargetSpec:
    gpus = tuple(name for flag in args.gpu for name in flag.split(","))
    return TargetSpec(gpus, args.driver, args.platform, args.glibc)


def read_options(args: argparse.Namespace) -> ReadOptions:
    return ReadOptions(
        extras=tuple(name.strip() for flag in args.extra for name in flag.split(",")),
        groups=tuple(name.strip() for flag in args.group for name in flag.split(",")),
        install_project=not args.no_install_project,
        with_packages=tuple(args.with_packages),
        channels=tuple(args.channel),
        override_channels=args.override_channels,
        as_of=args.as_of,
        adapt=args.adapt,
        python=args.python,
    )


def read_planning(args: argparse.Namespace) -> tuple[Request, Terminal]:
    settings, lock = read_settings(args), getattr(args, "lock", None)
    request = Request(args.file, args.recipe, lock, args.target, read_machine(args), args.cpu, settings)
    terminal = Terminal(
        settings, json=args.json, verbose=args.verbose, has_packages=bool(getattr(args, "packages", None))
    )
    return request.with_options(read_options(args)), terminal


def read_installing(args: argparse.Namespace) -> InstallOptions:
    return InstallOptions(args.installer, args.packages, check=not args.no_check)
