"""Measure builds for the catalog. Each package is downloaded, scanned and deleted in turn.

./dev run python tools/measure.py torch 2.16.0 --platform linux-64
./dev run python tools/measure.py cudnn 9.20.0.48 --source conda
./dev run python tools/measure.py paddle    # again, each Paddle build in the catalog
./dev run python tools/measure.py vllm --oldest 0.2 --platform linux-64    # not a framework: every release
"""

from __future__ import annotations

import argparse
import json
import re
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from packaging.utils import parse_wheel_filename
from packaging.version import Version

from conda_gpuenv.catalog.classify import cuda_in
from conda_gpuenv.catalog.cuda import majors
from conda_gpuenv.catalog.frameworks import frameworks
from conda_gpuenv.catalog.libraries import components
from conda_gpuenv.catalog.lookup import (
    DIGEST_LENGTH,
    describes,
    known_builds,
    measured_builds,
    measured_file,
    to_row,
)
from conda_gpuenv.catalog.package_builds import blank_build
from conda_gpuenv.catalog.packages import packages
from conda_gpuenv.indexes.download import Checksum, download
from conda_gpuenv.indexes.index import IndexFile, project_files
from conda_gpuenv.indexes.metadata import open_file
from conda_gpuenv.indexes.network import Network
from conda_gpuenv.indexes.settings import read_pip_settings
from conda_gpuenv.models.build import CUDNN, Build
from conda_gpuenv.models.findings import Refusal
from conda_gpuenv.models.machine import PLATFORMS
from conda_gpuenv.models.versions import numbers
from conda_gpuenv.scan.archives import archive_members, members
from conda_gpuenv.scan.framework_builds import scan_build
from conda_gpuenv.scan.measurement import measure_package
from conda_gpuenv.storage import write_atomically

_WHEEL_TAGS = {"linux-64": "linux.*_x86_64", "linux-aarch64": "linux.*_aarch64", "win-64": "win_amd64"}


class Release(NamedTuple):
    """One build: for each package that holds a part of it, its files for every Python."""

    cuda: str | None
    packages: dict[str, list[IndexFile]]


def wheel_releases(network: Network, framework: str, version: str, platform: str) -> Iterator[Release]:
    families: list[tuple[str | None, list[str]]]
    if framework == CUDNN:
        families = [
            (str(cuda), [name]) for cuda in majors() if (name := components()[CUDNN].wheel_name(cuda))
        ]
    else:
        families = [
            (family.cuda, [family.name, *(name for name in family.alongside if "cuda" in name)])
            for family in frameworks()[framework].wheels
            if not family.on_request
        ]
    for cuda, names in families:
        by_version: dict[str, dict[str, list[IndexFile]]] = defaultdict(lambda: defaultdict(list))
        for name in names:
            for file in project_files(network, network.settings.indexes[0], name):
                if re.search(rf"{_WHEEL_TAGS[platform]}\.whl$", file.filename):
                    found = parse_wheel_filename(file.filename)[1]
                    if found.base_version == version and not found.is_prerelease:
                        by_version[str(found)][name].append(file)
        yield from (Release(cuda, parts) for parts in by_version.values() if len(parts) == len(names))


def conda_index(channel: str, platform: str) -> Any:
    from conda.api import SubdirData
    from conda.base.context import context
    from conda.models.channel import Channel

    context.__init__()
    return SubdirData(Channel(f"{channel}/{platform}"))


def conda_releases(framework: str, version: str, platform: str, channel: str) -> Iterator[Release]:
    index = conda_index(channel, platform)
    names = ("cudnn", "libcudnn") if framework == CUDNN else frameworks()[framework].conda.packages
    builds: dict[tuple[str, int], dict[str, list[IndexFile]]] = defaultdict(lambda: defaultdict(list))
    for name in names:
        for record in index.query(f"{name}=={version}"):
            if cuda := conda_cuda(record):
                file = IndexFile(record.fn, record.url, record.sha256, record.size)
                builds[cuda, record.build_number][name].append(file)
    return (Release(cuda, parts) for (cuda, _), parts in builds.items())


