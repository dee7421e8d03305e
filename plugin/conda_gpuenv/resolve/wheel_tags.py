"""Which wheels suit a Python on a machine."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cache

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.tags import Tag, compatible_tags, cpython_tags, mac_platforms

from conda_gpuenv.indexes.index import IndexFile
from conda_gpuenv.machine.host import planned_macos
from conda_gpuenv.models.machine import MAC_PLATFORMS, processor
from conda_gpuenv.models.versions import numbers
from conda_gpuenv.models.wheels import parse_wheel_name

_OLD_NAMES = {5: "manylinux1", 12: "manylinux2010", 17: "manylinux2014"}
_NEWEST_GLIBC = 45  # stands in where the machine's is unknown


@cache
def _platform_tags(platform: str, glibc: str | None) -> list[str]:
    if platform == "win-64":
        return ["win_amd64"]
    if platform in MAC_PLATFORMS:
        major, minor = (*numbers(planned_macos()), 0)[:2]
        return list(mac_platforms((major, minor), processor(platform)))
    names = []
    for minor in range(numbers(glibc)[1] if glibc else _NEWEST_GLIBC, 4, -1):
        names += [f"manylinux_2_{minor}", *([_OLD_NAMES[minor]] if minor in _OLD_NAMES else [])]
    return [f"{name}_{processor(platform)}" for name in (*names, "linux")]


@cache
def _ranks(python: str, platform: str, glibc: str | None) -> dict[Tag, int]:
    version, platforms = numbers(python)[:2], _platform_tags(platform, glibc)
    interpreter = "cp{}{}".format(*version)
    abi = interpreter + ("m" if version < (3, 8) else "")
    tags = [*cpython_tags(version, [abi], platforms), *compatible_tags(version, interpreter, platforms)]
    return {tag: rank for rank, tag in enumerate(tags)}


def _tags(filename: str) -> frozenset[Tag]:
    wheel = parse_wheel_name(filename)
    return wheel.tags if wheel else frozenset()


@cache
def admits(requires_python: str, python: str) -> bool:
    try:
        return SpecifierSet(requires_python).contains(f"{python}.99")
    except InvalidSpecifier:
        return True


def is_for_platform(filename: str, platform: str) -> bool:
    return any(tag.platform in ("any", *_platform_tags(platform, None)) for tag in _tags(filename))


def best_wheel(files: Iterable[IndexFile], python: str, platform: str, glibc: str | None) -> IndexFile | None:
    """The wheel that an installer would take for the Python series `python`."""
    ranks = _ranks(python, platform, glibc)
    ranked = [
        (ranks[tag], file)
        for file in files
        for tag in _tags(file.filename)
        if tag in ranks and admits(file.requires_python, python)
    ]
    return min(ranked, key=lambda entry: entry[0])[1] if ranked else None


def glibc_of(filename: str) -> str | None:
    """The oldest glibc that a wheel's name claims."""
    minors = [int(minor) for minor in re.findall(r"manylinux_2_(\d+)_", filename)]
    minors += [minor for minor, name in _OLD_NAMES.items() if f"{name}_" in filename]
    return f"2.{min(minors)}" if minors else None


def macos_of(filename: str) -> str | None:
    """The oldest macOS that a wheel's name claims."""
    return min(map(".".join, re.findall(r"macosx_(\d+)_(\d+)_", filename)), key=numbers, default=None)
