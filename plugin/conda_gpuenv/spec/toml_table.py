"""Read values from another tool's TOML tables, naming the key of any that has the wrong type."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from conda_gpuenv.spec.fields import as_list
from conda_gpuenv.spec.problems import invalid


@dataclass(frozen=True)
class Table:
    """A missing key reads as an empty value."""

    values: dict[str, Any]
    path: Path
    keys: tuple[str, ...] = ()  # those that lead to it

    def __iter__(self) -> Iterator[str]:
        return iter(self.values)

    def place(self, *key: str) -> str:
        return f"{self.path}: {'.'.join((*self.keys, *key))}"

    def get(self, key: str, default: Any = None) -> Any:
        return self.values.get(key, default)

    def entries(self, key: str) -> list[Any]:
        return list(as_list(self.get(key)))

    def table(self, key: str) -> Table:
        return self._table(key, self.get(key, {}))

    def tables(self, key: str) -> list[Table]:
        return [self._table(key, entry) for entry in self.entries(key)]

    def text(self, key: str) -> str:
        return self._text(key, self.get(key, ""))

    def texts(self, key: str) -> list[str]:
        return [self._text(key, entry) for entry in self.entries(key)]

    def _table(self, key: str, value: Any) -> Table:
        if not isinstance(value, dict):
            raise invalid(self.place(key), "this must be a table", "Write it as { key = value }.")
        return Table(value, self.path, (*self.keys, key))

    def _text(self, key: str, value: Any) -> str:
        if not isinstance(value, str):
            raise invalid(
                self.place(key), "this must be text, or a list of texts", "Put each value in quotes."
            )
        return value
