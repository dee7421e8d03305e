"""Change the lists of an environment.yml. The parser finds the places, and the text is spliced there."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from ruamel.yaml import YAML, MappingNode, ScalarNode, SequenceNode
from ruamel.yaml.error import YAMLError

from conda_gpuenv.spec.editors.base import Editor, framework_as_line
from conda_gpuenv.spec.editors.requirements_txt import pip_entry
from conda_gpuenv.spec.editors.text import not_editable
from conda_gpuenv.spec.entries import Entry
from conda_gpuenv.spec.fields import canonical_key
from conda_gpuenv.spec.merging import COMPONENTS, CONDA, PIP, PYTHON

_UNREADABLE = re.compile("[\x80-\x9f\u2028\u2029\ud800-\udfff]")  # bytes of comments in a legacy encoding
_NEEDS_QUOTES = re.compile(r"^[^\w./-]|: | #|[\"']")


class EnvironmentEditor(Editor):
    def entries(self) -> list[Entry]:
        return [entry for entry, _, _ in self._places()]

    def native(self, entry: Entry) -> Entry:
        if entry.key == PYTHON:
            return Entry.item(CONDA, "python").with_version(entry.value)
        return framework_as_line(entry)

    def add(self, entry: Entry) -> None:
        if entry.key == COMPONENTS:
            self._append(("gpuenv", *COMPONENTS), entry.value)
        elif entry.key == CONDA:
            self._append(("dependencies",), entry.value)
        else:
            if not any(known.key == CONDA and known.name == "pip" for known in self.entries()):
                self._append(("dependencies",), "pip")  # conda asks for it
            self._append(("dependencies", "pip"), entry.value)

    def change(self, old: Entry, new: Entry) -> None:
        _, items, node = next(place for place in self._places() if place[0] == old)
        self._splice(node.start_mark.index, node.end_mark.index, _scalar(new.value, items, node.style))

    def remove(self, entry: Entry) -> None:
        _, items, node = next(place for place in self._places() if place[0] == entry)
        outer = self._find(("dependencies",))
        if len(items.value) == 1 and items is self._pip_section(outer)[1]:  # conda fails on an empty one
            items, node = outer, self._pip_section(outer)[0]
        start, end, index = node.start_mark.index, _end(node), items.value.index(node)
        if not items.flow_style:
            start, end = self._text.rfind("\n", 0, start) + 1, self._line_end(end)
        elif index + 1 < len(items.value):
            end += len(re.findall(r"\A\s*,[ \t]*", self._text[end:])[0])
        else:
            end += len(re.findall(r"\A(?:\s*,)?", self._text[end:])[0])
            start -= len(re.findall(r"(?:, *)?\Z", self._text[:start])[0])
        self._splice(start, end, "")

    def _append(self, keys: tuple[str, ...], value: str) -> None:
        """Add to the list under `keys`, and first make what is missing of the way there."""
        depth = next(depth for depth in range(len(keys), -1, -1) if not _is_empty(self._find(keys[:depth])))
        node, missing = self._find(keys[:depth]), keys[depth:]
        if isinstance(node, SequenceNode) and not missing:
            plain = [item for item in node.value if isinstance(item, ScalarNode)]
            self._insert(node, plain[-1:] or node.value[-1:], [_scalar(value, node)])
        elif isinstance(node, SequenceNode) and not node.flow_style and self._find(keys) is None:
            self._insert(node, node.value[-1:], ["pip:", f"  - {_scalar(value, node)}"])
        elif isinstance(node, SequenceNode) and self._find(keys) is None:
            self._insert(node, node.value[-1:], [f"{{pip: [{_scalar(value, node)}]}}"])
        else:
            self._add_keys(node, keys[: depth + 1], missing, value)

    def _add_keys(self, parent: Any, keys: tuple[str, ...], missing: tuple[str, ...], value: str) -> None:
        if not missing or isinstance(parent, ScalarNode) or parent.flow_style:
            raise not_editable(self._where, f"{'.'.join(keys)} is not written as a list of lines")
        lines = [*(f"{'  ' * depth}{key}:" for depth, key in enumerate(missing))]
        lines.append(f"{'  ' * len(missing)}- {_scalar(value, parent)}")
        if (empty := self._find(keys)) is None:
            at, column = self._line_end(_end(parent)), parent.start_mark.column
        else:  # its key is there, with nothing under it
            holder = self._pip_section(parent)[0] if isinstance(parent, SequenceNode) else parent
            key = next(key for key, node in holder.value if node.start_mark.index == empty.start_mark.index)
            if empty.value:  # "null" or "~"
                self._splice(empty.start_mark.index, empty.end_mark.index, "")
            at, column, lines = self._line_end(key.end_mark.index), key.start_mark.column, lines[1:]
        self._splice(at, at, "".join(f"{' ' * column}{line}\n" for line in lines))

    def _insert(self, items: Any, after: list[Any], lines: list[str]) -> None:
        if items.flow_style:
            at = _end(after[0]) if after else items.start_mark.index + 1
            self._splice(at, at, f"{', ' * bool(after)}{lines[0]}")
        else:
            start, at = after[0].start_mark, self._line_end(_end(after[0]))
            lead = self._text[start.index - start.column : start.index]  # the indent and the dash
            lead = lead if "-" in lead else f"{' ' * items.start_mark.column}- "
            self._splice(at, at, lead + f"\n{' ' * len(lead)}".join(lines) + "\n")

    def _splice(self, start: int, end: int, text: str) -> None:
        self._text = self._text[:start] + text + self._text[end:]
        vars(self).pop("_root", None)

    def _line_end(self, index: int) -> int:
        return self._text.index("\n", index) + 1

    @cached_property
    def _root(self) -> Any:
        try:
            documents = YAML(typ="safe", pure=True).compose_all(_UNREADABLE.sub("?", self._text))
            return next(node for node in documents if isinstance(node, MappingNode))
        except YAMLError:
            raise not_editable(self._where, "its layout is unusual") from None

    def _find(self, keys: tuple[str, ...]) -> Any:
        node = self._root
        for key in keys:
            node = self._pip_section(node)[1] if isinstance(node, SequenceNode) else _under(node, key)
        return node

    @staticmethod
    def _pip_section(dependencies: Any) -> tuple[Any, Any]:
        """The item `pip:`, and what stands under it."""
        items = dependencies.value if isinstance(dependencies, SequenceNode) else ()
        sections = ((item, node) for item in items if (node := _under(item, "pip")) is not None)
        return next(sections, (None, None))

    def _places(self) -> Iterator[tuple[Entry, Any, Any]]:
        """Yield each entry, with its list and its own node."""
        lists = [
            (CONDA, ("dependencies",)),
            (PIP, PIP),
            *((key, ("gpuenv", *key)) for key in (CONDA, PIP, COMPONENTS)),
        ]
        for key, keys in lists:
            items = self._find(keys)
            for node in items.value if isinstance(items, SequenceNode) else ():
                if not isinstance(node, ScalarNode) or _is_empty(node):
                    continue
                if entry := pip_entry(node.value) if key == PIP else Entry.item(key, node.value):
                    yield entry, items, node


def _under(node: Any, wanted: str) -> Any:
    pairs = node.value if isinstance(node, MappingNode) else ()
    return next((value for key, value in pairs if canonical_key(str(key.value)) == wanted), None)


def _is_empty(node: Any) -> bool:
    return node is None or (isinstance(node, ScalarNode) and str(node.tag).endswith(":null"))


def _end(node: Any) -> int:
    """Where its last value ends. The parser's own end of a block takes in the comments that follow."""
    if isinstance(node, ScalarNode) or node.flow_style:
        return int(node.end_mark.index)
    if isinstance(node, SequenceNode):
        return _end(node.value[-1])
    key, value = node.value[-1]
    return _end(key if _is_empty(value) else value)


def _scalar(text: str, parent: Any, style: str | None = None) -> str:
    if style == "'" and "'" not in text:
        return f"'{text}'"
    is_plain = not (
        style or _NEEDS_QUOTES.search(text) or (parent.flow_style and re.search(r"[][,{}:]", text))
    )
    return text if is_plain else json.dumps(text, ensure_ascii=False)
