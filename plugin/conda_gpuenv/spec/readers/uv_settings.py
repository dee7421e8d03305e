"""Read [tool.uv]: where a project's packages come from, and the limits on them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from conda_gpuenv.catalog.classify import package_info
from conda_gpuenv.catalog.frameworks import Framework
from conda_gpuenv.models.findings import Finding, note, redact
from conda_gpuenv.models.machine import PLATFORMS
from conda_gpuenv.models.pip_requirements import parse_requirements
from conda_gpuenv.models.spec import ReadOptions
from conda_gpuenv.spec.documents import parse_toml, read_text
from conda_gpuenv.spec.gpu_lines import vendor_index
from conda_gpuenv.spec.markers import all_of, can_hold, negated
from conda_gpuenv.spec.problems import choices, invalid, quoted
from conda_gpuenv.spec.readers.pip_files import PipRequirements
from conda_gpuenv.spec.requirements import is_url, parse_pip, path_from, with_marker
from conda_gpuenv.spec.toml_table import Table

_NEVER = Marker("python_version < '0'")


def apply_uv_settings(
    uv: Table, pip: PipRequirements, options: ReadOptions, project: str
) -> tuple[dict[str, Any], list[Finding]]:
    """Add uv's settings to `pip`. Return the tables that its source for torch implies, and notes."""
    pip.constraints += uv.texts("constraint-dependencies")
    pip.overrides += uv.texts("override-dependencies")
    _add_indexes(uv, pip.sources)
    day = re.match(r"\d{4}-\d\d-\d\d", str(uv.get("exclude-newer", "")))
    tables: dict[str, Any] = {"as-of": day[0]} if day else {}
    notes: list[Finding] = []
    sources = {canonicalize_name(name): uv.table("sources").tables(name) for name in uv.table("sources")}
    lines, folders = [], []
    for line in pip.requirements:
        requirement = parse_pip(line)
        if requirement is None or requirement.url or canonicalize_name(requirement.name) not in sources:
            lines.append(line)
            continue
        name, rest = canonicalize_name(requirement.name), requirement.marker
        for source, marker in _chosen(sources[name], options):
            both = all_of(requirement.marker, marker)
            if "index" in source:
                # A spec has one CUDA for all its targets, so a framework's is that for x86 Linux.
                platforms = PLATFORMS if _framework_of(name) is None else ["linux-64"]
                if can_hold(both, platforms=platforms):
                    notes += _from_index(name, _index_named(uv, source), pip.sources, tables)
            else:
                if can_hold(both):
                    lines.append(with_marker(_direct(requirement, source, uv, uv), both))
                    folders.append((requirement, source, both))
                rest = all_of(rest, negated(marker)) if marker else _NEVER
        if can_hold(rest):
            is_whole, requirement.marker = rest is requirement.marker, rest
            lines.append(line if is_whole else str(requirement))
    seen: set[str] = {project, *(canonicalize_name(requirement.name) for requirement, _, _ in folders)}
    for requirement, source, marker in folders:
        lines += _sources_below(requirement, source, marker, uv, uv, seen)
    pip.requirements = lines
    return tables, list(dict.fromkeys(notes))


def _add_indexes(uv: Table, sources: dict[str, Any]) -> None:
    if "index-url" in uv:
        sources["index-url"] = uv.text("index-url")
    sources.setdefault("extra-index-urls", []).extend(uv.texts("extra-index-url"))
    sources.setdefault("find-links", []).extend(uv.texts("find-links"))
    for index in uv.tables("index"):
        if index.get("explicit"):
            continue
        if index.get("format") == "flat":
            sources["find-links"].append(_url(index))
        elif index.get("default"):
            sources["index-url"] = _url(index)
        else:
            sources["extra-index-urls"].append(_url(index))
    sources.setdefault("no-binary", []).extend(uv.texts("no-binary-package"))
    sources.setdefault("only-binary", []).extend(uv.texts("no-build-package"))
    if uv.get("no-index"):
        sources["no-index"] = True
    if uv.get("prerelease") == "allow":
        sources["prereleases"] = True


def _url(index: Table) -> str:
    url = index.text("url")
    return url if is_url(url) or url.startswith(("${", ".", "/")) else f"./{url}"


def _chosen(sources: list[Table], options: ReadOptions) -> Iterator[tuple[Table, Marker | None]]:
    """The sources for the extras and groups that are asked for, each with its marker."""
    asked = {"extra": options.extras, "group": options.groups}
    asked = {key: tuple(map(canonicalize_name, names)) for key, names in asked.items()}
    for source in sources:
        if any(key in source and canonicalize_name(source.text(key)) not in asked[key] for key in asked):
            continue
        try:
            marker = all_of(_with_extras_judged(source.text("marker"), asked["extra"]))
        except ValueError:
            cure = "Write it as in \"sys_platform == 'linux'\"."
            raise invalid(source.place("marker"), "this is not an environment marker", cure) from None
        yield source, marker
        if marker is None:
            return


def _with_extras_judged(marker: str, extras: tuple[str, ...]) -> str:
    def judged(test: re.Match[str]) -> str:
        holds = (canonicalize_name(test[2]) in extras) == (test[1] == "==")
        return str(negated(_NEVER) if holds else _NEVER)

    return re.sub(r"""extra\s*([=!]=)\s*["'](.*?)["']""", judged, marker)


