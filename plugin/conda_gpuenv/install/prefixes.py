"""Which folders may be made into environments, replaced or changed."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from conda_gpuenv.install.undo.guard import recover, require_writable
from conda_gpuenv.install.undo.journal import OWN_FOLDERS, Journal
from conda_gpuenv.models.findings import Code, Finding, Refusal, warning


def is_environment(prefix: Path) -> bool:
    return (prefix / "conda-meta" / "history").is_file()


def _holds(prefix: Path, other: str | None) -> bool:
    return other is not None and Path(other).resolve().is_relative_to(prefix.resolve())


def _refuse_base(prefix: Path) -> None:
    from conda.base.context import context

    is_installation = (prefix / "condabin").is_dir() and (prefix / "pkgs").is_dir()
    if is_installation or _holds(prefix, context.root_prefix) or _holds(prefix, context.conda_prefix):
        message = f"{prefix} holds a conda installation's base environment."
        raise Refusal.of(Code.INVALID_PREFIX, message, "Choose another environment with -n or -p.")


@contextmanager
def recovered(prefix: Path | None, *, dry_run: bool, creating: bool = False) -> Iterator[list[Finding]]:
    """Undo a change that was cut off; a dry run only warns of it. With no `prefix`, do nothing.

    Yields the findings on that, and adds them to any Refusal that the block raises.
    """
    findings = []
    if prefix and not dry_run:
        findings = recover(prefix, creating=creating)
    elif prefix and Journal(prefix).is_open:
        message = f"A change to {prefix} is unfinished. A real run deals with it first, and may then differ."
        findings = [warning(Code.PREFIX_BUSY, message)]
    try:
        yield findings
    except Refusal as refusal:
        raise Refusal(*refusal.findings, *findings) from refusal


def require_replaceable(prefix: Path, force: bool) -> None:
    """The part of `require_free` that is asked again once the prefix is locked."""
    if not prefix.exists() or set(os.listdir(prefix)) <= set(OWN_FOLDERS):
        return
    if not is_environment(prefix):
        message = f"{prefix} holds files and is not a conda environment, so even --force leaves it alone."
        raise Refusal.of(Code.PREFIX_EXISTS, message, "Choose another path, or remove the folder yourself.")
    _refuse_base(prefix)
    if not force:
        hint = "Change it with `conda gpuenv update`, or replace it with --force."
        raise Refusal.of(Code.PREFIX_EXISTS, f"The environment {prefix} exists already.", hint)
    if _holds(prefix, os.environ.get("CONDA_PREFIX") or None):
        message = f"{prefix} is the active environment, so it cannot be replaced."
        raise Refusal.of(Code.INVALID_PREFIX, message, "Run `conda deactivate` first.")


def require_free(prefix: Path, force: bool) -> None:
    """Refuse unless a new environment may be made at `prefix`."""
    if os.pathsep in str(prefix):
        message = f"{prefix} holds a {os.pathsep!r}, so it could not go on PATH."
        raise Refusal.of(Code.INVALID_PREFIX, message, "Choose another path.")
    for path in (prefix, *prefix.parents):
        if os.path.lexists(path) and not path.is_dir():
            raise Refusal.of(Code.INVALID_PREFIX, f"{path} is not a folder.", "Choose another path.")
    if not Journal(prefix).is_first_install:  # only a dry run still meets one
        require_replaceable(prefix, force)
    require_writable(prefix)


def require_updatable(prefix: Path) -> None:
    """Refuse unless `prefix` is a conda environment that may be brought to a plan."""
    if not is_environment(prefix):
        message = f"{prefix} is not a conda environment."
        raise Refusal.of(Code.INVALID_PREFIX, message, "Make it with `conda gpuenv create`.")
    _refuse_base(prefix)
    require_writable(prefix)
