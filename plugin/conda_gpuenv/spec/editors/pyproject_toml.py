"""Change a pyproject.toml. Requirements go where other tools read them, the rest under [tool.gpuenv]."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs

import tomlkit
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from conda_gpuenv.models.findings import Code, Refusal
from conda_gpuenv.spec.editors.base import framework_as_line
from conda_gpuenv.spec.editors.text import not_editable
from conda_gpuenv.spec.editors.toml_spec import SpecEditor, assign
from conda_gpuenv.spec.entries import Entry
from conda_gpuenv.spec.merging import FRAMEWORKS, PIP, Key
from conda_gpuenv.spec.problems import quoted
from conda_gpuenv.spec.readers.poetry import with_standard_tables
from conda_gpuenv.spec.requirements import parse_pip, pip_name
from conda_gpuenv.spec.toml_table import Table

_OURS, _POETRY = ("tool", "gpuenv"), ("tool", "poetry")


class PyprojectEditor(SpecEditor):
    lists_conda = False

    def __init__(
        self, content: bytes, path: Path, *, extra: str | None = None, group: str | None = None
    ) -> None:
        """With an `extra` or a `group`, it sees and edits only that."""
        super().__init__(content, path)
        self._path, self._extra, self._group = path, extra, group
        self._keys = self._requirements_keys()

    def _requirements_keys(self) -> Key | None:
        """Where the requirements stand or belong. None where the file leaves them to another."""
        dynamic, is_poetry = self._find(("project", "dynamic")) or (), self._find(_POETRY) is not None
        if self._group:
            places = [("dependency-groups", self._group), (*_POETRY, "group", self._group, "dependencies")]
            if canonicalize_name(self._group) == "dev":
                places += [("tool", "uv", "dev-dependencies"), (*_POETRY, "dev-dependencies")]
            is_standard = not is_poetry or self._find(("dependency-groups",)) is not None
            return next(
                (keys for keys in places if self._find(keys) is not None), places[0 if is_standard else 1]
            )
        key = "optional-dependencies" if self._extra else "dependencies"
        if self._find(("project", key)) is None and self._find((*_POETRY, "dependencies")) is not None:
            return None if self._extra else (*_POETRY, "dependencies")
        if self._find(("project",)) is None or key in dynamic:
            return None
        return ("project", key, *filter(None, [self._extra]))

    @property
    def _is_part(self) -> bool:
        return bool(self._extra or self._group)

    @property
    def _is_poetry(self) -> bool:
        return self._keys is not None and self._keys[:2] == _POETRY

    @property
    def _document(self) -> Any:
        ours = None if self._is_part else self._find(_OURS)
        return {} if ours is None else ours

    def native(self, entry: Entry) -> Entry:
        is_ours = entry.key == FRAMEWORKS and "frameworks" in self._document
        entry = entry if is_ours else framework_as_line(entry)
        if self._is_part and not _is_standard(entry):
            message = f"An extra or a group holds only named pip requirements, not {quoted(str(entry))}."
            raise Refusal.of(Code.USAGE, message, 'Write "NAME @ URL", or leave out --extra and --group.')
        return entry

    def add(self, entry: Entry) -> None:
        is_only_ours = not self._is_part and not self._find(("project",)) and not self._find(_POETRY)
        if not _is_standard(entry) or is_only_ours:
            self._make(_OURS, tomlkit.table())
            super().add(entry)
        elif self._keys is None:
            raise not_editable(self._path, "these requirements stand in another file or table")
        elif self._is_poetry:
            self._make(self._keys, tomlkit.table())[entry.name] = _poetry_value(Requirement(entry.value))
        else:
            self._make(self._keys, tomlkit.array()).append(entry.value)

    def remove(self, entry: Entry) -> None:
        """Its source goes with the last requirement of that name, as in uv."""
        super().remove(entry)
        sources, name = self._find(("tool", "uv", "sources")), canonicalize_name(entry.name)
        if not (isinstance(sources, dict) and _spelling(sources, name) in sources and _is_standard(entry)):
            return
        tables = [("project", "dependencies"), ("project", "optional-dependencies"), ("dependency-groups",)]
        tables += [("build-system", "requires"), ("tool", "uv"), _OURS]
        lines = (line for keys in tables for line in _list_items(self._find(keys)))
        # A workspace's members and a dynamic list use the sources too.
        dynamic = self._find(("project", "dynamic")) or ()
        is_shared = self._find(("tool", "uv", "workspace")) or any("dependencies" in key for key in dynamic)
        if not is_shared and name not in (
            canonicalize_name(re.split(r"[^\w.-]", x.strip())[0]) for x in lines
        ):
            del sources[_spelling(sources, name)]

    def change(self, old: Entry, new: Entry) -> None:
        _, parent, place = next(found for found in self._places() if found[0] == old)
        if not (self._is_poetry and self._keys and parent is self._find(self._keys)):
            super().change(old, new)
            return
        value = _poetry_value(Requirement(new.value))
        is_table = isinstance(parent[place], dict) and "version" in parent[place]
        if is_table and new == old.with_version(str(Requirement(new.value).specifier) or "*"):
            assign(parent[place], "version", value if isinstance(value, str) else value["version"])
        else:
            assign(parent, place, value)

    def _places(self) -> Iterator[tuple[Entry, Any, Any]]:
        listed = self._keys and self._find(self._keys)
        if isinstance(listed, list):
            lines = ((index, line) for index, line in enumerate(listed) if isinstance(line, str))
            yield from ((Entry.item(PIP, str(line)), listed, index) for index, line in lines)
        elif listed:
            known = {pip_name(line): line for line in self._poetry_lines()}
            for name in (name for name in listed if name.lower() != "python"):
                yield Entry.item(PIP, known.get(canonicalize_name(name), name)), listed, name
        yield from super()._places()

    def _poetry_lines(self) -> list[str]:
        root = with_standard_tables(Table(self._whole.unwrap(), self._path))
        if not self._group:
            return list(root.table("project").texts("dependencies"))
        return [
            line for line in root.table("dependency-groups").entries(self._group) if isinstance(line, str)
        ]

    def _find(self, keys: Key) -> Any:
        node: Any = self._whole
        for key in keys:
            node = node.get(_spelling(node, key)) if isinstance(node, dict) else None
        return node

    def _make(self, keys: Key, empty: Any) -> Any:
        node: Any = self._whole
        for depth, key in enumerate(keys, 1):
            if (name := _spelling(node, key)) not in node:
                is_inline = isinstance(node, tomlkit.items.InlineTable)
                table = tomlkit.inline_table() if is_inline else tomlkit.table(is_super_table=None)
                node[name] = empty if depth == len(keys) else table
            node = node[name]
        return node


def _spelling(table: dict[str, Any], key: str) -> str:
    return next((name for name in table if canonicalize_name(name) == canonicalize_name(key)), key)


def _list_items(node: Any) -> Iterator[str]:
    if isinstance(node, list):
        yield from (item for item in node if isinstance(item, str))
    elif isinstance(node, dict):
        yield from (item for value in node.values() for item in _list_items(value))


def _is_standard(entry: Entry) -> bool:
    """Whether other tools can read it: a path or a bare URL has no name."""
    return entry.key == PIP and parse_pip(entry.value) is not None


def _poetry_value(requirement: Requirement) -> Any:
    values: dict[str, Any] = {"version": str(requirement.specifier) or "*"}
    if (url := requirement.url) and url.startswith("git+"):
        address, _, fragment = url.removeprefix("git+").partition("#")
        repository, revision = re.findall(r"(.*?://[^/]*[^@]*)@?(.*)", address)[0]
        values = {
            "git": repository,
            "rev": revision,
            "subdirectory": parse_qs(fragment).get("subdirectory", [""])[0],
        }
    elif url:
        values = {"url": url}
    values |= {"extras": sorted(requirement.extras), "markers": str(requirement.marker or "")}
    table = tomlkit.inline_table()
    table.update({key: value for key, value in values.items() if value})
    return values["version"] if list(table) == ["version"] else table
