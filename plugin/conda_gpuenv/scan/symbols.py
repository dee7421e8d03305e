"""Whether a framework's libraries define what an extension calls."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from conda_gpuenv.catalog.frameworks import Framework, frameworks
from conda_gpuenv.models.build import Build
from conda_gpuenv.scan.archives import Member, installed_members, members
from conda_gpuenv.scan.contents import matches
from conda_gpuenv.scan.measurement import file_stamps
from conda_gpuenv.scan.reader import read_stream_symbols
from conda_gpuenv.storage import recall, remember


def missing_symbols(build: Build, framework_paths: Iterable[Path]) -> list[str]:
    """Return the symbols that a scanned extension needs and its framework does not define.

    `framework_paths` are the framework's wheels, conda packages, folders or libraries. Folders and libraries
    take a moment, while an archive's libraries must be unpacked. Without the main library nothing is missing.
    """
    if not (build.framework and build.symbols):
        return []
    framework = frameworks()[build.framework]
    files = sorted({file for path in framework_paths for file in _files(path, framework)})
    key = [build.symbols, file_stamps(files)]
    missing: list[str] | None = recall("symbols", key)
    if missing is None:
        missing = _missing(set(build.symbols), chain.from_iterable(map(_members, files)), framework)
        remember("symbols", key, missing)
    return missing


def _files(path: Path, framework: Framework) -> Iterator[Path]:
    found = [path]
    if path.is_dir():
        found = [file for file in path.rglob("*") if matches(file.name, framework.exports)]
    return (file.resolve() for file in found if file.is_file())  # conda's torch/lib holds links


def _members(file: Path) -> Iterator[Member]:
    return members(file) if file.name.endswith((".whl", ".conda", ".bz2")) else installed_members([file])


def _bare(library: str) -> str:
    """A library's name as it is on either system."""
    return library.removeprefix("lib").partition(".")[0]


def _missing(wanted: set[str], files: Iterator[Member], framework: Framework) -> list[str]:
    has_main_library = False
    for member in files:
        name = member.name.rpartition("/")[2]
        if matches(name, framework.exports):
            has_main_library |= _bare(name) == _bare(framework.exports[0])
            with member.open() as stream:
                wanted -= read_stream_symbols(stream, member.label, framework.symbols).defined
            if not wanted:
                break
    return sorted(wanted) if has_main_library else []
