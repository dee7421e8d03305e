"""The source packages whose metadata we give to uv: folders, and whatever uv fails to build in isolation."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import tomli_w
from packaging.utils import canonicalize_name
from packaging.version import Version

from conda_gpuenv.indexes.network import Network, local_path
from conda_gpuenv.models.findings import Code, Refusal
from conda_gpuenv.models.pip_requirements import parse_requirements
from conda_gpuenv.models.plan import PipPackage
from conda_gpuenv.processes import Finished
from conda_gpuenv.resolve.releases import releases_of
from conda_gpuenv.resolve.uv.problems import failed_build_in
from conda_gpuenv.sources.backend import BuildFailed, framework_names
from conda_gpuenv.sources.declared import listed_requirements, read_source, runs_code_for_metadata
from conda_gpuenv.sources.failures import build_failure
from conda_gpuenv.sources.metadata import Metadata, Planned, guess_metadata, known_metadata, remember_metadata
from conda_gpuenv.sources.old_tools import builds_on, needs_older_python, other_tools
from conda_gpuenv.sources.unpacking import identity

_LINE = re.compile(
    r"(?P<flag>-e +)?(?:(?P<name>[\w.-]+) *(?P<extras>\[[^]]*])? *@ *)?(?P<place>.+?)"
    r"(?P<late_extras>\[[^]]*])?(?P<marker> *;.*)?"
)
_ARCHIVES = (".tar.gz", ".tgz", ".tar.bz2", ".zip")


class GivenMetadata:
    """Serves one planning run. Relative paths in requirements start at `folder`."""

    def __init__(self, network: Network, folder: Path) -> None:
        self._network, self._folder = network, folder
        self._taken: dict[str, PipPackage] = {}  # by its requirement
        self._found: dict[tuple[PipPackage, Planned], Metadata] = {}
        self._too_old: dict[PipPackage, str] = {}  # uv's output, where only an older Python would do

    def compile(
        self,
        lines: Sequence[str],
        planned: Planned,
        scratch: Path,
        run: Callable[[list[str], list[str]], Finished],
    ) -> Finished:
        """`run` uv with requirements and options, and again while we can answer for what it fails at."""
        while True:
            done = run(self._named(lines, planned), self._options(scratch, planned))
            if not (done.returncode and self._learn(done.stderr, lines, planned)):
                return done

    def _named(self, lines: Iterable[str], planned: Planned) -> list[str]:
        """The requirements, with a name for each source that we answer for, or uv would build it."""
        named = []
        for line in lines:
            package, parts = self._source_in(line), _LINE.fullmatch(line.strip())
            if package and package.is_folder:
                self._take_folder(line, package, planned, set())
            if (
                package
                and parts
                and line in self._taken
                and (metadata := self._metadata(self._taken[line], planned))
            ):
                url = Path(package.url).as_uri() if package.is_folder else package.url
                extras = parts["extras"] or parts["late_extras"] or ""
                line = f"{parts['flag'] or ''}{metadata.name}{extras} @ {url} {parts['marker'] or ''}"
            named.append(line)
        return named

    def _take_folder(self, line: str, package: PipPackage, planned: Planned, seen: set[str]) -> None:
        """And the folders that it requires in turn, or uv would run their code in place."""
        seen.add(package.url)
        requirements: Sequence[str] = listed_requirements(Path(package.url))
        if runs_code_for_metadata(Path(package.url)):
            metadata = self._metadata(self._taken.setdefault(line, package), planned)
            requirements = metadata.requirements if metadata else ()
        for each in (each for each in parse_requirements(requirements) if each.url):
            inner = self._source_in(named := f"{each.name} @ {each.url}")
            if inner and inner.is_folder and inner.url not in seen:
                self._take_folder(named, inner, planned, seen)

    def _options(self, scratch: Path, planned: Planned) -> list[str]:
        constraints, settings = scratch / "build-constraints.txt", scratch / "uv.toml"
        constraints.write_text("".join(f"{name}<0\n" for name in framework_names()))
        rows = {
            (each.name, package.origin == "index" and each.version): {
                "name": each.name,
                "version": each.version,
                "requires-dist": each.requirements,
                "provides-extra": each.extras,
                "requires-python": each.requires_python or ">=3",
            }
            for package in self._taken.values()
            if (each := self._metadata(package, planned))
        }
        settings.write_text(tomli_w.dumps({"dependency-metadata": list(rows.values())}), "utf-8")
        return ["--build-constraints", constraints.as_uri(), "--config-file", str(settings)]

    def _learn(self, output: str, lines: Sequence[str], planned: Planned) -> bool:
        """Take over the builds that uv failed at, and return whether another try may get further."""
        failed = failed_build_in(output)
        if failed is None:
            return False
        if release := re.fullmatch(r"([\w.-]+)==([\w.+!]+)", failed):
            suspects = {failed: self._sdist(*release.groups())}
        else:  # it may not say which, if the requirement has no name
            suspects = {line: self._source_in(line) for line in lines if line not in self._taken}
            suspects = {line: p for line, p in suspects.items() if p and not p.is_folder} or {
                failed: self._source_in(failed)
            }
        new = {
            k: p
            for k, p in suspects.items()
            if p and k not in self._taken and self._may_help(p, output, planned)
        }
        self._taken |= new
        return bool(new)

    def review(self, packages: Iterable[PipPackage], planned: Planned) -> bool:
        """Whether a solution must be made again, since we know one of its sources better than uv."""
        before = dict(self._taken)
        for package in (each for each in packages if each.kind != "wheel"):
            same = [line for line, each in before.items() if self._is_same(each, package, planned)]
            if package.kind == "git":  # a branch has become a commit
                self._taken |= dict.fromkeys(same, package)
            knows = (
                runs_code_for_metadata(Path(package.url))
                if package.is_folder
                else known_metadata(identity(package), planned)
            )
            if knows and not same:
                self._taken[f"{package.name} @ {package.url}"] = package
        return self._taken != before

    def _is_same(self, taken: PipPackage, solved: PipPackage, planned: Planned) -> bool:
        metadata = self._metadata(taken, planned) if taken.kind == solved.kind == "git" else None
        return taken.url == solved.url or bool(metadata and metadata.name == solved.name)

    def _may_help(self, package: PipPackage, output: str, planned: Planned) -> bool:
        """Any other source keeps its failure: it would fail again, and later, in the environment."""
        info = read_source(self._network, package)
        is_old = other_tools(output, supply=True) or builds_on(planned.python, output)
        lacks_module = "No module named" in output and not needs_older_python(output)
        if needs_older_python(output) and not package.is_folder:
            self._too_old[package] = output
        return bool(info.frameworks or info.compiles_cuda or is_old or lacks_module)

    def _metadata(self, package: PipPackage, planned: Planned) -> Metadata | None:
        if package in self._too_old and not builds_on(planned.python, self._too_old[package]):
            return None
        key = package, planned
        if key not in self._found:
            source = identity(package)
            metadata = known_metadata(source, planned)
            if not (metadata and metadata.is_real and metadata.cuda in (None, planned.cuda)):
                metadata = replace(self._guess(package, planned), cuda=planned.cuda)
                remember_metadata(source, planned, metadata)
            self._found[key] = metadata
        return self._found[key]

    def _guess(self, package: PipPackage, planned: Planned) -> Metadata:
        info = read_source(self._network, package)
        if package.origin == "index" and info.requirements is not None:
            return replace(Metadata.recorded_in(info), name=package.name, version=package.version)
        metadata = guess_metadata(self._network, package, planned)
        name = (
            package.name or metadata.name.replace("unknown", "") or canonicalize_name(Path(package.url).stem)
        )
        could_build = info.frameworks or info.compiles_cuda or needs_older_python(metadata.failure)
        if metadata.failure and not could_build and package.origin != "index":
            cause = build_failure(name, BuildFailed(metadata.failure), self._network).findings[0]
            raise Refusal(replace(cause, code=Code.UNSATISFIABLE))
        return replace(metadata, name=name, version=package.version or metadata.version)

    def _source_in(self, line: str) -> PipPackage | None:
        """The folder, repository or archive that a requirement names."""
        if not (parts := _LINE.fullmatch(line.strip())):
            return None
        name, place = canonicalize_name(parts["name"] or ""), parts["place"]
        if place.startswith("git+"):
            return PipPackage(name, "", "git", url=place, origin="url")
        path = local_path(place.partition("#")[0]) if "://" in place else None
        if re.match(r"[./\\]|\w:[/\\]|[\w.-]+[/\\]", place) or (parts["flag"] and "://" not in place):
            path = self._folder / place
        if path and path.is_dir():
            return PipPackage(name, "", "directory", url=str(path.resolve()), origin="url")
        if (path or "://" in place) and place.partition("#")[0].endswith(_ARCHIVES):
            return PipPackage(name, "", "sdist", url=path.resolve().as_uri() if path else place, origin="url")
        return None

    def _sdist(self, name: str, version: str) -> PipPackage | None:
        release = releases_of(self._network, name).get(Version(version))
        file = release and release.sdist
        return PipPackage(name, version, "sdist", file.filename, file.sha256, url=file.url) if file else None
