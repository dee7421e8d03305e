"""Reading and writing lock files, and naming what is wrong with a damaged one."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import tomli_w
from pydantic import ValidationError

from conda_gpuenv.lockfile import tables
from conda_gpuenv.lockfile.documents import portable, with_absolute_paths
from conda_gpuenv.lockfile.fingerprints import shareable
from conda_gpuenv.lockfile.model import Lock
from conda_gpuenv.models.findings import Code, Refusal, printable
from conda_gpuenv.spec.documents import decode
from conda_gpuenv.storage import refuse_newer_format, tomllib

_HEADER = "# Written by `conda gpuenv lock`. Change the spec and lock again, rather than editing this.\n"
# TOML that is cut off between two lines is still TOML. These are comments, so that every release reads them.
_BEGIN, _END = "# Start of lock. Without its last line, the file is incomplete.", "# End of lock."
_CURE = "Restore it, or run `conda gpuenv lock --upgrade` with the spec to write it again."


def lock_text(lock: Lock, folder: Path, relative_paths: Sequence[Path] = ()) -> str:
    """Return the lock as TOML, with the spec's `relative_paths` relative to the lock's `folder`."""
    document = portable(tables.dump(lock, folder), folder, relative_paths, shareable)
    return f"{_HEADER}{_BEGIN}\n{tomli_w.dumps(document, indent=2)}{_END}\n"


def is_lock(path: Path) -> bool:
    """Whether `path` is a lock, even one that is cut off or holds a merge's conflicts."""
    content, header = path.read_bytes().replace(b"\0", b""), _HEADER.strip().encode()
    if content.startswith(b"# Planned for "):  # an export; an image's recipe carries a lock
        return False
    return b"spec-sha256" in content or header.startswith(content[: len(header)])


def read_lock(path: Path) -> Lock:
    """Read a lock. Raises Refusal, naming the place and the cure, unless it is whole and valid."""
    if not path.is_file():
        hint = "`conda gpuenv lock` writes one."
        raise Refusal.of(Code.INVALID_FILE, f"The lock {path} does not exist.", hint)
    try:
        text = decode(path.read_bytes(), path)
    except Refusal as refusal:
        raise Refusal.of(Code.INVALID_FILE, refusal.findings[0].message, _CURE) from None
    return parse_lock(text, path)


def parse_lock(text: str, path: Path) -> Lock:
    """Return the lock that `text` would be at `path`."""
    try:
        if _is_cut_off(text):
            raise ValueError("its end is cut off")
        document = tomllib.loads(text)
        if "format" not in document and not is_lock(path):
            raise Refusal.of(Code.INVALID_FILE, f"{path} is not a lock.", "Give a spec with -f instead.")
        refuse_newer_format(document, tables.FORMAT, path)
        folder = path.absolute().parent
        return tables.load(with_absolute_paths(document, folder), folder)
    except ValidationError as error:
        first = error.errors()[0]
        problem = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    except (ValueError, RecursionError) as error:
        problem = str(error)
    raise Refusal.of(Code.INVALID_FILE, f"{path} is damaged: {printable(problem)}.", _CURE)


def _is_cut_off(text: str) -> bool:
    lines = text.split("\n")
    if _BEGIN in lines:
        return _END not in lines
    # The first locks had no such lines. The format finds most cuts in them, but not one within a number.
    return lines[-1].startswith("size = ")
