"""Look up builds of frameworks and cuDNN: measured, documented, or inferred from the nearest entry."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping
from dataclasses import asdict, replace
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

from conda_gpuenv import __version__
from conda_gpuenv.catalog import DATA, package_files
from conda_gpuenv.catalog.cuda import generation_of
from conda_gpuenv.catalog.frameworks import frameworks
from conda_gpuenv.models.build import CUDNN, Build, Evidence, Source
from conda_gpuenv.models.kernels import Kernels, target_capability
from conda_gpuenv.models.machine import MAC_PLATFORMS
from conda_gpuenv.models.versions import major, numbers, series
from conda_gpuenv.storage import recall, remember

# The shipped entries keep this many digits of each sha256.
DIGEST_LENGTH = 16
# In the key of each cached scan. Raise the number when a scan would find more.
SCANNER = f"{__version__}/4"
_LISTS = ("cubins", "ptx", "bundled", "identities", "loads", "symbols")
_KERNEL_TABLES = ("kernels_by_cuda", "optional_kernels")


def find_build(
    framework: str,
    version: str,
    source: Source,
    platform: str,
    *,
    cuda: str | None = None,
    identities: Collection[str] = (),
) -> Build | None:
    """What is known about a build. It is `measured` only if one of these very files was scanned.

    `cuda` is what the file's name or metadata says, as exactly as they say it: "12" or "12.6".
    """
    asked = Build(framework, version, source, platform, cuda, identities=tuple(identities))
    if platform in MAC_PLATFORMS:  # nothing of another platform's builds may be inferred for it
        return replace(asked, cuda=None, evidence="documented")
    found = _scanned(asked) or _nearest(asked)
    if found is None:
        return None
    found = replace(found, version=version, source=source, platform=platform, identities=asked.identities)
    reports = (entry.broken for entry in _documented(framework) if entry.broken and describes(entry, found))
    return replace(found, broken=next(reports, None))


def known_builds(framework: str) -> list[Build]:
    """The shipped entries. A documented one may give a series, such as "2.7", as its version."""
    return [*measured_builds(framework), *(entry for entry in _documented(framework) if not entry.broken)]


def is_shipped(build: Build) -> bool:
    """Whether the build is among those measured for the catalog itself."""
    keys = {identity[:DIGEST_LENGTH] for identity in build.identities}
    return any(not keys.isdisjoint(entry.identities) for entry in measured_builds(build.package))


def remember_build(build: Build) -> None:
    """Keep a scan's result for later runs. A newer release of the plugin scans again."""
    for identity in build.identities:
        remember("builds", [SCANNER, build.package, identity], to_row(build))


def measured_file(package: str) -> Path:
    return DATA / "measured" / f"{package}.json"


@cache
def measured_builds(package: str) -> tuple[Build, ...]:
    path = measured_file(package)
    rows = json.loads(path.read_bytes()) if path.is_file() else []
    return tuple(from_row(package, "measured", row) for row in rows)


def to_row(build: Build) -> dict[str, Any]:
    """A measured build as the data files write it: lists are words, and what is empty is left out."""
    row = asdict(build)
    kernels = row.pop("kernels")
    del row["package"], row["evidence"], row["broken"]
    for key in _KERNEL_TABLES:
        row[key] = {name: [" ".join(each.cubins), " ".join(each.ptx)] for name, each in getattr(build, key)}
    row = {key: value for key, value in row.items() if value} | (kernels or {})
    return {key: " ".join(value) if key in _LISTS else value for key, value in row.items()}


def from_row(package: str, evidence: Evidence, row: Mapping[str, Any]) -> Build:
    values: dict[str, Any]
    values = {key: tuple(text.split()) if key in _LISTS else text for key, text in row.items()}
    for key in values.keys() & _KERNEL_TABLES:
        values[key] = tuple(
            (name, Kernels(tuple(cubins.split()), tuple(ptx.split())))
            for name, (cubins, ptx) in row[key].items()
        )
    cubins, ptx = values.pop("cubins", None), values.pop("ptx", ())
    kernels = None if cubins is None else Kernels(cubins, ptx)
    return Build(package, cuda=values.pop("cuda", None), kernels=kernels, evidence=evidence, **values)


@cache
def _documented(framework: str) -> tuple[Build, ...]:
    """Expand a framework's `[[builds]]` tables into one entry for each version, platform and CUDA."""
    entries = []
    for table in package_files().get(framework, {}).get("builds", ()):
        for row in [table | own for own in table["rows"]]:
            del row["rows"]
            choices = [row.pop(key, "").split() or [None] for key in ("versions", "platforms", "cuda")]
            entries += [
                from_row(
                    framework, "documented", row | {"version": version, "platform": platform, "cuda": cuda}
                )
                for version, platform, cuda in product(*choices)
            ]
    return tuple(entries)


