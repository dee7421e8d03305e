"""The adapter for uv: resolve pip requirements for any machine, around what is already decided."""

from __future__ import annotations

import logging
import re
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import Enum
from pathlib import Path
from subprocess import CompletedProcess
from typing import Any
from urllib.parse import unquote, urlsplit

import tomli_w
from packaging.version import Version

from conda_gpuenv.credentials import conceal_link, expand
from conda_gpuenv.indexes.index import IndexFile, configured_files
from conda_gpuenv.indexes.network import Network, local_path, requirement_with_credentials
from conda_gpuenv.indexes.settings import IndexSettings
from conda_gpuenv.indexes.stubs import Stub
from conda_gpuenv.indexes.uv import check_indexes, run_uv
from conda_gpuenv.machine.host import host_platform, planned_macos
from conda_gpuenv.models.findings import Code, Refusal
from conda_gpuenv.models.machine import Machine, processor
from conda_gpuenv.models.plan import NoSolution, PipPackage
from conda_gpuenv.models.versions import numbers, series
from conda_gpuenv.resolve.explanations import uv_finding
from conda_gpuenv.resolve.hashes import preferring
from conda_gpuenv.resolve.wheel_tags import best_wheel
from conda_gpuenv.sources.metadata import MetadataBuilds
from conda_gpuenv.storage import tomllib

log = logging.getLogger(__name__)

_UV_GLIBC = (17, 28, *range(31, 41))  # the only ones that uv takes as targets
_NO_SOLUTION = 1  # uv's exit status where other versions might work; 2 is for all that stopped it trying
_MAX_RETRIES = 20
# uv has no other way to tell this.
_MISSING_EXTRA = re.compile(r"package `([\w.-]+) @ [^`]*` does not have an extra named")


class SourceBuilds(Enum):
    AVOID = "avoid"  # only releases that have no compiled wheels for any Python
    NEVER = "never"
    ALLOW = "allow"


@dataclass(frozen=True)
class UvRequest:
    requirements: tuple[str, ...]
    python: str  # a full version
    constraints: tuple[str, ...] = ()
    stubs: tuple[Stub, ...] = ()  # each is the only version of its package
    offers: tuple[Stub, ...] = ()  # these stand beside the indexes' versions
    preferences: tuple[tuple[str, str], ...] = ()  # names and versions
    git: tuple[PipPackage, ...] = ()  # the commits to keep
    source_builds: SourceBuilds = SourceBuilds.AVOID
    only_binary: tuple[str, ...] = ()
    overrides: tuple[str, ...] = ()
    hashes: frozenset[str] = frozenset()  # of a release's files, one with such a SHA-256 is taken


@dataclass(frozen=True)
class UvSolution:
    packages: tuple[PipPackage, ...] = ()  # without the stubs
    versions: Mapping[str, Version] = field(default_factory=dict)  # with the stubs
    lacking_extras: frozenset[str] = frozenset()  # the stubs that were asked for an extra


