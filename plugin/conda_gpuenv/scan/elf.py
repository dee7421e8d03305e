"""ELF files.

pyelftools decodes the records, but we pick which: its section and segment objects parse whole
hash tables, which is slow for a framework's library and unbounded for a damaged one.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator
from itertools import takewhile
from typing import Any

from elftools.common.exceptions import ELFError
from elftools.construct import ConstructError
from elftools.elf.elffile import ELFFile

from conda_gpuenv.models.versions import numbers
from conda_gpuenv.scan.binary_file import LONGEST_SYMBOL, Binary, Damaged, Image, Span, Symbols

# Far beyond any real file; they bound the work on a damaged one.
_MOST_RECORDS = 2048
_LONGEST_STRING = 1 << 14
_LARGEST_TABLE = 1 << 27
# Elf64_Sym's name, binding and section. pyelftools takes seconds over a framework's table.
_SYMBOL = struct.Struct("<IBxH16x")
_WEAK = 2
_EXECUTE = 1


class Elf:
    def __init__(self, image: Image) -> None:
        self._image = image
        try:
            file: Any = ELFFile(image.stream)  # type: ignore[no-untyped-call, unused-ignore]
        except (ELFError, ConstructError, OSError, OverflowError, ValueError):
            raise Damaged("it is cut short, or its ELF header is invalid") from None
        self._header, self._structs = file.header, file.structs
        # The section table lies at the end, so this is where a cut shows.
        image.span(self._header.e_shoff, self._header.e_shnum * self._header.e_shentsize)

    def fatbins(self) -> list[Span]:
        return self._sections_named(b".nv_fatbin\0")

    def constants(self) -> list[Span]:
        return self._sections_named(b".rodata\0")

    def _sections_named(self, name: bytes) -> list[Span]:
        sections = self._sections()
        if not sections:
            return []
        if self._header.e_shstrndx >= len(sections):
            raise Damaged("its sections have no names")
        names = sections[self._header.e_shstrndx].sh_offset
        return [
            self._image.span(section.sh_offset, section.sh_size)
            for section in sections
            if section.sh_type == "SHT_PROGBITS"
            and self._image.peek(names + section.sh_name, len(name)) == name
        ]

    def binary(self) -> Binary:
        """Read as the loader does, from the segments."""
        count = min(self._header.e_phnum, _MOST_RECORDS)
        segments = list(self._table(self._structs.Elf_Phdr, self._header.e_phoff, count))
        tags = self._dynamic_tags(segments)
        tables = {
            tag: _file_offset(segments, tags[tag][0])
            for tag in ("DT_STRTAB", "DT_VERNEED", "DT_VERDEF")
            if tag in tags
        }
        if "DT_STRTAB" not in tables:
            return Binary()

        def strings(offsets: list[int]) -> tuple[str, ...]:
            return tuple(self._string(tables["DT_STRTAB"] + offset) for offset in offsets)

        def folders(tag: str) -> tuple[str, ...]:
            return tuple(folder for path in strings(tags.get(tag, [])[-1:]) for folder in path.split(":"))

        needs = strings(self._needed_versions(tables.get("DT_VERNEED")))
        return Binary(
            needed=strings(tags.get("DT_NEEDED", [])),
            soname=next(iter(strings(tags.get("DT_SONAME", []))), None),
            rpath=folders("DT_RPATH"),
            runpath=folders("DT_RUNPATH"),
            glibc=_newest("GLIBC", needs),
            glibcxx=_newest("GLIBCXX", needs),
            provides_glibcxx=_newest("GLIBCXX", strings(self._defined_versions(tables.get("DT_VERDEF")))),
            executable_stack=self._asks_for_executable_stack(segments),
        )

    def _asks_for_executable_stack(self, segments: list[Any]) -> bool:
        stack = next((segment for segment in segments if segment.p_type == "PT_GNU_STACK"), None)
        # On x86 a file that says nothing gets one.
        return bool(stack.p_flags & _EXECUTE if stack else self._header.e_machine == "EM_X86_64")

    def symbols(self, prefixes: tuple[str, ...]) -> Symbols:
        """The dynamic symbols that start with one of `prefixes`."""
        sections = self._sections()
        table = next((section for section in sections if section.sh_type == "SHT_DYNSYM"), None)
        if table is None or table.sh_entsize != _SYMBOL.size:
            return Symbols()
        if table.sh_link >= len(sections) or table.sh_size % _SYMBOL.size:
            raise Damaged("its table of symbols is invalid")
        entries, names = self._contents(table), self._contents(sections[table.sh_link])
        starts = tuple(prefix.encode() for prefix in prefixes)
        defined: set[str] = set()
        undefined: set[str] = set()
        for start, info, section in _SYMBOL.iter_unpack(entries):
            if names.startswith(starts, start) and (section or info >> 4 != _WEAK):
                name = names[start : start + LONGEST_SYMBOL].partition(b"\0")[0]
                (defined if section else undefined).add(name.decode(errors="replace"))
        return Symbols(frozenset(defined), frozenset(undefined))

    def _sections(self) -> list[Any]:
        return list(self._table(self._structs.Elf_Shdr, self._header.e_shoff, self._header.e_shnum))

    def _contents(self, section: Any) -> bytes:
        if section.sh_size > _LARGEST_TABLE:
            raise Damaged("its table of symbols has no end")
        return self._image.read(section.sh_offset, section.sh_size)

    def _dynamic_tags(self, segments: list[Any]) -> dict[str, list[int]]:
        tags: dict[str, list[int]] = {}
        if dynamic := next((segment for segment in segments if segment.p_type == "PT_DYNAMIC"), None):
            count = min(dynamic.p_filesz // self._structs.Elf_Dyn.sizeof(), _MOST_RECORDS)
            entries = self._table(self._structs.Elf_Dyn, dynamic.p_offset, count)
            for entry in takewhile(lambda entry: entry.d_tag != "DT_NULL", entries):
                tags.setdefault(entry.d_tag, []).append(entry.d_val)
        return tags

    def _needed_versions(self, table: int | None) -> list[int]:
        names: list[int] = []
        for offset, library in self._chain(self._structs.Elf_Verneed, table, "vn_next"):
            versions = self._chain(self._structs.Elf_Vernaux, offset + library.vn_aux, "vna_next")
            names += [version.vna_name for _, version in versions]
            if len(names) > _MOST_RECORDS:
                raise Damaged("its table of symbol versions has no end")
        return names

    def _defined_versions(self, table: int | None) -> list[int]:
        return [
            self._record(self._structs.Elf_Verdaux, offset + version.vd_aux).vda_name
            for offset, version in self._chain(self._structs.Elf_Verdef, table, "vd_next")
        ]

    def _record(self, layout: Any, offset: int) -> Any:
        return layout.parse(self._image.read(offset, layout.sizeof()))

    def _table(self, layout: Any, offset: int, count: int) -> Iterator[Any]:
        return (self._record(layout, offset + index * layout.sizeof()) for index in range(count))

    def _chain(self, layout: Any, offset: int | None, link: str) -> Iterator[tuple[int, Any]]:
        """Records and their offsets, where each gives the distance to the next in its field `link`."""
        for _ in range(_MOST_RECORDS):
            if offset is None:
                return
            record = self._record(layout, offset)
            yield offset, record
            offset = offset + record[link] if record[link] else None
        raise Damaged("its table of symbol versions has no end")

    def _string(self, offset: int) -> str:
        return self._image.peek(offset, _LONGEST_STRING).partition(b"\0")[0].decode(errors="replace")


def _file_offset(segments: list[Any], address: int) -> int:
    for segment in segments:
        if segment.p_type == "PT_LOAD" and 0 <= address - segment.p_vaddr < segment.p_filesz:
            return int(address - segment.p_vaddr + segment.p_offset)
    raise Damaged("its dynamic section points outside the file")


def _newest(family: str, names: tuple[str, ...]) -> str | None:
    found = [match[1] for name in names if (match := re.fullmatch(family + r"_(\d{1,4}(\.\d{1,4})*)", name))]
    return max(found, key=numbers, default=None)
