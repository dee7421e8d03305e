"""What is known about the builds of packages that are not frameworks: cached scans, then shipped rows."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from functools import cache
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from conda_gpuenv.catalog import as_fields, package_files, read_data
from conda_gpuenv.catalog.classify import classify, cuda_in
from conda_gpuenv.catalog.lookup import DIGEST_LENGTH, SCANNER, from_row, measured_builds, to_row
from conda_gpuenv.catalog.packages import package_named
from conda_gpuenv.models.build import Build, Source
from conda_gpuenv.models.versions import major
from conda_gpuenv.storage import recall, remember


def find_package_build(
    name: str, version: str, source: Source, platform: str, identities: Collection[str] = ()
) -> Build | None:
    """Return the scan of that very file, else the shipped row for the version, else documents and name.

    None means that nothing is known, or that a scan found no GPU code: `is_scanned` tells which.
    """
    blank = blank_build(name, version, source, platform, identities)
    documented = with_documents(replace(blank, evidence="documented", covers=""))
    if cached := _cached_row(identities):
        return with_documents(replace(from_row(blank.package, "measured", cached), **_labels(blank)))
    if cached is not None:  # it holds no GPU code, though it may compile some as it runs
        return documented if documented.reference else None
    if not is_judged(name):
        return None
    rows = _measured_rows(blank)
    digests = {identity[:DIGEST_LENGTH] for identity in identities}
    if same := next((row for row in rows if digests.intersection(row.identities)), None):
        return with_documents(replace(same, **_labels(blank)))
    # A conda release has many builds, and a local tag marks a build other than PyPI's.
    if source == "pypi" and "+" not in version:
        for row in rows:
            if _contains(row.covers, version):
                return with_documents(replace(row, evidence="inferred", **_labels(blank)))
    if source != "conda" and (cuda := cuda_in(name)):
        # A wheel's scan may yet show that it carries its own CUDA. A source package is not scanned in time.
        doubt = "That is by its name, until `create` or `lock` scans it." if identities else ""
        return replace(documented, cuda=f"{major(cuda)}.0", loads=("cudart",), from_name=True, doubt=doubt)
    return documented if documented.reference else None


def package_rows(name: str, source: Source, platform: str) -> list[Build]:
    """Every shipped row about a distribution. Each holds for the releases that its `covers` names."""
    blank = blank_build(name, "", source, platform)
    measured = _measured_rows(blank) if source == "pypi" and is_judged(name) else []
    documented = [replace(row, version=row.covers) for row in _documented_rows(blank)]
    return [*(replace(row, evidence="inferred") for row in measured), *documented]


def is_judged(name: str) -> bool:
    """Whether a package is worth scanning. Frameworks and NVIDIA's libraries have rules of their own."""
    info = classify(name)
    return not (info and (info.framework or info.is_nvidia)) and canonicalize_name(name) not in _cpu_only()


@cache
def _cpu_only() -> frozenset[str]:
    return frozenset(read_data("cpu-only.toml")["names"])


def is_scanned(identities: Collection[str]) -> bool:
    """Whether the cache holds a scan of one of these files, with or without GPU code."""
    return _cached_row(identities) is not None


def remember_scan(identities: Collection[str], build: Build | None) -> None:
    """Cache a scan's result. A newer release of the plugin scans again."""
    for identity in identities:
        remember("packages", [SCANNER, identity], to_row(build) if build else {})


def blank_build(
    name: str, version: str, source: Source, platform: str, identities: Collection[str] = ()
) -> Build:
    """A build of which only the name and version are known."""
    package = package_named(name)
    return Build(
        package.name if package else canonicalize_name(name),
        version.partition("+")[0],
        source,
        platform,
        cuda=None,
        identities=tuple(identities),
        distribution=name if source == "conda" else canonicalize_name(name),
        covers=f"=={version}" if _contains("", version) else "",
        framework=package.extends if package else None,
    )


def with_documents(build: Build) -> Build:
    """Add what the package's makers say about this release and its binaries do not show."""
    for row in _documented_rows(build):
        if _contains(row.covers, build.version):
            build = replace(
                build,
                covers=",".join(filter(None, [build.covers, row.covers])),
                oldest_gpu=row.oldest_gpu or build.oldest_gpu,
                framework_versions=row.framework_versions or build.framework_versions,
                optional=build.optional and not row.framework_versions,
                reference=build.reference or row.reference,
            )
    return build


def _documented_rows(asked: Build) -> list[Build]:
    rows = []
    for table in package_files().get(asked.package, {}).get("releases", ()):
        values = as_fields(table)
        if values.pop("source", asked.source) == asked.source:
            rows.append(replace(asked, evidence="documented", covers=values.pop("versions"), **values))
    return rows


def _measured_rows(asked: Build) -> list[Build]:
    origin = (asked.distribution, asked.source, asked.platform)
    known = measured_builds(asked.package) if asked.package in package_files() else ()
    return [row for row in known if (row.distribution, row.source, row.platform) == origin]


def _cached_row(identities: Collection[str]) -> dict[str, Any] | None:
    rows = (recall("packages", [SCANNER, identity]) for identity in identities)
    return next((row for row in rows if row is not None), None)


def _labels(asked: Build) -> dict[str, Any]:
    return {"version": asked.version, "source": asked.source, "identities": asked.identities}


def _contains(versions: str, version: str) -> bool:
    try:
        return SpecifierSet(versions).contains(Version(version), prereleases=True)
    except InvalidVersion:  # conda allows versions that PyPI does not
        return False