class UvSolver:
    def __init__(self, network: Network, folder: Path) -> None:
        """Relative paths in requirements start at `folder`."""
        self._network, self._folder = network, folder
        self._results: dict[object, UvSolution | NoSolution] = {}
        self._builds = MetadataBuilds(network)

    def solve(
        self, request: UvRequest, machine: Machine, expected: tuple[PipPackage, ...] = ()
    ) -> UvSolution:
        """Raises NoSolution. `expected` is what a looser request has just given."""
        if not request.requirements:
            return UvSolution()
        if expected and not self._network.settings.offline:
            # Its pages are in uv's cache, and a mirror may not let uv reuse them online.
            known = {(package.name, package.version) for package in expected}
            with suppress(Refusal):
                solution = self._prefer_wheels(request, machine, offline=True)
                if known.issuperset((package.name, package.version) for package in solution.packages):
                    return solution
        return self._keep_preferences(request, machine)

    def _keep_preferences(self, request: UvRequest, machine: Machine) -> UvSolution:
        """Solve, then pin each preferred version that uv gave up, where that helps.

        With several indexes, uv gives one up if the first that lists it has no wheel for this Python.
        """
        preferences = [(name, version) for name, version in request.preferences if version]

        def moved(solution: UvSolution) -> list[tuple[str, str]]:
            now = {p.name: p.version for p in solution.packages if p.origin == "index"}
            return [(name, version) for name, version in preferences if now.get(name, version) != version]

        solution = self._prefer_wheels(request, machine)
        if len(self._network.settings.indexes) < 2:
            return solution
        for pin in moved(solution)[:_MAX_RETRIES]:
            others = tuple(other for other in request.preferences if other != pin)
            pinned = replace(request, preferences=others, constraints=(*request.constraints, "==".join(pin)))
            with suppress(NoSolution):
                if len(moved(other := self._prefer_wheels(pinned, machine))) < len(moved(solution)):
                    request, solution = pinned, other
        return solution

    def _prefer_wheels(self, request: UvRequest, machine: Machine, *, offline: bool = False) -> UvSolution:
        policy = request.source_builds
        request = replace(request, source_builds=SourceBuilds.ALLOW)  # so that the policies share results
        if policy is SourceBuilds.NEVER or machine.platform != host_platform():
            request = replace(request, only_binary=(":all:",))
        while True:
            key = (request, _uv_platform(machine), offline)
            if key not in self._results:
                self._results[key] = self._compile(request, machine, offline=offline)
            result = self._results[key]
            if isinstance(result, NoSolution):
                raise result
            compiled = [package.name for package in result.packages if self.needs_a_compiler(package)]
            if policy is SourceBuilds.ALLOW or not compiled:
                return result
            request = replace(request, only_binary=(*request.only_binary, *compiled))

    def needs_a_compiler(self, package: PipPackage) -> bool:
        """Whether it is the source of a release whose wheels are for other Pythons or platforms."""
        if package.kind != "sdist" or package.origin != "index":
            return False
        names = (file.filename for file in configured_files(self._network, package.name))
        return any(f"-{package.version}-" in name and not name.endswith("-any.whl") for name in names)

    def _compile(self, request: UvRequest, machine: Machine, *, offline: bool) -> UvSolution | NoSolution:
        with tempfile.TemporaryDirectory(prefix="gpuenv-") as scratch:
            folder = Path(scratch)
            offers, output = folder / "offers.html", folder / "pylock.toml"
            offers.write_text("".join(f'<a href="{s.write(folder).as_uri()}"></a>' for s in request.offers))
            arguments = _compile_arguments(request, machine, output)
            settings = self._network.settings
            if settings.prereleases:
                arguments.append("--prerelease=allow")
            settings = replace(
                settings, find_links=(*settings.find_links, str(offers)), offline=offline or settings.offline
            )
            stdin = "\n".join(map(requirement_with_credentials, request.requirements))

            def run(settings: IndexSettings, *more: str) -> CompletedProcess[str]:
                options, environ = self._builds.options(folder, request.python), self._builds.environ()
                if machine.is_mac:
                    environ = {**environ, "MACOSX_DEPLOYMENT_TARGET": planned_macos()}
                command = [*arguments, *options, *more]
                return run_uv(command, settings, stdin=stdin, cwd=self._folder, environ=environ)

            done, stubs = run(settings), (*request.stubs, *request.offers)
            while done.returncode and self._builds.learn(done.stderr, stubs, request.python):
                done = run(settings)
            if done.returncode and not settings.offline and _is_cache_fault(done.returncode, done.stderr):
                done = run(replace(settings, retries=0), "--no-cache-dir")
            if done.returncode:
                failure = self._failure(done.stderr, done.returncode, request, machine)
                log.debug("uv, for Python %s: %s", request.python, failure.findings[0].message)
                return failure
            log.debug("uv, for Python %s: solved", request.python)
            entries = tomllib.loads(output.read_text(encoding="utf-8")).get("packages", [])
            stubbed = {(s.name, Version(s.version)) for s in stubs}
            versions = {entry["name"]: Version(entry.get("version", "0")) for entry in entries}
            real = [entry for entry in entries if (entry["name"], versions[entry["name"]]) not in stubbed]
            packages = tuple(_package(entry, folder, request, machine) for entry in real)
            return UvSolution(packages, versions, frozenset(_MISSING_EXTRA.findall(done.stderr)))

    def _failure(self, output: str, status: int, request: UvRequest, machine: Machine) -> NoSolution:
        """Raises Refusal instead, where no other choice of versions would help."""
        check_indexes(self._network, output)
        finding = uv_finding(output, status, (stub.name for stub in request.stubs))
        if finding.code is Code.SOURCE_UNREACHABLE:
            raise Refusal(finding)
        if machine.platform != host_platform() and re.search("no usable wheels|is disabled", finding.message):
            hint = (
                f"It needs a build, which cannot be done here for {machine.platform}. "
                f"Plan on a {machine.platform} machine, or offer a wheel for it through find-links."
            )
            finding = replace(finding, hint=hint)
        return NoSolution(finding)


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


def _is_cache_fault(status: int, output: str) -> bool:
    """Whether a damaged entry of uv's cache may be the cause. uv does not mend those."""
    return status != _NO_SOLUTION or "cache" in output.partition("\n\n")[0]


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
