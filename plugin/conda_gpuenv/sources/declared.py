"""What a package's source says about its build, read from its files. None of its code is run."""

from __future__ import annotations

import os
import re
import tarfile
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from email.parser import HeaderParser
from importlib.metadata import PathDistribution
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs

from conda_gpuenv.catalog.frameworks import frameworks
from conda_gpuenv.credentials import conceal
from conda_gpuenv.indexes.download import Checksum, download
from conda_gpuenv.indexes.network import Network, local_path, with_credentials
from conda_gpuenv.logs import excerpt
from conda_gpuenv.models.findings import Code, Finding, Refusal, note
from conda_gpuenv.models.pip_requirements import parse_requirements
from conda_gpuenv.models.plan import PipPackage, Plan
from conda_gpuenv.processes import git
from conda_gpuenv.sources.old_tools import WITH_PKG_RESOURCES
from conda_gpuenv.storage import recall, remember, tomllib

# The files that are read. Of the others, only the names count.
_READ = re.compile(r"setup\.py|pyproject\.toml|PKG-INFO|([^/]+/)?[^/]+\.egg-info/(requires\.txt|PKG-INFO)")
_NOT_COMPILED = re.compile(r"\..+|tests?|examples?|docs?|benchmarks?|build|node_modules|site-packages")
_SETTINGS = ("setup.cfg", "pyproject.toml")
_DEFAULT_BUILD_REQUIREMENTS = ("setuptools", "wheel")

# Each file's path from the project's root, with its content if `_READ` matches it.
_Files = dict[str, bytes]


@dataclass(frozen=True)
class SourceInfo:
    compiles_cuda: bool
    frameworks: tuple[str, ...]  # those that its build imports or requires
    build_requirements: tuple[str, ...]  # without the frameworks
    requirements: tuple[str, ...] | None  # as its publisher recorded them; None if only a build can tell
    extras: tuple[str, ...]
    requires_python: str

    @property
    def needs_its_environment(self) -> bool:
        """Whether setup.py may fail in isolation for want of something that the plan brings."""
        return self.compiles_cuda or bool(self.frameworks) or WITH_PKG_RESOURCES in self.build_requirements


def read_source(network: Network, package: PipPackage, sdist: Path | None = None) -> SourceInfo:
    """Read an sdist, a commit or a folder. `sdist` is the file, where it has been fetched already."""
    if package.kind in ("directory", "editable"):
        return _describe(dict(_folder_files(Path(package.url))))
    key = package.url if package.kind == "git" else package.sha256
    if key and (known := recall("sources", key)):
        fields: dict[str, Any] = {name: tuple(v) if isinstance(v, list) else v for name, v in known.items()}
        return SourceInfo(**fields)
    if package.kind == "git" and network.settings.offline and not package.url.startswith("git+file:"):
        hint = "Run the command once with the network."
        raise Refusal.of(Code.SOURCE_UNREACHABLE, f"{package.url} cannot be read offline.", hint)
    with tempfile.TemporaryDirectory(prefix="gpuenv-", ignore_cleanup_errors=True) as scratch:
        if package.kind == "git":
            files = dict(_folder_files(_check_out(package.url, Path(scratch))))
        else:
            archive = sdist or local_path(package.url)
            if archive is None:
                archive = Path(scratch, "sdist")
                download(network.get, conceal(package.url), archive, Checksum(package.sha256), lambda _: None)
            files = _archive_files(archive, package)
    info = _describe(files)
    if key:
        remember("sources", key, asdict(info))
    return info


def build_notes(plan: Plan) -> list[Finding]:
    """Say that the plan compiles, before the user agrees to it."""
    notes = []
    if plan.nvcc and (names := [package.name for package in plan.pip if package.kind != "wheel"]):
        message = (
            f"Built from source: {', '.join(names)}. "
            f"Compiling CUDA code with nvcc {plan.nvcc} takes long, from minutes to hours."
        )
        notes.append(note(message, "The result is cached for this framework, CUDA and card."))
    if any(package.name == "cudatoolkit-dev" for package in plan.conda):
        message = "cudatoolkit-dev downloads nvcc from NVIDIA while it installs, outside any lock or mirror."
        notes.append(note(message, "From CUDA 12, conda's packages hold nvcc themselves."))
    return notes


def _folder_files(root: Path) -> Iterator[tuple[str, bytes]]:
    for folder, subfolders, names in os.walk(root):
        # A project's folder often holds a whole environment.
        is_environment = "pyvenv.cfg" in names or "conda-meta" in subfolders
        subfolders[:] = [name for name in subfolders if not (is_environment or _NOT_COMPILED.fullmatch(name))]
        for path in (Path(folder, name) for name in names):
            name = path.relative_to(root).as_posix()
            with suppress(OSError):  # the build will say so, if it needs the file
                yield name, path.read_bytes() if _READ.fullmatch(name) else b""


