"""Which well-known distribution holds a module, and which modules and names have been dropped."""

from __future__ import annotations

import sys
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from conda_gpuenv.catalog.packages import packages
from conda_gpuenv.storage import tomllib

_DATA = Path(__file__).with_name("data")


@cache
def _tables() -> dict[str, Any]:
    return tomllib.loads((_DATA / "modules.toml").read_text(encoding="utf-8"))


@cache
def _holders() -> dict[str, list[str]]:
    lines = (_DATA / "conda-forge-modules.txt").read_text(encoding="utf-8").splitlines()[1:]
    rows = map(str.split, (*lines, *_tables()["same-name"].split()))
    holders: dict[str, list[str]] = {row[0]: [canonicalize_name(row[-1])] for row in rows} | _tables()[
        "holders"
    ]
    for package in packages().values():
        for module in package.modules:
            names = sorted((*package.distributions, *package.twins), key=len)
            holders[module] = list(dict.fromkeys((*holders.get(module, ()), *names)))
    return holders


@cache
def holders_of(module: str) -> list[str]:
    """Requirements, the usual one first. Empty for a module that no well-known package holds."""
    return _holders().get(".".join(module.split(".")[:2])) or _holders().get(module.partition(".")[0], [])


def further_module(module: str) -> str | None:
    """What a framework's module imports, though the framework does not depend on it."""
    found: str | None = _tables()["further"].get(".".join(module.split(".")[:3]))
    return found


def is_standard(module: str) -> bool:
    return module in sys.stdlib_module_names or module == "__main__" or bool(dropped("python", module))


@cache
def dropped(by: str, name: str) -> str | None:
    """The first version of "python" that lacks a module, or of "numpy" that lacks a name."""
    return next((version for version, names in _tables()[f"dropped-by-{by}"].items() if name in names), None)


def holder_of_header(header: str) -> str | None:
    """conda-forge's package for what an #include names."""
    holders = _tables()["headers"].items()
    return next((name for name, patterns in holders if any(fnmatchcase(header, p) for p in patterns)), None)


def system_packages(name: str) -> list[str]:
    """conda-forge's packages for one of Debian's, or for a library's file."""
    return str(_tables()["system"].get(name, "")).split()
