"""Restate [tool.poetry] in the standard tables and uv's, so that one reader serves them all."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from conda_gpuenv.models.versions import numbers
from conda_gpuenv.spec.gpu_lines import vendor_index
from conda_gpuenv.spec.markers import PYTHONS, all_of
from conda_gpuenv.spec.problems import choices, invalid, quoted
from conda_gpuenv.spec.toml_table import Table

_CLAUSE = re.compile(r"(\^|~=|~|[<>!=]=|[<>=])?\s*v?([\d*][\w.*+!-]*)")
_GIT_KEYS = ("git", "rev", "tag", "branch", "subdirectory", "url")


@dataclass(frozen=True)
class _Dependency:
    name: str
    line: str
    source: dict[str, Any]  # as in tool.uv.sources
    is_optional: bool


def with_standard_tables(root: Table) -> Table:
    """What [project] and [dependency-groups] state themselves wins, as it does in Poetry 2."""
    tool = root.table("tool")
    if "poetry" not in tool:
        return root
    poetry, project, uv = tool.table("poetry"), root.table("project"), tool.table("uv")
    indexes = _indexes(poetry)
    main = list(_dependencies(poetry.table("dependencies"), indexes))
    tables = {name: poetry.table("group").table(name) for name in poetry.table("group")}
    grouped = {name: list(_dependencies(t.table("dependencies"), indexes)) for name, t in tables.items()}
    if "dev-dependencies" in poetry:
        grouped.setdefault("dev", []).extend(_dependencies(poetry.table("dev-dependencies"), indexes))

    groups = dict(root.table("dependency-groups").values)
    for name, members in grouped.items():
        included = tables[name].texts("include-groups") if name in tables else []
        groups.setdefault(name, [*(each.line for each in members), *({"include-group": g} for g in included)])
    sources: dict[str, list[dict[str, Any]]] = {}
    for each in (*main, *(each for members in grouped.values() for each in members)):
        if each.source:
            sources.setdefault(each.name, []).append(each.source)
    standard = {
        "name": poetry.text("name"),
        "dependencies": [each.line for each in main if not each.is_optional],
        "optional-dependencies": _extras(poetry.table("extras"), main),
        **project.values,
        "dynamic": [],
    }
    if limits := [limit for limit in (project.text("requires-python"), _python_range(poetry)) if limit]:
        standard["requires-python"] = ",".join(limits)
    settings = {
        "package": _is_package(root, str(standard["name"])),
        **uv.values,
        "index": [*uv.entries("index"), *(index for index in indexes.values() if index["url"])],
        "sources": sources | uv.table("sources").values,
    }
    if not settings["package"]:  # such a project may have any name
        standard["name"] = re.sub(r"[^a-zA-Z0-9]+", "-", str(standard["name"])).strip("-") or "project"
    restated = {"project": standard, "dependency-groups": groups, "tool": {**tool.values, "uv": settings}}
    return Table(root.values | restated, root.path)


def _is_package(root: Table, name: str) -> bool:
    """Before `package-mode`, an application had a name too, and no module of that name."""
    poetry, module = root.table("tool").table("poetry"), re.sub(r"[-.]", "_", name).lower()
    if not (poetry.get("package-mode", True) and name and "build-system" in root):
        return False
    is_poetrys = "poetry" in root.table("build-system").text("build-backend")
    folder = root.path.parent
    entries = (entry.name.lower() for entry in (*folder.glob("*"), *folder.glob("src/*")))
    return not is_poetrys or "packages" in poetry or any(e.removesuffix(".py") == module for e in entries)


def _indexes(poetry: Table) -> dict[str, dict[str, Any]]:
    """By lower-case name. PyPI is listed with no URL."""
    sources, indexes = poetry.tables("source"), {}
    has_default = any(not source.text("url") for source in sources)
    for source in sources:
        url, priority = source.text("url"), source.text("priority")
        is_first = priority in ("default", "primary") or source.get("default") is True
        # A vendor's index cannot stand in for PyPI, which older Poetry kept beside it.
        is_default = is_first and not has_default and not vendor_index(url)
        has_default |= is_default
        name = source.text("name").lower()
        indexes[name] = {"name": name, "url": url, "explicit": priority == "explicit", "default": is_default}
    return {"pypi": {"url": ""}} | indexes


def _extras(extras: Table, main: list[_Dependency]) -> dict[str, list[str]]:
    def lines(extra: str) -> list[str]:
        names = {canonicalize_name(name.partition("[")[0].strip()) for name in extras.texts(extra)}
        return [each.line for each in main if each.name in names]

    return {extra: lines(extra) for extra in extras}


def _dependencies(listed: Table, indexes: dict[str, dict[str, Any]]) -> Iterator[_Dependency]:
    for name in listed:
        for entry in listed.entries(name) if name.lower() != "python" else ():
            values = entry if isinstance(entry, dict) else {"version": entry}
            table = Table(values, listed.path, (*listed.keys, name))
            try:
                yield _dependency(name, table, indexes)
            except ValueError:
                cure = 'Write it as Poetry does: "^1.2", or { version = ">=1.2,<2", python = "<3.12" }.'
                raise invalid(table.place(), f"{quoted(str(entry))} is not a dependency", cure) from None


def _dependency(name: str, table: Table, indexes: dict[str, dict[str, Any]]) -> _Dependency:
    requirement = Requirement(name)
    requirement.extras |= set(table.texts("extras"))
    # pip has no "or" for versions. The newest alternative is the one that Poetry tries first.
    requirement.specifier = max(_alternatives(str(table.get("version", "*"))), key=_highest_bound)
    platform = " or ".join(f"sys_platform == '{each}'" for each in re.findall(r"\w+", table.text("platform")))
    requirement.marker = all_of(table.text("markers"), _python_marker(table.text("python")), platform)
    source: dict[str, Any] = {key: table.text(key) for key in _GIT_KEYS if key in table}
    if path := table.text("path") or table.text("file"):
        source = {"path": path, "editable": table.get("develop") is True}
    elif index := table.text("source").lower():
        if index not in indexes:
            raise invalid(table.place(), f"there is no source named {quoted(index)}", choices(index, indexes))
        source = {"index": index} if indexes[index]["url"] else {}
    if source and requirement.marker:
        source["marker"] = str(requirement.marker)
    return _Dependency(canonicalize_name(name), str(requirement), source, table.get("optional") is True)


def _alternatives(constraint: str) -> list[SpecifierSet]:
    """Raises ValueError."""
    if _CLAUSE.sub("", constraint).strip(" ,|"):
        raise ValueError(constraint)
    return [
        SpecifierSet(",".join(filter(None, (_specifier(*clause) for clause in _CLAUSE.findall(part)))))
        for part in re.split(r"\|+", constraint)
    ]


def _specifier(operator: str, version: str) -> str:
    if version == "*":
        return ""
    version = re.sub(r"\.x$", ".*", version)
    if operator in ("", "=", "==", "!="):
        return ("!=" if operator == "!=" else "==") + version
    version = version.removesuffix(".*").partition("+")[0]
    if operator not in ("^", "~"):
        return operator + version
    release = Version(version).release
    # ^ keeps the first number that is not zero, and ~ the minor.
    place = next((i for i, number in enumerate(release) if number), 2) if operator == "^" else 1
    place = min(place, len(release) - 1)
    return f">={version},<{'.'.join(map(str, (*release[:place], release[place] + 1)))}"


def _highest_bound(specifiers: SpecifierSet) -> tuple[int, ...]:
    return max((numbers(each.version.removesuffix(".*")) for each in specifiers), default=())


def _python_alternatives(constraint: str) -> list[SpecifierSet]:
    """Here a bare "3.10" is the series."""
    return _alternatives(re.sub(r"(?<![^\s|,])(?:==?)?(\d(?:\.\d+)?)(?![\d.])", r"\1.*", _tight(constraint)))


def _tight(constraint: str) -> str:
    return re.sub(r"(?<=[<>=^~])\s+", "", constraint)


def _python_marker(constraint: str) -> str:
    def clause(operator: str, version: str) -> str:
        name = "python_version" if re.fullmatch(r"\d+(\.\d+)?", version) else "python_full_version"
        return f"{name} {operator} '{version}'"

    ranges = (sorted(each, key=str) for each in _python_alternatives(constraint))
    return " or ".join(" and ".join(clause(s.operator, s.version) for s in each) for each in ranges if each)


def _python_range(poetry: Table) -> str:
    listed = poetry.table("dependencies")
    key = next((key for key in listed if key.lower() == "python"), "python")
    try:
        first, *others = _python_alternatives(str(listed.get(key, "*")))
    except ValueError:
        cure = 'Write it as Poetry does: "^3.10" or ">=3.10,<3.13".'
        raise invalid(listed.place(key), "this is not a range of Python versions", cure) from None
    if not others:
        return ",".join(sorted(map(str, first), reverse=True))
    barred = [series for series in PYTHONS if not any(f"{series}.99" in each for each in (first, *others))]
    return ",".join([f">={PYTHONS[0]}", *(f"!={series}.*" for series in barred)])