def _scanned(asked: Build) -> Build | None:
    """Find the measured entry for these files. JAX's builds share files, so the most shared wins."""
    keys = {*asked.identities, *(identity[:DIGEST_LENGTH] for identity in asked.identities)}
    rows = (recall("builds", [SCANNER, asked.package, identity]) for identity in asked.identities)
    entries = [from_row(asked.package, "measured", row) for row in rows if row]
    entries += [entry for entry in measured_builds(asked.package) if not keys.isdisjoint(entry.identities)]
    return max(entries, key=lambda entry: len(keys.intersection(entry.identities)), default=None)


def _nearest(asked: Build) -> Build | None:
    """Return the documented entry for a build, else one inferred from the most similar entry."""
    entries = [entry for entry in known_builds(asked.package) if _is_comparable(entry, asked)]
    entry = min(entries, key=lambda entry: _distance(entry, asked), default=None)
    if entry is None or (entry.evidence == "documented" and describes(entry, asked)):
        return entry
    if entry.cuda and asked.cuda and "." in asked.cuda and asked.package != CUDNN:
        kernels = entry.kernels and _as_compiled_by(asked.cuda, entry.kernels)
        entry = replace(entry, cuda=series(asked.cuda), kernels=kernels)
    if not _same_origin(entry, asked):  # linked on another system, and packed another way
        entry = replace(entry, glibc=None, glibcxx=None, executable_stack=False, bundled=())
    elif asked.source == "conda":  # a rebuild of the same release may have cured it
        entry = replace(entry, executable_stack=False)
    return replace(entry, evidence="inferred")


def _as_compiled_by(cuda: str, kernels: Kernels) -> Kernels:
    """Leave out the targets that this CUDA's nvcc did not know. Its PTX is then for the last that remains."""

    def is_known(target: str) -> bool:
        generation = generation_of(target_capability(target))
        return not generation or numbers(generation.first_cuda) <= numbers(cuda)

    cubins, ptx = tuple(filter(is_known, kernels.cubins)), tuple(filter(is_known, kernels.ptx))
    return Kernels(cubins, ptx or (cubins[-1:] if kernels.ptx else ()))


def _is_comparable(entry: Build, asked: Build) -> bool:
    if entry.cuda is not None:
        return asked.cuda is None or major(entry.cuda) == major(asked.cuda)
    # TensorFlow's CPU wheels name a CUDA too. But where a vendor has GPU wheels, any index may mirror them.
    return _same_origin(entry, asked) and not (asked.cuda and frameworks()[asked.package].vendor)


def _distance(entry: Build, asked: Build) -> tuple[object, ...]:
    """A sort key that puts the entry most like `asked` first."""
    have, want = numbers(entry.version), numbers(asked.version)
    other_source, other_platform = entry.source != asked.source, entry.platform != asked.platform
    if asked.package == CUDNN:  # its releases differ more than its sources and platforms do
        other_major = have[:1] != want[:1]
        return other_major, _gap(have[:2], want[:2]), other_platform, _gap(have, want), other_source
    return (
        (entry.source == "conda") != (asked.source == "conda"),
        other_platform,
        other_source and asked.cuda is None,
        have[:2] != want[:2],
        not _same_cuda(entry, asked),
        other_source,
        _gap(have[:2], want[:2]),
        entry.evidence != "measured",
        _gap(have, want),
    )


def _gap(have: tuple[int, ...], want: tuple[int, ...]) -> tuple[int, ...]:
    """A sort key for versions. Earlier ones come first, as builds are measured where something changes."""
    return (1, *have) if have > want else (0, *(-part for part in have))


def _same_origin(entry: Build, asked: Build) -> bool:
    return (entry.source, entry.platform) == (asked.source, asked.platform)


def _same_cuda(entry: Build, asked: Build) -> bool:
    return entry.cuda is None or asked.cuda is None or _starts_with(entry.cuda, asked.cuda)


def describes(entry: Build, asked: Build) -> bool:
    """Whether `asked` is the entry's own build, or a release in its series."""
    return (
        _same_origin(entry, asked) and _starts_with(asked.version, entry.version) and _same_cuda(entry, asked)
    )


def _starts_with(version: str, start: str) -> bool:
    return numbers(version)[: len(numbers(start))] == numbers(start)
