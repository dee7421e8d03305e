"""Our own cache and config folders, and writes that a crash cannot leave half done."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from conda_gpuenv.models.findings import Code, Refusal

if sys.version_info >= (3, 11):
    import tomllib as tomllib
else:
    import tomli as tomllib  # noqa: F401


def cache_dir() -> Path:
    from platformdirs import user_cache_path

    return Path(os.environ.get("CONDA_GPUENV_CACHE_DIR") or user_cache_path("conda-gpuenv", False))


def config_dir() -> Path:
    from platformdirs import user_config_path

    return Path(os.environ.get("CONDA_GPUENV_CONFIG_DIR") or user_config_path("conda-gpuenv", False))


def write_atomically(path: Path, content: str | bytes, *, keep_mode: bool = False) -> None:
    """Replace `path`, never write into it: installed files are hard links into package caches.

    With `keep_mode`, the new file has the old one's permissions and, where we may give them, its owners.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{os.urandom(4).hex()}.tmp")
    try:
        with temporary.open("wb") as stream:
            if keep_mode and path.exists():  # before the content, which may be private
                _take_over_access(path, temporary)
            stream.write(content.encode() if isinstance(content, str) else content)
        os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


def _take_over_access(old: Path, new: Path) -> None:
    status = old.stat()
    if sys.platform != "win32":
        for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):  # only root may give a file away
            with suppress(OSError):
                os.chown(new, owner, group)
    shutil.copystat(old, new)  # the mode, and the extended attributes that hold access lists


def is_writable(path: Path) -> bool:
    """Whether a user's file may be written. One that is marked as read-only may not, even by root."""
    real = path.resolve()
    return bool(real.stat().st_mode & 0o222) and os.access(real, os.W_OK)


def is_written_in_place(path: Path) -> bool:
    """Whether a user's file cannot be replaced by its like: a device, a pipe, or another user's file."""
    if not path.is_file():
        return path.exists()
    may_give_away = sys.platform == "win32" or os.geteuid() in (0, path.stat().st_uid)
    return not (may_give_away and os.access(path.resolve().parent, os.W_OK))


def require_writable_file(path: Path) -> None:
    if path.is_dir():
        raise Refusal.of(Code.INVALID_FILE, f"{path} is a folder.", "Name a file.")
    if path.is_file() and not is_writable(path):
        raise Refusal.of(Code.INVALID_FILE, f"{path} is read-only for you.", "Make it writable, or move it.")


def write_users_file(path: Path, content: str | bytes) -> None:
    """Write a file that the user keeps. A link stays a link, and the file keeps its owner and its mode."""
    require_writable_file(path)
    if is_written_in_place(path):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    else:
        write_atomically(path.resolve(), content, keep_mode=True)


def refuse_newer_format(document: object, newest: int, path: Path) -> None:
    """Raise a Refusal if the `format` key of a parsed file is later than `newest`."""
    version = document.get("format") if isinstance(document, dict) else None
    if isinstance(version, int) and version > newest:
        raise Refusal.of(Code.INVALID_FILE, f"A newer conda-gpuenv wrote {path}.", "Update conda-gpuenv.")


def file_sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as stream:
        while block := stream.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def _entry(kind: str, key: object) -> Path:
    digest = hashlib.sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()
    return cache_dir() / kind / f"{digest[:32]}.json"


def _checksum(body: bytes) -> bytes:
    return hashlib.sha256(body).hexdigest().encode()


def recall(kind: str, key: object) -> Any:
    """What `remember` stored under `key`, or None. A damaged entry counts as absent."""
    try:
        checksum, _, body = _entry(kind, key).read_bytes().partition(b"\n")
    except OSError:
        return None
    return json.loads(body) if checksum == _checksum(body) else None


def remember(kind: str, key: object, value: object) -> None:
    """Cache a JSON value. A cache that cannot be written only costs time."""
    body = json.dumps(value).encode()
    with suppress(OSError):
        write_atomically(_entry(kind, key), _checksum(body) + b"\n" + body)
