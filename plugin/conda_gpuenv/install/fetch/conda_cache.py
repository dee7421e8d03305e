"""conda's package cache, filled in conda's own layout so that each reuses what the other fetched."""

from __future__ import annotations

import json
import os
import shutil
import sys
from pathlib import Path
from typing import Any

from conda_gpuenv.credentials import for_conda
from conda_gpuenv.indexes.download import known_sha256
from conda_gpuenv.indexes.network import read_only_cache
from conda_gpuenv.indexes.uv import TOOL_SECONDS
from conda_gpuenv.install.fetch.channels import checksum, package_url
from conda_gpuenv.models.findings import Code, Refusal
from conda_gpuenv.models.plan import CondaPackage
from conda_gpuenv.processes import run
from conda_gpuenv.storage import file_sha256

_RECORD = Path("info", "repodata_record.json")
_WORTH_A_PROCESS = 500_000
_EXTRACT = "import sys; from conda_package_streaming.extract import extract; extract(*sys.argv[1:])"


def _stem(package: CondaPackage) -> str:
    return f"{package.name}-{package.version}-{package.build}"


def _caches() -> tuple[str, ...]:
    from conda.base.context import context

    return tuple(context.pkgs_dirs)


def writable_cache() -> Path:
    from conda.base.context import context
    from conda.core.package_cache_data import PackageCacheData
    from conda.exceptions import NoWritablePkgsDirError

    # conda asks only whether urls.txt can be written, which says nothing of a shared folder.
    folders = [f for f in context.pkgs_dirs if not os.path.exists(f) or os.access(f, os.W_OK)]
    try:
        return Path(PackageCacheData.first_writable(folders).pkgs_dir)
    except (NoWritablePkgsDirError, OSError):
        raise read_only_cache(context.pkgs_dirs) from None


def cached_record(folder: Path) -> dict[str, Any]:
    return dict(json.loads((folder / _RECORD).read_bytes()))


def planned_record(package: CondaPackage, base: dict[str, Any]) -> dict[str, Any]:
    """conda's record of the package. The plan outranks `base`: channels mend what packages declare."""
    url = for_conda(package_url(package))
    planned = {
        "url": url,
        "channel": url.rpartition("/")[0],
        "subdir": package.subdir,
        "fn": package.filename,
        "md5": package.md5,
        "size": package.size,
        "depends": package.depends,
        "constrains": package.constrains,
    }
    return base | {key: value for key, value in planned.items() if value}


def listed_files(folder: Path) -> list[dict[str, Any]]:
    manifest = folder / "info" / "paths.json"
    if manifest.exists():
        return list(json.loads(manifest.read_bytes())["paths"])
    lines = manifest.with_name("files").read_text(encoding="utf-8").splitlines()  # packages before 2017
    return [{"_path": line} for line in lines if line]


def entry_point_files(folder: Path) -> list[str]:
    """The scripts that conda writes for a noarch package, relative to the prefix. No manifest lists them."""
    link = folder / "info" / "link.json"
    noarch = json.loads(link.read_bytes()).get("noarch", {}) if link.exists() else {}
    commands = [entry.partition("=")[0].strip() for entry in noarch.get("entry_points") or ()]
    patterns = ["Scripts/{}-script.py", "Scripts/{}.exe"] if os.name == "nt" else ["bin/{}"]
    return [pattern.format(command) for command in commands for pattern in patterns]


def _is_intact(folder: Path) -> bool:
    """Whether the unpacked files are unchanged. An edit in any environment reaches them, as hard links."""
    unpacked_at = (folder / _RECORD).stat().st_mtime
    for entry in listed_files(folder):
        path = os.path.join(folder, entry["_path"])
        status = os.lstat(path)
        if entry.get("path_type") != "hardlink":
            continue
        if entry.get("size_in_bytes", status.st_size) != status.st_size:
            return False
        if status.st_mtime > unpacked_at and file_sha256(Path(path)) != entry.get("sha256"):
            return False
    return True


def find_unpacked(package: CondaPackage) -> Path | None:
    wanted = checksum(package)
    for folder in (Path(cache, _stem(package)) for cache in _caches()):
        try:
            record = cached_record(folder)
            is_same = record[wanted.algorithm] == wanted.digest or not wanted.digest
            if is_same and record["sha256"] and _is_intact(folder):
                return folder
        except (OSError, ValueError, KeyError, TypeError):
            continue
    return None


def seems_cached(package: CondaPackage) -> bool:
    names = (package.filename, f"{_stem(package)}/{_RECORD}")
    return any(os.path.isfile(os.path.join(cache, name)) for cache in _caches() for name in names)


def find_archive(package: CondaPackage) -> Path | None:
    archives = (Path(cache, package.filename) for cache in _caches())
    return next(filter(checksum(package).matches, archives), None)


def _extract(archive: Path, folder: Path) -> None:
    """A large one in a process of its own: in a thread, tarfile would hold up the downloads."""
    from conda_package_streaming.extract import extract

    if archive.stat().st_size < _WORTH_A_PROCESS:
        extract(str(archive), folder)
        return
    done = run([sys.executable, "-c", _EXTRACT, archive, folder], seconds=TOOL_SECONDS, cwd=folder.parent)
    if done.returncode:
        raise OSError(done.output.strip().rpartition("\n")[2] or f"status {done.returncode}")


def unpack(package: CondaPackage, archive: Path, cache: Path) -> Path:
    """Extract into the cache. The folder gets its name only when it is whole."""
    folder = cache / _stem(package)
    staging = cache / f".{folder.name}.unpacking"  # what lies one level down, conda does not see
    shutil.rmtree(staging, ignore_errors=True)
    new = staging / os.urandom(2).hex()  # the process of a killed command may still be writing
    try:
        new.mkdir(parents=True)
        try:
            _extract(archive, new)
            index = json.loads((new / "info" / "index.json").read_bytes())
        except Exception as error:  # each layer of compression has errors of its own
            message = f"{package.filename} cannot be unpacked: {error}."
            raise Refusal.of(Code.INVALID_FILE, message, "Tell the channel's maintainers.") from error
        record = planned_record(package, index) | {"sha256": known_sha256(archive)}
        (new / _RECORD).write_text(json.dumps(record, indent=2), encoding="utf-8")
        if os.path.lexists(folder):
            folder.rename(staging / "old")
        new.rename(folder)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    return folder
