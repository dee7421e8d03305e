"""Read [tool.uv]: where a project's packages come from, and the limits on them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from conda_gpuenv.catalog.classify import cuda_in, package_info
from conda_gpuenv.models.findings import Finding, note, redact
from conda_gpuenv.models.pip_requirements import marker_holds
from conda_gpuenv.models.spec import ReadOptions
from conda_gpuenv.spec.documents import parse_toml, read_text
from conda_gpuenv.spec.problems import choices, invalid, quoted
from conda_gpuenv.spec.readers.pip_files import PipRequirements
from conda_gpuenv.spec.requirements import is_url, parse_pip, path_from
from conda_gpuenv.spec.toml_table import Table

_VENDOR_INDEX = re.compile(r"(.+)/(cu\d+|cpu|xpu|rocm[\d.]+)/?")


def apply_uv_settings(
    uv: Table, pip: PipRequirements, options: ReadOptions
) -> tuple[dict[str, Any], list[Finding]]:
    """Add uv's settings to `pip`. Return the tables that its source for torch implies, and notes."""
    pip.constraints += uv.texts("constraint-dependencies")
    pip.overrides += uv.texts("override-dependencies")
    _add_indexes(uv, pip.sources)
    tables: dict[str, Any] = {}
    notes: list[Finding] = []
    sources = {canonicalize_name(name): uv.table("sources").tables(name) for name in uv.table("sources")}
    for number, line in enumerate(pip.requirements):
        requirement = parse_pip(line)
        if requirement is None or requirement.url:
            continue
        name = canonicalize_name(requirement.name)
        source = next((source for source in sources.get(name, ()) if _applies(source, options)), None)
        if source and "index" in source:
            notes += _from_index(name, _index_named(uv, source), pip.sources, tables)
        elif source:
            pip.requirements[number] = _direct(requirement, source, uv)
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
    if uv.get("no-index"):
        sources["no-index"] = True
    if uv.get("prerelease") == "allow":
        sources["prereleases"] = True


def _url(index: Table) -> str:
    url = index.text("url")
    return url if is_url(url) or url.startswith(("${", ".", "/")) else f"./{url}"


def _applies(source: Table, options: ReadOptions) -> bool:
    """A spec has one set of sources for all its targets, so markers are judged for x86 Linux."""
    for key, chosen in (("extra", options.extras), ("group", options.groups)):
        if key in source and canonicalize_name(source.text(key)) not in map(canonicalize_name, chosen):
            return False
    try:
        marker = Marker(source.text("marker")) if "marker" in source else None
        return any(marker_holds(marker, None, "linux-64", extra) for extra in options.extras or ("",))
    except ValueError:
        cure = "Write it as in \"sys_platform == 'linux'\"."
        raise invalid(source.place("marker"), "this is not an environment marker", cure) from None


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
    url, info = _url(index), package_info(name)
    layout = None if re.search("/(nightly|test)/", url) else _VENDOR_INDEX.fullmatch(url)
    framework = info.framework or info.companion_of
    if layout and framework and (vendor := next((v for v in framework.vendor if v.tags), None)):
        base = layout[1].removesuffix(f"/{vendor.index.removesuffix('/{tag}')}")
        if cuda := cuda_in(layout[2]):
            sources["vendor-indexes"] = True if base == vendor.url.rstrip("/") else {vendor.key: base}
            tables |= {"frameworks": {framework.name: {"source": "vendor"}}, "cuda": {"version": cuda}}
        else:
            message = (
                f"{index.path}: {redact(url)} holds no CUDA builds, so {framework.title} is not from it."
            )
            yield note(message, "Add --cpu for CPU builds.")
    elif index.get("explicit"):
        # The package's own page, so that nothing else comes from this index.
        sources["find-links"].append(url if index.get("format") == "flat" else f"{url.rstrip('/')}/{name}/")
        message = f"{index.path}: {name} is looked for on {redact(url)}, and on your other indexes too."
        yield note(message, "Pin its version to be sure of the file.")


def _direct(requirement: Requirement, source: Table, uv: Table) -> str:
    """The requirement for a source in git, at a URL or on disk."""
    if "git" in source or "url" in source:
        url = source.text("url")
        if "git" in source:
            ref = source.text("rev") or source.text("tag") or source.text("branch")
            url = f"git+{source.text('git').removeprefix('git+')}{ref and f'@{ref}'}"
        inside = source.text("subdirectory")
        direct = Requirement(str(requirement))
        direct.specifier, direct.url = SpecifierSet(), url + (inside and f"#subdirectory={inside}")
        return str(direct)
    folder = Path(os.path.abspath(uv.path)).parent
    if "path" in source:
        path = folder / source.text("path")
    elif source.get("workspace"):
        path = _member(requirement.name, source, uv, folder)
    else:
        raise invalid(source.place(), "this names no source", "Give it index, git, url, path or workspace.")
    extras = f"[{','.join(sorted(requirement.extras))}]" if requirement.extras else ""
    flag = "-e " if source.get("editable", "workspace" in source) else ""
    return f"{flag}{path_from(folder, path)}{extras}"


def _member(name: str, source: Table, uv: Table, folder: Path) -> Path:
    patterns = [pattern for pattern in uv.table("workspace").texts("members") if not os.path.isabs(pattern)]
    for file in (file for pattern in patterns for file in folder.glob(f"{pattern or '.'}/pyproject.toml")):
        project = Table(parse_toml(read_text(file), file), file).table("project")
        if canonicalize_name(project.text("name")) == canonicalize_name(name):
            return file.parent
    cure = "Give -f the workspace's own pyproject.toml, or name the member's folder as `path`."
    raise invalid(source.place(), f"{name} is not among tool.uv.workspace.members", cure)
