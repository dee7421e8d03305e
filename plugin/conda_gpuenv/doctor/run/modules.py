"""Which modules stand for an installed package, by its own list of files."""

from __future__ import annotations

import re
from collections.abc import Collection
from contextlib import suppress
from importlib.metadata import Distribution
from pathlib import Path

from conda_gpuenv.catalog.packages import package_named
from conda_gpuenv.catalog.screening import BINARY_SUFFIX
from conda_gpuenv.models.plan import spec_name
from conda_gpuenv.prefix.environment import Environment, InstalledPackage

_MODULE_FILE = re.compile(r"(\w+)(?:\.py|\.(?:cpython-|cp\d|abi3)[\w-]*\.so|(?:\.[\w-]+)?\.pyd)")
# What careless wheels install beside their code.
_STRAYS = re.compile(r"(tests?|docs?|examples?|demos?|benchmarks?|scripts|tools|setup|conftest|build)\b|_")
_MOST_MODULES = 4


def modules_of(package: InstalledPackage, environment: Environment) -> list[str]:
    """The catalog's modules, else the one that bears the package's name, else its first few public ones."""
    found = _outermost_modules(package, environment.site_packages)
    if not found and package.manager == "conda":  # as matplotlib stands for matplotlib-base
        names = (name for name in map(spec_name, package.requires) if package.name in name)
        parts = filter(None, map(environment.conda_packages.get, names))
        found = [name for part in parts for name in _outermost_modules(part, environment.site_packages)]
    known = package_named(package.name)
    choices = (
        [name for name in found if known and name in known.modules],
        [name for name in found if _letters(name) == _letters(package.name)],
        [name for name in found if not _STRAYS.match(name)],
    )
    return next(filter(None, choices), [])[:_MOST_MODULES]


def may_change_imports(wheel: InstalledPackage, probed: Collection[str]) -> bool:
    """Whether a new wheel can change how the other packages import. They have looked for `probed` names."""
    names = {wheel.name, *(re.split(r"[./]", file)[0] for file in wheel.files)} - {""}
    if not set(map(_letters, names)).isdisjoint(map(_letters, [*probed, "sitecustomize", "usercustomize"])):
        return True
    if any(file.endswith(".pth") or re.search(f"{BINARY_SUFFIX}$", file) for file in wheel.files):
        return True
    groups = {each.group for each in Distribution.at(wheel.metadata).entry_points}
    return bool(groups - {"console_scripts", "gui_scripts"})  # a plugin of another package


def _outermost_modules(package: InstalledPackage, site: Path | None) -> list[str]:
    """Its packages, those within a namespace such as `google.protobuf` too; failing that, its lone files."""
    if site is None:
        return []
    start = f"{site.relative_to(package.root).as_posix()}/" if package.manager == "conda" else ""
    folders, files = set(), set()
    for name in package.files:
        *parents, file = name.removeprefix(start).split("/")
        match = _MODULE_FILE.fullmatch(file)
        if match and name.startswith(start) and all(map(str.isidentifier, parents)):
            if file == "__init__.py":
                folders.add(".".join(parents))
            elif not parents or not file.endswith(".py"):
                files.add(".".join([*parents, match[1]]))
    named = {name for name in files if _letters(name) == _letters(package.name)}
    inner = tuple(f"{name}." for name in folders)
    found = sorted(name for name in (folders | named or files) if name and not name.startswith(inner))
    if all(name.startswith("__editable__") for name in found):  # an editable install lists no modules
        with suppress(OSError):
            return (package.metadata / "top_level.txt").read_text(errors="replace").split()
    return found


def _letters(name: str) -> str:
    return re.sub(r"[-_.]", "", name).lower()
