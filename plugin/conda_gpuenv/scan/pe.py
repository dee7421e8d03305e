"""Windows libraries and programs."""

from __future__ import annotations

import mmap
import os
import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from typing import Any

import pefile

from conda_gpuenv.scan.binary_file import LONGEST_SYMBOL, Binary, Damaged, Image, Span, Symbols

_EXPORTS = struct.Struct("<24xI4xI4x")  # the number of names, and the address of their table
_MOST_EXPORTS = 1 << 16


class Pe:
    def __init__(self, image: Image) -> None:
        self._image = image

    def fatbins(self) -> list[Span]:
        return self._sections_named(b".nv_fatb")  # a section's name ends after eight bytes

    def constants(self) -> list[Span]:
        return self._sections_named(b".rdata\0\0")

    def _sections_named(self, name: bytes) -> list[Span]:
        with self._parsed() as file:
            return [
                self._image.span(section.PointerToRawData, section.SizeOfRawData)
                for section in file.sections
                if section.Name == name
            ]

    def binary(self) -> Binary:
        """Delay-loaded libraries are left out: the file loads without them."""
        with self._parsed() as file:
            imports = pefile.DIRECTORY_ENTRY["IMAGE_DIRECTORY_ENTRY_IMPORT"]
            file.parse_data_directories([imports], import_dllnames_only=True)
            entries = getattr(file, "DIRECTORY_ENTRY_IMPORT", ())
            return Binary(needed=tuple(entry.dll.decode(errors="replace") for entry in entries))

    def symbols(self, prefixes: tuple[str, ...]) -> Symbols:
        """The names that start with one of `prefixes`: all exports, and imports from a DLL that one names."""
        with self._parsed() as file:
            file.parse_data_directories([pefile.DIRECTORY_ENTRY["IMAGE_DIRECTORY_ENTRY_IMPORT"]])
            imported = [
                function.name or b""
                for entry in getattr(file, "DIRECTORY_ENTRY_IMPORT", ())
                if any(fnmatchcase(entry.dll.decode(errors="replace").lower(), each) for each in prefixes)
                for function in entry.imports
            ]
            return Symbols(_starting_with(prefixes, self._exports(file)), _starting_with(prefixes, imported))

    def _exports(self, file: Any) -> Iterator[bytes]:
        """pefile stops at 8,192 names, and PyTorch has several times as many."""
        directories = file.OPTIONAL_HEADER.DATA_DIRECTORY
        if directories and directories[0].VirtualAddress:
            count, table = _EXPORTS.unpack(file.get_data(directories[0].VirtualAddress, _EXPORTS.size))
            addresses = file.get_data(table, 4 * min(count, _MOST_EXPORTS)) if count else b""
            for (address,) in struct.iter_unpack("<I", addresses):
                yield file.get_data(address, LONGEST_SYMBOL).partition(b"\0")[0]

    @contextmanager
    def _parsed(self) -> Iterator[Any]:
        descriptor = self._image.stream.fileno()
        position = os.lseek(descriptor, 0, os.SEEK_CUR)
        with mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ) as data:
            # On Windows mmap rewinds the descriptor, behind the back of the stream's buffer.
            os.lseek(descriptor, position, os.SEEK_SET)
            try:
                file = pefile.PE(data=data, fast_load=True)
                # pefile only warns about a file that is cut short.
                if len(file.sections) < file.FILE_HEADER.NumberOfSections:
                    raise Damaged("it is cut short, or its section table is invalid")
                for section in file.sections:
                    self._image.span(section.PointerToRawData, section.SizeOfRawData)
                yield file
            except (pefile.PEFormatError, struct.error, AttributeError, IndexError):
                raise Damaged("it is cut short, or its PE headers are invalid") from None


def _starting_with(prefixes: tuple[str, ...], names: Iterable[bytes]) -> frozenset[str]:
    texts = (name[:LONGEST_SYMBOL].decode(errors="replace") for name in names)
    return frozenset(text for text in texts if text.startswith(prefixes))
