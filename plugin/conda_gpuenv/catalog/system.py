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


def known_links(identities: Collection[str]) -> list[str]:
    """What a scan has found that a wheel links and does not hold."""
    return [name for identity in identities for name in recall("linked", identity) or ()]


def remember_links(identities: Collection[str], names: Collection[str]) -> bool:
    """Return whether a conda package is known for any of them."""
    known = sorted(_data()["linked"].keys() & names)
    for identity in identities if known else ():
        remember("linked", identity, known)
    return bool(known)
