"""The hash of a spec that a lock stores as `spec-sha256`.

Every key and pattern here is part of the lock's format: to change one is to outdate users' locks.
A new key of the spec may be added, since one that is unset does not count.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from conda_gpuenv.lockfile.documents import portable, without_empties
from conda_gpuenv.models.spec import Spec
from conda_gpuenv.runtime.secrets import Secret

_SECRET_QUERY = (
    r"(?i)([?&][\w-]*(?:token|signature|sig|key|pass|password|secret|auth|code|credential)=)[^&#\s]+"
)


def fingerprint(spec: Spec, *, cpu: bool) -> str:
    """Hash what the spec means. Its layout, its folder and its credentials do not count."""
    return _hash(spec, cpu, shareable)


def released_fingerprints(spec: Spec, *, cpu: bool) -> set[str]:
    """Each hash that its lock can hold. Format 1 hashed secrets, and at first each ${NAME}'s value."""

    def expand(text: str) -> str:
        return re.sub(r"\$\{(\w+)\}", lambda name: os.environ.get(name[1], name[0]), text)

    values = {name: v.value if isinstance(v, Secret) else v for name, v in spec.variables.items()}
    opened = replace(spec, variables=values)
    expanded = _hash(opened, cpu, lambda text: _without_credentials(expand(text)))
    return {fingerprint(spec, cpu=cpu), fingerprint(opened, cpu=cpu), expanded}


def _hash(spec: Spec, cpu: bool, change: Callable[[str], str]) -> str:
    meaning = portable(_meaning(spec, cpu), spec.folder, spec.relative_paths, change)
    return hashlib.sha256(json.dumps(without_empties(meaning), sort_keys=True).encode()).hexdigest()


def _meaning(spec: Spec, cpu: bool) -> dict[str, Any]:
    cuda, sources = spec.cuda, spec.sources
    return {
        "cpu": cpu,
        "name": None if spec.has_default_name else spec.name,
        "python": spec.python,
        "frameworks": {
            name: {"version": f.version, "source": f.source} for name, f in spec.frameworks.items()
        },
        "order": list(spec.frameworks),
        "cuda": cuda and {"version": cuda.version, "cudnn": cuda.cudnn, "components": cuda.components},
        "compat": cuda and cuda.compat,
        "conda": sorted(spec.conda),
        "pip": sorted(spec.pip),
        "constraints": sorted(spec.constraints),
        "overrides": sorted(spec.overrides),
        "hashes": {requirement: sorted(hashes) for requirement, hashes in spec.hashes.items()},
        "project": spec.project,
        "builds": {build.name: [build.path, build.mode, build.optional] for build in spec.builds},
        "as_of": spec.as_of and spec.as_of.isoformat(),
        "adapt": spec.options.adapt or None,
        "sources": {
            "channels": sources.channels,
            "adds_channels": sources.adds_channels,
            "index_url": sources.index_url,
            "extra_index_urls": sources.extra_index_urls,
            "find_links": sources.find_links,
            "vendor_indexes": sources.vendor_indexes,
            "vendor_mirrors": sources.vendor_mirrors,
            "no_index": sources.no_index or None,
            "prereleases": sources.prereleases or None,
            **spec.file_rules.tables(),
        },
        "variables": dict(spec.variables),
        "targets": {
            name: {"gpus": t.gpus, "driver": t.driver, "platform": t.platform, "glibc": t.glibc, "cpu": t.cpu}
            for name, t in spec.targets.items()
        },
        "recipes": [recipe.sha256 for recipe in spec.recipes],
    }


def shareable(text: str) -> str:
    """Drop literal credentials from `text`. A ${NAME} stays, for each user to set."""
    return text if "${" in text else _without_credentials(text)


def _without_credentials(text: str) -> str:
    """A frozen copy of `redact`, so that improving that function changes no hash."""
    text = re.sub(r"(?<=://)(?!git@)[^/\s]+@", "", text)
    text = re.sub(r"/t/[\w-]{8,}(?=/)", "", text)
    return re.sub(_SECRET_QUERY, r"\1***", text)
