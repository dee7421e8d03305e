"""A source folder's own files, their fingerprint, and a copy to run its code in. Data sets are left out."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from conda_gpuenv.storage import cache_dir

_CODE = re.compile(r"(?i).*\.(py|pyi|pyx|pxd|c|cc|cpp|cxx|cuh?|h|hpp|rs|f90|cmake|toml)|CMakeLists\.txt")
_COMPILED = re.compile(
    r"(?i).*\.(pyx|pxd|pxi|c|cc|cpp|cxx|cuh?|hh?|hpp|hxx|inl|inc|[it]pp|rs|f|f90|cmake)"
    r"|(.*/)?(CMakeLists\.txt|Makefile|meson\.build|Cargo\.toml)"
)
_DECLARING = re.compile(
    r"(?i)setup\.(py|cfg)|pyproject\.toml|([^/]+/)?[^/]*(req|dep)[^/]*(/[^/]+)?\.(txt|in)"
)
_LIST = re.compile(r"(?<![\w.-])[\w.-]+\.(?:txt|in|pip|json|ya?ml)\b")
_IMPORT = re.compile(r"^(?:from|import) +(\w+)", re.M)
_MADE = re.compile(
    r"\..+|__pycache__|node_modules|(?!Cargo).+\.(lock|egg-info|pyc|o|(cpython|cp3|abi3).*\.(so|pyd))"
)
_MANY = 1000  # entries: so many without any code are a data set
_LARGE = 1 << 22


def source_files(root: Path, inside: str = "") -> Iterator[str]:
    """The files that can go into a build, as sorted paths from `root`."""
    entries = list(_entries(root / inside))
    names = {entry.name for entry in entries}
    if inside and names & {"pyvenv.cfg", "conda-meta", "CMakeCache.txt", "CACHEDIR.TAG"}:
        return
    for entry in sorted(entries, key=lambda entry: entry.name):
        if _MADE.fullmatch(entry.name):
            continue
        if entry.is_file():
            if len(entries) < _MANY or _CODE.fullmatch(entry.name):
                yield inside + entry.name
        elif entry.is_dir() and not _is_passed_over(Path(entry.path)):
            yield from source_files(root, f"{inside}{entry.name}/")


def _entries(folder: Path) -> Iterator[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(folder) as entries:  # the build will say so, if it needs the folder
        yield from entries


def _is_passed_over(folder: Path) -> bool:
    """Whether it is a data set, a build's output or a link in a circle. It reads `_MANY` entries at most."""
    if folder.is_symlink() and any(each.resolve() == folder.resolve() for each in folder.parents):
        return True
    if os.path.isfile(folder / "__init__.py"):
        return False
    if folder == cache_dir().absolute():
        return True
    if folder.name in ("build", "dist") and not os.path.isfile(folder / "CMakeLists.txt"):
        return True
    waiting, left = [folder], _MANY
    while waiting and left:
        entries = list(islice(_entries(waiting.pop(0)), left))
        if any(_CODE.fullmatch(entry.name) for entry in entries):
            return False
        left -= len(entries)
        waiting += [Path(entry.path) for entry in entries if entry.is_dir()]
    return not left


def fingerprint(root: Path, *, editable: bool = False) -> str:
    """It changes with all that a build reads. An `editable` install reads its Python files as it runs."""
    names = [*source_files(root), *_named_above(root)]
    declaring = _declaring(root, names)
    if editable:  # the script's own helpers apart, its Python files may change
        names = list(filter(_COMPILED.fullmatch, names))
    return _digest(root, list(dict.fromkeys([*names, *declaring])))


def declarations_fingerprint(root: Path) -> str:
    """Of the files that state the requirements. Each checkout gives the same, so a lock may hold it."""
    return _digest(root, _declaring(root, list(source_files(root))))


def _declaring(root: Path, names: list[str]) -> list[str]:
    """Those that usually hold requirements, and the lists and helpers that the build's settings name."""
    settings = ""
    for name in ("setup.py", "setup.cfg", "pyproject.toml"):
        with suppress(OSError):
            settings += (root / name).read_text("latin-1")
    named = {*_LIST.findall(settings)} | {f"{module}.py" for module in _IMPORT.findall(settings)}
    inside = [n for n in names if _DECLARING.fullmatch(n) or n in named or _is_list_in(n, named)]
    # A package in a project's subfolder often reads the project's list.
    absent = sorted(named.difference(name.rpartition("/")[2] for name in inside))
    above = (f"{way}{name}" for name in absent for way in ("../", "../../") if _LIST.fullmatch(name))
    return [*inside, *(name for name in above if os.path.isfile(root / name))]


def _is_list_in(path: str, named: set[str]) -> bool:
    return not path.endswith(".py") and path.rpartition("/")[2] in named


def _digest(root: Path, names: list[str]) -> str:
    digest = hashlib.sha256()
    for name in names:
        with suppress(OSError):
            state = (root / name).stat()
            is_large = state.st_size > _LARGE  # such as weights
            content = (
                f"{state.st_size} {state.st_mtime_ns}".encode() if is_large else (root / name).read_bytes()
            )
            digest.update(
                os.fsencode(name) + b"\0" + hashlib.sha256(content.replace(b"\r\n", b"\n")).digest()
            )
    return digest.hexdigest()


def _repository(root: Path) -> Path:
    return next((each for each in (root, *root.parents) if os.path.exists(each / ".git")), root)


def _named_above(root: Path) -> Iterator[str]:
    """The files outside the folder that its setup.py names, as an operator's may its project's sources."""
    with suppress(OSError):
        for name in re.findall(
            r"""["'/]((?:\.\./)*\.\.(?:/[\w./-]*)?)["']""", (root / "setup.py").read_text("latin-1")
        ):
            if (root / name).is_file():
                yield name
            elif (root / name).resolve().is_relative_to(_repository(root)):
                yield from (
                    f"{name}/{each}" for each in source_files(root / name) if _COMPILED.fullmatch(each)
                )


def copy_of(root: Path, scratch: Path) -> Path:
    """Copy the source files into `scratch`, and link to the rest, and to what lies in the folders above.

    setup.py scripts write beside themselves, and read from the folders above.
    """
    top = min(_repository(root), [root, *root.parents][:4][-1], key=lambda each: len(each.parts))
    base = top.parent
    copy, folders = scratch / root.relative_to(base), {root, *root.parents}
    copy.mkdir(parents=True, exist_ok=True)
    for name in source_files(root):
        folders.update((root / name).parents)
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        with suppress(OSError):
            if (root / name).stat().st_size <= _LARGE:
                shutil.copy(root / name, copy / name)
    for folder in (each for each in folders if each.is_relative_to(top)):
        most = None if folder.is_relative_to(root) else _MANY  # its own entries may be package data
        for entry in islice(_entries(folder), most):
            is_output = entry.name in ("build", "dist", ".eggs") or _MADE.fullmatch(entry.name.lstrip("."))
            if not is_output and not scratch.is_relative_to(entry.path):
                place = scratch / folder.relative_to(base) / entry.name
                with suppress(OSError):  # it has been copied, or this is Windows
                    if most is None and _awaits_a_module(entry):
                        place.mkdir()
                    else:
                        place.symlink_to(entry.path)
    return copy


def _awaits_a_module(entry: os.DirEntry[str]) -> bool:
    """Whether it is a folder that only a build fills. Through a link, that would write into the user's."""
    names = (each.name for each in _entries(Path(entry.path)))
    is_folder = entry.name.isidentifier() and entry.is_dir(follow_symlinks=False)
    return is_folder and all(name.startswith(".") or name.endswith((".so", ".pyd")) for name in names)
