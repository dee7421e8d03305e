"""Download a file: resume a broken transfer, and check the hash before the file gets its name."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import requests
from urllib3.exceptions import HTTPError, ReadTimeoutError

from conda_gpuenv.indexes.network import is_web_page, local_path, login_page, unreachable
from conda_gpuenv.models.findings import Code, Refusal
from conda_gpuenv.storage import file_sha256, recall, remember

# Called as Network.get is: get(url, headers, accept=statuses).
Get = Callable[..., requests.Response]
Advance = Callable[[int], None]

_BLOCK = 1 << 18
_FRUITLESS_TRIES = 3
_BAD_RANGE = 416


class Checksum(NamedTuple):
    digest: str  # empty where the source gives none
    algorithm: str = "sha256"

    def matches(self, path: Path) -> bool:
        if not path.is_file():
            return False
        if self.algorithm == "sha256":
            return known_sha256(path) == self.digest
        return bool(_hashed(path, self.algorithm).hexdigest() == self.digest)


def _stamp(path: Path) -> list[object]:
    status = path.stat()
    return [str(path.absolute()), status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def known_sha256(path: Path) -> str:
    """The file's hash. It is read again only after it has changed: wheels run to gigabytes."""
    stamp = _stamp(path)
    digest: str | None = recall("hashes", stamp)
    if digest is None:
        digest = file_sha256(path)
        remember("hashes", stamp, digest)
    return digest


def _read(path: Path, start: int = 0) -> Iterator[bytes]:
    with path.open("rb") as stream:
        stream.seek(start)
        while block := stream.read(_BLOCK):
            yield block


def _hashed(path: Path, algorithm: str) -> Any:
    digest = hashlib.new(algorithm, usedforsecurity=False)
    for block in _read(path):
        digest.update(block)
    return digest


class _Partial:
    """The part of a file that has arrived, hashed as it grows."""

    def __init__(self, path: Path, algorithm: str, advance: Advance) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        self.path, self._advance = path, advance
        self.digest, self.size = _hashed(path, algorithm), path.stat().st_size
        advance(self.size)

    def clear(self) -> None:
        self.path.write_bytes(b"")
        self._advance(-self.size)
        self.digest, self.size = hashlib.new(self.digest.name, usedforsecurity=False), 0

    def require_package(self, url: str) -> None:
        with self.path.open("rb") as stream:
            start = stream.read(_BLOCK)
        if is_web_page(start):
            self.clear()
            raise login_page(url)

    def extend(self, blocks: Iterator[bytes]) -> None:
        with self.path.open("ab") as stream:
            for block in blocks:
                stream.write(block)
                self.digest.update(block)
                self.size += len(block)
                self._advance(len(block))


def _request_rest(get: Get, url: str, partial: _Partial) -> None:
    headers = {"Accept-Encoding": "identity"}
    if partial.size:
        headers["Range"] = f"bytes={partial.size}-"
    with get(url, headers, accept=(_BAD_RANGE,) if partial.size else ()) as response:
        if response.status_code == _BAD_RANGE:  # nothing is left to send
            return
        if response.status_code != 206:
            partial.clear()
        response.raw.enforce_content_length = True  # the default only from urllib3 2
        partial.extend(iter(lambda: response.raw.read(_BLOCK), b""))


def _complete(get: Get, url: str, partial: _Partial) -> None:
    if source := local_path(url):
        if not source.is_file():
            raise unreachable(url, "there is no such file", "Check the path.")
        partial.extend(_read(source, partial.size))
        return
    furthest, tries_left = partial.size, _FRUITLESS_TRIES
    while True:
        try:
            _request_rest(get, url, partial)
            return
        except HTTPError as error:
            tries_left = _FRUITLESS_TRIES if partial.size > furthest else tries_left - 1
            furthest = max(furthest, partial.size)
            if not tries_left:
                fault = "stalled" if isinstance(error, ReadTimeoutError) else "was cut off"
                raise unreachable(url, f"the transfer {fault}") from None


def download(get: Get, url: str, target: Path, checksum: Checksum, advance: Advance) -> None:
    """Download `url` to `target`, resuming an earlier run's part. The caller must hold the target's lock."""
    partial = _Partial(target.with_name(f"{target.name}.partial"), checksum.algorithm, advance)
    if not checksum.digest:  # nothing would show that the old part belongs to another file
        partial.clear()
    try:
        # The fault may lie in the old part or in one transfer, so a mismatch gets a second try.
        for _ in range(2):
            is_resumed = partial.size > 0  # an old part says nothing of what the server sends now
            _complete(get, url, partial)
            found = partial.digest.hexdigest()
            if found != checksum.digest and not is_resumed:
                partial.require_package(url)
            if checksum.digest in ("", found):
                os.replace(partial.path, target)
                if checksum.algorithm == "sha256":
                    remember("hashes", _stamp(target), found)
                return
            partial.clear()
    finally:
        if not partial.size:
            partial.path.unlink(missing_ok=True)
    raise Refusal.of(
        Code.HASH_MISMATCH,
        f"{url} has the {checksum.algorithm} {found}, not {checksum.digest}.",
        "The file was replaced or damaged at its source. Check the mirror; if the change is meant, "
        "plan or lock again.",
    )
