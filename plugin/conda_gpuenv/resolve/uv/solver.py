"""The adapter for uv: resolve pip requirements for any machine, around what is already decided."""

from __future__ import annotations

import logging
import os
import sys
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import tomli_w
from packaging.requirements import Requirement
from packaging.version import Version

from conda_gpuenv.credentials import conceal_link, expand
from conda_gpuenv.indexes.index import IndexFile
from conda_gpuenv.indexes.network import Network, local_path, not_cached, requirement_with_credentials
from conda_gpuenv.indexes.stubs import Stub
from conda_gpuenv.indexes.uv import run_uv
from conda_gpuenv.machine.host import host_platform, planned_macos
from conda_gpuenv.models.findings import Refusal
from conda_gpuenv.models.machine import Machine, processor
from conda_gpuenv.models.pip_requirements import applicable, parse_requirements
from conda_gpuenv.models.plan import PipPackage
from conda_gpuenv.models.spec import FileRules
from conda_gpuenv.models.versions import numbers, series
from conda_gpuenv.processes import Finished
from conda_gpuenv.resolve.conflicts import PYTHON, Conflict, Kind, Unsolvable
from conda_gpuenv.resolve.hashes import preferring
from conda_gpuenv.resolve.releases import releases_of
from conda_gpuenv.resolve.uv.cached_pages import CachedPages
from conda_gpuenv.resolve.uv.file_rules import from_links, without_other_releases
from conda_gpuenv.resolve.uv.given_metadata import GivenMetadata
from conda_gpuenv.resolve.uv.problems import (
    SHOW_GAPS,
    check_indexes,
    conflict_in,
    has_lost_files,
    is_cache_fault,
    lacking_extras,
    lacks_the_network,
)
from conda_gpuenv.resolve.wheel_tags import best_wheel
from conda_gpuenv.resolve.wishes import Wish, solve_wishing
from conda_gpuenv.sources.metadata import Planned
from conda_gpuenv.storage import tomllib

log = logging.getLogger(__name__)

_UV_GLIBC = (17, 28, *range(31, 41))  # the only ones that uv takes as targets
_MOST_REFRESHES = 2


@dataclass(frozen=True)
class UvRequest:
    requirements: tuple[str, ...]
    python: str  # a full version
    constraints: tuple[str, ...] = ()
    stubs: tuple[Stub, ...] = ()  # each is the only version of its package
    offers: tuple[Stub, ...] = ()  # these stand beside the indexes' versions
    preferences: tuple[tuple[str, str], ...] = ()  # names and versions
    git: tuple[PipPackage, ...] = ()  # the commits to keep
    only_binary: tuple[str, ...] = ()
    overrides: tuple[str, ...] = ()
    hashes: frozenset[str] = frozenset()  # of a release's files, one with such a SHA-256 is taken
    planned: Planned | None = None  # what the builds of source packages will meet

    @property
    def preferred(self) -> dict[str, str]:
        """The preferences among the indexes' own versions."""
        offered = {stub.name for stub in self.offers}
        return {name: version for name, version in self.preferences if version and name not in offered}

    @property
    def declared(self) -> list[str]:
        """Its own requirements, and those of its stubs."""
        return [*self.requirements, *(line for stub in self.stubs for line in stub.requirements)]

    def within(self, *constraints: str) -> UvRequest:
        return replace(self, constraints=(*self.constraints, *constraints))


@dataclass(frozen=True)
class UvSolution:
    packages: tuple[PipPackage, ...] = ()  # without the stubs
    versions: Mapping[str, Version] = field(default_factory=dict)  # with the stubs
    lacking_extras: frozenset[str] = frozenset()  # the stubs that were asked for an extra


