"""A project's spec while it is put together. What is set first wins."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from packaging.utils import canonicalize_name

from conda_gpuenv.catalog import read_data
from conda_gpuenv.catalog.classify import package_info
from conda_gpuenv.models.findings import Finding, redact
from conda_gpuenv.models.spec import BuildMode, Inference
from conda_gpuenv.project.tree import Tree
from conda_gpuenv.spec import ranges
from conda_gpuenv.spec.gpu_lines import GpuLine, read_conda_line, read_pip_line
from conda_gpuenv.spec.merging import CONDA, PIP, PYTHON, Key, Setting, tables_of
from conda_gpuenv.spec.problems import BadValue
from conda_gpuenv.spec.requirements import path_from, project_path

CONSTRAINTS = ("dependencies", "constraints")


@dataclass(frozen=True)
class Named:
    """A distribution that the project names somewhere, without asking everyone to install it."""

    line: str
    source: str
    extra: str = ""


def read_line(key: Key, line: str) -> GpuLine | None:
    """None for a folder, and for text that is no requirement."""
    with suppress(BadValue):
        return read_conda_line(line) if key == CONDA else read_pip_line(line)
    return None


def range_of(line: GpuLine) -> str:
    with suppress(BadValue):
        return ranges.version_range(line.version)
    return ranges.ANY


def names_of(key: Key, line: GpuLine) -> list[str]:
    """Its names on PyPI. All the parts of a framework go by the framework's."""
    if line.info.framework:
        return [line.info.framework.name]
    return [line.name, *(_pypi_names().get(line.name, ()) if key == CONDA else ())]


@cache
def _pypi_names() -> dict[str, list[str]]:
    return {canonicalize_name(name): names for name, names in read_data("pypi-names.toml").items()}


def distribution_of(text: str) -> str | None:
    """For a bare URL, that is the name of its egg or of its repository."""
    if line := read_line(PIP, text):
        return line.name
    found = re.search(r"#egg=([\w.-]+)", text) or re.search(
        r"://.*?/([\w.-]+?)(?:\.git)?/?(?:(?:[@#]|/archive/).*)?$", text
    )
    return canonicalize_name(found[1]) if found else None


class Outline:
    def __init__(self, tree: Tree, folder: str) -> None:
        self.tree, self.folder = tree, tree.root / folder  # the spec's paths start at the latter
        self.settings: list[Setting] = []
        self.findings: list[Finding] = []
        self.inferred: list[Inference] = []
        self.named: dict[str, Named] = {}  # by distribution
        self.listed: dict[str, list[tuple[Key, GpuLine]]] = {}  # by distribution, and the limits too

    def tables(self) -> dict[str, Any]:
        return tables_of(self.settings)

    def get(self, *key: str) -> Any:
        return next((setting.value for setting in self.settings if setting.key == key), None)

    def set(self, key: Key, value: Any, origin: str = "") -> None:
        self.settings.append(Setting(key, value, origin))
        if key in (PIP, CONDA, CONSTRAINTS) and (line := read_line(key, value)):
            self.note_listed(key, line)
        elif key == PIP and (line := read_line(PIP, distribution_of(value) or "")):
            self.note_listed(key, replace(line, location=value))

    def note_listed(self, key: Key, line: GpuLine) -> None:
        for name in names_of(key, line):
            self.listed.setdefault(name, []).append((key, line))

    def has(self, name: str) -> bool:
        """Whether the distribution is asked for."""
        name = framework.name if (framework := package_info(name).framework) else name
        is_listed = any(key != CONSTRAINTS for key, _ in self.listed.get(name, ()))
        return is_listed or any(setting.key[:2] == ("frameworks", name) for setting in self.settings)

    def allows(self, key: Key, line: GpuLine) -> bool:
        """Whether the line's versions overlap with all that is set for its package."""
        name = names_of(key, line)[0]
        others = [other for _, other in self.listed.get(name, ()) if str(other.marker) == str(line.marker)]
        limits = [*map(range_of, others), self.get("frameworks", name, "version") or ranges.ANY]
        return all(ranges.overlap(limit, range_of(line)) for limit in limits)

    def infer(self, name: str, reason: str, source: str) -> None:
        self.inferred.append(Inference(name, reason, source))

    def add(self, key: Key, text: str, reason: str, source: str, module: str = "") -> None:
        """Add a requirement or a limit, unless it adds nothing or contradicts what is set."""
        line = read_line(key, text)
        if line:
            is_bare = range_of(line) == ranges.ANY and not line.extras
            known = [other for _, other in self.listed.get(names_of(key, line)[0], ())]
            is_pinned = any(other.location or other.version.startswith("==") for other in known)
            is_least = not line.extras and bool(re.fullmatch(r">=?[\d.]+", line.version))
            adds_nothing = (
                is_bare
                or (is_pinned and not line.extras)
                or (is_least and any(">" in other.version for other in known))
            )
            if not self.allows(key, line) or (self.has(line.name) and adds_nothing):
                return
        if not any(setting.key == key and setting.value == text for setting in self.settings):
            self.set(key, text)
            name = distribution_of(text) if key != CONDA or not line else line.name
            self.inferred.append(Inference(name or redact(text), reason, source, text, module, key[-1]))

    def limit_python(self, wanted: str, reason: str = "", source: str = "") -> None:
        before = self.get(*PYTHON) or ranges.ANY
        if ranges.overlap(before, wanted) and (both := ranges.both(before, wanted)) != before:
            self.settings = [Setting(PYTHON, both, ""), *(s for s in self.settings if s.key != PYTHON)]
            if reason and not before[0].isdigit() and not (wanted[0] == ">" and ">" in before):
                self.infer("python", reason, source)

    def path_to(self, folder: str) -> str:
        return path_from(self.folder, self.tree.root / folder)

    def folders(self) -> Iterator[tuple[Setting, str]]:
        """The requirements that are folders of the project, each with its path from the root."""
        for setting in self.settings:
            if setting.key == PIP and (path := project_path(setting.value)):
                folder = (self.folder / path).resolve()
                if folder.is_relative_to(root := self.tree.root.resolve()):
                    yield setting, folder.relative_to(root).as_posix().removeprefix(".")

    def build(self, name: str, folder: str, mode: BuildMode, *, optional: bool) -> None:
        name = canonicalize_name(name)
        if self.get("builds", name, "path") is None:
            for key, value in {"path": self.path_to(folder), "mode": mode, "optional": optional}.items():
                if value:
                    self.set(("builds", name, key), value)

    def builds(self, folder: str) -> bool:
        """Whether the folder is built already, in any way."""
        paths = [setting.value for setting in self.settings if setting.key[::2] == ("builds", "path")]
        return self.path_to(folder) in paths or folder in (path for _, path in self.folders())
