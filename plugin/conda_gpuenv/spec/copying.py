"""Write a Spec as one TOML file that needs no other: no recipe, no included file, no relative path."""

from __future__ import annotations

import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

import tomli_w

from conda_gpuenv.models.spec import Spec
from conda_gpuenv.spec.ranges import ANY
from conda_gpuenv.spec.requirements import project_path, with_path


def copy_text(spec: Spec) -> str:
    """A Spec holds its URLs in reference form, so the text has no credentials."""
    sources, cuda = spec.sources, spec.cuda
    pip = [absolute(line, spec.folder) for line in (*spec.pip, *(["-e ."] if spec.project else []))]
    tables = {
        "name": spec.name,
        "python": spec.python,
        "as-of": spec.as_of and spec.as_of.isoformat(),
        "frameworks": {
            name: (f.version or ANY) if f.source == "any" else _non_empty(asdict(f))
            for name, f in spec.frameworks.items()
        },
        "cuda": cuda and (_non_empty(asdict(cuda)) or {"version": ANY}),
        "dependencies": _non_empty(
            {"conda": spec.conda, "pip": pip, "constraints": spec.constraints, "overrides": spec.overrides}
        ),
        "builds": {
            build.name: {
                "path": os.path.abspath(spec.folder / build.path),
                "mode": build.mode,
                "optional": build.optional,
            }
            for build in spec.builds
        },
        "sources": _non_empty(
            {
                "channels": sources.channels,
                "index-url": sources.index_url,
                "extra-index-urls": sources.extra_index_urls,
                "find-links": sources.find_links,
                "no-index": sources.no_index,
                "prereleases": sources.prereleases,
                **spec.file_rules.tables(),
            }
        ),
        "variables": dict(spec.variables),
        "targets": {name: _non_empty(asdict(target)) for name, target in spec.targets.items()},
    }
    document = _non_empty(tables)
    if sources.vendor_indexes is not None:
        vendors = dict(sources.vendor_mirrors) or sources.vendor_indexes
        document.setdefault("sources", {})["vendor-indexes"] = vendors
    return tomli_w.dumps(document, indent=2)


def _non_empty(table: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in table.items() if value}


def absolute(line: str, folder: Path) -> str:
    """A pip requirement whose path, if it has one, no longer starts at `folder`."""
    path = project_path(line)
    return line if path is None else with_path(line, os.path.abspath(folder / path))
