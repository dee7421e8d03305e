"""Find a framework's builds for one platform in conda's channels, the user's indexes and the vendors' own."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property, partial, reduce
from pathlib import Path
from urllib.parse import unquote

from conda.models.channel import Channel
from packaging.version import Version

from conda_gpuenv.catalog.frameworks import Framework, Vendor, WheelFamily
from conda_gpuenv.indexes.index import IndexFile, configured_files, linked_files, project_files, served_size
from conda_gpuenv.indexes.metadata import Metadata, read_metadata
from conda_gpuenv.indexes.network import Network, local_path, with_credentials
from conda_gpuenv.indexes.vendors import TIMEOUT_SECONDS, vendor_files, vendor_pages
from conda_gpuenv.models.findings import Code, Refusal
from conda_gpuenv.models.machine import Machine
from conda_gpuenv.models.plan import NoSolution
from conda_gpuenv.models.spec import Spec
from conda_gpuenv.models.versions import numbers, series
from conda_gpuenv.resolve.candidates.candidate import (
    Candidate,
    conda_candidates,
    needing_glibc_of,
    wheel_candidates,
    wheel_version,
    with_metadata,
)
from conda_gpuenv.resolve.candidates.vendor_access import VendorAccess
from conda_gpuenv.resolve.conda.channel_policy import check_channels, configured_channels
from conda_gpuenv.resolve.conda.solver import CondaIndex
from conda_gpuenv.resolve.hashes import hashes_by_name
from conda_gpuenv.resolve.requirements import FrameworkRequirement
from conda_gpuenv.resolve.wheel_tags import best_wheel, is_for_platform
from conda_gpuenv.spec.requirements import parse_conda
from conda_gpuenv.threads import in_threads

_OLDEST_PYTHON = (3, 6)  # that the in-process loader runs on


class CandidateFinder:
    def __init__(
        self, spec: Spec, network: Network, platform: str, *, ask_vendors: bool, cached: bool = False
    ) -> None:
        self.network, self.platform = network, platform
        dependencies = [parse_conda(line) for line in spec.conda]
        named = [dependency.channel for dependency in dependencies if dependency.channel]
        adds_configured = spec.sources.adds_channels or not spec.sources.channels
        channels = [*spec.sources.channels, *(configured_channels() if adds_configured else ())]
        channels = list(dict.fromkeys([*(channels or ["conda-forge"]), *named]))
        check_channels(channels)
        self.conda = CondaIndex(channels, platform, cached=cached)
        self.vendors = VendorAccess(spec, network, platform, enabled=ask_vendors)
        self._spec, self._hashes = spec, hashes_by_name(spec)
        self._found: dict[tuple[FrameworkRequirement, bool], list[Candidate]] = {}
        self._listed: dict[tuple[str, str, str | None], list[Candidate]] = {}
        self._releases: dict[tuple[str, str], dict[Version, list[IndexFile]]] = {}

    @cached_property
    def pythons(self) -> dict[str, list[str]]:
        """Each Python series, newest first, with its releases."""
        versions = {p.version for p in self.conda.packages("python") if p.version.replace(".", "").isdigit()}
        found: dict[str, list[str]] = {}
        for version in sorted(versions, key=numbers, reverse=True):
            if numbers(version) >= _OLDEST_PYTHON:
                found.setdefault(series(version), []).append(version)
        return found

    def prefetch(self, requirements: Iterable[FrameworkRequirement]) -> None:
        """Read conda's channels and the frameworks' index pages at the same time."""
        listed = [
            requirement.framework
            for requirement in requirements
            if "pypi" in requirement.sources and not requirement.wheel
        ]
        readers: list[Callable[[], object]] = [partial(self._candidates, each, "pypi") for each in listed]
        readers.append(partial(self.conda.packages, "python"))
        in_threads(lambda read: read(), readers)

    def find(self, requirement: FrameworkRequirement, *, cpu: bool) -> list[Candidate]:
        """Every build that the requirement admits, in no order. With `cpu`, the CPU twins too."""
        if (requirement, cpu) not in self._found:
            self._found[requirement, cpu] = self._find(requirement, cpu=cpu)
        return self._found[requirement, cpu]

    def _find(self, requirement: FrameworkRequirement, *, cpu: bool) -> list[Candidate]:
        if requirement.wheel:
            return self._given_wheel(requirement)
        framework = requirement.framework
        if requirement.conda_spec:
            packages = self.conda.packages_matching(requirement.conda_spec)
            found = list(conda_candidates(framework, packages, "conda", self.platform))
        elif requirement.wheel_name:
            found = self._candidates(framework, requirement.wheel_name)
        else:
            kinds = sorted(requirement.sources)
            if cpu and "pypi" in kinds:
                kinds.append("cpu")
            cuda = "cpu" if cpu else requirement.cuda
            found = [c for kind in kinds for c in self._candidates(framework, kind, cuda)]
        hashed = [c for c in found if self._hashes.get(c.wheel_name, set()) & set(c.build.identities)]
        found = hashed or found
        prereleases = bool(requirement.version.prereleases) or self._spec.sources.prereleases
        # What is older than the framework's data file describes is planned only on demand.
        oldest = Version(framework.oldest)
        admitted = [
            candidate
            for candidate in found
            if requirement.version.contains(candidate.build.version, prereleases=prereleases)
        ]
        return [c for c in admitted if c.version >= oldest] or admitted

    def with_metadata(self, candidate: Candidate, machine: Machine) -> Candidate:
        """Return the candidate with what its wheel's requirements add."""
        python = next(filter(candidate.runs_on_python, self.pythons), "")
        file = python and best_wheel(candidate.wheels, python, self.platform, None)
        if not file or not candidate.family or candidate.vendor in self.vendors.unreachable:
            return candidate
        try:
            metadata = self.metadata(candidate, file)
        except NoSolution:
            return candidate
        alongside = [self.releases(name).get(candidate.version, ()) for name in candidate.family.alongside]
        candidate = with_metadata(candidate, metadata, python, machine)
        return replace(candidate, build=reduce(needing_glibc_of, alongside, candidate.build))

    def metadata(self, candidate: Candidate, file: IndexFile) -> Metadata:
        """Read a file of the candidate's index. Raise NoSolution if a vendor lists and does not serve it."""
        with self.vendors.reading(candidate.vendor):
            return read_metadata(self.network, file)

    def size(self, candidate: Candidate, file: IndexFile) -> int:
        """The file's size. Asking a vendor for it also shows that the file itself can be downloaded."""
        with self.vendors.reading(candidate.vendor):
            return served_size(self.network, file) if candidate.vendor else file.size

    def extension_releases(self, candidate: Candidate, name: str) -> dict[Version, list[IndexFile]]:
        with self.vendors.reading(candidate.vendor):
            return self.releases(name, candidate.origin)

    def forget_builds(self) -> None:
        self._found.clear()
        self._listed.clear()

    def releases(self, name: str, origin: str = "index") -> dict[Version, list[IndexFile]]:
        """A project's wheels for this platform, newest release first."""
        if (name, origin) not in self._releases:
            self._releases[name, origin] = self._read_releases(name, origin)
        return self._releases[name, origin]

    def _read_releases(self, name: str, origin: str) -> dict[Version, list[IndexFile]]:
        is_vendor = origin not in ("index", "url")
        files = (
            vendor_files(self.network, origin, name) if is_vendor else configured_files(self.network, name)
        )
        found: dict[Version, list[IndexFile]] = {}
        for file in files:
            version = is_for_platform(file.filename, self.platform) and wheel_version(file.filename)
            if version and (self._spec.sources.prereleases or not version.is_prerelease) and not file.yanked:
                found.setdefault(version, []).append(file)
        return dict(sorted(found.items(), reverse=True))

    def _candidates(self, framework: Framework, kind: str, cuda: str | None = None) -> list[Candidate]:
        key = framework.name, kind, cuda if kind == "vendor" else None
        if key not in self._listed:
            unique: dict[frozenset[str], Candidate] = {}  # mirrors of one another list the same files
            for candidate in self._list(framework, kind, cuda):
                unique.setdefault(frozenset(candidate.build.identities), candidate)
            self._listed[key] = list(unique.values())
        return self._listed[key]

    def _list(self, framework: Framework, kind: str, cuda: str | None) -> Iterator[Candidate]:
        """`kind` is a source, "cpu" for the CPU twin's wheels, or an old name of the framework's wheels."""
        if kind == "conda":
            packages = self.conda.packages(framework.conda.name)
            yield from conda_candidates(framework, packages, "conda", self.platform)
        elif kind == "vendor":
            vendors = self.vendors.for_framework(framework)
            for found in in_threads(lambda vendor: self._from_vendor(framework, vendor, cuda), vendors):
                yield from found
        else:
            families = [f for f in framework.wheels if kind == (f.name if f.on_request else "pypi")]
            if kind == "cpu" and framework.cpu_wheel:
                families = [WheelFamily(framework.cpu_wheel)]
            settings = self.network.settings
            for family in families:
                # Page by page, so that a private wheel is never taken for the public one of its version.
                pages = [linked_files(self.network, page, family.name) for page in settings.find_links]
                pages += [project_files(self.network, index, family.name) for index in settings.indexes]
                for files in pages:
                    yield from wheel_candidates(framework, family, files, "index", self.platform)

    def _from_vendor(self, framework: Framework, vendor: Vendor, cuda: str | None) -> list[Candidate]:
        if vendor.channel and self._spec.options.override_channels:
            return []
        try:
            if vendor.channel:
                return self._from_vendor_channel(framework, vendor)
            family = framework.wheels[0]
            pages = vendor_pages(self.network, vendor, family.name, self.platform, cuda)
            return [
                candidate
                for origin, files in pages.items()
                for candidate in wheel_candidates(framework, family, files, origin, self.platform)
            ]
        except Refusal as refusal:
            self.vendors.give_up(vendor.key, refusal)
            return []

    def _from_vendor_channel(self, framework: Framework, vendor: Vendor) -> list[Candidate]:
        channel = self.network.settings.vendor_mirrors.get(vendor.key, vendor.channel)
        check_channels([channel])
        base = channel.rstrip("/") if "${" in channel else Channel(channel).base_url
        listing = f"{base}/noarch/repodata.json"
        if not local_path(listing):  # conda itself would retry for a minute
            self.network.get(listing, accept=(404,), within=TIMEOUT_SECONDS).close()
        index = CondaIndex([channel], self.platform)
        packages = index.packages(framework.conda.name)
        self.conda.adopt(index, framework.conda.name)
        return list(conda_candidates(framework, packages, "vendor", self.platform))

    def _given_wheel(self, requirement: FrameworkRequirement) -> list[Candidate]:
        location, _, fragment = requirement.wheel.partition("#")
        if path := local_path(location):
            path = Path(self._spec.folder, path.expanduser()).resolve()
            if not path.is_file():
                hint = f"Correct the path in {self._spec.place('dependencies.pip')}."
                raise Refusal.of(Code.INVALID_SPEC, f"The wheel {path} does not exist.", hint)
            location = path.as_uri()
        filename = unquote(with_credentials(location).partition("?")[0].rpartition("/")[2])
        file = IndexFile(filename, location, fragment.partition("sha256=")[2])
        name = filename.partition("-")[0].replace("_", "-").lower()
        family = next(family for family in requirement.framework.wheels if family.name == name)
        return list(wheel_candidates(requirement.framework, family, [file], "url", self.platform))
