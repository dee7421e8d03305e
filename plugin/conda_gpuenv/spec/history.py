"""What git knows of a file."""

from __future__ import annotations

from contextlib import suppress
from datetime import date
from pathlib import Path

from conda_gpuenv.models.findings import Refusal
from conda_gpuenv.processes import git


def last_commit_day(path: Path) -> date | None:
    """None without git, outside a repository, and for a file that was never committed."""
    with suppress(OSError, ValueError, Refusal):
        arguments = [
            "--literal-pathspecs",
            "log",
            "-1",
            "--no-show-signature",
            "--format=%cs",
            "--",
            path.name,
        ]
        return date.fromisoformat(git(*arguments, seconds=30, cwd=path.absolute().parent).stdout.strip())
    return None