def _framework_of(name: str) -> Framework | None:
    info = package_info(name)
    return info.framework or info.companion_of


def _index_named(uv: Table, source: Table) -> Table:
    indexes = {index.text("name"): index for index in uv.tables("index")}
    name = source.text("index")
    if name not in indexes:
        cure = choices(name, indexes) if indexes else "Add it as [[tool.uv.index]]."
        raise invalid(source.place(), f"there is no index named {quoted(name)}", cure)
    return indexes[name]


def _from_index(
    name: str, index: Table, sources: dict[str, Any], tables: dict[str, Any]
) -> Iterator[Finding]:
    url, framework = _url(index), _framework_of(name)
    layout = vendor_index(url)
    if layout and framework and (vendor := next((v for v in framework.vendor if v.tags), None)):
        base = layout.base.removesuffix(f"/{vendor.index.removesuffix('/{tag}')}")
        if cuda := layout.cuda:
            sources["vendor-indexes"] = True if base == vendor.url.rstrip("/") else {vendor.key: base}
            tables |= {"frameworks": {framework.name: {"source": "vendor"}}, "cuda": {"version": cuda}}
        else:
            message = (
                f"{index.path}: {redact(url)} holds no CUDA builds, so {framework.title} is not from it."
            )
            yield note(message, "Add --cpu for CPU builds.")
    elif not index.get("default"):
        # The package's own page, so that nothing else comes from an explicit index.
        sources["find-links"].append(url if index.get("format") == "flat" else f"{url.rstrip('/')}/{name}/")
        sources.setdefault("only-links", []).append(name)


def _sources_below(
    package: Requirement, source: Table, marker: Marker | None, uv: Table, top: Table, seen: set[str]
) -> Iterator[str]:
    """The direct requirements of a folder's own dependencies, or an index's namesake would take their place.

    `uv` holds `source`, and `top` is the project's table, which also serves the members of its workspace.
    """
    file = (folder := _path(package.name, source, uv, top)) and folder / "pyproject.toml"
    if not (file and file.is_file()):
        return
    root, options = Table(parse_toml(read_text(file), file), file), ReadOptions(extras=tuple(package.extras))
    project, own = root.table("project"), root.table("tool").table("uv")
    extras = (project.table("optional-dependencies").texts(extra) for extra in sorted(package.extras))
    for requirement in parse_requirements(chain(project.texts("dependencies"), *extras)):
        name = canonicalize_name(requirement.name)
        tables = (own, top) if source.get("workspace") else (own,)
        listed = ((t, key) for t in tables for key in t.table("sources") if canonicalize_name(key) == name)
        if requirement.url or name in seen or not (found := next(listed, None)):
            continue
        seen.add(name)
        table, key = found
        for inner, limit in _chosen(table.table("sources").tables(key), options):
            if "index" not in inner and can_hold(both := all_of(marker, requirement.marker, limit)):
                yield with_marker(_direct(requirement, inner, table, top), both)
                yield from _sources_below(requirement, inner, both, table, top, seen)


def _path(name: str, source: Table, uv: Table, top: Table) -> Path | None:
    if "path" in source:
        return Path(os.path.abspath(uv.path.parent / source.text("path")))
    if not source.get("workspace"):
        return None
    root = uv if "workspace" in uv else top
    return _member(name, source, root, Path(os.path.abspath(root.path)).parent)


def _direct(requirement: Requirement, source: Table, uv: Table, top: Table) -> str:
    """The requirement for a source in git, at a URL or on disk, as `top` would list it without a marker."""
    extras = f"[{','.join(sorted(requirement.extras))}]" if requirement.extras else ""
    if "git" in source or "url" in source:
        url = source.text("url")
        if "git" in source:
            ref = source.text("rev") or source.text("tag") or source.text("branch")
            address = re.sub(r"^(\w+@[\w.-]+):", r"ssh://\1/", source.text("git").removeprefix("git+"))
            url = f"git+{address}{ref and f'@{ref}'}"
        inside = source.text("subdirectory")
        return f"{requirement.name}{extras} @ {url}{inside and f'#subdirectory={inside}'}"
    if not (path := _path(requirement.name, source, uv, top)):
        raise invalid(source.place(), "this names no source", "Give it index, git, url, path or workspace.")
    flag = "-e " if source.get("editable", "workspace" in source) else ""
    return f"{flag}{path_from(Path(os.path.abspath(top.path)).parent, path)}{extras}"


def _member(name: str, source: Table, uv: Table, folder: Path) -> Path:
    patterns = [pattern for pattern in uv.table("workspace").texts("members") if not os.path.isabs(pattern)]
    for file in (file for pattern in patterns for file in folder.glob(f"{pattern or '.'}/pyproject.toml")):
        project = Table(parse_toml(read_text(file), file), file).table("project")
        if canonicalize_name(project.text("name")) == canonicalize_name(name):
            return file.parent
    cure = "Give -f the workspace's own pyproject.toml, or name the member's folder as `path`."
    raise invalid(source.place(), f"{name} is not among tool.uv.workspace.members", cure)
