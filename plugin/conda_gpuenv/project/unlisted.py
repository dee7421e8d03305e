"""A quick look for the framework that a project needs, for a note where its files do not list it."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatch
from itertools import islice
from pathlib import Path

from conda_gpuenv.catalog.frameworks import frameworks
from conda_gpuenv.models.spec import Spec
from conda_gpuenv.project.source_code import Need, imports_in
from conda_gpuenv.project.tree import ENVIRONMENT_MARKS, is_aside
from conda_gpuenv.spec.folders import project_folder
from conda_gpuenv.spec.requirements import parse_conda, pip_name

_MAX_FOLDERS, _MAX_ENTRIES, _MAX_FILES, _MAX_BYTES = 100, 1000, 200, 16 << 10


def needed_frameworks(spec: Spec) -> dict[str, str]:
    """Each framework that a listed package or the project's code needs, with a clause that says so."""
    names = [*map(pip_name, spec.pip), *(parse_conda(line).name for line in spec.conda)]
    needed: dict[str, str] = {}
    for framework in frameworks().values():
        for name in names:
            if any(fnmatch(name, pattern) for pattern in framework.needed_by):
                needed.setdefault(framework.name, f"{name} is made for {framework.title}")
    if spec.kind == "spec" or (spec.survey and spec.survey.imports):  # those have been followed in full
        return needed
    folder = spec.survey.root if spec.survey else project_folder(spec.folder / Path(spec.file).name)
    by_module = {module: each.name for each in frameworks().values() for module in each.modules}
    clauses: dict[str, list[str]] = {}
    for file in islice(_python_files(folder), _MAX_FILES):
        with suppress(OSError), file.open(encoding="utf-8-sig", errors="replace") as stream:
            found = imports_in(stream.read(_MAX_BYTES))
            for module in by_module.keys() & {
                i.module.partition(".")[0] for i in found if i.need is Need.ALWAYS
            }:
                clauses.setdefault(by_module[module], []).append(
                    f"{file.relative_to(folder).as_posix()} imports {module}"
                )
    # The models use the one that the most files import. Any other is a converter's or a data loader's.
    for name in sorted(clauses, key=lambda name: (-len(clauses[name]), name))[:1]:
        needed.setdefault(name, clauses[name][0])
    return needed


def _python_files(top: Path) -> Iterator[Path]:
    """The nearest first. A folder of data may be huge, so only its first entries are looked at."""
    waiting = deque([top])
    for _ in range(_MAX_FOLDERS):
        if not waiting:
            return
        with suppress(OSError), os.scandir(waiting.popleft()) as listing:
            entries = sorted(islice(listing, _MAX_ENTRIES), key=lambda entry: entry.name)
            if any(entry.name in ENVIRONMENT_MARKS for entry in entries):
                continue
            for entry in entries:
                if entry.is_dir(follow_symlinks=False) and not (is_aside(entry.name) or entry.name[0] == "."):
                    waiting.append(Path(entry))
                elif entry.name.endswith(".py") and entry.is_file(follow_symlinks=False):
                    yield Path(entry)