class UvSolver:
    def __init__(self, network: Network, folder: Path, rules: FileRules | None = None) -> None:
        """Relative paths in requirements start at `folder`."""
        self._network, self._folder, self._rules = network, folder, rules or FileRules()
        self._pages = CachedPages(network)
        self._results: dict[object, UvSolution | Conflict] = {}
        self._sources = GivenMetadata(network, folder)

    def solve(self, request: UvRequest, machine: Machine, expected: Mapping[str, str]) -> UvSolution:
        """Raises Unsolvable. `expected` are versions that are installed, or that the indexes just offered."""
        if not request.requirements:
            return UvSolution()
        solve = partial(self._solve_once, machine=machine, expected=expected)
        is_one = len(self._network.settings.indexes) < 2
        return solve(request) if is_one else _keeping_preferences(solve, request)

    def _solve_once(self, request: UvRequest, machine: Machine, expected: Mapping[str, str]) -> UvSolution:
        """Offline where that gives the same answer."""
        request = request.within(*without_other_releases(self._network, self._rules.only_links))
        request = replace(request, only_binary=(*request.only_binary, *self._rules.only_binary))
        if machine.platform != host_platform():
            request = replace(request, only_binary=(":all:",))
        key = (request, _uv_platform(machine))
        if key not in self._results:
            cached = self._from_the_cache(request, machine, expected)
            self._results[key] = cached or self._online(request, machine)
        if isinstance(result := self._results[key], Conflict):
            raise Unsolvable(result)
        return result

    def _online(self, request: UvRequest, machine: Machine) -> UvSolution | Conflict:
        result = self._compile(request, machine, offline=False)
        self._pages.note_fetched(result.packages if isinstance(result, Conflict) else result.versions)
        return result

    def _from_the_cache(
        self, request: UvRequest, machine: Machine, expected: Mapping[str, str]
    ) -> UvSolution | Conflict | None:
        """uv's answer offline stands if it lacked nothing, and the pages that could change it are current."""
        if self._network.settings.offline or not (expected or self._pages.read):
            return None
        ours = {PYTHON, *(stub.name for stub in (*request.stubs, *request.offers))}
        doubtful = {each.name for each in _from_indexes(request, machine)} - ours - expected.keys()
        with suppress(Refusal):
            for _ in range(_MOST_REFRESHES):
                if not self._pages.are_current(doubtful):  # these pages are few beside all the others
                    self._online(_narrowed(request, machine, doubtful - self._pages.read), machine)
                result = self._compile(request, machine, offline=True)
                if isinstance(result, Conflict):
                    stands = result.kind is Kind.WHEELS and self._pages.are_current(result.packages - ours)
                    return result if stands else None
                # A release may have gained its wheel since.
                changed = [
                    p for p in result.packages if expected.get(p.name) != p.version or p.kind == "sdist"
                ]
                if any(p.origin != "index" and p.name not in self._pages.read for p in changed):
                    return None
                if self._pages.are_current(doubtful := {p.name for p in changed}):
                    return result
        return None

    def needs_a_compiler(self, package: PipPackage) -> bool:
        """Whether it is the source of a release whose wheels are for other Pythons or platforms."""
        if package.kind != "sdist" or package.origin != "index" or package.name in self._rules.no_binary:
            return False
        release = releases_of(self._network, package.name).get(Version(package.version))
        return bool(release and release.has_platform_wheels)

    def _compile(self, request: UvRequest, machine: Machine, *, offline: bool) -> UvSolution | Conflict:
        with tempfile.TemporaryDirectory(prefix="gpuenv-") as scratch:
            folder = Path(scratch)
            offers, output = folder / "offers.html", folder / "pylock.toml"
            offers.write_text("".join(f'<a href="{s.write(folder).as_uri()}"></a>' for s in request.offers))
            arguments = _compile_arguments(request, machine, output)
            arguments += [f"--no-binary={name}" for name in self._rules.no_binary]
            settings = self._network.settings
            if settings.prereleases:
                arguments.append("--prerelease=allow")
            settings = replace(
                settings, find_links=(*settings.find_links, str(offers)), offline=offline or settings.offline
            )
            planned = request.planned or Planned.of(request.python, None, None, machine, {})
            environ = os.environ | (SHOW_GAPS if offline else {})
            if machine.is_mac:
                environ["MACOSX_DEPLOYMENT_TARGET"] = planned_macos()

            def run(lines: list[str], options: list[str], *, cached: bool = True) -> Finished:
                stdin = "\n".join(map(requirement_with_credentials, lines))
                command = [*arguments, *options, *([] if cached else ["--no-cache-dir"])]
                used = settings if cached else replace(settings, retries=0)
                call = partial(run_uv, command, used, stdin=stdin, cwd=self._folder, environ=environ)
                if has_lost_files((done := call()).stderr):
                    for stub in (*request.stubs, *request.offers):
                        os.utime(stub.write(folder))  # uv then unpacks it again
                    return call()
                return done

            done = self._sources.compile(request.requirements, planned, folder, run)
            if done.returncode and not settings.offline and is_cache_fault(done.returncode, done.stderr):
                done = self._sources.compile(
                    request.requirements, planned, folder, partial(run, cached=False)
                )
            if offline and lacks_the_network(done.stderr):
                raise not_cached("The package index")
            if done.returncode:
                check_indexes(self._network, done.stderr)
                foreign = machine.platform if machine.platform != host_platform() else None
                failure = conflict_in(done.stderr, done.returncode, (s.name for s in request.stubs), foreign)
                log.debug("uv, for Python %s: %s", request.python, failure.findings[0].message)
                return failure
            log.debug("uv, for Python %s: solved", request.python)
            entries = tomllib.loads(output.read_text(encoding="utf-8")).get("packages", [])
            stubbed = {(s.name, Version(s.version)) for s in (*request.stubs, *request.offers)}
            versions = {entry["name"]: Version(entry.get("version", "0")) for entry in entries}
            real = [entry for entry in entries if (entry["name"], versions[entry["name"]]) not in stubbed]
            for entry in real:
                if entry["name"] in self._rules.no_binary and "sdist" in entry:
                    entry.pop("wheels", None)
            packages = tuple(
                from_links(self._network, p, request.python, machine)
                if p.name in self._rules.only_links and p.origin == "index"
                else p
                for p in (_package(entry, folder, request, machine) for entry in real)
            )
            if self._sources.review(packages, planned):
                return self._compile(request, machine, offline=offline)
            return UvSolution(packages, versions, lacking_extras(done.stderr))


