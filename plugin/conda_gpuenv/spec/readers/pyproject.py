"""Read pyproject.toml: the project's dependencies, extras and groups, and [tool.gpuenv]."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from packaging.markers import Marker
from packaging.utils import canonicalize_name

from conda_gpuenv.models.findings import Code, Finding, Refusal, note
from conda_gpuenv.models.spec import ReadOptions
from conda_gpuenv.spec import ranges
from conda_gpuenv.spec.documents import MAX_NESTING, parse_toml, read_text
from conda_gpuenv.spec.markers import all_of
from conda_gpuenv.spec.merging import settings_of, tables_of
from conda_gpuenv.spec.problems import BadValue, choices, invalid, quoted
from conda_gpuenv.spec.readers.file_contents import FileContents
from conda_gpuenv.spec.readers.pip_files import PipRequirements
from conda_gpuenv.spec.readers.poetry import with_standard_tables
from conda_gpuenv.spec.readers.setup_files import read_setup
from conda_gpuenv.spec.readers.uv_settings import apply_uv_settings
from conda_gpuenv.spec.requirements import PACKAGE_NAME, parse_pip
from conda_gpuenv.spec.schema import validate
from conda_gpuenv.spec.toml_table import Table


def read_pyproject(
    document: dict[str, Any], path: Path, options: ReadOptions, *, allow_reserved: bool = False
) -> FileContents:
    root = with_standard_tables(Table(document, path))
    project, tool = root.table("project"), root.table("tool")
    name = project.text("name")
    if (name or (project.values and "build-system" in root)) and not PACKAGE_NAME.fullmatch(name):
        cure = "Give the project a name of ASCII letters, digits, `-` and `_`."
        raise invalid(project.place("name"), f"{quoted(name)} is not a package's name", cure)
    reader = _Dependencies(root)
    installed, findings = None, []
    if reader.are_listed:
        reader.add_extra(None)
        for extra in options.extras:
            reader.add_extra(extra)
        if reader.name and options.install_project:
            findings = _why_not_installed(root, reader.name)
            installed = None if findings else reader.name
    elif options.install_project:  # only its build backend can tell what it needs
        reader.pip.requirements.append(f"-e .[{','.join(options.extras)}]" if options.extras else "-e .")
    elif not (options.groups or "gpuenv" in tool):
        cure = "Leave out --no-install-project, or list them under project.dependencies."
        raise invalid(path, "only a build of the project can tell its dependencies", cure)
    for group in options.groups:
        reader.add_group(group)

    pip = reader.pip
    if not (pip.requirements or project.values or "gpuenv" in tool):
        cure = "Name the project's requirements.txt or environment.yml, or a group with --group."
        raise invalid(path, "it has no [project] table, and so lists no packages", cure)
    frameworks, notes = apply_uv_settings(tool.table("uv"), pip, options, reader.name)
    own = validate(tool.get("gpuenv"), path, under=("tool", "gpuenv"), allow_reserved=allow_reserved)
    listed = validate({**pip.tables(), **frameworks}, path)
    tables = tables_of([*settings_of(own, ""), *settings_of(listed, "")])
    if python := _requires_python(project):
        tables["python"] = ranges.both(python, tables.get("python", ranges.ANY))
    findings += [*pip.errors, *pip.warnings(), *notes]
    return FileContents(
        "pyproject", tables, tuple(findings), is_ours="gpuenv" in tool, hashes=pip.hashes, project=installed
    )


def required_python(folder: Path) -> str:
    """The range of Pythons that the package in `folder` declares, or nothing."""
    file = folder / "pyproject.toml"
    root = with_standard_tables(Table(parse_toml(read_text(file), file) if file.is_file() else {}, file))
    if python := _requires_python(root.table("project")):
        return python
    with suppress(BadValue):  # the build reports it
        return ranges.version_range(python) if (python := read_setup(folder).python) else ""
    return ""


def _requires_python(project: Table) -> str:
    try:
        return project.text("requires-python") and ranges.version_range(project.text("requires-python"))
    except BadValue as error:
        raise Refusal(error.at(project.place("requires-python"))) from None


def _why_not_installed(root: Table, name: str) -> list[Finding]:
    """A folder of scripts has a [project] table too, and nothing to build."""
    folder, module, tool = root.path.parent, name.replace("-", "_"), root.table("tool")
    is_built = "build-system" in root or (folder / "setup.py").exists()
    has_code = any((folder / entry).exists() for entry in ("src", module, f"{module}.py"))
    # Without a [build-system], pip builds a project and uv does not.
    if tool.table("uv").get("package", is_built or (has_code and not (folder / "uv.lock").exists())):
        return []
    message = f"{root.path}: {name} is not a package, so only its dependencies are installed."
    hint = "A package has code and a [build-system], and turns off neither uv's `package` nor `package-mode`."
    return [note(message, hint)]


class _Dependencies:
    """Collects the requirements of a project, and of the extras and groups that are asked for."""

    def __init__(self, root: Table) -> None:
        self.pip = PipRequirements(root.path.parent)
        self._root, self._project = root, root.table("project")
        self._in_files = root.table("tool").table("setuptools").table("dynamic")
        self._added: set[tuple[str, str | None, str]] = set()
        self.name: str = canonicalize_name(self._project.text("name"))

    @property
    def are_listed(self) -> bool:
        """False where only setup.py or another build can tell them."""
        if "project" not in self._root:
            return not ("build-system" in self._root or (self._root.path.parent / "setup.py").exists())
        return "dependencies" not in self._project.texts("dynamic") or "dependencies" in self._in_files

    def add_extra(self, extra: str | None, marker: Marker | None = None) -> None:
        """Add an extra's requirements, or with None the project's own."""
        if not self._is_new("extra", extra, marker):
            return
        listed, in_files, key = self._project, self._in_files, "dependencies"
        if extra is not None:
            listed, in_files = (table.table("optional-dependencies") for table in (listed, in_files))
            key = self._known("extra", extra, [*listed, *in_files])
        for number, line in enumerate(listed.texts(key)):
            self._add(line, f"{listed.place(key)}[{number}]", marker)
        for name in in_files.table(key).texts("file"):
            file = self._root.path.parent / name
            self.pip.add_file(read_text(file), file)

    def add_group(self, group: str) -> None:
        if not self._is_new("group", group, None):
            return
        groups, uv = self._root.table("dependency-groups"), self._root.table("tool").table("uv")
        old_style = ["dev"] if "dev-dependencies" in uv else []
        key = self._known("group", group, [*groups, *old_style])
        entries = [*groups.entries(key), *(uv.texts("dev-dependencies") if key == "dev" else ())]
        for number, entry in enumerate(entries):
            where = f"{groups.place(key)}[{number}]"
            if isinstance(entry, str):
                self._add(entry, where, None)
            elif isinstance(entry, dict) and isinstance(entry.get("include-group"), str):
                self.add_group(entry["include-group"])
            else:
                cure = 'Write "pytest", or { include-group = "NAME" }.'
                raise invalid(where, "this is neither a requirement nor another group", cure)

    def _is_new(self, kind: str, name: str | None, marker: Marker | None) -> bool:
        key = kind, name and canonicalize_name(name), str(marker)
        if len(self._added) > MAX_NESTING * 4:
            problem = "its extras or groups include one another too often"
            raise invalid(self._root.path, problem, "Remove the cycle among them.")
        is_new = key not in self._added
        self._added.add(key)
        return is_new

    def _known(self, kind: str, name: str, known: Sequence[str]) -> str:
        for key in known:
            if canonicalize_name(key) == canonicalize_name(name):
                return key
        hint = choices(name, known) if known else f"It has no {kind}s."
        raise Refusal.of(Code.INVALID_SPEC, f"{self._root.path} has no {kind} {quoted(name)}.", hint)

    def _add(self, line: str, where: str, outer: Marker | None) -> None:
        try:
            requirement = parse_pip(line)
        except BadValue as error:
            self.pip.errors.append(error.at(where))
            return
        if requirement and outer:
            requirement.marker = all_of(outer, requirement.marker)
            line = str(requirement)
        if requirement and canonicalize_name(requirement.name) == self.name:  # as in all = ["me[a,b]"]
            for extra in sorted(requirement.extras):
                self.add_extra(extra, requirement.marker)
        else:
            self.pip.requirements.append(line)
