"""The files that an index or a page of links offers (PEP 503, PEP 691 and find-links)."""

from __future__ import annotations

import hashlib
import json
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urljoin

import requests
from packaging.utils import canonicalize_name

from conda_gpuenv.credentials import MASK, conceal_link
from conda_gpuenv.indexes.network import Network, describe_failure, local_path, login_page, unreachable
from conda_gpuenv.models.findings import Refusal
from conda_gpuenv.models.plan import CondaPackage, PipPackage
from conda_gpuenv.storage import recall, remember

_ACCEPT = "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html;q=0.2, text/html;q=0.1"
_PACKAGE = re.compile(r"\.(whl|zip|tar\.\w+|tgz|egg)$")
_LOGIN_SIGN = re.compile(r"<form|password|log[ -]?[io]n|sign[ -]?in|authenticat|http-equiv=.?refresh", re.I)


class IndexFile(NamedTuple):
    filename: str
    url: str
    sha256: str = ""
    size: int = 0
    requires_python: str = ""
    yanked: bool = False
    has_metadata: bool = False  # a separate .metadata file (PEP 658)
    uploaded: str = ""  # the day, as 2024-05-31 (PEP 700)

    @classmethod
    def of(cls, package: CondaPackage | PipPackage) -> IndexFile:
        return cls(package.filename, package.url, package.sha256)

    @property
    def identity(self) -> str:
        """What tells this file from a rebuilt one of the same name."""
        if self.sha256:
            return self.sha256
        path = local_path(self.url)
        return f"{self.url}#{path.stat().st_mtime_ns}" if path and path.exists() else self.url


def project_files(network: Network, index: str, name: str, *, within: float | None = None) -> list[IndexFile]:
    """What one index lists for a project; nothing if it does not know the name."""
    return page_files(network, f"{index.rstrip('/')}/{canonicalize_name(name)}/", within=within)


def linked_files(network: Network, page: str, name: str, *, within: float | None = None) -> list[IndexFile]:
    """The project's files on a page or in a folder that mixes projects."""
    start = re.compile(re.sub(r"[-_.]+", "[-_.]", name) + r"-\d", re.I)
    return [file for file in page_files(network, page, within=within) if start.match(file.filename)]


def configured_files(network: Network, name: str) -> list[IndexFile]:
    """The project's files on all of the user's indexes and find-links pages, as pip would see them."""
    files = [file for page in network.settings.find_links for file in linked_files(network, page, name)]
    return files + [
        file for index in network.settings.indexes for file in project_files(network, index, name)
    ]


def page_files(network: Network, page: str, *, within: float | None = None) -> list[IndexFile]:
    if page not in network.pages:
        path = local_path(page)
        if path is None:
            network.pages[page] = _remote_files(network, page, within)
        elif (listing := path / "index.html" if path.is_dir() else path).is_file():
            network.pages[page] = _local_files(listing)
        else:
            entries = sorted(path.absolute().iterdir()) if path.is_dir() else []
            network.pages[page] = [IndexFile(e.name, e.as_uri(), size=e.stat().st_size) for e in entries]
    files: list[IndexFile] = network.pages[page]
    return files


def _local_files(listing: Path) -> list[IndexFile]:
    """The parser takes longer to import than a plan takes to solve, so its answer is kept."""
    text, url = listing.read_text(encoding="utf-8", errors="replace"), listing.absolute().as_uri()
    if (rows := recall("local-pages", [url, text])) is not None:
        return [IndexFile(*row) for row in rows]
    files = list(_html_files(text, url))
    if all(file.url.startswith("file:") for file in files):  # any other link may hold a token
        remember("local-pages", [url, text], files)
    return files


def _remote_files(network: Network, page: str, within: float | None) -> list[IndexFile]:
    cached = recall("pages", page) or {}
    if not cached or not (network.settings.offline or time.time() < cached["fresh_until"]):
        headers = {"Accept": _ACCEPT}
        if cached.get("etag"):
            headers["If-None-Match"] = cached["etag"]
        # Indexes kept in object stores answer 403 for a name that they lack.
        absent = (403, 404) if within else (404,)
        with network.get(page, headers, accept=absent, within=within) as response:
            try:
                before, cached = cached, _listing(page, response, cached)
            except requests.RequestException as error:
                raise unreachable(page, describe_failure(error)) from None
        if cached != before:
            remember("pages", page, cached)
    return [IndexFile(*row) for row in cached["files"]]


