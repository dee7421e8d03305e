"""The headers of NVIDIA's fat binaries. No payload is read, so a 2 GB library takes milliseconds.

The section is a run of bundles, one for each compiled source file. A bundle has an entry for each target.
"""

from __future__ import annotations

import struct
from collections import Counter
from collections.abc import Iterable, Iterator

from conda_gpuenv.models.kernels import Kernels, in_order
from conda_gpuenv.scan.binary_file import Damaged, Image, Span

_MAGIC = 0xBA55ED50
_BUNDLE = struct.Struct("<I2xHQ")  # magic, header size, body size
_ENTRY = struct.Struct("<H2xIQ8xHHI8xQ")  # kind, header size, payload size, minor, major, architecture, flags
_PTX, _CUBIN = 1, 2
_SUFFIXES = {0x100000: "a", 0x200000: "f"}
ARCHITECTURES = range(10, 300)
# Far beyond any real file; it bounds the work on a damaged one.
_MOST_HEADERS = 500_000


def read_bundles(image: Image, sections: Iterable[Span]) -> tuple[Counter[Kernels], tuple[int, int]]:
    """Return how many bundles hold each set of targets, and the newest version of PTX among them."""
    walk = _Walk(image)
    bundles = (walk.targets(body) for section in sections for body in walk.bodies(section))
    return Counter(bundle for bundle in bundles if bundle.cubins or bundle.ptx), walk.ptx_version


class _Walk:
    def __init__(self, image: Image) -> None:
        self._image = image
        self.ptx_version = (0, 0)
        self._headers_left = _MOST_HEADERS

    def bodies(self, section: Span) -> Iterator[Span]:
        offset = section.start
        while (offset := self._skip_padding(offset, section.end)) < section.end:
            magic, header_size, body_size = self._header(_BUNDLE, offset, section.end)
            body = Span(offset + header_size, offset + header_size + body_size)
            if magic != _MAGIC or header_size < _BUNDLE.size or body.end > section.end:
                raise _invalid(offset)
            yield body
            offset = body.end

    def targets(self, body: Span) -> Kernels:
        found: dict[int, set[str]] = {_CUBIN: set(), _PTX: set()}
        offset = body.start
        while offset < body.end:
            header = self._header(_ENTRY, offset, body.end)
            kind, header_size, payload_size, minor, major, architecture, flags = header
            end = offset + header_size + payload_size
            if header_size < _ENTRY.size or end > body.end:
                raise _invalid(offset)
            if kind in found:  # other kinds, such as LTO code, are input for a linker and run nowhere
                if architecture not in ARCHITECTURES:
                    raise _invalid(offset)
                suffix = next((letter for bit, letter in _SUFFIXES.items() if flags & bit), "")
                found[kind].add(f"{architecture}{suffix}")
            if kind == _PTX:
                self.ptx_version = max(self.ptx_version, (major, minor))
            offset = end
        return Kernels(in_order(found[_CUBIN]), in_order(found[_PTX]))

    def _header(self, layout: struct.Struct, offset: int, end: int) -> tuple[int, ...]:
        self._count_step(offset)
        if offset + layout.size > end:
            raise _invalid(offset)
        return layout.unpack(self._image.read(offset, layout.size))

    def _skip_padding(self, offset: int, end: int) -> int:
        while offset < end:
            self._count_step(offset)
            block = self._image.read(offset, min(512, end - offset))
            rest = block.lstrip(b"\0")
            offset += len(block) - len(rest)
            if rest:
                break
        return offset

    def _count_step(self, offset: int) -> None:
        self._headers_left -= 1
        if self._headers_left < 0:
            raise _invalid(offset)


def _invalid(offset: int) -> Damaged:
    return Damaged(f"its GPU code has an invalid header at byte {offset:,}")
