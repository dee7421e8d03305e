"""Change the packages in a TOML spec, and keep its comments, layout, encoding and line ends."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from conda_gpuenv.catalog.frameworks import framework_named
from conda_gpuenv.spec.editors.base import Editor
from conda_gpuenv.spec.editors.text import not_editable
from conda_gpuenv.spec.entries import Entry
from conda_gpuenv.spec.fields import canonical_key
from conda_gpuenv.spec.merging import COMPONENTS, CONDA, FRAMEWORKS, PIP, PYTHON, Key
from conda_gpuenv.spec.ranges import ANY


class SpecEditor(Editor):
    """Takes any spelling that the reader accepts."""

    def __init__(self, content: bytes, where: object) -> None:
        super().__init__(content, where)
        try:
            self._whole = tomlkit.parse(self._text)
        except TOMLKitError as error:
            raise not_editable(where, error) from None

    @property
    def _document(self) -> Any:
        """The table that holds the spec's keys."""
        return self._whole

    def content(self) -> bytes:
        return self._file.encoded(self._whole.as_string())

    def entries(self) -> list[Entry]:
        return [entry for entry, _, _ in self._places()]

    def remove(self, entry: Entry) -> None:
        _, parent, place = next(found for found in self._places() if found[0] == entry)
        del parent[place]

    def change(self, old: Entry, new: Entry) -> None:
        _, parent, place = next(found for found in self._places() if found[0] == old)
        if new.key != FRAMEWORKS:
            assign(parent, place, new.value)
        elif isinstance(parent, list) or parent is self._document:
            if new.source:
                self._spell_out_frameworks()
                self.change(old, new)
            else:
                assign(parent, place, str(new))
        elif isinstance(table := parent[place], dict):
            for key, value in (("version", new.value), ("source", new.source)):
                if value:
                    assign(table, _spelling(table, key), value)
        else:
            assign(parent, place, _framework_value(new))

    def add(self, entry: Entry) -> None:
        document = self._document
        top = _spelling(document, entry.key[0])
        if entry.key == PYTHON:
            document[top] = entry.value
            return
        if top not in document:
            document[top] = tomlkit.table()
        if entry.key == FRAMEWORKS:
            if isinstance(document[top], str) or (entry.source and isinstance(document[top], list)):
                self._spell_out_frameworks()
            if isinstance(frameworks := document[top], list):
                frameworks.append(str(entry))
            else:
                frameworks[entry.name] = _framework_value(entry)
            return
        if not isinstance(document[top], dict):  # cuda = "12" is short for its version
            document[top] = _inline({"version": _text(document[top])})
        table: Any = document[top]
        name = _spelling(table, entry.key[1])
        if isinstance(table.get(name), list):
            table[name].append(entry.value)
        else:
            table[name] = [*([table[name]] if name in table else []), entry.value]

    def _spell_out_frameworks(self) -> None:
        """Turn the short form, a name or a list of names, into a table."""
        versions = {entry.name: entry.value for entry in self.entries() if entry.key == FRAMEWORKS}
        self._document[_spelling(self._document, "frameworks")] = _inline(versions)

    def _places(self) -> Iterator[tuple[Entry, Any, Any]]:
        """Yield each entry, with the table or array that holds it and its key or index there."""
        document = self._document
        if (name := _spelling(document, "python")) in document:
            yield Entry(PYTHON, "python", _text(document[name])), document, name
        frameworks = document.get(_spelling(document, "frameworks"))
        if isinstance(frameworks, dict):
            for name, value in frameworks.items():
                version = value.get(_spelling(value, "version"), ANY) if isinstance(value, dict) else value
                yield _framework(name, _text(version)), frameworks, name
        else:
            for parent, place in self._items(FRAMEWORKS):
                yield _framework(*re.findall(r"([\w-]*)(.*)", parent[place])[0]), parent, place
        for key in (COMPONENTS, CONDA, PIP):
            for parent, place in self._items(key):
                yield Entry.item(key, _text(parent[place])), parent, place

    def _items(self, key: Key) -> list[tuple[Any, Any]]:
        """The places of a list's items. One value stands for a list of one."""
        value: Any = self._document
        for part in key:
            if not isinstance(value, dict) or (name := _spelling(value, part)) not in value:
                return []
            parent, value = value, value[name]
        return (
            [(value, index) for index in range(len(value))] if isinstance(value, list) else [(parent, name)]
        )


def _spelling(table: dict[str, Any], key: str) -> str:
    """The key as the table spells it, if it has it."""
    return next((name for name in table if canonical_key(name) == key), key)


def _text(value: Any) -> str:
    """A number as it was typed: 3.10 is not 3.1."""
    return str(value) if isinstance(value, str | bool) else str(value.as_string())


def _framework(name: str, version: str) -> Entry:
    framework = framework_named(canonical_key(name))
    assert framework, "the reader has refused any other name"
    return Entry(FRAMEWORKS, framework.name, version or ANY)


def _framework_value(entry: Entry) -> Any:
    return _inline({"version": entry.value, "source": entry.source}) if entry.source else entry.value


def _inline(values: dict[str, str]) -> Any:
    table = tomlkit.inline_table()
    table.update(values)
    return table


def assign(parent: Any, place: Any, value: Any) -> None:
    """Set a value, in single quotes if the old one had them."""
    old = parent[place] if isinstance(parent, list) else parent.get(place)
    was_literal = isinstance(old, tomlkit.items.String) and old.as_string().startswith("'")
    can_be_literal = isinstance(value, str) and "'" not in value and value.isprintable()
    parent[place] = tomlkit.string(value, literal=True) if was_literal and can_be_literal else value
