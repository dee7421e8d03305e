"""Which releases a plan prefers when that is not simply the newest: those of a day, or those near a pin."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import date

from packaging.version import Version


@dataclass(frozen=True)
class AsOf:
    """Only preferences: the solvers give each of them up where it leaves no solution."""

    day: date | None = None
    days: Mapping[str, date] = field(default_factory=dict)  # for packages that have a day of their own
    versions: Mapping[str, Version] = field(default_factory=dict)  # that loosened pins asked for
    conda_versions: Mapping[str, str] = field(default_factory=dict)  # likewise; these need not be PEP 440

    def __bool__(self) -> bool:
        return bool(self.day or self.days or self.versions or self.conda_versions)

    def day_for(self, name: str, *later: date | None) -> date:
        """`later` are the release days of the packages that need it, which may have been moved forward."""
        return self.days.get(name) or max([self.day or date.max, *filter(None, later)])

    def version_for(self, name: str, released: Mapping[Version, date | None], *later: date | None) -> Version:
        """The version to stay near: the loosened pin's, else the newest of the day, else the first ever."""
        day = self.day_for(name, *later)
        by_then = [version for version, when in released.items() if (when or date.min) <= day]
        return self.versions.get(name) or max(by_then, default=min(released, default=Version("0")))


def nearest_first(versions: Iterable[Version], wanted: Version) -> list[Version]:
    """`wanted`, then the later versions and last the earlier ones, each from the nearest on."""
    ordered = sorted(versions)
    return [*(v for v in ordered if v >= wanted), *(v for v in reversed(ordered) if v < wanted)]
