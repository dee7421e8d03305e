"""Merge a project's dependency files and the metadata of its own packages."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from packaging.utils import canonicalize_name

from conda_gpuenv.models.findings import Refusal, Severity, note
from conda_gpuenv.models.spec import ReadOptions
from conda_gpuenv.project.outline import Named, Outline, distribution_of, names_of, read_line
from conda_gpuenv.project.tree import Tree, join
from conda_gpuenv.spec import ranges
from conda_gpuenv.spec.documents import parse_toml, read_text
from conda_gpuenv.spec.merging import CONDA, PIP, PYTHON
from conda_gpuenv.spec.readers.file_contents import FileContents
from conda_gpuenv.spec.readers.kinds import read_contents
from conda_gpuenv.spec.readers.pip_files import PipRequirements
from conda_gpuenv.spec.readers.poetry import with_standard_tables
from conda_gpuenv.spec.readers.pyproject import required_python
from conda_gpuenv.spec.readers.setup_files import read_setup
from conda_gpuenv.spec.recipes.locations import OnDisk
from conda_gpuenv.spec.recipes.lookup import Recipe
from conda_gpuenv.spec.resolving import settings_in
from conda_gpuenv.spec.schema import validate
from conda_gpuenv.spec.toml_table import Table


@dataclass(frozen=True)
class OwnPackage:
    folder: str
    file: str  # that declares its dependencies
    name: str  # empty where only a build can tell
    is_listed: bool  # its dependencies can be read without a build
    extras: dict[str, list[str]] = field(default_factory=dict)
    groups: dict[str, list[str]] = field(default_factory=dict)
    commands: tuple[str, ...] = ()  # the modules behind its console scripts


def read_package(tree: Tree, folder: str) -> OwnPackage:
    file, setup = join(folder, "pyproject.toml"), read_setup(tree.root / folder)
    root = with_standard_tables(Table(parse_toml(tree.text(file), tree.root / file), tree.root / file))
    project, tool = root.table("project"), root.table("tool")
    scripts = (
        *project.table("scripts").values.values(),
        *tool.table("poetry").table("scripts").values.values(),
    )
    commands = [str(script).partition(":")[0] for script in scripts]
    commands += re.findall(r"""=\s*([\w.]+):\w+["']""", tree.text(join(folder, "setup.py")))
    listed = project.table("optional-dependencies")
    extras = {name: listed.texts(name) for name in listed} or setup.extras
    grouped = root.table("dependency-groups")
    groups = {name: [line for line in grouped.entries(name) if isinstance(line, str)] for name in grouped}
    name = project.text("name") or setup.name
    in_files = "dependencies" in tool.table("setuptools").table("dynamic")
    has_setup = any(join(folder, each) in tree.files for each in ("setup.py", "setup.cfg"))
    is_dynamic = "dependencies" in project.texts("dynamic") and not in_files
    if has_setup and (is_dynamic or not project.values):
        file = next(path for each in ("setup.py", "setup.cfg") if (path := join(folder, each)) in tree.files)
    is_listed = not is_dynamic if file.endswith(".toml") else setup.requirements is not None
    return OwnPackage(folder, file, name, is_listed, extras, groups, tuple(commands))


def package_contents(tree: Tree, package: OwnPackage, options: ReadOptions, text: str | None) -> FileContents:
    """Like `read_contents`, and with what setup.py plainly declares in place of a build."""
    path = tree.root / package.file
    if package.file.endswith(".toml") or not (package.is_listed and package.name):
        return read_contents(read_text(path) if text is None else text, path, options, allow_reserved=True)
    pip, asked = PipRequirements(path.parent), set(map(canonicalize_name, options.extras))
    if asked - set(map(canonicalize_name, package.extras)) or options.groups:
        return read_contents("", path, options)
    extras = [
        line for name, lines in package.extras.items() if canonicalize_name(name) in asked for line in lines
    ]
    for line in (*(read_setup(path.parent).requirements or ()), *extras):
        pip.add_line(line, str(path), path.parent)
    tables = validate(pip.tables(), path) | {"python": required_python(path.parent) or ranges.ANY}
    findings = tuple(replace(fault, severity=Severity.WARNING) for fault in pip.errors)
    return FileContents(
        "pyproject", tables, findings, project=package.name if options.install_project else None
    )


def merge_file(outline: Outline, file: str, contents: FileContents) -> None:
    """Add a file's settings. Of two that disagree on a package, the earlier wins."""
    recipe = Recipe(OnDisk(outline.tree.root / file), "")
    earlier = {name: {key for key, _ in lines} for name, lines in outline.listed.items()}
    before, overruled = {(s.key, str(s.value)) for s in outline.settings}, []
    for setting in settings_in(recipe, contents.tables, outline.folder):
        line = read_line(setting.key, setting.value) if setting.key in (PIP, CONDA) else None
        keys = (
            {key for name in names_of(setting.key, line) for key in earlier.get(name, ())} if line else set()
        )
        if setting.key == PYTHON:
            outline.limit_python(setting.value)
        elif line and keys and not outline.allows(setting.key, line):
            overruled.append(setting.value)
        elif (setting.key, str(setting.value)) not in before and not keys & ({PIP, CONDA} - {setting.key}):
            outline.set(setting.key, setting.value, file)
    outline.findings += contents.findings
    if overruled:
        message = f"Left out of {file}, because an earlier file asks otherwise: {', '.join(overruled)}."
        outline.findings.append(note(message, "Name one file with -f to follow it alone."))


def note_named(outline: Outline, packages: Sequence[OwnPackage], files: Iterable[str]) -> None:
    """Note what the extras, the groups and the files that were passed over name."""
    for package in packages:
        for extra, lines in sorted(package.extras.items(), key=lambda extra: len(extra[1])):
            name_lines(outline, lines, package.file, extra)
        for lines in package.groups.values():
            name_lines(outline, lines, package.file)
    for file in files:
        with suppress(Refusal):
            contents = read_contents(outline.tree.text(file), outline.tree.root / file, ReadOptions())
            name_lines(outline, contents.tables.get("dependencies", {}).get("pip", ()), file)


def name_lines(outline: Outline, lines: Iterable[str], source: str, extra: str = "") -> None:
    for text in lines:
        if (name := distribution_of(text)) is not None:
            outline.named.setdefault(name, Named(text, source, extra))
