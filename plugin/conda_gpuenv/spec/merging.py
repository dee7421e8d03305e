"""Merge a file and the recipes that it extends into one set of tables. docs/spec.md has the rules."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from conda_gpuenv.models.spec import FileRules
from conda_gpuenv.spec.requirements import parse_conda, pip_name

Key = tuple[str, ...]  # the way to a value through a spec's tables
PYTHON, FRAMEWORKS, COMPONENTS = ("python",), ("frameworks",), ("cuda", "components")
CONDA, PIP = ("dependencies", "conda"), ("dependencies", "pip")
CHANNELS, FIND_LINKS = ("sources", "channels"), ("sources", "find-links")

FLAGS = ""  # the origin of a setting that the command line gives
_NOT_INHERITED = ("name", "description", "extends")
# Lists whose items are inherited one by one. Each function gives the name that identifies an item.
_ADDITIVE_LISTS: dict[Key, Callable[[str], str]] = {
    CONDA: lambda item: parse_conda(item).name,
    PIP: pip_name,
    ("dependencies", "constraints"): pip_name,
    ("dependencies", "overrides"): pip_name,
    COMPONENTS: str,
    CHANNELS: str,
    ("sources", "extra-index-urls"): str,
    FIND_LINKS: str,
    **{("sources", key): str for key in FileRules().tables()},
}


@dataclass(frozen=True)
class Setting:
    """One value, or one item of an additive list, and the file that set it."""

    key: Key
    value: Any
    origin: str

    @property
    def is_item(self) -> bool:
        return self.key in _ADDITIVE_LISTS

    @property
    def identity(self) -> Key:
        return (*self.key, _ADDITIVE_LISTS[self.key](self.value)) if self.is_item else self.key


def settings_of(tables: Mapping[str, Any], origin: str, under: Key = ()) -> Iterator[Setting]:
    """Flatten nested tables into settings."""
    for name, value in tables.items():
        key = (*under, name)
        if key in _ADDITIVE_LISTS:
            yield from (Setting(key, item, origin) for item in dict.fromkeys(value))
        elif value and isinstance(value, dict) and key != ("sources", "vendor-indexes"):
            yield from settings_of(value, origin, key)
        else:
            yield Setting(key, value, origin)


def merge(own: Iterable[Setting], *inherited: Iterable[Setting]) -> list[Setting]:
    """Return `own`, then each inherited setting that no earlier file has set."""
    merged = list(own)
    taken: set[Key] = set()
    added = merged
    for layer in inherited:
        taken.update(setting.identity for setting in added)
        added = [s for s in layer if s.key[0] not in _NOT_INHERITED and s.identity not in taken]
        merged += added
    return merged


def tables_of(settings: Iterable[Setting]) -> dict[str, Any]:
    """The inverse of `settings_of`. Of two values for one key, the first wins."""
    tables: dict[str, Any] = {}
    for setting in settings:
        table = tables
        for name in setting.key[:-1]:
            table = table.setdefault(name, {})
        if setting.is_item:
            table.setdefault(setting.key[-1], []).append(setting.value)
        else:
            table.setdefault(setting.key[-1], {} if setting.value == {} else setting.value)
    return tables