def conda_cuda(record: Any) -> str | None:
    """The CUDA that tells a record from the other variants of its version; None for a CPU build."""
    from conda.models.match_spec import MatchSpec

    if named := cuda_in(record.build):
        return named
    for spec in (*record.depends, *record.constrains):
        if floor := re.match(r"(?:cuda-version|cudatoolkit) \D*((\d+)(?:\.\d+)?)", spec):
            return floor[2] if MatchSpec(spec).version.match(f"{floor[2]}.99") else floor[1]
    return None


def expectation(blank: Build) -> Build:
    """Only a document may fill in what the files leave out: a neighbour's figures would pass for measured."""
    for entry in known_builds(blank.package):
        if entry.evidence == "documented" and entry.cuda and describes(entry, blank):
            return replace(entry, version=blank.version)
    return blank


def measure(network: Network, expected: Build, parts: dict[str, list[IndexFile]]) -> Build:
    """Scan one file of each package. The files for other Pythons hold the same kernels."""
    chosen = [max(files, key=lambda file: (file.size, file.filename)) for files in parts.values()]
    digests = {file.sha256[:DIGEST_LENGTH] for files in parts.values() for file in files}
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, file.filename) for file in chosen]
        for file, path in zip(chosen, paths, strict=True):
            download(network.get, file.url, path, Checksum(file.sha256), lambda _: None)
        return scan_build(expected, paths, sorted(filter(None, digests)))


def save(build: Build) -> None:
    """Put the build in its data file, in place of an earlier measurement of the same files."""
    others = [b for b in measured_builds(build.package) if set(b.identities).isdisjoint(build.identities)]
    write_rows(build.package, [*others, build])


def write_rows(package: str, builds: list[Build]) -> None:
    builds.sort(key=lambda b: (b.source, b.platform, b.distribution, numbers(b.version), b.reference))
    rows = ",\n".join(json.dumps(to_row(each)) for each in builds)
    write_atomically(measured_file(package), f"[\n{rows}\n]\n")
    measured_builds.cache_clear()


def measure_all(args: argparse.Namespace, platforms: Sequence[str]) -> int:
    """Measure a package that is not a framework, and replace its rows for this source and platform."""
    package, source = args.package, args.source
    network = Network(read_pip_settings())
    entry = packages()[package]
    count = 0
    for platform in platforms:
        for name in entry.conda_names if source == "conda" else sorted(entry.distributions):
            if source == "conda":
                rows = conda_rows(
                    network, conda_index(args.channel, platform).query(f"{name}>={args.oldest}"), platform
                )
            else:
                rows = wheel_rows(network, name, platform, args.oldest, args.versions)
            origin = (name, source, platform)
            others = [b for b in measured_builds(package) if (b.distribution, b.source, b.platform) != origin]
            if rows:
                write_rows(package, others + rows)
            count += len(rows)
    if not count:
        print(f"No build of {package} has anything to measure.", file=sys.stderr)
    return 0 if count else 1


def wheel_rows(network: Network, name: str, platform: str, oldest: str, only: Sequence[str]) -> list[Build]:
    """One row for each run of releases that hold the same GPU code. Only core libraries are fetched."""
    releases: dict[Version, list[IndexFile]] = defaultdict(list)
    for file in project_files(network, network.settings.indexes[0], name):
        # bitsandbytes' Linux wheels were once tagged for any platform.
        pattern = rf"({_WHEEL_TAGS[platform]}|any)" if platform == "linux-64" else _WHEEL_TAGS[platform]
        if re.search(rf"{pattern}\.whl$", file.filename):
            version = parse_wheel_filename(file.filename)[1]
            if version >= Version(oldest) and not version.is_prerelease:
                releases[version].append(file)
    versions = sorted(releases)
    scanned: dict[int, Build | None] = {}

    def facts(position: int) -> Build | None:
        if position not in scanned:
            # Beside a wheel for the platform, one for any is a fallback without the libraries.
            files = releases[versions[position]]
            files = [file for file in files if not file.filename.endswith("-any.whl")] or files
            blank = blank_build(name, str(versions[position]), "pypi", platform)
            with open_file(network, files[-1].url) as stream:
                build = measure_package(blank, partial(archive_members, stream, files[-1].filename))
            scanned[position] = build and as_row(build, files)
        row = scanned[position]
        return row and replace(row, version="", reference="", identities=())

    if only:
        for position in (versions.index(version) for version in map(Version, only) if version in releases):
            facts(position)
    else:
        bisect(0, len(versions) - 1, facts)
    rows = []
    for _, group in groupby(sorted(scanned), key=facts):
        run = list(group)
        if row := scanned[run[0]]:
            rows.append(replace(row, covers=f">={versions[run[0]]},<={versions[run[-1]]}"))
    return rows


