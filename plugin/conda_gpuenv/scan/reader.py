"""Read a library of either system."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, NamedTuple

from conda_gpuenv.models.findings import Code, Refusal
from conda_gpuenv.models.kernels import Kernels, served_by
from conda_gpuenv.scan.binary_file import Binary, Damaged, Image, Span, Symbols
from conda_gpuenv.scan.fatbin import read_bundles

if TYPE_CHECKING:
    from conda_gpuenv.scan.elf import Elf
    from conda_gpuenv.scan.pe import Pe

__all__ = ["Binary", "Symbols", "damaged", "read_binary", "read_kernels", "read_library", "read_symbols"]

# Versioned names of NVIDIA's libraries. A pattern that starts with fixed text is searched far faster.
_OPENED = re.compile(rb"lib(?:cu|nvrtc)[\w-]*\.so\.[\d.]+(?=\0)")
_OPENED_ON_WINDOWS = re.compile(rb"(?:cu|nvrtc)\w*64_[\d_]+\.dll")
_BLOCK = 1 << 24
_OVERLAP = 128


class Reading(NamedTuple):
    binary: Binary
    bundles: Counter[Kernels]  # how many hold each set of targets
    ptx_version: tuple[int, int] = (0, 0)
    opens: frozenset[str] = frozenset()  # NVIDIA's libraries that its text names
    symbols: Symbols = Symbols()


def read_binary(path: Path) -> Binary:
    """What the loader must find for the file. Refuses one that is neither ELF nor PE, or is damaged."""
    with path.open("rb") as stream:
        return read_stream_binary(stream, str(path))


def read_stream_binary(stream: IO[bytes], name: str) -> Binary:
    with _reading(stream, name) as (_, file):
        return file.binary()


def read_kernels(path: Path) -> Kernels | None:
    """The targets that the file serves, or None where it holds no GPU code."""
    with path.open("rb") as stream, _reading(stream, str(path)) as (image, file):
        bundles, _ = read_bundles(image, file.fatbins())
    return served_by(bundles) if bundles else None


def read_symbols(path: Path, prefixes: tuple[str, ...]) -> Symbols:
    """What a library defines and needs, among the names that start with one of `prefixes`."""
    with path.open("rb") as stream:
        return read_stream_symbols(stream, str(path), prefixes)


def read_stream_symbols(stream: IO[bytes], name: str, prefixes: tuple[str, ...]) -> Symbols:
    with _reading(stream, name) as (_, file):
        return file.symbols(prefixes)


def read_library(stream: IO[bytes], name: str, prefixes: tuple[str, ...] | None = None) -> Reading:
    """Read an open file's needs and kernels. With `prefixes`, also those symbols and the names it opens."""
    with _reading(stream, name) as (image, file):
        reading = Reading(file.binary(), *read_bundles(image, file.fatbins()))
        if prefixes is None:
            return reading
        opens = frozenset(name for span in file.constants() for name in _library_names(image, span))
        return reading._replace(opens=opens, symbols=file.symbols(prefixes))


def _library_names(image: Image, span: Span) -> Iterator[str]:
    pattern = _OPENED_ON_WINDOWS if image.peek(0, 2) == b"MZ" else _OPENED
    for offset in range(span.start, span.end, _BLOCK):
        block = image.read(offset, min(_BLOCK + _OVERLAP, span.end - offset))
        yield from (name.decode() for name in pattern.findall(block))


def damaged(name: str, reason: object) -> Refusal:
    return Refusal.of(Code.INVALID_FILE, f"{name} is damaged: {reason}.", "Download or install it again.")


@contextmanager
def _reading(stream: IO[bytes], name: str) -> Iterator[tuple[Image, Elf | Pe]]:
    image = Image(stream)
    magic = image.peek(0, 4)
    try:
        # Each format's library takes longer to import than a file takes to read.
        if magic == b"\x7fELF":
            from conda_gpuenv.scan.elf import Elf

            yield image, Elf(image)
        elif magic.startswith(b"MZ"):
            from conda_gpuenv.scan.pe import Pe

            yield image, Pe(image)
        else:
            message = f"{name} is not a Linux or Windows library."
            raise Refusal.of(Code.INVALID_FILE, message, "Check the path, or download the file again.")
    except Damaged as reason:
        raise damaged(name, reason) from None
