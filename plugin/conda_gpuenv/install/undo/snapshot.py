"""A tree of hard links that keeps a folder's state, and putting the folder back from it.

Installers replace files and never write into them, so the tree stays true while they work.
"""

from __future__ import annotations

import filecmp
import os
import shutil
import stat
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path


def long_path(path: str | Path) -> Path:
    """Return the absolute path, in the form that lifts Windows' limit of 260 characters."""
    text = os.path.abspath(path)
    return Path(f"\\\\?\\{text}" if sys.platform == "win32" and text[1] == ":" else text)


def is_folder(path: str | Path) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def remove(path: str | Path) -> None:
    if is_folder(path):
        with suppress(OSError):
            shutil.rmtree(path)
            return
        os.chmod(path, stat.S_IRWXU)
        for name in os.listdir(path):
            remove(os.path.join(path, name))
        os.rmdir(path)
    elif os.path.lexists(path):
        if sys.platform == "win32" and not os.path.islink(path):  # it removes no read-only file
            os.chmod(path, stat.S_IWRITE)
        os.unlink(path)


def entries(folder: str | Path, skipped: Collection[str] = ()) -> dict[str, os.DirEntry[str]]:
    with os.scandir(folder) as found:
        return {entry.name: entry for entry in found if entry.name not in skipped}


def _within(name: str, paths: Collection[str]) -> set[str]:
    return {path.partition(os.sep)[2] for path in paths if path.startswith(name + os.sep)}


def files(folder: str | Path, skipped: Collection[str] = ()) -> Iterator[str]:
    """Every file and symbolic link, relative to `folder`."""
    for name, entry in entries(folder, skipped).items():
        if entry.is_dir(follow_symlinks=False):
            yield from (os.path.join(name, inner) for inner in files(entry.path, _within(name, skipped)))
        else:
            yield name


def is_same(first: Path, second: Path) -> bool:
    """Whether both are the same link, or files of the same content."""
    try:
        if first.is_symlink() or second.is_symlink():
            return first.readlink() == second.readlink()
        # Not by size and time: reproducible builds give every version's files the same time.
        return first.samefile(second) or filecmp.cmp(first, second, shallow=False)
    except OSError:
        return False


def _duplicate(source: str | Path, target: str | Path, *, copy: bool = False) -> None:
    # conda appends to its history.
    if not (copy or os.path.islink(source) or os.path.basename(source) == "history"):
        with suppress(OSError):  # a file system without hard links
            os.link(source, target)
            return
    # Not copy2: on Windows it needs a call that Wine, where this is tested, lacks.
    shutil.copyfile(source, target, follow_symlinks=False)
    shutil.copystat(source, target, follow_symlinks=False)


def put(source: Path, target: Path, *, copy: bool = False) -> None:
    """Make one file equal to another, or absent if that one is."""
    if os.path.lexists(source) and not is_folder(source):
        remove(target)
        target.parent.mkdir(parents=True, exist_ok=True)
        _duplicate(source, target, copy=copy)
    elif not is_folder(target):
        remove(target)


def mirror(source: str | Path, target: str | Path, skipped: Collection[str] = ()) -> None:
    """Make `target` equal to `source`, but for the `skipped` relative paths. It can be run again."""
    wanted, present = entries(source, skipped), entries(target, skipped)
    for name, entry in present.items():
        twin = wanted.get(name)
        if twin and twin.is_dir(follow_symlinks=False) and entry.is_dir(follow_symlinks=False):
            continue
        if twin and twin.inode() == entry.inode() != 0:
            del wanted[name]
        else:
            remove(entry.path)
    for name, entry in wanted.items():
        path = os.path.join(target, name)
        if entry.is_dir(follow_symlinks=False):
            os.makedirs(path, exist_ok=True)
            mirror(entry.path, path, _within(name, skipped))
            with suppress(OSError):  # another user's folder
                shutil.copymode(entry.path, path)
        else:
            _duplicate(entry.path, path)
