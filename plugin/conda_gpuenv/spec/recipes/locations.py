"""Where recipes lie: a file or a folder, on disk, on a web server or in a git repository."""

from __future__ import annotations

import os
import posixpath
import re
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import unquote, urljoin, urlsplit

from conda_gpuenv.models.findings import redact
from conda_gpuenv.spec.documents import read_text
from conda_gpuenv.spec.problems import invalid
from conda_gpuenv.spec.recipes.remote import Remote

SUFFIX = ".toml"

_GIT = re.compile(r"git\+|git://|ssh://|[\w.-]+@[\w.-]+:|\w+://[^#]*\.git/?(?:[@#]|$)")
_GIT_PARTS = re.compile(r"(?P<url>(?:\w+://[^/]*|[\w.-]+@)?[^@#]*)(?:@(?P<ref>[^#]*))?(?:#(?P<path>.*))?")


@dataclass(frozen=True)
class OnDisk:
    path: Path

    def __str__(self) -> str:
        return self.address

    @property
    def address(self) -> str:
        return str(self.path)

    @property
    def filename(self) -> str:
        return self.path.name

    def join(self, relative: str) -> OnDisk:
        return OnDisk(Path(os.path.abspath(self.path / relative)))

    def read(self, remote: Remote) -> str | None:
        return read_text(self.path) if os.path.isfile(self.path) else None

    def filenames(self, remote: Remote) -> list[str]:
        return [path.name for path in self.path.glob(f"*{SUFFIX}")]


@dataclass(frozen=True)
class OnWeb:
    address: str

    def __str__(self) -> str:
        return redact(self.address)

    @property
    def filename(self) -> str:
        return unquote(posixpath.basename(urlsplit(self.address).path))

    def join(self, relative: str) -> OnWeb:
        parts = urlsplit(self.address)
        path = urljoin(parts.path.rstrip("/") + "/", f"./{relative}")
        return OnWeb(parts._replace(path=path).geturl())

    def read(self, remote: Remote) -> str | None:
        return remote.page(self.address)

    def filenames(self, remote: Remote) -> list[str]:
        """What the folder's page links to, where the server has such a page."""
        links = re.findall(r"""href=["'](?:[^"']*/)?([^"'/]+\.toml)["']""", self.join("").read(remote) or "")
        return list({unquote(link) for link in links})


@dataclass(frozen=True)
class InGit:
    url: str
    ref: str = ""
    path: str = ""

    def __str__(self) -> str:
        return redact(self.address)

    @property
    def address(self) -> str:
        return f"git+{self.url}" + (self.ref and f"@{self.ref}") + (self.path and f"#{self.path}")

    @property
    def filename(self) -> str:
        return posixpath.basename(self.path)

    def join(self, relative: str) -> InGit:
        return replace(self, path=posixpath.normpath(f"/{self.path}/{relative}").lstrip("/"))

    def read(self, remote: Remote) -> str | None:
        return remote.repository(self.url, self.ref).get(self.path)

    def filenames(self, remote: Remote) -> list[str]:
        paths = map(posixpath.split, remote.repository(self.url, self.ref))
        return [name for folder, name in paths if folder == self.path]


Location = OnDisk | OnWeb | InGit


def is_address(text: str) -> bool:
    return "://" in text or bool(_GIT.match(text))


def locate(text: str) -> Location:
    """The location that a URL or a path from the current folder names."""
    if _GIT.match(text) and (parts := _GIT_PARTS.fullmatch(text.removeprefix("git+"))):
        url = parts["url"] if is_address(parts["url"]) else Path(parts["url"]).resolve().as_uri()
        return InGit(url, parts["ref"] or "").join((parts["path"] or "").removeprefix("subdirectory="))
    if text.startswith("file:"):
        from urllib.request import url2pathname

        text = url2pathname(urlsplit(text).path)
    if not is_address(text):
        return OnDisk(Path(os.path.abspath(os.path.expanduser(text))))
    if not re.match(r"https?://(?:[^/@\[\]]*@)?(?:[\w.-]+|\[[\da-f:]+\])(?::\d+)?(?:[/?]|$)", text, re.I):
        raise invalid(redact(text), "recipes cannot be read from here", "Use https://, git+URL or a path.")
    return OnWeb(text)


def as_repository(location: Location) -> InGit:
    """The git repository at `location`."""
    if isinstance(location, InGit):
        return location
    return InGit(location.path.resolve().as_uri() if isinstance(location, OnDisk) else location.address)
