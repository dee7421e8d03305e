"""Fit a hint to the command that was run. The layers below name a flag, and do not know the command."""

from __future__ import annotations

import argparse
import re
from collections.abc import Sequence
from dataclasses import replace

from conda_gpuenv.models.findings import Code, Finding
from conda_gpuenv.wording import command, listed

_READING = ("--adapt", "--as-of", "--with", "--python")
_MACHINE = ("--cpu", "--gpu", "--driver", "--target")
_AGAIN = re.compile(r"run the command again with `(--[\w-]+)`")


def planning_flags(hint: str) -> list[str]:
    """Those that the hint offers for the command at hand, and not as part of another."""
    words = re.findall(r"--[\w-]+", re.sub(r"`[^-`][^`]*`", "", hint))
    return [flag for flag in dict.fromkeys(words) if flag in (*_READING, *_MACHINE)]


def fitted(finding: Finding, args: argparse.Namespace, arguments: Sequence[str]) -> Finding:
    flags = [] if finding.code is Code.USAGE else planning_flags(finding.hint)
    if not flags:
        return finding
    if args.command in ("add", "remove", "undo", "why"):
        where = ("-n", args.name) if args.name else ("-p", args.prefix) if args.prefix else ()
        update = command("conda", "gpuenv", "update", *where)
        hint = _AGAIN.sub(r"use \1", finding.hint)
        return replace(
            finding, hint=f"{hint}\nGive {listed(flags)} to {update} first. The environment remembers it."
        )
    if getattr(args, "lock", None) and (reading := [flag for flag in flags if flag in _READING]):
        return replace(
            finding, hint=f"{finding.hint}\nA lock gets {listed(reading)} from `conda gpuenv lock`."
        )
    again = _AGAIN.sub(lambda flag: f"run {command('conda', 'gpuenv', *arguments, flag[1])}", finding.hint)
    return replace(finding, hint=again)
