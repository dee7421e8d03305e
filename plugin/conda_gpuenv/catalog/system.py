"""The libraries, programs and compilers that wheels expect of a Linux system, and their conda packages."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

from conda_gpuenv.catalog import as_fields, read_data
from conda_gpuenv.catalog.classify import package_info
from conda_gpuenv.catalog.frameworks import within
from conda_gpuenv.models.plan import spec_name
from conda_gpuenv.storage import recall, remember


@dataclass(frozen=True)
class SystemNeeds:
    conda: tuple[str, ...] = ()  # match specs
    libraries: tuple[str, ...] = ()  # patterns for file names
    programs: tuple[str, ...] = ()
    compiles: Literal["", "c", "cuda"] = ""  # as it runs


@cache
def _data() -> dict[str, Any]:
    return read_data("system.toml")


def system_needs(
    name: str, version: str, beside: Collection[str], linked: Callable[[], Collection[str]]
) -> SystemNeeds:
    """What a wheel needs `beside` these packages. `linked` gives what it links and does not hold."""
    for row in (as_fields(row) for row in _data()["wheels"] if name in row["names"]):
        if within(version or "0", row.pop("versions", "")) and not set(row.pop("unless", ())) & set(beside):
            del row["names"]
            return SystemNeeds(**row)
    info = package_info(name)
    if info.framework or info.is_nvidia:  # their needs are in their own files, or belong to plug-ins
        return SystemNeeds()
    names = linked()
    chosen = {
        spec_name(spec): (library, spec) for library, spec in _data()["linked"].items() if library in names
    }
    return SystemNeeds(tuple(spec for _, spec in chosen.values()), tuple(name for name, _ in chosen.values()))


def compiler_package(platform: str) -> str:
    """GCC under its long names alone, so that it hides no compiler of the system's."""
    return f"gxx_impl_{platform}"


def known_links(identity: str) -> list[str] | None:
    """What a scan found that a wheel links and does not hold."""
    names: list[str] | None = recall("linked", identity)
    return names


def remember_links(identity: str, names: Collection[str]) -> None:
    remember("linked", identity, sorted(names))
