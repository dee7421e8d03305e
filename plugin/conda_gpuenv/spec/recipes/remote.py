"""Recipe files from web servers and git repositories, with the last copy kept for offline use."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from conda_gpuenv.credentials import conceal, disarm
from conda_gpuenv.models.findings import Code, Finding, Refusal, redact, warning
from conda_gpuenv.processes import TimedOut, git
from conda_gpuenv.spec.documents import MAX_BYTES, decode
from conda_gpuenv.storage import recall, remember

if TYPE_CHECKING:
    from conda_gpuenv.indexes.network import Network

_WEB_TIMEOUT_SECONDS = 10
_GIT_TIMEOUT_SECONDS = 120
_MAX_FILES = 1000


def _unreachable(location: str, reason: str, hint: str) -> Refusal:
    return Refusal.of(Code.SOURCE_UNREACHABLE, f"{location} cannot be read: {reason}.", hint)


class Remote:
    """Fetches each location once. `findings` warns where a cached copy was used instead."""

    def __init__(self, *, offline: bool) -> None:
        self.findings: list[Finding] = []
        self._offline = offline
        self._read: dict[str, Any] = {}

    def page(self, url: str) -> str | None:
        """The text at `url`, or None where the server has none."""
        text: str | None = self._cached(url, lambda _: {"text": self._download(url)})["text"]
        return text

    def repository(self, url: str, ref: str) -> dict[str, str]:
        """The TOML files of a repository, by path. Nothing is checked out, so no hook or filter runs."""
        location = f"{url}@{ref}" if ref else url
        files: dict[str, str] = self._cached(location, lambda cached: _snapshot(url, ref, cached))["files"]
        return files

    def _cached(self, location: str, fetch: Callable[[Any], Any]) -> Any:
        location = redact(location)
        if location not in self._read:
            self._read[location] = self._refreshed(location, recall("recipes", location), fetch)
        return self._read[location]

    def _refreshed(self, location: str, cached: Any, fetch: Callable[[Any], Any]) -> Any:
        if self._offline:
            if cached is None:
                raise _unreachable(location, "it is not cached", "Run the command once without --offline.")
            return cached
        try:
            fresh = fetch(cached)
        except Refusal as refusal:
            cause = refusal.findings[0]
            if cached is None or cause.code is not Code.SOURCE_UNREACHABLE:
                raise
            self.findings.append(warning(cause.code, f"{cause.message} Its cached copy is used.", cause.hint))
            return cached
        if fresh != cached:
            remember("recipes", location, fresh)
        return fresh

    @cached_property
    def _network(self) -> Network:
        from conda_gpuenv.indexes.network import Network
        from conda_gpuenv.indexes.settings import read_pip_settings

        return Network(read_pip_settings())

    def _download(self, url: str) -> str | None:
        from requests import RequestException

        from conda_gpuenv.indexes.network import describe_failure, is_web_page, login_page, unreachable

        url = conceal(disarm(url))
        content = b""
        with self._network.get(url, accept=(404,), within=_WEB_TIMEOUT_SECONDS) as response:
            if response.status_code == 404:
                return None
            try:
                for block in response.iter_content(1 << 16):
                    content += block
                    if len(content) > MAX_BYTES:
                        break
            except RequestException as error:
                raise unreachable(url, describe_failure(error)) from None
        if ".toml" in url and is_web_page(content):
            raise login_page(url)
        return decode(content, url)


def _git(url: str, *arguments: str) -> bytes:
    hint = "Check the URL, the ref, and that `git ls-remote` can read it without asking for a password."
    try:
        done = git(*arguments, seconds=_GIT_TIMEOUT_SECONDS)
    except TimedOut:
        raise _unreachable(redact(url), "it timed out", hint) from None
    if done.returncode:
        reason = redact(done.stderr).strip().partition("\n")[0]
        raise _unreachable(redact(url), reason.removeprefix("fatal: ").rstrip("."), hint)
    return done.raw


def _snapshot(url: str, ref: str, cached: Any) -> Any:
    is_commit = bool(re.fullmatch(r"[0-9a-f]{7,64}", ref))
    if cached and is_commit and not cached["tip"]:
        return cached
    tip = _git(url, "ls-remote", "--", url, ref or "HEAD").decode(errors="replace")
    if not tip and not is_commit:
        problem = f"{redact(url)} has no branch or tag {ref or 'HEAD'!r}."
        raise Refusal.of(Code.INVALID_SPEC, problem, "`git ls-remote` lists them.")
    if cached and cached["tip"] == tip:
        return cached
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        _git(url, "init", "--quiet", "--bare", folder)
        revision = _fetch(url, folder, (ref or "HEAD") if tip else None) or ref
        return {"tip": tip, "files": _toml_files(url, folder, revision)}


def _fetch(url: str, folder: str, ref: str | None) -> str | None:
    """Fetch one ref and return its name here; with none, fetch every branch and tag."""
    fetch = ("--git-dir", folder, "fetch", "--quiet")
    if ref is None:
        _git(url, *fetch, "--tags", "--", url, "refs/heads/*:refs/remotes/origin/*")
        return None
    try:
        _git(url, *fetch, "--depth=1", "--", url, ref)
    except Refusal:  # a plain web server cannot cut the history short
        _git(url, *fetch, "--", url, ref)
    return "FETCH_HEAD"


def _toml_files(url: str, folder: str, revision: str) -> dict[str, str]:
    listing = _git(url, "--git-dir", folder, "ls-tree", "-rlz", revision).decode(errors="replace")
    entries = re.findall(r"100\d{3} blob (\w+) +(\d+)\t([^\0]+\.toml)\0", listing)
    if len(entries) > _MAX_FILES:
        problem = f"{redact(url)} holds more than {_MAX_FILES} TOML files."
        raise Refusal.of(Code.INVALID_SPEC, problem, "Keep the recipes in a repository of their own.")
    return {
        path: decode(_git(url, "--git-dir", folder, "cat-file", "blob", blob), f"{redact(url)}#{path}")
        for blob, size, path in entries
        if int(size) <= MAX_BYTES
    }
