"""Which of the index pages in uv's cache are current.

Many mirrors send no ETag, and uv then reads every page again in each run. Offline it is ten times as quick.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable
from datetime import date, timedelta
from functools import cached_property

from conda_gpuenv.indexes.index import configured_files
from conda_gpuenv.indexes.network import Network
from conda_gpuenv.resolve.releases import is_read
from conda_gpuenv.storage import recall, remember
from conda_gpuenv.threads import in_threads


class CachedPages:
    def __init__(self, network: Network) -> None:
        self._network, self._key = network, [network.settings.indexes, os.environ.get("UV_CACHE_DIR")]
        # The projects whose pages uv has fetched in this run, for any solver.
        self.read: set[str] = network.pages.setdefault("fetched by uv", set())

    @cached_property
    def _digests(self) -> dict[str, str]:
        """Of each page as our own reader saw it when uv last fetched it."""
        return recall("uv-pages", self._key) or {}

    def are_current(self, names: Iterable[str]) -> bool:
        unread = [name for name in names if name not in self.read]
        known = list(map(self._digests.get, unread))
        return all(known) and known == list(in_threads(self._digest, unread))

    def note_fetched(self, fetched: Iterable[str]) -> None:
        """Let later runs compare those that we have read too. To read more would double the cost."""
        new = set(fetched) - self.read
        self.read |= new
        if names := [name for name in new if is_read(self._network, name)]:
            self._digests.update(zip(names, in_threads(self._digest, names), strict=True))
            remember("uv-pages", self._key, self._digests)

    def _digest(self, name: str) -> str:
        """Empty for a page that has just changed: uv may have been given an earlier one than we were."""
        files, yesterday = configured_files(self._network, name), str(date.today() - timedelta(days=1))
        if any(file.uploaded >= yesterday for file in files):
            return ""
        return hashlib.sha256(repr([(f.filename, f.sha256, f.yanked) for f in files]).encode()).hexdigest()
