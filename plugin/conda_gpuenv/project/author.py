"""What the author ran: uv.lock, poetry.lock and .python-version."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import replace

from packaging.utils import canonicalize_name

from conda_gpuenv.catalog.classify import package_info
from conda_gpuenv.models.findings import Code, note, warning
from conda_gpuenv.project.outline import CONSTRAINTS, Outline, distribution_of, names_of, read_line
from conda_gpuenv.project.tree import join
from conda_gpuenv.spec import ranges
from conda_gpuenv.spec.gpu_lines import GpuLine
from conda_gpuenv.spec.merging import PIP, PYTHON
from conda_gpuenv.spec.readers.pyproject import required_python
from conda_gpuenv.spec.requirements import with_commit
from conda_gpuenv.spec.toml_table import Table
from conda_gpuenv.storage import tomllib
from conda_gpuenv.text import decode

_LONGEST_LOCK = 32 << 20


def keep_python(outline: Outline, home: str) -> None:
    file = join(home, ".python-version")
    found = re.search(r"^\s*(?:c?python[-@]?)?(3\.\d+)\b", outline.tree.text(file), re.M)
    # A package that rules this Python out has moved on since.
    if found and ranges.overlap(required_python(outline.tree.root / home) or ranges.ANY, found[1]):
        if not ranges.overlap(outline.get(*PYTHON) or ranges.ANY, found[1]):
            outline.settings = [setting for setting in outline.settings if setting.key != PYTHON]
        outline.limit_python(found[1], f"The author ran Python {found[1]}.", f"{file}:1")


def keep_locked(outline: Outline, home: str, free: Collection[str], lists: Collection[str]) -> None:
    """The lock's versions become constraints, but for the names in `free`.

    It overrules a pin in one of the `lists`. Where the package's own range rules it out, it is out of date.
    """
    files = (join(home, name) for name in ("uv.lock", "poetry.lock"))
    file = next((file for file in files if (outline.tree.root / file).is_file()), None)
    if file is None:
        return
    path = outline.tree.root / file
    try:
        with path.open("rb") as stream:
            text = re.sub("\r\n?", "\n", decode(stream.read(_LONGEST_LOCK)))
        # Nine tenths of a lock are the files' hashes, which would take a second to parse.
        text = re.sub(r"(?m)^\s*\{ ?(?:url|file) = .*\n", "", text)
        packages = Table(tomllib.loads(text), path).tables("package")
    except (OSError, ValueError) as error:
        message = f"{path} cannot be read, so its versions are not kept: {error}."
        outline.findings.append(warning(Code.INVALID_FILE, message, "Restore it, or write it again."))
        return
    versions = {(canonicalize_name(p.text("name")), p.text("version").partition("+")[0]) for p in packages}
    forks, kept = Counter(name for name, _ in versions), set()
    for package in packages:
        name, source = canonicalize_name(package.text("name")), package.table("source")
        info = package_info(name)
        if commit := source.text("git").partition("#")[2] or source.text("resolved_reference"):
            _keep_commit(outline, name, commit)
        is_from_index = not source.values or "registry" in source or source.text("type") == "legacy"
        # NVIDIA's libraries and triton follow from the framework's build.
        if not is_from_index or name in free or info.is_nvidia or (info.package and info.package.advisory):
            continue
        marker = _marker(package) if forks[name] > 1 else ""
        line = f"{name}=={package.text('version').partition('+')[0]}"
        parsed = read_line(PIP, line)
        if parsed and (marker or forks[name] == 1) and line not in kept:
            if forks[name] == 1:
                _unpin(outline, parsed, lists, file)
            if outline.allows(PIP, parsed):
                kept.add(line)
                outline.set(CONSTRAINTS, line + (marker and f"; {marker}"))
    if kept:
        outline.findings.append(
            note(
                f"The {len(kept)} versions in {file} are kept.", "Name one file with -f to plan without them."
            )
        )


def _unpin(outline: Outline, locked: GpuLine, lists: Collection[str], lock: str) -> None:
    for setting in [] if outline.allows(PIP, locked) else list(outline.settings):
        line = read_line(PIP, setting.value) if setting.key == PIP and setting.origin in lists else None
        if line and line.name == locked.name and not (line.location or line.marker):
            outline.settings.remove(setting)
            outline.listed[names_of(PIP, line)[0]].remove((PIP, line))
            outline.set(PIP, re.split("[<>=!~]", setting.value)[0].strip(" ("), setting.origin)
            outline.findings.append(
                note(f"{setting.origin} asks for {setting.value}, and {lock} overrules it.")
            )


def _marker(package: Table) -> str:
    """Where a lock has several versions of a package, the targets that get this one."""
    poetrys = package.get("markers")
    markers = package.texts("resolution-markers") or ([poetrys] if isinstance(poetrys, str) else [])
    return " or ".join(f"({marker})" for marker in markers if "extra" not in marker)


def _keep_commit(outline: Outline, name: str, commit: str) -> None:
    for number, setting in enumerate(outline.settings):
        if setting.key == PIP and "git+" in setting.value and distribution_of(setting.value) == name:
            outline.settings[number] = replace(setting, value=with_commit(setting.value, commit))
