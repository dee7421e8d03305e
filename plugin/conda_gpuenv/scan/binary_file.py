"""What the readers of every format share: checked reads, and the answer about a file's needs."""

from __future__ import annotations

import io
from dataclasses import dataclass
from typing import IO, NamedTuple

LONGEST_SYMBOL = 1 << 8  # names are compared by this many bytes


class Damaged(Exception):
    """A file breaks the rules of its format. The argument completes "… is damaged: "."""


class Span(NamedTuple):
    start: int
    end: int


@dataclass(frozen=True)
class Binary:
    """What the loader must find for a library or a program. A Windows file fills in only `needed`."""

    needed: tuple[str, ...] = ()
    soname: str | None = None
    rpath: tuple[str, ...] = ()
    runpath: tuple[str, ...] = ()
    glibc: str | None = None  # the newest version that it needs, as "2.17"
    glibcxx: str | None = None  # likewise, as "3.4.22"
    provides_glibcxx: str | None = None  # the newest version that a libstdc++ defines
    executable_stack: bool = False


class Symbols(NamedTuple):
    defined: frozenset[str] = frozenset()
    undefined: frozenset[str] = frozenset()  # without the weak ones, which may stay so


class Image:
    """A seekable file whose offsets and sizes are not to be trusted."""

    def __init__(self, stream: IO[bytes]) -> None:
        self.stream = stream
        self.size = stream.seek(0, io.SEEK_END)

    def span(self, offset: int, length: int) -> Span:
        if offset + length > self.size:
            raise Damaged(f"it ends after {self.size:,} bytes, and its headers point beyond that")
        return Span(offset, offset + length)

    def read(self, offset: int, length: int) -> bytes:
        self.stream.seek(self.span(offset, length).start)
        return self.stream.read(length)

    def peek(self, offset: int, limit: int) -> bytes:
        """Up to `limit` bytes: fewer where the file ends first."""
        return self.read(offset, max(0, min(limit, self.size - offset)))