def _from_indexes(request: UvRequest, machine: Machine) -> list[Requirement]:
    """What the request and its stubs ask of the indexes."""
    asked = applicable(parse_requirements(request.declared), series(request.python), machine)
    return [each for each in asked if not each.url]


def _narrowed(request: UvRequest, machine: Machine, names: set[str]) -> UvRequest:
    """The request for `names` alone. Paths and URLs stay, or an index would be asked for their names."""
    direct = [line for line in request.requirements if all(each.url for each in parse_requirements([line]))]
    asked = _from_indexes(request, machine)
    lines = [*direct, *(str(each) for each in asked if each.name in names), *sorted(names)]
    narrow = replace(request, requirements=tuple(lines))
    return narrow.within(*(f"{each.name}{each.specifier}" for each in asked if each.specifier))


def _keeping_preferences(solve: Callable[[UvRequest], UvSolution], request: UvRequest) -> UvSolution:
    """uv rules a preferred version out if the first index that lists it has no wheel that fits."""
    try:
        solution = solve(request)
    except Unsolvable as failure:
        if not failure.conflict.names(*request.preferred):
            raise
        of_offers = tuple(each for each in request.preferences if each[0] not in request.preferred)
        solution = solve(replace(request, preferences=of_offers))
    solved = {package.name: package.version for package in solution.packages if package.origin == "index"}
    preferred = {name: version for name, version in request.preferred.items() if name in solved}
    if preferred.items() <= solved.items():
        return solution
    asked = {each.name for each in parse_requirements(request.requirements)}
    floors = [f"{name}>={solved[name]}" for name in solved if name in asked - preferred.keys()]
    others = tuple(each for each in request.preferences if each[0] not in preferred)
    loose = replace(request, preferences=others).within(*floors)
    wishes = [Wish(name, f"{name}=={version}") for name, version in preferred.items()]
    return solve_wishing(lambda pins: solve(loose.within(*pins)), wishes)[0]


