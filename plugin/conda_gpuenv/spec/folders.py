"""Find the file that describes a project's environment, and the name that the project gives it."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from fnmatch import fnmatch
from functools import reduce
from pathlib import Path

from conda_gpuenv.models.findings import Code, Finding, Refusal, note
from conda_gpuenv.spec.claiming import is_ours
from conda_gpuenv.spec.documents import parse_toml, read_text
from conda_gpuenv.spec.problems import invalid
from conda_gpuenv.spec.toml_table import Table

_SPECS = ("spec.toml", "gpuenv.toml")
_USUAL = ("environment.y*ml", "conda.y*ml", "requirements.txt", "pyproject.toml")
_OTHER = ("env*.y*ml", "conda*.y*ml", "*requirements*.txt", "requirements*.in")
_PACKAGE_LISTS = ("project.dependencies", "tool.setuptools.dynamic.dependencies", "tool.poetry.dependencies")
_SUBFOLDER = "requirements"


def choose_file(path: Path) -> tuple[Path, list[Finding]]:
    """Return `path`; for a folder, the one file in it to read and a note that names it."""
    path = Path(os.path.expanduser(path))
    if not path.is_dir():
        return path, []
    found = _candidates(path)
    if len(found) > 1:
        names = ", ".join(file.relative_to(path).as_posix() for file in found)
        message = f"{path} holds several files that describe an environment: {names}."
        raise Refusal.of(Code.USAGE, message, f"Name one of them, such as {found[0]}.")
    if not found:
        cure = "Name the file itself. `conda gpuenv init` starts a spec."
        raise invalid(
            path, "it holds no requirements.txt, pyproject.toml, environment.yml or spec.toml", cure
        )
    return found[0], [note(f"Read {found[0]}.")]


def _candidates(folder: Path) -> list[Path]:
    """The files that were written for us; else those with the usual names; else those with similar ones."""
    files = sorted(filter(Path.is_file, folder.glob("*")))

    def named(*patterns: str) -> list[Path]:
        return [file for file in files if any(fnmatch(file.name.lower(), pattern) for pattern in patterns)]

    def pyproject(*keys: str) -> list[Path]:
        """Many a pyproject.toml holds only the settings of a formatter."""
        return [file for file in named("pyproject.toml") if _has_any(file, keys)]

    ours = [file for file in named(*_SPECS, "env*.y*ml", "conda*.y*ml") if is_ours(str(file))]
    usual = [file for file in named(*_USUAL) if file.suffix != ".toml"] + pyproject(*_PACKAGE_LISTS)
    found = (
        ours + pyproject("tool.gpuenv")
        or usual
        or named(*_OTHER) + sorted(folder.glob(f"{_SUBFOLDER}/*.txt"))
        or pyproject("project", "build-system", "dependency-groups")
    )
    return [file for file in found if not any(_includes(other, file) for other in found)] or found


def _has_any(file: Path, keys: Sequence[str]) -> bool:
    document = Table(parse_toml(read_text(file), file), file)
    for *tables, last in (key.split(".") for key in keys):
        if last in reduce(Table.table, tables, document):
            return True
    return False


def _includes(whole: Path, part: Path) -> bool:
    """Whether one file takes in the other, through `-r` or setuptools' `file =`."""
    pattern = rf"""^[^#\n]*(?:-r\s*|--requirement[ =]|file\s*=[\s\["']*)(?:\S*/)?{re.escape(part.name)}"""
    return whole.suffix != part.suffix and bool(re.search(pattern, read_text(whole), re.M))


def project_folder(file: Path) -> Path:
    folder = Path(os.path.abspath(file)).parent
    return folder.parent if folder.name == _SUBFOLDER else folder


def environment_name(given: str, folder: Path) -> str:
    """A name that conda accepts for a new environment: `given`, or else the folder's."""
    if given not in ("", "base", "root") and not re.search(r"[/\\ :#]", given):
        return given
    names = (re.split(r"[/\\]", given)[-1], folder.name)
    usable = (re.sub(r"[^\w.+-]+", "-", name).strip("-.") for name in names)
    return next((name for name in usable if name not in ("", "base", "root")), "gpu")
