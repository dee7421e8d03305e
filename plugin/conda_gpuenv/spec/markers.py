"""Combine environment markers, which `packaging` can only evaluate."""

from __future__ import annotations

import re
from collections.abc import Iterable
from itertools import product

from packaging.markers import Marker
from packaging.specifiers import SpecifierSet

from conda_gpuenv.models.machine import PLATFORMS
from conda_gpuenv.models.pip_requirements import marker_holds

PYTHONS = tuple(f"3.{minor}" for minor in range(6, 21))
_TOKEN = re.compile(r""""[^"]*"|'[^']*'|[<>=!~]=|[<>()]|\b(?:not in|in|and|or)\b""")
# De Morgan's laws. The doubled brackets keep each new `or` inside the `and` around it.
_OPPOSITES = {"==": "!=", "!=": "==", "<": ">=", ">=": "<", ">": "<=", "<=": ">", "~=": "<"}
_OPPOSITES |= {"in": "not in", "not in": "in", "and": "or", "or": ") and (", "(": "((", ")": "))"}


def all_of(*markers: Marker | str | None) -> Marker | None:
    """Raises ValueError for text that is no marker."""
    given = dict.fromkeys(str(Marker(str(marker))) for marker in markers if marker)
    return Marker(" and ".join(f"({marker})" for marker in given)) if given else None


def negated(marker: Marker) -> Marker:
    return Marker(f"({_TOKEN.sub(lambda token: _OPPOSITES.get(token[0], token[0]), str(marker))})")


def can_hold(marker: Marker | None, python: str = "", platforms: Iterable[str] = PLATFORMS) -> bool:
    """Whether the marker holds for some Python within the specifiers `python`, on one of the platforms."""
    if marker is None:
        return True
    allowed = SpecifierSet(python)
    named = re.findall(r"3\.\d+\.\d+", python)
    versions = filter(allowed.contains, [*named, *(f"{series}.99" for series in PYTHONS)])
    try:
        return any(marker_holds(marker, *target) for target in product(versions, platforms))
    except ValueError:  # a comparison that means nothing is left for the solver to report
        return True
