"""Read the file that `init --from` is given into a spec's tables."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from conda_gpuenv.models.findings import Code, Finding, Refusal, Severity, errors, warning
from conda_gpuenv.models.spec import ReadOptions
from conda_gpuenv.spec.documents import read_text
from conda_gpuenv.spec.flags import apply_flags
from conda_gpuenv.spec.merging import tables_of
from conda_gpuenv.spec.problems import MAX_FINDINGS, invalid
from conda_gpuenv.spec.readers.conda_list import channel_name
from conda_gpuenv.spec.readers.file_contents import FileContents
from conda_gpuenv.spec.readers.kinds import KINDS
from conda_gpuenv.spec.recipes.locations import OnDisk
from conda_gpuenv.spec.recipes.lookup import Recipe
from conda_gpuenv.spec.resolving import settings_in


def read_listing(
    path: Path, contents: FileContents, folder: Path, options: ReadOptions
) -> tuple[dict[str, Any], list[Finding]]:
    """Return the packages and sources in `path`, with paths made relative to `folder`, and what is left out.

    Lines that cannot be read become warnings. Raises Refusal if they outnumber the packages.
    """
    text = read_text(path) if path.is_file() else ""
    if contents.kind == "spec":
        raise invalid(path, "it is a spec already", "Copy it, or name it under `extends`.")
    tables, faults = contents.tables, errors(contents.findings)
    package_count = sum(map(len, tables.get("dependencies", {}).values()))
    if len(faults) > package_count:
        raise Refusal(*faults[:MAX_FINDINGS])
    if not (package_count or {"frameworks", "cuda", "builds", "extends"} & tables.keys()):
        raise invalid(path, "it lists no packages", KINDS)
    findings = [replace(f, severity=Severity.WARNING) if f.is_error else f for f in contents.findings]
    if contents.project:
        tables.setdefault("dependencies", {}).setdefault("pip", []).append("-e .")
    if contents.hashes:
        hint = "`conda gpuenv lock` records every file's hash."
        findings.append(warning(Code.NOTE, "Left out: the hashes.", hint))
    if contents.kind == "environment" and re.search(r"^prefix *: *\S", text, re.M):
        findings.append(warning(Code.NOTE, "Left out: `prefix`.", "Give the path to `create` with -p."))
    channels = tables.get("sources", {}).get("channels", [])
    has_basics = {"defaults", "anaconda", "conda-forge"} & set(map(channel_name, channels))
    if contents.adds_channels and not has_basics and not options.override_channels:
        channels.append("conda-forge")
        message = "The file also drew on conda's configured channels; conda-forge stands in for them."
        findings.append(warning(Code.NOTE, message))
    file = Recipe(OnDisk(Path(os.path.abspath(path))), text)
    settings, notes = apply_flags(settings_in(file, tables, folder), options, folder)
    return tables_of(settings), [*findings, *notes]