def _listing(page: str, response: requests.Response, cached: dict[str, Any]) -> dict[str, Any]:
    """The page's new cache entry. A page that has not changed is not parsed again."""
    if response.status_code == 304:
        digest = cached["digest"]
    else:
        digest = hashlib.sha256(response.url.encode() + response.content).hexdigest()
    files = cached["files"] if digest == cached.get("digest") else _parse(page, response)
    # The cache lacks the tokens of such links, so their copy serves only offline.
    if any(MASK in url or "${" in url for _, url, *_ in files):
        return {"files": files, "fresh_until": 0}
    age = re.search(r"max-age=(\d+)", response.headers.get("Cache-Control", ""))
    fresh_until = time.time() + min(int(age[1]), 600) if age else 0
    etag = response.headers.get("ETag")
    return {"files": files, "fresh_until": fresh_until, "digest": digest, "etag": etag}


def _parse(page: str, response: requests.Response) -> list[IndexFile]:
    if not response.ok:
        return []
    text = response.content.decode(errors="replace")
    is_json = "json" in response.headers.get("Content-Type", "")
    base = re.sub(r"(?<=://)[^/]*@", "", response.url)
    try:
        files = list(_json_files(text, base) if is_json else _html_files(text, base))
    except (ValueError, KeyError, TypeError):
        raise unreachable(page, "the answer is not a package index") from None
    if not is_json and not any(_PACKAGE.search(file.filename) for file in files):
        words = _LOGIN_SIGN.findall(text + (response.url if response.history else ""))
        if any(word.lower() not in page.lower() for word in words):  # a project may be named flask-login
            raise login_page(page)
    return [file._replace(url=conceal_link(file.url)) for file in files]


def _json_files(text: str, base: str) -> Iterator[IndexFile]:
    """pip's reader would drop the sizes, which then cost a request each."""
    for entry in json.loads(text)["files"]:
        yield IndexFile(
            entry["filename"],
            urljoin(base, entry["url"]).partition("#")[0],
            entry["hashes"].get("sha256", ""),
            entry.get("size") or 0,
            entry.get("requires-python") or "",
            bool(entry.get("yanked")),
            bool(entry.get("core-metadata")),
            _day(entry.get("upload-time")),
        )


def _html_files(text: str, base: str) -> Iterator[IndexFile]:
    # Not public API, but unearth's takes twice as long to import.
    from pip._internal.index.collector import HTMLLinkParser
    from pip._internal.models.link import Link

    parser = HTMLLinkParser(base)
    parser.feed(text)
    for anchor in parser.anchors:
        link = Link.from_element(anchor, page_url=base, base_url=parser.base_url or base)
        if link is None:
            continue
        yield IndexFile(
            str(link.filename),
            link.url.partition("#")[0],
            link.hash if link.hash_name == "sha256" else "",
            requires_python=link.requires_python or "",
            yanked=link.is_yanked,
            has_metadata=link.metadata_link() is not None,
            uploaded=_day(anchor.get("data-upload-time")),
        )


def _day(time: object) -> str:
    with suppress(ValueError):
        return date.fromisoformat(str(time)[:10]).isoformat()
    return ""


def file_size(network: Network, file: IndexFile) -> int:
    """The size of a file whose index does not give it; 0 if the server does not either."""
    with suppress(Refusal):
        return served_size(network, file)
    return 0


def served_size(network: Network, file: IndexFile) -> int:
    """As `file_size`, but raise a Refusal if the server does not serve the file."""
    if path := local_path(file.url):
        return path.stat().st_size if path.is_file() else 0
    size: int | None = recall("sizes", file.identity)
    if size is None:
        with network.get(file.url, {"Range": "bytes=0-0"}) as response:
            whole = response.headers.get("Content-Range") or response.headers.get("Content-Length", "")
        digits = whole.rpartition("/")[2]
        size = int(digits) if digits.isdigit() else 0
        remember("sizes", file.identity, size)
    return size
