"""The files of an sdist, a commit or a folder, in a place where a build may write."""

from __future__ import annotations

import errno
import hashlib
import re
import shutil
import tarfile
import tempfile
import time
import zipfile
from contextlib import suppress
from pathlib import Path
from urllib.parse import parse_qs

from conda_gpuenv.credentials import conceal
from conda_gpuenv.indexes.download import Checksum, download
from conda_gpuenv.indexes.network import Network, local_path, with_credentials
from conda_gpuenv.logs import excerpt
from conda_gpuenv.models.findings import Code, Refusal, redact
from conda_gpuenv.models.plan import PipPackage
from conda_gpuenv.processes import Finished, git
from conda_gpuenv.sources.folders import copy_of, fingerprint
from conda_gpuenv.storage import cache_dir

_GIT_SECONDS = 3600
_ABANDONED_SECONDS = 7 * 24 * 3600


def scratch_folder() -> tempfile.TemporaryDirectory[str]:
    """In our cache if that can be written: a cluster's /tmp is often small, or runs no programs."""
    with suppress(OSError):
        (parent := cache_dir().absolute() / "scratch").mkdir(parents=True, exist_ok=True)
        for left in parent.glob("gpuenv-*"):  # by a command that was killed
            if time.time() - left.lstat().st_mtime > _ABANDONED_SECONDS:
                shutil.rmtree(left, ignore_errors=True)
        return tempfile.TemporaryDirectory(prefix="gpuenv-", dir=parent, ignore_cleanup_errors=True)
    return tempfile.TemporaryDirectory(prefix="gpuenv-", ignore_cleanup_errors=True)


def identity(package: PipPackage) -> str:
    """What stands for the source's content in a key. It is empty where that is not known."""
    if package.is_folder:
        return fingerprint(Path(package.url))
    if package.kind == "git":
        _, commit, inside = git_parts(package.url)
        return f"{commit}/{inside}" if _is_commit(commit) else ""
    return package.sha256


def unpack(network: Network, package: PipPackage, scratch: Path, archive: Path | None = None) -> Path:
    """Return the project's folder under `scratch`. `archive` holds the source, if it is at hand."""
    target = scratch / "source"
    if package.is_folder:
        return copy_of(existing_folder(package), target)
    if package.kind == "git":
        _extract(archive or checkout_archive(network, package), target, package)
        return target / git_parts(package.url)[2]
    if (archive := archive or local_path(package.url)) is None:
        archive = scratch / "sdist"
        download(network.get, conceal(package.url), archive, Checksum(package.sha256), lambda _: None)
    _extract(archive, target, package)
    entries = list(target.iterdir())
    return entries[0] if len(entries) == 1 and entries[0].is_dir() else target


def existing_folder(package: PipPackage) -> Path:
    if not Path(package.url).is_dir():
        message = f"{package.url}, the source of {package.name}, does not exist."
        raise Refusal.of(Code.INVALID_FILE, message, "Put the folder there, or change the spec.")
    return Path(package.url)


def _extract(archive: Path, target: Path, package: PipPackage) -> None:
    target.mkdir()
    try:
        if package.kind != "git" and zipfile.is_zipfile(archive):
            shutil.unpack_archive(archive, target, "zip")
            return
        with tarfile.open(archive) as tar:
            tar.extractall(target, filter=_if_inside)
    except (OSError, EOFError, tarfile.TarError, zipfile.BadZipFile) as error:
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            raise
        message = f"{package.filename or archive} cannot be read as a source archive."
        raise Refusal.of(Code.INVALID_FILE, message, "Replace the file, or take another version.") from None


def _if_inside(entry: tarfile.TarInfo, folder: str) -> tarfile.TarInfo | None:
    with suppress(tarfile.FilterError):  # such as a link to a file on its author's machine
        return tarfile.data_filter(entry, folder)
    return None


def git_parts(url: str) -> tuple[str, str, str]:
    """The repository, the revision and the subdirectory of `git+URL@REVISION#subdirectory=PATH`."""
    location, _, fragment = url.removeprefix("git+").partition("#")
    parts = re.fullmatch(r"([^/]*//[^/]*/.*?)@([^@]+)", location)
    repository, revision = parts.groups() if parts else (location, "HEAD")
    return repository, revision, parse_qs(fragment).get("subdirectory", [""])[0]


def _is_commit(revision: str) -> bool:
    return bool(re.fullmatch(r"[0-9a-f]{40,64}", revision))


def checkout_name(package: PipPackage) -> str:
    repository, revision, _ = git_parts(package.url)
    return f"{revision if _is_commit(revision) else hashlib.sha256(repository.encode()).hexdigest()}.tar"


def checkout_archive(network: Network, package: PipPackage) -> Path:
    """The commit with its submodules and tags, from our cache or else from the repository."""
    repository, revision, _ = git_parts(package.url)
    archive = cache_dir().absolute() / "checkouts" / checkout_name(package)
    if _is_commit(revision) and archive.is_file():
        return archive
    if network.settings.offline and not repository.startswith("file:"):
        hint = "Run the command once with the network."
        raise Refusal.of(Code.SOURCE_UNREACHABLE, f"{package.url} cannot be read offline.", hint)
    remote = with_credentials(conceal(f"git+{repository}")).removeprefix("git+")
    public = redact(re.sub(r"(?<=://)(?!git@)[^/]+@", "", remote))
    # The clone's configuration gets no password.
    settings = {f"url.{remote}.insteadOf": public} if remote != public else {}
    if remote.startswith("file:"):
        settings["protocol.file.allow"] = "always"  # for its submodules
    archive.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=archive.parent, ignore_cleanup_errors=True) as scratch:
        (folder := Path(scratch, "clone")).mkdir()

        def run(*arguments: str, check: bool = True) -> Finished:
            done = git(*arguments, seconds=_GIT_SECONDS, cwd=folder, settings=settings)
            if check and done.returncode:
                message = f"{package.url} cannot be fetched:\n{excerpt(done.stderr)}"
                hint = "Check the network and the credentials, then try again."
                raise Refusal.of(Code.SOURCE_UNREACHABLE, message, hint)
            return done

        run(
            "-c",
            "core.logAllRefUpdates=false",
            "clone",
            "--no-checkout",
            "--filter=blob:none",
            "--",
            public,
            ".",
        )
        if run("checkout", "--quiet", revision, "--", check=False).returncode:  # as for a pull request
            run("fetch", "--quiet", "origin", "--", revision)
            run("checkout", "--quiet", "FETCH_HEAD")
        if (folder / ".gitmodules").exists():
            run("submodule", "update", "--init", "--recursive")
        with tarfile.open(Path(scratch, "archive"), "w") as tar:
            tar.add(folder, ".", filter=lambda entry: None if entry.name.endswith("/FETCH_HEAD") else entry)
        Path(scratch, "archive").replace(archive)
    return archive