def _compile_arguments(request: UvRequest, machine: Machine, output: Path) -> list[str]:
    """Write the request's input files beside `output`, and return the `uv pip compile` that reads them."""
    constraints, overrides = output.with_name("constraints.txt"), output.with_name("overrides.txt")
    stubs = [f"{stub.name} @ {stub.write(output.parent).as_uri()}" for stub in request.stubs]
    constraints.write_text("\n".join([*stubs, *request.constraints]), encoding="utf-8")
    # uv prefers the versions that its output file already holds.
    preferred: list[dict[str, Any]] = [
        {"name": name, "version": version} for name, version in request.preferences if version
    ]
    preferred += [_kept_commit(package) for package in request.git if package.ref]
    output.write_text(tomli_w.dumps({"lock-version": "1.0", "created-by": "gpuenv", "packages": preferred}))
    arguments = ["pip", "compile", "-", "--constraints", str(constraints), "--output-file", str(output)]
    arguments += ["--python", sys.executable, "--python-version", request.python, "--no-sources"]
    arguments += ["--python-platform", _uv_platform(machine)]
    arguments += [f"--only-binary={name}" for name in request.only_binary]
    if request.overrides:
        overrides.write_text("\n".join(request.overrides), encoding="utf-8")
        arguments += ["--overrides", str(overrides)]
    return arguments


def _kept_commit(package: PipPackage) -> dict[str, Any]:
    repository, _, commit = package.url.partition("#")[0].rpartition("@")
    vcs = {"type": "git", "url": expand(repository).removeprefix("git+"), "commit-id": commit}
    if package.ref != "HEAD":
        vcs["requested-revision"] = package.ref
    return {"name": package.name, "vcs": vcs}


def _uv_platform(machine: Machine) -> str:
    if machine.is_windows:
        return "x86_64-pc-windows-msvc"
    if machine.is_mac:
        return f"{processor(machine.platform).replace('arm64', 'aarch64')}-apple-darwin"
    glibc = numbers(machine.glibc)[1] if machine.glibc else _UV_GLIBC[-1]
    minor = max((minor for minor in _UV_GLIBC if minor <= glibc), default=_UV_GLIBC[0])
    return f"{processor(machine.platform)}-manylinux_2_{minor}"


def _package(entry: Mapping[str, Any], folder: Path, request: UvRequest, machine: Machine) -> PipPackage:
    """Read one package of a pylock.toml."""
    name, version = entry["name"], entry.get("version", "")
    if vcs := entry.get("vcs"):
        inside = f"#subdirectory={vcs['subdirectory']}" if vcs.get("subdirectory") else ""
        url = f"git+{conceal_link(vcs['url'])}@{vcs['commit-id']}{inside}"
        return PipPackage(
            name, version, "git", url=url, origin="url", ref=vcs.get("requested-revision", "HEAD")
        )
    if directory := entry.get("directory"):
        path = str((folder / directory["path"]).resolve())
        kind: Any = "editable" if directory.get("editable") else "directory"
        return PipPackage(name, version, kind, url=path, origin="url")
    wheels = [_file(wheel, folder) for wheel in entry.get("wheels", ())]
    sdists = [_file(entry["sdist"], folder)] if "sdist" in entry else []
    wheels = [file for file in preferring(request.hashes, [*wheels, *sdists]) if file not in sdists]
    file = best_wheel(wheels, series(request.python), machine.platform, machine.glibc)
    file = file or _file(entry.get("archive") or entry.get("sdist") or entry["wheels"][0], folder)
    kind = "wheel" if file.filename.endswith(".whl") else "sdist"
    origin = "url" if "archive" in entry else "index"
    return PipPackage(name, version, kind, file.filename, file.sha256, file.size, file.url, origin)


def _file(entry: Mapping[str, Any], folder: Path) -> IndexFile:
    url = entry["url"] if "url" in entry else (folder / entry["path"]).resolve().as_uri()
    path = local_path(url)
    filename = path.name if path else unquote(urlsplit(url).path.rpartition("/")[2])
    sha256 = entry.get("hashes", {}).get("sha256", "")
    return IndexFile(filename, conceal_link(url), sha256, entry.get("size", 0))
