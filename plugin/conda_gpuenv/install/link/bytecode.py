"""Keep the bytecode that the final check leaves, so that the next environment need not compile it again.

Wheels' files are hard links, so several environments hold the very same source file.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from conda_gpuenv.install.wheel_cache import entry_name
from conda_gpuenv.prefix.environment import InstalledPackage
from conda_gpuenv.storage import recall, remember


def _stamp(*paths: str) -> str:
    """Python's own test, by size and second, takes the files of two overlapping wheels for the same."""
    return repr([(each.st_ino, each.st_size, each.st_mtime_ns) for each in map(os.stat, paths)])


def _key(wheel: Path, site_packages: Path) -> list[str]:
    return [str(wheel), site_packages.parent.name]  # the folder names the Python, except on Windows


def _compiled(package: InstalledPackage) -> Iterator[tuple[str, str]]:
    """Each source file that has bytecode, and that."""
    sources = {file for file in package.files if file.endswith(".py") and "/" in file}
    for folder in {file.rpartition("/")[0] for file in sources}:
        with suppress(OSError):
            for name in os.listdir(f"{package.root}/{folder}/__pycache__"):
                if name.endswith(".pyc") and (source := f"{folder}/{name.partition('.')[0]}.py") in sources:
                    yield source, f"{folder}/__pycache__/{name}"


def keep_bytecode(wheel: Path, package: InstalledPackage) -> None:
    """Link the bytecode of the installed `package` beside its wheel in the cache."""
    key, folder, site = _key(wheel, package.root), wheel.with_name("bytecode"), package.root
    before = recall("bytecode", key) or {}
    known = dict(before)
    with suppress(OSError):  # a cache that is read-only or on another disk only costs time
        for source, name in _compiled(package):
            entry = [source, _stamp(f"{site}/{source}", f"{site}/{name}")]
            if known.get(name) != entry:
                folder.mkdir(exist_ok=True)
                (kept := folder / entry_name(name)).unlink(missing_ok=True)
                os.link(f"{site}/{name}", kept)
                known[name] = entry
    if known != before:
        remember("bytecode", key, known)


def link_bytecode(wheel: Path, site_packages: Path) -> None:
    """Give the files of a wheel that has just been installed the bytecode that was kept for them."""
    folder, made = wheel.with_name("bytecode"), set()
    for name, (source, stamp) in (recall("bytecode", _key(wheel, site_packages)) or {}).items():
        kept, target = f"{folder}/{entry_name(name)}", f"{site_packages}/{name}"
        with suppress(OSError):
            if _stamp(f"{site_packages}/{source}", kept) == stamp:
                if (parent := os.path.dirname(target)) not in made:
                    made.add(parent)
                    os.makedirs(parent, exist_ok=True)
                os.link(kept, target)
