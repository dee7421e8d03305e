"""Editable installs and builds in place. They run in a copy, and only what they make reaches the folder."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from conda_gpuenv.install.built.portable import without_prefixes
from conda_gpuenv.install.undo.journal import Journal
from conda_gpuenv.models.findings import Refusal
from conda_gpuenv.processes import git
from conda_gpuenv.storage import file_sha256, write_atomically


def files_in(copy: Path) -> dict[Path, int]:
    """When each file was last written. Links lead to the user's own, and a build's scratch is of no use."""

    def walk() -> Iterator[Path]:
        for folder, subfolders, names in os.walk(copy):
            is_top = folder == str(copy)
            skipped = ("__pycache__", ".egg-info", ".eggs")
            subfolders[:] = [n for n in subfolders if not (n.endswith(skipped) or (is_top and n == "build"))]
            yield from (Path(folder, name) for name in names)

    return {path.relative_to(copy): path.stat().st_mtime_ns for path in walk() if not path.is_symlink()}


def bring_back(made: list[Path], copy: Path, folder: Path, prefix: Path, journal: Journal) -> dict[str, str]:
    """Return the hashes of the libraries. They name no environment, since several may use the folder."""
    tracked = set()
    with suppress(Refusal):  # without git, nothing is tracked
        listing = git("ls-files", "-z", seconds=60, cwd=folder).raw
        tracked = {Path(os.fsdecode(name)) for name in listing.split(b"\0")}
    new = [name for name in made if name not in tracked or not (folder / name).exists()]
    journal.claim(folder / name for name in new)
    for name in new:
        write_atomically(folder / name, without_prefixes((copy / name).read_bytes(), [prefix], None))
        shutil.copymode(copy / name, folder / name)
    return {name.as_posix(): file_sha256(folder / name) for name in new if name.suffix == ".so"}


def leading_to(folder: Path, copy: Path, member: str, content: bytes) -> bytes:
    """A member of an editable wheel, with the folder's path where it has the copy's."""
    while copy.name == folder.name and folder.name:  # it may name a folder above, too
        copy, folder = copy.parent, folder.parent
    old, new = (f"{each}{os.sep}".replace(os.sep * 2, os.sep) for each in (copy, folder))
    if member.endswith(".py"):
        old, new = (each.replace("\\", "\\\\").replace("'", "\\'").replace('"', '\\"') for each in (old, new))
    return content.replace(old.encode(), new.encode())
