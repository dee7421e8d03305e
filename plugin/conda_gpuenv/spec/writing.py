"""Write settings as TOML with comments, which tomli-w cannot do."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from conda_gpuenv.models.findings import printable
from conda_gpuenv.spec.merging import Key, Setting
from conda_gpuenv.spec.schema import SpecFile

_WIDTH = 80


def _dotted(key: Key) -> str:
    return ".".join(part if re.fullmatch(r"[A-Za-z0-9_-]+", part) else inline(part) for part in key)


def inline(value: Any) -> str:
    """Return `value` as TOML on one line, with every control character escaped."""
    if isinstance(value, dict):
        pairs = ", ".join(f"{_dotted((key,))} = {inline(item)}" for key, item in value.items())
        return f"{{ {pairs} }}" if pairs else "{}"
    if isinstance(value, list):
        return f"[{', '.join(map(inline, value))}]"
    text = json.dumps(value, ensure_ascii=False)
    return re.sub("[\x7f-\x9f]", lambda match: f"\\u{ord(match[0]):04x}", text)


def comment(text: str) -> str:
    return f"# {printable(text)}"


def toml_sections(settings: Iterable[Setting]) -> dict[Key, list[str]]:
    """Return the lines of each table. A setting's `origin` becomes a comment."""
    keys: dict[Key, list[Setting]] = {}
    for setting in settings:
        keys.setdefault(setting.key, []).append(setting)
    parents = {key[:length] for key in keys for length in range(len(key))}
    sections: dict[Key, list[str]] = {}
    for key, values in keys.items():
        is_empty_table = values[0].value == {}
        if is_empty_table and key in parents:
            continue
        if key[0] in ("builds", "targets"):
            table = key[:2]
        elif len(key) > 1 or is_empty_table:
            table = key[:1]
        else:
            table = ()
        rest = key[len(table) :]
        if key[0] == "frameworks" and (*key[:2], "source") not in keys:
            rest = rest[:1]  # torch = "2.6" is short for torch.version = "2.6"
        lines = sections.setdefault(table, [f"[{_dotted(table)}]"] if table else [])
        if rest:
            lines += _assignment(_dotted(rest), values)
    return sections


def _assignment(key: str, values: Sequence[Setting]) -> list[str]:
    def with_origin(line: str, setting: Setting) -> str:
        return f"{line:<38}  {comment(setting.origin)}" if setting.origin else line

    first = values[0]
    if not first.is_item:
        return [with_origin(f"{key} = {inline(first.value)}", first)]
    line = f"{key} = {inline([item.value for item in values])}"
    if len(line) <= _WIDTH and all(item.origin == first.origin for item in values):
        return [with_origin(line, first)]
    return [f"{key} = [", *(with_origin(f"  {inline(item.value)},", item) for item in values), "]"]


def toml_text(sections: Mapping[Key, Sequence[str]]) -> str:
    """Join the sections, in the order of the spec's schema."""
    order = ["", *SpecFile.known_keys()]
    tables = sorted(sections, key=lambda table: order.index(table[0] if table else ""))
    return "\n\n".join("\n".join(sections[table]) for table in tables) + "\n"
