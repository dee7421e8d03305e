"""A large wheel as our cache keeps it: its large files unpacked, beside a wheel in which they are empty.

uv or pip installs that wheel, and the large files are then linked over their stand-ins. So gigabytes of
libraries lie on the disk once, and what a user might edit through a hard link can still be restored.
"""

from __future__ import annotations

import json
import os
import re
import shutil
import zipfile
from collections.abc import Callable, Iterator
from copy import copy
from functools import partial
from pathlib import Path
from typing import NamedTuple

from conda_gpuenv.storage import file_sha256, write_atomically
from conda_gpuenv.threads import in_threads

_MANIFEST = "split-wheel.json"
_LARGE_FILE = 1 << 20
_BLOCK = 1 << 18
_INTO_SITE_PACKAGES = re.compile(r"^[^/]+\.data/(pure|plat)lib/")
_MOVED = re.compile(r"[^/]+\.(data|dist-info)/")
_PLAIN_NAME = re.compile(r"(\.?[\w+-][\w.+-]*(/|$))+")  # it cannot lead out of site-packages


class LargeFile(NamedTuple):
    path: Path
    size: int
    crc: int
    modified: int

    def is_intact(self) -> bool:
        """An edit in any environment reaches it, as a hard link. A copied cache has other times too."""
        status = self.path.stat()
        return status.st_size == self.size and (
            status.st_mtime_ns == self.modified or _crc(self.path) == self.crc
        )


class Manifest(NamedTuple):
    whole_sha256: str  # of the wheel as it was published
    rest_sha256: str
    files: dict[str, LargeFile]  # by their names in the wheel


def installed_path(member: str) -> str | None:
    """A member's path under site-packages. None for those that installers move elsewhere or rewrite."""
    path = _INTO_SITE_PACKAGES.sub("", member)
    return None if _MOVED.match(path) else path


def read_manifest(wheel: Path) -> Manifest | None:
    """None for a wheel that is not split, or whose manifest is damaged."""
    try:
        whole, rest, listed = json.loads(wheel.with_name(_MANIFEST).read_bytes())
        files = {name: LargeFile(wheel.with_name(file), *facts) for name, (file, *facts) in listed.items()}
    except (OSError, ValueError, TypeError):
        return None
    return Manifest(whole, rest, files)


def large_files(wheel: Path) -> dict[str, LargeFile]:
    manifest = read_manifest(wheel)
    return manifest.files if manifest else {}


def split(whole: Path, sha256: str, rest: Path, tick: Callable[[], None]) -> None:
    """Make the folder of `rest` anew, all at once. `tick` may raise, to stop the work. Raises BadZipFile."""
    staging = rest.parent.with_suffix(".partial")
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir()
    try:
        _split_into(whole, sha256, staging / rest.name, tick)
        shutil.rmtree(rest.parent, ignore_errors=True)
        staging.rename(rest.parent)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _split_into(whole: Path, sha256: str, rest: Path, tick: Callable[[], None]) -> None:
    with whole.open("rb") as stream, zipfile.ZipFile(stream) as archive:
        members = {member.filename: member for member in archive.infolist()}
        large = sorted(filter(_is_large, members.values()), key=lambda member: -member.file_size)
        # By number: a library's path in a wheel is often too long for Windows.
        paths = {member.filename: rest.with_name(str(number)) for number, member in enumerate(large)}
        work = [partial(_unpack, archive, member, paths[member.filename], tick) for member in large]
        work.insert(1, partial(_write_rest, archive, members, paths, rest, tick))  # these two take longest
        in_threads(lambda job: job(), work, most=os.cpu_count() or 1)
    listed = {
        name: (path.name, members[name].file_size, members[name].CRC, path.stat().st_mtime_ns)
        for name, path in paths.items()
    }
    write_atomically(rest.with_name(_MANIFEST), json.dumps([sha256, file_sha256(rest), listed]))


def _is_large(member: zipfile.ZipInfo) -> bool:
    return (
        member.file_size >= _LARGE_FILE
        and not member.filename.endswith(".py")
        and member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
        and bool(installed_path(member.filename) and _PLAIN_NAME.fullmatch(member.filename))
    )


def _write_rest(
    archive: zipfile.ZipFile,
    members: dict[str, zipfile.ZipInfo],
    large: dict[str, Path],
    path: Path,
    tick: Callable[[], None],
) -> None:
    with zipfile.ZipFile(path, "w") as rest:
        for name, member in members.items():
            tick()
            entry = zipfile.ZipInfo(name)
            entry.create_system, entry.external_attr = member.create_system, member.external_attr
            rest.writestr(entry, b"" if name in large else archive.read(member))


def _unpack(archive: zipfile.ZipFile, member: zipfile.ZipInfo, path: Path, tick: Callable[[], None]) -> None:
    from isal.isal_zlib import crc32

    mode, crc = 0o777 if member.external_attr >> 16 & 0o111 else 0o666, 0
    with open(path, "wb", opener=partial(os.open, mode=mode)) as file:
        for block in _blocks(archive, member):
            tick()
            crc = crc32(block, crc)
            file.write(block)
        if (crc, file.tell()) != (member.CRC, member.file_size):
            raise zipfile.BadZipFile(member.filename)


def _blocks(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Iterator[bytes]:
    """zipfile hands over the packed bytes, and ISA-L inflates them."""
    from isal.igzip_lib import IgzipDecompressor, IsalError

    packed, inflater = copy(member), IgzipDecompressor()
    packed.compress_type, packed.file_size = zipfile.ZIP_STORED, member.compress_size
    del packed.CRC
    with archive.open(packed) as stream:
        if member.compress_type == zipfile.ZIP_STORED:
            yield from iter(partial(stream.read, _BLOCK), b"")
            return
        while not inflater.eof:
            is_hungry = inflater.needs_input
            given = stream.read(_BLOCK) if is_hungry else b""
            try:
                block = inflater.decompress(given, 4 * _BLOCK)
            except IsalError as error:  # type: ignore[misc]
                raise zipfile.BadZipFile(member.filename) from error
            if is_hungry and not (given or block):  # it is cut short
                return
            yield block


def _crc(path: Path) -> int:
    from isal.isal_zlib import crc32

    crc = 0
    with path.open("rb") as file:
        while block := file.read(_BLOCK):
            crc = crc32(block, crc)
    return crc