def bisect(first: int, last: int, facts: Callable[[int], object]) -> None:
    """Call `facts` on both sides of each change. Releases between two that agree are taken to agree."""
    if first <= last and facts(first) != facts(last) and last - first > 1:
        middle = (first + last) // 2
        bisect(first, middle, facts)
        bisect(middle, last, facts)


def conda_rows(network: Network, records: Iterable[Any], platform: str) -> list[Build]:
    """One row for each build. Its files for other Pythons hold the same kernels."""
    builds = defaultdict(list)
    for record in records:
        depends = tuple(spec for spec in record.depends if not spec.startswith("python"))
        file = IndexFile(record.fn, record.url, record.sha256, record.size)
        builds[record.name, record.version, record.build_number, depends].append(file)
    rows = []
    for (name, version, *_), files in builds.items():
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, files[-1].filename)
            download(network.get, files[-1].url, path, Checksum(files[-1].sha256), lambda _: None)
            build = measure_package(blank_build(name, version, "conda", platform), partial(members, path))
        if build:
            rows.append(replace(as_row(build, files), covers=f"=={version}"))
    return rows


def as_row(build: Build, files: list[IndexFile]) -> Build:
    """Leave out what changes with every release: the solver reads the glibc and the pins by itself."""
    print(f"{build} ({build.source}, {build.platform}): {build.kernels or 'no kernels'}", flush=True)
    digests = tuple(sorted(file.sha256[:DIGEST_LENGTH] for file in files if file.sha256))
    return replace(
        build,
        reference=files[-1].filename,
        identities=digests,
        covers="",
        symbols=(),
        framework_versions="",
        glibc=None,
    )


def parse_arguments(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("package", choices=[*packages(), CUDNN])
    parser.add_argument(
        "versions",
        nargs="*",
        help="Default: a framework's that the catalog holds; another package's, by bisection.",
    )
    parser.add_argument("--source", choices=["pypi", "conda"], default="pypi")
    parser.add_argument("--platform", choices=PLATFORMS, action="append", help="Default: all. Repeatable.")
    parser.add_argument("--oldest", default="0", help="Not for frameworks: the first release to measure.")
    parser.add_argument("--channel", default="conda-forge")
    return parser.parse_args(arguments)


def main(arguments: list[str]) -> int:
    args = parse_arguments(arguments)
    platforms = args.platform or PLATFORMS
    if args.package != CUDNN and args.package not in frameworks():
        return measure_all(args, platforms)
    held = (
        (b.version, b.source, b.platform) for b in measured_builds(args.package) if b.platform in platforms
    )
    asked = [(version, args.source, platform) for version in args.versions for platform in platforms]
    network = Network(read_pip_settings())
    missing = set(args.versions)
    for version, source, platform in asked or dict.fromkeys(held):
        if source == "conda":
            found = conda_releases(args.package, version, platform, args.channel)
        else:
            found = wheel_releases(network, args.package, version, platform)
        for release in found:
            expected = expectation(Build(args.package, version, source, platform, release.cuda))
            build = measure(network, expected, release.packages)
            save(build)
            missing.discard(version)
            print(f"{build} ({source}, {platform}): {build.kernels or 'no GPU code'}", flush=True)
    if missing:
        print(f"No such build: {', '.join(sorted(missing))}", file=sys.stderr)
    return 1 if missing else 0


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except Refusal as refusal:
        sys.exit(str(refusal))