def _archive_files(archive: Path, package: PipPackage) -> _Files:
    files = {}
    try:
        if zipfile.is_zipfile(archive):
            with zipfile.ZipFile(archive) as zipped:
                for member in zipped.namelist():
                    name = member.partition("/")[2]
                    files[name] = zipped.read(member) if _READ.fullmatch(name) else b""
            return files
        with tarfile.open(archive) as tar:
            for entry in filter(tarfile.TarInfo.isfile, tar):
                name = entry.name.removeprefix("./").partition("/")[2]
                stream = tar.extractfile(entry) if _READ.fullmatch(name) else None
                files[name] = stream.read() if stream else b""
        return files
    except (OSError, EOFError, tarfile.TarError, zipfile.BadZipFile):
        message = f"{package.filename} cannot be read as a source archive."
        raise Refusal.of(Code.INVALID_FILE, message, "Replace the file, or take another version.") from None


def _check_out(url: str, folder: Path) -> Path:
    """Fetch, rather than clone: a clone would write the password into its configuration."""
    location, _, fragment = url.removeprefix("git+").partition("#")
    repository, _, commit = location.rpartition("@")
    remote = with_credentials(conceal(f"git+{repository}")).removeprefix("git+")
    git("init", "--quiet", seconds=60, cwd=folder)
    fetch = ["fetch", "--quiet", "--no-write-fetch-head"]
    done = git(*fetch, "--depth=1", "--", remote, commit, seconds=1800, cwd=folder)
    if done.returncode:  # not every server gives a single commit
        done = git(*fetch, "--", remote, "refs/*:refs/all/*", seconds=1800, cwd=folder)
    if not done.returncode:
        done = git("checkout", "--quiet", commit, seconds=1800, cwd=folder)
    if done.returncode:
        hint = "Check the network and the credentials, then try again."
        raise Refusal.of(Code.SOURCE_UNREACHABLE, f"{url} cannot be fetched:\n{excerpt(done.stderr)}", hint)
    return folder.joinpath(*parse_qs(fragment).get("subdirectory", ()))


def _describe(files: _Files) -> SourceInfo:
    script = files.get("setup.py", b"").decode(errors="replace")
    imported = set(re.findall(r"^\s*(?:import|from)\s+(\w+)", script, re.M))
    declared = _DEFAULT_BUILD_REQUIREMENTS
    with suppress(ValueError, LookupError, TypeError):  # the build reports a broken file better than we can
        declared = tomllib.loads(files["pyproject.toml"].decode())["build-system"]["requires"]
    required = parse_requirements(map(str, declared))
    names = {requirement.name for requirement in required}
    used = [f for f in frameworks().values() if imported & {*f.modules} or names & f.distributions]
    others = [str(r) for r in required if not any(r.name in f.distributions for f in used)]
    if "pkg_resources" in imported:
        others.append(WITH_PKG_RESOURCES)
    kernels = (name.split("/") for name in files if name.endswith(".cu"))
    has_kernels = any(not any(map(_NOT_COMPILED.fullmatch, parts[:-1])) for parts in kernels)
    headers = HeaderParser().parsestr(files.get("PKG-INFO", b"").decode(errors="replace"))
    recorded = tuple(headers.get_all("Requires-Dist", ())) or _egg_requirements(files)
    # distutils recorded nothing, but a script that is a package's only settings would have to name them.
    if "setup(" in script and "_requires" not in script and files.keys().isdisjoint(_SETTINGS):
        recorded = recorded or ()
    return SourceInfo(
        compiles_cuda=has_kernels or "CUDAExtension(" in script,  # its kernels may lie in a submodule
        frameworks=tuple(framework.name for framework in used),
        build_requirements=tuple(others),
        requirements=recorded,
        extras=tuple(headers.get_all("Provides-Extra", ())),
        requires_python=headers.get("Requires-Python", ""),
    )


def _egg_requirements(files: _Files) -> tuple[str, ...] | None:
    """Older setuptools wrote them to requires.txt alone, and left that out where there are none."""
    eggs = [name.rpartition("/")[0] for name in files if name.endswith(".egg-info/PKG-INFO")]
    if not eggs:
        return None
    with tempfile.TemporaryDirectory(prefix="gpuenv-") as folder:
        Path(folder, "PKG-INFO").write_text("Name: any\n")
        Path(folder, "requires.txt").write_bytes(files.get(f"{min(eggs, key=len)}/requires.txt", b""))
        return tuple(PathDistribution(Path(folder)).requires or ())
