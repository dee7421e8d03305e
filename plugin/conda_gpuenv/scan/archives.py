"""The files in a wheel, a conda package or a folder. Only those that are opened get unpacked."""

from __future__ import annotations

import os
import shutil
import stat
import tarfile
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

from conda_gpuenv.models.findings import Code, Refusal
from conda_gpuenv.scan.reader import damaged
from conda_gpuenv.split_wheels import large_files
from conda_gpuenv.wording import megabytes

_ZIP, _BZIP2 = b"PK", b"BZ"
_BLOCK = 1 << 23


class Member(NamedTuple):
    """A regular file. Open it before taking the next: a conda package is read front to back."""

    name: str  # its path in the package, with forward slashes
    size: int
    label: str  # how a message names it
    open: Callable[[], AbstractContextManager[IO[bytes]]]


def is_package(path: Path) -> bool:
    """Whether `path` holds files of its own, as a wheel, a conda package or a folder does."""
    if path.is_dir():
        return True
    with path.open("rb") as stream:
        return stream.read(2) in (_ZIP, _BZIP2)


def members(package: Path) -> Iterator[Member]:
    if package.is_dir():
        yield from _folder_members(package)
        return
    large = large_files(package)
    with package.open("rb") as stream:
        for member in archive_members(stream, str(package)):
            file = large.get(member.name)
            yield member._replace(size=file.size, open=partial(_opened, str(file.path))) if file else member


def _folder_members(root: Path) -> Iterator[Member]:
    """List a folder. Each name starts with the folder's, so that patterns like torch/version.py match."""
    base = root.resolve().name
    for folder, subfolders, names in os.walk(root):
        subfolders.sort()
        inside = (Path(base) / Path(folder).relative_to(root)).as_posix()
        for name in sorted(names):
            yield from _file_member(f"{inside}/{name}", f"{folder}{os.sep}{name}")


def installed_members(files: Iterable[Path]) -> Iterator[Member]:
    """The files of an installed package."""
    return (member for file in files for member in _file_member(file.as_posix(), str(file)))


def _file_member(name: str, file: str) -> list[Member]:
    """Empty for a link, or a file that is gone."""
    with suppress(OSError):
        status = os.lstat(file)
        if stat.S_ISREG(status.st_mode):
            return [Member(name, status.st_size, file, partial(_opened, file))]
    return []


def _opened(file: str) -> IO[bytes]:
    return Path(file).open("rb")


def archive_members(stream: IO[bytes], label: str) -> Iterator[Member]:
    """The files in an open wheel or conda package."""

    def member(name: str, size: int, opener: Callable[[], Any]) -> Member:
        return Member(name, size, f"{name} in {label}", partial(_unpacked, opener, size, label))

    with _unpacking(label):
        stream.seek(0)
        if stream.read(2) == _BZIP2:
            stream.seek(0)
            yield from (member(*entry) for entry in _conda_entries("package.tar.bz2", stream, "pkg"))
            return
        archive = zipfile.ZipFile(stream)
        tarballs = [n for n in archive.namelist() if n.startswith("pkg-") and n.endswith(".tar.zst")]
        if not tarballs:
            files = (entry for entry in archive.infolist() if not entry.is_dir())
            yield from (member(f.filename, f.file_size, partial(archive.open, f)) for f in files)
            return
        # The package's original name, which the file may have lost.
        filename = tarballs[0].removeprefix("pkg-").removesuffix(".tar.zst") + ".conda"
        for component in ("info", "pkg"):
            yield from (member(*entry) for entry in _conda_entries(filename, stream, component))


def _conda_entries(
    filename: str, stream: IO[bytes], component: str
) -> Iterator[tuple[str, int, Callable[[], Any]]]:
    from conda_package_streaming.package_streaming import stream_conda_component

    tar: tarfile.TarFile
    for tar, entry in stream_conda_component(filename, stream, component):
        if entry.isreg():
            yield entry.name.removeprefix("./"), entry.size, partial(tar.extractfile, entry)


@contextmanager
def _unpacked(opener: Callable[[], IO[bytes]], size: int, label: str) -> Iterator[IO[bytes]]:
    """Unpack a member into a seekable copy: a library's tables lie at its end and point back."""
    folder = tempfile.gettempdir()
    if size > shutil.disk_usage(folder).free:
        message = f"Reading {label} takes {megabytes(size)} in {folder}, which has less free."
        raise Refusal.of(Code.DISK_FULL, message, "Free some space, or set TMPDIR to a larger disk.")
    with tempfile.SpooledTemporaryFile(_BLOCK) as copy:
        with _unpacking(label), opener() as packed:
            shutil.copyfileobj(packed, copy, _BLOCK)
        copy.seek(0)
        yield copy


@contextmanager
def _unpacking(label: str) -> Iterator[None]:
    try:
        yield
    except Refusal:
        raise
    # zip, tar, deflate, bzip2 and two zstd libraries each have errors of their own, and raise built-in ones.
    except Exception as error:
        raise damaged(label, f"it cannot be unpacked ({error})") from error
