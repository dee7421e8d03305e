"""Taking an environment's path out of what was built in it: conda's compilers write it into each library."""

from __future__ import annotations

import base64
import csv
import hashlib
import io
import os
import re
import struct
import zipfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from conda_gpuenv.prefix.environment import Environment, InstalledPackage
from conda_gpuenv.storage import write_atomically

_DT_RPATH = 15
# Debugging information and assertions name the headers that were compiled. Nothing opens those later.
_COMPILED_FROM = re.compile(rb"/include\b|\.(h|hpp|cuh|tcc|c|cc|cpp|pxd)$|=/usr/local/src/conda")


def without_prefixes(library: bytes, prefixes: Iterable[Path], own: str | None) -> bytes:
    """Lead the search path from `prefixes` to `own`, which is the way from the library to its environment.

    Without that, or without room for it, those folders go: Python's own search path leads to its `lib`.
    """
    if not library.startswith(b"\x7fELF\x02\x01"):
        return library
    changed = bytearray(library)
    inside = re.compile("|".join(f"{re.escape(str(each))}(?=/|$)" for each in prefixes))
    with suppress(ELFError, StopIteration):
        dynamic = next(ELFFile(io.BytesIO(library)).iter_segments("PT_DYNAMIC"))  # type: ignore[no-untyped-call, unused-ignore]
        strings = dynamic.get_table_offset("DT_STRTAB")[1]  # type: ignore[attr-defined, unused-ignore]
        for number, tag in enumerate(dynamic.iter_tags()):  # type: ignore[attr-defined, unused-ignore]
            if tag["d_tag"] not in ("DT_RPATH", "DT_RUNPATH"):
                continue
            start = strings + tag["d_val"]
            old = library[start : library.index(b"\0", start)]
            folders = os.fsdecode(old).split(":")
            if not any(map(inside.match, folders)):
                continue
            moved = [f"$ORIGIN/{own}{f[found.end() :]}" if (found := inside.match(f)) else f for f in folders]
            new = os.fsencode(":".join(dict.fromkeys(moved)))
            if own is None or len(new) > len(old):
                new = os.fsencode(":".join(f for f in folders if not inside.match(f)))
                # A RUNPATH would switch Python's off.
                struct.pack_into("<q", changed, dynamic["p_offset"] + 16 * number, _DT_RPATH)
            # The last bytes stay, since the linker may let another name share them.
            cleared = max(len(new) + 1, len(old) - len(old.rpartition(b"/")[2]))
            changed[start : start + cleared] = new.ljust(cleared, b"\0")
    return bytes(changed)


def names_prefix(content: bytes, prefix: Path) -> bool:
    mentions = re.findall(re.escape(os.fsencode(prefix)) + rb"[^\0\s\"':;]*", content)
    return not all(
        b"\0" in content and _COMPILED_FROM.search(each[len(os.fsencode(prefix)) :]) for each in mentions
    )


def way_to_prefix(member: str, environment: Environment) -> str:
    """From where a wheel's member will lie."""
    place = environment.site_packages or environment.prefix
    if data := re.match(r"[^/]+\.data/(\w+)/(.*)", member):
        member = data[2]
        place = {"scripts": environment.prefix / "bin", "data": environment.prefix}.get(data[1], place)
    return os.path.relpath(environment.prefix, (place / member).parent)


def _record_row(name: str, content: bytes) -> list[str]:
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
    return [name, f"sha256={digest}", str(len(content))]


def _as_csv(rows: Iterable[list[str]]) -> str:
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(rows)
    return text.getvalue()


def rewrite_wheel(wheel: Path, target: Path, change: Callable[[str, bytes], bytes]) -> None:
    rows = []
    with zipfile.ZipFile(wheel) as old, zipfile.ZipFile(target, "w") as new:
        record = next(name for name in old.namelist() if re.fullmatch(r"[^/]+\.dist-info/RECORD", name))
        for member in old.infolist():
            if member.filename != record and not member.is_dir():
                content = change(member.filename, old.read(member))
                new.writestr(member, content, compresslevel=1)
                rows.append(_record_row(member.filename, content))
        new.writestr(record, _as_csv([*rows, [record, "", ""]]))


def add_to_metadata(wheel: Path, name: str, content: bytes) -> None:
    with zipfile.ZipFile(wheel, "a") as archive:
        folder = archive.namelist()[-1].rpartition("/")[0]  # `rewrite_wheel` puts RECORD last
        archive.writestr(f"{folder}/{name}", content)
    rewrite_wheel(wheel.replace(wheel.with_suffix(".old")), wheel, lambda _, same: same)


def repoint(package: InstalledPackage, library: Path, others: Iterable[Path], prefix: Path) -> None:
    """Lead an installed library's search path from other environments to its own."""
    content = without_prefixes(library.read_bytes(), others, os.path.relpath(prefix, library.parent))
    write_atomically(library, content, keep_mode=True)
    name, listing = Path(os.path.relpath(library, package.root)).as_posix(), package.metadata / "RECORD"
    rows = csv.reader(listing.read_text(encoding="utf-8").splitlines())
    write_atomically(
        listing, _as_csv(_record_row(name, content) if row[:1] == [name] else row for row in rows)
    )
