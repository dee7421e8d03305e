"""A wheel's requirements, read without downloading the wheel."""

from __future__ import annotations

import io
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from email.parser import HeaderParser
from typing import IO, TYPE_CHECKING, NamedTuple

import requests
import urllib3
from packaging.requirements import InvalidRequirement, Requirement

from conda_gpuenv.indexes.index import IndexFile
from conda_gpuenv.indexes.network import Network, is_web_page, local_path, login_page, unreachable
from conda_gpuenv.models.findings import Code, Refusal
from conda_gpuenv.storage import recall, remember

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

_BLOCK = 1 << 18


class Metadata(NamedTuple):
    requirements: list[Requirement]
    extras: list[str]


class RemoteFile(io.RawIOBase):
    """A file on a server that answers range requests."""

    def __init__(self, network: Network, url: str, size: int) -> None:
        self._network, self._url, self._size, self._position = network, url, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def readinto(self, buffer: WriteableBuffer) -> int:
        view = memoryview(buffer)
        end = min(self._position + len(view), self._size)
        if end <= self._position:
            return 0
        data = self._network.get(self._url, {"Range": f"bytes={self._position}-{end - 1}"}).content
        view[: len(data)] = data
        self._position += len(data)
        return len(data)


@contextmanager
def open_file(network: Network, url: str) -> Iterator[IO[bytes]]:
    """Open `url` for seeking. Only a server that ignores ranges costs the whole download."""
    if path := local_path(url):
        with path.open("rb") as stream:
            yield stream
        return
    with network.get(url, {"Range": "bytes=0-0", "Accept-Encoding": "identity"}) as response:
        if response.status_code == 206:
            size = int(response.headers["Content-Range"].rpartition("/")[2])
            yield io.BufferedReader(RemoteFile(network, url, size), _BLOCK)
            return
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(response.raw, copy)
            copy.seek(0)
            if is_web_page(copy.read(_BLOCK)):
                raise login_page(url)
            copy.seek(0)
            yield copy


def read_metadata(network: Network, file: IndexFile) -> Metadata:
    fields = recall("metadata", file.identity)
    if fields is None:
        headers = HeaderParser().parsestr(_metadata_text(network, file))
        fields = [headers.get_all("Requires-Dist", []), headers.get_all("Provides-Extra", [])]
        remember("metadata", file.identity, fields)
    requirements = []
    for line in fields[0]:
        with suppress(InvalidRequirement):  # old wheels hold a few, which the resolver mends by itself
            requirements.append(Requirement(line))
    return Metadata(requirements, [extra.replace("_", "-") for extra in fields[1]])


@contextmanager
def open_wheel(network: Network, url: str) -> Iterator[zipfile.ZipFile]:
    with _reading(url), open_file(network, url) as stream, zipfile.ZipFile(stream) as wheel:
        yield wheel


def wheel_files(network: Network, url: str) -> list[str]:
    with open_wheel(network, url) as wheel:
        return wheel.namelist()


def _metadata_text(network: Network, file: IndexFile) -> str:
    with _reading(file.url):
        if file.has_metadata and not local_path(file.url) and "?" not in file.url:
            with network.get(f"{file.url}.metadata", accept=(403, 404)) as response:
                # Mirrors copy the flag and leave the file out.
                if response.ok and not is_web_page(response.content):
                    return response.content.decode(errors="replace")
        with open_file(network, file.url) as stream, zipfile.ZipFile(stream) as wheel:
            name = next(
                n for n in wheel.namelist() if n.endswith(".dist-info/METADATA") and n.count("/") == 1
            )
            return wheel.read(name).decode(errors="replace")


@contextmanager
def _reading(url: str) -> Iterator[None]:
    try:
        yield
    except (requests.RequestException, urllib3.exceptions.HTTPError):
        raise unreachable(url, "the transfer was cut off") from None
    except (zipfile.BadZipFile, zlib.error, StopIteration, ValueError):
        message = f"{url} is not a valid wheel."
        raise Refusal.of(Code.INVALID_FILE, message, "Replace the file on the index.") from None
